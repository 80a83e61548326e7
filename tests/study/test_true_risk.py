import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax.bounds import Bound
from qbjax.study.adapters.model_class import list_members
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import AR1
from tests.support import FALSE_ALARM, assert_mean, clipped_loss


class Hookless:
    """An AR(1) that keeps its exact risks to itself."""

    def __init__(self, theta=0.5):
        self.theta = theta

    def initial(self, key):
        return 0

    noise = AR1.noise

    def step(self, state, noise):
        y = self.theta * state + noise
        return y, (jnp.reshape(state, 1), y)


class Zero:
    def members(self):
        return jnp.zeros(1)

    def predict(self, params, x):
        return params


def empirical_risk(losses, terms):
    return losses.mean()


def twice(losses, terms):
    return 2 * losses.mean()


@pytest.mark.long
def test_the_reference_samples_error_allows_for_dependence():
    study = {
        "n": 64,
        "trials": 1,
        "system": Hookless(0.95),
        "model": Zero(),
        "bounds": ["iid"],
        "reference_points": 32_000,
    }
    summary = qbjax.run(study | {"sweep": {"seed": list(range(150))}}).summary()
    scores = (summary.mean_risk - float(AR1(0.95).risk(lambda x: 0 * x, qbjax.losses.Squared(3)))) / summary.risk_error
    assert stats.kstest(scores, "t", [63]).pvalue > FALSE_ALARM  # ignoring dependence would triple them


@pytest.mark.slow
def test_the_reference_sample_is_no_trials_record():
    study = {
        "n": 50,
        "trials": 64,
        "system": Hookless(),
        "model": Zero(),
        "bounds": ["iid"],
        "reference_points": 64 * 50,
    }
    (row,) = qbjax.run(study).rows()
    assert row["mean_risk"] != pytest.approx(row["mean_empirical"], rel=1e-5)


@pytest.mark.parametrize("target", ["stationary", "path"])
@pytest.mark.slow
def test_close_calls_get_a_larger_sample_and_the_closest_stay_undecided(target):
    study = {"n": 400, "trials": 300, "reference_points": 6400, "bounds": [Bound(empirical_risk, target=target)]}
    result, exact = qbjax.run(study | {"system": Hookless()}), AR1().risk
    trials = result.trials().rename(columns=lambda name: name.removeprefix("empirical_risk."))
    gap, is_open = (trials.risk - trials.upper) / trials.risk_error, trials.outcome == "undecided"
    assert (is_open == (abs(gap) <= 5)).all() and ((trials.outcome == "violated") == (gap > 5)).all()
    assert 0 < is_open.sum() == result.rows()[0]["undecided"] < 120
    assert trials.risk_error.max() / trials.risk_error[is_open].mean() == pytest.approx(8, rel=0.45)
    for index in trials.index[is_open][:3]:
        weight, x = trials["parameter.0"][index], qbjax.simulate(study | {"system": Hookless()}, index).x0.to_numpy()
        noise = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
        along_path = clipped_loss(0.5 * x[:, None] + noise, weight * x[:, None]).mean()
        truth = along_path if target == "path" else exact(lambda x, w=weight: w * x, qbjax.losses.Squared(3))
        assert abs(trials.risk[index] - truth) < 5 * trials.risk_error[index]


