"""One column of one condition's trials, with all that limits what a difference or a slope may make of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from qbjax.bounds.bound import CLAIM
from qbjax.errors import InputError, instance, suggestion
from qbjax.study.results.doubts import Doubt
from qbjax.study.results.notes import prefix_for
from qbjax.study.store.manifest import Manifest, measured_bounds, stops_when_decided


class Sample(NamedTuple):
    """A quantity's value in each trial of a condition, or the difference of two such quantities."""

    trials: pd.DataFrame
    """Indexed by the trial's number. `value` is NaN where the trial failed. For a violation rate it is 1 or 0, and
    `is_unjudged` marks the zeros of failed and undecided trials, which might have been ones."""
    shared_error: float = 0.0
    """The standard error that all the trials share, so that more of them do not lessen it: a reference sample's."""
    no_estimate: tuple[str, ...] = ()
    """Sentences on why the mean is withheld."""
    no_interval: tuple[str, ...] = ()
    """Sentences on why the mean's error is withheld."""

    def minus(self, other: Self) -> "Sample":
        """Subtract another sample, trial by trial, on the trials that both have."""
        first, second = self.trials.align(other.trials, join="inner")
        values = first["value"] - second["value"]
        # How far the two shared errors cancel is not stored, so their sum stands for the error of their difference.
        # Only where the values are the same, as the risks of one model are, is it known to be zero.
        return Sample(
            _frame(values, first["is_unjudged"] | second["is_unjudged"]),
            self.shared_error + other.shared_error if values.any() else 0.0,
            tuple(dict.fromkeys(self.no_estimate + other.no_estimate)),
            tuple(dict.fromkeys(self.no_interval + other.no_interval)),
        )


class Samples(NamedTuple):
    """The source of a result's samples: its manifest, a reader of one condition's trials, and each one's doubts."""

    manifest: Manifest
    trials_of: Callable[[int], pd.DataFrame]
    doubts: Sequence[Sequence[Doubt]]

    def of(self, number: int, column: str) -> Sample:
        """Return the sample of a column of `Result.trials` in condition `number`."""
        condition, trials = self.manifest["conditions"][number], self.trials_of(number)
        bound = self._bound_of(instance("column", column, str, 'the name of a column, such as "kl.upper"'))
        targets = {entry["bound"]: entry["target"] for entry in condition["bounds"]}
        where, outcome = prefix_for(condition["values"]), f"{bound}.outcome"
        if bound and bound not in measured_bounds(condition):
            return _withheld(f"{where}`{bound}` {'is inadmissible' if bound in targets else 'does not apply'}.")
        if not len(trials) or (bound and outcome not in trials):
            return _withheld(f"{where}No trial of `{column}` has been run.")
        trials = trials.set_index("trial").drop(columns=["condition", *condition["values"]])
        if column not in (columns := [name for name in trials if _is_quantity(trials[name])]):
            raise InputError(f"{where}{column!r} is no column of numbers in the trials; {suggestion(column, columns)}")
        if doubts := [doubt for doubt in self.doubts[number] if not bound or bound in doubt.bounds]:
            return _withheld(f"{where}{doubts[0].headline}, so `{column}` is withheld.")

        no_interval = []
        outcomes = trials[[f"{name}.outcome" for name in measured_bounds(condition) if f"{name}.outcome" in trials]]
        # While every trial is covered, a condition ends at a number of trials that δ fixes in advance.
        if stops_when_decided(self.manifest) and (outcomes != "covered").any(axis=None):
            no_interval.append(
                f'{where}The outcomes decided when to stop, which biases a mean; for an interval, set stop = "trials".'
            )
        if column == "baseline_risk" and condition["reference_points"]:
            no_interval.append("`baseline_risk` comes from a reference sample, and its error is not stored.")
        if bound:  # one that was added to a store may lack trials that the others have
            trials = trials.dropna(subset=outcome)
        if column == outcome:
            is_violated, is_unjudged = trials[outcome] == "violated", trials[outcome].isin(["failed", "undecided"])
            return Sample(_frame(is_violated.astype(float), is_unjudged), no_interval=tuple(no_interval))

        values = trials[column].astype(float)
        values = values.mask(trials[outcome] == "failed") if bound else values
        if infinite := int(np.isinf(values).sum()):
            return _withheld(f"{where}`{column}` is infinite in {infinite:,} trials, so it has no mean.")
        # A path risk is estimated afresh in each trial, so its error is part of the scatter.
        is_shared = bound and column == f"{bound}.risk" and targets[bound] not in (CLAIM, "path")
        shared_error = trials[f"{column}_error"][values.notna()].astype(float).mean() if is_shared else 0.0
        return Sample(_frame(values, False), float(shared_error), no_interval=tuple(no_interval))

    def _bound_of(self, column: str) -> str:
        """Return the name of the bound that a column belongs to, or "" if none. A name may hold dots."""
        names = {entry["bound"] for condition in self.manifest["conditions"] for entry in condition["bounds"]}
        return max((name for name in names if column.startswith(f"{name}.")), key=len, default="")


def _is_quantity(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column)) or column.name.endswith(".outcome")


def _frame(values: pd.Series, is_unjudged: pd.Series | bool) -> pd.DataFrame:
    return pd.DataFrame({"value": values, "is_unjudged": is_unjudged})


def _withheld(reason: str) -> Sample:
    return Sample(_frame(pd.Series([], dtype=float), False), no_estimate=(reason,))
