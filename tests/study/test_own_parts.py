"""Users' own losses, Equinox modules as models, and learners with no JAX in them."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qbjax
from qbjax import Claim, InputError, PluginError
from qbjax.bounds import Bound
from qbjax.models import gradient_fit
from qbjax.study.spec.conditions import resolve_one
from tests.support import SMALL, Tanh, assert_engine_equals_plain, clipped_loss, disagreements

VAR = {"kind": "var", "matrix": [[0.5, 0.2], [-0.1, 0.7]]}
LOSSES = """
import jax.numpy as jnp

def absolute(y, prediction, cap=2.0):
    return jnp.minimum(abs(y - prediction).sum(), cap)
"""


@dataclass
class Absolute:
    maximum: float = 2.0

    def __call__(self, y, prediction):
        return jnp.minimum(abs(y - prediction).max(), self.maximum)


class Lstsq:
    def fit(self, rng, x, y):
        self.calls = getattr(self, "calls", 0.0) + 1
        return {"weights": np.linalg.lstsq(x, y)[0], "drawn": rng.integers(1000)}

    def predict(self, params, x):
        return x @ params["weights"]


class Net(eqx.Module):
    layers: eqx.nn.MLP

    def __init__(self, key, d, q="scalar", width=4):
        self.layers = eqx.nn.MLP(d, q, width, 1, lambda values: jnp.tanh(values), key=key)

    def __call__(self, x):
        return self.layers(x)


class Descending:
    def init(self, key, d):
        return Net(key, d)

    def predict(self, params, x):
        return params(x)


class Fitting(Descending):
    def fit(self, key, x, y):
        return gradient_fit(self, key, x, y, steps=300)


@pytest.mark.slow
def test_a_loss_from_a_file_is_what_the_study_measures(tmp_path):
    (tmp_path / "mine.py").write_text(LOSSES)
    loss = {"kind": f"{tmp_path}/mine.py:absolute", "cap": 1.5, "maximum": 1.5}
    result = qbjax.run(SMALL | {"loss": loss, "bounds": ["iid"]})
    (x, y), row = qbjax.simulate(SMALL).to_numpy(float).T, result.trials().iloc[0]
    empirical = np.minimum(abs(y - row["parameter.0"] * x), 1.5).mean()
    width = 1.5 * ((32 * np.log(2) + np.log(20)) / 2000) ** 0.5
    assert [row["iid.empirical"], row["iid.upper"]] == pytest.approx([empirical, empirical + width], rel=1e-5)
    error = stats.norm(scale=(1 + (row["parameter.0"] - 0.5) ** 2 * 4 / 3) ** 0.5)
    assert abs(row["iid.risk"] - error.expect(lambda e: min(abs(e), 1.5))) < 5 * row["iid.risk_error"]
    assert not disagreements(result)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_one_loss_outside_its_range_fails_the_trial(sign):
    """The chain's risk is exact and the points are spaced, so neither sees the rare loss for certain."""

    def rare(y, prediction, sign):
        return jnp.where(y > 3.9, sign * 1.5, 0.5)

    rare.maximum = 1
    highest = Claim(lambda trial, terms: (trial.y.max(), 3.9))
    study = SMALL | {"loss": {"kind": rare, "sign": sign}, "bounds": [highest, "kl"]}
    result = qbjax.run(study)
    has_met = [qbjax.simulate(study, trial).y.max() > 3.9 for trial in range(64)]
    assert 0 < sum(has_met) < 64 and (result.trials()["<lambda>.outcome"] == "failed").tolist() == has_met
    assert result.rows()[1]["failed"] == 64  # the reference sample meets one too
    assert any("a loss outside [0, its maximum = 1]" in note for note in result.notes())


@pytest.mark.slow
def test_a_finite_chain_keeps_its_exact_risk():
    chain = {"kind": "markov", "transition": [[0.9, 0.1], [0.3, 0.7]], "values": [0, 1], "lagged": False}
    study = {"system": chain, "loss": {"kind": Absolute}, "sweep": {"loss.maximum": [2.0, 0.5]}, "bounds": ["kl"]}
    rows = qbjax.run(SMALL | study).trials()
    guess, cap = rows["parameter.0"], rows["loss.maximum"]
    assert rows["kl.risk"].tolist() == pytest.approx(
        0.75 * np.minimum(guess, cap) + 0.25 * np.minimum(1 - guess, cap), rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {
            "loss": Absolute(),
            "system": "switched-arx",
            "model": "switched",
            "quantizer": {"kind": "fixed", "bits": 5, "range": 4},
        },
        {"model": Lstsq(), "system": VAR},
        {"model": {"kind": Net, "width": 3}, "loss": Absolute(), "system": VAR, "quantizer": "float8_e4m3fn"},
    ],
    ids=["loss of modes", "numpy", "equinox and the loss of a vector"],
)
def test_the_engine_equals_the_plain_trial(study):
    """A bound sees the losses alone, so one will do for each kind of points and of target."""

    def along_the_path(losses, terms):
        return losses.mean() + 1

    assert_engine_equals_plain(study | {"n": 2003, "bounds": ["slow", "fast", Bound(along_the_path, target="path")]})


