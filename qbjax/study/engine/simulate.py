"""Many trials' records at once, from the same noise as the plain simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.system import SteppedSystem, SystemAdapter
from qbjax.study.engine.lanes import record_in_lanes, skip_in_lanes
from qbjax.study.record import Record
from qbjax.xla.batching import room_for, row_at, side_by_side, write_points
from qbjax.xla.walls import materialize

_FEWEST_LANES = 32
_POINTS_PER_LANE_BLOCK = 2**20


@dataclass(frozen=True)
class Stepping:
    """How time is run through. It changes the speed and the rounding, and never the draws."""

    lane_blocks: int | None
    """Blocks in each lane, or None to take one step after another."""
    has_burn_in: bool = False
    burns_in_lanes: bool = False


def choose_stepping(system: SystemAdapter, n: int) -> Stepping:
    def suits_lanes(steps: int) -> bool:
        return system.is_affine and steps >= _FEWEST_LANES * BLOCK

    lane_blocks = 1 + n // _POINTS_PER_LANE_BLOCK if suits_lanes(n) else None
    return Stepping(lane_blocks, system.burn_in > 0, suits_lanes(system.burn_in))


def simulate(
    system: SteppedSystem,
    keys: Array,
    n: int,
    stepping: Stepping,
    *,
    keep_states: bool = False,
    spent: Record | None = None,
) -> Record:
    """A record for each key, on a leading axis. Without lanes they run on to the end of a block: see `trimmed`.

    `spent` is an earlier result, whose memory may be written over.
    """
    states, noise_keys = side_by_side(system.start, keys)
    if stepping.has_burn_in:
        states = _burn_in(system, states, noise_keys, stepping.burns_in_lanes)
    if stepping.lane_blocks:
        run = partial(record_in_lanes, system, n=n, lane_blocks=stepping.lane_blocks, keep_states=keep_states)
        return side_by_side(run, states, noise_keys, spent)  # type: ignore[no-any-return]

    step = jax.vmap(partial(system.step, keep_state=keep_states))

    def points_last(leaf: Array) -> Array:
        # Flat, it must really be transposed here, in the cache, and not on its way into the whole record.
        moved = jnp.moveaxis(leaf, 0, -1)
        return materialize(moved.ravel()).reshape(moved.shape)

    @jax.jit  # so that finding its shapes and running it share one trace
    def run_block(states: PyTree, index: Array) -> tuple[PyTree, Record]:
        noise = _block_of_each(system, noise_keys, index)
        states, points = lax.scan(lambda states, noise: materialize(step(states, noise)), states, noise)
        return states, Record(*jax.tree.map(points_last, points))

    def add_block(index: Array, carry: tuple[PyTree, Record]) -> tuple[PyTree, Record]:
        states, block = run_block(carry[0], index)
        return states, write_points(carry[1], block, index * BLOCK)

    blocks = -(-n // BLOCK)
    empty = spent or room_for(jax.eval_shape(run_block, states, 0)[1], blocks * BLOCK)
    return lax.fori_loop(0, blocks, add_block, (states, empty))[1]  # type: ignore[no-any-return]


def trimmed(records: Record, n: int) -> Record:
    return jax.tree.map(lambda leaf: leaf[..., :n], records)  # type: ignore[no-any-return]


def _burn_in(system: SteppedSystem, states: PyTree, noise_keys: Array, in_lanes: bool) -> PyTree:
    """The states at time 0. The length is traced, since it follows from a linear system's coefficients."""
    spans = system.burn_in // (_FEWEST_LANES * BLOCK) if in_lanes else 0
    step: Callable[..., PyTree] = jax.vmap(lambda state, noise: system.step(state, noise)[0])

    def run_block(index: Array, states: PyTree) -> PyTree:
        noise, first = _block_of_each(system, noise_keys, index), jnp.maximum(-system.burn_in - index * BLOCK, 0)
        return lax.fori_loop(first, BLOCK, lambda t, states: materialize(step(states, row_at(noise, t))), states)

    def run_span(index: Array, states: PyTree) -> PyTree:
        skip = partial(skip_in_lanes, system, first_block=index * _FEWEST_LANES, blocks=_FEWEST_LANES)
        return side_by_side(skip, states, noise_keys)

    states = lax.fori_loop(-system.burn_in // BLOCK, -spans * _FEWEST_LANES, run_block, states)
    return lax.fori_loop(-spans, 0, run_span, states) if in_lanes else states


def _block_of_each(system: SteppedSystem, noise_keys: Array, index: Array) -> PyTree:
    """Of shape (steps, trials, …)."""
    return materialize(jax.vmap(system.block, (0, None), 1)(noise_keys, index))
