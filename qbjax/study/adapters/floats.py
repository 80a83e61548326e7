"""An object, split into the floats that feed a program and the structure that shapes it."""

import copy
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from qbjax.arrays import Array
from qbjax.xla.sampler import stock_key


def floats_of(thing: Any) -> list[Array]:
    """Its attributes that are floats or arrays of floats, at any depth of pytrees."""
    return [np.asarray(leaf, float) for leaf in _flatten(thing)[0] if _is_float(leaf)]


def with_floats(thing: Any, floats: list[Array]) -> Any:
    """A copy that holds these, which may be traced, in place of its own."""
    if not floats:
        return thing
    leaves, layout = _flatten(thing)
    supply, twin = iter(floats), copy.copy(thing)
    vars(twin).update(jax.tree.unflatten(layout, [next(supply) if _is_float(leaf) else leaf for leaf in leaves]))
    return twin


def in_float32(thing: Any) -> Any:
    """A copy whose traced floats are narrowed, for code that runs in float32 within a float64 program."""
    floats = [leaf for leaf in _flatten(thing)[0] if _is_float(leaf)]
    if not any(isinstance(leaf, jax.Array) and leaf.dtype == float for leaf in floats):
        return thing
    return with_floats(thing, [leaf.astype(np.float32) if isinstance(leaf, jax.Array) else leaf for leaf in floats])


def structure(thing: Any) -> tuple[Any, ...]:
    """Equal for objects that differ in their floats alone. For a user's object, it holds only while that lives."""
    leaves, layout = _flatten(thing, "burn_in" if is_built_in(thing) else None)  # programs take that as an argument
    marks = tuple(np.shape(leaf) if _is_float(leaf) else _by_value(leaf) for leaf in leaves)
    return type(thing), layout, marks, None if thing is None or hasattr(thing, "__dict__") else _address(thing)


def is_built_in(thing: Any) -> bool:
    """Whether it holds none of a user's code."""
    if thing is None:
        return True
    return type(thing).__module__.startswith("qbjax.") and not any(map(callable, _flatten(thing)[0]))


def key_for(plugin: Any, key: Array) -> Array:
    """The key as this system or model is to get it: qbjax's own keep the fast kind, and users' get JAX's."""
    return key if plugin.__module__.startswith("qbjax.") else stock_key(key)


def _flatten(thing: Any, without: str | None = None) -> tuple[list[Any], Any]:
    return jax.tree.flatten({name: value for name, value in getattr(thing, "__dict__", {}).items() if name != without})


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return bool(jax.numpy.issubdtype(leaf.dtype, np.floating))
    return isinstance(leaf, float)


def _by_value(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype.str, leaf.tobytes()
    return (type(leaf), leaf) if isinstance(leaf, str | int) else _address(leaf)


def _address(thing: Any) -> Hashable:
    """In a set, which has no lasting name: another process must not take it for a value."""
    return frozenset([id(thing)])
