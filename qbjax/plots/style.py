"""The style that all figures share: colours, widths, and fitting users' text into a label."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from qbjax.bounds import BOUNDS
from qbjax.errors import choice, number
from qbjax.text import printable, shortened

# Paul Tol's colour-blind-safe schemes, assigned in the order of `BOUNDS`, so a bound has one colour in every figure.
_PALETTE = (
    *("#999933", "#332288", "#0077BB", "#CC3311", "#882255", "#009988", "#EE7733", "#AA4499", "#117733"),
    *("#663333", "#EE3377", "#DDAA33", "#33BBEE", "#225555"),
)
COLOURS = dict(zip(BOUNDS, cycle(_PALETTE)))
_FOR_USERS_BOUNDS = ("#EE3377", "#33BBEE", "#DDAA33", "#44BB99", "#AA99EE", "#997700", "#6699CC", "#EE99AA")
GREY = "#555555"

Width = str | float
"""The width of a figure: "column", "page", or a number of millimetres."""
_MILLIMETRES = {"column": 84, "page": 174}
NARROW = 6.5
"""The width in inches below which a figure takes its compact layout, such as panels stacked in one column."""

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 170,
    "savefig.bbox": "standard",
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "qbjax",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Apply qbjax's matplotlib settings for the length of a `with` block or a decorated call.

    Both draw and save a figure inside it, since matplotlib reads some settings only on saving.
    """
    with matplotlib.rc_context(_STYLE):
        yield


def colour(bound: str) -> str:
    """Return the colour of the built-in bound of this name, or grey for any other name."""
    return COLOURS.get(bound, GREY)


def colours(kinds: Mapping[str, str | None]) -> dict[str, str]:
    """Return a colour for each bound in a figure.

    `kinds` maps each bound's name to the built-in bound that it is, or to None. A built-in bound under its own name
    keeps its usual colour. The others take turns at colours that those leave free.
    """
    built_in = {name: COLOURS[name] for name, kind in kinds.items() if kind == name}
    free_colours = cycle([shade for shade in _FOR_USERS_BOUNDS if shade not in built_in.values()])
    return {name: built_in.get(name) or next(free_colours) for name in kinds}


def literal(text: object, inches: float = 6) -> str:
    """Return users' text as a label of one line, shortened in the middle to fit `inches`.

    Control characters are spelt out, and dollar signs are escaped so that matplotlib does not read mathematics.
    """
    full_text = printable(text)
    most_characters = min(len(full_text), int(30 * inches))
    while most_characters > 2:
        excess = text_inches(shortened(full_text, most_characters)) / inches
        if excess <= 1:
            break
        most_characters = min(most_characters - 1, int(most_characters / excess))
    return shortened(full_text, max(most_characters, 2)).replace("$", r"\$")


def told_apart(texts: Mapping[int, str], inches: float, lines: int = 1) -> dict[int, str]:
    """Cut numbered texts to a width of `inches`, on up to `lines` lines, and return them under the same numbers.

    If cutting makes two different texts alike, every text is prefixed with its number.

    >>> [text[:5] for text in told_apart({0: 20 * "a" + "x" + 20 * "a", 3: 41 * "a"}, 1).values()]
    ['#0: a', '#3: a']
    """

    def cut(text: str) -> str:
        return literal(text, inches) if lines == 1 else wrapped(text, inches, lines)

    short = {number: cut(text) for number, text in texts.items()}
    if len(set(short.values())) == len(set(texts.values())):
        return short
    return {number: cut(f"#{number}: {text.removeprefix(f'#{number}: ')}") for number, text in texts.items()}


def wrapped(text: object, inches: float, most_lines: int = 3) -> str:
    """Return users' text wrapped to `inches`, shortened to about `most_lines` lines, and escaped as by `literal`."""
    line_length = int(15 * inches)
    lines = textwrap.wrap(shortened(printable(text), line_length * most_lines), line_length)
    return "\n".join(literal(line, inches) for line in lines)


def inches_of(width: Width) -> float:
    """Convert "column", "page" or 75 to 500 millimetres into inches. Any other width raises `InputError`."""
    if isinstance(width, str):
        width = _MILLIMETRES[choice("width", width, _MILLIMETRES)]
    return number("width, in millimetres,", width, least=75, most=500) / 25.4


def text_inches(text: str) -> float:
    """Return the width of the text, in inches, at the font size of a legend."""
    font = FontProperties(size=_STYLE["legend.fontsize"])
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]) / 72
