"""How a text table is laid out, judged from its first lines: separator, decimal mark, header, first row."""

import csv
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from qbjax.errors import InputError
from qbjax.records.columns import index_in, matches
from qbjax.records.options import Column, Reading

BLANKS = " "
# A spreadsheet's #N/A or #DIV/0! starts a row with a gap, not a comment.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)+")

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS, "blank": BLANKS, "comma": ",", "semicolon": ";"}
_NUMBER = {
    mark: re.compile(rf"[+-]?(\d+({re.escape(mark)}\d+|\.)?|{re.escape(mark)}\d+|\d+\.(?=[eE]))([eE][+-]?\d+)?")
    for mark in ".,"
}
_GAP = re.compile(r"[+-]?(nan|inf(inity)?)|n/?a|null|none|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_JUDGED_LINES = 200


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str

    def cells(self, line: str) -> list[str]:
        """Without the empty ones at the end."""
        text = line.strip().replace("\t", " ") if self.delimiter == BLANKS else line
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True), [])]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def is_number(self, cell: str) -> bool:
        return bool(_NUMBER[self.decimal].fullmatch(cell))

    def numeric_columns(self, line: str) -> set[int]:
        return {place for place, cell in enumerate(self.cells(line)) if self.is_number(cell) or _GAP.fullmatch(cell)}


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    names: list[str]
    first_line: int
    """Of the data, from 0."""
    width: int
    """The most fields that a row may have."""
    usual_width: int
    notes: list[str]


def layout_of(head: list[str], wanted: Sequence[Column], reading: Reading) -> TextLayout:
    skipped = reading.skip_rows or 0
    lines = {place: line for place, line in enumerate(head) if place >= skipped and line.strip()}
    rows = [line for line in lines.values() if not COMMENT.match(line)]
    # The later half is data even under a long title.
    sample = rows[len(rows) // 2 :][-_JUDGED_LINES:]
    dialects = _best_dialects(sample, reading)
    layouts = [_layout_in(dialect, lines, sample, wanted, reading) for dialect in dialects]
    fitting = [layout for layout in layouts if len(layout.names) == layout.usual_width] or layouts
    if len(fitting) > 1:
        raise InputError(
            f"the row {sample[-1].strip()[:60]!r} can be read in more than one way; "
            "give --delimiter , if commas part its columns, or --decimal , if they mark decimals"
        )
    dialect = fitting[0].dialect
    with_commas = [cell for line in rows for cell in dialect.cells(line) if "," in cell and dialect.is_number(cell)]
    if reading.decimal is None and with_commas and all(map(_COULD_BE_THOUSANDS.fullmatch, with_commas)):
        raise InputError(
            f"in {with_commas[0]!r} the comma may mark decimals or thousands; "
            "give --decimal , for decimals, or save the file without thousands separators"
        )
    return fitting[0]


def _best_dialects(sample: list[str], reading: Reading) -> list[Dialect]:
    """Those under which the largest share of cells are numbers, one for each different reading."""
    delimiter = _NAMED_DELIMITERS.get(reading.delimiter or "", reading.delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"delimiter is {delimiter!r}; give one character, or tab or space")
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"decimal is {reading.decimal!r}; give . or ,")
    readings: dict[str, tuple[float, Dialect]] = {}
    delimiters = [mark for mark in "\t;|," if any(mark in line for line in sample)] + [BLANKS]
    for marks in product(delimiter or delimiters, reading.decimal or ".,"):
        dialect = Dialect(*marks)
        cells = [cell for line in sample for cell in dialect.cells(line) if cell]
        numbers = [cell for cell in cells if dialect.is_number(cell)]
        is_split_at_decimals = marks == (",", ",") and delimiter is None and not any("," in cell for cell in numbers)
        if numbers and not is_split_at_decimals:
            readings.setdefault(repr(numbers), (len(numbers) / len(cells), dialect))
    if not readings:
        raise InputError("no rows of numbers were found; check the file, or give --delimiter, --decimal or --encoding")
    best = max(share for share, _ in readings.values())
    return [dialect for share, dialect in readings.values() if share == best]


def _layout_in(
    dialect: Dialect, lines: dict[int, str], sample: list[str], wanted: Sequence[Column], reading: Reading
) -> TextLayout:
    usual_width = statistics.mode(len(cells) for line in sample if (cells := dialect.cells(line)))
    patterns = [dialect.numeric_columns(line) for line in sample]
    numeric = set(statistics.mode(frozenset(pattern) for pattern in patterns if pattern))
    rows = {place: line for place, line in lines.items() if not COMMENT.match(line)}
    first = next(place for place, line in rows.items() if numeric <= dialect.numeric_columns(line))

    def names_in(line: str) -> list[str]:
        comment = COMMENT.match(line)
        cells = dialect.cells(line[comment.end() :] if comment else line)
        # Under blanks, a name with a space in it would shift every later name.
        fits = len(cells) == usual_width or (len(cells) > usual_width and dialect.delimiter != BLANKS)
        fits = fits or len(cells) == len(dialect.cells(rows[first]))
        return cells if fits and not numeric & dialect.numeric_columns(line) else []

    headers = {place: names for place, line in lines.items() if place < first and (names := names_in(line))}
    names_wanted = [column for column in wanted if index_in(column) is None]
    header = max(
        headers,
        key=lambda place: (sum(bool(matches(c, headers[place])) for c in names_wanted), place in rows, place),
        default=-1,
    )
    # A row below the header that has some of its numbers is data with a gap, which must be reported.
    first = next(place for place, line in rows.items() if place > header and numeric & dialect.numeric_columns(line))
    notes = [
        f"Line {place + 1}, {line.strip()[:60]!r}, stands between the header and the data and was not read as a row."
        for place, line in rows.items()
        if 0 <= header < place < first and dialect.cells(line)
    ]
    counting = [str(place) for place in range(usual_width)]
    if header < 0 and reading.skip_rows is None and usual_width > 1 and dialect.cells(rows[first]) == counting:
        raise InputError(
            f"line {first + 1} counts 0, 1, …, so it may be a header or data; "
            f"give --skip-rows {first + 1} if it is a header, or --skip-rows {first} if not"
        )
    names = headers.get(header, [])
    return TextLayout(
        dialect, names, first, max(usual_width, len(names), len(dialect.cells(rows[first]))), usual_width, notes
    )
