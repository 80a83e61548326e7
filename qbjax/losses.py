"""The built-in losses, and their expectations for a normal y.

A switched model makes one prediction for each of its modes. Its loss is the least over those predictions.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, cast

import numpy as np

from qbjax._xla.barriers import clipped
from qbjax.arrays import Array, Numeric, namespace
from qbjax.errors import InputError, number
from qbjax.normal_law import Normal

if TYPE_CHECKING:
    from jaxtyping import Float

__all__ = ["Exceedance", "Loss", "Squared", "Truncated", "Unclipped"]

# The square of a level, and sums of many, must stay within float32.
_LEVEL_LIMITS = {"least": 1e-12, "most": 1e12}
_NEGLIGIBLE_BEYOND = 10
"""The distance from its mean, in standard deviations, beyond which a normal law's mass is neglected."""


class NoClosedFormError(InputError):
    """Raised when a loss has no `gaussian_mean`. A study then estimates its true risks by simulation."""


class Loss(ABC):
    """The base class of losses, whose values lie in [0, `maximum`]. Call one as `loss(y, prediction)`.

    A prediction has the shape of y, or one more leading axis for the modes. In a study of vector outputs, the first
    axis of y holds its coordinates. A subclass defines `maximum` and `__call__`.
    """

    _outputs: int | None = None
    """The number of coordinates of a vector y, which `for_outputs` sets. It is None for a scalar y."""

    @property
    @abstractmethod
    def maximum(self) -> float:
        """The largest possible loss, which is M in the bounds. It is infinite for an unbounded loss."""

    def __call__(self, y: Float[Array, "*y"], prediction: Float[Array, "*prediction"]) -> Float[Array, "*points"]:
        """Return the loss at each point, the least over the modes. It is NaN where y or a prediction is not finite.

        Args:
            y: the outputs, of shape (*points), or (q, *points) for vectors. A single point has no such axes.
            prediction: has the shape of y, or one more leading axis for the modes.
        """
        xp = namespace(y, prediction)
        # Clipping or comparing would hide a non-finite value. Adding 0 · error keeps it as NaN.
        losses = (self._mode_loss(y, mode) + 0 * self._summed(y - mode) for mode in _modes(y, prediction))
        return reduce(xp.minimum, losses)

    def gaussian_mean(
        self, mean: Float[Array, "*y"], std: Numeric, prediction: Float[Array, "*prediction"]
    ) -> Float[Array, "*points"]:
        """Return the expected loss of `prediction` when y is normal, in closed form.

        Args:
            mean, std: the mean and the standard deviation of y.
            prediction: has the shape of `mean`, or one more leading axis for the modes.

        Returns:
            The expected loss at each point, summed over the coordinates of a vector y.

        Raises:
            NoClosedFormError: for a loss of your own; and for a vector y, unless this is the squared loss of one mode.
        """
        modes = _modes(mean, prediction)
        if self._outputs and (len(modes) > 1 or not isinstance(self, Squared | Unclipped)):
            raise NoClosedFormError("for a vector y, only the squared loss of one mode has a gaussian_mean")
        # As in `__call__`, adding 0 · prediction keeps a non-finite prediction as NaN.
        return self._summed(self._gaussian_mean(Normal(mean, std), modes) + 0 * sum(modes))

    def _worst_within(self, y: Array, prediction: Array, reach: Array) -> Array:
        """Return the largest loss if each number of the prediction may move by up to `reach`.

        Every built-in loss is largest at one end of that range, so only the two ends are compared.
        """
        xp = namespace(y, prediction)
        low, high = prediction - reach, prediction + reach
        below, above = (xp.abs(self._clipped(y) - self._clipped(end)) for end in (low, high))
        return self(y, xp.where(below > above, low, high))

    def _clipped(self, values: Array) -> Array:
        """Clip outputs or predictions as this loss does before it compares them. By default nothing is clipped."""
        return values

    def _summed(self, values: Array) -> Array:
        """Sum over the coordinates of a vector y, which are on the first axis. For a scalar y this does nothing."""
        return reduce(namespace(values).add, values) if self._outputs else values

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        """Return the loss of a single mode's prediction, which has the shape of y."""
        raise NotImplementedError(f"{type(self).__name__} needs a method __call__(y, prediction)")

    def _gaussian_mean(self, y: Normal, modes: list[Array]) -> Array:
        """Return the expected loss for each coordinate of y, given its law and a list of the modes' predictions."""
        raise NoClosedFormError("a loss of your own has no gaussian_mean")


def for_outputs(loss: Loss, outputs: int) -> Loss:
    """Return a copy of `loss` for a vector y with `outputs` coordinates."""
    vector_loss = copy.copy(loss)
    vars(vector_loss)["_outputs"] = outputs
    return vector_loss


