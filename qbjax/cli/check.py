"""`qbjax check`: try a plug-in before a long run."""

import sys
import tomllib
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import qbjax
from qbjax.cli.output import JsonFlag, print_json, tell
from qbjax.errors import InputError


def check(
    target: Annotated[
        str,
        typer.Argument(
            metavar="my_sim.py:Name|STUDY.toml",
            help="A simulator, or a study file, whose model and bounds are tried too.",
        ),
    ],
    arg: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An argument of the simulator; repeat for several.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Try a plug-in, and name what is wrong with it. Exits 2 if anything is."""
    from qbjax.study.check import Finding, check_system
    from qbjax.study.design.components import build
    from qbjax.study.design.planned_bounds import missing_beta
    from qbjax.study.design.plugins import Plugins
    from qbjax.study.design.spec import sweep_point
    from qbjax.xla.programs import trial_settings

    study = qbjax.load_study(target) if target.lower().endswith(".toml") else None
    if study and arg:
        raise InputError("--arg is for a simulator given by name; put the arguments in the study file")
    table = sweep_point(study, 0)[1].system if study else {**dict(map(_key_and_value, arg or ())), "kind": target}
    with redirect_stdout(sys.stderr):
        with trial_settings():
            system = build(
                "system",
                table,
                Plugins(study.folder if study else Path.cwd()),
                study.sweep.get("system.kind", ()) if study else (),
            )
            findings = list(check_system(system))
        if study and not any(finding.problem for finding in findings):
            findings.append(Finding("two trials of the study", _trial_problem(study)))
    notes = [] if hasattr(system, "beta") or (study and sweep_point(study, 0)[1].mixing) else [missing_beta(system)]
    problems = [finding for finding in findings if finding.problem]
    if as_json:
        print_json({"ok": not problems, "checks": [finding._asdict() for finding in findings], "notes": notes})
    else:
        for finding in findings:
            print(f"FAILED  {finding.check}: {finding.problem}" if finding.problem else f"ok      {finding.check}")
    for note in notes:
        tell(f"note: {note}")
    if problems:
        raise InputError(
            f"{target} failed: {problems[0].problem}" if as_json else f"{target} failed {len(problems)} of the checks"
        )


def _trial_problem(study: "qbjax.Study") -> str | None:
    try:
        rows = qbjax.run(replace(study, trials=2), progress=False).rows()
    except InputError as error:
        return str(error)
    failed = [row["bound"] for row in rows if row["failed"]]
    return f"the fit, a prediction or a bound is not finite, for {', '.join(failed)}" if failed else None


def _key_and_value(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise InputError(f'--arg is {text!r}; write it as in a study file, such as gain=0.8 or name="text"') from None
