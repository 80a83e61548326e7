"""The objects that a trial is made of, split into what shapes a program and what merely feeds it."""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from qbjax.arrays import Array
from qbjax.losses import Loss
from qbjax.quantizers import Quantizer
from qbjax.study.adapters.function import FunctionSystem


class Parts(NamedTuple):
    """Their float attributes are a program's arguments, so a sweep over one compiles nothing."""

    system: Any
    model: Any
    quantizer: Quantizer
    loss: Loss

    def numbers(self) -> list[list[Array]]:
        """For each part, its floats and arrays of floats."""
        return [[np.asarray(leaf, np.float32) for leaf in _flatten(part)[0] if _is_number(leaf)] for part in self]

    def with_numbers(self, numbers: list[list[Array]], *, plugins_too: bool = True) -> "Parts":
        """Copies that hold these numbers, which may be traced, in place of their own."""
        pairs = zip(self, numbers, strict=True)
        return Parts._make(
            _replaced(part, own) if own and (plugins_too or is_built_in(part)) else part for part, own in pairs
        )

    def structure(self, *, plugin_numbers: bool = False) -> tuple[Hashable, ...]:
        """Equal for parts that give the same program. With `plugin_numbers`, users' floats count too."""

        def of(part: Any) -> Any:
            leaves, layout = _flatten(part)
            is_traced = is_built_in(part) or not plugin_numbers
            marks = (np.shape(leaf) if is_traced and _is_number(leaf) else _by_value(leaf) for leaf in leaves)
            return type(part), layout, tuple(marks), None if hasattr(part, "__dict__") else _by_value(part)

        return tuple(map(of, self))


def is_built_in(thing: Any) -> bool:
    """Whether a part holds none of a user's code."""
    if thing is None:
        return True
    if not type(thing).__module__.startswith("qbjax.") or isinstance(thing, FunctionSystem):
        return False
    return not any(callable(leaf) for leaf in _flatten(thing)[0])


def _flatten(part: Any) -> tuple[list[Any], Any]:
    # A function system runs on the host: nothing of it enters a program.
    return jax.tree.flatten({} if isinstance(part, FunctionSystem) else dict(getattr(part, "__dict__", {})))


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return bool(jax.numpy.issubdtype(leaf.dtype, np.floating))
    return isinstance(leaf, float)


def _by_value(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype.str, leaf.tobytes()
    return (type(leaf), leaf) if isinstance(leaf, str | int | float) else id(leaf)


def _replaced(part: Any, numbers: list[Array]) -> Any:
    leaves, layout = _flatten(part)
    supply, twin = iter(numbers), copy.copy(part)
    vars(twin).update(jax.tree.unflatten(layout, [next(supply) if _is_number(leaf) else leaf for leaf in leaves]))
    return twin
