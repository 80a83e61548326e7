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
from qbjax.falsification.region_search import RegionSearch, Row, Visit
from qbjax.study.results.labels import condition_label
from qbjax.study.spec.conditions import resolve
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.source import Source
from qbjax.study.spec.study_file import Study, stated_values
from qbjax.study.trial.verdict import clopper_pearson

_FALSE_CONVICTION = 5e-7
"""The error probability of the confidence limits that declare a bound broken. It is split over the bounds."""
_COUNTS = ("condition", "bound", "delta", "trials", "violations", "failed")
_MEASURES = ("rate", "ci_low", "ci_high", "tightness")


def falsify_study(study: Study, name: str, budget: Budget, folder: Path | None) -> Falsification:
    """Search the study's region, confirm each bound's worst point on fresh trials, and report the worst bound.

    With a `folder`, the study is written there, fixed at the point that is reported.
    """
    search = RegionSearch(study, Region.of(study), budget)
    export = folder and Export(folder, stated_values(study), _sources(search), {}, REGION_FILES)
    search.run()
    if search.refusals and not search.visits:
        raise type(error := search.refusals[0][1])(_refusal(search)) from error

    by_bound: dict[str, list[Visit]] = {}
    for visit in sorted(search.visits, key=lambda visit: visit.harm, reverse=True):
        if visit.is_judged or visit.without_number:
            by_bound.setdefault(visit.row["bound"], []).append(visit)
    if not by_bound:
        raise InputError(" ".join(["no point of [search] gave a trial that could be judged.", *_notes(search, [])]))
    budget.announce("confirming on fresh trials")
    judged = [_judged(search, visits, _FALSE_CONVICTION / len(by_bound)) for visits in by_bound.values()]
    outcomes = [outcome for outcome, _ in judged]

    worst, shown = max(judged, key=lambda pair: (bool(pair[0].counterexample), pair[0].worst_ratio))
    failing = max(search.visits, key=lambda visit: len(visit.without_number))
    if export:
        export.write(stated_values(shown.study), [(worst.counterexample or worst.worst).description])
    return Falsification(
        subject=name,
        verdict=worst.verdict,
        families=outcomes,
        counterexample=worst.counterexample,
        closest=None if worst.counterexample else worst.worst,
        needed_share=None if worst.counterexample else _largest(family.needed_share for family in outcomes),
        failure=_failure(failing) if failing.without_number else None,
        notes=list(dict.fromkeys([*search.notes, *_notes(search, outcomes)])),
        points=[{key: visit.row[key] for key in _COUNTS + _MEASURES} for visit in search.visits if visit.is_judged],
        ranges=search.region.ranges,
        study=shown.study,
    )


def _judged(search: RegionSearch, visits: list[Visit], tail: float) -> tuple[FamilyOutcome, Visit]:
    """Return the outcome for one bound, and the visit that shows it. `visits` are that bound's, the worst first.

    The bound is broken if, at the error probability `tail`, it is violated on fresh trials more often than δ, or gives
    no number more often than δ.
    """
    shown = search.confirmed(visits[0])
    failing = max(visits, key=lambda visit: len(visit.without_number))
    row, worst, counterexample = shown.row, _case(shown.row), None
    # The row's verdict is checked too, since it is not `violated` where the study has a reason to withhold it.
    if row["verdict"] == "violated" and _exceeds_delta(row["violations"], row, tail):
        counterexample = worst
    elif _exceeds_delta(len(failing.without_number), failing.row, tail / len(visits)):
        shown, problem = failing, _failure(failing)["problem"]
        counterexample = replace(_case(failing.row), description=problem, rate=None, ci_low=None, ci_high=None)
    outcome = FamilyOutcome(
        name=row["bound"],
        independent=None,
        verdict=verdict_of(counterexample),
        cases=len(visits),
        worst_ratio=row["rate"] / row["delta"],
        worst=worst,
        counterexample=counterexample,
        needed_share=None if counterexample else _largest(visit.row["tightness"] for visit in visits),
    )
    return outcome, shown


