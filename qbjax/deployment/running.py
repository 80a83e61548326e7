"""Running a model along a record: some steps ahead from each time, or freely from one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from qbjax.deployment.stability import pole_radius
from qbjax.records.arx import Orders, Signals, with_intercept

_LARGEST = 1e150
"""An unstable forecast is clipped here, so that its square is still finite."""
_TIMES_AT_ONCE = 2**16


@dataclass(frozen=True)
class ArxModel(ABC):
    """An ARX model that can forecast and run freely along a record.

    `forecasts` and `free_run` work in the record's own units. `predict` and `run` work on *encoded* values, which are
    the model's own representation of the signals, such as integers.
    """

    orders: Orders

    def forecasts(self, signals: Signals, times: np.ndarray, steps: int = 1) -> np.ndarray:
        """Return the forecast `steps` ahead for each of `times`, of shape (modes, times).

        The forecast for time t knows the outputs up to t − `steps` and the inputs up to t.
        """
        encoded = self.encode(signals)
        na = self.orders.na

        def forecast_chunk(times: np.ndarray) -> np.ndarray:
            x = self.orders.regressors(encoded, times - steps + 1)
            for back in reversed(range(steps - 1)):
                lags = np.vstack([self.predict(x), x])[:na]
                x = self.orders.regressors(encoded, times - back)
                x[:na] = lags
            return self.predict(x)

        chunks = np.array_split(times, 1 + len(times) // _TIMES_AT_ONCE)
        return self.decode(np.hstack([forecast_chunk(chunk) for chunk in chunks]))

    def free_run(self, signals: Signals, times: np.ndarray) -> np.ndarray:
        """Simulate a model of one mode at `times`, feeding back its own outputs, and return an array of shape (times,).

        Each run of consecutive times starts from the measured outputs before it, and then uses only the inputs.
        """
        x = self.orders.regressors(self.encode(signals), times)
        runs = np.split(x, np.flatnonzero(np.diff(times) != 1) + 1, axis=1)
        return self.decode(np.concatenate(list(map(self.run, runs))))

    @property
    def is_stable(self) -> bool:
        """Whether every mode's poles lie inside the unit circle, by a margin that rounding error does not reach."""
        return all(pole_radius(feedback) < 1 - 1e-9 for feedback in self.feedbacks)

    @property
    @abstractmethod
    def feedbacks(self) -> np.ndarray:
        """The coefficients of the output's lags, of shape (modes, na)."""

    def encode(self, signals: Signals) -> Signals:
        """Convert signals from the record's units to the model's representation."""
        return signals

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Convert outputs from the model's representation to the record's units."""
        return values

    @abstractmethod
    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return one-step predictions, of shape (modes, points), from encoded regressors of shape (d, points)."""

    @abstractmethod
    def run(self, x: np.ndarray) -> np.ndarray:
        """Return the free run of a model of one mode, of shape (points,), from encoded regressors of shape (d, points).

        Only the first point's y lags are read from `x`. After that the model's own outputs take their place.
        """


@dataclass(frozen=True)
class FloatModel(ArxModel):
    """Linear modes in float64."""

    weights: np.ndarray
    """The coefficients, of shape (modes, regressors), with any intercept last."""

    @property
    def feedbacks(self) -> np.ndarray:
        return self.weights[:, : self.orders.na]

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self.weights @ self._with_constant(x), -_LARGEST, _LARGEST)

    def run(self, x: np.ndarray) -> np.ndarray:
        na = self.orders.na
        (weights,) = self.weights
        driven = weights[na:] @ self._with_constant(x)[na:]
        # `solve_recursion` starts from zeros, so the measured outputs before the run enter through the driving term.
        for time in range(min(na, len(driven))):
            driven[time] += weights[time:na] @ x[: na - time, 0]
        return np.clip(np.nan_to_num(solve_recursion(weights[:na, None], driven), nan=_LARGEST), -_LARGEST, _LARGEST)

    def _with_constant(self, x: np.ndarray) -> np.ndarray:
        """Append a row of ones to the regressors if the model has an intercept."""
        return with_intercept(x) if self.weights.shape[1] > len(x) else x


def solve_recursion(gains: np.ndarray, driven: np.ndarray) -> np.ndarray:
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
