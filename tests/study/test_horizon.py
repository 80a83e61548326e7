"""Forecasts several steps ahead, against loops in NumPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from examples.filtered import simulate
from qbjax.bounds import BOUNDS, ArrayLosses
from tests.support import Tanh, assert_engine_equals_plain, clipped_loss


class Scrambled(Tanh):
    """Its x is y two steps back, an input, and then the last y."""

    def initial(self, key):
        return jnp.zeros(2)

    def noise(self, key, steps):
        return jax.random.normal(key, (steps, 2))

    def step(self, state, noise):
        y = 0.9 * state[0] - 0.3 * state[1] + 0.5 * noise[0] + 0.3 * noise[1]
        return jnp.stack([y, state[0]]), (jnp.stack([state[1], noise[0], state[0]]), y)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "steps"), [(9001, 4), (300, 2)])
def test_the_losses_and_the_bound_equal_a_loop_and_the_risk_its_closed_form(n, steps):
    study = {"n": n, "trials": 2, "system": Scrambled(), "horizon": steps, "loss": {"clip": 30}}
    result, (older, u, last, y) = qbjax.run(study, batch=1), qbjax.simulate(study, 1).to_numpy(float).T
    row = result.trials().iloc[1]
    weights = row[["parameter.0", "parameter.1", "parameter.2"]].to_numpy(float)

    def run_on(weights, older, last, inputs):
        for value in inputs:
            older, last = last, weights @ [older, value, last]
        return last

    starts = range(n - steps + 1)
    losses = (y[steps - 1 :] - [run_on(weights, older[t], last[t], u[t : t + steps]) for t in starts]) ** 2
    terms = BOUNDS["martingale"].terms(n=len(losses), bits=96, loss_max=3600, delta=0.05)
    upper = BOUNDS["martingale"](ArrayLosses(losses), terms._replace(size=len(losses) / steps))
    assert [row["martingale.empirical"], row["martingale.upper"]] == pytest.approx([losses.mean(), upper], rel=2e-5)

    true, still = np.array([-0.3, 0.5, 0.9]), np.zeros(steps)
    bias = [run_on(true, older[t], last[t], still) - run_on(weights, older[t], last[t], still) for t in starts]
    ours, theirs = (np.array([run_on(own, 0, 0, pulse) for pulse in np.eye(steps)]) for own in (true, weights))
    risk = np.mean(np.square(bias)) + ((ours - theirs) ** 2).sum() + ((0.6 * ours) ** 2).sum()
    assert row["martingale.risk"] == pytest.approx(risk, abs=5 * risk * np.sqrt(2 / (4 * len(losses))))
    assert any("past outputs in x0, x2. It takes x1 as known" in note for note in result.notes())
    assert result.audit().agrees.all()


@pytest.mark.slow
def test_the_exact_risk_of_the_ar1():
    study = {"n": 2000, "trials": 2, "system": {"theta": -0.9}, "horizon": 3}
    study |= {"quantizer": {"kind": "fixed", "bits": 2, "range": 1}}
    row, x = qbjax.run(study).trials().iloc[0], qbjax.simulate(study).x0.to_numpy(float)[:-2, None]
    nodes = np.linspace(-8, 8, 4001)
    y, weights = -(0.9**3) * x + np.sqrt(1 + 0.9**2 + 0.9**4) * nodes, np.exp(-(nodes**2) / 2)
    assert row["parameter.0"] == -1 and row["martingale.risk_error"] == 0
    assert row["martingale.risk"] == pytest.approx((clipped_loss(y, -x) @ weights).mean() / weights.sum(), rel=1e-5)


@pytest.mark.slow
def test_vector_outputs_are_fed_back_by_coordinate():
    system = {"kind": "state-space", "A": [[0.5, 0.2], [-0.1, 0.7]], "B": [1, 0.5], "C": [[1, 0], [0, 1]], "nb": 1}
    study = {"n": 500, "system": system, "horizon": 3, "bounds": ["martingale"]}
    found = qbjax.replay(study, 0, plain=True)
    x, y, losses = found.record.to_numpy()[:, :5], found.record.to_numpy()[:, 5:], []
    for start in range(498):
        lags = x[start, :4]
        for time in range(start, start + 3):
            lags = np.append(found.quantized @ np.append(lags, x[time, 4]), lags[:2])
        losses.append(clipped_loss(y[start + 2], lags[:2]).sum())
    assert found.bounds.empirical[0] == pytest.approx(np.mean(losses), rel=1e-10)
    assert_engine_equals_plain(study | {"batch": 1})


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {"n": 1003, "system": "drifting-ar1", "model": {"kind": "network", "hidden": 2, "steps": 20}},
        {"event": "uniform", "quantizer": {"kind": "fixed", "bits": 2, "range": 1}},
    ],
)
def test_the_engine_equals_the_plain_trial(study):
    assert_engine_equals_plain(study | {"horizon": 4, "bounds": ["martingale"]})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 101}, "leaves no forecast"),
        ({"bounds": ["kl"]}, "one step alone. The bounds for a horizon: martingale"),
        ({"bounds": [lambda losses, terms: losses.mean()]}, "one step alone"),
        ({"model": "switched"}, "a model of one mode"),
        ({"system": simulate}, "write it as a class"),
    ],
)
def test_bad_input(study, message):
    with pytest.raises(qbjax.InputError, match=message):
        qbjax.run({"n": 100, "horizon": 2} | study)
