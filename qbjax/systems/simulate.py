"""From a system and a key to a record."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.random import stock_key
from qbjax.systems.protocol import System, burn_in_of
from qbjax.systems.record import Record
from qbjax.systems.stepping import room_for, step_in_lanes, step_through, write_points

BLOCK = 512
"""Steps of noise drawn at a time when stepping through a record."""

_MOST_LANE_STEPS = 512
_FEWEST_FOR_LANES = 4096


def simulate(system: System, key: Array, n: int, *, keep_states: bool = False) -> Record:
    """n pairs after the system's burn-in. They depend on the system, the key and n alone."""
    start_key, burn_in_key, record_key = jax.random.split(key, 3)
    state = first_state(system, start_key)
    if burn_in := burn_in_of(system):
        state = _advance(system, burn_in_key, state, burn_in, keep_states=False)[0]
    return _advance(system, record_key, state, n, keep_states)[1]


def is_parallel_in_time(system: System, n: int) -> bool:
    return bool(getattr(system, "affine", False)) and n >= _FEWEST_FOR_LANES


def draw(sampler: Callable[..., PyTree], key: Array, *arguments: Any) -> PyTree:
    """Call a system's `initial` or `noise`, with JAX's default kind of key if its sampler needs that."""
    try:
        drawn = sampler(key, *arguments)
    except NotImplementedError:
        drawn = sampler(stock_key(key), *arguments)
    return jax.tree.map(jnp.asarray, drawn)


def _advance(system: System, key: Array, state: PyTree, n: int, keep_states: bool) -> tuple[PyTree, Record]:
    if is_parallel_in_time(system, n):
        lanes = 16 * math.ceil(max(2 * math.sqrt(n), n / _MOST_LANE_STEPS) / 16)
        noise = draw(system.noise, key, -(-n // lanes) * lanes)
        return step_in_lanes(system, state, noise, n, lanes, keep_states)

    blocks = -(-n // BLOCK)
    length = -(-n // blocks)

    def run_block(state: PyTree, index: Array) -> tuple[PyTree, Record]:
        return step_through(
            system, state, draw(system.noise, jax.random.fold_in(key, index), length), keep_states
        )

    def add_block(index: Array, carry: tuple[PyTree, Record]) -> tuple[PyTree, Record]:
        state, block = run_block(carry[0], index)
        return state, write_points(carry[1], block, index * length)

    empty = room_for(jax.eval_shape(run_block, state, 0)[1], blocks * length)
    state, record = lax.fori_loop(0, blocks, add_block, (state, empty))
    return state, jax.tree.map(lambda leaf: leaf[..., :n], record)


def first_state(system: System, key: Array) -> PyTree:
    """`initial`, in the types that `step` returns: a scan refuses to start from 0 and carry on with floats."""
    state = draw(system.initial, key)
    noise = jax.eval_shape(lambda: jax.tree.map(lambda leaf: leaf[0], draw(system.noise, key, 2)))
    following = jax.eval_shape(system.step, state, noise)[0]
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), state, following)
