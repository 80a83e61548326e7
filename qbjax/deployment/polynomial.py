"""A polynomial model in float64 on a part of a record: its predictions, its free run, and their derivatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qbjax.deployment.integer_model import Term
from qbjax.deployment.running import solve_recursion

_MOST_NEWTON_STEPS = 25


class Polynomial(NamedTuple):
    """A model that predicts a weighted sum of terms, each a product of regressors."""

    terms: tuple[Term, ...]
    """The terms in order: each regressor alone, the constant, and then any products."""
    weights: np.ndarray


class FitData(NamedTuple):
    """The part of a record that a deployed model is fitted on, with each signal as a share of its full scale."""

    x: np.ndarray
    """The regressors, of shape (regressors, points), with the `na` lags of the output first."""
    y: np.ndarray
    """The outputs, of shape (points,)."""
    na: int
    ages: np.ndarray
    """How many points lead up to each without a break. A run starts afresh, from measured outputs, at each 0."""
    runs_freely: bool = True
    """False if the plant is unstable. A model of it is then made and judged for one step alone."""

    @property
    def linear_terms(self) -> tuple[Term, ...]:
        """The terms of a linear model: each regressor alone, and then the constant."""
        return *((index,) for index in range(len(self.x))), ()

    @property
    def has_inputs(self) -> bool:
        return len(self.x) > self.na

    def one_step(self, model: Polynomial) -> np.ndarray:
        """Return the model's predictions from the measured regressors, of shape (points,)."""
        return model.weights @ term_values(model.terms, self.x)

    def free_run(self, model: Polynomial, guess: np.ndarray | None = None) -> np.ndarray:
        """Return the model's outputs when they are fed back in place of the measured ones, of shape (points,).

        Newton's method solves for the whole run at once, from `guess` or the measured outputs, and in one step if the
        model is linear. The result is all NaN if the run would saturate, the method does not converge, or `runs_freely`
        is false.
        """
        if not self.runs_freely:
            return np.full_like(self.y, np.nan)
        outputs = self.y if guess is None else guess
        for _ in range(_MOST_NEWTON_STEPS):
            x = self._regressors_along(outputs)
            misfit = model.weights @ term_values(model.terms, x) - outputs
            if abs(misfit).max() <= 1e-13 * (1 + abs(model.weights).sum()):
                return outputs
            moved = np.nan_to_num(outputs + solve_recursion(self._gains(model, x), misfit))
            if abs(moved).max() > 1 and model.terms == self.linear_terms:
                break
            outputs = np.clip(moved, -1, 1)
        return np.full_like(self.y, np.nan)

    def slopes(self, model: Polynomial, outputs: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """Return the derivatives of the free run `outputs` in the weight of each term, of shape (terms, points).

        The model need not have these terms yet.
        """
        x = self._regressors_along(outputs)
        return solve_recursion(self._gains(model, x), term_values(terms, x))

    def _regressors_along(self, outputs: np.ndarray) -> np.ndarray:
        """Return the regressors with `outputs` in place of the y lags, except for lags that reach across a break."""
        x = self.x.copy()
        for lag in range(1, self.na + 1):
            np.copyto(x[lag - 1, lag:], outputs[:-lag], where=self.ages[lag:] >= lag)
        return x

    def _gains(self, model: Polynomial, x: np.ndarray) -> np.ndarray:
        """Return the derivative of each prediction in each y lag, of shape (na, points), with 0 across a break."""
        gains = np.zeros((self.na, x.shape[1]))
        for term, weight in zip(*model, strict=True):
            for position, index in enumerate(term):
                if index < self.na:
                    gains[index] += weight * _value(term[:position] + term[position + 1 :], x)
        return gains * (self.ages > np.arange(self.na)[:, None])


def term_values(terms: Sequence[Term], x: np.ndarray) -> np.ndarray:
    """Evaluate terms on regressors `x` of shape (regressors, points), giving shape (terms, points)."""
    values = np.empty((len(terms), x.shape[1]))
    for row, term in zip(values, terms, strict=True):
        row[:] = _value(term, x)
    return values


def mean_square(errors: np.ndarray) -> float:
    """Return the mean square of a vector, or infinity if it holds a NaN, as a run that failed does."""
    return float(np.nan_to_num(errors @ errors / len(errors), nan=np.inf, posinf=np.inf))


def _value(term: Term, x: np.ndarray) -> np.ndarray | float:
    """Return the product of the regressors in `term`, which is 1 for the constant."""
    if len(term) > 1:
        return x[term[0]] * _value(term[1:], x)
    return x[term[0]] if term else 1.0
