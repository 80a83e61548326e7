"""The types of a simulator's state. People start it at `0`, and carry on with floats."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree

FLOAT_INTO_INTEGERS = "scatter inputs have incompatible types: cannot safely cast value from dtype=b?float"


def in_lasting_types(start: PyTree, shapes_after: Callable[[PyTree], PyTree]) -> PyTree:
    """The start of a simulator, cast so that stepping it cuts no number off.

    Args:
        start: what `initial` returned.
        shapes_after: gives the shapes and types of the state that follows a given one.
    """
    start, following = _with_room_for_floats(start, shapes_after)
    # The first step sets the types, since a `0` may stand for a flag. A float that is handed down a delay line
    # reaches one more of its entries at each further step.
    state = jax.tree.map(
        lambda old, new: old if _is_float(old) > _is_float(new) else in_type_of(old, new), start, following
    )
    while _types(state) != _types(start):
        start, state = state, jax.tree.map(_promoted, state, shapes_after(state))
    return state


def in_type_of(value: Array, like: Array) -> Array:
    """`value` with the dtype of `like`. Keys stay as they are."""
    return value if jnp.issubdtype(like.dtype, jax.dtypes.prng_key) else jnp.asarray(value, like.dtype)


def narrowed(values: PyTree) -> PyTree:
    """With float32 in place of float64."""
    return jax.tree.map(lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, values)


def _with_room_for_floats(start: PyTree, shapes_after: Callable[[PyTree], PyTree]) -> tuple[PyTree, PyTree]:
    """`state.at[0].set(y)` on an array of integers cuts y off, and only a warning tells. Such arrays become floats."""
    leaves, layout = jax.tree.flatten(start)
    arrays = [place for place, leaf in enumerate(leaves) if leaf.ndim and jnp.issubdtype(leaf.dtype, jnp.integer)]
    if not arrays:
        return start, shapes_after(start)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", FLOAT_INTO_INTEGERS)
        # No array, then each alone, so that one which holds indices stays as it is, and at last all of them.
        for chosen in ([], *([place] for place in arrays), arrays):
            cast = [leaf.astype(float) if place in chosen else leaf for place, leaf in enumerate(leaves)]
            state = jax.tree.unflatten(layout, cast)
            try:
                return state, shapes_after(state)
            except (FutureWarning, TypeError, IndexError):
                continue
    return start, shapes_after(start)


def _promoted(old: Array, new: Array) -> Array:
    return old if old.dtype == new.dtype else old.astype(jnp.promote_types(old.dtype, new.dtype))


def _is_float(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.inexact))


def _types(state: PyTree) -> list[object]:
    return [leaf.dtype for leaf in jax.tree.leaves(state)]