@dataclass(frozen=True)
class Squared(Loss):
    """The clipped squared loss (y − prediction)², with both clipped to ±`clip` first. Its maximum is M = 4 clip².

    For a vector y it is the sum over the q coordinates, so M = 4q clip².

    Attributes:
        clip: the level at which outputs and predictions saturate, in the units of y. The paper calls it r.

    >>> float(Squared(clip=3)(5.0, 1.0))
    4.0
    """

    clip: float = 3.0

    def __post_init__(self) -> None:
        if isinstance(self.clip, float) and self.clip == math.inf:
            raise InputError('clip is inf; for a squared loss that is not clipped, use the kind "unclipped"')
        object.__setattr__(self, "clip", number("clip", self.clip, **_LEVEL_LIMITS))

    @property
    def maximum(self) -> float:
        return 4 * (self._outputs or 1) * self.clip**2

    def _clipped(self, values: Array) -> Array:
        return clipped(values, self.clip)

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        return self._summed((self._clipped(y) - self._clipped(prediction)) ** 2)

    def _gaussian_mean(self, y: Normal, modes: list[Array]) -> Array:
        """Integrate each mode's squared error where it is the nearest within ±clip, and add the two clipped tails."""
        xp = namespace(*modes, self.clip)
        modes = _ascending([self._clipped(mode) for mode in modes])
        inside = sum(
            y.minus(mode).square_between(-xp.minimum(down, self.clip + mode), xp.minimum(up, self.clip - mode))
            for mode, (down, up) in zip(modes, _half_gaps(modes), strict=True)
        )
        below = y.below(-self.clip) * (modes[0] + self.clip) ** 2
        return inside + below + y.above(self.clip) * (modes[-1] - self.clip) ** 2


@dataclass(frozen=True)
class Unclipped(Loss):
    """The squared loss (y − prediction)², which has no maximum. For a vector y it is the sum over the coordinates."""

    @property
    def maximum(self) -> float:
        return math.inf

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        return self._summed((y - prediction) ** 2)

    def _gaussian_mean(self, y: Normal, modes: list[Array]) -> Array:
        if len(modes) == 1:
            return (y.mean - modes[0]) ** 2 + y.std**2
        xp = namespace(*modes, y.std)
        modes = _ascending(modes)
        reaches = (xp.abs(y.mean - mode) + _NEGLIGIBLE_BEYOND * y.std for mode in modes)
        by_mode = (
            y.minus(mode).square_between(-xp.minimum(down, reach), xp.minimum(up, reach))
            for mode, reach, (down, up) in zip(modes, reaches, _half_gaps(modes), strict=True)
        )
        return cast(Array, sum(by_mode))


@dataclass(frozen=True)
class _WithTolerance(Loss):
    """The base of losses that are at their maximum wherever the error exceeds `tolerance`.

    For a vector y, the error is the Euclidean norm of y − prediction.
    """

    tolerance: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", number("tolerance", self.tolerance, **_LEVEL_LIMITS))

    def _outside(self, y: Normal, modes: list[Array]) -> Array:
        """Return the probability that y is further than the tolerance from all the `modes`, which must be ascending."""
        xp = namespace(*modes, self.tolerance)
        reach = self.tolerance
        gaps = (
            y.minus(left).between(reach, xp.maximum(right - left - reach, reach)) for left, right in pairwise(modes)
        )
        return y.minus(modes[0]).below(-reach) + sum(gaps) + y.minus(modes[-1]).above(reach)


@dataclass(frozen=True)
class Truncated(_WithTolerance):
    """The truncated squared loss min(‖y − prediction‖², tolerance²). Its maximum is M = tolerance².

    Attributes:
        tolerance: the size of error beyond which the loss stops growing, in the units of y.
    """

    @property
    def maximum(self) -> float:
        return self.tolerance**2

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        return namespace(y, prediction).minimum(self._summed((y - prediction) ** 2), self.maximum)

    def _gaussian_mean(self, y: Normal, modes: list[Array]) -> Array:
        xp = namespace(*modes, self.tolerance)
        modes = _ascending(modes)
        inside = sum(
            y.minus(mode).square_between(-xp.minimum(down, self.tolerance), xp.minimum(up, self.tolerance))
            for mode, (down, up) in zip(modes, _half_gaps(modes), strict=True)
        )
        return inside + self._outside(y, modes) * self.maximum


@dataclass(frozen=True)
class Exceedance(_WithTolerance):
    """The loss that is 1 if ‖y − prediction‖ > `tolerance`, and otherwise 0. Its risk is a probability, and M = 1.

    Attributes:
        tolerance: the largest error that costs nothing, in the units of y.
    """

    @property
    def maximum(self) -> float:
        return 1.0

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        xp = namespace(y, prediction)
        error = y - prediction
        size = self._summed(error**2) ** 0.5 if self._outputs else xp.abs(error)
        return xp.where(size > self.tolerance, 1.0, 0.0)

    def _gaussian_mean(self, y: Normal, modes: list[Array]) -> Array:
        return self._outside(y, _ascending(modes))


def _modes(y: Array, prediction: Array) -> list[Array]:
    """Split a prediction into a list with one entry, shaped as y, for each mode."""
    return list(prediction) if np.ndim(prediction) > np.ndim(y) else [prediction]


def _ascending(modes: list[Array]) -> list[Array]:
    """Sort the modes' predictions at each point.

    This uses pairwise minima and maxima, which XLA fuses into the surrounding arithmetic. A sort would not fuse.
    """
    xp = namespace(*modes)
    modes = list(modes)
    for i, j in combinations(range(len(modes)), 2):
        modes[i], modes[j] = xp.minimum(modes[i], modes[j]), xp.maximum(modes[i], modes[j])
    return modes


def _half_gaps(modes: list[Array]) -> list[tuple[Numeric, Numeric]]:
    """Return, for each of the ascending `modes`, how far down and how far up from it y is still nearest to it.

    Those are the half distances to its neighbours, and infinite beyond the first and the last.
    """
    return list(pairwise([math.inf, *((right - left) / 2 for left, right in pairwise(modes)), math.inf]))
