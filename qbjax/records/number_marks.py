"""Whether the mark in 1.005 or 1,005 parts decimals or thousands. A whole file may fail to say."""

import re
from collections.abc import Sequence

import numpy as np

from qbjax.errors import InputError
from qbjax.records.dialect import Dialect
from qbjax.records.text_rows import NumberedLine

# A whole cell whose point cannot part thousands.
_DECIMAL_POINT = re.compile(
    r"""(?:^|[,;|\t"]) *[+-]?(0?\.\d+|\d{4,}\.\d+|\d+\.(\d\d?|\d{4,}|\d*[eE][+-]?\d+)) *(?:[,;|\t"]|$)"""
)
_THOUSANDS_COMMA = re.compile(r",\d{3}[,.]")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_BARE = re.compile(r"[+-]?\d{1,3}")
_CELLS_OF_A_KIND = 100


class MarkCheck:
    """Watches a file that is read with a decimal point, chunk by chunk, and refuses it if that was a guess."""

    def __init__(self, dialect: Dialect, signals: Sequence[int], *, is_stated: bool) -> None:
        self._dialect, self._signals = dialect, signals
        # A decimal comma is only ever detected from a cell that proves it.
        self._doubted = set() if is_stated or dialect.decimal == "," else set(signals)
        """The columns that have not yet shown a decimal point of their own."""
        self._has_a_point_elsewhere = False
        self._examples: dict[tuple[int, str], NumberedLine] = {}
        """The line and text of the first ambiguous cell or bare integer, by column and mark ("" for an integer)."""

    def see(self, rows: Sequence[NumberedLine], values: np.ndarray) -> None:
        """Note what these rows show about the marks. `values` holds their signals as read, of shape (signals, rows)."""
        for index, column in zip(self._signals, values, strict=True):
            if index not in self._doubted:
                continue
            # Splitting every row again would be slow, and the value shows which kind of cell a row may hold.
            size = abs(column)
            is_whole = column == np.round(column)
            kinds = (is_whole & (size < 1000), is_whole & (size >= 1000), ~is_whole, ~is_whole & (size < 1))
            for row in np.concatenate([np.flatnonzero(kind)[:_CELLS_OF_A_KIND] for kind in kinds]):
                number, line = rows[row]
                cell = "".join(self._dialect.cells(line)[index : index + 1])
                self._has_a_point_elsewhere |= bool(_DECIMAL_POINT.search(line))
                if _DECIMAL_POINT.match(cell) or _THOUSANDS_COMMA.search(cell):
                    self._doubted.discard(index)
                elif ambiguous := _EITHER.fullmatch(cell):
                    self._examples.setdefault((index, ambiguous[1]), (number, cell))
                elif _BARE.fullmatch(cell):
                    self._examples.setdefault((index, ""), (number, cell))

    def require_certainty(self) -> None:
        """Raise if a cell such as 1.005 is still ambiguous once the whole file has been seen.

        Three decimals in every cell are common. They are doubtful beside bare integers, or between semicolons.
        """
        for (index, mark), (number, cell) in self._examples.items():
            is_unsettled = not self._has_a_point_elsewhere and (mark == "," or self._dialect.delimiter == ";")
            is_mixed = mark == "." and (index, "") in self._examples
            if mark and index in self._doubted and (is_unsettled or is_mixed):
                raise InputError(
                    f"{cell!r} in line {number:,} is ambiguous, since the {'dot' if mark == '.' else 'comma'} may mark "
                    f"decimals or thousands; give --decimal {',' if mark == '.' else '.'} if it is "
                    f"{cell.replace(mark, '')}, or --decimal {mark} if it is about {cell.partition(mark)[0]}"
                )
