"""Counts what a traced function does, as a measure of its cost that is the same on every machine."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

_ITERATIVE = {"regularized_incomplete_beta", "igamma", "igammac"}
_TRANSCENDENTAL = {"exp", "exp2", "expm1", "log", "log1p", "logistic", "pow", "tanh", "erf", "erf_inv", "sin", "cos"}
_WEIGHTS = (
    dict.fromkeys(_ITERATIVE, 3000)
    | dict.fromkeys(("sort", "top_k", "lgamma"), 100)
    | dict.fromkeys((*_TRANSCENDENTAL, "fft", "cumsum", "cummax", "cummin", "scatter-add", "reduce_window_sum"), 10)
)
"""About how many additions one element of these primitives is worth on a CPU."""
_INDEXING = {"slice", "dynamic_slice", "gather"}
_WHILE_STEPS = 16
"""The steps that a `while` loop is taken to run."""


class Operations(NamedTuple):
    """What a function does in one call."""

    equations: int
    """The length of its jaxpr, which compiling takes time in proportion to."""
    additions: float
    """About how many additions it takes as long as."""
    uses_float32: bool
    uses_iterative_functions: bool
    """Whether it calls the incomplete beta or gamma function, which JAX computes in a limited number of steps."""


def operations_of(function: Callable[..., Any], *inputs: Any) -> Operations:
    """Trace `function(*inputs)`, and count what it does."""
    equations = list(_equations(jax.make_jaxpr(function)(*inputs), 1))
    variables = [variable for equation, _ in equations for variable in (*equation.invars, *equation.outvars)]
    return Operations(
        len(equations),
        sum(repeats * _additions(equation) for equation, repeats in equations),
        any(getattr(variable.aval, "dtype", None) == "float32" for variable in variables),
        any(equation.primitive.name in _ITERATIVE for equation, _ in equations),
    )


def equations_of(traced: Any) -> Iterator[Any]:
    """Yield every equation of a jaxpr, and of those nested in it."""
    for equation in traced.eqns:
        yield equation
        for inner in _nested(equation):
            yield from equations_of(inner)


def calls_back(function: Callable[..., Any], *inputs: Any) -> bool:
    """Return whether the jaxpr of `function(*inputs)` holds a callback to the host."""
    return any(map(has_callback, jax.make_jaxpr(function)(*inputs).eqns))


def has_callback(equation: Any) -> bool:
    """Return whether an equation, or one nested in it, calls back to the host."""
    nested = (inner for jaxpr in _nested(equation) for inner in equations_of(jaxpr))
    return any("callback" in each.primitive.name for each in (equation, *nested))


def _nested(equation: Any) -> list[Any]:
    return [value for value in jax.tree.leaves(list(equation.params.values())) if hasattr(value, "eqns")]


def _equations(traced: Any, repeats: int) -> Iterator[tuple[Any, int]]:
    """Yield each equation that holds no jaxpr of its own, with the number of times that it runs."""
    for equation in traced.eqns:
        nested = _nested(equation)
        steps = {"scan": equation.params.get("length"), "while": _WHILE_STEPS}.get(equation.primitive.name, 1)
        if not nested:
            yield equation, repeats
        for inner in nested:
            yield from _equations(inner, repeats * steps)


def _additions(equation: Any) -> float:
    name = equation.primitive.name
    inputs, outputs = (
        [math.prod(getattr(variable.aval, "shape", ())) for variable in variables]
        for variables in (equation.invars, equation.outvars)
    )
    if name == "dot_general":  # for an (i, k) matrix times a (k, j) one, this is i·j·k
        return math.sqrt(math.prod(inputs + outputs))
    if name == "conv_general_dilated":
        return float(outputs[0] * min(inputs))
    sizes = inputs[1:] if name == "dynamic_update_slice" else outputs if name in _INDEXING else inputs + outputs
    return float(_WEIGHTS.get(name, 1) * max(sizes, default=0))
