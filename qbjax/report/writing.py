"""Writing a report's files."""

from os import PathLike
from pathlib import Path

from qbjax.errors import instance
from qbjax.files import write_atomically
from qbjax.plots import coverage_figure, save_figure, sweep_figure
from qbjax.plots.panels import swept_numbers
from qbjax.plots.style import Width
from qbjax.report.latex import summary_latex
from qbjax.report.page import page
from qbjax.report.spreadsheet import inert_csv
from qbjax.study.results.result import Result
from qbjax.study.store.staleness import FIGURES, PAGE, TABLES, stale_name


def write_report(result: Result, folder: str | PathLike[str]) -> list[Path]:
    """Write a result as report.html, summary.csv and summary.tex.

    Earlier versions of these files are replaced, and copies that were marked stale are removed.

    Args:
        result: what `run` or `load_result` returned.
        folder: where to write. It is created if need be.

    Returns:
        The paths of the three files, in that order.
    """
    folder = _prepared_folder(result, folder)
    paths = [folder / name for name in (PAGE, *TABLES)]
    table = result.summary().drop(columns="metrics", errors="ignore")  # its numbers have columns of their own
    texts = [page(result, folder), inert_csv(table), summary_latex(result)]
    for path, text in zip(paths, texts, strict=True):
        write_atomically(path, text.encode())
        stale_name(path).unlink(missing_ok=True)
    return paths


def write_figures(result: Result, folder: str | PathLike[str], *, width: Width = "column") -> list[Path]:
    """Write a result's figures as coverage.pdf and .svg, and as sweep.pdf and .svg if a number is swept.

    Earlier versions of these files are replaced, and copies that were marked stale are removed.

    Args:
        result: what `run` or `load_result` returned.
        folder: where to write. It is created if need be.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres from 75 to 500.

    Returns:
        The paths of the files that were written.
    """
    folder = _prepared_folder(result, folder)
    figures = {"coverage": coverage_figure(result, width=width)}
    if swept_numbers(result):
        figures["sweep"] = sweep_figure(result, width=width)
    paths = [path for path in map(folder.joinpath, FIGURES) if path.stem in figures]
    for path in paths:
        save_figure(figures[path.stem], path)
        stale_name(path).unlink(missing_ok=True)
    return paths


def _prepared_folder(result: Result, folder: str | PathLike[str]) -> Path:
    """Check the types of both arguments, create the folder if need be, and return it as a `Path`."""
    instance("result", result, Result, "what run or load_result returned")
    path = Path(instance("folder", folder, str | PathLike, "a path"))
    path.mkdir(parents=True, exist_ok=True)
    return path
