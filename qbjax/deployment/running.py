"""Running a model along a record: some steps ahead from each time, or freely from one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.stability import pole_radius

_LARGEST = 1e150
"""An unstable forecast stops here, so that its square is still a number."""
_TIMES_AT_ONCE = 2**16


class Series(NamedTuple):
    y: Array
    inputs: Array
    """(inputs, rows)."""


class Orders(NamedTuple):
    na: int
    nb: int
    delay: int

    @property
    def start(self) -> int:
        """The first row that has all its lags, and a last output to repeat."""
        return max(1, self.na, self.delay + self.nb - 1 if self.nb else 0)

    def regressors(self, series: Series, times: Array) -> Array:
        """(d, times): the y lags, then each input's lags."""
        rows = [series.y[times - lag] for lag in range(1, self.na + 1)]
        rows += [u[times - lag] for u in series.inputs for lag in range(self.delay, self.delay + self.nb)]
        return np.array(rows, series.y.dtype).reshape(len(rows), len(times))


@dataclass(frozen=True)
class Runnable(ABC):
    """Series and results are in the record's own units."""

    orders: Orders

    def forecasts(self, series: Series, times: Array, steps: int = 1) -> Array:
        """(modes, times), from the outputs up to `steps` before each time, and the inputs up to it."""
        coded, na = self.coded(series), self.orders.na

        def of_some(times: Array) -> Array:
            x = self.orders.regressors(coded, times - steps + 1)
            for back in reversed(range(steps - 1)):
                lags = np.vstack([self.predict(x), x])[:na]
                x = self.orders.regressors(coded, times - back)
                x[:na] = lags
            return self.predict(x)

        return self.decoded(np.hstack(list(map(of_some, np.array_split(times, 1 + len(times) // _TIMES_AT_ONCE)))))

    def free_run(self, series: Series, times: Array) -> Array:
        """From the inputs alone, and the outputs before each run of consecutive times."""
        x = self.orders.regressors(self.coded(series), times)
        runs = np.split(x, np.flatnonzero(np.diff(times) != 1) + 1, axis=1)
        return self.decoded(np.concatenate(list(map(self.run, runs))))

    @property
    def is_stable(self) -> bool:
        """By a margin that rounding does not reach."""
        return all(pole_radius(feedback) < 1 - 1e-9 for feedback in self.feedbacks)

    @property
    @abstractmethod
    def feedbacks(self) -> Array:
        """(modes, na): the coefficients of the output's lags."""

    def coded(self, series: Series) -> Series:
        return series

    def decoded(self, values: Array) -> Array:
        return values

    @abstractmethod
    def predict(self, x: Array) -> Array:
        """(modes, points), from coded regressors."""

    @abstractmethod
    def run(self, x: Array) -> Array:
        """The same for one mode, with its own outputs in place of all the y lags but the first point's."""


@dataclass(frozen=True)
class FloatModel(Runnable):
    """Linear modes in float64."""

    weights: Array
    """(modes, d), and any intercept last."""

    @property
    def feedbacks(self) -> Array:
        return self.weights[:, : self.orders.na]

    def predict(self, x: Array) -> Array:
        return np.clip(self.weights @ self._with_constant(x), -_LARGEST, _LARGEST)

    def run(self, x: Array) -> Array:
        na, (weights,) = self.orders.na, self.weights
        driven = weights[na:] @ self._with_constant(x)[na:]
        for time in range(min(na, len(driven))):
            driven[time] += weights[time:na] @ x[: na - time, 0]
        return np.clip(np.nan_to_num(fed_back(weights[:na, None], driven), nan=_LARGEST), -_LARGEST, _LARGEST)

    def _with_constant(self, x: Array) -> Array:
        return np.vstack([x, np.ones((1, x.shape[1]))]) if self.weights.shape[1] > len(x) else x


def ages_of(rows: Array) -> Array:
    """How many of these rows lead up to each without a break.

    >>> ages_of(np.array([2, 3, 4, 7, 8]))
    array([0, 1, 2, 0, 1])
    """
    places = np.arange(len(rows))
    return places - np.maximum.accumulate(places * (np.diff(rows, prepend=rows[:1]) != 1))


def ends_of_forecasts(rows: Array, steps: int) -> Array:
    """The rows at which a forecast of so many steps can end, if it stays among them."""
    return rows if steps == 1 else rows[ages_of(rows) >= steps - 1]


def fed_back(gains: Array, driven: Array) -> Array:
    """z[t] = driven[t] + Σₖ gains[k − 1, t] · z[t − k] along the last axis, from zeros. The gains may be constant."""
    from scipy.linalg.lapack import dtbtrs

    count = driven.shape[-1]
    bands = np.ones((len(gains) + 1, count), order="F")
    for lag, own in enumerate(np.broadcast_to(gains, (len(gains), count)), 1):
        bands[lag, : max(count - lag, 0)] = -own[lag:]
    return dtbtrs(bands, driven.reshape(-1, count).T, uplo="L", diag="U")[0].T.reshape(driven.shape)
