"""The commands that run studies and show their results."""

import errno
import shlex
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import qbjax
from qbjax.cli.cache import NoCache
from qbjax.cli.output import JsonFlag, figure_width, print_json, print_table, say, tell
from qbjax.errors import InputError
from qbjax.files import apart_from, atomically, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from qbjax.study.results.result import Result

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="A study file; `qbjax init` writes one.")]
Seed = Annotated[int | None, typer.Option(help="Replace the study's seed.")]
FigureWidth = Annotated[str, typer.Option(help="Of the figures: column (84 mm), page (174 mm), or millimetres.")]
ConditionNumber = Annotated[int, typer.Option(help="Which condition of a sweep, from 0.")]


def init(folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path()) -> None:
    """Write a study file and a simulator to start from."""
    templates = resources.files("qbjax.cli") / "templates"
    paths = [folder / "study.toml", folder / "my_sim.py"]
    if existing := [str(path) for path in paths if path.exists()]:
        raise InputError(f"{' and '.join(existing)} would be overwritten; give another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        write_atomically(path, (templates / path.name).read_bytes())
    print(f"Wrote {paths[0]} and {paths[1]}. Next: {shlex.join(['qbjax', 'coverage', str(paths[0])])}")


def coverage(
    study: StudyFile,
    trials: Annotated[int | None, typer.Option(help="Replace the study's number of trials.")] = None,
    seed: Seed = None,
    out: Annotated[Path | None, typer.Option(help="Store each batch here; run again to resume or extend.")] = None,
    batch: Annotated[int | None, typer.Option(help="Trials for each dispatch [default: sized by time].")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask.distributed scheduler.")] = None,
    as_json: JsonFlag = False,
    max_time: Annotated[str | None, typer.Option(help="Stop cleanly after this long, such as 2h or 90s.")] = None,
    no_cache: NoCache = False,
) -> None:
    """Measure how often each bound is violated."""
    loaded = qbjax.load_study(study)
    resume_hint = "the same command resumes" if out else "use --out to be able to resume"
    if scheduler:  # JAX would reserve most of a GPU here, which a worker on this machine needs
        import jax

        jax.config.update("jax_platforms", "cpu")
    try:
        with redirect_stdout(sys.stderr):  # a plug-in's prints must not land in the JSON
            result = qbjax.run(
                loaded,
                trials=trials,
                seed=seed,
                out=out,
                batch=batch,
                scheduler=scheduler,
                progress=True,
                max_time=max_time,
            )
    except KeyboardInterrupt as interrupt:
        tell(f"interrupted; {getattr(interrupt, '__notes__', [resume_hint])[0]}")
        raise typer.Exit(130) from None
    except OSError as error:
        raise InputError(f"{error}; {resume_hint}" if error.errno == errno.ENOSPC else str(error)) from None
    _show(result, as_json)


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What --out named.")],
    as_json: JsonFlag = False,
    width: FigureWidth = "column",
) -> None:
    """Print stored results, and write them as HTML, CSV and LaTeX, with figures as PDF and SVG."""
    parsed_width, result = figure_width(width), qbjax.load_result(folder)
    _show(result, as_json)
    paths = qbjax.report.write_report(result, folder) + qbjax.report.write_figures(result, folder, width=parsed_width)
    tell(f"wrote {', '.join(path.name for path in paths)} in {folder}")


def simulate(
    study: StudyFile,
    out: Annotated[Path | None, typer.Option(help="The CSV file [default: standard output].")] = None,
    n: Annotated[int | None, typer.Option(help="Replace the study's number of pairs.")] = None,
    trial: Annotated[int, typer.Option(help="Whose record, from 0.")] = 0,
    seed: Seed = None,
    condition: ConditionNumber = 0,
    no_cache: NoCache = False,
) -> None:
    """Write one trial's record as CSV, with columns x0, x1, … and y."""
    from qbjax.study.spec.sweep import with_each_value

    loaded = qbjax.load_study(study)
    if n is not None:
        loaded = replace(loaded, n=n, sweep=with_each_value(loaded.sweep, ["n"], lambda _: n))
    with redirect_stdout(sys.stderr):
        record = qbjax.simulate(loaded, trial, seed=seed, condition=condition)
    _write_csv(record, out, study)


def replay(
    source: Annotated[Path, typer.Argument(metavar="STUDY.toml|DIR", help="A study file, or stored results.")],
    trial: Annotated[int | None, typer.Option(help="The trial's number, from 0.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write its record to this CSV file.")] = None,
    seed: Seed = None,
    condition: ConditionNumber = 0,
    as_json: JsonFlag = False,
    plain: Annotated[bool, typer.Option("--plain", help="By the plain trial, in float64.")] = False,
    no_cache: NoCache = False,
    violation: Annotated[Path | None, typer.Option(help="In place of --trial: a .npz file that `tail` saved.")] = None,
) -> None:
    """Run one trial again, and show its fit and its bounds."""
    with redirect_stdout(sys.stderr):
        if violation is None and trial is not None:
            replayed = qbjax.replay(source, trial, seed=seed, condition=condition, plain=plain)
        elif violation is not None and (trial, seed, condition) == (None, None, 0):
            replayed = qbjax.replay_violation(source, violation)
        else:
            too_much = "a violation's file says which trial it is, so leave out --trial, --seed and --condition"
            raise InputError(too_much if violation else "give --trial, or else --violation")
    if out:
        _write_csv(replayed.record, out, source)
    if as_json:
        print_json(
            {
                "trial": trial,
                "fitted": replayed.fitted,
                "quantized": replayed.quantized,
                "covered": replayed.covered,
                "bounds": replayed.bounds.to_dict("records"),
                "metrics": replayed.metrics,
            }
        )
        return
    if replayed.fitted is not None:
        print(f"fitted:\n{replayed.fitted}\nquantized:\n{replayed.quantized}")
    for name, params in replayed.covered.items():
        say(f"covered by {name}:\n{params}")
    print_table(list(replayed.bounds), replayed.bounds.itertuples(index=False))
    for name, value in replayed.metrics.items():
        say(f"{name} = {value:.6g}")


def _show(result: "Result", as_json: bool) -> None:
    """Print a result as a short table or as one JSON document, and its notes on standard error."""
    from qbjax.study.results.table import short_table

    if as_json:
        audit = result.audit().to_dict("records")
        print_json({"rows": result.rows(), "notes": result.notes(), "audit": audit, "manifest": result.manifest})
    else:
        print(short_table(result.manifest, result.rows()).as_text())
    for note in result.notes():
        tell(f"note: {note}")


def _write_csv(record: "pd.DataFrame", out: Path | None, source: Path) -> None:
    """Write a record as CSV to `out`, or to standard output if that is None. It refuses to overwrite `source`."""
    import pyarrow.csv  # pandas would take minutes over a long record

    with nullcontext(sys.stdout.buffer) if out is None else atomically(apart_from(source, out)) as file:
        file.write(f"{','.join(record)}\n".encode())
        pyarrow.csv.write_csv(pyarrow.table(record), file, pyarrow.csv.WriteOptions(include_header=False))
