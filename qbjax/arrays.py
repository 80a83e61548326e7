"""What lets one formula run in NumPy float64 and under `jax.jit`. JAX is imported only if it is in use."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a plain number."""

PyTree: TypeAlias = Any

CHUNK = 2048
"""Points summed side by side on a CPU: a few accumulators of this length stay in the first cache."""


def namespace(*values: Array) -> Any:
    """`jax.numpy` if any value is a JAX array, otherwise `numpy`."""
    for value in values:
        if hasattr(value, "__array_namespace__") and value.__array_namespace__() is not np:
            return value.__array_namespace__()
    return np


def materialize(values: PyTree) -> PyTree:
    """Have XLA compute these once. Left alone, it recomputes a cheap value inside every loop that reads it."""
    if namespace(*(values if isinstance(values, tuple | list) else [values])) is np:
        return values
    from jax import lax

    return lax.optimization_barrier(values)


def sum_over_points(term: Callable[..., PyTree], *columns: Array, chunk: int = CHUNK) -> PyTree:
    """`term(*columns).sum(-1)` in JAX, for columns that hold the points on their last axis.

    XLA's CPU back end writes `term` to memory before it reduces it. Adding chunk after chunk into a
    short accumulator is several times faster, and is a blocked sum, which float32 needs.
    """
    import jax

    chunks, remainder = divmod(columns[0].shape[-1], chunk)

    def at_once(*columns: Array) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.sum(-1), term(*columns))

    def chunk_by_chunk(*columns: Array) -> PyTree:
        def term_of(index: Array) -> PyTree:
            parts = [
                jax.lax.dynamic_slice_in_dim(column, index * chunk, chunk, -1, allow_negative_indices=False)
                for column in columns
            ]
            return jax.tree.map(_fold_in_four, term(*materialize(parts)))

        def add(index: Array, totals: PyTree) -> PyTree:
            return jax.tree.map(operator.add, totals, term_of(index))

        zeros = jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(term_of, 0))
        totals = jax.tree.map(lambda leaf: leaf.sum(-1), jax.lax.fori_loop(0, chunks, add, zeros))
        if remainder:
            rest = at_once(*(column[..., -remainder:] for column in columns))
            return jax.tree.map(operator.add, totals, rest)
        return totals

    if chunks < 4:
        return at_once(*columns)
    return jax.lax.platform_dependent(*columns, cpu=chunk_by_chunk, default=at_once)


def _fold_in_four(values: Array) -> Array:
    """Add the quarters of the last axis in registers, which saves three trips to the accumulator in four."""
    quarter = values.shape[-1] // 4
    return sum(values[..., start : start + quarter] for start in range(0, 4 * quarter, quarter))
