"""A polynomial model in float64 on a stretch of a record: its predictions, its free run, and their slopes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import Term
from qbjax.deployment.running import fed_back

_MOST_NEWTON_STEPS = 25


class Polynomial(NamedTuple):
    terms: tuple[Term, ...]
    """Each regressor alone, the constant, and then any products."""
    weights: Array


class Stretch(NamedTuple):
    """As shares of full scale."""

    x: Array
    """(d, points), the y lags first."""
    y: Array
    na: int
    ages: Array
    """Of each point within its experiment. A run starts afresh in each, from measured outputs."""
    runs_freely: bool = True
    """If not, the plant is unstable, and a model of it is made and judged for one step alone."""

    @property
    def linear_terms(self) -> tuple[Term, ...]:
        return *((index,) for index in range(len(self.x))), ()

    @property
    def has_inputs(self) -> bool:
        return len(self.x) > self.na

    def one_step(self, model: Polynomial) -> Array:
        return model.weights @ values_of(model.terms, self.x)

    def free_run(self, model: Polynomial, guess: Array = None) -> Array:
        """By Newton's method on the whole run, in one step if the model is linear. NaN if it would saturate."""
        outputs = self.y if guess is None else guess
        for _ in range(_MOST_NEWTON_STEPS if self.runs_freely else 0):
            x = self._fed(outputs)
            misfit = model.weights @ values_of(model.terms, x) - outputs
            if abs(misfit).max() <= 1e-13 * (1 + abs(model.weights).sum()):
                return outputs
            moved = np.nan_to_num(outputs + fed_back(self._gains(model, x), misfit))
            if abs(moved).max() > 1 and model.terms == self.linear_terms:
                break
            outputs = np.clip(moved, -1, 1)
        return np.full_like(self.y, np.nan)

    def slopes(self, model: Polynomial, outputs: Array, terms: Sequence[Term]) -> Array:
        """Of a free run's outputs, in the weight of each of these terms, which the model need not have yet."""
        x = self._fed(outputs)
        return fed_back(self._gains(model, x), values_of(terms, x))

    def _fed(self, outputs: Array) -> Array:
        x = self.x.copy()
        for lag in range(1, self.na + 1):
            np.copyto(x[lag - 1, lag:], outputs[:-lag], where=self.ages[lag:] >= lag)
        return x

    def _gains(self, model: Polynomial, x: Array) -> Array:
        gains = np.zeros((self.na, x.shape[1]))
        for term, weight in zip(*model, strict=True):
            for place, index in enumerate(term):
                if index < self.na:
                    gains[index] += weight * _value(term[:place] + term[place + 1 :], x)
        return gains * (self.ages > np.arange(self.na)[:, None])


def values_of(terms: Sequence[Term], x: Array) -> Array:
    values = np.empty((len(terms), x.shape[1]))
    for row, term in zip(values, terms, strict=True):
        row[:] = _value(term, x)
    return values


def mean_square(errors: Array) -> float:
    """Infinite for a run that failed."""
    return float(np.nan_to_num(errors @ errors / len(errors), nan=np.inf, posinf=np.inf))


def least_squares(rows: Array, target: Array) -> Array:
    """Units do not matter, and a direction that is not excited gets no weight."""
    sizes = sizes_of(rows)
    return np.linalg.lstsq((rows / sizes[:, None]).T, target, rcond=1e-11)[0] / sizes


def sizes_of(rows: Array) -> Array:
    sizes = np.linalg.norm(rows, axis=1)
    return np.where(sizes > 0, sizes, 1)


def _value(term: Term, x: Array) -> Array:
    return x[term[0]] * _value(term[1:], x) if term[1:] else x[term[0]] if term else 1.0
