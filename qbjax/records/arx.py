"""The lagged regressors of an ARX model on a record. `Orders.lags` fixes their order for the fits and for the C."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Signals(NamedTuple):
    """The signals of a record. They are numbered 0 for the output, and from 1 for the inputs."""

    y: np.ndarray
    """The output, of shape (rows,)."""
    inputs: np.ndarray
    """The inputs, of shape (inputs, rows)."""

    def as_list(self) -> list[np.ndarray]:
        """Return the output and then each input, so that a signal's number is its index."""
        return [self.y, *self.inputs]

    def before(self, stop: int) -> "Signals":
        """Return the rows before `stop`."""
        return Signals(self.y[:stop], self.inputs[:, :stop])


class Orders(NamedTuple):
    """The orders of an ARX model: `na` lags of the output, and `nb` lags of each input, from lag `delay`.

    >>> Orders(na=2, nb=2, delay=3).names(["y", "u"])
    ['y[t-1]', 'y[t-2]', 'u[t-3]', 'u[t-4]']
    """

    na: int
    nb: int
    delay: int

    @property
    def start(self) -> int:
        """The first row that has all its lags, and a previous output for the trivial predictor to repeat."""
        return max(1, self.na, self.delay + self.nb - 1 if self.nb else 0)

    def lags(self, inputs: int) -> list[tuple[int, int]]:
        """Return the signal's number and the lag of each regressor, for a record with so many inputs.

        The output's lags come first, and then each input's.
        """
        output_lags = [(0, lag) for lag in range(1, self.na + 1)]
        input_lags = [(signal, self.delay + lag) for signal in range(1, inputs + 1) for lag in range(self.nb)]
        return output_lags + input_lags

    def indices_of(self, signal: int) -> list[int]:
        """Return the indices of the regressors that are lags of the signal with this number."""
        return [index for index, (source, _) in enumerate(self.lags(signal)) if source == signal]

    def names(self, columns: Sequence[object]) -> list[str]:
        """Return the name of each regressor, given the names of the output's column and of each input's."""
        return [f"{columns[signal]}[t-{lag}]" for signal, lag in self.lags(len(columns) - 1)]

    def regressors(self, signals: Signals, times: np.ndarray) -> np.ndarray:
        """Return the regressors of the outputs at the rows `times`, of shape (regressors, times)."""
        values = signals.as_list()
        rows = [values[signal][times - lag] for signal, lag in self.lags(len(signals.inputs))]
        return np.array(rows, signals.y.dtype).reshape(len(rows), len(times))


def with_intercept(regressors: np.ndarray) -> np.ndarray:
    """Append a row of ones to regressors of shape (d, n)."""
    return np.vstack([regressors, np.ones(regressors.shape[1])])


def ages_of(rows: np.ndarray) -> np.ndarray:
    """Return, for each of these rows, how many consecutive rows among them come just before it.

    >>> ages_of(np.array([2, 3, 4, 7, 8]))
    array([0, 1, 2, 0, 1])
    """
    positions = np.arange(len(rows))
    return positions - np.maximum.accumulate(positions * (np.diff(rows, prepend=rows[:1]) != 1))


def ends_of_forecasts(rows: np.ndarray, steps: int) -> np.ndarray:
    """Return the rows at which a forecast of so many steps can end, if all its steps must be among `rows`."""
    return rows if steps == 1 else rows[ages_of(rows) >= steps - 1]
