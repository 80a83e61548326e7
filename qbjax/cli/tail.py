"""The `tail` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import qbjax
from qbjax.cli.cache import NoCache
from qbjax.cli.output import JsonFlag, figure_width, print_json, say, tell
from qbjax.cli.studies import FigureWidth, Seed, StudyFile


def tail(
    study: StudyFile,
    down_to: Annotated[
        float | None, typer.Option(help="The least rate of interest [default: the lesser of 1e-12 and δ/1000].")
    ] = None,
    seed: Seed = None,
    max_time: Annotated[
        str | None, typer.Option(help="Stop after this long, such as 2m, with the levels so far.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the rows, the curve and any violating records here.")] = None,
    as_json: JsonFlag = False,
    width: FigureWidth = "column",
    no_cache: NoCache = False,
) -> None:
    """Measure violation rates that are too small to count, by splitting."""
    from qbjax.splitting.folder import as_document

    parsed_width = figure_width(width)
    try:
        with redirect_stdout(sys.stderr):  # a plug-in's prints must not land in the JSON
            result = qbjax.tail(study, down_to=down_to, seed=seed, out=out, progress=True, max_time=max_time)
    except KeyboardInterrupt:
        tell(f"interrupted; any levels reached are in {out}" if out else "interrupted; use --out to keep the levels")
        raise typer.Exit(130) from None
    if as_json:
        print_json(as_document(result))
    else:
        say(result.table())
    for note in result.notes():
        tell(f"note: {note}")
    if out:
        figure = qbjax.plots.tail_figure(result, width=parsed_width)
        names = ["tail.json", *(qbjax.plots.save_figure(figure, out / f"tail.{kind}").name for kind in ("pdf", "svg"))]
        saved = [Path(row["violation"]) for row in result.rows() if row["violation"]]
        names += [str(path.with_suffix(suffix)) for path in saved for suffix in (".npz", ".csv")]
        tell(f"wrote {', '.join(names)} in {out}")
