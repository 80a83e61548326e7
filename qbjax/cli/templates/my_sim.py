"""A simulator to start from. Try it with:  qbjax check my_sim.py:Tanh"""

import math
from typing import Any

import jax
import jax.numpy as jnp

import qbjax


class Tanh:
    """y = gain · tanh(previous y) + noise. It describes one trajectory; qbjax does the batching."""

    burn_in = 200  # steps thrown away before each record

    def __init__(self, gain: float = 0.8) -> None:
        self.gain = gain

    def initial(self, key: jax.Array) -> Any:
        return jnp.zeros(())

    def noise(self, key: jax.Array, steps: int) -> Any:
        """Everything random, i.i.d. along a leading axis of length `steps`."""
        return qbjax.random.normal(key, (steps,))  # a faster jax.random.normal; any sampler of JAX's works too

    def step(self, state: Any, noise: Any) -> Any:
        """The next state, and the pair (x of shape (d,), scalar y)."""
        y = self.gain * jnp.tanh(state) + noise
        return y, (state[None], y)

    def beta(self, k: int) -> float:
        """An upper bound on β(k) of the pairs. Change it with the dynamics, or delete it.

        From any two states, the laws of the next output differ by at most erf(|gain|/√2).
        """
        return math.erf(abs(self.gain) / math.sqrt(2)) ** (k - 1)
