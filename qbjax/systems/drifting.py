"""A system that is not stationary."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import InputError, integer, number
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.mixing import ar1_beta

DriftState = tuple[Array, Array]
"""The last output, and the time within the period."""


@dataclass(frozen=True)
class DriftingAR1:
    """An AR(1) whose coefficient drifts, so that it is not stationary: y_t = θ_t·y_{t−1} + η_t with normal noise.

    The coefficient is θ_t = theta + amplitude · sin(2πt / period), and the regressor is x_t = y_{t−1}, of shape (1,).
    At t = 0 the state is in the stationary law of the AR(1) with coefficient `theta`.

    Attributes:
        theta, amplitude: the centre and the swing of θ_t. |theta| + |amplitude| must be below 1.
        period: the period of θ_t, in steps.
        noise_std: the standard deviation of η.
    """

    theta: float = 0.0
    amplitude: float = 0.9
    period: int = 62_832
    noise_std: float = 1.0
    _std: float = field(init=False, repr=False)
    stationary: ClassVar[bool] = False
    burn_in: ClassVar[int] = 0
    mixing: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        for name in ("theta", "amplitude"):
            object.__setattr__(self, name, number(name, getattr(self, name)))
        object.__setattr__(self, "period", integer("period", self.period, least=2, most=10**9))
        object.__setattr__(self, "noise_std", number("noise_std", self.noise_std, least=1e-12, most=1e12))
        if self._largest_theta >= 1:
            raise InputError(f"|theta| + |amplitude| is {self._largest_theta:g}, which is not stable; keep it below 1")
        object.__setattr__(self, "_std", self.noise_std / math.sqrt(1 - self.theta**2))

    def initial(self, key: jax.Array) -> DriftState:
        """Draw the state at time 0."""
        return self._std * random.normal(key, ()), jnp.int32(0)

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw standard normals, of shape (steps,)."""
        return random.normal(key, (steps,))

    def step(self, state: DriftState, noise: Array) -> tuple[DriftState, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        previous, time = state
        y = self._mean(previous, time) + self.noise_std * noise
        next_time = jnp.where(time + 1 < self.period, time + 1, 0)
        return (y, next_time), (previous[None], y)

    def beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the pairs that holds at every time.

        It is that of the AR(1) with the largest |θ_t|, since no two outputs are more correlated than they are there.
        """
        return ar1_beta(self._largest_theta, lag - 1)

    def conditional_risk(self, state: DriftState, predict: Predict, loss: Loss) -> Array:
        """Return the expected loss of `predict` on the step that follows `state`."""
        previous, time = state
        return loss.gaussian_mean(self._mean(previous, time), self.noise_std, predict(previous[None]))

    def _mean(self, previous: Array, time: Array) -> Array:
        """Return θ_t·y_{t−1}, the mean of the next output."""
        return (self.theta + self.amplitude * jnp.sin(2 * math.pi / self.period * time.astype(float))) * previous

    @property
    def _largest_theta(self) -> float:
        """The largest value that |θ_t| can take."""
        return abs(self.theta) + abs(self.amplitude)