def _largest(shares: Iterable[float | None]) -> float | None:
    """Return the largest share, clipped to [0, 1]; or None if there were too few trials to know any."""
    known = [share for share in shares if share is not None]
    return min(1.0, max(0.0, *known)) if known else None


def _exceeds_delta(count: int, row: Row, tail: float) -> bool:
    """Whether the lower Clopper-Pearson limit of `count` events in the row's trials is over its δ."""
    return bool(clopper_pearson(count, row["trials"], tail)[0] > row["delta"])


def _case(row: Row) -> Case:
    often = how_often(row["rate"], row["delta"], (row["ci_low"], row["ci_high"]))
    return Case(
        description=f"With {condition_label(row['condition'])}, `{row['bound']}` fails {often}.",
        **{key: row[key] for key in ("n", "total_bits", "delta", "loss_max", "rate", "ci_low", "ci_high", "condition")},
        spacing=row["spacing"] or 1,
        exact=False,
    )


def _failure(visit: Visit) -> dict[str, Any]:
    """Return the `failure` of a `Falsification`, for a visit in which the bound gave no number."""
    row, trials = visit.row, visit.without_number
    problem = (
        f"With {condition_label(row['condition'])}, `{row['bound']}` returns NaN or −∞ on {len(trials):,} of "
        f"{row['trials']:,} sound records, the first being that of trial {trials[0]}."
    )
    return {"problem": problem, "bound": row["bound"], "condition": row["condition"], "trial": trials[0]}


def _sources(search: RegionSearch) -> dict[str, Source]:
    """Return the study's plug-in files, by name.

    Building a condition loads them. A point may be refused before the last file is loaded, so points are tried until
    one is accepted.
    """
    with Plugins(search.study.folder) as plugins:
        for place in search.region.spread(32, np.random.default_rng(0)):
            with suppress(InputError):
                resolve(search.study_at(search.region.at(place)), plugins)
                break
    return plugins.sources


def _refusal(search: RegionSearch) -> str:
    """Return why the first refused point was refused, with a hint if a range seems to be meant for integers."""
    are_whole = any(low.is_integer() and high.is_integer() and high > 2 for low, high in search.region.ranges.values())
    return f"{search.refusals[0][1]}{' (a range gives floats, so whole numbers go in [sweep])' if are_whole else ''}"


def _notes(search: RegionSearch, outcomes: list[FamilyOutcome]) -> Iterator[str]:
    """Yield the notes on a search: close calls, assumptions, and points that were refused or gave no result."""

    def where(rows: list[Row]) -> str:
        places = list(dict.fromkeys(condition_label(row["condition"]) for row in rows))
        return f"At {places[0]}" + (f" and {len(places) - 1:,} more of the points" if places[1:] else "")

    for outcome in outcomes:
        if not outcome.counterexample and outcome.worst_ratio > 1:
            yield f"`{outcome.name}` failed more often than δ on the fresh trials, but too few were run to be sure."
    for name in dict.fromkeys(visit.row["bound"] for visit in search.visits if visit.row["mixing"] == "assumed"):
        yield f"`{name}` rests on a β, an independence or a constant that was assumed, and may fail for that reason."
    if search.refusals:
        refused = where([{"condition": values} for values, _ in search.refusals])
        yield f"{refused}, the study was refused: {_refusal(search)}"
    for name in dict.fromkeys(row["bound"] for row in search.inadmissible):
        bound_rows = [row for row in search.inadmissible if row["bound"] == name]
        yield f"{where(bound_rows)}, `{name}` was not tried, since mixing leaves it no δ."
    if diverging := [visit.row for visit in search.visits if visit.row["failed"] > len(visit.without_number)]:
        yield f"{where(diverging)}, trials met a value that is not finite. They test no bound."
    if failing := [visit for visit in search.visits if visit.without_number]:
        yield f"{where([visit.row for visit in failing])}, `{failing[0].row['bound']}` gave no number on sound data."
    if search.was_cut_short:
        yield search.budget.note_on_stopping("the region")
