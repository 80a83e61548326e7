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

_DEGREES = 5.0


@dataclass(frozen=True)
class _UnimodalAR1(Autoregression, ABC):
    """Its stationary law has no closed form, so a burn-in takes it there from a normal one of the same variance."""

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = math.log(1e-7) / math.log(max(abs(self.theta), 0.5))
        object.__setattr__(self, "burn_in", burn_in_of(steps, "theta is"))

    @abstractmethod
    def noise(self, key: Array, steps: int) -> Array:
        """Of variance 1."""

    @abstractmethod
    def _within(self, level: float) -> float: ...

    def beta(self, lag: int) -> float:
        return unimodal_ar1_beta(self.theta, lag - 1, self._within)

    def _pair_root(self) -> Array:
        """L, where LLᵀ holds the second moments of (x, y)."""
        return np.array([[self._std, 0], [self.theta * self._std, self.noise_std]])


class LaplaceAR1(_UnimodalAR1):
    """`AR1` with Laplace noise of standard deviation `noise_std`."""

    noise_kurtosis: ClassVar[float] = 6.0

    def noise(self, key: Array, steps: int) -> Array:
        first, second = _two_normals(key, steps)
        return jnp.copysign((first**2 + second**2) / math.sqrt(8), first)

    def _within(self, level: float) -> float:
        return -math.expm1(-math.sqrt(2) * level)


@dataclass(frozen=True)
class StudentAR1(_UnimodalAR1):
    """`AR1` with Student-t noise of standard deviation `noise_std`, which takes over 2 `degrees` of freedom."""

    degrees: float = _DEGREES

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degrees", number("degrees", self.degrees, above=2, most=1e6))

    @property
    def noise_kurtosis(self) -> float | None:
        return 3 + 6 / (self.degrees - 4) if self.degrees > 4 else None

    def noise(self, key: Array, steps: int) -> Array:
        """One coordinate of a round t in the plane, whose radius has a closed form: nothing is rejected."""
        first, second = _two_normals(key, steps)
        square = jnp.maximum(first**2 + second**2, 1e-20)
        return first * jnp.sqrt((self.degrees - 2) * jnp.expm1(square / self.degrees) / square)

    def _within(self, level: float) -> float:
        return float(betainc(0.5, self.degrees / 2, level**2 / (level**2 + self.degrees - 2)))


def any_ar1(
    theta: float = 0.5, noise_std: float = 1.0, noise: str = "normal", degrees: float | None = None
) -> AR1 | _UnimodalAR1:
    """The kind `ar1` of a study file."""
    if choice("noise", noise, ("normal", "laplace", "student-t")) == "student-t":
        return StudentAR1(theta, noise_std, _DEGREES if degrees is None else degrees)
    if degrees is not None:
        raise InputError('degrees is for noise = "student-t"; add that, or leave degrees out')
    return (AR1 if noise == "normal" else LaplaceAR1)(theta, noise_std)


def _two_normals(key: Array, steps: int) -> list[Array]:
    """Their tails reach further than those that a uniform float32 would give."""
    return [random.normal(own, (steps,)) for own in jax.random.split(key)]
