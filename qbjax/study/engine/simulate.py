"""From a system and a key to a record."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.interfaces import System, burn_in_of
from qbjax.study.engine.lanes import step_in_lanes, step_through
from qbjax.study.record import Record
from qbjax.xla.batching import room_for, side_by_side, write_points
from qbjax.xla.sampler import stock_key, with_fast_normals

_BLOCK = 256
_MOST_LANE_STEPS = 512
_FEWEST_FOR_LANES = 4096


def simulate(system: System, keys: Array, n: int, *, keep_states: bool = False, spent: Record | None = None) -> Record:
    """For each key, n pairs after the burn-in, on a leading axis. Each depends on the system, its key and n alone.

    `spent` is an earlier result, whose memory may be written over.
    """
    start_keys, burn_in_keys, record_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
    states = side_by_side(partial(first_state, system), start_keys)
    if burn_in := burn_in_of(system):
        states = _advance(system, burn_in_keys, states, burn_in, keep_states=False)[0]
    return _advance(system, record_keys, states, n, keep_states, spent)[1]


def is_parallel_in_time(system: System, n: int) -> bool:
    return bool(getattr(system, "affine", False)) and n >= _FEWEST_FOR_LANES


def draw(sampler: Callable[..., PyTree], key: Array, *arguments: Any) -> PyTree:
    """Call a system's `initial` or `noise`, with JAX's default kind of key if its sampler needs that."""
    try:
        drawn = with_fast_normals(lambda key: sampler(key, *arguments), key)
    except NotImplementedError:
        drawn = sampler(stock_key(key), *arguments)
    return jax.tree.map(jnp.asarray, drawn)


def _advance(
    system: System, keys: Array, states: PyTree, n: int, keep_states: bool, spent: Record | None = None
) -> tuple[PyTree, Record]:
    if is_parallel_in_time(system, n):
        lanes = _near_divisor(n, max(2 * math.isqrt(n), n // _MOST_LANE_STEPS))

        def in_lanes(key: Array, state: PyTree) -> tuple[PyTree, Record]:
            noise = draw(system.noise, key, -(-n // lanes) * lanes)
            return step_in_lanes(system, state, noise, n, lanes, keep_states)

        return side_by_side(in_lanes, keys, states)  # type: ignore[no-any-return]

    length = _near_divisor(n, min(n, _BLOCK))
    blocks = -(-n // length)

    @jax.jit  # so that finding its shapes and running it share one trace
    def run_block(states: PyTree, index: Array) -> tuple[PyTree, Record]:
        noise = jax.vmap(lambda key: draw(system.noise, jax.random.fold_in(key, index), length))(keys)
        return step_through(system, states, noise, keep_states)

    def add_block(index: Array, carry: tuple[PyTree, Record]) -> tuple[PyTree, Record]:
        states, block = run_block(carry[0], index)
        return states, write_points(carry[1], block, index * length)

    is_reused = spent is not None and n == blocks * length
    empty = spent if is_reused else room_for(jax.eval_shape(run_block, states, 0)[1], blocks * length)
    states, records = lax.fori_loop(0, blocks, add_block, (states, empty))
    return states, jax.tree.map(lambda leaf: leaf[..., :n], records)


def _near_divisor(n: int, target: int) -> int:
    """A divisor of n near the target if there is one, which spares trimming the record; else the target."""
    divisors = [size for size in range(-(-2 * target // 3), 3 * target // 2 + 1) if n % size == 0]
    return min(divisors, key=lambda size: (size % 8 > 0, abs(size - target)), default=target)


def first_state(system: System, key: Array) -> PyTree:
    """`initial`, in the types that `step` returns: a scan refuses to start from 0 and carry on with floats."""
    state = draw(system.initial, key)
    noise = jax.eval_shape(lambda: jax.tree.map(lambda leaf: leaf[0], draw(system.noise, key, 2)))
    following = jax.eval_shape(system.step, state, noise)[0]
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), state, following)
