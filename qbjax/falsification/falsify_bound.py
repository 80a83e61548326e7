"""Falsifying a bound that sees only losses, by a search through every family that its assumptions allow."""

from pathlib import Path
from typing import Any

import numpy as np

from qbjax.bounds import BOUNDS, Bound
from qbjax.bounds.needs import LOSS_PROCESS_NEEDS, UNBOUNDED
from qbjax.errors import InputError
from qbjax.falsification.attempt import INTERVAL_TAIL, Attempt
from qbjax.falsification.bound_under_test import BoundUnderTest, needs_a_study
from qbjax.falsification.budget import Budget
from qbjax.falsification.export import Export
from qbjax.falsification.failure import Failure, describe_sample
from qbjax.falsification.families import FAMILIES, Family
from qbjax.falsification.family_search import FamilySearch, run_in_turns, severity
from qbjax.falsification.outcome import Case, Falsification, FamilyOutcome, how_often, verdict_of
from qbjax.falsification.reproduction import PLUGIN, Difficulty, plan_reproduction, study_table
from qbjax.falsification.setting import LONGEST_STUDY, Setting
from qbjax.study.spec.listed_bounds import named_bound
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.study_file import Study
from qbjax.study.targets import find_target

_MOST_LISTED_LOSSES = 10**4
_TOO_RARE = "No study of a practical size can measure this rate, so `coverage` will not show it."


def falsify_bound(
    entry: Any,
    plugins: Plugins,
    families: list[Family],
    *,
    assumes_independence: bool,
    delta: float | None,
    seed: int,
    budget: Budget,
    folder: Path | None,
) -> Falsification:
    """Search those of `families` that the bound's assumptions allow, and report the simplest counterexample.

    `entry` is the bound as the user gave it: a built-in name, "my.py:name", a function or a `Bound`. With a `folder`,
    the counterexample, or else the closest case, is written there as a study.
    """
    entry = next((name for name, listed in BOUNDS.items() if entry is listed or entry is listed.function), entry)
    name, bound = named_bound(entry, plugins, "the bound to falsify")
    families = _within_assumptions(families, name, bound, assumes_independence or "independence" in bound.needs)
    export = None
    if folder:
        export = Export(folder, {"bounds": [entry]}, plugins.sources, {PLUGIN.name: PLUGIN.read_bytes()})

    under_test = BoundUnderTest(bound, name)
    # Each family has its own generator, so its draws do not depend on which other families are tried.
    generators = dict(zip(FAMILIES, np.random.default_rng(seed).spawn(len(FAMILIES)), strict=True))
    searches = [
        FamilySearch(family, axes, under_test, generators[family.name], budget)
        for family in families
        if all((axes := family.axes_for(under_test, delta)).values())
    ]
    run_in_turns(searches, budget)
    if not any(search.worst for search in searches):
        raise InputError(f"families names none that suits how {name} reads its losses; leave it out")

    breaking = [search.counterexample for search in searches if search.counterexample]
    # Among the counterexamples that a study can show in seconds, that of the earliest family is the simplest.
    simplest = min(
        breaking, key=lambda attempt: max(Difficulty.MANY_TRIALS, plan_reproduction(attempt).difficulty), default=None
    )
    reported = simplest or max((search.worst for search in searches if search.worst), key=severity)
    failure = under_test.failure
    counterexample = None
    if simplest:
        counterexample = _case(simplest)
    elif failure and not failure.is_rounding:
        counterexample = _failure_case(failure)
    table = study_table(reported, entry, bound)
    if export:
        caution = [] if plan_reproduction(reported).is_measurable or not simplest else [_TOO_RARE]
        if reported.setting.n > LONGEST_STUDY:
            caution.append(f"This study's record is cut to {LONGEST_STUDY:,} points, so that it can run.")
        export.write(table, [_case(reported).description, *caution])
    return Falsification(
        subject=name,
        verdict=verdict_of(counterexample),
        families=[_outcome(search, search.worst) for search in searches if search.worst],
        counterexample=counterexample,
        closest=None if counterexample else _case(reported),
        needed_share=None if counterexample else max(search.breaking_share for search in searches),
        failure=_failure_document(failure) if failure else None,
        notes=_notes(under_test, searches, budget, simplest),
        study=Study(**table),
    )


def _within_assumptions(families: list[Family], name: str, bound: Bound, is_independent: bool) -> list[Family]:
    """Return the families whose processes meet the bound's assumptions, so that a violation there refutes it.

    Raises `InputError` if there are none, or if the bound needs more than losses.
    """
    find_target(bound.target)
    if set(bound.needs) - set(LOSS_PROCESS_NEEDS) or bound.sees_trial or bound.target not in ("stationary", "path"):
        raise needs_a_study(name)
    needs_no_constant = set(bound.needs) <= {"independence"}
    takes_any_process = bound.target == "path" and not bound.needs_mixing and needs_no_constant  # no β or the like
    # The constants are those of a stationary process, which only unbounded losses still are.
    departures = (None, *(name for name in bound.allows if needs_no_constant or name == UNBOUNDED))
    allowed = [
        family
        for family in families
        if (family.is_independent or not is_independent)
        and (takes_any_process or not family.needs_path)
        and family.departure in departures
    ]
    if not allowed:
        raise InputError(f"families names none that is within the assumptions of {name}; leave it out")
    return allowed


