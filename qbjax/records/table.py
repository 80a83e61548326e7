"""What every reader gives."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from qbjax.arrays import Array
from qbjax.records.side_columns import SideColumns


class Interruption(NamedTuple):
    """Places where the file itself shows that the logging stopped, such as blank lines."""

    rows: Array
    """The first row after each."""
    cause: str
    is_timed: bool = False
    """Whether a clock shows it, which a mere count of the samples cannot overrule."""


class Table(NamedTuple):
    values: Array
    """(signals, rows), with NaN for what is no number."""
    beside: SideColumns[pd.Series]
    """Each under its name, as it was written."""
    lines: Array | None
    """From 1, if the file has lines."""
    notes: list[str]
    headers: list[str]
    """Of the signals; empty where one has none."""
    interruptions: Sequence[Interruption] = ()

    def where(self, row: int) -> str:
        return place_of(row, self.lines)


def place_of(row: int, lines: Array | None) -> str:
    return f"row {row} from 0" if lines is None else f"line {lines[row]} (data row {row} from 0)"
