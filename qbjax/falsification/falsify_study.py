"""Falsifying through a study: a verdict on each of its bounds, from runs across the ranges of its [search] table."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qbjax.errors import InputError
from qbjax.falsification.budget import Budget
from qbjax.falsification.export import REGION_FILES, Export
from qbjax.falsification.outcome import Case, Falsification, FamilyOutcome, how_often, verdict_of
from qbjax.falsification.region import Region
from qbjax.falsification.region_search import RegionSearch, SummaryRow, Visit
from qbjax.study.results.labels import condition_label
from qbjax.study.spec.conditions import resolve
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.source import SourceFile
from qbjax.study.spec.study_file import Study, stated_values
from qbjax.study.trial.verdict import clopper_pearson

_CONFIRMING_TAIL = 5e-7
"""The error probability of the confidence limits that declare a bound broken. It is split over the bounds."""
_COUNTS = ("condition", "bound", "delta", "trials", "violations", "failed")
_MEASURES = ("rate", "ci_low", "ci_high", "tightness")


def falsify_study(study: Study, name: str, budget: Budget, folder: Path | None) -> Falsification:
    """Search the study's region, confirm each bound's worst point on fresh trials, and report the worst bound.

    With a `folder`, the study is written there, fixed at the point that is reported.
    """
    search = RegionSearch(study, Region.of(study), budget)
    export = Export(folder, stated_values(study), _plugin_sources(search), {}, REGION_FILES) if folder else None
    search.run()
    if search.refusals and not search.visits:
        _, error = search.refusals[0]
        raise type(error)(_first_refusal(search)) from error

    by_bound: dict[str, list[Visit]] = {}
    for visit in sorted(search.visits, key=lambda visit: visit.severity, reverse=True):
        if visit.is_judged or visit.nan_bound_trials:
            by_bound.setdefault(visit.row["bound"], []).append(visit)
    if not by_bound:
        raise InputError(" ".join(["no point of [search] gave a trial that could be judged.", *_notes(search, [])]))
    budget.announce("confirming on fresh trials")
    judged = [_judge_bound(search, visits, _CONFIRMING_TAIL / len(by_bound)) for visits in by_bound.values()]
    outcomes = [outcome for outcome, _ in judged]

    worst, reported = max(judged, key=lambda pair: (bool(pair[0].counterexample), pair[0].worst_ratio))
    with_nan_bound = max(search.visits, key=lambda visit: len(visit.nan_bound_trials))
    if export:
        export.write(stated_values(reported.study), [(worst.counterexample or worst.worst).description])
    return Falsification(
        subject=name,
        verdict=worst.verdict,
        families=outcomes,
        counterexample=worst.counterexample,
        closest=None if worst.counterexample else worst.worst,
        needed_share=None if worst.counterexample else _largest(family.needed_share for family in outcomes),
        failure=_failure(with_nan_bound) if with_nan_bound.nan_bound_trials else None,
        notes=list(dict.fromkeys([*search.notes, *_notes(search, outcomes)])),
        points=[{key: visit.row[key] for key in _COUNTS + _MEASURES} for visit in search.visits if visit.is_judged],
        ranges=search.region.ranges,
        study=reported.study,
    )


def _judge_bound(search: RegionSearch, visits: list[Visit], tail: float) -> tuple[FamilyOutcome, Visit]:
    """Return the outcome for one bound, and the visit that shows it. `visits` are that bound's, the worst first.

    The bound is broken if, at the error probability `tail`, it is violated on fresh trials more often than δ, or gives
    no number more often than δ.
    """
    reported = search.confirm(visits[0])
    with_nan_bound = max(visits, key=lambda visit: len(visit.nan_bound_trials))
    row = reported.row
    worst = _case(row)
    counterexample = None
    # The row's verdict is checked too, since it is not `violated` where the study has a reason to withhold it.
    if row["verdict"] == "violated" and _exceeds_delta(row["violations"], row, tail):
        counterexample = worst
    elif _exceeds_delta(len(with_nan_bound.nan_bound_trials), with_nan_bound.row, tail / len(visits)):
        reported = with_nan_bound
        problem = _failure(with_nan_bound)["problem"]
        counterexample = replace(_case(with_nan_bound.row), description=problem, rate=None, ci_low=None, ci_high=None)
    outcome = FamilyOutcome(
        name=row["bound"],
        independent=None,
        verdict=verdict_of(counterexample),
        complete=not search.was_cut_short,
        cases=len(visits),
        worst_ratio=row["rate"] / row["delta"],
        worst=worst,
        counterexample=counterexample,
        needed_share=None if counterexample else _largest(visit.row["tightness"] for visit in visits),
    )
    return outcome, reported


def _largest(shares: Iterable[float | None]) -> float | None:
    """Return the largest share, clipped to [0, 1]; or None if there were too few trials to know any."""
    known = [share for share in shares if share is not None]
    return min(1.0, max(0.0, *known)) if known else None


def _exceeds_delta(count: int, row: SummaryRow, tail: float) -> bool:
    """Whether the lower Clopper-Pearson limit of `count` events in the row's trials is over its δ.

    This is the test of `coverage`, at an error probability far below the 2.5% that is fixed there.
    """
    return bool(clopper_pearson(count, row["trials"], tail)[0] > row["delta"])


def _case(row: SummaryRow) -> Case:
    frequency = how_often(row["rate"], row["delta"], (row["ci_low"], row["ci_high"]))
    return Case(
        description=f"With {condition_label(row['condition'])}, `{row['bound']}` fails {frequency}.",
        **{key: row[key] for key in ("n", "total_bits", "delta", "loss_max", "rate", "ci_low", "ci_high", "condition")},
        spacing=row["spacing"] or 1,
        exact=False,
    )


def _failure(visit: Visit) -> dict[str, Any]:
    """Return the `failure` of a `Falsification`, for a visit in which the bound gave no number."""
    row, trials = visit.row, visit.nan_bound_trials
    problem = (
        f"With {condition_label(row['condition'])}, `{row['bound']}` gives no number on {len(trials):,} of "
        f"{row['trials']:,} sound records, the first being that of trial {trials[0]}."
    )
    return {"problem": problem, "bound": row["bound"], "condition": row["condition"], "trial": trials[0]}


def _plugin_sources(search: RegionSearch) -> dict[str, SourceFile]:
    """Return the study's plug-in files, by name.

    Building a condition loads them. A point may be refused before the last file is loaded, so points are tried until
    one is accepted.
    """
    with Plugins(search.study.folder) as plugins:
        for point in search.region.spread(32, np.random.default_rng(0)):
            with suppress(InputError):
                resolve(search.study_at(search.region.at(point)), plugins)
                break
    return plugins.sources


def _first_refusal(search: RegionSearch) -> str:
    """Return why the first refused point was refused, with a hint if a range seems to be meant for integers."""
    are_whole = any(low.is_integer() and high.is_integer() and high > 2 for low, high in search.region.ranges.values())
    hint = " (a range gives floats, so whole numbers go in [sweep])" if are_whole else ""
    _, error = search.refusals[0]
    return f"{error}{hint}"


def _notes(search: RegionSearch, outcomes: list[FamilyOutcome]) -> Iterator[str]:
    """Yield the notes on the search: close calls, assumptions, and points that were refused or gave no result."""

    def where(rows: list[SummaryRow]) -> str:
        """Name the first of the rows' points, and count the others."""
        labels = list(dict.fromkeys(condition_label(row["condition"]) for row in rows))
        return f"At {labels[0]}" + (f" and {len(labels) - 1:,} more of the points" if labels[1:] else "")

    for outcome in outcomes:
        if not outcome.counterexample and outcome.worst_ratio > 1:
            yield f"`{outcome.name}` failed more often than δ on the fresh trials, but too few were run to be sure."
    for name in dict.fromkeys(visit.row["bound"] for visit in search.visits if visit.row["mixing"] == "assumed"):
        yield f"`{name}` rests on a β, an independence or a constant that was assumed, and may fail for that reason."
    if search.refusals:
        refused = where([{"condition": values} for values, _ in search.refusals])
        yield f"{refused}, the study was refused: {_first_refusal(search)}"
    for name in dict.fromkeys(row["bound"] for row in search.inadmissible):
        bound_rows = [row for row in search.inadmissible if row["bound"] == name]
        yield f"{where(bound_rows)}, `{name}` was not tried, since mixing leaves it no δ."
    diverging = [visit.row for visit in search.visits if visit.row["failed"] > len(visit.nan_bound_trials)]
    if diverging:
        yield f"{where(diverging)}, trials met a value that is not finite. They test no bound."
    with_nan_bound = [visit for visit in search.visits if visit.nan_bound_trials]
    if with_nan_bound:
        rows = [visit.row for visit in with_nan_bound]
        yield f"{where(rows)}, `{rows[0]['bound']}` gave no number on sound data."
    if search.was_cut_short:
        yield search.budget.note_on_stopping("the region")
