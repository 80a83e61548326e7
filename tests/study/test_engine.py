"""The compiled trial, held to plain NumPy and to known values."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.bounds import BOUNDS, ArrayLosses, WorstCaseLosses, fast_split, rademacher_split
from qbjax.study.engine.evaluator import Evaluator
from qbjax.systems import AR1
from qbjax.systems.switched import PAPER_MODES
from tests.support import SMALL, Tanh, assert_mean, clipped_loss


@pytest.mark.parametrize("n", [pytest.param(1003, marks=pytest.mark.slow), 20_011])
def test_every_bound_equals_plain_numpy_on_the_replayed_record(n):
    study = {
        "n": n,
        "trials": 3,
        "spacing": 19,
        "bounds": list(BOUNDS),
        "kappa": 3,
        "model": {"norm_bound": 2},
        "quantizer": {"kind": "fixed", "bits": 4, "range": 3},
    }
    row, (x, y) = qbjax.run(study).trials().iloc[2], qbjax.simulate(study, 2).to_numpy(float).T
    weight = np.round(x @ y / (x @ x) / 0.375) * 0.375
    assert row["parameter.0"] == weight
    losses = clipped_loss(y, weight * x)
    blocks, spaced = losses[: n // 38 * 38], losses[: n // 19 * 19 : 19]
    for name, bound in BOUNDS.items():
        if bound.is_held_out:  # they cover other models, and test_held_out.py holds them to NumPy
            continue
        sample = {"all": losses, "blocks": blocks, "spaced": spaced}[bound.points]
        terms = bound.terms(n=n, bits=4, loss_max=36, delta=0.05, spacing=19, beta=qbjax.mixing.ar1_beta(0.5, 18))
        terms = terms._replace(decoupling=4, norm_bound=2, regressor_energy=(x[: len(blocks) : 38] ** 2).mean())
        terms = terms._replace(correlation=0.5**18, kappa=3)
        assert row[f"{name}.empirical"] == pytest.approx(sample.mean(), rel=1e-5)
        assert row[f"{name}.upper"] == pytest.approx(bound(ArrayLosses(sample), terms), rel=2e-5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(200)
    along_path = clipped_loss(0.5 * x[:, None] + nodes, weight * x[:, None]) @ weights / weights.sum()
    assert row["martingale.risk"] == pytest.approx(along_path.mean(), rel=3e-4)
    assert row["fast.risk"] == pytest.approx(float(AR1().risk(lambda x: weight * x, qbjax.losses.Squared(3))), rel=1e-6)


@pytest.mark.slow
@pytest.mark.optimised
def test_mean_widths_on_the_papers_example():
    names = ["fast", "kl", "betting", "gaussian", "martingale"]
    summary = qbjax.run({"n": 200_000, "trials": 100, "bounds": names}).summary()
    assert summary.spacing[:3].tolist() == [18] * 3
    assert (summary.mean_upper - summary.mean_empirical).tolist() == pytest.approx(
        [0.744, 0.456, 0.110, 0.047, 0.023], abs=2e-3
    )
    assert summary.baseline_risk[0] == pytest.approx(1.31062928, rel=1e-5)
    assert summary.target.tolist() == ["stationary"] * 4 + ["path"]


def test_table_1_recomputed():
    printed_risks = [0.9823] * 5 + [0.9869, 0.9650, 0.9862, 0.9820, 0.9679] * 2
    rows = product(["slow", "fast", "fast-as-printed"], [17, 21, 25, 30, 40])
    found = [
        qbjax.evaluate_bound(name, n=199_999, bits=32, loss_max=36, empirical=risk, spacing=spacing, beta=0).width
        for (name, spacing), risk in zip(rows, printed_risks, strict=True)
    ]
    widths = [3.376, 3.753, 4.095, 4.485, 5.180, 0.698, 0.809, 0.926, 1.061, 1.318, 0.638, 0.738, 0.844, 0.965, 1.196]
    assert found == pytest.approx(widths, abs=5.1e-4)


@pytest.mark.long
def test_table_2_recomputed():
    study = {"n": 80_000, "delta": 0.01, "spacing": 21, "mixing": "ignore", "system": "switched-arx"}
    model = {"kind": "switched", "norm_bound": float(np.linalg.norm(PAPER_MODES))}
    names = ["rademacher", "slow", "fast"]
    rows = qbjax.run(study | {"model": model, "bounds": names, "reference_points": 1000}, trials=100).trials()
    ball, slow, fast = (rows[f"{name}.upper"].astype(float) - rows[f"{name}.empirical"] for name in names)
    terms = {name: BOUNDS[name].terms(n=80_000, bits=384, loss_max=36, delta=0.01, spacing=21) for name in names}
    mixing_free = fast_split(WorstCaseLosses(rows["fast.empirical"].astype(float), 36), terms["fast"])[0]
    assert (slow.mean(), mixing_free.mean()) == pytest.approx((19.224, 10.23), abs=5e-3)
    assert fast.mean() == pytest.approx(10.41, abs=5e-3 + 3 * fast.std(ddof=0))  # printed from one record
    assert ball.mean() - rademacher_split(terms["rademacher"])[1] == pytest.approx(24.2, abs=0.35)


@pytest.mark.parametrize("study", [SMALL, SMALL | {"system": Tanh(), "mixing": "ignore"}], ids=["ar1", "tanh"])
@pytest.mark.slow
def test_a_trial_depends_on_the_seed_and_its_number_alone(study):
    whole = qbjax.run(study).trials()
    assert whole.trial.tolist() == list(range(64))
    assert whole["fast.empirical"].nunique() == 64
    pd.testing.assert_frame_equal(qbjax.run(study, trials=20, batch=7).trials(), whole[:20], rtol=1e-5)
    assert not set(qbjax.run(study, seed=2**32).trials()["fast.empirical"]) & set(whole["fast.empirical"])
    replayed = qbjax.replay(study, 41)
    assert replayed.bounds.upper.tolist() == pytest.approx(
        whole.loc[41, ["slow.upper", "fast.upper"]].tolist(), rel=1e-5
    )
    assert replayed.record.x0 @ replayed.record.y / (replayed.record.x0**2).sum() == pytest.approx(
        replayed.fitted.item(), rel=1e-5
    )


@pytest.mark.slow
def test_records_that_reuse_memory_are_each_trials_own():
    study = {"n": 40_000, "trials": 300, "system": Tanh(), "bounds": ["iid"]}
    x, y = qbjax.simulate(study, 299).to_numpy(float).T
    found = qbjax.run(study, batch=300).trials()["iid.empirical"]
    assert found[299] == pytest.approx(clipped_loss(y, x @ y / (x @ x) * x).mean(), rel=1e-5)


@pytest.mark.slow
def test_the_users_jax_settings_change_nothing():
    study = SMALL | {"system": Tanh(), "mixing": "ignore"}
    expected = qbjax.run(study).trials()
    jax.config.update("jax_enable_x64", True)
    try:
        pd.testing.assert_frame_equal(qbjax.run(study).trials(), expected, check_exact=True)
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.slow
def test_a_sweep_and_a_short_last_batch_trace_nothing_again(no_program_dropped):
    def traces(**sweep):
        calls = []

        class Counted(Tanh):
            def step(self, state, noise):
                calls.append(1)
                return super().step(state, noise)

        study = SMALL | {"system": {"kind": Counted}, "mixing": "ignore", "quantizer": {"bits": 8, "range": 2}}
        return qbjax.run(study | {"sweep": sweep}, trials=21, batch=8).summary(), len(calls)

    # The first run compiles whatever earlier tests have not, such as the program of eight siblings. No other test has
    # this gain, so it is tested anew too.
    first = {"delta": [0.2, 0.3], "spacing": [4, 5], "system.gain": [0.8125], "quantizer.kind": ["float16", "fixed"]}
    _, (_, once) = (traces(**first) for _ in range(2))
    values = first | {"delta": [0.1, 0.01], "spacing": [3, 50], "system.gain": [0.0, 0.9]}
    summary, swept = traces(**values)
    assert swept <= once + 2 * 3  # testing the simulator at each of two new gains traces its step three times
    assert len(summary) == 32 and summary.mean_upper.nunique() == 32
    assert summary.groupby("system.gain").baseline_risk.mean().diff().iloc[1] > 0.2


@pytest.mark.slow
def test_a_class_that_branches_on_an_attribute_is_swept_rightly():
    class Branching(Tanh):
        def step(self, state, noise):
            y = noise if self.gain > 0.5 else 0.1 * noise
            return y, (state[None], y)

    study = SMALL | {"system": Branching, "mixing": "ignore", "bounds": ["fast"], "sweep": {"system.gain": [0.1, 0.9]}}
    assert qbjax.run(study).summary().mean_risk.tolist() == pytest.approx([0.01, 0.995], rel=0.03)


@pytest.mark.slow
def test_values_that_are_not_finite_fail_their_trial():
    class SometimesBroken(AR1):
        def initial(self, key):
            return jnp.where(jax.random.bernoulli(key, 0.3), jnp.inf, 0.0)

    study = {
        "n": 500,
        "trials": 400,
        "system": SometimesBroken(),
        "bounds": ["kl", lambda losses, terms: 1.0],
        "loss": {"kind": "exceedance", "tolerance": 1},
    }
    result = qbjax.run(study)
    for row in result.rows():
        assert_mean(result.trials()[f"{row['bound']}.outcome"] == "failed", 0.3)
        assert row["violations"] == 0 and row["verdict"] == "inconclusive" and np.isfinite(row["mean_upper"])


def test_a_bound_that_gives_nan_is_not_covered():
    rows = qbjax.run(SMALL | {"bounds": ["iid", lambda losses, terms: jnp.log(-losses.mean())]}).rows()
    assert [row["failed"] for row in rows] == [0, 64]


@pytest.mark.slow
def test_the_quantized_fit_stays_in_its_ball_and_saturation_is_reported():
    study = SMALL | {
        "model": {"norm_bound": 0.45},
        "quantizer": {"kind": "fixed", "bits": 3},
        "sweep": {"quantizer.range": [1, 0.25]},
    }
    result = qbjax.run(study)
    assert result.trials().groupby("condition")["parameter.0"].unique().map(list).tolist() == [[0.25], [0.1875]]
    assert result.summary().saturated.tolist() == [0, 0, 64, 64]


def test_an_inadmissible_spacing_names_the_first_that_would_do():
    result = qbjax.run(SMALL | {"sweep": {"spacing": [3, 20]}})
    rows = result.rows()
    assert [row["verdict"] == "inadmissible" for row in rows] == [True, True, False, False]
    assert (rows[1]["rate"], rows[1]["mean_upper"], rows[1]["first_admissible_spacing"]) == (None, None, 12)
    assert "would do is 12" in result.notes()[0]


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError], ids=["first call", "later call"])
def test_running_out_of_memory_shrinks_the_batch(monkeypatch, kind):
    expected, settle = qbjax.run(SMALL).trials(), Evaluator.settle

    def cramped(self, trials, plan, **options):
        if plan.layout.batch > 8:
            raise kind("RESOURCE_EXHAUSTED: out of memory")
        return settle(self, trials, plan, **options)

    monkeypatch.setattr(Evaluator, "settle", cramped)
    pd.testing.assert_frame_equal(qbjax.run(SMALL).trials(), expected, rtol=1e-5)
