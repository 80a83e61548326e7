"""Drawing the states of a finite Markov chain, with probabilities that stay right however small they are.

A state is drawn by comparing a uniform number with the cumulative probabilities, here called edges. One float32 cannot
resolve a rare transition, so for such a chain both are written with several digits in base 2²³.

A chain with a probability under 2⁻¹⁰ draws 69 bits a step, not 23.
"""

import math
from fractions import Fraction
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array

_BASE = 2**23
"""A uniform float32 is a multiple of 1/_BASE, and so one digit of a uniform number in that base."""
_RARE = 2.0**-10
"""A chain with a probability below this, other than 0, gets `_FINE_DIGITS` digits in place of one."""
_FINE_DIGITS = 3


def transition_edges(transition: np.ndarray, law: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges that `pick_state` needs, for a transition matrix and the law of the first state.

    Returns:
        The edges of the step from each state, of shape (states, digits, states − 1), and those of the first state, of
            shape (digits, states − 1).
    """
    rows = np.vstack([transition, law])
    digits = _FINE_DIGITS if ((rows > 0) & (rows < _RARE)).any() else 1
    *edges, first_edges = (_edges(row, digits) for row in rows)
    return np.array(edges), first_edges


def uniform_for(edges: Array, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draw uniform numbers of this `shape` to compare with `edges`. If those have several digits, add a last axis."""
    digits = edges.shape[-2]
    if digits == 1:
        return jax.random.uniform(key, shape)
    keys = [key, *(jax.random.fold_in(key, digit) for digit in range(1, digits))]
    return jnp.stack([jax.random.uniform(key, shape) for key in keys], -1)


def pick_state(edges: Array, uniform: Array) -> Array:
    """Return the state that a uniform number selects, which is the number of edges that it has reached.

    `edges` has shape (digits, states − 1), and `uniform` is a scalar or has shape (digits,). In each comparison, the
    first digit that differs decides.
    """
    *leading, (last_digit, last_edge) = zip(jnp.atleast_1d(uniform), edges, strict=True)
    has_reached = last_digit >= last_edge
    for digit, edge in reversed(leading):
        has_reached = jnp.where(digit == edge, has_reached, digit > edge)
    return has_reached.sum()


def _edges(probabilities: np.ndarray, digits: int) -> np.ndarray:
    """Return where each state's share of [0, 1] ends, in base `_BASE`, with shape (digits, states − 1).

    Each digit is divided by the base, to compare with a uniform float32. The sums are taken in exact fractions, since
    floats cannot hold an edge such as 1 − 10⁻¹² exactly.
    """
    *ends, total = accumulate(map(Fraction, probabilities))
    scaled_ends = np.array([math.ceil(end / total * _BASE**digits) for end in ends], object)
    places = [scaled_ends // _BASE ** (digits - 1 - digit) for digit in range(digits)]
    return np.array([places[0], *(place % _BASE for place in places[1:])], float) / _BASE
