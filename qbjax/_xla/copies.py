"""Detects, from its jaxpr, that a function passes a scalar on unchanged."""

from collections.abc import Callable, Hashable

import jax
from jax.extend.core import Literal

from qbjax.arrays import PyTree

_MOVES = {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "reshape", "slice", "squeeze", "stack"}
"""Primitives that leave a single number unchanged, provided that they keep its dtype."""


def origins(function: Callable[..., PyTree], *inputs: PyTree) -> tuple[list[Hashable], list[Hashable]]:
    """Return a label for each leaf of the inputs, and one for each leaf of `function(*inputs)`.

    Two labels are equal only if the jaxpr shows that their leaves hold one and the same value.
    """
    jaxpr = jax.make_jaxpr(function)(*inputs).jaxpr
    source_of: dict[Hashable, Hashable] = {}

    def origin(variable: Hashable) -> Hashable:
        return object() if isinstance(variable, Literal) else source_of.get(variable, variable)

    for equation in jaxpr.eqns:
        avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if (
            equation.primitive.name in _MOVES
            and len(avals) == 2
            and all(aval.size == 1 and aval.dtype == avals[0].dtype for aval in avals)
        ):
            source_of[equation.outvars[0]] = origin(equation.invars[0])
    return list(jaxpr.invars), list(map(origin, jaxpr.outvars))
