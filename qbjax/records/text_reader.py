"""Reading the chosen columns of a text table, with the line that each row came from."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
import pandas as pd

from qbjax.errors import InputError, integer
from qbjax.records import lvm
from qbjax.records.captures import MonitorStamps, without_cut_end
from qbjax.records.cells import as_numbers, is_stamped
from qbjax.records.columns import find_signals, require_few_rows
from qbjax.records.dialect import BLANKS, GROUPED, THOUSANDS_MARKS
from qbjax.records.labelled import is_labelled, labelled_table
from qbjax.records.number_marks import MarkCheck
from qbjax.records.options import ReadOptions
from qbjax.records.side_columns import side_columns
from qbjax.records.table import Interruption, Table
from qbjax.records.text_layout import TextLayout, layout_of
from qbjax.records.text_rows import COMMENT, NumberedLine, is_open, lines_of, with_whole_cells

_HEAD_LINES = 1000
_CHUNK_CHARACTERS = 2**23
_SPARE_FIELDS = 1
"""The extra columns that pandas is given, so that a row with too many fields shows."""
# Before 3.1, pandas drops the digits past the 17th, leading zeros among them. Since then it warns of the option.
_EXACT = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
_SUMMARY = re.compile(r"\b(sum|(sub)?totals?|mean|average)\b", re.IGNORECASE)


def read_text(path: Path, reading: ReadOptions) -> Table:
    """Read a text file: a delimited table, a labelled log, a serial capture or a LabVIEW measurement file."""
    try:
        "".encode(reading.encoding)
    except LookupError:
        raise InputError(f"encoding is {reading.encoding!r}; give a name such as cp1252 or utf-16") from None
    # LabVIEW writes units and comments in its machine's code page, and numbers alike in all of them.
    errors = "replace" if path.suffix.lower() == ".lvm" else "strict"
    try:
        with path.open(encoding=reading.encoding, errors=errors) as file:
            lines = lines_of(file)
            first = next(lines, (1, "\n"))
            if first[1].startswith(lvm.SIGNATURE):
                return read_rows(*lvm.lvm_table(chain([first], lines), reading))
            stamps = MonitorStamps()
            table = read_rows(with_whole_cells(stamps.removed_from(chain([first], lines))), reading)
            return table._replace(interruptions=stamps.pauses(table.lines) or table.interruptions)
    except UnicodeError:
        raise InputError(
            f"it is not {reading.encoding.removesuffix('-sig')} text. If it is text, give --encoding (such as cp1252 "
            "or utf-16); if not, save it as CSV, .xlsx, .mat, .h5, .npz or .parquet"
        ) from None
    except csv.Error as error:
        raise InputError(f"it is not a text table ({error})") from None


def read_rows(rows: Iterator[NumberedLine], reading: ReadOptions) -> Table:
    """Work out the layout from the first rows, and parse all of them in chunks into a `Table`.

    Raises if a number's marks are ambiguous, or if a row that is used looks like a total.
    """
    skipped = integer("skip_rows", 0 if reading.skip_rows is None else reading.skip_rows, least=0, most=10**6)
    rows = dropwhile(lambda row: row[0] <= skipped, rows)
    head = list(islice(rows, _HEAD_LINES))
    notes: list[str] = []
    if is_labelled(head):
        rows = labelled_table(head, rows, reading, notes)
        head = list(islice(rows, _HEAD_LINES))
        reading = replace(reading, delimiter="tab")
    layout = layout_of(dict(head), reading)
    signals = find_signals(reading.signals, layout.names, layout.width)
    side = side_columns(layout.names, layout.width, signals, reading)
    marks = MarkCheck(layout.dialect, signals, is_stated=reading.decimal is not None)
    rows = without_cut_end(chain((row for row in head if row[0] >= layout.first_line), rows), layout.dialect, notes)
    chunk_rows = max(_HEAD_LINES, _CHUNK_CHARACTERS // (16 * layout.width))
    chunks, blanks, summaries = [], [], []
    count = 0
    side_chunks: dict[int, list[pd.Series]] = {place: [] for place in chain(*side)}
    while chunk := list(islice(rows, chunk_rows)):
        blanks += [number for number, line in chunk if line.isspace()]
        if kept := [row for row in chunk if not row[1].isspace() and not COMMENT.match(row[1])]:
            numbers = np.array([number for number, _ in kept])
            table, is_filled = _parse([line for _, line in kept], numbers, layout)
            values = np.stack([as_numbers(_column(table, index, layout)) for index in signals])
            marks.see(kept, values)
            chunks.append((values, is_filled, numbers))
            for place, parts in side_chunks.items():
                parts.append(_column(table, place, layout))
            summaries += _summary_lines(kept)
            count += len(kept)
            require_few_rows(count)
    marks.require_certainty()

    values, is_filled, numbers = (np.concatenate(parts, -1) for parts in zip(*chunks, strict=True))
    # Spreadsheets pad the end with rows of bare separators.
    end = np.flatnonzero(is_filled)[-1] + 1
    used = np.intersect1d(summaries, numbers[:end][reading.row_range()])
    if used.size and len(summaries) < min(10, end // 2):
        raise InputError(
            f"line {used[0]:,} looks like a total or a mean, not a sample; delete it, or leave it out by --rows, "
            f"where it is data row {np.searchsorted(numbers, used[0])} from 0"
        )
    names = dict(enumerate(layout.names))
    return Table(
        values[:, :end],
        side.map(lambda place: pd.concat(side_chunks[place], ignore_index=True)[:end].rename(names.get(place, ""))),
        numbers[:end],
        layout.notes + notes,
        [names.get(place, "") for place in signals],
        [_after_blank_lines(np.array(blanks), numbers[:end])],
    )


def _summary_lines(rows: list[NumberedLine]) -> list[int]:
    """Return the numbers of the lines that seem to hold a total or a mean.

    Near the end, where such rows usually stand, the word is enough. Further up it may be part of a note, so there it
    must fill a cell.
    """
    earlier = rows[:-_HEAD_LINES]
    last = rows[-_HEAD_LINES:]
    # Searching every line would slow the reading of a long file, which seldom holds these words at all.
    text = "".join(line for _, line in earlier).lower()
    to_check = earlier if any(word in text for word in ("sum", "total", "mean", "average")) else []
    cells = ((number, cell.strip(' \n":')) for number, line in to_check for cell in re.split("[,;|\t]", line))
    in_a_cell = [number for number, cell in cells if _SUMMARY.fullmatch(cell)]
    return in_a_cell + [number for number, line in last if _SUMMARY.search(line)]


def _parse(lines: list[str], numbers: np.ndarray, layout: TextLayout) -> tuple[pd.DataFrame, np.ndarray]:
    """Parse lines with pandas, and return the table and a mask of the rows that hold anything at all.

    `numbers` holds the line numbers, for messages. Raises if a row's fields cannot be matched to the columns.
    """
    dialect = layout.dialect
    fields = layout.width + _SPARE_FIELDS
    is_blank_parted = dialect.delimiter == BLANKS
    # Trailing separators carry nothing, however many there are.
    text = "\n".join([line.rstrip(dialect.delimiter + " \n") for line in lines]) + "\n"
    header = dialect.delimiter.join(map(str, range(fields))) + "\n"
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                io.StringIO(header + text),
                sep=r"\s+" if is_blank_parted else dialect.delimiter,
                decimal=dialect.decimal,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                **_EXACT,
            )
        is_ragged = table.iloc[:, -1].notna().to_numpy()
    except pd.errors.ParserError as error:
        place = re.search(r"(?:line|row) (\d+)", str(error))
        is_ragged = np.arange(len(lines)) >= (int(place[1]) - 2 if place else 0)
    if '"' in text:
        _require_no_swallowed_rows(lines, numbers, layout)
    if len(is_ragged) != len(lines):
        raise InputError(f"a quotation mark after line {numbers[0]:,} joins several lines into one row; remove it")
    # A field too many, or between blanks one too few, moves the values that follow it into other columns.
    to_check = np.flatnonzero(
        is_ragged if is_ragged.any() or not is_blank_parted else table.iloc[:, layout.usual_width - 1].isna()
    )
    for row in to_check:
        count = len(dialect.cells(lines[row]))
        if is_ragged.any() or (count < layout.usual_width and dialect.numeric_columns(lines[row])):
            raise InputError(
                f"line {numbers[row]:,}, {lines[row].strip()[:60]!r}, has {count} fields where the table has "
                f"{layout.usual_width}, so its columns are unclear; mend that row"
            )
    is_filled = table.notna().any(axis=1).to_numpy(copy=True)
    for row in np.flatnonzero(~is_filled):
        is_filled[row] = bool(dialect.cells(lines[row]))
    return table, is_filled


def _require_no_swallowed_rows(lines: list[str], numbers: np.ndarray, layout: TextLayout) -> None:
    """Raise if a quotation mark is left open, or two stray ones make one cell of the samples between them."""
    for number, text in zip(numbers, lines, strict=True):
        inner = text.replace('"', "").splitlines() if "\n" in text[:-1] else []
        swallowed = sum(layout.numeric <= layout.dialect.numeric_columns(line) for line in inner) > 1
        if swallowed or (text.count('"') % 2 and is_open(text)):
            raise InputError(f"a quotation mark in line {number:,} joins the rows after it into one cell; remove it")


def _column(table: pd.DataFrame, place: int, layout: TextLayout) -> pd.Series:
    """Return one column with decimal points and no marks for thousands, even if pandas has left it as text."""
    column = table.iloc[:, place]
    decimal = layout.dialect.decimal
    if pd.api.types.is_numeric_dtype(column):
        return column.copy()
    texts = column.astype(str).str.strip().str.replace("−", "-")
    is_grouped = texts.str.fullmatch(GROUPED[decimal].pattern, na=False)
    texts = texts.mask(is_grouped, texts[is_grouped].str.translate(str.maketrans("", "", THOUSANDS_MARKS[decimal])))
    return texts if decimal == "." or is_stamped(texts) else texts.str.translate(str.maketrans(",.", ".,"))


def _after_blank_lines(blanks: np.ndarray, numbers: np.ndarray) -> Interruption:
    """Return the breaks that blank lines make, given their line numbers and those of the data rows.

    A file with a blank line after nearly every row is double-spaced, and has no such breaks.
    """
    rows = np.unique(np.searchsorted(numbers, blanks[blanks < numbers[-1]]))
    is_double_spaced = len(rows) > 0.9 * (len(numbers) - 1)
    return Interruption(rows[:0] if is_double_spaced else rows, "A line holds no sample")
