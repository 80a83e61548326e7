"""Vector outputs, from the record to the report."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax import InputError
from qbjax.losses import Exceedance, Squared, Truncated, for_outputs
from qbjax.models import Linear, Switched
from qbjax.report import write_report
from qbjax.study.check import check_system
from qbjax.study.engine import kernel, segments
from tests.support import ROOT, assert_engine_equals_plain, assert_mean, disagreements

F = np.array([[0.5, 0.2], [-0.1, 0.7]])
VAR = {"kind": "var", "matrix": F.tolist()}


class Plane:
    """A user's vector autoregression."""

    burn_in = 64

    def initial(self, key):
        return jnp.zeros(2)

    def noise(self, key, steps):
        return jax.random.normal(key, (steps, 2))

    def step(self, state, noise):
        y = F @ state + noise
        return y, (state, y)

    def conditional_risk(self, state, predict, loss):
        return loss.gaussian_mean(F @ state, 1.0, predict(state))


def pairs(study, trial=0):
    record = qbjax.simulate(study, trial)
    return record.filter(like="x").to_numpy(float), record.filter(like="y").to_numpy(float)


def test_losses_of_a_vector():
    y, modes = np.array([4.0, 0.0]), np.array([[1.0, 4.0], [-9.0, 0.5]])
    squared = for_outputs(Squared(clip=3), 2)
    assert (squared.maximum, squared(y, modes[0]), squared(y, modes[1]), squared(y, modes)) == (72, 13, 36.25, 13)
    assert [for_outputs(Truncated(level), 2)(y, modes) for level in (4, 6)] == [16, 25]
    assert [for_outputs(Exceedance(level), 2)(y, modes) for level in (4.9, 5)] == [1, 0]
    assert np.isnan(for_outputs(Exceedance(1), 2)(y, np.array([0, np.nan])))


@pytest.mark.slow
def test_a_trial_equals_plain_numpy(tmp_path):
    quantizer = {"kind": "fixed", "bits": 6, "range": 1}
    study = {"n": 500, "trials": 3, "system": VAR, "model": {"intercept": True}, "quantizer": quantizer}
    qbjax.run(study | {"loss": {"clip": 2}, "bounds": ["slow", "iid"]}, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    (x, y), row = pairs(study, 2), result.trials().iloc[2]
    x = np.c_[x, np.ones(500)]
    weights = np.round(32 * np.linalg.lstsq(x, y)[0].T) / 32
    assert row.filter(like="parameter").tolist() == weights.ravel().tolist()
    empirical = ((y.clip(-2, 2) - (x @ weights.T).clip(-2, 2)) ** 2).sum(1).mean()
    width = 32 * ((36 * np.log(2) + np.log(20)) / 500) ** 0.5
    assert [row["iid.empirical"], row["iid.upper"]] == pytest.approx([empirical, empirical + width], rel=1e-5)
    assert not disagreements(result) and result.rows()[0]["total_bits"] == 36
    assert "iid" in write_report(result, tmp_path)[0].read_text()


@pytest.mark.slow
def test_true_risks_follow_the_closed_form():
    """The fit is all but exact, so the error is the noise: its squared length is χ² with 2 degrees."""
    study = {"n": 50_000, "trials": 4, "system": VAR, "loss": {"kind": "exceedance", "tolerance": 2}}
    for row in qbjax.run(study | {"bounds": ["kl", "martingale"]}, batch=1).rows():
        assert abs(row["mean_risk"] - stats.chi2.sf(4, 2)) < 5 * row["risk_error"] + 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {"system": VAR | {"matrix": (0.99 * stats.ortho_group.rvs(10, 0)).tolist()}, "loss": {"clip": 20}, "batch": 1},
        {"n": 2000, "system": Plane(), "mixing": "ignore", "spacing": 9, "model": {"kind": "network", "steps": 30}},
        {
            "system": VAR | {"matrix": [[0.5]]},
            "batch": 1,
            "event": "uniform",
            "quantizer": {"kind": "fixed", "bits": 3, "range": 1},
        },
        {"system": {"kind": "switched-arx", "transition": [[0.9, 0.1, 0], [0, 0.5, 0.5], [0.2, 0, 0.8]]}, "batch": 1},
    ],
    ids=["wide", "plug-in", "uniform", "markov modes"],
)
def test_the_engine_equals_the_plain_trial(study):
    assert_engine_equals_plain(study | {"bounds": ["kl", "martingale"]})


@pytest.mark.slow
def test_an_accelerators_program_equals_the_plain_trial(as_on_an_accelerator):
    assert_engine_equals_plain({"system": VAR, "bounds": ["slow", "kl", "martingale"]})


