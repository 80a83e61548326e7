"""Making users' text safe to show in a table, a figure or a terminal."""

import re
from collections.abc import Iterable, Sequence

# Controls, line separators, marks that reorder a line, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    r"""Return `text` as one line, with control and other unsafe characters replaced by their Python escapes.

    >>> print(printable("θ\r=1+1\x1b"))
    θ\r=1+1\x1b
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def printable_lines(text: str) -> str:
    """Apply `printable` to each line of `text`, keeping the newlines."""
    return "\n".join(map(printable, text.split("\n")))


def shortened(text: str, most: int) -> str:
    """Cut `text` to at most `most` characters, by replacing its middle with an ellipsis.

    >>> shortened("folder/of/plugins.py:Tanh", 12)
    'folder…:Tanh'
    """
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def aligned(lines: Iterable[Sequence[str]]) -> str:
    """Lay out rows of cells in left-aligned columns. They are never cut to a terminal's width, so no digit is lost."""
    cells = [list(map(printable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
