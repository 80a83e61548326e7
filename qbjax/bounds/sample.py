"""The losses of one model, as a bound sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from qbjax.arrays import Array, Numeric, namespace
from qbjax.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Float

Elementwise: TypeAlias = Callable[['Float[Array, "points"]'], 'Float[Array, "*extra points"]']
"""A function of each loss. It keeps the points on the last axis, and may add leading axes."""


class Losses(ABC):
    """The losses of one model at the points that a bound uses. A bound reads them through `mean`.

    This is not a plain array because a bound that takes only means needs no fixed number of points. One compiled
    program then serves every spacing, and `falsify` can try it on 10¹² points. A bound that calls `array` is compiled
    for each spacing.
    """

    @abstractmethod
    def mean(self, function: Elementwise | None = None) -> Float[Array, "*extra"]:
        """Return the mean of the losses or, if `function` is given, the mean of `function(losses)`.

        The function must work elementwise, with the points on the last axis. It may add leading axes, which the result
        keeps.
        """

    def array(self) -> Float[Array, "points"]:
        """Return the losses that the bound uses, as a vector in time order; on blocks, the 2μ means of the blocks."""
        raise InputError("losses.array() needs each loss, and only their mean is known; use losses.mean()")

    def mean_log_complement(self, rates: Float[Array, "rates"]) -> Float[Array, "rates"]:
        """Return mean ln(1 − γ·loss) for each γ of the vector `rates`, none of which may exceed 1/M."""
        xp = namespace(rates, self.mean())
        # Rounding can put γ·loss just above 1, where the logarithm would be NaN instead of −∞.
        return self.mean(lambda loss: xp.log1p(-xp.minimum(rates[:, None] * loss, 1)))


@dataclass(frozen=True)
class ArrayLosses(Losses):
    """`Losses` that are held in a NumPy or JAX vector.

    Attributes:
        values: one entry for each point that is used.
        block_length: the points in each block, for a bound on blocks.
    """

    values: Float[Array, "points"]
    block_length: int = 1

    def mean(self, function: Elementwise | None = None) -> Float[Array, "*extra"]:
        return (function(self.values) if function else self.values).mean(-1)

    def array(self) -> Float[Array, "points"]:
        return self.values if self.block_length == 1 else self.values.reshape(-1, self.block_length).mean(1)


@dataclass(frozen=True)
class WorstCaseLosses(Losses):
    """`Losses` of which only the mean is known. Each is taken to be 0 or M, which makes every built-in bound widest.

    Attributes:
        empirical: their mean.
        loss_max: M, the largest possible loss.
    """

    empirical: Numeric
    loss_max: Numeric

    def mean(self, function: Elementwise | None = None) -> Float[Array, "*extra"]:
        if function is None:
            return cast(Array, self.empirical)  # a plain float stays one, and serves as an array of shape ()
        xp = namespace(self.empirical, self.loss_max)
        share = self.empirical / self.loss_max
        weights = xp.asarray([1 - share, share])
        at_ends = function(self.loss_max * np.array([0.0, 1.0]))
        # The function may be infinite at an end that has no weight, and 0 · ∞ would be NaN.
        return (weights * xp.where(weights > 0, at_ends, 0)).sum(-1)
