"""Detects, from its jaxpr, which numbers a function passes on unchanged."""

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

import jax
from jax.extend.core import Literal

from qbjax.arrays import PyTree

Labels = list[object]
"""A label for each entry of an array, in the order of `ravel`."""

_MOVES = (
    *("broadcast_in_dim", "convert_element_type", "copy", "reshape", "slice", "squeeze"),
    *("concatenate", "split", "stack", "unstack"),
)
"""Primitives that keep the numbers of scalars and vectors in order, provided that they keep the dtype and the count."""


def origins(function: Callable[..., PyTree], *inputs: PyTree) -> tuple[Labels, Labels]:
    """Return a label for each number in the inputs, and one for each in `function(*inputs)`, leaf after leaf.

    Two labels are equal only if the jaxpr shows that their entries hold one and the same value.
    """
    traced = jax.make_jaxpr(function)(*inputs)
    given = [_new_labels(aval) for aval in traced.in_avals]
    return list(chain(*given)), list(chain(*_labels_of_results(traced, given)))


def _labels_of_results(traced: Any, given: list[Labels]) -> list[Labels]:
    jaxpr = getattr(traced, "jaxpr", traced)
    known = dict(zip(jaxpr.invars, given, strict=True))

    def labels_of(variable: Any) -> Labels:
        if isinstance(variable, Literal):
            return _new_labels(variable.aval)
        if variable not in known:
            known[variable] = _new_labels(variable.aval)
        return known[variable]

    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if name == "jit":
            results = _labels_of_results(params["jaxpr"], list(map(labels_of, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        elif name in _MOVES and all(aval.ndim <= 1 and aval.dtype == avals[0].dtype for aval in avals):
            moved = [label for variable in equation.invars for label in labels_of(variable)]
            if name == "slice" and avals[0].ndim:
                moved = moved[slice(*params["start_indices"], *params["limit_indices"], *params["strides"] or ())]
            if len(moved) == sum(variable.aval.size for variable in equation.outvars):
                in_turn = iter(moved)
                known.update({variable: list(islice(in_turn, variable.aval.size)) for variable in equation.outvars})
    return list(map(labels_of, jaxpr.outvars))


def _new_labels(aval: Any) -> Labels:
    return [object() for _ in range(aval.size)]
