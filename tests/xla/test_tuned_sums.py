"""The forms that steer XLA give what plain NumPy does."""

from functools import partial

import jax
import numpy as np
import pytest

from qbjax._xla.barriers import materialize
from qbjax._xla.mode_sums import mode_sums
from qbjax._xla.platform import tracing_for
from qbjax.models.least_squares import assign
from qbjax.study.record import Record


@pytest.mark.parametrize("in_one_loop", [False, True])
@pytest.mark.parametrize(("n", "platform"), [(300, "cpu"), (8192, "cpu"), (9001, "cpu"), (9001, "gpu")])
def test_each_point_counts_once_for_its_best_mode(n, platform, in_one_loop, monkeypatch):
    """Small whole numbers, whose sums float32 holds exactly."""
    monkeypatch.setattr("qbjax._xla.one_kernel.VECTORISES_SUMS", in_one_loop)
    rng = np.random.default_rng(0)
    weights, x, y = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((3, 2), (2, n), n))
    residuals = y - weights @ x
    is_own = abs(residuals).argmin(0) == np.arange(3)[:, None]
    with tracing_for(platform):
        moment, gram, _ = jax.jit(partial(mode_sums, assign=partial(assign, weights), modes=3, with_grams=True))(x, y)
    np.testing.assert_array_equal(gram, np.einsum("mt,it,jt->mij", is_own, x, x))
    np.testing.assert_array_equal(moment, (is_own * residuals) @ x.T)


@pytest.mark.parametrize("in_one_loop", [False, True])
def test_so_does_a_vector_with_more_sums_than_one_loop_takes(in_one_loop, monkeypatch):
    monkeypatch.setattr("qbjax._xla.one_kernel.VECTORISES_SUMS", in_one_loop)
    rng = np.random.default_rng(0)
    weights, x, y = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((4, 2, 4), (4, 9001), (2, 9001)))
    residuals = y - weights @ x
    is_own = (residuals**2).sum(1).argmin(0) == np.arange(4)[:, None]
    sums = partial(mode_sums, assign=partial(assign, weights), modes=4, with_grams=True, with_energies=True)
    moment, gram, energies = jax.jit(sums)(x, y)
    np.testing.assert_array_equal(energies, (y**2).sum(1))
    np.testing.assert_array_equal(gram, np.einsum("mt,it,jt->mij", is_own, x, x))
    np.testing.assert_array_equal(moment, (is_own[:, None] * residuals) @ x.T)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_gradient_passes_through_the_best_modes_residuals(platform):
    rng = np.random.default_rng(0)
    weights, x, y = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((3, 2), (2, 300), 300))
    residuals = y - weights @ x
    is_own = abs(residuals).argmin(0) == np.arange(3)[:, None]
    with tracing_for(platform):
        gradient = jax.jit(jax.grad(lambda weights: (assign(weights, x, y)[1] ** 2).sum()))(weights)
    np.testing.assert_array_equal(gradient, -2 * (is_own * residuals) @ x.T)


@pytest.mark.parametrize("held", [lambda v: v, lambda v: {"state": v}, lambda v: ((v,), None), lambda v: Record(v, v)])
def test_a_wall_stands_around_any_pytree_but_not_around_numpy(held):
    assert "barrier" in str(jax.make_jaxpr(lambda value: materialize(held(value)))(1.0))
    assert materialize(plain := held(np.ones(2))) is plain
