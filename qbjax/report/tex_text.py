"""Escaping arbitrary text as LaTeX that pdflatex can typeset without any package."""

import re
import unicodedata

from qbjax.text import printable

_LONGEST_WORD = 36
"""How many of the widest letters fit a line. A longer word is allowed to break."""

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", _CAPITALS.split(), strict=True)),
    **{"µ": "mu", "±": "pm", "×": "times", "≤": "le", "≥": "ge", "∞": "infty", "·": "cdot"},
}
_COMMANDS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: rf"$\{name}$" for char, name in _SYMBOLS.items()},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"{\ttfamily\char34}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "…": r"\ldots{}", "−": "$-$", "ß": r"\ss{}", "ø": r"\o{}", "ł": r"\l{}"},
    **{"–": "\\textendash{}", "—": "\\textemdash{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
"""For each combining accent of Unicode, the LaTeX command that sets it, without the backslash."""


def settable(text: str) -> str:
    """Return the text with a code point in place of each character that LaTeX's own fonts lack.

    >>> settable("θ of Zoë, 熱")
    'θ of Zoë, <U+71B1>'
    """
    chars = unicodedata.normalize("NFC", printable(text))
    return "".join(char if _command(char) else f"<U+{ord(char):04X}>" for char in chars)


def as_tex(text: str) -> str:
    """Return the text escaped for LaTeX, with line breaks allowed inside very long words."""
    pieces = re.sub(rf"\S{{{_LONGEST_WORD}}}(?=\S)", r"\g<0>\n", settable(text)).split("\n")
    escaped = r"\allowbreak{}".join("".join(map(_command, piece)) for piece in pieces)
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join two hyphens into a dash


def _command(char: str) -> str:
    """Return the LaTeX that typesets one character, or an empty string if there is none."""
    if char in _COMMANDS or char.isascii():
        return _COMMANDS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    is_known = letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS
    return rf"\{_ACCENTS[marks[0]]}{{{letter}}}" if is_known else ""
