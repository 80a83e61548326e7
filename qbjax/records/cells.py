"""What one cell holds: a number, a gap, a time or a label."""

import re

import numpy as np
import pandas as pd

GAP = re.compile(r"[+-]?(nan|inf(inity)?)|n/?a|nat|<NA>|null|none|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
"""Matches a cell that stands for a missing value, such as NaN, null or a spreadsheet's error."""
STAMP = re.compile(r"\d[-/.]\d+[-/.]\d|\d:\d\d")
"""Matches a part of a date or of a time of day."""
SETTING = re.compile(
    r"\b(range|offset|gain|scal\w+|factor|units?|probe|rate|interval|period|increment|resolution|sensitivity|"
    r"calib\w*|zero|min\w*|max\w*|limit|channels?|length|points|level|filter|serial)\b",
    re.IGNORECASE,
)
"""Matches a word that is usual in the label of an instrument's setting."""

_LETTER = re.compile(r"[^\W\d_]")
_EXPONENT = re.compile(r"[+-]?[\d.,]+[eE][+-]?\d+")


def is_label(cell: str) -> bool:
    """Whether a cell holds words, as against a number, a missing value or a time.

    >>> [is_label(cell) for cell in ("Range", "CH1 offset", "1e-3", "NaN", "2024-01-01T10:00", "")]
    [True, True, False, False, False, False]
    """
    return bool(_LETTER.search(cell)) and not (GAP.fullmatch(cell) or _EXPONENT.fullmatch(cell) or STAMP.search(cell))


def is_stamped(column: pd.Series) -> bool:
    """Whether a column holds dates, times of day or durations, by its type or by most of its first cells."""
    head = column.iloc[:1000]
    return column.dtype.kind in "mM" or 2 * sum(bool(STAMP.search(str(cell))) for cell in head) > len(head)


def as_numbers(column: pd.Series) -> np.ndarray:
    """Convert a column to float64, with NaN for each cell that is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    cells = column.to_numpy(object)
    is_number = pd.notna(pd.to_numeric(cells, errors="coerce"))
    numbers = np.full(len(cells), np.nan)
    numbers[is_number] = cells[is_number].astype(float)  # to_numeric itself drops digits past the 17th
    return numbers
