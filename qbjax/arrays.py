"""Helpers that let one formula run both in NumPy float64 and under `jax.jit`. JAX is imported only if it is in use."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a plain number."""

PyTree: TypeAlias = Any
State = TypeVar("State", bound=tuple[Array, ...])
"""The carry of a loop: a tuple of arrays."""


def namespace(*values: Array) -> Any:
    """Return the array module to compute with: `jax.numpy` if any value is a JAX array, otherwise `numpy`."""
    for value in values:
        if hasattr(value, "__array_namespace__") and value.__array_namespace__() is not np:
            return value.__array_namespace__()
    return np


def repeat(times: Array, advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` to `state` the given number of `times`, and return the last state.

    If the state holds a JAX array, this is a `lax.fori_loop`, so `advance` is compiled once and `times` may be traced.
    """
    if namespace(*state) is not np:
        from jax import lax

        return cast(State, lax.fori_loop(0, times, lambda _, state: advance(state), state))
    for _ in range(times):
        state = advance(state)
    return state


def repeat_while(goes_on: Callable[[State], Array], advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` to `state` for as long as `goes_on(state)` is true. On JAX arrays this is a `lax.while_loop`."""
    if namespace(*state) is not np:
        from jax import lax

        return lax.while_loop(goes_on, advance, state)
    while goes_on(state):
        state = advance(state)
    return state
