"""Running a system's `step` over given noise: one step after another, or parallel in time if it is affine."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from qbjax.arrays import Array, PyTree
from qbjax.interfaces import System
from qbjax.study.record import Record
from qbjax.xla.batching import room_for, write_points
from qbjax.xla.walls import materialize


def step_through(system: System, states: PyTree, noise: PyTree, keep_states: bool = False) -> tuple[PyTree, Record]:
    """The last states and the records of trajectories side by side, from noise of shape (trajectories, steps, …)."""

    def points_last(leaf: Array) -> Array:
        # Flat, it must really be transposed here, in the cache, and not on its way into the whole record.
        moved = jnp.moveaxis(leaf, 0, -1)
        return materialize(moved.ravel()).reshape(moved.shape)

    by_step = materialize(jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), materialize(noise)))
    step = jax.vmap(partial(_step, system, keep_states))
    final, outputs = lax.scan(lambda states, noise: materialize(step(states, noise)), states, by_step)
    return final, Record(*jax.tree.map(points_last, outputs))


def step_in_lanes(
    system: System, state: PyTree, noise: PyTree, n: int, lanes: int, keep_states: bool = False
) -> tuple[PyTree, Record]:
    """One trajectory of an affine system, from ⌈n/lanes⌉ · lanes steps of noise in the order of a `Record`.

    A lane's last state is an affine function of its first. One pass finds those functions side by
    side; chaining them gives every lane's true first state; a second pass runs from there.
    """
    noise = materialize(jax.tree.map(lambda leaf: leaf.reshape(-1, lanes, *leaf.shape[1:]), noise))
    steps = -(-n // lanes)
    start, unravel = ravel_pytree(state)
    to_states = jax.vmap(unravel, 1)
    to_vectors: Callable[[PyTree], Array] = jax.vmap(lambda state: ravel_pytree(state)[0], out_axes=1)
    step = jax.vmap(partial(_step, system, keep_states), out_axes=(0, -1))

    def row(index: Array) -> PyTree:
        take = partial(lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False)
        return jax.tree.map(take, noise)

    def last_states(firsts: Array) -> Array:
        shorter = lax.fori_loop(0, steps - 1, lambda t, states: step(states, row(t))[0], to_states(firsts))
        is_longer = jnp.arange(lanes) < n - (steps - 1) * lanes
        return jnp.where(is_longer, to_vectors(step(shorter, row(steps - 1))[0]), to_vectors(shorter))

    def along(direction: Array) -> tuple[Array, Array]:
        origin = jnp.zeros((len(start), lanes), start.dtype)
        return jax.jvp(last_states, (origin,), (origin + direction[:, None],))

    offsets, columns = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(start), dtype=start.dtype))
    lasts = _chain(columns, offsets, start)
    firsts = to_states(jnp.concatenate([start[:, None], lasts[:, :-1]], 1))

    def advance(t: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        states, outputs = step(carry[0], row(t))
        return states, write_points(carry[1], outputs, t * lanes)

    empty = room_for(jax.eval_shape(step, firsts, row(0))[1], steps * lanes)
    stored = lax.fori_loop(0, steps, advance, (firsts, empty))[1]
    x, y, states = jax.tree.map(lambda leaf: leaf[..., :n], stored)
    return unravel(lasts[:, -1]), Record(x, y, states, lanes)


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
        before = materialize([lax.dynamic_slice_in_dim(part, lanes - (1 << round_), lanes, -1) for part in doubled])
        return times(maps[0], before[0]), times(maps[0], before[1]) + maps[1]

    offsets = offsets.at[:, :1].add(times(columns[..., :1], start[:, None]))
    return lax.fori_loop(0, (lanes - 1).bit_length(), double, (columns.at[..., 0].set(0), offsets))[1]


def _step(system: System, keep_states: bool, state: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
    following, (x, y) = system.step(state, noise)
    return following, (jnp.asarray(x, jnp.float32), jnp.asarray(y, jnp.float32), state if keep_states else None)
