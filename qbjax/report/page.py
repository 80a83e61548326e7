"""A result as one HTML page."""

import base64
import io
import shlex
from collections import Counter
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from qbjax.bounds import BOUNDS
from qbjax.plots import coverage_figure, sweep_figure
from qbjax.plots.panels import swept_numbers
from qbjax.plots.style import house_style
from qbjax.study.results.footnoted import footnoted
from qbjax.study.results.labels import built_in_kinds
from qbjax.study.results.result import Result
from qbjax.study.results.table import short_table
from qbjax.study.spec.study_file import as_toml
from qbjax.study.trial.verdict import verdict_text
from qbjax.text import printable_lines


def page(result: Result, folder: Path) -> str:
    """Return the report as one self-contained HTML page, with its figures embedded.

    Nothing is written. `folder` gives the page its title, and the `--out` of the command that reruns the study.
    """
    manifest, rows = result.manifest, result.rows()
    study = manifest["study"]
    rerun = ["qbjax", "coverage", "STUDY.toml", f"--trials={study['trials']}", f"--out={folder}"]
    if "seed" not in manifest["conditions"][0]["values"]:
        rerun.append(f"--seed={study['seed']}")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qbjax.report", "."),
        autoescape=True,
        finalize=lambda value: printable_lines(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        title=folder.resolve().name,
        table=short_table(manifest, rows),
        verdicts=Counter(map(verdict_text, rows)),
        picture=_embedded(coverage_figure(result)),
        sweep=swept_numbers(result) and _embedded(sweep_figure(result, width="page")),
        slopes="n" in swept_numbers(result) and footnoted(result.slope()),
        audited=len(result.audit().drop_duplicates(["condition", "trial"])),
        # The template sets every second piece, which lay between backticks, as code.
        notes=[note.split("`") for note in result.notes()],
        sources={
            name: BOUNDS[kind].source if kind else "the user's own" for name, kind in built_in_kinds(manifest).items()
        },
        study_file=as_toml(study),
        command=shlex.join(rerun),
        manifest=manifest,
    )


def _embedded(figure: Figure) -> str:
    """Return the figure as a PNG in base64, for a `data:` URL."""
    picture = io.BytesIO()
    with house_style():
        figure.savefig(picture, format="png")
    return base64.b64encode(picture.getvalue()).decode()