def test_a_function_system_has_the_right_risk_and_independent_trials():
    from examples.filtered import simulate

    study = {
        "n": 1000,
        "trials": 200,
        "system": {"kind": simulate, "pole": 0.5},
        "model": Zero(),
        "mixing": "ignore",
        "bounds": ["iid"],
    }
    trials = qbjax.run(study).trials()
    assert_mean(trials["iid.empirical"], 1.31062928)
    assert trials["iid.empirical"].nunique() == 200
    assert abs(trials["iid.risk"][0] - 1.31062928) < 5 * trials["iid.risk_error"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "variance"),
    [
        ({"kind": "ar1", "theta": 0.5, "noise": "student-t", "degrees": 2.1}, 1 / 0.75),
        ({"kind": "ar1", "theta": 0.5, "noise": "laplace"}, 1 / 0.75),
        ({"kind": "arx", "coefficients": [0.5]}, 1 / 0.75),
        ({"kind": "var", "matrix": [[0.5]]}, 1 / 0.75),
    ],
)
def test_the_unclipped_risk_of_a_linear_system_is_its_closed_form(system, variance):
    trials = qbjax.run({"n": 200, "trials": 50, "system": system, "loss": "unclipped", "bounds": [twice]}).trials()
    expected = 1 + (trials["parameter.0"] - 0.5) ** 2 * variance
    assert trials["twice.risk"].tolist() == pytest.approx(expected.tolist(), rel=1e-5)
    assert not trials["twice.risk_error"].any() and trials["baseline_risk"][0] == pytest.approx(variance)


@pytest.mark.parametrize(
    "system",
    [
        {"kind": "switched-arx"},
        {"kind": "switched-arx", "transition": [[0.9, 0.1, 0], [0, 0.5, 0.5], [0.3, 0, 0.7]]},
        {"kind": "state-space", "A": [[0.5, 0.2], [-0.1, 0.7]], "B": [1, 0.5], "C": [[1, 0], [0, 1]]},
    ],
)
@pytest.mark.slow
def test_each_closed_form_is_the_mean_loss_of_a_long_record(system):
    study = {"n": 200, "system": system, "loss": "unclipped", "bounds": [twice], "mixing": "ignore"}
    trial = qbjax.replay(study | {"model": {"intercept": True}}, 0, plain=True)
    (bound,) = trial.bounds.itertuples()
    record = qbjax.simulate(study | {"n": 400_000}, 1)
    x, y = (record.filter(regex=f"^{name}").to_numpy(float) for name in "xy")
    weights = trial.quantized.reshape(y.shape[1], -1)
    means = ((y - np.c_[x, np.ones(len(x))] @ weights.T) ** 2).sum(1).reshape(100, -1).mean(1)
    assert bound.risk_error == 0 and abs(means.mean() - bound.risk) < 5 * means.std() / 10


@pytest.mark.slow
def test_the_uniform_event_equals_brute_force_over_the_class():
    def too_narrow(losses, terms):
        return losses.mean() + 0.2

    study = {
        "n": 300,
        "trials": 40,
        "event": "uniform",
        "bounds": [too_narrow],
        "quantizer": {"kind": "fixed", "bits": 3, "range": 1},
    }
    result, grid = qbjax.run(study), np.arange(-4, 4) / 4
    risks = np.array([AR1().risk(lambda x, w=w: w * x, qbjax.losses.Squared(3)) for w in grid])
    records = [qbjax.simulate(study, trial).to_numpy(float).T for trial in range(40)]
    gaps = np.array([(risks - clipped_loss(y, grid[:, None] * x).mean(1)).max() for x, y in records])
    (row,) = result.rows()
    assert (result.trials()["too_narrow.outcome"] == "violated").tolist() == (gaps > 0.2).tolist()
    assert row["event"] == "uniform" and 0 < row["violations"] < 40
    assert row["tightness"] == pytest.approx(np.sort(gaps)[37] / 0.2, rel=1e-4)


@pytest.mark.slow
@pytest.mark.optimised
def test_all_of_float16_can_be_enumerated():
    (row,) = qbjax.run({"n": 100, "trials": 4, "event": "uniform", "bounds": ["iid"], "quantizer": "float16"}).rows()
    assert (row["failed"], row["violations"], row["total_bits"]) == (0, 0, 16)


def test_the_uniform_class_keeps_to_its_ball():
    study = {"n": 100, "event": "uniform", "quantizer": {"kind": "fixed", "bits": 3, "range": 1}}
    condition = resolve_one(qbjax.load_study(study | {"model": {"norm_bound": 0.5}}), 0)
    assert list_members(condition.setup, condition.shape).ravel().tolist() == [-0.5, -0.25, 0, 0.25, 0.5]
