"""Helpers for pytrees of arrays, such as a model's parameters, a simulator's state or its noise."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree, namespace


def is_float(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def without_keys(tree: PyTree) -> PyTree:
    """Replace each PRNG key by its raw words, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def float_leaves(params: PyTree) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(params) if is_float(leaf)]


def map_floats(function: Callable[[Array], Array], params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: function(leaf) if is_float(leaf) else leaf, params)


def count_floats(params: PyTree) -> int:
    return sum(leaf.size for leaf in float_leaves(params))


def map_numbered(function: Callable[..., Array], params: PyTree, *others: PyTree) -> PyTree:
    """Replace each float leaf of `params` by `function(places, leaf, the same leaf of each of others)`.

    `places` has the leaf's shape, and numbers the float parameters from 0: leaf by leaf, and each row by row.
    """
    start = 0

    def mapped(leaf: Array, *other_leaves: Array) -> Array:
        nonlocal start
        if not is_float(leaf):
            return leaf
        start += leaf.size
        return function(np.arange(start - leaf.size, start).reshape(leaf.shape), leaf, *other_leaves)

    return jax.tree.map(mapped, params, *others)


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