@pytest.mark.slow
@pytest.mark.parametrize("is_kept", [True, False])
def test_a_record_in_segments_equals_the_plain_trial(is_kept, monkeypatch):
    monkeypatch.setattr(segments, "_MOST_KEPT_BYTES", 2**29 * is_kept)
    monkeypatch.setattr(kernel, "run_batch", partial(kernel.run_batch))  # a new function is compiled anew
    assert_engine_equals_plain({"system": VAR, "n": 600_001, "bounds": ["slow", "betting"], "batch": 1})


@pytest.mark.slow
def test_least_squares_parts_collinear_regressors_for_each_output():
    rng = np.random.default_rng(0)
    x = 100 + 0.01 * rng.standard_normal((4000, 2))
    x, y = x.astype(np.float32), ((x - 100) @ F.T + 1e-3 * rng.standard_normal((4000, 2))).astype(np.float32)
    assert np.asarray(jax.jit(Linear(intercept=True).fit)(None, x, y))[:, :2] == pytest.approx(F, abs=0.01)


@pytest.mark.slow
def test_least_squares_mends_its_rounding_where_an_output_has_little_noise():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((4000, 2)) @ [[1, 1], [0, 0.05]]).astype(np.float32)
    y = (x @ F.T + 1e-6 * rng.standard_normal((4000, 2))).astype(np.float32)
    found = np.asarray(jax.jit(Linear().fit)(None, x, y), float).T
    least = np.linalg.lstsq(x.astype(float), y.astype(float))[1].sum()
    assert ((y - x @ found) ** 2).sum() < 1.05 * least


@pytest.mark.slow
def test_the_switched_fit_finds_vector_modes():
    rng, fit = np.random.default_rng(0), jax.jit(Switched(modes=4, intercept=True).fit)
    for seed in range(10):
        modes, x = rng.standard_normal((4, 2, 4)), np.c_[rng.standard_normal((3000, 3)), np.ones(3000)]
        y = np.einsum("nqd,nd->nq", modes[rng.integers(4, size=3000)], x) + 0.05 * rng.standard_normal((3000, 2))
        found = np.asarray(fit(jax.random.key(seed), x[:, :3], y))
        assert abs(found[:, None] - modes).max((2, 3)).min(0).max() < 0.02


@pytest.mark.slow
def test_a_function_may_give_vectors():
    def simulate(rng, n):
        x = rng.standard_normal((n, 3))
        return x, x[:, :2] @ F.T + 0.1 * rng.standard_normal((n, 2))

    result = qbjax.run({"n": 2000, "trials": 50, "system": simulate, "mixing": "ignore", "bounds": ["kl"]})
    assert_mean(result.trials()["parameter.3"], F[1, 0])
    assert result.rows()[0]["mean_risk"] == pytest.approx(0.02, rel=0.05) and not disagreements(result)


@pytest.mark.slow
def test_a_hook_is_exact_where_the_loss_has_a_closed_form_and_else_simulated():
    study = {"n": 2000, "trials": 4, "system": Plane(), "loss": {"clip": 50}}
    exact, simulated = (
        qbjax.run(study | own, batch=1).rows()[0] for own in ({}, {"loss": {"kind": "truncated", "tolerance": 50}})
    )
    assert exact["risk_error"] == 0 < simulated["risk_error"]
    assert exact["mean_risk"] == pytest.approx(simulated["mean_risk"], abs=5 * simulated["risk_error"])


@pytest.mark.slow
@pytest.mark.optimised
def test_check_looks_at_every_output():
    class Drifting(Plane):
        def step(self, state, noise):
            y = jnp.array([0.5, 1.0]) * state + noise
            return y, (state[:1], y)

    class Mistaken(Plane):
        def conditional_risk(self, state, predict, loss):
            return loss.gaussian_mean(F @ state, 0.9, predict(state))

    problems = [[f.check for f in check_system(system()) if f.problem] for system in (Plane, Drifting, Mistaken)]
    assert problems == [[], ["no divergence"], ["exact risks"]]


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"model": f"{ROOT}/examples/saturating.py:Saturating"}, r"must give the shape of y, \(2,\)"),
        ({"model": {"norm_bound": 1}, "bounds": ["rademacher"]}, "with a scalar y"),
        ({"system": lambda rng, n: (np.ones((n, 1)), np.ones((2, n)))}, r"or \(n, q\) for a vector y"),
    ],
)
def test_mismatched_shapes_are_refused(study, cause):
    with pytest.raises(InputError, match=cause):
        qbjax.run({"n": 100, "system": VAR} | study)
