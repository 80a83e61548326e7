"""Writing a table as CSV in which a spreadsheet cannot take users' text for a formula."""

import re
from typing import Any

import pandas as pd

from qbjax.text import printable

# Matches where a formula could start: =, +, - or @ at the start of a cell, perhaps after blanks or quotes. In locales
# whose list separator is a semicolon, a spreadsheet starts a cell after a semicolon too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@])""")


def inert_csv(table: pd.DataFrame) -> str:
    """Return the table as CSV, with an apostrophe before any text that a spreadsheet would take for a formula.

    Control characters are spelt out. The column names are treated like the cells, and numbers are left alone.
    """

    def as_text(value: Any) -> Any:
        return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value

    return str(table.astype(object).map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n"))
