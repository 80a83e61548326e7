"""The rates that `falsify` measured over a study's region, as files."""

from pathlib import Path

import pandas as pd

from qbjax.falsification import Falsification
from qbjax.falsification.export import REGION_FILES
from qbjax.files import write_atomically
from qbjax.plots import save_figure, search_figure
from qbjax.report.spreadsheet import inert_csv


def write_search(falsification: Falsification, folder: Path) -> list[Path]:
    """Write search.png and search.csv, which has a row for each bound at each point tried, and return their paths."""
    picture, table = (folder / name for name in REGION_FILES)
    save_figure(search_figure(falsification), picture)
    points = pd.DataFrame([point["condition"] | point for point in falsification.points]).drop(columns="condition")
    write_atomically(table, inert_csv(points).encode())
    return [picture, table]
