"""What the commands print: results on standard output, everything else on standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from qbjax.files import strict_json
from qbjax.text import aligned, printable_lines

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of text.")]


def print_json(document: Any) -> None:
    """Print `document` on standard output as strict JSON, in which NaN and the infinities are null."""
    print(strict_json(document))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns, with floats to 8 significant digits and a dash for None."""

    def cell_text(cell: Any) -> str:
        if cell is None:
            return "-"
        return f"{cell:.8g}" if isinstance(cell, float) else str(cell)

    print(aligned([header, *(list(map(cell_text, row)) for row in rows)]))


def say(text: str) -> None:
    """Print a result on standard output, with any control characters in users' text escaped."""
    print(printable_lines(text))


def tell(message: str) -> None:
    """Print a note, warning or error on standard error, with any control characters in users' text escaped."""
    print(printable_lines(message), file=sys.stderr)


def figure_width(text: str) -> str | float:
    """Parse `--width` into "column", "page" or a number of millimetres, which may be written as "120" or "120mm".

    Commands call this first, so that a bad width is refused before the work that the figure is to show.
    """
    from qbjax.plots.style import inches_of

    digits = text.removesuffix("mm").strip()
    width = float(digits) if digits.replace(".", "", 1).isdecimal() else text
    inches_of(width)  # raises if the width is not valid
    return width
