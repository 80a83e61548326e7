"""The paper's AR(1), and its pairs drawn independently."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import InputError, number
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.mixing import ar1_beta

# The midpoint rule: clipping puts kinks in the integrand, at which Gauss-Hermite converges slowly.
_NODES = (np.arange(2048) - 1023.5) * (13 / 2048)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@dataclass(frozen=True)
class _GaussianPairs:
    """Pairs with y = θx + η, where x has the stationary law of the AR(1)."""

    theta: float = 0.5
    noise_std: float = 1.0
    _std: float = field(init=False, repr=False)
    affine: ClassVar[bool] = True
    burn_in: ClassVar[int] = 0
    mixing: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", number("theta", self.theta))
        object.__setattr__(self, "noise_std", number("noise_std", self.noise_std, least=1e-12, most=1e12))
        if abs(np.float32(self.theta)) >= 1:
            raise InputError(f"theta is {self.theta!r}, which is not stable; give a value between -1 and 1")
        object.__setattr__(self, "_std", self.noise_std / math.sqrt(1 - self.theta**2))

    def initial(self, key: Array) -> Array:
        return self._std * random.normal(key, ())

    def risk(self, predict: Predict, loss: Loss) -> Array:
        """In closed form over the noise, and by quadrature over x."""
        x = self._std * jnp.asarray(_NODES)
        predicted = jax.vmap(predict, out_axes=-1)(x[:, None])
        return (jnp.asarray(_WEIGHTS) * loss.gaussian_mean(self.theta * x, self.noise_std, predicted)).sum()


class AR1(_GaussianPairs):
    """y_t = θ·y_{t−1} + η_t with normal noise, started in its stationary law; x_t = y_{t−1}."""

    @property
    def decoupling(self) -> float:
        """p of the `gaussian` bound."""
        return 2 / (1 - abs(self.theta))

    def noise(self, key: Array, steps: int) -> Array:
        return random.normal(key, (steps,))

    def step(self, state: Array, noise: Array) -> tuple[Array, tuple[Array, Array]]:
        y = self.theta * state + self.noise_std * noise
        return y, (state[None], y)

    def beta(self, lag: int) -> float:
        # A pair holds the previous output, so pairs are one step closer than their outputs.
        return ar1_beta(self.theta, lag - 1)

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        return loss.gaussian_mean(self.theta * state, self.noise_std, predict(state[None]))


class Independent(_GaussianPairs):
    """The pairs of `AR1`, each drawn afresh. (An AR(1) with θ = 0 is not that: neighbours share a value.)"""

    independent: ClassVar[bool] = True

    def noise(self, key: Array, steps: int) -> tuple[Array, Array]:
        x_key, y_key = jax.random.split(key)
        return random.normal(x_key, (steps,)), random.normal(y_key, (steps,))

    def step(self, state: Array, noise: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        x = self._std * noise[0]
        return state, (x[None], self.theta * x + self.noise_std * noise[1])

    def beta(self, lag: int) -> float:
        return 0.0

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        return self.risk(predict, loss)
