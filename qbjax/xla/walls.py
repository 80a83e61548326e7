"""Steering XLA's fusion. On NumPy arrays these do the plain thing, and JAX is not imported."""

from collections.abc import Callable

import numpy as np

from qbjax.arrays import Array, PyTree, namespace


def materialize(values: PyTree) -> PyTree:
    """Have XLA compute these once. Left alone, it recomputes a cheap value inside every loop that reads it."""
    if namespace(*(values if isinstance(values, tuple | list) else [values])) is np:
        return values
    from jax import lax

    return lax.optimization_barrier(values)


def total(*columns: Array, term: Callable[..., Array] = lambda values: values) -> Array:
    """`term(*columns).sum(-1)`, for columns that hold the points on their last axis.

    XLA's CPU reduction is not vectorised, so JAX first adds eight stretches elementwise, in the loop that
    computes the term. That also makes it a blocked sum, which float32 needs.
    """
    points = columns[0].shape[-1]
    length = points // 8
    if namespace(*columns) is np or length < 32:
        return term(*columns).sum(-1)

    def stretch(start: int, stop: int) -> Array:
        return term(*(column[..., start:stop] for column in columns))

    folded = materialize(sum(stretch(start, start + length) for start in range(0, 8 * length, length)))
    most = total(folded) if length > 2**11 else folded.sum(-1)
    return most + stretch(8 * length, points).sum(-1) if points % 8 else most


def as_among_many(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The function for one item, compiled as it is for a batch between walls, and so with the same rounding.

    Fused otherwise, XLA may merge other products into their sums, and a chaotic system magnifies that last bit.
    """
    import jax

    def on_one(*arguments: PyTree) -> PyTree:
        batch = jax.vmap(function)(*jax.tree.map(lambda leaf: leaf[None], arguments))
        return jax.tree.map(lambda leaf: leaf[0], materialize(batch))

    return on_one
