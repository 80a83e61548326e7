"""Running a study at points of its region: spread out, then near the worst, and at last on fresh trials.

The search visits the middle, the corners and 16 points for each range, and then as many near the worst. With no
violation to go by, it follows the tightness. Each point gets the lesser of 20/δ trials and the study's own number, but
at least 400, and all meet the same draws. A `[sweep]` runs whole at each point. Points that the study refuses, or where
the system diverges, are left out with a note. A bound that gives NaN on sound records more often than δ is broken.

Each bound's worst point is then run with the next seed. The bound is broken if that run says `violated`, which its
audit must support, and its Clopper-Pearson limit at 5·10⁻⁷, split over the bounds, is over δ.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbjax.bounds.bound import SIGNS
from qbjax.errors import InputError
from qbjax.falsification.budget import Budget
from qbjax.falsification.region import Region
from qbjax.falsification.reproduction import trials_to_detect
from qbjax.study.results.result import Result, doubts_of
from qbjax.study.run.runner import run
from qbjax.study.spec.study_file import Study, sweep_points, with_values
from qbjax.study.spec.sweep import keys_of
from qbjax.study.store.manifest import loss_max_of
from qbjax.study.trial.verdict import needed_share

_CONFIRMING_SHARE = 0.3
"""The share of the time limit that is kept for confirming."""
_POINTS_FOR_A_RANGE = 16
_LEAST_TRIALS, _LEAST_CONFIRMING_TRIALS, _MOST_CONFIRMING_TRIALS = 400, 1000, 200_000

SummaryRow = dict[str, Any]
"""One bound in one condition, as `Result.rows` gives it."""


class Visit(NamedTuple):
    """The result for one bound at one point of the region."""

    point: np.ndarray
    """The point, in the unit cube, of shape (ranges,)."""
    study: Study
    """The study with its searched and swept values fixed at that point."""
    row: SummaryRow
    """The bound's row of the summary, with `n`, `loss_max` and the `share` of its width that the bound needed."""
    nan_bound_trials: list[int]
    """The trials in which the record was sound, and yet the bound was NaN or −∞."""

    @property
    def is_judged(self) -> bool:
        """Whether some trial did not fail, and the true risk was not withheld."""
        return bool(self.row["failed"] < self.row["trials"] and self.row["mean_risk"] is not None)

    @property
    def severity(self) -> tuple[float, float]:
        """A sort key that is largest for the worst visit: the rate over δ, and then the share of the width needed.

        That share guides the search where there are no violations.
        """
        return (self.row["rate"] / self.row["delta"], self.row["share"]) if self.is_judged else (0, -math.inf)


