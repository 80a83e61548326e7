"""A sheet of a workbook, read as the text table that it would be saved as."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from qbjax.errors import InputError, choice
from qbjax.records.columns import index_in, matches
from qbjax.records.options import ReadOptions
from qbjax.records.table import Table
from qbjax.records.text_reader import read_rows
from qbjax.records.text_rows import NumberedLine

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_ROWS_WITH_NAMES = 200


def read_workbook(path: Path, reading: ReadOptions) -> Table:
    """Read the sheet that `reading.sheet` names, or else the only one that has the signals' names."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names if reading.sheet is None else [choice("sheet", reading.sheet, book.sheet_names)]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    except CalamineError as error:
        raise InputError(f"it is no sound workbook ({error}); if it is text, end its name in .csv") from None
    if not sheets:
        raise InputError("its sheet is empty")
    fitting = [sheet for sheet in sheets if _has_the_names(sheet, reading)] or sheets
    if len(fitting) > 1:
        raise InputError(f"it has the sheets {', '.join(repr(sheet.name) for sheet in fitting)}; give --sheet NAME")
    return read_rows(_rows_of(fitting[0]), replace(reading, delimiter="tab"))


def _has_the_names(sheet: "CalamineSheet", reading: ReadOptions) -> bool:
    """Whether every signal that is asked for by name appears in the sheet's first rows."""
    cells = [str(cell) for row in islice(sheet.iter_rows(), _ROWS_WITH_NAMES) for cell in row]
    return all(matches(column, cells) for column in reading.signals if index_in(column) is None)


def _rows_of(sheet: "CalamineSheet") -> Iterator[NumberedLine]:
    """Yield a sheet's rows as tab-separated text. Rows and columns count from cell A1, as the user sees them."""
    for number, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
        line = io.StringIO()
        csv.writer(line, delimiter="\t", lineterminator="\n").writerow(map(_text_of, cells))
        yield number, line.getvalue()


def _text_of(cell: object) -> str:
    """Return a cell as text on one line. Whole numbers have no ".0", and booleans become 1 and 0."""
    if isinstance(cell, bool | float):
        return repr(float(cell)).removesuffix(".0")
    return " ".join(str(cell).split())
