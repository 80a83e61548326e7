"""Measures how soon a simulator forgets its start, which is what lets a lane (see lanes.py) begin from a guess.

Fed the same noise, two copies of a system that mixes draw together, and in float32 most become equal to the last bit.
This is measured on a few pairs of copies. The result only sets the speed, since every join of a record is checked.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.programs import on_host
from qbjax._xla.steps import TURN, states_after
from qbjax.arrays import Array, PyTree
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup

_PAIRS = 64
# The three phases of the measurement, in blocks of noise. Both copies run together; the second stops while the first
# goes on; and then the second resumes from its stale state, with the same noise as the first.
_TOGETHER, _STOPPED, _FOLLOWING = 4, 16, 32
_MOST_NUMBERS = 1024
"""The largest state that is measured, in numbers. A larger one fills a processor's SIMD vectors without lanes."""
_FORGOTTEN = 2.0**-16
"""A gap counts as mere rounding if it is at most this share of the largest gap that its component showed."""


class Forgetting(NamedTuple):
    """How soon, and how closely, two copies of a system come to agree. Lanes take it as their warm-up."""

    steps: Array | np.int32
    """The number of steps after which the copies agree."""
    slack: Array
    """The gap that rounding may keep up in each component of a state. It is zero if the copies become equal."""


def measure_forgetting(setup: Setup) -> Forgetting | None:
    """Measure how soon the system forgets its start.

    Returns None if it does not within 4,096 steps, as with a chaotic map, a random walk or a counter. It also does so
    for a state that is empty, too large or not finite.
    """
    gaps = np.asarray(on_host().call(_gaps_of_pairs, setup))
    if not gaps.size or not np.isfinite(gaps).all():
        return None
    floor = np.zeros_like(gaps[0])
    if gaps[-1].any():
        # In a wide state, some number always rounds the other way. Such a gap is tiny, and no longer shrinks.
        _, _, earlier, floor = (quarter.max(0) for quarter in np.split(gaps, 4))
        if (floor > _FORGOTTEN * gaps.max(0)).any() or earlier.sum() > 2 * floor.sum():
            return None
    apart = np.flatnonzero((gaps > 2 * floor).any(1))
    return Forgetting(np.int32(TURN * (apart.max(initial=0) + 1)), 4 * floor)


def gaps_between(states: PyTree, others: PyTree) -> jax.Array:
    """Return the absolute differences between two stacks of states, of shape (components, items).

    Integers and keys are 0 apart if they are equal, and otherwise 1.
    """

    def gap(one: jax.Array, other: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(one.dtype, jnp.inexact)
        return jnp.where(one == other, 0.0, abs(one - other) if is_float else 1.0).reshape(len(one), -1).T

    return jnp.concatenate(jax.tree.leaves(jax.tree.map(gap, states, others)))


def _gaps_of_pairs(setup: Setup) -> jax.Array:
    """Return the largest gap in any pair of copies, every `TURN` steps from when the second copies resume.

    The shape is (times, components). The result is empty if the state is empty or too large.
    """
    system = setup.stepped
    states, noise_keys = jax.vmap(system.start)(stream_keys(seed_words(0), Stream.RECORD, jnp.arange(_PAIRS)))
    if not 0 < sum(leaf.size for leaf in jax.tree.leaves(states)) <= _PAIRS * _MOST_NUMBERS:
        return jnp.zeros(0)
    step = jax.vmap(jax.vmap(system.step), (0, None))

    def run_turn(copies: PyTree, noise: PyTree) -> tuple[PyTree, jax.Array]:
        return states_after(step, copies, noise), gaps_between(entry(copies, 0), entry(copies, 1)).max(1)

    def run_block(copies: PyTree, index: Array) -> tuple[PyTree, jax.Array]:
        noise = system.block_of_each(noise_keys, index)
        turns = jax.tree.map(lambda leaf: leaf.reshape(-1, TURN, *leaf.shape[1:]), noise)
        moved, gaps = lax.scan(run_turn, copies, turns)
        is_stopped = (index >= _TOGETHER) & (index < _TOGETHER + _STOPPED)
        copies = jax.tree.map(
            lambda new, old: jnp.stack([new[0], jnp.where(is_stopped, old[1], new[1])]), moved, copies
        )
        return copies, gaps

    copies = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), states)
    gaps = lax.scan(run_block, copies, jnp.arange(_TOGETHER + _STOPPED + _FOLLOWING))[1]
    return lax.collapse(gaps[-_FOLLOWING:], 0, 2)
