"""The losses of one model, as a bound sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.errors import InputError


class Losses(ABC):
    """The losses at the points that a bound uses.

    It is no plain array because, under jit, the spacing and so the number of points are not known.
    """

    @abstractmethod
    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        """The mean of the losses, or of an elementwise function of them, which may add leading axes."""

    def array(self) -> Array:
        """The losses in time order."""
        raise InputError(
            "losses.array() is for bounds that use all the points of a record; "
            "use losses.mean() and losses.mean(function)"
        )

    def mean_log_complement(self, rates: Array) -> Array:
        """mean ln(1 − γ·loss) for each γ of the vector `rates`, none above 1/M."""
        xp = namespace(rates, self.mean())
        return self.mean(lambda loss: xp.log1p(-xp.minimum(rates[:, None] * loss, 1)))


@dataclass(frozen=True)
class ArrayLosses(Losses):
    """Losses held in a NumPy or JAX vector."""

    values: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        return (function(self.values) if function else self.values).mean(-1)

    def array(self) -> Array:
        return self.values


@dataclass(frozen=True)
class WorstCaseLosses(Losses):
    """Losses known by their mean alone. Each is taken as 0 or M, which makes every bound here widest."""

    empirical: Array
    loss_max: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        if function is None:
            return self.empirical
        xp = namespace(self.empirical, self.loss_max)
        share = self.empirical / self.loss_max
        weights = xp.asarray([1 - share, share])
        at_ends = function(self.loss_max * np.array([0.0, 1.0]))
        return (weights * xp.where(weights > 0, at_ends, 0)).sum(-1)
