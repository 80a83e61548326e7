"""Finds the dtypes that a simulator's state must have.

People often start a state at the integer `0` and then step it with floats, but a JAX loop needs one dtype throughout.
"""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.parameters import is_key

FLOAT_INTO_INTEGERS = "scatter inputs have incompatible types: cannot safely cast value from dtype=b?float"
"""A pattern for JAX's warning that `.at[…].set` is writing a float into an array of integers."""


def with_stable_dtypes(start: PyTree, shapes_after: Callable[[PyTree], PyTree]) -> PyTree:
    """Cast a simulator's first state to dtypes that it can keep at every step, with no number truncated.

    Args:
        start: what `initial` returned.
        shapes_after: gives the shapes and dtypes of the state that follows a given one.
    """
    start, next_state = _with_float_arrays(start, shapes_after)
    # The first step sets the types, since a `0` may stand for a flag. A float that is handed down a delay line
    # reaches one more of its entries at each further step.
    state = jax.tree.map(
        lambda old, new: old if _is_inexact(old) > _is_inexact(new) else in_type_of(old, new), start, next_state
    )
    while _dtypes(state) != _dtypes(start):
        start = state
        state = jax.tree.map(_promoted, start, shapes_after(start))
    return state


def integer_arrays_in(state: PyTree) -> list[int]:
    """Return the indices of the leaves that are arrays of integers, and not scalars."""
    leaves = jax.tree.leaves(state)
    return [index for index, leaf in enumerate(leaves) if leaf.ndim and jnp.issubdtype(leaf.dtype, jnp.integer)]


def in_type_of(value: Array, like: Array) -> Array:
    """Cast `value` to the dtype of `like`. PRNG keys stay as they are."""
    return value if is_key(like) else jnp.asarray(value, like.dtype)


def to_float32(values: PyTree) -> PyTree:
    """Cast the float64 leaves of a pytree to float32."""
    return jax.tree.map(lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, values)


def _with_float_arrays(start: PyTree, shapes_after: Callable[[PyTree], PyTree]) -> tuple[PyTree, PyTree]:
    """Cast to floats the integer arrays into which a step writes floats. Returns that state and the next's shapes.

    `state.at[0].set(y)` on an array of integers truncates y, and only a warning shows it.
    """
    leaves, treedef = jax.tree.flatten(start)
    integer_arrays = integer_arrays_in(start)
    if not integer_arrays:
        return start, shapes_after(start)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", FLOAT_INTO_INTEGERS)
        # Try casting no array, then each alone, and only then all, so that an array of indices stays as it is.
        for to_cast in ([], *([index] for index in integer_arrays), integer_arrays):
            cast = [leaf.astype(float) if index in to_cast else leaf for index, leaf in enumerate(leaves)]
            state = jax.tree.unflatten(treedef, cast)
            try:
                return state, shapes_after(state)
            except (FutureWarning, TypeError, IndexError):
                continue
    return start, shapes_after(start)


def _promoted(old: Array, new: Array) -> Array:
    return old if old.dtype == new.dtype else old.astype(jnp.promote_types(old.dtype, new.dtype))


def _is_inexact(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.inexact))


def _dtypes(state: PyTree) -> list[object]:
    return [leaf.dtype for leaf in jax.tree.leaves(state)]


def widened(values: PyTree) -> PyTree:
    """Cast the float32 leaves to the default float: float64 in NumPy, and in JAX the precision of the trace."""
    return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype == jnp.float32 else leaf, values)
