"""A result as one self-contained HTML page, its summary as CSV and LaTeX, and its figures as PDF and SVG.

Names and swept values stay text in every file.

- A control character is spelt out as its escape sequence.
- In the CSV, text that a spreadsheet would take for a formula gets an apostrophe.
- In the LaTeX, a character that pdflatex's own fonts lack is written as `<U+71B1>`. In a figure, one that the font
  lacks is a box, with a warning.
- Your own bound is never credited to the paper. If it has a built-in's name, it is shown as `fast (user's)`.
"""

from typing import TYPE_CHECKING

from qbjax.lazy import lazy_exports

if TYPE_CHECKING:
    from qbjax.report.writing import write_figures, write_report
else:
    __getattr__ = lazy_exports(__name__, dict.fromkeys(("write_figures", "write_report"), "writing"))

__all__ = ["write_figures", "write_report"]
