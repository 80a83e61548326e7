"""The slope of a quantity's mean against a swept number, on log scales, with its Monte Carlo error.

The slope is that of least squares, Σⱼ wⱼ ln mⱼ, where mⱼ is the mean at point j and the weights depend on the swept
values alone. To first order, a trial with the value vⱼ moves ln mⱼ by (vⱼ/mⱼ − 1)/Nⱼ, its *influence*. Conditions share
their draws, so a trial's influences at different points are correlated, but different trials are independent. So each
trial's influences are summed over the points first, and the squares of those sums give the variance. That holds as well
where the points have other seeds, or not all the same trials.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from qbjax.bounds.bound import CLAIM
from qbjax.errors import InputError, choice
from qbjax.study.results.axes import curves_along, numeric_keys
from qbjax.study.results.labels import as_cells
from qbjax.study.results.samples import Sample, Samples

_MEASURES = ("slope", "error", "ci_low", "ci_high", "intercept", "misfit")
_MOST_RELATIVE_ERROR = 0.25
"""The error of a mean, as a share of it, beyond which its logarithm is too far from normal for the interval."""
_TOLERATED_MISFIT = 0.01
"""How far a point may lie off the line beyond its error. Without it, a rounded spacing would bend any exact curve."""
_FALSE_BEND = 0.01
"""The most often that points on a true line are said not to be."""


def slopes(samples: Samples, column: str | None, minus: str | None, over: str) -> pd.DataFrame:
    """Return the table of `Result.slope`, which describes the arguments."""
    conditions, axes = samples.manifest["conditions"], numeric_keys(samples.manifest)
    if not axes:
        raise InputError("a slope needs a study that sweeps a number, such as n = [2_000, 20_000, 200_000]")
    if column is None and minus is not None:
        raise InputError(f"minus is {minus!r}, but there is no column to subtract it from; give one")
    rows = []
    for fixed, numbers in curves_along(samples.manifest, [choice("over", over, axes)]):
        source = samples._replace(trials_of=cache(samples.trials_of))
        # A sweep may repeat a point, and its repeats are the same trials.
        places = dict(sorted((conditions[number]["values"][over], number) for number in numbers))
        usual = _usual_quantities([conditions[number] for number in numbers])
        for name, less in usual if column is None else [(column, minus)]:
            points = {x: source.of(number, name) for x, number in places.items()}
            if less is not None:
                points = {x: point.minus(source.of(places[x], less)) for x, point in points.items()}
            rows.append({**as_cells(fixed), "column": name, "minus": less or "", "over": over} | _fitted(points, over))
    return pd.DataFrame(rows).astype(dict.fromkeys(_MEASURES, float) | {"straight": "boolean"})


def _usual_quantities(conditions: list[dict[str, Any]]) -> list[tuple[str, str | None]]:
    """Return each bound's width and risk, and each claim's limit and value, as a column and any to subtract from it."""
    targets = {entry["bound"]: entry["target"] for condition in conditions for entry in condition["bounds"]}
    return [
        quantity
        for name, target in targets.items()
        for quantity in ((f"{name}.upper", None if target == CLAIM else f"{name}.empirical"), (f"{name}.risk", None))
    ]


def _fitted(points: dict[float, Sample], over: str) -> dict[str, Any]:
    """Return a row's range, the `_MEASURES` that may be given, and its note. `points` are in increasing order."""
    obstacles = {x: _obstacle(x, point, over) for x, point in points.items()}
    notes = [f"{over} = {x} is left out. {obstacle}" for x, obstacle in obstacles.items() if obstacle]
    points = {x: point for x, point in points.items() if not obstacles[x]}
    row = {"from": min(points, default=None), "to": max(points, default=None), "points": len(points)}
    row |= dict.fromkeys((*_MEASURES, "straight"))
    if len(points) < 2:
        return row | {"note": " ".join([*notes, "A slope needs two points."])}

    values = pd.concat([point.trials["value"] for point in points.values()], axis=1).to_numpy()  # (trials, points)
    counts, means = np.isfinite(values).sum(0), np.nanmean(values, 0)
    log_x, log_means = np.log(np.array(list(points), float)), np.log(means)
    centred = log_x - log_x.mean()
    weights = centred / (centred @ centred)

    def off_the_line(heights: np.ndarray) -> np.ndarray:
        return np.asarray(heights - heights.mean(-1, keepdims=True) - (heights @ weights)[..., None] * centred)

    slope, residuals = weights @ log_means, off_the_line(log_means)
    row |= {"slope": slope, "intercept": log_means.mean() - slope * log_x.mean()}
    row["misfit"] = abs(residuals).max() if len(points) > 2 else None
    if failed := sum(len(point.trials) for point in points.values()) - counts.sum():
        notes.append(f"{failed:,} failed trials are left out.")

    # Dividing by √(N(N − 1)) in place of N makes each point's variance unbiased.
    influences = np.nan_to_num(values / means - 1) / np.sqrt(counts * np.maximum(counts - 1.0, 1))
    shared = np.array([point.shared_error for point in points.values()]) / means
    no_interval = [reason for point in points.values() for reason in point.no_interval]
    if counts.min() < 2 or np.hypot(np.linalg.norm(influences, axis=0), shared).max() > _MOST_RELATIVE_ERROR:
        no_interval.append(
            f"An interval needs each mean to within {_MOST_RELATIVE_ERROR:.0%}; run more trials"
            + (", or raise reference_points." if shared.any() else ".")
        )
    if any(point.trials["is_unjudged"].any() for point in points.values()):
        no_interval.append("Failed or undecided trials leave a rate open, so there is no interval.")
    if no_interval:
        return row | {"note": " ".join(dict.fromkeys(notes + no_interval))}

    # How the errors of the reference samples are correlated is not stored, so they are added at their worst.
    shared_in_slope, degrees = abs(weights) @ shared, counts.min() - 1
    error = math.hypot(np.linalg.norm(influences @ weights), shared_in_slope)
    margin = stdtrit(degrees, 0.975) * error
    row |= {"error": error, "ci_low": slope - margin, "ci_high": slope + margin}
    if shared_in_slope:
        notes.append(f"The error includes {shared_in_slope:.2g}, the most that the reference sample can add.")
    if len(points) > 2:
        shared_in_residuals = shared + shared.mean() + abs(centred) * shared_in_slope
        errors = np.hypot(np.linalg.norm(off_the_line(influences), axis=0), shared_in_residuals)
        allowed = _TOLERATED_MISFIT + stdtrit(degrees, 1 - _FALSE_BEND / (2 * len(points))) * errors
        row["straight"] = bool((abs(residuals) <= allowed).all())
        if not row["straight"]:
            local = np.diff(log_means) / np.diff(log_x)
            notes.append(
                f"The points are not on a line: between neighbours the slope ranges from {local.min():.3g} to "
                f"{local.max():.3g}, and ends at {local[-1]:.3g}."
            )
    return row | {"note": " ".join(notes)}


def _obstacle(x: float, point: Sample, over: str) -> str:
    """Return why a point has no place on log scales, or "" if it has one."""
    mean = point.trials["value"].mean()
    if point.no_estimate or math.isnan(mean):
        return " ".join(point.no_estimate) or "No trial gave a value."
    if x <= 0:
        return f"That {over} has no logarithm."
    return "" if mean > 0 else f"Its mean, {mean:.3g}, has no logarithm."
