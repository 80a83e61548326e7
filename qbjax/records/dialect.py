"""How a text table parts its cells, and writes its numbers."""

import csv
import re
from dataclasses import dataclass

from qbjax.records.cells import GAP

BLANKS = " "

_NUMBER = {
    mark: re.compile(rf"[+-]?(\d+({re.escape(mark)}\d+|\.)?|{re.escape(mark)}\d+|\d+\.(?=[eE]))([eE][+-]?\d+)?")
    for mark in ".,"
}
THOUSANDS_MARKS = {".": ",'’\u00a0\u202f", ",": ".'’\u00a0\u202f"}
"""By the decimal mark that they go with."""
GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{others}]\d{{3}})+(?:{re.escape(mark)}\d+)?")
    for mark, others in THOUSANDS_MARKS.items()
}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    may_group_thousands: bool

    def cells(self, line: str) -> list[str]:
        """Without the empty ones at the end."""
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
        """Of a cell that is a number."""
        return float(cell.translate(str.maketrans(self.decimal + "−", ".-", THOUSANDS_MARKS[self.decimal])))

    def numeric_columns(self, line: str) -> set[int]:
        return {place for place, cell in enumerate(self.cells(line)) if self.is_number(cell) or GAP.fullmatch(cell)}