def _outcome(search: FamilySearch, worst: Attempt) -> FamilyOutcome:
    counterexample = _case(search.counterexample) if search.counterexample else None
    return FamilyOutcome(
        name=search.family.name,
        independent=search.family.is_independent,
        verdict=verdict_of(counterexample),
        complete=not search.was_cut_short,
        cases=search.cases,
        worst_ratio=worst.ratio,
        worst=_case(worst),
        counterexample=counterexample,
        needed_share=None if counterexample else search.breaking_share,
    )


def _case(attempt: Attempt) -> Case:
    setting, is_exact, at_least = attempt.setting, attempt.chance.is_exact, attempt.chance.is_lower_limit
    low, high = (attempt.rate, attempt.rate) if is_exact else attempt.limits(INTERVAL_TAIL)
    frequency = how_often(attempt.rate, setting.delta, None if is_exact else (low, high), at_least=at_least)
    models = f"2^{setting.bits}" if setting.bits > 10 else f"{2**setting.bits:,}"
    each = f", for each of {models} models on its own" if setting.bits else ""
    description = (
        f"With {_in_words(setting)}, it fails {frequency}, when {attempt.process.describe(setting.scale)}{each}."
    )
    numbers: dict[str, Any] = _numbers(setting) | {"rate": attempt.rate, "ci_low": low, "ci_high": high}
    return Case(description=description, exact=is_exact, at_least=at_least, **numbers)


def _failure_case(failure: Failure) -> Case:
    description = f"With {_in_words(failure.setting)}, on {describe_sample(failure.sample)}, it {failure.problem}."
    return Case(description=description, **_numbers(failure.setting), rate=None, exact=False, ci_low=None, ci_high=None)


def _failure_document(failure: Failure) -> dict[str, Any]:
    """Return the `failure` of a `Falsification`. A long sample is given only by its values and their counts."""
    values, counts = np.unique(failure.sample, return_counts=True)
    return {
        "problem": failure.problem,
        **_numbers(failure.setting),
        "sample": failure.sample.tolist() if len(failure.sample) <= _MOST_LISTED_LOSSES else None,
        "values": values.tolist(),
        "counts": counts.tolist(),
    }


def _numbers(setting: Setting) -> dict[str, Any]:
    """Return the fields of a `Case` that come from the setting."""
    numbers = {key: getattr(setting, key) for key in ("n", "delta", "loss_max", "spacing")}
    return numbers | {"total_bits": setting.bits}


def _in_words(setting: Setting) -> str:
    spacing = f", spacing {setting.spacing:,}" if setting.spacing > 1 else ""
    maximum = f"M = {setting.loss_max:g}" if setting.loss_max < np.inf else "no M"
    return f"n = {setting.n:,}{spacing}, K = {setting.bits}, δ = {setting.delta:g} and {maximum}"


def _notes(
    under_test: BoundUnderTest, searches: list[FamilySearch], budget: Budget, simplest: Attempt | None
) -> list[str]:
    """Return the notes of a `Falsification`: what qualifies the verdict, and what limited the search."""
    notes = []
    bound, failure = under_test.bound, under_test.failure
    broken = [search.family for search in searches if search.counterexample]
    if broken and not any(family.is_independent for family in broken) and searches[0].family.is_independent:
        is_paid = bound.has_spacing or bound.target == "path" or "mixing_time" in bound.needs
        remedy = "" if is_paid else ", and it pays nothing for mixing"
        notes.append(f"Only dependent losses broke it{remedy}. `--assume independent` leaves those out.")
    if simplest and not plan_reproduction(simplest).is_measurable:
        notes.append(_TOO_RARE)
    if failure and failure.is_rounding:
        description = _failure_case(failure).description
        notes.append(f"Rounding can upset it, on losses that differ only in their last digits. {description}")
    elif failure and simplest:
        notes.append(f"It can also give no number at all. {_failure_case(failure).description}")
    elif failure:
        notes.append(
            "No violation was found, but a bound that gives no number does not cover. "
            f"Where it does not apply, let it return {'+∞' if bound.sign > 0 else '−∞'}."
        )
    doubtful = [search.family.name for search in searches if search.is_in_doubt]
    if doubtful:
        notes.append(f"In {', '.join(doubtful)} it failed more often than δ, but on too few draws to be sure.")
    if not under_test.is_compiled:
        notes.append("JAX cannot trace it, so it ran call by call. `coverage` needs it written in jax.numpy.")
    if under_test.rounds_to_float32:
        notes.append(
            f"It computes in float32, so it was shown at most {under_test.most_points:,} losses, "
            "and a rate just over δ is put down to rounding."
        )
    if under_test.is_held_back_by_cost:
        notes.append(f"Its cost grows fast with the sample, so it was shown at most {under_test.most_points:,} losses.")
    unfinished = [search.family.name for search in searches if search.was_cut_short and not search.counterexample]
    if unfinished:
        notes.append(budget.note_on_stopping(", ".join(unfinished)))
    return notes
