"""Folding constants changes no result, and leaves out no callback that could be reached."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from qbjax._xla.folding import Folder
from qbjax._xla.operations import calls_back
from qbjax._xla.scalars import _EXACT, evaluated


def checked(value, is_wrong):
    """Return −1 from the host if `is_wrong`, as a check would raise there."""
    return lax.cond(is_wrong, lambda: jax.pure_callback(lambda: np.float32(-1), value), lambda: value)


def solver(rate, end, x):
    """Steps of 0.25 up to `end`, of which there may be 8 at most."""

    def step(carry):
        return carry[0] + 0.25, carry[1] * rate + carry[0]

    def is_before_end(carry):
        return (carry[0] < end) & (carry[0] < 2)

    time, x = lax.while_loop(is_before_end, step, (jnp.zeros(()), x))
    return checked(x, time < end)


def adaptive(rate, end, x):
    time = lax.while_loop(lambda time: time < end, lambda time: time + x, jnp.zeros(()))
    return checked(rate * time, time > 5)


def endless(rate, end, x):
    count = lax.while_loop(lambda count: count < 1e6 * end, lambda count: count + 1, jnp.zeros(()))
    return checked(x + count, count < 0)


def folded(function, *arguments):
    """Return the result with the first two arguments known, whether a callback is left, and what decided."""
    folder = Folder()
    call = jax.jit(lambda *inputs: folder.call(function, inputs, dict(enumerate(arguments[:2]))))
    return float(call(*arguments)), calls_back(call, *arguments), folder.deciding


def test_a_check_that_cannot_fail_is_left_out_and_only_the_times_decided_it():
    assert folded(solver, 2.0, 0.75, 1.0) == (((1 * 2 + 0) * 2 + 0.25) * 2 + 0.5, False, [{1}])


def test_one_that_must_fail_still_does():
    assert folded(solver, 2.0, 3.0, 1.0)[:2] == (-1, True)


@pytest.mark.parametrize(("x", "expected"), [(0.5, 2), (6.0, -1)])
def test_one_that_depends_on_the_state_stays(x, expected):
    assert folded(adaptive, 2.0, 1.0, x) == (expected, True, [])


def test_so_does_one_after_a_loop_that_is_too_long_to_follow():
    assert folded(endless, 2.0, 1.0, 1.0) == (1e6 + 1, True, [])


def test_a_rule_for_derivatives_is_kept():
    rounded = jax.custom_jvp(lambda x: jnp.round(x))
    rounded.defjvp(lambda values, tangents: (rounded(*values), *tangents))
    assert jax.grad(lambda x: Folder().call(lambda gain, x: gain * rounded(x), (3.0, x), {0: 3.0}))(0.4) == 3


@pytest.mark.slow
def test_numpy_gives_xlas_value_or_none():
    floats = np.float32([0, 1e-40, 1.2e-38, 0.1, -2.5, 3, 3e38, np.inf, np.nan])
    integers = np.int32([0, -7, 2, 6, 2**31 - 1])
    names = {"and": "bitwise_and", "or": "bitwise_or", "not": "bitwise_not"}
    functions = [(getattr(lax, names.get(name, name)), function.nin) for name, function in _EXACT.items()]
    functions += [(lambda value, to=to: value.astype(to), 1) for to in (bool, np.int32, np.float32)]
    compared = set()
    for (function, count), values in product(functions, (floats, integers)):
        cases = list(product(values, repeat=count))
        try:
            (equation,) = jax.make_jaxpr(function)(*cases[0]).eqns
        except (TypeError, ValueError):  # it is not for this type
            continue
        for operands, expected in zip(cases, np.asarray(jax.jit(function)(*np.transpose(cases))), strict=True):
            if (value := evaluated(equation, list(operands))) is not None:
                np.testing.assert_array_equal(value, expected, f"{equation.primitive} of {operands}", strict=True)
                compared.add(equation.primitive.name)
    assert compared == {*_EXACT, "convert_element_type"}
