"""Which line of a text table names its columns: with words, with channels' numbers, or one name short as R's does."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from qbjax.errors import InputError
from qbjax.records.cells import SETTING, is_label
from qbjax.records.columns import index_in, matches
from qbjax.records.dialect import BLANKS, Dialect
from qbjax.records.options import ReadOptions
from qbjax.records.text_rows import COMMENT
from qbjax.records.time_column import may_name_a_time

_CHANNEL = re.compile(r"[0-9]{1,3}")
_CHANNELS_LABEL = re.compile(r"ch(annel)?|kanal|canal|voie", re.IGNORECASE)
_SOLID_ROWS = 30
_FEWEST_TO_COMPARE = 10

_Headers = dict[int, list[str]]
"""The cells of some lines, by the line's number."""


class TableBody(NamedTuple):
    """What is known of the rows below the header."""

    dialect: Dialect
    sample: list[str]
    """Some lines that are surely data."""
    whole: list[int]
    """The numbers of the lines that have a number in each numeric column."""
    width: int
    """The usual number of cells in a row."""
    numeric: frozenset[int]
    """The indices of the columns that hold numbers."""


def header_of(lines: dict[int, str], body: TableBody, reading: ReadOptions) -> tuple[int, list[str]]:
    """Return the number of the line that names the columns, and the names; or 0 and [] if there is no header.

    `lines` holds the file's first lines that are not blank, by number.
    """
    worded, numbered, one_short = _candidates(lines, body)
    last = max(one_short, default=0)
    if one_short and _starts_with_row_names(one_short[last], body):
        worded[last] = ["", *one_short.pop(last)]
    # A line of numbers alone is data if the user has said where the data start.
    last_possible = body.whole[0] - (reading.skip_rows is not None)
    numbered = {
        number: cells
        for number, cells in numbered.items()
        if number <= last_possible and _numbers_channels(number, lines[number], worded, body, reading)
    }
    headers = worded | numbered
    asks_by_number = all(index_in(column) is not None for column in reading.signals)

    def merit(number: int) -> tuple[bool, int, bool, bool, int]:
        """Return a candidate header's sort key, of which the largest wins.

        In order, it prefers channel numbers if the user asked by number, more of the signals' names, a line above the
        data, one that is no comment, and a later line.
        """
        matched = sum(bool(matches(column, headers[number])) for column in reading.signals)
        is_comment = bool(COMMENT.match(lines[number]))
        return asks_by_number and number in numbered, matched, number < body.whole[0], not is_comment, number

    header = max(headers, key=merit, default=0)
    names = headers.get(header, [])
    for number, cells in one_short.items():
        if not asks_by_number and matches(reading.output, cells) and not matches(reading.output, names):
            raise InputError(
                f"line {number} has {len(cells)} names for {body.width} columns, and which has none is unclear; "
                "add the missing name, or choose columns by index from 0"
            )
    if not names and reading.skip_rows is None:
        _require_no_header_in(body.whole[0], body.dialect.cells(lines[body.whole[0]]), body, reading)
    return header, names


