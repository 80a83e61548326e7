"""The difference between the means of two quantities on the same trials, with its paired error."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
from scipy.special import ndtri, stdtrit

from qbjax.errors import InputError, choice, instance, integer
from qbjax.study.results.axes import curves_along
from qbjax.study.results.labels import as_cells, condition_label
from qbjax.study.results.samples import Sample, Samples
from qbjax.study.spec.sweep import keys_of
from qbjax.study.store.manifest import Manifest

_MEASURES = ("mean", "minus_mean", "difference", "error", "ci_low", "ci_high")


def differences(
    samples: Samples, column: str, minus: str | None, over: str | None, conditions: Sequence[int] | None
) -> pd.DataFrame:
    """Return the table of `Result.difference`, which describes the arguments."""
    minus = column if minus is None else minus
    if over is None and conditions is None and minus == column:
        raise InputError("there is nothing to compare; give a second column, a swept key as over, or two conditions")
    samples = samples._replace(trials_of=lru_cache(2)(samples.trials_of))
    rows = []
    for number, other in _pairs(samples.manifest, over, conditions):
        values, other_values = (samples.manifest["conditions"][index]["values"] for index in (number, other))
        against = condition_label({key: value for key, value in other_values.items() if value != values[key]})
        rows.append(
            {"condition": number, **as_cells(values), "column": column, "minus": minus}
            | {"minus_condition": other, "against": against}
            | _paired(samples.of(number, column), samples.of(other, minus))
        )
    return pd.DataFrame(rows).astype(dict.fromkeys(_MEASURES, float))


def paired_rate_interval(only_first: int, only_second: int, trials: int) -> tuple[float, float]:
    """Return the 95% score interval for the difference of two rates that were counted on the same trials.

    `only_first` and `only_second` count the trials in which one event happened without the other. The interval holds
    each difference from which the counts are at most 1.96 standard errors away, with the error that the likeliest rates
    of that difference give (Tango, Statistics in Medicine 17, 1998). So it has a width even where no trial differs.
    Half a count is allowed on top, without which it would cover only 93% at some small rates.

    >>> [round(end, 4) for end in paired_rate_interval(0, 0, 100)]
    [-0.0461, 0.0461]
    """
    from scipy.optimize import brentq

    def lower_end(gains: int, losses: int) -> float:
        def excess(difference: float) -> float:
            # The likeliest chance of a loss, at this difference, is the larger root of a quadratic.
            linear = (2 * trials - gains + losses) * difference - gains - losses
            spread = difference * (1 - difference)
            chance = (math.sqrt(max(linear**2 + 8 * trials * losses * spread, 0)) - linear) / (4 * trials)
            deviation = math.sqrt(max(trials * (2 * chance + spread), 0))
            return float(gains - losses - trials * difference - 0.5 - ndtri(0.975) * deviation)

        return -1.0 if losses == trials else float(brentq(excess, -1, (gains - losses) / trials, xtol=1e-15))

    return lower_end(only_first, only_second), -lower_end(only_second, only_first)


def _pairs(manifest: Manifest, over: str | None, conditions: Sequence[int] | None) -> list[tuple[int, int]]:
    """Return the numbers of the two conditions of each difference."""
    count = len(manifest["conditions"])
    if conditions is not None:
        if over is not None:
            raise InputError("over and conditions both say which conditions to compare; give one")
        if not isinstance(conditions, list | tuple) or len(conditions) != 2:
            raise InputError(f"conditions is {conditions!r}; give the numbers of two, such as (1, 0)")
        first, second = (integer("condition", number, least=0, most=count - 1) for number in conditions)
        return [(first, second)]
    if over is None:
        return [(number, number) for number in range(count)]
    swept = manifest["conditions"][0]["values"]
    keys = [choice("over", key, swept) for key in keys_of(instance("over", over, str, "a swept key"))]
    if pairs := [(number, numbers[0]) for _, numbers in curves_along(manifest, keys) for number in numbers[1:]]:
        return sorted(pairs)
    raise InputError(f"no two conditions differ in {over} alone; give the numbers of two conditions instead")


def _paired(first: Sample, second: Sample) -> dict[str, Any]:
    """Return the counts, the `_MEASURES` that may be given, and the note, for the mean of `first` less `second`."""
    gaps = first.minus(second)
    used = gaps.trials.dropna()
    count, failed, unjudged = len(used), len(gaps.trials) - len(used), int(used["is_unjudged"].sum())
    row = {"trials": count, "failed": failed, **dict.fromkeys(_MEASURES)}
    if gaps.no_estimate or not count:
        return row | {"note": " ".join(gaps.no_estimate) or "No trial gave both values."}

    left, right = first.trials.loc[used.index], second.trials.loc[used.index]
    mean = used["value"].mean()
    row |= {"mean": left["value"].mean(), "minus_mean": right["value"].mean(), "difference": mean}
    notes = [f"{failed:,} trials in which either side failed are left out."] if failed else []
    if len(first.trials) != len(second.trials):
        notes.append(f"The sides have {len(first.trials):,} and {len(second.trials):,} trials; only shared ones count.")
    are_rates = left["value"].isin([0, 1]).all() and right["value"].isin([0, 1]).all()
    no_interval = list(gaps.no_interval)
    if count < 2:
        no_interval.append("One trial gives no error.")
    if unjudged and not are_rates:
        no_interval.append(f"{unjudged:,} trials were not judged, so there is no interval.")
    if no_interval:
        return row | {"note": " ".join(notes + no_interval)}

    error = math.hypot(used["value"].sem(), gaps.shared_error)
    if are_rates:
        low, high = _least_rate_difference(left, right), -_least_rate_difference(right, left)
    else:
        low, high = (mean + sign * stdtrit(count - 1, 0.975) * error for sign in (-1, 1))
    if unjudged:
        notes.append(f"{unjudged:,} trials failed or were undecided, and each end of the interval takes their worst.")
    if gaps.shared_error:
        notes.append(
            f"The error includes {gaps.shared_error:.2g}, the most that the reference sample can add; to lessen that, "
            "raise reference_points."
        )
    if used["value"].nunique() == 1:
        notes.append("The difference is the same in every trial, so its error shows nothing of rarer trials.")
    return row | {"error": error, "ci_low": low, "ci_high": high, "note": " ".join(notes)}


def _least_rate_difference(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Return the lower limit of the first rate less the second, taking unjudged trials as events of the second only."""
    surely, possibly = first["value"] == 1, (second["value"] == 1) | second["is_unjudged"]
    return paired_rate_interval(int((surely & ~possibly).sum()), int((possibly & ~surely).sum()), len(first))[0]
