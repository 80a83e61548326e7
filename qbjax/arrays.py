"""Helpers that let one formula run both in NumPy float64 and under `jax.jit`. JAX is imported only if it is in use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import numpy as np

if TYPE_CHECKING:
    import jax

Array: TypeAlias = Union["jax.Array", np.ndarray]
"""A JAX array, which may be traced, or a NumPy array."""

Numeric: TypeAlias = Array | np.integer | np.floating | float
"""An array or a plain number. A value that is a number on the host and is traced in a program has this type."""

PyTree: TypeAlias = Any
"""Arrays in nested tuples, lists, dicts or dataclasses."""

State = TypeVar("State", bound=tuple[Any, ...])
"""The carry of a loop: a tuple of arrays."""


def namespace(*values: object) -> Any:
    """Return the array module to compute with: `jax.numpy` if any value is a JAX array, otherwise `numpy`."""
    for value in values:
        if hasattr(value, "__array_namespace__") and value.__array_namespace__() is not np:
            return value.__array_namespace__()
    return np


def repeat(times: Numeric, advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` to `state` the given number of `times`, and return the last state.

    If the state holds a JAX array, this is a `lax.fori_loop`, so `advance` is compiled once and `times` may be traced.
    """
    if namespace(*state) is not np:
        from jax import lax

        return lax.fori_loop(0, times, lambda _, state: advance(state), state)
    for _ in range(int(times)):
        state = advance(state)
    return state


def repeat_while(goes_on: Callable[[State], Numeric], advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` to `state` for as long as `goes_on(state)` is true. On JAX arrays this is a `lax.while_loop`."""
    if namespace(*state) is not np:
        from jax import lax

        return lax.while_loop(goes_on, advance, state)
    while goes_on(state):
        state = advance(state)
    return state
