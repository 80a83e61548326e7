"""What the commands print: results on standard output, everything else on standard error."""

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
    texts = ([f"{v:.8g}" if isinstance(v, float) else "-" if v is None else str(v) for v in row] for row in rows)
    lines = [list(header), *texts]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


def tell(message: str) -> None:
    print(message, file=sys.stderr)
