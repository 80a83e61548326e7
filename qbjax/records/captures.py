"""What capturing a serial port adds to a table: the monitor's time stamps, and a last line that is cut off."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from qbjax.records.cells import is_label
from qbjax.records.dialect import BLANKS, Dialect
from qbjax.records.table import Interruption
from qbjax.records.text_rows import NumberedLine

_STAMP = re.compile(r"(\d\d):(\d\d):(\d\d(?:\.\d+)?) -?> ?")
_JUDGED_LINES = 200
_DAY = 86_400
_ARRIVAL_JITTER = 0.25
"""The slack for a stamp, in seconds. A monitor stamps a line when it arrives, and lines arrive in bursts."""


class MonitorStamps:
    """Removes the time stamps of a serial monitor from lines, and remembers them in order to find pauses.

    They are the `12:00:00.123 -> ` that the monitors of Arduino and PlatformIO put before each line.
    """

    def __init__(self) -> None:
        self._lines: list[int] = []
        self._seconds: list[float] = []

    def removed_from(self, lines: Iterator[NumberedLine]) -> Iterator[NumberedLine]:
        """Return the lines without their stamps; or unchanged, if none of the first lines has one."""
        head = list(islice(lines, _JUDGED_LINES))
        has_stamps = any(_STAMP.match(line) for _, line in head)
        return map(self._removed, chain(head, lines)) if has_stamps else chain(head, lines)

    def _removed(self, row: NumberedLine) -> NumberedLine:
        number, line = row
        stamp = _STAMP.match(line)
        if not stamp:
            return row
        self._lines.append(number)
        self._seconds.append(3600 * int(stamp[1]) + 60 * int(stamp[2]) + float(stamp[3]))
        return number, line[stamp.end() :] or "\n"

    def pauses(self, lines: np.ndarray | None) -> list[Interruption]:
        """Return where the stamps pause or step back, among the rows of a table that start at these line numbers.

        The list is empty if there were no stamps. Call it after the lines of `removed_from` have been consumed.
        """
        if not self._lines or lines is None or len(lines) < 2:
            return []
        steps = np.diff(np.interp(lines, self._lines, np.unwrap(self._seconds, period=_DAY)))
        is_pause = (steps < 0) | (steps > 1.5 * np.median(steps) + _ARRIVAL_JITTER)
        return [Interruption(np.flatnonzero(is_pause) + 1, "The monitor's time stamps pause", is_timed=True)]


def without_cut_end(rows: Iterator[NumberedLine], dialect: Dialect, notes: list[str]) -> Iterator[NumberedLine]:
    """Yield the rows, but leave out a last line that was cut off, and add a note of it to `notes`.

    That shifts no other row in time.
    """
    # `held` is the latest row that is not blank, and the blank ones after it. It waits until another row follows.
    held: list[NumberedLine] = []
    recent: deque[str] = deque(maxlen=_JUDGED_LINES)
    for row in rows:
        if held and not row[1].isspace():
            recent.append(held[0][1])
            yield from held
            held.clear()
        held.append(row)
    if held and recent and _is_cut_off(held[0][1], recent, dialect):
        notes.append(f"Line {held[0][0]:,}, {held[0][1].strip()[:60]!r}, is incomplete and was not read as a row.")
    else:
        yield from held


def _is_cut_off(last: str, earlier: Sequence[str], dialect: Dialect) -> bool:
    """Whether the `last` line is incomplete, judging by the `earlier` ones.

    It is if it has too few fields; or if it has no line end, and its last cell is no number or is written shorter than
    any above it.
    """
    cells = dialect.cells(last)
    table = [dialect.cells(line) for line in earlier if dialect.numeric_columns(line)]
    if not cells or not table:
        return False
    fewest = min(map(len, table))
    is_ended = last.endswith("\n")
    if is_ended:  # here an empty last cell is a missing value, as in any other row
        return max(len(cells), last.count(dialect.delimiter) + 1 if dialect.delimiter != BLANKS else 0) < fewest
    if len(cells) < fewest:
        return True
    above = [row[len(cells) - 1] for row in table if len(row) >= len(cells) and dialect.is_number(row[len(cells) - 1])]
    is_a_summary = is_label(cells[0]) and all(row[0] != cells[0] for row in table)
    if 2 * len(above) <= len(table) or is_a_summary:
        return False
    return not dialect.is_number(cells[-1]) or (len(above) >= 20 and _digits(cells[-1]) < min(map(_digits, above)))


def _digits(cell: str) -> tuple[bool, int]:
    """Return whether a number has a fraction or an exponent, and the length of that part, or else of the whole.

    >>> [_digits(cell) for cell in ("-512", "12.", "1.25", "1.25e-03")]
    [(False, 3), (True, 1), (True, 3), (True, 7)]
    """
    unsigned = cell.lstrip("+-")
    tail = unsigned.lstrip("0123456789")
    return bool(tail), len(tail or unsigned)
