"""One kernel gives what separate ones do, and is never asked to hold what would abort the process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.one_kernel import _SUPPORTED, fits_one_kernel, in_one_kernel
from qbjax._xla.operations import equations_of
from qbjax._xla.platform import tracing_for
from qbjax._xla.settings import compiled
from qbjax.models import Linear


def of_everything(x):
    smooth = jnp.abs, jnp.cos, lax.erf, jnp.exp, jnp.expm1, jnp.log, jnp.log1p, lax.logistic, lax.rsqrt, jnp.sin
    others = jnp.sqrt, lax.square, jnp.tanh, jnp.ceil, jnp.floor, jnp.round, jnp.sign, jnp.negative, jax.nn.relu
    rows = [function(x) for function in (*smooth, *others, jnp.copy, lax.stop_gradient)]
    rows += [
        jnp.ones_like(x),
        x[(9 * x).astype(int)],
        x**3,
        x**x,
        x % 0.3,
        lax.clamp(0.2, x, 0.7),
        jnp.minimum(x, 0.5) / x - jnp.arange(len(x)),
    ]
    flags = ((x >= 0.2) & (x <= 0.9)) ^ ~((x > 0.5) | (x < 0.1) | (x == 1) | jnp.isfinite(x) | (x != x))
    table = jnp.stack([*rows, jnp.where(flags, x, x.view(f"int{8 * x.itemsize}").astype(x.dtype))]).T.reshape(-1)
    head, tail = jnp.split(materialize(table), 2)
    table = jnp.concatenate([tail, lax.dynamic_update_slice(head, lax.dynamic_slice(x, (3,), (4,)), (flags.sum(),))])
    looped = lax.while_loop(
        lambda value: value < 9, lambda value: 2 * value, lax.scan(lambda a, b: (a + b, b), 0.0, x)[0]
    )
    return table, jnp.stack([looped, x.max(), x.min(), flags.any(), flags.all(), x[0], *x[:2]])


@pytest.mark.parametrize("is_float64", [False, True])
def test_every_supported_primitive_gives_what_it_gives_alone(is_float64):
    with jax.enable_x64(is_float64):
        x = jnp.linspace(0.05, 1.0, 200)
        lowered = jax.jit(lambda x: in_one_kernel(lambda: of_everything(x))).lower(x)
        assert 'xla_cpu_small_call = "true"' in lowered.as_text()
        for together, apart in zip(compiled(lowered, jax.devices()[0])(x), jax.jit(of_everything)(x), strict=True):
            np.testing.assert_allclose(together, apart, rtol=1e-6, atol=1e-7)
        used = {equation.primitive.name for equation in equations_of(jax.make_jaxpr(of_everything)(x))}
    assert _SUPPORTED - used <= {"custom_vmap_call", "reduce", "stack", "unstack"}  # the engine's tests use those


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        jnp.cumsum,
        lambda x: x.at[jnp.array([0, 0])].add(1.0),
        lambda x: x @ x,
        lambda x: lax.fori_loop(0, 2, lambda _, x: lax.optimization_barrier(x), x),
        lambda x: x.astype(jnp.bfloat16).astype(float),
    ],
)
def test_anything_else_is_compiled_as_usual(function):
    x = jnp.array([3.0, 1.0, 2.0])
    together = jax.jit(lambda x: in_one_kernel(lambda: function(x)))
    assert not fits_one_kernel(function, x) and "small_call" not in together.lower(x).as_text()
    np.testing.assert_array_equal(together(x), jax.jit(function)(x))


@pytest.mark.parametrize("transform", [lambda function: function, jax.vmap], ids=["alone", "under vmap"])
def test_inputs_that_xla_finds_no_use_for_do_no_harm(transform):
    def function(x, other):
        def double(_, x):
            return jnp.concatenate([2 * x, other])[:4] + 1

        return in_one_kernel(lambda: lax.fori_loop(0, 3, double, x))

    x = jnp.ones((4, 4))
    lowered = jax.jit(transform(function)).lower(x, x)
    assert 'xla_cpu_small_call = "true"' in lowered.as_text()
    assert (compiled(lowered, jax.devices()[0])(x, x) == 15).all() and (transform(function)(x, x) == 15).all()


def test_a_fit_in_one_kernel_can_be_differentiated():
    x, y = np.array([[1.0], [2.0]], np.float32), jnp.array([1.0, 1.0])
    slope_along_y = jax.jit(jax.grad(lambda y: Linear().fit(None, jnp.asarray(x), y).sum()))(y)
    np.testing.assert_allclose(slope_along_y, [0.2, 0.4], rtol=1e-6)


def test_an_accelerator_gets_no_mark():
    with tracing_for("gpu"):
        assert "small_call" not in jax.jit(lambda x: in_one_kernel(lambda: jnp.sin(x))).lower(1.0).as_text()
