"""Running a model along a record: some steps ahead from each time, or freely from one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.stability import pole_radius

_LARGEST = 1e150
"""An unstable forecast is clipped here, so that its square is still finite."""
_TIMES_AT_ONCE = 2**16


class Series(NamedTuple):
    """The signals of a record: the output `y`, of shape (rows,), and the inputs."""

    y: Array
    inputs: Array
    """The inputs, of shape (inputs, rows)."""


class Orders(NamedTuple):
    """The orders of an ARX model: `na` lags of the output, and `nb` lags of each input, from lag `delay`."""

    na: int
    nb: int
    delay: int

    @property
    def start(self) -> int:
        """The first row that has all its lags, and a previous output for the trivial predictor to repeat."""
        return max(1, self.na, self.delay + self.nb - 1 if self.nb else 0)

    def regressors(self, series: Series, times: Array) -> Array:
        """Return the regressors at `times`, of shape (regressors, times): the y lags, then each input's lags."""
        rows = [series.y[times - lag] for lag in range(1, self.na + 1)]
        rows += [u[times - lag] for u in series.inputs for lag in range(self.delay, self.delay + self.nb)]
        return np.array(rows, series.y.dtype).reshape(len(rows), len(times))


@dataclass(frozen=True)
class Runnable(ABC):
    """An ARX model that can forecast and run freely along a record.

    `forecasts` and `free_run` work in the record's own units. `predict` and `run` work on *coded* values, which are the
    model's own representation of the signals, such as integers.
    """

    orders: Orders

    def forecasts(self, series: Series, times: Array, steps: int = 1) -> Array:
        """Return the forecast `steps` ahead for each of `times`, of shape (modes, times).

        The forecast for time t knows the outputs up to t − `steps` and the inputs up to t.
        """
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
        """Simulate a model of one mode at `times`, feeding back its own outputs, and return an array of shape (times,).

        Each run of consecutive times starts from the measured outputs before it, and then uses only the inputs.
        """
        x = self.orders.regressors(self.coded(series), times)
        runs = np.split(x, np.flatnonzero(np.diff(times) != 1) + 1, axis=1)
        return self.decoded(np.concatenate(list(map(self.run, runs))))

    @property
    def is_stable(self) -> bool:
        """Whether every mode's poles lie inside the unit circle, by a margin that rounding error does not reach."""
        return all(pole_radius(feedback) < 1 - 1e-9 for feedback in self.feedbacks)

    @property
    @abstractmethod
    def feedbacks(self) -> Array:
        """The coefficients of the output's lags, of shape (modes, na)."""

    def coded(self, series: Series) -> Series:
        """Convert signals from the record's units to the model's representation."""
        return series

    def decoded(self, values: Array) -> Array:
        """Convert outputs from the model's representation to the record's units."""
        return values

    @abstractmethod
    def predict(self, x: Array) -> Array:
        """Return one-step predictions, of shape (modes, points), from coded regressors of shape (d, points)."""

    @abstractmethod
    def run(self, x: Array) -> Array:
        """Return the free run of a model of one mode, of shape (points,), from coded regressors of shape (d, points).

        Only the first point's y lags are read from `x`. After that the model's own outputs take their place.
        """


@dataclass(frozen=True)
class FloatModel(Runnable):
    """Linear modes in float64."""

    weights: Array
    """The coefficients, of shape (modes, regressors), with any intercept last."""

    @property
    def feedbacks(self) -> Array:
        return self.weights[:, : self.orders.na]

    def predict(self, x: Array) -> Array:
        return np.clip(self.weights @ self._with_constant(x), -_LARGEST, _LARGEST)

    def run(self, x: Array) -> Array:
        na, (weights,) = self.orders.na, self.weights
        driven = weights[na:] @ self._with_constant(x)[na:]
        # `fed_back` starts from zeros, so the measured outputs before the run enter through the driving term.
        for time in range(min(na, len(driven))):
            driven[time] += weights[time:na] @ x[: na - time, 0]
        return np.clip(np.nan_to_num(fed_back(weights[:na, None], driven), nan=_LARGEST), -_LARGEST, _LARGEST)

    def _with_constant(self, x: Array) -> Array:
        return np.vstack([x, np.ones((1, x.shape[1]))]) if self.weights.shape[1] > len(x) else x


def ages_of(rows: Array) -> Array:
    """Return, for each of these rows, how many consecutive rows among them come just before it.

    >>> ages_of(np.array([2, 3, 4, 7, 8]))
    array([0, 1, 2, 0, 1])
    """
    positions = np.arange(len(rows))
    return positions - np.maximum.accumulate(positions * (np.diff(rows, prepend=rows[:1]) != 1))


def ends_of_forecasts(rows: Array, steps: int) -> Array:
    """Return the rows at which a forecast of so many steps can end, if all its steps must be among `rows`."""
    return rows if steps == 1 else rows[ages_of(rows) >= steps - 1]


def fed_back(gains: Array, driven: Array) -> Array:
    """Solve z[t] = driven[t] + Σₖ gains[k − 1, t] · z[t − k] along the last axis of `driven`, starting from zeros.

    `gains` has shape (lags, times), or (lags, 1) if they are constant. The recursion is solved as a banded triangular
    system, which needs no Python loop over time.
    """
    from scipy.linalg.lapack import dtbtrs

    count = driven.shape[-1]
    bands = np.ones((len(gains) + 1, count), order="F")
    for lag, lag_gains in enumerate(np.broadcast_to(gains, (len(gains), count)), 1):
        bands[lag, : max(count - lag, 0)] = -lag_gains[lag:]
    return dtbtrs(bands, driven.reshape(-1, count).T, uplo="L", diag="U")[0].T.reshape(driven.shape)
