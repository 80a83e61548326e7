"""Saving figures in the formats that journals accept."""

from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from qbjax.errors import choice, instance, path_of
from qbjax.files import atomically
from qbjax.plots.style import house_style

# The metadata of each format. The date is left out, so that the same figure always gives the same file.
_METADATA: dict[str, dict[str, Any]] = {".png": {}, ".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def save_figure(figure: Figure, path: str | PathLike[str]) -> Path:
    """Write a figure at its own size, as PDF, SVG or PNG. A PDF embeds its fonts as TrueType.

    Args:
        figure: a matplotlib `Figure`, such as `coverage_figure` returns.
        path: the file to write, whose extension (.pdf, .svg or .png) chooses the format.

    Returns:
        The path of the file.
    """
    instance("figure", figure, Figure, "a matplotlib Figure")
    path = path_of("path", path)
    ending = ending_of(path)
    with house_style(), atomically(path) as file:
        figure.savefig(file, format=ending[1:], metadata=_METADATA[ending])
    return path


def ending_of(path: Path) -> str:
    """Return the path's extension in lower case, or raise `InputError` if it is not .png, .pdf or .svg."""
    return choice(f"the ending of {path.name}", path.suffix.lower(), _METADATA)
