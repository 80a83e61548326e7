"""What lets one formula run in NumPy float64 and under `jax.jit`. JAX is imported only if it is in use."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a plain number."""

PyTree: TypeAlias = Any

CHUNK = 1024
"""Points summed side by side on a CPU: a few accumulators of this length stay in the first cache."""


def namespace(*values: Array) -> Any:
    """`jax.numpy` if any value is a JAX array, otherwise `numpy`."""
    for value in values:
        if hasattr(value, "__array_namespace__") and value.__array_namespace__() is not np:
            return value.__array_namespace__()
    return np


def sum_over_points(term: Callable[..., Array], *columns: Array, chunk: int = CHUNK) -> Array:
    """`term(*columns).sum(-1)`, for columns that hold the points on their last axis.

    XLA's CPU back end writes `term` to memory before it reduces it. Adding chunk after chunk into a
    short accumulator is several times faster, and is a blocked sum, which float32 needs.
    """
    chunks, remainder = divmod(columns[0].shape[-1], chunk)

    def at_once(*columns: Array) -> Array:
        return term(*columns).sum(-1)

    if namespace(*columns) is np or chunks < 4:
        return at_once(*columns)

    from jax import lax

    def chunk_by_chunk(*columns: Array) -> Array:
        def add(index: Array, total: Array) -> Array:
            return total + term(*(lax.dynamic_slice_in_dim(c, index * chunk, chunk, -1) for c in columns))

        total = lax.fori_loop(1, chunks, add, term(*(c[..., :chunk] for c in columns))).sum(-1)
        return total + at_once(*(c[..., -remainder:] for c in columns)) if remainder else total

    return lax.platform_dependent(*columns, cpu=chunk_by_chunk, default=at_once)
