"""The AR(1) with Laplace or Student-t noise."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betainc

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import InputError, choice, number
from qbjax.mixing.coefficients import unimodal_ar1_beta
from qbjax.systems.ar1 import AR1, Autoregression
from qbjax.systems.burn_in import burn_in_of
from qbjax.systems.start import STATIONARY, starts_at_rest

_DEFAULT_DEGREES = 5.0


@dataclass(frozen=True)
class _UnimodalAR1(Autoregression, ABC):
    """The base of AR(1) systems whose noise is symmetric and unimodal, but not normal.

    The stationary law has no closed form, so the state starts in a normal law of the same variance and is burnt in.
    With `start = "rest"` it starts at 0, as that of `AR1` does.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not starts_at_rest(self):
            steps = math.log(1e-7) / math.log(max(abs(self.theta), 0.5))
            object.__setattr__(self, "burn_in", burn_in_of(steps, "theta is"))

    @abstractmethod
    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw noise of variance 1, with shape (steps,)."""

    @abstractmethod
    def _probability_within(self, level: float) -> float:
        """Return the probability that the noise is within `level` standard deviations of 0."""

    def beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the pairs."""
        return unimodal_ar1_beta(self.theta, lag - 1, self._probability_within)

    def _pair_root(self) -> np.ndarray:
        """Return a matrix L such that LLᵀ holds the stationary second moments of (x, y)."""
        return np.array([[self._std, 0], [self.theta * self._std, self.noise_std]])


class LaplaceAR1(_UnimodalAR1):
    """The AR(1) y_t = theta · y_{t−1} + η_t with Laplace noise η of standard deviation `noise_std`; x_t = y_{t−1}."""

    noise_kurtosis: ClassVar[float] = 6.0

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw Laplace noise of variance 1. The sum of two squared normals is exponential, and one gives the sign."""
        first, second = _two_normals(key, steps)
        return jnp.copysign((first**2 + second**2) / math.sqrt(8), first)

    def _probability_within(self, level: float) -> float:
        return -math.expm1(-math.sqrt(2) * level)


@dataclass(frozen=True)
class StudentAR1(_UnimodalAR1):
    """The AR(1) y_t = theta · y_{t−1} + η_t with Student-t noise η of standard deviation `noise_std`; x_t = y_{t−1}.

    Attributes:
        degrees: the noise's degrees of freedom, which must exceed 2 for it to have a variance.
    """

    degrees: float = _DEFAULT_DEGREES

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degrees", number("degrees", self.degrees, above=2, most=1e6))

    @property
    def noise_kurtosis(self) -> float | None:
        """The kurtosis of the noise, or None if its fourth moment is infinite."""
        return 3 + 6 / (self.degrees - 4) if self.degrees > 4 else None

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw Student-t noise of variance 1, as one coordinate of an isotropic t in the plane.

        The radius of that law has a closed form, so no rejection sampling is needed.
        """
        first, second = _two_normals(key, steps)
        square = jnp.maximum(first**2 + second**2, 1e-20)
        return first * jnp.sqrt((self.degrees - 2) * jnp.expm1(square / self.degrees) / square)

    def _probability_within(self, level: float) -> float:
        return float(betainc(0.5, self.degrees / 2, level**2 / (level**2 + self.degrees - 2)))


def any_ar1(
    theta: float = 0.5,
    noise_std: float = 1.0,
    noise: str = "normal",
    degrees: float | None = None,
    start: str = STATIONARY,
) -> AR1 | _UnimodalAR1:
    """Build the system of kind `ar1` in a study file, whose `noise` is "normal", "laplace" or "student-t"."""
    if choice("noise", noise, ("normal", "laplace", "student-t")) == "student-t":
        return StudentAR1(theta, noise_std, _DEFAULT_DEGREES if degrees is None else degrees, start=start)
    if degrees is not None:
        raise InputError('degrees is for noise = "student-t"; add that, or leave degrees out')
    return (AR1 if noise == "normal" else LaplaceAR1)(theta, noise_std, start=start)


def _two_normals(key: jax.Array, steps: int) -> list[Array]:
    """Draw two vectors of standard normals. Noise made from them has longer tails than a uniform float32 could give."""
    return [random.normal(subkey, (steps,)) for subkey in jax.random.split(key)]
