from itertools import permutations

import jax
import numpy as np
import optax
import pytest

import qbjax
from qbjax.models import Linear, Switched
from qbjax.models.switched import reseed_empty_modes
from qbjax.systems.switched import PAPER_MODES


def mode_error(weights, truth):
    """The largest relative error of a mode, under the best matching."""
    errors = [
        np.linalg.norm(weights[..., list(order), :] - truth, axis=-1) / np.linalg.norm(truth, axis=-1)
        for order in permutations(range(len(truth)))
    ]
    return np.max(errors, -1).min(0)


@pytest.mark.parametrize(("d", "intercept"), [(1, False), (3, True), (12, False)])
def test_least_squares_equals_lstsq_in_any_units(d, intercept):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((9001, d)) * np.geomspace(1e-3, 1e3, d)
    y = (x / x.std(0)).sum(1) + 2 + rng.standard_normal(len(x))
    expected = np.linalg.lstsq(np.c_[x, np.ones(len(x))] if intercept else x, y)[0]
    model = Linear(intercept=intercept)
    np.testing.assert_allclose(model.fit(None, x, y)[0], expected, rtol=1e-9)
    np.testing.assert_allclose(jax.jit(model.fit)(None, x, y)[0], expected, rtol=1e-4)


def test_a_repeated_or_empty_regressor_is_harmless():
    x = np.random.default_rng(0).standard_normal((500, 1)) * [1, 1, 0]
    np.testing.assert_allclose(jax.jit(Linear().fit)(None, x, 4 * x[:, 0])[0], [2, 2, 0], atol=1e-4)


@pytest.mark.long
def test_the_papers_modes_are_found_in_995_of_1000_trials():
    """If the fit misses under once in 1,000 trials, six misses come less than once in 1,000 seeds."""
    study = {
        "n": 80_000,
        "trials": 1000,
        "system": "switched-arx",
        "model": "switched",
        "mixing": "ignore",
        "bounds": ["fast"],
    }
    weights = qbjax.run(study).trials().filter(like="parameter.").to_numpy().reshape(-1, 3, 4)
    assert (mode_error(weights, np.array(PAPER_MODES)) < 0.05).sum() >= 995


@pytest.mark.slow
def test_another_optimizer_ends_at_exact_least_squares():
    rng, truth = np.random.default_rng(0), np.array([[300.0, 1.0], [-200.0, 2.0]])
    x = rng.standard_normal((5000, 2)) * [1, 100]
    y = (truth[rng.integers(2, size=len(x))] * x).sum(1) + 10 * rng.standard_normal(len(x))
    weights = np.asarray(
        jax.jit(Switched(modes=2, optimizer=optax.sgd(0.3, momentum=0.5)).fit)(jax.random.key(0), x, y)
    )
    assert mode_error(weights, truth) < 0.01
    owner = abs(y - weights @ x.T).argmin(0)
    np.testing.assert_allclose(weights, [np.linalg.lstsq(x[owner == j], y[owner == j])[0] for j in (0, 1)], rtol=2e-4)


@pytest.mark.slow
def test_the_users_optimizer_is_the_one_that_runs():
    poisoned = Switched(optimizer=optax.scale(np.nan))
    x = np.random.default_rng(0).standard_normal((100, 2))
    assert np.isnan(jax.jit(poisoned.fit)(jax.random.key(0), x, x[:, 0])).any()


@pytest.mark.slow
@pytest.mark.optimised
def test_a_descent_in_one_kernel_takes_numpys_arrays_and_a_state_that_never_changes():
    rng, optimizer = np.random.default_rng(0), optax.inject_hyperparams(optax.adam)(0.15)
    x = rng.standard_normal((300, 2), np.float32)
    y = rng.choice(np.float32([-1, 1]), len(x)) * x.sum(1)
    weights = Switched(modes=2, optimizer=optimizer).fit(jax.random.key(0), x, y)
    assert mode_error(np.asarray(weights), np.array([[1, 1], [-1, -1]])) < 1e-5


def test_an_empty_mode_moves_to_the_worst_point():
    x, y = jax.numpy.array([[1.0, 2.0, 2.0]]), jax.numpy.array([1.0, 2.0, 10.0])
    np.testing.assert_allclose(reseed_empty_modes(jax.numpy.array([[1.0], [-99.0]]), x, y)[0], [[1], [5]])


@pytest.mark.long
def test_a_network_learns_the_nonlinearity_and_pays_for_every_weight():
    study = {
        "n": 4000,
        "trials": 8,
        "bounds": ["fast"],
        "system": {"kind": "nonlinear-ar", "gain": 1.5, "noise_std": 0.7},
        "quantizer": "float16",
    }
    (row,) = qbjax.run(study | {"model": {"kind": "network", "hidden": 4}}).rows()
    assert row["total_bits"] == 16 * 13
    assert row["mean_risk"] < 0.51  # the noise alone gives 0.49, and the best line 0.55


@pytest.mark.long
def test_64_restarts_find_eight_modes_in_36_of_40_records():
    fit, found = jax.jit(Switched(modes=8, restarts=64).fit), 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        truth, x = rng.standard_normal((8, 4)), rng.standard_normal((3000, 4))
        y = (truth[rng.integers(8, size=3000)] * x).sum(1) + 0.05 * rng.standard_normal(3000)
        both = np.array([fit(jax.random.key(seed), x, y), truth])
        fitted, true = ((y - both @ x.T) ** 2).min(1).mean(1)
        found += fitted < 1.02 * true
    assert found >= 36
