"""Finds the first state of every lane (see lanes.py) for an affine system, however slowly it forgets its start.

A lane's last state is an affine function of its first. One pass finds those functions for all lanes at once, and
composing ("chaining") them gives every lane's first state. With close poles, chaining magnifies rounding without limit,
so the caller checks the result.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from qbjax._xla.barriers import materialize
from qbjax._xla.steps import Step, states_after
from qbjax.arrays import PyTree

_JOIN_TOLERANCE = 2.0**-15
"""How far a chained lane may start from the end of the one before, relative to each state component's largest value."""


def chained_firsts(step: Step, state: PyTree, noise: PyTree) -> PyTree:
    """Return each lane's first state, stacked, from the first lane's `state` and noise of shape (steps, lanes, …)."""
    lanes = jax.tree.leaves(noise)[0].shape[1]
    start, unravel = ravel_pytree(state)
    to_states = jax.vmap(unravel, 1)

    def last_states(firsts: jax.Array) -> jax.Array:
        return _as_columns(states_after(step, to_states(firsts), noise))

    def along(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return each lane's last state from a zero start, and its derivative along `direction`: both (size, lanes)."""
        origin = jnp.zeros((len(start), lanes), start.dtype)
        return jax.jvp(last_states, (origin,), (origin + direction[:, None],))

    offsets, columns = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(start), dtype=start.dtype))
    lasts = _chain(columns, offsets, start)
    return to_states(jnp.concatenate([start[:, None], lasts[:, :-1]], 1))


def chained_slack(lasts: PyTree) -> jax.Array:
    """Return the gap that rounding may leave at a join of chained lanes, for each component of the state."""
    return _JOIN_TOLERANCE * abs(_as_columns(lasts)).max(1)


def _as_columns(states: PyTree) -> jax.Array:
    """Flatten a stack of states into an array of shape (components, lanes)."""
    return jax.vmap(lambda state: ravel_pytree(state)[0], out_axes=1)(states)


def _chain(columns: jax.Array, offsets: jax.Array, start: jax.Array) -> jax.Array:
    """Return every lane's last state, of shape (components, lanes), if the first lane begins at `start`.

    Lane l maps a state s to Σⱼ sⱼ · columns[j, :, l] + offsets[:, l].

    This is a parallel prefix scan. In round r each lane composes its map with the one 2ʳ lanes before, so log₂(lanes)
    rounds are enough.
    """
    lanes = offsets.shape[-1]

    def times(columns: jax.Array, vectors: jax.Array) -> jax.Array:
        return jnp.asarray(sum(column * vectors[..., j : j + 1, :] for j, column in enumerate(columns)))

    def double(round_: jax.Array, maps: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Early lanes wrap around, harmlessly: their maps reach back to the start, so they are constant.
        doubled = materialize([jnp.concatenate([part, part], -1) for part in maps])
        take = partial(lax.dynamic_slice_in_dim, slice_size=lanes, axis=-1, allow_negative_indices=False)
        before = materialize([take(part, lanes - (1 << round_)) for part in doubled])
        return times(maps[0], before[0]), times(maps[0], before[1]) + maps[1]

    # Fold `start` into the first lane's offset. With its columns set to 0 below, that lane's map is a constant.
    offsets = offsets.at[:, :1].add(times(columns[..., :1], start[:, None]))
    return lax.fori_loop(0, (lanes - 1).bit_length(), double, (columns.at[..., 0].set(0), offsets))[1]
