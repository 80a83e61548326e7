"""Checks a simulator's `affine = True`.

The engine relies on that statement to simulate pieces of one record (lanes) in parallel. If it were false, the lanes
would silently be joined at wrong states.
"""

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax._xla.sampler import fast_key
from qbjax.arrays import PyTree
from qbjax.errors import InputError
from qbjax.random import BLOCK, seed_words
from qbjax.study.adapters.setup import Setup


def require_affine(setup: Setup) -> None:
    """Raise `InputError` unless, for fixed noise, the next state is an affine function of the state."""
    actual, offset, change = map(np.asarray, on_host().call(_next_states, setup))
    size = (abs(offset) + abs(change)).max(1, keepdims=True)
    if not (abs(actual - offset - change) <= 1e-3 * size).all():
        raise InputError(
            f"{setup.system.name} says affine = True, but its next state is not an affine function "
            "of its state; remove that line"
        )


def _next_states(setup: Setup) -> PyTree:
    """Step from random states of many magnitudes, and expand each step to first order about the zero state.

    Returns f(s), f(0) and f′(0)·s, each of shape (BLOCK, state size), where f maps a flattened state s to the next. If
    f is affine, the first is the sum of the other two.
    """
    system, key = setup.stepped, fast_key(seed_words(0))
    start, advance = system.flattened(system.first_state(key))
    if not jnp.issubdtype(start.dtype, jnp.floating):
        raise InputError(f"{system.name} says affine = True, so its state must be floating point")

    def expand(noise: PyTree, point: jax.Array) -> PyTree:
        offset, change = jax.jvp(lambda state: advance(state, noise), (jnp.zeros_like(point),), (point,))
        return advance(point, noise), offset, change

    points = jax.random.normal(key, (BLOCK, len(start))) * jnp.logspace(-2, 4, BLOCK)[:, None]
    return jax.vmap(expand)(system.noise(key, BLOCK), points)
