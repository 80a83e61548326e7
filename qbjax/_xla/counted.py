"""Evaluates a function of a long vector from its few distinct values and their counts, without building the vector.

The function is traced at the full length, which takes no memory, and its jaxpr is run with that axis cut down to the
distinct values. A sum along the axis is weighted by the counts. This is exact for a function that treats all entries
alike, such as a variance or a range. Any other use of the axis, such as a slice or a sort, raises `NotCountable`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from qbjax._xla.fingerprint import constants_in
from qbjax.arrays import Array

_UNMOVED_BY_REPEATS = (
    {"abs", "add", "ceil", "clamp", "div", "floor", "max", "min", "mul", "neg", "rem", "round", "sign", "sub"}
    | {"erf", "exp", "expm1", "integer_pow", "log", "log1p", "logistic", "pow", "rsqrt", "sqrt", "square", "tanh"}
    | {"and", "eq", "ge", "gt", "is_finite", "le", "lt", "ne", "not", "or", "select_n"}
    | {"convert_element_type", "copy", "squeeze", "stop_gradient", "transpose"}
    | {"reduce_and", "reduce_max", "reduce_min", "reduce_or"}
)
"""Primitives that act on each entry alone, or whose result is the same however often an entry is repeated."""
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
"""For each primitive that only calls a jaxpr, the parameter which holds that."""


class NotCountable(TypeError):
    """The function's result may depend on more than how often each value occurs."""


def on_counts(function: Callable[[Array], Array], values: Array, counts: Array, length: int) -> Array:
    """Return `function(jnp.repeat(values, counts))`, where the counts add up to `length`.

    A value whose count is 0 must equal one that does occur, or it would show in a maximum.

    >>> float(on_counts(jnp.var, jnp.array([0.0, 2.0]), jnp.array([5e8, 5e8]), 10**9))
    1.0
    """

    def weighted(array: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
        """Multiply by the counts along those of `axes` that are long in the traced `shape`."""
        for axis in axes:
            if shape[axis] == length:
                array = array * lax.broadcast_in_dim(counts.astype(array.dtype), array.shape, (axis,))
        return array

    def apply(equation: Any, inputs: list[Array]) -> list[Array]:
        name, params = equation.primitive.name, dict(equation.params)
        shapes = [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars)]
        if name in _CALLS:
            return run(params[_CALLS[name]], inputs)
        if any(length in shape for shape in shapes) and name not in _UNMOVED_BY_REPEATS:
            if name == "broadcast_in_dim":
                params["shape"] = tuple(len(values) if size == length else size for size in params["shape"])
            elif name in ("reduce_sum", "dot_general"):
                summed = params["axes"] if name == "reduce_sum" else params["dimension_numbers"][0][0]
                inputs[0] = weighted(inputs[0], shapes[0], summed)
            else:
                raise NotCountable(f"it applies `{name}` to the whole array")
        results = equation.primitive.bind(*inputs, **params)
        return results if equation.primitive.multiple_results else [results]

    def run(traced: Any, inputs: list[Array]) -> list[Array]:
        jaxpr = getattr(traced, "jaxpr", traced)
        known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*traced.consts, *inputs), strict=True))

        def read(variable: Any) -> Array:
            return variable.val if isinstance(variable, Literal) else known[variable]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    whole = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((length,), values.dtype))
    if any(length in jnp.shape(constant) for constant in constants_in(whole)):
        raise NotCountable("it holds a constant as long as the array")
    (result,) = run(whole, [values])
    return result
