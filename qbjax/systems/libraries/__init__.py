"""Simulators made from other libraries' objects. Each library is an optional extra, imported only when it is used."""

import importlib
from typing import Any

import jax

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError


def library(name: str) -> Any:
    """Import an optional library, whose extra has the same name."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"this simulator needs {error.name}; install qbjax with its extra [{name}]") from None


def flat_pair(pair: tuple[PyTree, PyTree], xp: Any) -> tuple[Array, Array]:
    """Flatten the pytrees (x, y) into two vectors of floats in the namespace `xp`. A y of one number is a scalar."""
    parts = [jax.tree.leaves(part) for part in pair] if isinstance(pair, tuple | list) else []
    if len(parts) != 2 or not all(parts):
        raise InputError("pair must return (x, y), each an array or a pytree of arrays")
    x, y = (xp.concatenate([xp.asarray(leaf, float).ravel() for leaf in leaves]) for leaves in parts)
    return x, y[0] if len(y) == 1 else y
