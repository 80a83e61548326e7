"""The tuned engine, held to the plain trial in float64; and the plain trial, held to NumPy."""

import jax
import numpy as np
import pytest
from scipy import stats

import qbjax
from examples.filtered import simulate
from qbjax.bounds import BOUNDS, Bound
from qbjax.study.spec.components import KINDS
from tests.support import Tanh, assert_engine_equals_plain, clipped_loss

# Each system runs against its stationary risk and its path risk. Some run side by side: one for each kind of stepping.
USUAL, SIDE_BY_SIDE = {"bounds": ["kl", "martingale"], "batch": 1}, {"batch": None}
BUILT_IN = {
    "ar1": SIDE_BY_SIDE | {"bounds": list(BOUNDS), "model": {"norm_bound": 0.45}, "kappa": 3},
    "independent": {"bounds": ["iid", "martingale"], "loss": {"kind": "exceedance", "tolerance": 1}},
    "switched-arx": {"model": "switched", "bounds": ["refit", "kl", "holdout", "martingale"], "training": 0.5},
    # Its burn-in is long enough to run in lanes.
    "arx": SIDE_BY_SIDE | {"system": {"coefficients": [0.997, 0.5], "nb": 1, "noise_std": 0.2}, "mixing": "ignore"},
    "nonlinear-ar": SIDE_BY_SIDE | {"model": {"kind": "network", "hidden": 2, "steps": 20}, "quantizer": "float16"},
    "markov": {"system": {"transition": [[0.9, 0.1], [0.3, 0.7]], "values": [-1, 2]}, "model": {"intercept": True}},
    # Its warm-up reaches back over two lanes.
    "var": {"system": {"matrix": (0.8 * stats.ortho_group.rvs(4, 0)).tolist()}, "model": {"intercept": True}},
    "drifting-ar1": SIDE_BY_SIDE | {"system": {"period": 7000}, "bounds": ["slow", "kl", "drift", "martingale"]},
    "state-space": {
        "system": {"A": [[0.5, 0.2], [-0.1, 0.7]], "B": [1, 0.5], "C": [[1, 0], [1, 1], [0, 2]], "process_std": 0.1},
        "loss": {"kind": "truncated", "tolerance": 1},
    },
}


def just_the_mean(losses, terms):
    return losses.mean()


OTHERS = {
    "close calls": {
        "system": Tanh(),
        "n": 40,
        "reference_points": 640,
        "bounds": [just_the_mean, Bound(lambda losses, terms: losses.mean(), target="path")],
    },
    "unclipped": {"system": {"noise": "laplace"}, "loss": "unclipped", "bounds": ["kurtosis"], "batch": 1},
    "function": {"system": simulate, "mixing": "ignore", "bounds": ["fast"]},
    "uniform, student-t": {
        "system": {"noise": "student-t"},
        "event": "uniform",
        "quantizer": {"kind": "fixed", "bits": 2, "range": 1},
        "bounds": ["kl", "martingale"],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS["system"])
def test_the_engine_equals_the_plain_trial_on_each_built_in_system(kind):
    study = USUAL | BUILT_IN[kind]
    assert_engine_equals_plain(study | {"system": {"kind": kind, **study.get("system", {})}})


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_and_elsewhere(name):
    assert_engine_equals_plain(OTHERS[name])


def test_the_plain_trial_is_exact_in_float64():
    trial = qbjax.replay({"n": 1000, "bounds": ["iid"], "system": {"theta": 0.3}}, 2, plain=True)
    x, y = trial.record.to_numpy().T
    np.testing.assert_array_equal(x[1:], y[:-1])
    innovations = y - 0.3 * x
    np.testing.assert_allclose(innovations, innovations.astype(np.float32), atol=1e-14)
    assert trial.fitted.item() == pytest.approx(x @ y / (x @ x), rel=1e-13)
    assert trial.quantized.item() == np.float32(trial.fitted.item())
    empirical = clipped_loss(y, trial.quantized.item() * x).mean()
    upper = empirical + 36 * np.sqrt(np.log(2**32 / 0.05) / 1000)
    assert trial.bounds.loc[0, ["empirical", "upper"]].tolist() == pytest.approx([empirical, upper], rel=1e-13)


def test_a_record_that_is_not_finite_fails_the_plain_trial():
    def broken(rng, n):
        return np.where(np.arange(n) == 1500, np.nan, rng.random(n))[:, None], rng.random(n)

    study = {"n": 2000, "system": broken, "mixing": "ignore", "bounds": ["kl"], "reference_points": 640}
    assert qbjax.replay(study, 0, plain=True).bounds.outcome.tolist() == ["failed"]


@pytest.mark.slow
def test_a_numpy_constant_serves_both_precisions():
    poles = np.array([0.5, -0.2])

    class Constant(Tanh):
        def step(self, state, noise):
            y = (poles * state).sum() + noise
            return y, (state[None], y)

    study = {"n": 200, "system": Constant(), "bounds": ["iid"], "reference_points": 640}
    uppers = [
        qbjax.replay(study | {"n": n}, 0, plain=plain).bounds.upper[0] for n, plain in ((200, 0), (200, 1), (201, 0))
    ]
    assert uppers[1] == pytest.approx(uppers[0], rel=1e-5) and uppers[2] == pytest.approx(uppers[0], rel=0.05)


def test_a_trace_that_the_user_holds_in_float32_does_no_harm_in_float64():
    """JAX remembers the type that it gave a NumPy array for as long as any trace holds it."""
    terms = BOUNDS["martingale"].terms(n=9, bits=4, loss_max=36, delta=0.05)

    def risk_and_bound(weight):
        rounded = qbjax.quantizers.fixed_point(4, 1)(weight)
        risk = qbjax.systems.AR1().risk(lambda x: rounded * x, qbjax.losses.Squared(3))
        return risk, BOUNDS["martingale"](qbjax.bounds.ArrayLosses(risk[None]), terms)

    held = jax.make_jaxpr(risk_and_bound)(0.5)
    with jax.enable_x64(True):
        risk, _ = jax.jit(lambda weight: risk_and_bound(weight))(0.5)
    assert held.out_avals[0].dtype == np.float32 and float(risk) == pytest.approx(0.98354578, rel=3e-6)