def _candidates(lines: dict[int, str], body: TableBody) -> tuple[_Headers, _Headers, _Headers]:
    """Return three kinds of possible header: a word for each column, small whole numbers, and one word too few."""
    dialect = body.dialect
    first = body.whole[0]
    widths = body.width, len(dialect.cells(lines[first]))
    # Settings above the names may be all numbers, so the names may stand anywhere before the data are under way.
    under_way = body.whole[min(_SOLID_ROWS, len(body.whole) // 2)]
    worded = _Headers()
    numbered = _Headers()
    one_short = _Headers()
    for number, line in takewhile(lambda item: item[0] < under_way, lines.items()):
        comment = COMMENT.match(line)
        cells = dialect.cells(line[comment.end() :] if comment else line)
        # Under blanks, a name with a space in it would shift every later name.
        fits = len(cells) in widths or (len(cells) > body.width and dialect.delimiter != BLANKS)
        is_second = first in numbered and number == first + 1  # where units stand
        if body.numeric & dialect.numeric_columns(line):
            if fits and _channels_in(cells, body.numeric):
                numbered[number] = cells
        elif fits and number < first and len(cells) == body.width and _lacks_a_field(line, body):
            worded[number] = ["", *cells]
        elif fits and (number < first or (not comment and (is_second or len(set(cells)) == len(cells)))):
            worded[number] = cells
        elif cells and len(cells) == body.width - 1 and number < first:
            one_short[number] = cells
    return worded, numbered, one_short


def _channels_in(cells: Sequence[str], numeric: frozenset[int]) -> list[int]:
    """Return the channel numbers in a line's cells, or [] if it cannot be a header of numbers.

    Every cell over a numeric column must be empty, a word, or a small integer that does not repeat.

    >>> lines = "x-axis 1 4", "1 2 Math", "Range 9 9", "t 0.5 2"
    >>> [_channels_in(line.split(), frozenset({0, 1, 2})) for line in lines]
    [[1, 4], [1, 2], [], []]
    """
    over = [cell for index, cell in enumerate(cells) if index in numeric and cell and not is_label(cell)]
    return list(map(int, over)) if all(map(_CHANNEL.fullmatch, over)) and len(set(over)) == len(over) else []


def _numbers_channels(number: int, line: str, worded: _Headers, body: TableBody, reading: ReadOptions) -> bool:
    """Whether a line of small whole numbers is a header of channel numbers, and not settings or the first sample."""
    cells = body.dialect.cells(line)
    label = cells[0]
    channels = _channels_in(cells, body.numeric)
    is_above_the_data = number < body.whole[0]
    is_like_a_sample = [label] == body.dialect.cells(body.sample[-1])[:1]
    if is_label(label) and not is_like_a_sample and (_CHANNELS_LABEL.fullmatch(label) or may_name_a_time(label)):
        return True
    if is_above_the_data:
        has_other_names = any(len(set(names)) == len(names) for names in worded.values())
        return len(channels) > 1 and not SETTING.search(label) and not has_other_names
    if len(channels) < max(body.width, 2) or any(above < number for above in worded):
        return False
    if line.startswith('"') and not body.sample[-1].startswith('"'):
        return True
    has_units_below = any(below < body.whole[1] for below in worded)
    columns = zip(*map(body.dialect.cells, body.sample), strict=False)
    lack_integers = [not any(cell.lstrip("+-").isdecimal() for cell in column) for column in columns]
    are_asked_for = all(matches(column, cells) for column in reading.signals)
    stands_out = len(body.sample) >= _FEWEST_TO_COMPARE and (any if are_asked_for else all)(lack_integers)
    return channels == sorted(channels) and (has_units_below or stands_out)


def _require_no_header_in(number: int, cells: list[str], body: TableBody, reading: ReadOptions) -> None:
    """Refuse a first row that counts up by one, or that would give the numbers asked for to other columns."""
    values = [body.dialect.value(cell) if body.dialect.is_number(cell) else -1 for cell in cells]
    asked = [index_in(column) for column in reading.signals]
    are_channels = len(set(values)) == len(values) > 1 and all(value in range(1, 100) for value in values)
    renames = are_channels and len(asked) > 1 and all(index in values for index in asked)
    if renames or any(cells == [str(start + place) for place in range(max(body.width, 2))] for start in (0, 1)):
        raise InputError(
            f"line {number} may be a header of numbers, or data; give --skip-rows {number - 1} if it is data, "
            f"or if not, --skip-rows {number} and the columns by index from 0"
        )


def _starts_with_row_names(names: Sequence[str], body: TableBody) -> bool:
    """Whether the column that lacks a name is the first: it alone is quoted, or it numbers the rows."""
    table = [cells for cells in map(body.dialect.cells, body.sample) if len(cells) > 1]
    firsts, seconds = ([cells[place] for cells in table] for place in (0, 1))
    if len(set(firsts)) < len(firsts):
        return False
    if _quotes_its_first_cell(body):
        return True
    # Under a name such as `time`, a rising column may be just that, and the unnamed column the last.
    return all(map(str.isdecimal, firsts)) and _rises(firsts) and (not may_name_a_time(names[0]) or _rises(seconds))


def _quotes_its_first_cell(body: TableBody) -> bool:
    """Whether every sample line has its first cell in quotation marks, but not all its cells."""
    return all(line.startswith('"') and line.count('"') < 2 * body.width for line in body.sample)


def _lacks_a_field(header: str, body: TableBody) -> bool:
    """Whether a header that seems whole stands over row names, and a last column that is empty."""
    mark = body.dialect.delimiter
    is_short = mark != BLANKS and all(line.count(mark) == header.count(mark) + 1 for line in body.sample)
    return is_short and _quotes_its_first_cell(body) and 0 in body.numeric


def _rises(cells: list[str]) -> bool:
    """Whether the cells never fall: as numbers if all are numbers, and otherwise as text."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return cells == sorted(cells)
    return values == sorted(values)
