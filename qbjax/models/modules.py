"""Support for Equinox modules as parameters.

Equinox is never imported here: if the user has not imported it, no parameter can be a module.
"""

import sys
from collections.abc import Callable
from typing import Any

import jax

from qbjax.arrays import PyTree

Rebuild = Callable[[PyTree], PyTree]
"""A function that puts a list of arrays back into the parameters that `split` took them from."""


def is_module(value: Any) -> bool:
    """Return whether `value` is an Equinox module, or a class of them."""
    equinox = sys.modules.get("equinox")
    return equinox is not None and issubclass(value if isinstance(value, type) else type(value), equinox.Module)


def split(params: PyTree) -> tuple[PyTree, Rebuild | None]:
    """Separate the arrays of `params` from the functions and settings in its Equinox modules, which JAX cannot trace.

    Returns a list of the arrays and a function that rebuilds the parameters from such a list. If no module holds
    anything but arrays and floats, it returns `params` as they are, and None.
    """
    equinox = sys.modules.get("equinox")
    modules = list(filter(is_module, jax.tree.leaves(params, is_leaf=is_module)))
    if not equinox or all(equinox.is_array(leaf) or isinstance(leaf, float) for leaf in jax.tree.leaves(modules)):
        return params, None
    # The skeleton has `...` in place of each array. It stays a module, and is flattened where it is used, since
    # Equinox's tree definitions do not survive being sent to a cluster.
    skeleton = jax.tree.map(lambda leaf: ... if equinox.is_array(leaf) else leaf, params)

    def rebuild(arrays: PyTree) -> PyTree:
        remaining = iter(arrays)
        return jax.tree.map(lambda leaf: next(remaining) if leaf is ... else leaf, skeleton)

    return list(filter(equinox.is_array, jax.tree.leaves(params))), rebuild
