"""Linear models."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.errors import flag, number
from qbjax.models.least_squares import assign, correction, inverse_grams
from qbjax.xla.products import predictions


@dataclass(frozen=True, kw_only=True)
class LinearModes:
    """Predictions w·x. The parameters are a matrix with a row for each mode, the intercept last.

    Attributes:
        intercept: adds a constant regressor.
        norm_bound: Λ; the quantized fit is kept in the ball of that radius.
    """

    intercept: bool = False
    norm_bound: float | None = None
    ignores_order: ClassVar[bool] = True

    def __post_init__(self) -> None:
        flag("intercept", self.intercept)
        if self.norm_bound is not None:
            object.__setattr__(self, "norm_bound", number("norm_bound", self.norm_bound, above=0))

    def predict(self, params: Array, x: Array) -> Array:
        """One prediction for each mode, from x of shape (d,)."""
        if self.intercept:
            return predictions(params[:, :-1], x) + params[:, -1]
        return predictions(params, x)

    def _regressors(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.concatenate([x.T, xp.ones((1, len(x)), x.dtype)]) if self.intercept else x.T


@dataclass(frozen=True, kw_only=True)
class Linear(LinearModes):
    """One linear mode, fitted by least squares.

    >>> Linear(intercept=True).fit(None, np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])).round(9)
    array([[2., 1.]])
    """

    modes: ClassVar[int] = 1

    def fit(self, key: Array, x: Array, y: Array) -> Array:
        regressors, best = self._regressors(x), namespace(y).zeros(len(y), np.int32)
        inverses = inverse_grams(regressors, best, 1)
        weights = correction(regressors, best, y, inverses)
        if len(regressors) == 1:
            return weights
        return weights + correction(regressors, *assign(weights, regressors, y), inverses)
