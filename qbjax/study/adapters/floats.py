"""Splits an object into its floats, which a compiled program takes as arguments, and its structure, which is static.

So a system or a model with other float attributes reuses the same program.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from qbjax._xla.sampler import stock_key
from qbjax.arrays import Array


def float_attributes(component: Any) -> list[Any]:
    """Return the object's attributes that are floats or float arrays, at any depth of pytrees. They may be traced."""
    return [leaf for leaf in _flatten(component)[0] if _is_float(leaf)]


def floats_of(component: Any) -> list[np.ndarray]:
    """Return the object's `float_attributes` as float64 arrays."""
    return [np.asarray(leaf, float) for leaf in float_attributes(component)]


def float_bytes(component: Any) -> tuple[bytes, ...]:
    """Return the values of the object's floats as a hashable key."""
    return tuple(array.tobytes() for array in floats_of(component))


def with_floats(component: Any, floats: Sequence[Array]) -> Any:
    """Return a shallow copy of the object that holds `floats`, which may be traced, in place of its `floats_of`."""
    if not floats:
        return component
    leaves, treedef = _flatten(component)
    replacements = iter(floats)
    clone = copy.copy(component)
    vars(clone).update(
        jax.tree.unflatten(treedef, [next(replacements) if _is_float(leaf) else leaf for leaf in leaves])
    )
    return clone


def in_float32(component: Any) -> Any:
    """Return the object with its traced floats cast to float32, for float32 code within a float64 program.

    The object is copied if anything has to be cast.
    """
    floats = float_attributes(component)
    if not any(isinstance(leaf, jax.Array) and leaf.dtype == float for leaf in floats):
        return component
    return with_floats(component, [leaf.astype(np.float32) if isinstance(leaf, jax.Array) else leaf for leaf in floats])


def structure(component: Any) -> tuple[Any, ...]:
    """Return a hashable key that is equal for objects that differ only in the values of their floats.

    The key of a user's object may hold ids, so it is valid only while that object lives.
    """
    # Programs take the burn-in as an argument, so that of a built-in system is no part of its structure.
    leaves, treedef = _flatten(component, "burn_in" if is_built_in(component) else None)
    leaf_keys = tuple(np.shape(leaf) if _is_float(leaf) else _by_value(leaf) for leaf in leaves)
    return (
        type(component),
        treedef,
        leaf_keys,
        None if component is None or hasattr(component, "__dict__") else _address(component),
    )


def is_built_in(component: Any) -> bool:
    """Whether the object holds none of a user's code: it is None, or of a qbjax class with no callable attribute."""
    if component is None:
        return True
    return _is_of_qbjax(component) and not any(map(callable, _flatten(component)[0]))


def key_for(plugin: Any, key: Array) -> Array:
    """Return the kind of PRNG key that this system or model gets: qbjax's fast kind if built in, and else JAX's own."""
    return key if _is_of_qbjax(plugin) else stock_key(key)


def _is_of_qbjax(component: Any) -> bool:
    """Whether the object's class is qbjax's own. A wrapper of another library's simulator counts as a user's."""
    module = type(component).__module__
    return module.startswith("qbjax.") and not module.startswith("qbjax.systems.libraries.")


def _flatten(component: Any, without: str | None = None) -> tuple[list[Any], Any]:
    """Flatten the object's attributes as a pytree, leaving out the one named `without`."""
    return jax.tree.flatten(
        {name: value for name, value in getattr(component, "__dict__", {}).items() if name != without}
    )


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return bool(jax.numpy.issubdtype(leaf.dtype, np.floating))
    return isinstance(leaf, float)


def _by_value(leaf: Any) -> Any:
    """Return a hashable key for a leaf that is not a float: its value if it is simple, and else its id."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype.str, leaf.tobytes()
    return (type(leaf), leaf) if isinstance(leaf, str | int) else _address(leaf)


def _address(component: Any) -> Hashable:
    """Return a key that identifies the object within this process alone.

    The id is wrapped in a set, for which the cache of traces on disk has no stable name. Another process could
    otherwise mistake it for an ordinary integer.
    """
    return frozenset([id(component)])