@dataclass
class RegionSearch:
    """The state of the search through a study's region.

    Attributes:
        visits: a result for each bound at each point that was run.
        refusals: the values at which the study raised an `InputError`, each with that error.
        inadmissible: the rows of bounds that were not tried, since mixing left them no δ.
        was_cut_short: whether the time limit left points, conditions or trials untried.
    """

    study: Study
    region: Region
    budget: Budget
    visits: list[Visit] = field(default_factory=list)
    refusals: list[tuple[dict[str, float], InputError]] = field(default_factory=list)
    inadmissible: list[SummaryRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    was_cut_short: bool = False
    _has_note_on_withholding: bool = False
    _visited_values: set[tuple[float, ...]] = field(default_factory=set)

    def run(self) -> None:
        """Visit points spread over the region, and then random points ever nearer to the worst so far.

        Every point meets the same draws, so that differences between them are not noise.
        """
        rng = np.random.default_rng(self.study.seed)
        size = len(self.region.ranges)
        count = math.ceil(_POINTS_FOR_A_RANGE * size * self.budget.effort)
        spread = self.region.spread(count + 1, rng)
        for index in range(len(spread) + count):
            if self.visits and self.budget.seconds_left < _CONFIRMING_SHARE * self.budget.seconds:
                self.was_cut_short = True
                return
            self.budget.announce(f"trying point {index + 1} of {len(spread) + count}")
            if index < len(spread):
                self._visit(spread[index])
            elif self.visits:
                reach = 0.25 * 0.05 ** ((index - len(spread)) / count)
                leader = max(self.visits, key=lambda visit: visit.severity).point
                self._visit(np.clip(leader + reach * rng.standard_normal(size), 0, 1))

    def confirm(self, visit: Visit) -> Visit:
        """Return the visit as measured again on the trials of another seed, which the search never saw.

        A visit with no violation is returned as it is. If no fresh trial is run in time, its verdict is `inconclusive`.
        """
        searched = visit.row
        if not searched["violations"]:
            return visit
        needed = trials_to_detect(searched["rate"], searched["delta"], errors_at_delta=5.5)
        wanted = math.ceil(min(needed, _MOST_CONFIRMING_TRIALS)) if needed < math.inf else 0
        trials = max(visit.study.trials, _LEAST_CONFIRMING_TRIALS, wanted)
        study = replace(visit.study, seed=(visit.study.seed + 1) % 2**63, trials=trials)
        max_time = self.budget.allowing(max(self.budget.seconds_left / 2, self.budget.seconds / 10))
        result = run(study, progress=False, max_time=max_time)
        self._take_in(result, trials)
        for _, row in _summary_rows(result):
            is_same = row["bound"] == searched["bound"] and row["condition"].items() <= searched["condition"].items()
            if is_same and row["trials"]:
                row |= {"condition": searched["condition"]}
                return visit._replace(study=replace(study, trials=row["trials"]), row=row)
        return visit._replace(row=searched | {"verdict": "inconclusive"})

    def study_at(self, values: dict[str, float]) -> Study:
        """Return the study at these values of the searched keys, each of which becomes a sweep of one value."""
        return replace(self.study, sweep={**self.study.sweep, **{key: [value] for key, value in values.items()}})

    def _visit(self, point: np.ndarray) -> None:
        """Run the study at one point of the unit cube, unless it has been run there, and record what each bound did."""
        values = self.region.at(point)
        if tuple(values.values()) in self._visited_values:
            return
        self._visited_values.add(tuple(values.values()))
        try:
            study = self.study_at(values)
            conditions = sweep_points(study)
            least_delta = min(condition.delta for _, condition in conditions)
            trials = max(_LEAST_TRIALS, min(study.trials, math.ceil(20 / least_delta)))
            result = run(
                study, trials=trials, progress=False, max_time=self.budget.allowing(self.budget.seconds_left / 4)
            )
        except InputError as error:
            self.refusals.append((values, error))
            return
        self._take_in(result, trials)
        for index, row in _summary_rows(result):
            if row["verdict"] == "inadmissible":
                self.inadmissible.append(row)
            elif row["trials"]:
                nan_bound_trials = _nan_bound_trials(result, index, row) if row["failed"] else []
                label, _ = conditions[index]
                self.visits.append(Visit(point, _fixed_at(study, label), row, nan_bound_trials))

    def _take_in(self, result: Result, trials: int) -> None:
        """Record whether a run fell short of its `trials`, and keep its notes.

        Those are the notes on its plug-ins, and the first in the whole search on a withheld verdict.
        """
        self.was_cut_short |= any(row["verdict"] != "inadmissible" and row["trials"] < trials for row in result.rows())
        self.notes += [note for condition in result.manifest["conditions"] for note in condition["notes"]]
        withheld = [doubt.note for doubts in doubts_of(result) for doubt in doubts]
        if withheld and not self._has_note_on_withholding:
            self.notes.append(next(note for note in result.notes() if note.endswith(withheld[0])))
            self._has_note_on_withholding = True


def _summary_rows(result: Result) -> list[tuple[int, SummaryRow]]:
    """Return the rows of the summary as `Visit.row` holds them, each after the number of its condition."""
    rows = []
    for index, row in zip(result.summary().condition, result.rows(), strict=True):
        condition = result.manifest["conditions"][index]
        share = _largest_share(result.trials(index), row) if row["tightness"] is None else row["tightness"]
        rows.append((index, row | {"n": condition["n"], "loss_max": loss_max_of(condition), "share": share}))
    return rows


def _largest_share(trials: pd.DataFrame, row: SummaryRow) -> float:
    """Return the largest share of its width that the bound needed in any trial.

    It guides the search where the trials are too few to give a tightness.
    """
    if not row["trials"]:
        return -math.inf
    sign = SIGNS[row["side"]]
    ends = (sign * trials[f"{row['bound']}.{end}"].to_numpy(float) for end in ("empirical", "upper", "risk"))
    with np.errstate(invalid="ignore"):  # failed trials
        return float(np.fmax.reduce(needed_share(*ends), initial=-math.inf))


def _nan_bound_trials(result: Result, condition: int, row: SummaryRow) -> list[int]:
    """Return the trials whose empirical and true risks are finite, but in which the row's bound gave no number."""
    trials, bound = result.trials(), row["bound"]
    is_sound = np.isfinite(trials[[f"{bound}.empirical", f"{bound}.risk"]]).all(axis=1)
    has_number = SIGNS[row["side"]] * trials[f"{bound}.upper"] > -np.inf
    return trials.trial[(trials.condition == condition) & is_sound & ~has_number].tolist()


def _fixed_at(study: Study, label: dict[str, Any]) -> Study:
    """Return the study with the values in `label` fixed, and with no [search] table.

    Kinds stay swept, with any keys that move with them, since a table may hold keys that only another kind takes.
    """
    kinds = {entry: rows for entry, rows in study.sweep.items() if any(key.endswith(".kind") for key in keys_of(entry))}
    return replace(with_values(study, label), sweep=kinds, search={})
