"""Whether two sets of runs of a simulator have the same law, judged from the differences of paired runs.

A *point* is a row of some regressors and then some outputs. All of this is NumPy.
"""

from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.models.least_squares import least_squares

NEGLIGIBLE = 0.01
"""A difference of this share of a signal's spread counts as none."""

_MOST_REGRESSORS, _MOST_OUTPUTS = 16, 4
_CRITICAL_VALUE = 17
"""The critical value of Chen and Qin's statistic. Chance passes it less than once in a million tests."""
_LASTING_SHARE = 0.1
_OVERFLOWING = 1e150


def tested_columns(values: Array, *, is_output: bool) -> Array:
    """Return the columns that the tests look at: up to 4 outputs or 16 regressors, evenly spread over the last axis."""
    return values[..., :: -(-values.shape[-1] // (_MOST_OUTPUTS if is_output else _MOST_REGRESSORS))]


class Scaler(NamedTuple):
    """A map that puts points on one scale, and adds the error of a linear predictor as a last column.

    That error stands in for a model's loss. It shows a change of regime that is small beside the output itself.

    Attributes:
        weights: of shape (columns,). `point @ weights` is the least-squares error in the last output, up to a constant.
        centre: the median of each column and of that error, of shape (columns + 1,).
        spread: their mean absolute deviations, of the same shape, kept above the level of rounding.
    """

    weights: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, regressors: int, widest: np.ndarray | float = 0.0) -> "Scaler":
        """Fit the scaler to ordinary points, of shape (…, columns). Points that overflow are left out.

        Args:
            regressors: how many of the columns are regressors.
            widest: the largest spreads that were seen earlier. They set a floor, so that a signal that has died away is
                not magnified for ever.
        """
        rows = points.reshape(-1, points.shape[-1]).astype(float)
        is_usable = (abs(rows) < _OVERFLOWING).all(1)
        rows = rows[is_usable] if is_usable.any() else np.zeros_like(rows)
        offsets = rows - rows.mean(0)
        sizes = abs(offsets).max(0)
        scaled = offsets / np.where(sizes > 0, sizes, 1)
        slopes = least_squares(scaled[:, :regressors].T, scaled[:, -1], cutoff=1e-6)
        weights = np.zeros(len(sizes))
        weights[:regressors] = -slopes * sizes[-1] / np.where(sizes > 0, sizes, 1)[:regressors]
        weights[-1] = 1
        columns = np.column_stack([rows, rows @ weights])
        centre = np.median(columns, 0)
        # Below these, a difference is the rounding of float32.
        rounding = np.append(1e-5 * abs(centre[:-1]), 1e-4 * (abs(rows) @ abs(weights)).mean())
        spread = np.maximum(abs(columns - centre).mean(0), np.maximum(rounding, 1e-4 * widest))
        return cls(weights, centre, np.maximum(spread, 1e-30))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Centre and scale points of shape (…, columns). The result has the shape (…, columns + 1)."""
        points = points.astype(float)
        return (np.concatenate([points, (points @ self.weights)[..., None]], -1) - self.centre) / self.spread


def features(scaled: np.ndarray) -> np.ndarray:
    """Return bounded functions of each scaled point: each column's level, its size, and its product with the output.

    The output is the last one, and levels are squashed into (−1, 1). The last axis becomes three times as long.
    """
    level = scaled / (1 + abs(scaled))
    return np.concatenate([level, abs(level), level * level[..., -2:-1]], -1)


def means_differ(differences: np.ndarray) -> bool:
    """Whether the differences of paired runs have a mean other than zero, at some times or on average over time.

    `differences` has the shape (runs, times, features), and each feature is tested alone. If the mean is zero, the
    differences of two runs are uncorrelated, whatever each does over time. The sum of their inner products is the test
    of Chen and Qin (2010). The mean must also be more than `NEGLIGIBLE`.
    """
    runs = len(differences)
    for series in (differences.mean(1, keepdims=True), differences):
        by_feature = np.ascontiguousarray(np.moveaxis(series, -1, 0))
        products = by_feature @ by_feature.mT * (1 - np.eye(runs)) / series.shape[1]
        total, scatter = products.sum((1, 2)), np.sqrt(2 * (products**2).sum((1, 2)))
        # The squashing in `features` about halves a difference, so the negligible size is halved too.
        if ((total > _CRITICAL_VALUE * scatter) & (total > runs * (runs - 1) * (NEGLIGIBLE / 2) ** 2)).any():
            return True
    return False


def differences_persist(differences: np.ndarray) -> bool:
    """Whether some pairs of runs keep a lasting difference. `differences` has the shape (runs, times, features).

    They do not if they have merged, or if they wander about each other as chaotic ones do.
    """
    means = differences.mean(1)
    is_visible = abs(means).max(0) > NEGLIGIBLE / 2
    return bool((is_visible & ((means**2).mean(0) > _LASTING_SHARE * (differences**2).mean((0, 1)))).any())


def period_of(runs: np.ndarray) -> int | None:
    """Return the period of the mean over the runs, in steps, or None if it does not clearly repeat.

    `runs` has the shape (runs, times, features). The period is the first high peak of the autocovariance after that has
    fallen below half, and only periods under half of the times are seen.
    """
    halves = [half.mean(0) - half.mean((0, 1)) for half in np.array_split(np.nan_to_num(runs), 2)]

    def covariance(shift: int) -> float:
        """Return the covariance at this shift between the means of two halves of the runs.

        Their noises are independent, so only what all the runs share is left.
        """
        return float((halves[0][shift:] * halves[1][: len(halves[1]) - shift]).mean())

    covariances = np.array([covariance(shift) for shift in range(runs.shape[1] // 2)])
    is_low = covariances < 0.5 * covariances[0]
    if covariances[0] <= 0 or not is_low.any():
        return None
    later = np.where(np.maximum.accumulate(is_low), covariances, 0)
    is_peak = (later > 0.7 * max(later.max(), 0.8 * covariances[0])) & (later >= np.roll(later, -1))
    return int(is_peak.argmax()) if is_peak.any() else None
