"""Helpers for a model's parameters, which are any pytree. Its floats are quantized, and its integers are kept."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree, namespace


def is_float(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def float_leaves(params: PyTree) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(params) if is_float(leaf)]


def map_floats(function: Callable[[Array], Array], params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: function(leaf) if is_float(leaf) else leaf, params)


def norm(params: PyTree) -> Array:
    """Return the Euclidean norm of all float parameters together, in NumPy or JAX as the leaves are."""
    return namespace(*jax.tree.leaves(params)).sqrt(sum((leaf**2).sum() for leaf in float_leaves(params)))


def outline(params: PyTree) -> PyTree:
    """Replace each leaf by its shape and dtype."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), params)


def count_of(stack: PyTree) -> int:
    """Return the length of the leading axis of a stacked pytree."""
    return len(jax.tree.leaves(stack)[0])


def entry(stack: PyTree, index: Any) -> PyTree:
    """Index every leaf of a pytree with `index`."""
    return jax.tree.map(lambda leaf: leaf[index], stack)


def stacked(entries: Sequence[PyTree]) -> PyTree:
    """Stack pytrees of one structure on a new leading axis, in NumPy."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *entries)
