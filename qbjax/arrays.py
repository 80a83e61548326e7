"""What lets one formula run in NumPy float64 and under `jax.jit`. JAX is imported only if it is in use."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a plain number."""

PyTree: TypeAlias = Any
State = TypeVar("State", bound=tuple[Array, ...])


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


def repeat(times: int, advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` so many times to a tuple of arrays. JAX compiles it once, as a loop."""
    if namespace(*state) is not np:
        from jax import lax

        return cast(State, lax.fori_loop(0, times, lambda _, state: advance(state), state))
    for _ in range(times):
        state = advance(state)
    return state
