"""What the commands print: results on standard output, everything else on standard error."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from qbjax.files import strict_json

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of text.")]


def print_json(document: Any) -> None:
    print(strict_json(document))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, never cut to the terminal's width, so that no digit is lost."""
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
