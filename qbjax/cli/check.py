"""`qbjax check`: try a plug-in before a long run."""

import sys
import tomllib
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Annotated, Any

import typer

import qbjax
from qbjax.cli.cache import NoCache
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
    no_cache: NoCache = False,
) -> None:
    """Try a plug-in, and name what is wrong with it. Exits 2 if anything is."""
    from qbjax.study.adapters.setup import adapt_system
    from qbjax.study.check import CheckResult, check_system
    from qbjax.study.spec.conditions import system_of
    from qbjax.study.spec.mixing_sources import missing_beta
    from qbjax.study.spec.plugins import Plugins
    from qbjax.study.spec.study_file import sweep_point

    study = qbjax.load_study(target) if target.lower().endswith(".toml") else None
    if study and arg:
        raise InputError("--arg is for a simulator given by name; put the arguments in the study file")
    system_entry = {**dict(map(_key_and_value, arg or ())), "kind": target}
    notes: list[str] = []
    checked_study = study or qbjax.Study(n=2, system=system_entry)
    with redirect_stdout(sys.stderr), Plugins(checked_study.folder) as plugins:
        plugin = system_of(checked_study, plugins, 0)
        point = sweep_point(checked_study, 0)[1]
        findings = check_system(plugin, notes, point.episode)
        with suppress(InputError):  # `findings` already reports this error
            system = adapt_system(plugin)
            knows_beta = system.beta or system.lipschitz is not None or point.mixing or point.episode
            notes += system.notes
            if not knows_beta:
                notes.append(missing_beta(system))
        if study and not any(finding.problem for finding in findings):
            problem, model_notes = _try_trials(study)
            findings.append(CheckResult("two trials of the study", problem))
            notes += model_notes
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


def _try_trials(study: "qbjax.Study") -> tuple[str | None, list[str]]:
    """Run two trials of the study, to try its model and bounds as well as its simulator.

    Returns:
        The first problem, or None if there is none; and notes on the model and on any move to float64 or to a larger
        reference sample.
    """
    from qbjax.study.results.result import doubts_of
    from qbjax.study.spec.conditions import resolve_one
    from qbjax.study.spec.effort import Effort

    try:
        result = qbjax.run(replace(study, trials=2), progress=False)
    except InputError as error:
        return str(error), []
    problem: str | None
    failed_bounds = ", ".join(row["bound"] for row in result.rows() if row["failed"])
    if failed_bounds:
        problem = f"the fit, a prediction or a bound is not finite, or a risk is outside [0, M], for {failed_bounds}"
    else:
        problem = next((doubt.note for doubts in doubts_of(result) for doubt in doubts if doubt.bounds), None)
    condition = resolve_one(study, 0)
    model_notes = [note for note in condition.notes if note.startswith(condition.setup.model.name)]
    return problem, model_notes + Effort(**result.manifest["conditions"][0]["effort"]).notes


def _key_and_value(text: str) -> tuple[str, Any]:
    """Parse one `--arg KEY=VALUE`. The value is read as TOML, as it would be in a study file."""
    key, _, value = text.partition("=")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise InputError(f'--arg is {text!r}; write it as in a study file, such as gain=0.8 or name="text"') from None
