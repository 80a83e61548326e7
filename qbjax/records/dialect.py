"""How a text table parts its cells, and writes its numbers."""

import csv
import re
from dataclasses import dataclass

from qbjax.records.cells import GAP

BLANKS = " "
"""The delimiter that stands for any run of spaces and tabs."""

_NUMBER = {
    mark: re.compile(rf"[+-]?(\d+({re.escape(mark)}\d+|\.)?|{re.escape(mark)}\d+|\d+\.(?=[eE]))([eE][+-]?\d+)?")
    for mark in ".,"
}
"""The pattern of a number without marks for thousands, by its decimal mark."""
THOUSANDS_MARKS = {".": ",'’\u00a0\u202f", ",": ".'’\u00a0\u202f"}
"""The marks that may part thousands, by the decimal mark that they go with."""
GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{others}]\d{{3}})+(?:{re.escape(mark)}\d+)?")
    for mark, others in THOUSANDS_MARKS.items()
}
"""The pattern of a number with marks for thousands, by its decimal mark."""


@dataclass(frozen=True)
class Dialect:
    """A text table's delimiter, its decimal mark, and whether its numbers may have marks for thousands."""

    delimiter: str
    decimal: str
    may_group_thousands: bool

    def cells(self, line: str) -> list[str]:
        """Split a line into stripped cells, without the empty ones at the end."""
        text = (line.strip().replace("\t", " ") if self.delimiter == BLANKS else line).replace("\n", " ")
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True), [])]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def is_number(self, cell: str) -> bool:
        cell = cell.replace("−", "-")
        is_grouped = self.may_group_thousands and GROUPED[self.decimal].fullmatch(cell)
        return bool(is_grouped or _NUMBER[self.decimal].fullmatch(cell))

    def value(self, cell: str) -> float:
        """Return the value of a cell for which `is_number` holds."""
        return float(cell.translate(str.maketrans(self.decimal + "−", ".-", THOUSANDS_MARKS[self.decimal])))

    def numeric_columns(self, line: str) -> set[int]:
        """Return the indices of a line's cells that hold a number, or a word for a missing one such as NaN."""
        return {index for index, cell in enumerate(self.cells(line)) if self.is_number(cell) or GAP.fullmatch(cell)}