@pytest.fixture(scope="module")
def risk_of_the_best_line():
    """On y′ = −1.5 tanh(y) + N(0, 0.25)."""
    rng, y = np.random.default_rng(0), np.zeros(200_000)
    for _ in range(50):
        x, y = y, -1.5 * np.tanh(y) + 0.5 * rng.standard_normal(y.size)
    return clipped_loss(y, x @ y / (x @ x) * x).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        Net,
        Descending(),
        Fitting(),
        {
            "kind": "equinox.nn:MLP",
            "in_size": 1,
            "out_size": "scalar",
            "width_size": 4,
            "depth": 1,
            "activation": jnp.tanh,
        },
        Net(jax.random.key(0), 1, q=1),
    ],
    ids=["class", "init", "fit", "by name", "object"],
)
def test_an_equinox_module_learns_a_nonlinearity(model, risk_of_the_best_line):
    """It closes over half the gap between the best line and the noise, 0.25. The class has 13 weights."""
    called = Claim(
        lambda trial, terms: (abs(trial.quantized(trial.x[0]) - trial.predict(trial.x[0], trial.quantized)).sum(), 1e-5)
    )
    system = {"kind": "nonlinear-ar", "gain": -1.5, "noise_std": 0.5}
    study = {
        "n": 4000,
        "trials": 8,
        "system": system,
        "model": model,
        "quantizer": "float16",
        "bounds": ["iid", called],
    }
    result = qbjax.run(study)
    bound, claim = result.rows()
    assert 0.24 < bound["mean_risk"] < (0.25 + risk_of_the_best_line) / 2 and bound["total_bits"] == 13 * 16
    assert claim["violations"] == claim["failed"] == 0 and not disagreements(result)


@pytest.mark.slow
def test_a_learner_in_numpy_gives_what_the_built_in_one_does():
    ours, theirs = (qbjax.run(SMALL | {"model": model}, batch=24).trials() for model in ("linear", Lstsq()))
    assert theirs["parameter.1"].tolist() == pytest.approx(ours["parameter.0"], abs=1e-6)
    assert theirs["fast.risk"].tolist() == pytest.approx(ours["fast.risk"], rel=1e-5)
    assert theirs["parameter.0"].nunique() > 50
    assert qbjax.replay(SMALL | {"model": Lstsq()}, 30).fitted["drawn"] == theirs["parameter.0"][30]


@pytest.mark.slow
def test_a_learner_in_numpy_resumes_and_is_spared_records_that_diverge(tmp_path):
    class Exploding(Tanh):
        burn_in = 0

        def step(self, state, noise):
            return state, (noise[None], jnp.where(noise > 3, jnp.nan, noise))

    study = {
        "n": 100,
        "trials": 40,
        "system": Exploding(),
        "model": Lstsq(),
        "bounds": ["iid"],
        "reference_points": 640,
    }
    qbjax.run(study, trials=9, out=tmp_path)
    result = qbjax.run(study, out=tmp_path)
    pd.testing.assert_frame_equal(result.trials(), qbjax.run(study).trials(), rtol=1e-4)
    assert result.rows()[0]["failed"] == sum(qbjax.simulate(study, trial).y.hasnans for trial in range(40)) > 0


@pytest.mark.slow
def test_a_jax_fit_may_call_its_key_rng():
    class Drawing(Lstsq):
        def fit(self, rng, x, y):
            return {"weights": jax.random.uniform(rng, (1,))}

    assert (
        qbjax.run({"n": 50, "trials": 9, "model": Drawing(), "bounds": ["iid"]}).trials()["parameter.0"].nunique() == 9
    )


class Remembering(Lstsq):
    def __init__(self):
        self.found = {"mean": 0.0}

    def fit(self, rng, x, y):
        self.found["mean"] = float(y.mean())
        return super().fit(rng, x, y)

    def predict(self, params, x):
        return super().predict(params, x) + self.found["mean"]


def test_predictions_that_are_taken_for_modes_get_a_note():
    class Unsummed:
        def init(self, key, d):
            return jnp.zeros(d)

        def predict(self, params, x):
            return params * x

    def notes(model):
        study = {"n": 100, "system": {"kind": "arx", "coefficients": [0.5, 0.1, 0.1]}, "model": model}
        return resolve_one(qbjax.load_study(study), 0).notes

    assert "gives 3 predictions for each y" in notes(Unsummed())[0]
    assert not notes(type("Meant", (Unsummed,), {"modes": 3})())


def learner(fit):
    return type("Learner", (), {"fit": fit, "predict": lambda self, params, x: jnp.sum(params) * x[0]})()


class Misnamed(Lstsq):
    def fit(self, key, x, y):
        return super().fit(key, x, y)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"loss": lambda y, prediction: abs(y - prediction)}, "states no maximum"),
        ({"loss": Absolute(-1)}, "the maximum of Absolute is -1"),
        ({"loss": {"kind": lambda y: y, "maximum": 1}}, r"must take \(y, prediction"),
        ({"loss": {"kind": lambda y, p, cap=1: y, "maximum": 1, "cup": 1}}, "did you mean 'cap'"),
        ({"loss": {"kind": lambda y, p: abs(y - p), "maximum": 1}, "system": VAR}, r"one number for a pair.*\(2,\)"),
        ({"model": learner(lambda self, rng, x, y: stats.norm(float(y[0])))}, "must return the numbers"),
        ({"model": learner(lambda self, rng, x, y: y[y > 0])}, "same shapes and types in every trial"),
        ({"model": Remembering()}, "reads something that fit stored on the object"),
        ({"model": {"kind": Net, "steps": 9}}, "no key 'steps'; choose from kind, width"),
        ({"model": Misnamed()}, "name its first parameter rng"),
    ],
)
def test_a_bad_part_is_refused_with_its_cause(study, cause):
    with pytest.raises(InputError, match=cause):
        qbjax.run({"n": 100, "trials": 9, "bounds": ["iid"]} | study)


def test_an_error_in_a_learner_shows_its_line():
    with pytest.raises(PluginError, match=r"test_own_parts.py, line \d+, in <lambda>: LinAlgError"):
        qbjax.run({"n": 100, "model": learner(lambda self, rng, x, y: np.linalg.inv(x))})
