"""The table that the reader of every format returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qbjax.records.side_columns import SideColumns


class Interruption(NamedTuple):
    """Places where the file itself shows that the logging stopped, such as blank lines."""

    rows: np.ndarray
    """The first row after each stop."""
    cause: str
    """The words that start the note about it."""
    is_timed: bool = False
    """Whether a clock shows it, which a mere count of the samples cannot overrule."""


class Table(NamedTuple):
    """The chosen signals of one source, row for row as it holds them, before any split into experiments."""

    values: np.ndarray
    """The signals, of shape (signals, rows), with the output first and NaN for each cell that is no number."""
    beside: SideColumns[pd.Series]
    """The columns of times and of run labels, each under its name and as it was written."""
    lines: np.ndarray | None
    """The line number of each row, from 1, if the file has lines."""
    notes: list[str]
    headers: list[str]
    """The name of each signal in the source, which is empty where it has none."""
    interruptions: Sequence[Interruption] = ()

    def where(self, row: int) -> str:
        return place_of(row, self.lines)


def place_of(row: int, lines: np.ndarray | None) -> str:
    """Return the words that locate a data row in a message, with its line if the file has lines."""
    return f"row {row} from 0" if lines is None else f"line {lines[row]} (data row {row} from 0)"
