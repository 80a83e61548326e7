"""Evaluates a jaxpr's equation on NumPy scalars, where NumPy gives the same bits as XLA.

JAX would compile a program for each kind of equation, and a solver's clock has some fifty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "add", "ceil", "floor", "nextafter", "sqrt")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"min": np.minimum, "max": np.maximum, "is_finite": np.isfinite},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
}
_PASSING_ON = {"convert_element_type", "copy", "stop_gradient"} | {
    # These are Equinox's. Outside `vmap` they return their operand, or for `select_if_vmap` its first choice.
    *("nonbatchable", "select_if_vmap", "unvmap_all", "unvmap_any", "unvmap_max")
}
_TYPES = {"bool", "float32", "float64", "int32", "int64"}


def evaluated(equation: Any, operands: list[np.generic]) -> np.generic | None:
    """Return the equation's result, or None if it has several, or if NumPy cannot be trusted with it."""
    name, avals = equation.primitive.name, [variable.aval for variable in (*equation.invars, *equation.outvars)]
    is_listed = name in _EXACT or name in _PASSING_ON
    if not is_listed or len(equation.outvars) != 1 or any(str(aval.dtype) not in _TYPES for aval in avals):
        return None
    with np.errstate(all="ignore"):
        exact = _EXACT[name](*operands) if name in _EXACT else operands[name == "select_if_vmap"]
        result: np.generic = exact.astype(avals[-1].dtype)
    # XLA has its own rules for rounding to an integer, and flushes subnormal numbers to zero.
    is_rounded = result.dtype.kind != "f" and result != exact
    return None if is_rounded or any(map(_is_subnormal, (*operands, result))) else result


def _is_subnormal(value: Any) -> bool:
    return bool(value.dtype.kind == "f" and 0 < abs(value) < np.finfo(value.dtype).tiny)
