"""A nonlinear autoregression."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import number
from qbjax.interfaces import Predict
from qbjax.losses import Loss


@dataclass(frozen=True)
class NonlinearAR:
    """The nonlinear autoregression y_t = gain · tanh(y_{t−1}) + η_t, with normal noise. It is stable at any gain.

    The regressor is x_t = y_{t−1}, of shape (1,), and y is a scalar.

    Attributes:
        gain: the slope at 0. The map is a contraction if |gain| < 1.
        noise_std: the standard deviation of η.
    """

    gain: float = 0.8
    noise_std: float = 1.0
    # A fixed burn-in is enough even at a high gain, where the state seldom moves between two wells. The map is odd and
    # the noise symmetric, so the symmetric start is already split evenly between them.
    burn_in: ClassVar[int] = 1024
    mixing: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        object.__setattr__(self, "gain", number("gain", self.gain, least=-1e6, most=1e6))
        object.__setattr__(self, "noise_std", number("noise_std", self.noise_std, least=1e-12, most=1e12))

    def initial(self, key: jax.Array) -> Array:
        """Draw a scalar state with the law of the noise."""
        return self.noise_std * random.normal(key, ())

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw standard normals, of shape (steps,)."""
        return random.normal(key, (steps,))

    def step(self, state: Array, noise: Array) -> tuple[Array, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        y = self.gain * jnp.tanh(state) + self.noise_std * noise
        return y, (state[None], y)

    def beta(self, lag: int) -> float:
        """Bound β(lag) of the pairs, by the lesser of a Doeblin bound and, if the map contracts, a coupling bound."""
        steps, gain = lag - 1, abs(self.gain)
        doeblin = math.erf(gain / (self.noise_std * math.sqrt(2))) ** steps
        if gain >= 1 or steps < 1:
            return doeblin
        # Two stationary outputs differ by at most √(2σ²/(1 − gain²)) in root mean square.
        return min(doeblin, gain**steps / math.sqrt(math.pi * (1 - gain**2)))

    def maximal_correlation(self, lag: int) -> float:
        """Bound the maximal correlation of two states `lag` − 1 steps apart.

        The bound is 1 unless the map contracts.
        """
        return min(1.0, abs(self.gain)) ** (lag - 1)

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        """Return the expected loss of `predict` on the step that follows `state`."""
        return loss.gaussian_mean(self.gain * jnp.tanh(state), self.noise_std, predict(state[None]))
