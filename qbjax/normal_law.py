"""Probabilities and second moments of a normal law over intervals, in forms that float32 can evaluate."""

import math
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from qbjax.arrays import Array, Numeric, namespace

# Gauss-Legendre on [0, 1]. Over one standard deviation, five nodes are exact to 10⁻⁹.
_NODES, _WEIGHTS = ((np.array(np.polynomial.legendre.leggauss(5)) + np.array([[1], [0]])) / 2).tolist()


@dataclass(frozen=True)
class Normal:
    """The normal law of a variable y. `mean` and `std` may be arrays, and every method works elementwise."""

    mean: Numeric
    std: Numeric

    def minus(self, centre: Numeric) -> "Normal":
        """Return the law of y − centre. Levels near the centre lose no precision when they are measured from it."""
        return Normal(self.mean - centre, self.std)

    def below(self, level: Numeric) -> Array:
        """Return P(y < level)."""
        return _upper_tail((self.mean - level) / self.std)

    def above(self, level: Numeric) -> Array:
        """Return P(y > level)."""
        return _upper_tail((level - self.mean) / self.std)

    def between(self, low: Numeric, high: Numeric) -> Array:
        """Return P(low < y < high), as a difference of the two smaller tails: the larger ones could both round to 1."""
        xp = namespace(self.mean, low, high)
        start, stop = (low - self.mean) / self.std, (high - self.mean) / self.std
        return _upper_tail(xp.maximum(start, -stop)) - _upper_tail(xp.maximum(stop, -start))

    def square_between(self, low: Numeric, high: Numeric) -> Array:
        """Return E[y²; low < y < high], the second moment over the interval.

        The terms of the closed form are as large as the variance, and cancel on a narrow interval. So on one narrower
        than a standard deviation, where the density is nearly flat, this uses Gauss-Legendre quadrature.
        """
        xp = namespace(self.mean, low, high)
        width = high - low
        mass = self.between(low, high)

        def density(level: Numeric) -> Array:
            return xp.exp(-0.5 * ((level - self.mean) / self.std) ** 2) / math.sqrt(2 * math.pi)

        edges = density(low) * (low + self.mean) - density(high) * (high + self.mean)
        # Multiplying the mass in first keeps a far mean, whose square overflows, at zero.
        closed_form = self.mean * (self.mean * mass) + self.std**2 * mass + self.std * edges
        levels = [low + node * width for node in _NODES]
        quadrature = sum(weight * level**2 * density(level) for weight, level in zip(_WEIGHTS, levels, strict=True))
        return xp.where(width < self.std, quadrature * (width / self.std), xp.maximum(closed_form, 0))


def _upper_tail(z: Numeric) -> Array:
    """Return P(Z > z) for a standard normal Z, in NumPy or JAX."""
    special = import_module("scipy.special" if namespace(z) is np else "jax.scipy.special")
    return 0.5 * special.erfc(z / math.sqrt(2))
