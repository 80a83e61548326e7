"""holdout and refit: which model, which points, and which risk."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.bounds import BOUNDS, ArrayLosses, betting
from qbjax.losses import Exceedance, Squared, Truncated, Unclipped, for_outputs
from qbjax.mixing import ar1_beta
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import AR1
from tests.support import Tanh, assert_engine_equals_plain, clipped_loss

STUDY = {"n": 20_011, "trials": 8, "bounds": ["holdout", "kl", "refit"], "training": 0.01, "spacing": 19}


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.01, 0.5])
def test_both_equal_numpy_on_the_record(epsilon):
    study = STUDY | {"epsilon": epsilon}
    result, (x, y) = qbjax.run(study), qbjax.simulate(study, 5).to_numpy(float).T
    first, whole = (x[:count] @ y[:count] / (x[:count] @ x[:count]) for count in (200, None))
    assert 0.01 < abs(whole - first) < 0.5
    times = 199 + 19 * np.arange(1, 19_811 // 19 + 1)
    left = 0.05 - len(times) * ar1_beta(0.5, 18)
    terms = BOUNDS["betting"].terms(n=len(times), bits=0, loss_max=36, delta=left)
    box = first + np.linspace(-epsilon, epsilon, 101)[:, None]
    expected = {
        "holdout": (first, clipped_loss(y[times], first * x[times])),
        "refit": (np.clip(whole, box.min(), box.max()), clipped_loss(y[times], box * x[times]).max(0)),
    }
    row = result.trials().iloc[5]
    for name, (weight, losses) in expected.items():
        risk = float(AR1().risk(lambda x, weight=weight: weight * x, Squared(3)))
        wanted = [losses.mean(), betting(ArrayLosses(losses), terms), risk]
        assert row[[f"{name}.empirical", f"{name}.upper", f"{name}.risk"]].tolist() == pytest.approx(wanted, rel=2e-5)
    assert row["parameter.0"] == pytest.approx(whole, rel=1e-5) and result.audit().agrees.all()
    assert set(result.audit().bound.dropna()) == {"holdout", "kl", "refit"}


@pytest.mark.parametrize("loss", [Squared(1.0), Truncated(1.5), Exceedance(1.5), Unclipped()], ids=repr)
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_the_envelope_is_the_largest_loss_over_the_corners_and_the_inside(loss, outputs):
    rng, loss = np.random.default_rng(0), for_outputs(loss, *outputs) if outputs else loss
    centre, x, y = rng.normal(size=(2, *outputs, 2)), rng.normal(size=(2, 300)), rng.normal(size=(*outputs, 300))
    moves = [*itertools.product((-1, 1), repeat=centre.size), *rng.uniform(-1, 1, (50, centre.size))]
    worst = np.max([loss(y, (centre + 0.3 * np.reshape(move, centre.shape)) @ x) for move in moves], 0)
    np.testing.assert_allclose(loss._worst_within(y, centre @ x, 0.3 * abs(x).sum(0)), worst, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.05, 0.125, 0.2, 0.3])
def test_the_refit_is_a_value_of_the_format_within_the_box(epsilon):
    study = STUDY | {"n": 400, "epsilon": epsilon, "quantizer": {"kind": "fixed", "bits": 5, "range": 2}}
    moves = []
    for trial in range(12):
        found = qbjax.replay(study, trial, plain=True)
        first, refit = (found.covered[name].item() for name in ("holdout", "refit"))
        inside = [value for value in np.arange(-16, 16) / 8 if abs(value - first) <= epsilon]
        assert refit == min(inside, key=lambda value: abs(value - found.fitted.item()))
        moves.append(refit != first)
    assert any(moves) == (epsilon >= 0.125)
    notes = resolve_one(qbjax.load_study(study), 0).notes
    assert any("cannot move" in note for note in notes) == (epsilon < 0.125)


@pytest.mark.long
def test_on_the_papers_switched_example_they_beat_three_constants():
    study = {"n": 80_000, "trials": 20, "system": "switched-arx", "model": "switched", "bounds": ["holdout", "refit"]}
    study |= {"sweep": {"quantizer": ["float32", {"kind": "fixed", "bits": 8, "range": 4}]}}
    simulated, proved = (qbjax.run(study | {"mixing": mixing}).summary() for mixing in (None, "proved"))
    assert (simulated.mean_upper < [0.12, 0.13] * 2).all() and (proved.mean_upper[::2] < 0.16).all()
    assert simulated.mean_risk.between(0.005, 0.007).all() and not simulated.violations.any()
    # The refit has seen twenty times the pairs, and is the nearer to the true parameters.
    assert simulated.mean_risk[1] < simulated.mean_risk[0]


class Median:
    def fit(self, rng, x, y):
        return np.array([np.median(y), len(y)], float)

    def predict(self, params, x):
        return params[0] + 0 * x[0]


@pytest.mark.slow
def test_a_learner_in_numpy_sees_the_training_part_alone():
    study = {"n": 2000, "model": Median(), "bounds": ["holdout", "kl"], "training": 0.25}
    found = qbjax.replay(study, 1)
    assert found.covered["holdout"].tolist() == pytest.approx([found.record.y[:500].median(), 500])
    assert_engine_equals_plain(study)


@pytest.mark.slow
def test_holdout_with_measured_mixing_equals_the_plain_trial():
    assert_engine_equals_plain({"n": 1003, "system": Tanh(), "mixing": "measured", "bounds": ["holdout"], "delta": 0.2})


@pytest.mark.slow
def test_refit_and_gap_on_vectors_equal_the_plain_trial():
    system = {"kind": "var", "matrix": [[0.5, 0.2], [-0.1, 0.7]]}
    # In a float format, the last bit of the box's centre decides whether its edge can be reached, or only half of it.
    study = {"n": 2003, "system": system, "quantizer": {"kind": "fixed", "bits": 12, "range": 2}}
    assert_engine_equals_plain(study | {"model": {"intercept": True}, "bounds": ["refit", "gap"]})


@pytest.mark.slow
def test_a_store_takes_holdout_later_and_refuses_another_training_share(tmp_path):
    study = {"n": 2000, "trials": 8, "bounds": ["fast"]}
    assert "training" not in qbjax.run(study, out=tmp_path).manifest["study"]
    larger = study | {"bounds": ["fast", "holdout"], "sweep": {"training": [0.05, 0.5]}}
    grown, fresh = qbjax.run(larger, out=tmp_path).summary(), qbjax.run(larger).summary()
    pd.testing.assert_frame_equal(grown, fresh, rtol=1e-5)
    with pytest.raises(qbjax.InputError, match="differs in training"):
        qbjax.run(study | {"training": 0.1}, out=tmp_path)


def test_certify_tests_the_same_points():
    study = {"n": 5000, "bounds": ["holdout"], "training": 0.2, "spacing": 20}
    found = qbjax.replay(study, 0, plain=True)
    y = np.append(found.record.x0[0], found.record.y)
    options = {"output": "y", "na": 1, "clip": 3, "quantizer": "float32", "spacing": 20, "beta": ar1_beta(0.5, 19)}
    certificate = qbjax.certify({"y": y}, holdout=0.8, bound="holdout", **options)
    assert certificate.upper == pytest.approx(found.bounds.upper[0], rel=1e-12)
    assert qbjax.certify({"y": y}, holdout=0.8, **options).document["bounds"] == certificate.document["bounds"]
    for problem in ({}, {"holdout": 0.8, "coefficients": [0.5]}):
        with pytest.raises(qbjax.InputError, match="has not seen that part"):
            qbjax.certify({"y": y}, bound="holdout", **options | problem)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training": 1}, "training is 1"),
        ({"training": 1e-4}, "no pair to fit on"),
        ({"n": 8, "training": 0.6}, "far enough from the training part"),
        ({"event": "uniform", "quantizer": {"kind": "fixed", "bits": 2, "range": 1}}, "covers one fitted model"),
        ({"bounds": ["refit"], "model": "network"}, "needs a linear or switched model"),
        ({"bounds": ["refit"], "loss": {"kind": lambda y, p: jnp.tanh(y - p) ** 2, "maximum": 1}}, "a built-in loss"),
        ({"bounds": [{"kind": "refit", "epsilon": 0.1}]}, "a key of the study"),
        ({"epsilon": -1}, "epsilon is -1"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(qbjax.InputError, match=message):
        qbjax.run({"n": 1000, "bounds": ["holdout"]} | changes)


class Frozen(Tanh):
    burn_in = 0

    def initial(self, key):
        return jax.random.normal(key)

    def step(self, state, noise):
        return state, (jnp.ones(1), state)


@pytest.mark.slow
def test_measured_mixing_compares_the_last_test_point_too():
    study = {"n": 200, "training": 0.5, "spacing": 100, "system": Frozen(), "mixing": "measured"}
    with pytest.raises(qbjax.InputError, match="far enough from the training part"):
        qbjax.run(study | {"bounds": ["holdout"]})
