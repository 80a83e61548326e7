"""Bounded losses. With several modes, each is the least over the modes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from itertools import combinations, pairwise

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.errors import number

__all__ = ["Exceedance", "Loss", "Squared", "Truncated"]

# The square of a level, and sums of many, must stay within float32.
_LEVELS = {"least": 1e-12, "most": 1e12}


class Loss(ABC):
    """A loss in [0, `maximum`]. A prediction has the shape of y, or one more leading axis for the modes."""

    @property
    @abstractmethod
    def maximum(self) -> float:
        """M in the bounds."""

    def __call__(self, y: Array, prediction: Array) -> Array:
        xp = namespace(y, prediction)
        # Clipping or comparing would hide a non-finite value. Adding 0 · error keeps it as NaN.
        losses = (self._of_mode(y, mode) + 0 * (y - mode) for mode in _modes(y, prediction))
        return reduce(xp.minimum, losses)

    def gaussian_mean(self, mean: Array, std: Array, prediction: Array) -> Array:
        """The expected loss when y is normal with this mean and standard deviation, in closed form."""
        modes = _modes(mean, prediction)
        return self._gaussian_mean(_Normal(mean, std), modes) + 0 * sum(modes)

    @abstractmethod
    def _of_mode(self, y: Array, prediction: Array) -> Array: ...

    @abstractmethod
    def _gaussian_mean(self, y: "_Normal", modes: list[Array]) -> Array: ...


@dataclass(frozen=True)
class Squared(Loss):
    """(y − prediction)², both clipped to ±`clip` first, so M = 4 clip².

    >>> float(Squared(clip=3)(5.0, 1.0))
    4.0
    """

    clip: float = 3.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "clip", number("clip", self.clip, **_LEVELS))

    @property
    def maximum(self) -> float:
        return 4 * self.clip**2

    def _clipped(self, values: Array) -> Array:
        return namespace(values, self.clip).clip(values, -self.clip, self.clip)

    def _of_mode(self, y: Array, prediction: Array) -> Array:
        return (self._clipped(y) - self._clipped(prediction)) ** 2

    def _gaussian_mean(self, y: "_Normal", modes: list[Array]) -> Array:
        modes = _ascending([self._clipped(mode) for mode in modes])
        cells = _cells(modes, lambda mode: (-self.clip, self.clip))
        inside = sum(y.square_between(*cell) for cell in cells)
        below = y.below(-self.clip) * (modes[0] + self.clip) ** 2
        return inside + below + y.above(self.clip) * (modes[-1] - self.clip) ** 2


@dataclass(frozen=True)
class _Tolerated(Loss):
    """A loss that is at its maximum wherever the error exceeds `tolerance`."""

    tolerance: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", number("tolerance", self.tolerance, **_LEVELS))

    def _within(self, y: "_Normal", modes: list[Array]) -> tuple[list["_Cell"], Array]:
        """Where y is within the tolerance of a mode, and the probability that it is not."""
        cells = _cells(_ascending(modes), lambda mode: (mode - self.tolerance, mode + self.tolerance))
        gaps = sum(y.below(right[1]) - y.below(left[2]) for left, right in pairwise(cells))
        return cells, y.below(cells[0][1]) + gaps + y.above(cells[-1][2])


@dataclass(frozen=True)
class Truncated(_Tolerated):
    """min(error², tolerance²)."""

    @property
    def maximum(self) -> float:
        return self.tolerance**2

    def _of_mode(self, y: Array, prediction: Array) -> Array:
        return namespace(y, prediction).minimum((y - prediction) ** 2, self.maximum)

    def _gaussian_mean(self, y: "_Normal", modes: list[Array]) -> Array:
        cells, outside = self._within(y, modes)
        return sum(y.square_between(*cell) for cell in cells) + outside * self.maximum


@dataclass(frozen=True)
class Exceedance(_Tolerated):
    """1 if |error| > tolerance, otherwise 0: its risk is a probability."""

    @property
    def maximum(self) -> float:
        return 1.0

    def _of_mode(self, y: Array, prediction: Array) -> Array:
        return namespace(y, prediction).where(abs(y - prediction) > self.tolerance, 1.0, 0.0)

    def _gaussian_mean(self, y: "_Normal", modes: list[Array]) -> Array:
        return self._within(y, modes)[1]


def _modes(y: Array, prediction: Array) -> list[Array]:
    return list(prediction) if np.ndim(prediction) > np.ndim(y) else [prediction]


def _ascending(modes: list[Array]) -> list[Array]:
    """Sorted by pairwise exchange, which fuses into the surrounding arithmetic where a sort would not."""
    xp, modes = namespace(*modes), list(modes)
    for i, j in combinations(range(len(modes)), 2):
        modes[i], modes[j] = xp.minimum(modes[i], modes[j]), xp.maximum(modes[i], modes[j])
    return modes


_Cell = tuple[Array, Array, Array]


def _cells(modes: list[Array], reach: Callable[[Array], tuple[Array, Array]]) -> list[_Cell]:
    """(mode, low, high) for ascending modes: the part of each one's reach where it is the nearest."""
    xp = namespace(*modes)
    borders = [-math.inf, *((left + right) / 2 for left, right in pairwise(modes)), math.inf]
    return [
        (mode, xp.maximum(low, reach(mode)[0]), xp.minimum(high, reach(mode)[1]))
        for mode, (low, high) in zip(modes, pairwise(borders), strict=True)
    ]


@dataclass(frozen=True)
class _Normal:
    mean: Array
    std: Array

    def below(self, level: Array) -> Array:
        return _upper_tail((self.mean - level) / self.std)

    def above(self, level: Array) -> Array:
        return _upper_tail((level - self.mean) / self.std)

    def square_between(self, centre: Array, low: Array, high: Array) -> Array:
        """E[(y − centre)²; low < y < high]."""
        xp = namespace(self.mean, centre)
        offset = self.mean - centre

        def edge(level: Array) -> Array:
            density = xp.exp(-0.5 * ((level - self.mean) / self.std) ** 2) / math.sqrt(2 * math.pi)
            return self.std * density * (level - centre + offset)

        mass = self.below(high) - self.below(low)
        # Multiplying the mass in first keeps a far mode, whose offset² overflows, at zero.
        return offset * (offset * mass) + self.std**2 * mass + edge(low) - edge(high)


def _upper_tail(z: Array) -> Array:
    special = import_module("scipy.special" if namespace(z) is np else "jax.scipy.special")
    return 0.5 * special.erfc(z / math.sqrt(2))
