"""An affine system, run in parallel over time.

A lane's last state is an affine function of its first. One pass finds those functions side by side; chaining
them gives every lane's true first state; a second pass runs from there.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.record import Record
from qbjax.xla.batching import room_for, row_at, side_by_side, write_points
from qbjax.xla.walls import materialize

_VECTOR = 16
_UNROLL = 2


def record_in_lanes(
    system: SteppedSystem,
    state: PyTree,
    noise_key: Array,
    spent: Record | None,
    *,
    n: int,
    lane_blocks: int,
    keep_states: bool,
) -> Record:
    steps = lane_blocks * BLOCK
    whole_lanes, last_steps = divmod(n, steps)
    # A few lanes beyond the record's end cost less than rows that do not fill the processor's vectors.
    lanes = min(-(-n // (steps * _VECTOR)) * _VECTOR, 2 * whole_lanes)
    noise = _noise(system, noise_key, 0, lanes, lane_blocks)
    firsts = _joins(system, state, noise)[0]
    step = jax.vmap(partial(system.step, keep_state=keep_states), out_axes=(0, -1))

    def advance(t: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        # The next row is written over whatever lies beyond the record's end.
        states, points = step(carry[0], row_at(noise, t))
        return states, write_points(carry[1], points, t * whole_lanes + jnp.minimum(t, last_steps))

    like = jax.eval_shape(step, firsts, row_at(noise, 0))[1]
    empty = (spent.x, spent.y, spent.states) if spent else room_for(like, n)
    states, stored = lax.fori_loop(0, steps - (lanes > whole_lanes), advance, (firsts, empty))
    if lanes > whole_lanes:  # no row follows the last
        points = jax.tree.map(lambda leaf: leaf[..., :whole_lanes], step(states, row_at(noise, steps - 1))[1])
        stored = materialize(write_points(materialize(stored), materialize(points), n - whole_lanes))
    x, y, states = stored
    return Record(x, y, states, lane_steps=steps)


def skip_in_lanes(system: SteppedSystem, state: PyTree, noise_key: Array, *, first_block: Array, blocks: int) -> PyTree:
    """The state after these blocks."""
    return _joins(system, state, _noise(system, noise_key, first_block, blocks, 1))[1]


def _noise(system: SteppedSystem, noise_key: Array, first_block: Array, lanes: int, lane_blocks: int) -> PyTree:
    """Of shape (steps, lanes, …)."""
    indices = first_block + jnp.arange(lanes * lane_blocks).reshape(lanes, lane_blocks).T
    blocks = side_by_side(jax.vmap(partial(system.block, noise_key), out_axes=1), indices)
    return materialize(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), blocks))


def _joins(system: SteppedSystem, state: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
    """Every lane's first state, and the last lane's last."""
    steps, lanes = jax.tree.leaves(noise)[0].shape[:2]
    start, unravel = ravel_pytree(state)
    to_states = jax.vmap(unravel, 1)
    to_vectors: Callable[[PyTree], Array] = jax.vmap(lambda state: ravel_pytree(state)[0], out_axes=1)
    step: Callable[..., PyTree] = jax.vmap(lambda state, noise: system.step(state, noise)[0])

    def advance(t: Array, states: PyTree) -> PyTree:
        return step(states, row_at(noise, t))

    def last_states(firsts: Array) -> Array:
        # Unrolled, a state of lagged values is shifted less often.
        return to_vectors(lax.fori_loop(0, steps, advance, to_states(firsts), unroll=_UNROLL))

    def along(direction: Array) -> tuple[Array, Array]:
        origin = jnp.zeros((len(start), lanes), start.dtype)
        return jax.jvp(last_states, (origin,), (origin + direction[:, None],))

    offsets, columns = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(start), dtype=start.dtype))
    lasts = _chain(columns, offsets, start)
    return to_states(jnp.concatenate([start[:, None], lasts[:, :-1]], 1)), unravel(lasts[:, -1])


def _chain(columns: Array, offsets: Array, start: Array) -> Array:
    """Every lane's last state, if lane l maps s to Σⱼ sⱼ · columns[j, :, l] + offsets[:, l].

    In round r each lane composes its map with the one 2ʳ lanes before, so log₂(lanes) rounds do.
    """
    lanes = offsets.shape[-1]

    def times(columns: Array, vectors: Array) -> Array:
        return sum(column * vectors[..., j : j + 1, :] for j, column in enumerate(columns))

    def double(round_: Array, maps: tuple[Array, Array]) -> tuple[Array, Array]:
        # Early lanes wrap around, harmlessly: their maps reach back to the start, so they are constant.
        doubled = materialize([jnp.concatenate([part, part], -1) for part in maps])
        take = partial(lax.dynamic_slice_in_dim, slice_size=lanes, axis=-1, allow_negative_indices=False)
        before = materialize([take(part, lanes - (1 << round_)) for part in doubled])
        return times(maps[0], before[0]), times(maps[0], before[1]) + maps[1]

    offsets = offsets.at[:, :1].add(times(columns[..., :1], start[:, None]))
    return lax.fori_loop(0, (lanes - 1).bit_length(), double, (columns.at[..., 0].set(0), offsets))[1]
