"""Linear models."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from qbjax._xla.barriers import only_if
from qbjax._xla.mode_sums import mode_sums
from qbjax._xla.products import moments, predictions
from qbjax.arrays import Array, namespace, repeat
from qbjax.errors import flag, number
from qbjax.models.collinearity import separated
from qbjax.models.least_squares import assign, correction, inverted, one_mode
from qbjax.models.pairs import HeldPairs, Pairs

if TYPE_CHECKING:
    from jaxtyping import Float, PRNGKeyArray

_SMALL_RESIDUAL = 0.02
"""If regression leaves less than this share of an output's or a regressor's energy, rounding shows in the fit."""


@dataclass(frozen=True, kw_only=True)
class LinearModes:
    """The base of models with one or several linear modes, each of which predicts w·x.

    The parameters are a matrix with a row for each mode, the intercept last. With vector outputs, each mode has a
    matrix with a row for each output.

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

    def predict(self, params: Float[Array, "*rows weights"], x: Float[Array, "d"]) -> Float[Array, "*rows"]:
        """Return one prediction for each row of `params`, such as each mode, from x of shape (d,).

        A row holds d weights, and then the intercept if the model has one.
        """
        if self.intercept:
            return predictions(params[..., :-1], x) + params[..., -1].reshape(*params.shape[:-1], *[1] * (x.ndim - 1))
        return predictions(params, x)

    def _with_constant(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Append a row of ones to x, of shape (d, points), if the model has an intercept. y is returned as it is."""
        if not self.intercept:
            return x, y
        xp = namespace(x)
        return xp.concatenate([x, xp.ones((1, y.shape[-1]), x.dtype)]), y


@dataclass(frozen=True, kw_only=True)
class Linear(LinearModes):
    """The linear model y ≈ w·x, fitted by least squares.

    Its parameters are a matrix with a row for each output, so of shape (1, d) for a scalar y and (q, d) for a vector.

    Attributes:
        intercept: adds a constant regressor, whose weight is a further, last column.
        norm_bound: Λ; the quantized fit is kept in the ball of that radius.

    >>> import numpy as np
    >>> Linear(intercept=True).fit(None, np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])).round(9)
    array([[2., 1.]])
    """

    modes: ClassVar[int] = 1

    def fit(
        self, key: PRNGKeyArray | None, x: Float[Array, "n d"], y: Float[Array, "n *q"]
    ) -> Float[Array, "outputs weights"]:
        """Return the least-squares weights for x of shape (n, d) and y of shape (n,) or (n, q). `key` is not used."""
        return self._fit_in_passes(key, HeldPairs(x.T, y.T))

    def _fit_in_passes(self, key: PRNGKeyArray | None, pairs: Pairs) -> Array:
        """Do the work of `fit` on `Pairs`, so that the record need not be held in memory."""
        weights = self._least_squares(pairs.map(self._with_constant))
        return weights[0] if pairs.y_shape else weights

    def _least_squares(self, pairs: Pairs) -> Array:
        """Solve the normal equations, then refine the solution on its residuals to mend rounding error.

        The weights have shape (1, d), or (1, q, d) for a vector y.
        """
        sums = partial(mode_sums, assign=one_mode, modes=1, with_grams=True, with_energies=bool(pairs.y_shape))
        moment, gram, energies = pairs.sum(sums)
        if pairs.shape[0] == 1:
            return correction(inverted(gram), moment)
        separation = separated(pairs, gram[0])
        inverses = (separation.whiten.T @ separation.whiten)[None]

        def corrected(weights: Array, inverses: Array, basis: Array | None = None) -> Array:
            """Return `weights` after one pass of refinement.

            If `basis` is given, it recombines the regressors first.
            """

            def moment_of(x: Array, y: Array) -> Array:
                if basis is None:
                    return mode_sums(x, y, assign=partial(assign, weights), modes=1, with_grams=False).moments
                return moments(basis @ x, *assign(weights, x, y), 1)

            return weights + correction(inverses, pairs.sum(moment_of)) @ separation.basis

        def corrected_in_basis(fit: tuple[Array, Array]) -> tuple[Array, Array]:
            weights, basis = fit
            return corrected(weights, inverses, basis), basis

        def when_collinear(fit: tuple[Array, Array]) -> tuple[Array, Array]:
            return repeat(2, corrected_in_basis, fit)

        # Recombining costs a product with all the regressors, so only collinear ones pay for it. For those,
        # `unless_collinear` is zero, so the weights stay at 0 until `when_collinear` fits them.
        unless_collinear = inverses * ~separation.is_collinear
        weights = correction(unless_collinear, moment)
        if pairs.y_shape:  # here a second pass is costly, and seldom changes a digit that matters
            needs_refinement = _may_show_rounding(gram[0], inverses[0], (weights * moment)[0].sum(1), energies)
            (weights,) = only_if(needs_refinement, lambda fit: (corrected(fit[0], unless_collinear),), (weights,))
        else:
            weights = corrected(weights, unless_collinear)
        return only_if(separation.is_collinear, when_collinear, (weights, separation.basis))[0]


def _may_show_rounding(gram: Array, inverse: Array, explained: Array, energies: Array) -> Array:
    """Return whether rounding may show in the fit, because some regressor or output is nearly a linear combination.

    A regressor is compared with the other regressors, and an output with all of them. `inverse` is that of `gram`. For
    each output, `energies` holds Σ y², and `explained` the part of it that the fit explains.
    """
    return ((gram * inverse).diagonal() * _SMALL_RESIDUAL > 1).any() | (
        explained > (1 - _SMALL_RESIDUAL) * energies
    ).any()
