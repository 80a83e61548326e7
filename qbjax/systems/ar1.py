"""The paper's AR(1), and a system that draws the same pairs independently."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from qbjax import random
from qbjax.arrays import Array, repeat
from qbjax.errors import InputError, number
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.mixing import ar1_beta
from qbjax.systems.quadrature import normal_mean
from qbjax.systems.rounding import remainders
from qbjax.systems.start import OR_FROM_REST, STATIONARY, Startable, starts_at_rest


@dataclass(frozen=True)
class _ScalarLinear:
    """The base of systems with y = θx + η, where x has the stationary variance of the AR(1)."""

    theta: float = 0.5
    noise_std: float = 1.0
    _std: float = field(init=False, repr=False)
    """The stationary standard deviation of x and of y, or 0 from rest."""
    _remainder: np.ndarray | None = field(default=None, init=False, repr=False, compare=False)
    """What float32 drops from θ, of shape (1, 1), or None if that does not matter."""
    affine: ClassVar[bool] = True
    burn_in: ClassVar[int] = 0
    mixing: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", number("theta", self.theta))
        object.__setattr__(self, "noise_std", number("noise_std", self.noise_std, least=1e-12, most=1e12))
        if starts_at_rest(self):
            number("theta", self.theta, least=-1e12, most=1e12)
        elif abs(np.float32(self.theta)) >= 1:
            remedy = f"; {OR_FROM_REST}" if isinstance(self, Startable) else ""
            raise InputError(f"theta is {self.theta!r}, which is not stable; give a value between -1 and 1{remedy}")
        object.__setattr__(self, "_std", 0.0 if starts_at_rest(self) else self.noise_std / math.sqrt(1 - self.theta**2))
        object.__setattr__(self, "_remainder", remainders(np.array([[self.theta]])))

    def initial(self, key: jax.Array) -> Array:
        """Draw a scalar state from the normal law that has the stationary variance, or return 0 from rest."""
        return jnp.zeros(()) if starts_at_rest(self) else self._std * random.normal(key, ())


@dataclass(frozen=True)
class Autoregression(_ScalarLinear, Startable):
    """The step of an AR(1), with x_t = y_{t−1} as its state.

    A subclass supplies `noise`, of any law with variance 1.
    """

    start: str = field(default=STATIONARY, kw_only=True)

    def __post_init__(self) -> None:
        self._set_start(self.start)
        super().__post_init__()

    def step(self, state: Array, noise: Array) -> tuple[Array, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        theta = self.theta
        disturbance = self.noise_std * noise
        # What float32 drops from θ is applied with the noise, where the sum is still small enough to hold it.
        if self._remainder is not None:
            theta = theta - self._remainder[0, 0]
            disturbance = disturbance + self._remainder[0, 0] * state
        y = theta * state + disturbance
        return y, (state[None], y)


class _ScalarGaussian(_ScalarLinear):
    """The base of those systems whose x and η are normal, so that the stationary risk can be computed exactly."""

    noise_kurtosis: ClassVar[float] = 3.0

    def risk(self, predict: Predict, loss: Loss) -> Array:
        """Return the stationary risk of `predict`: in closed form over the noise, and by quadrature over x."""

        def risk_given_x(z: Array) -> Array:
            """Return the expected loss given x, for each x of a vector `z` in units of its standard deviation."""
            x = self._std * z
            return loss.gaussian_mean(self.theta * x, self.noise_std, jax.vmap(predict, out_axes=-1)(x[:, None]))

        return normal_mean(risk_given_x)


class AR1(Autoregression, _ScalarGaussian):
    """The Gaussian AR(1) y_t = θ·y_{t−1} + η_t, started in its stationary law or at rest.

    It is the first example of Metakalard, Lauer, Colin and Gilson, arXiv:2602.15586. The regressor is x_t = y_{t−1},
    of shape (1,), and y is a scalar.

    Attributes:
        theta: θ, strictly between −1 and 1 unless the system starts at rest.
        noise_std: the standard deviation of η.
        start: "stationary", or "rest" for a first x of 0 and any θ.
    """

    @property
    def decoupling(self) -> float | None:
        """p = 2/(1 − |θ|): for the `gaussian` bound, n losses count as n/p independent ones. It is None from rest."""
        return None if starts_at_rest(self) else 2 / (1 - abs(self.theta))

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw standard normals, of shape (steps,)."""
        return random.normal(key, (steps,))

    def beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the pairs."""
        # A pair holds the previous output, so pairs are one step closer than their outputs.
        return ar1_beta(self.theta, lag - 1)

    def maximal_correlation(self, lag: int) -> float:
        """Return the maximal correlation of two states `lag` − 1 steps apart."""
        return abs(self.theta) ** (lag - 1)

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        """Return the expected loss of `predict` on the step that follows `state`."""
        return loss.gaussian_mean(self.theta * state, self.noise_std, predict(state[None]))

    def forecast_risk(self, state: Array, predict: Predict, loss: Loss, steps: int) -> Array:
        """Return the expected loss of a forecast `steps` ahead of `state`, made by feeding `predict` its own output."""

        def feed_back(carry: tuple[Array]) -> tuple[Array]:
            (x,) = carry
            return (predict(x).reshape(1).astype(state.dtype),)

        (forecast,) = repeat(steps, feed_back, (state[None],))
        std = self.noise_std * ((self.theta ** (2 * np.arange(steps))).sum()) ** 0.5
        return loss.gaussian_mean(self.theta**steps * state, std, forecast)


class Independent(_ScalarGaussian):
    """I.i.d. pairs with the law of one pair of `AR1`, whose `theta` and `noise_std` it takes.

    An AR(1) with θ = 0 is not the same: there, each pair's y is the next pair's x.
    """

    independent: ClassVar[bool] = True

    def noise(self, key: jax.Array, steps: int) -> tuple[Array, Array]:
        """Draw the standard normals of x and of η, each of shape (steps,)."""
        x_key, y_key = jax.random.split(key)
        return random.normal(x_key, (steps,)), random.normal(y_key, (steps,))

    def step(self, state: Array, noise: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        """Return the state, which is not used, and a new pair (x, y)."""
        x = self._std * noise[0]
        return state, (x[None], self.theta * x + self.noise_std * noise[1])

    def beta(self, lag: int) -> float:
        """Return 0, since the pairs are independent."""
        return 0.0

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        """Return the stationary risk, since the next pair does not depend on `state`."""
        return self.risk(predict, loss)
