"""How a text table is laid out, judged from its first lines: separator, decimal mark, header, first row."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from qbjax.errors import InputError
from qbjax.records.cells import SETTING, STAMP, is_label
from qbjax.records.columns import matches
from qbjax.records.dialect import BLANKS, Dialect
from qbjax.records.options import ReadOptions
from qbjax.records.text_header import TableBody, header_of
from qbjax.records.text_rows import COMMENT

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS, "blank": BLANKS, "comma": ",", "semicolon": ";"}
_JUDGED_LINES = 200
_FEWEST_TO_COMPARE = 20
_MOST_NOTES = 10


@dataclass(frozen=True)
class TextLayout:
    """Where a text table's data start and how they are written, with notes on the lines that were passed over."""

    dialect: Dialect
    names: list[str]
    first_line: int
    """The number of the first line of data, from 1."""
    width: int
    """The most fields that a row may have."""
    usual_width: int
    numeric: frozenset[int]
    """The columns that hold numbers."""
    notes: list[str]


def layout_of(head: dict[int, str], reading: ReadOptions) -> TextLayout:
    """Work out a table's layout from `head`, its first lines by number. Raises if it can be read in several ways."""
    lines = {number: line for number, line in head.items() if line.strip()}
    rows = [line for line in lines.values() if not COMMENT.match(line)]
    # The later half is data even under a long title.
    sample = rows[len(rows) // 2 :][-_JUDGED_LINES:]
    dialects = _best_dialects(sample, reading)
    layouts = [_layout_in(dialect, lines, sample, reading) for dialect in dialects]
    fitting = [layout for layout in layouts if len(layout.names) == layout.usual_width] or layouts
    fitting = [layout for layout in fitting if matches(reading.output, layout.names)] or fitting
    if len(fitting) > 1:
        raise InputError(
            f"the row {sample[-1].strip()[:60]!r} can be read in more than one way; "
            "give --delimiter , if commas part its columns, or --decimal , if they mark decimals"
        )
    return fitting[0]


def _best_dialects(sample: list[str], reading: ReadOptions) -> list[Dialect]:
    """Return the dialects under which the largest share of cells are numbers, one for each different reading."""
    delimiter = _NAMED_DELIMITERS.get(reading.delimiter or "", reading.delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"delimiter is {delimiter!r}; give one character, or tab or space")
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"decimal is {reading.decimal!r}; give . or ,")
    readings: dict[str, tuple[float, Dialect]] = {}
    delimiters = [mark for mark in "\t;|," if any(mark in line for line in sample)] + [BLANKS]
    for marks in product(delimiter or delimiters, reading.decimal or ".,"):
        # Between blanks, 512,498,503 is more likely three columns than one number.
        dialect = Dialect(*marks, may_group_thousands=marks[0] != BLANKS or reading.decimal is not None)
        cells = [cell for line in sample for cell in dialect.cells(line) if cell]
        numbers = [cell for cell in cells if dialect.is_number(cell)]
        is_split_at_decimals = marks == (",", ",") and delimiter is None and not any("," in cell for cell in numbers)
        if numbers and not is_split_at_decimals:
            readings.setdefault(repr(numbers), (len(numbers) / len(cells), dialect))
    if not readings:
        raise InputError("no rows of numbers were found; check the file, or give --delimiter, --decimal or --encoding")
    best = max(share for share, _ in readings.values())
    return [dialect for share, dialect in readings.values() if share == best]


def _layout_in(dialect: Dialect, lines: dict[int, str], sample: list[str], reading: ReadOptions) -> TextLayout:
    """Find the header and the first line of data under one dialect. `sample` holds lines that are surely data."""
    usual_width = statistics.mode(len(cells) for line in sample if (cells := dialect.cells(line)))
    numeric = statistics.mode(frozenset(columns) for columns in map(dialect.numeric_columns, sample) if columns)
    is_setting = _settings_test(dialect, sample, numeric)
    rows = {number: line for number, line in lines.items() if not COMMENT.match(line)}
    samples = {number: dialect.numeric_columns(line) for number, line in rows.items() if not is_setting(line)}
    whole = [number for number in rows if numeric <= samples.get(number, set())]
    if not whole:
        raise InputError("its rows of numbers all look like settings; give --skip-rows, or save the samples alone")
    header, names = header_of(lines, TableBody(dialect, sample, whole, usual_width, numeric), reading)
    # A row below the header that has some of its numbers is data with a gap, which must be reported.
    first = next((number for number, columns in samples.items() if number > header and numeric & columns), whole[0])
    if (
        not names
        and reading.skip_rows is None
        and whole[1:]
        and _is_the_tail_of_a_line(rows[first], sample, dialect, usual_width)
    ):
        first = next(number for number in whole if number > first)
    notes = [
        f"Line {number}, {line.strip()[:60]!r}, stands {'between the header and' if 0 < header < number else 'above'} "
        "the data and was not read as a row."
        for number, line in rows.items()
        if header != number < first
        and (0 < header < number or numeric <= dialect.numeric_columns(line))
        and dialect.cells(line)
    ]
    width = max(usual_width, len(names), len(dialect.cells(rows[first])))
    return TextLayout(dialect, names, first, width, usual_width, numeric, notes[-_MOST_NOTES:])


def _settings_test(dialect: Dialect, sample: list[str], numeric: frozenset[int]) -> Callable[[str], bool]:
    """Return a test of whether a line holds an instrument's settings and not a sample.

    A row of settings has a label, or nothing, where samples have their time. If samples start with labels too, only a
    word such as "range" or "gain" tells it from them.
    """
    table = [cells for line in sample if (cells := dialect.cells(line))]

    def is_usual(holds: Callable[[list[str]], object]) -> bool:
        return 2 * sum(map(bool, map(holds, table))) > len(table)

    firsts = [dialect.value(cells[0]) for cells in table if dialect.is_number(cells[0])]
    has_times = is_usual(lambda cells: STAMP.search(cells[0])) or (0 in numeric and firsts == sorted(firsts))
    has_named_rows = is_usual(lambda cells: SETTING.search(cells[0]))
    has_margin = min(numeric) > 1 and not is_usual(lambda cells: any(cells[:2]))

    def is_setting(line: str) -> bool:
        label = (dialect.cells(line) or [""])[0]
        if has_times or 0 in numeric:
            return is_label(label) or (has_times and not label)
        # Tektronix and LeCroy write each setting beside a sample, in a margin of two columns.
        return (
            bool(SETTING.search(label))
            and not has_named_rows
            and not (has_margin and numeric <= dialect.numeric_columns(line))
        )

    return is_setting


def _is_the_tail_of_a_line(line: str, sample: list[str], dialect: Dialect, width: int) -> bool:
    """Whether a line has lost its start, as the first of a serial capture may have.

    It has if it lacks fields, or starts with bare digits where all other lines have a number with a decimal mark.
    """
    cells = dialect.cells(line)
    if len(cells) < width and not line.rstrip("\n").endswith(dialect.delimiter):
        return True
    firsts = [row[0] for row in map(dialect.cells, sample) if row]
    have_fractions = len(firsts) >= _FEWEST_TO_COMPARE and all(
        cell.lstrip("+-").find(dialect.decimal) > 0 for cell in firsts
    )
    return have_fractions and cells[0] != "0" and cells[0].removeprefix(dialect.decimal).isdecimal()
