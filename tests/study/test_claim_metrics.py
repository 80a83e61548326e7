"""Randomised claims, and the metrics that claims report."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qbjax
from examples.sign_perturbed import claim as sign_perturbed_sums
from qbjax import Claim, InputError
from tests.support import FALSE_ALARM, disagreements

NAME = "<b>=x_1"
STUDY = {"n": 40, "trials": 400, "system": "independent"}


def lottery(trial, terms):
    """It fails with probability δ, whatever the record is."""
    ticket = jax.random.uniform(trial.key)
    metrics = {"ticket": ticket, "mean": trial.y.mean(), NAME: True, "inverse": 1 / (trial.y[0] > -2)}
    return ticket, 1 - terms.delta, metrics


LOTTERY = STUDY | {"bounds": [Claim(lottery)]}


@pytest.mark.slow
def test_each_trial_has_a_key_of_its_own_and_each_metric_its_error():
    result = qbjax.run(LOTTERY)
    (row,), trials = result.rows(), result.trials()
    tickets = trials["lottery.ticket"]
    assert row["precision"] == "float32" and not disagreements(result)
    assert {"metric", "draws"} <= set(result.audit().quantity)
    assert stats.kstest(tickets, "uniform").pvalue > FALSE_ALARM and row["violations"] == (tickets > 0.95).sum()
    assert stats.pearsonr(tickets, trials["lottery.mean"]).pvalue > FALSE_ALARM
    assert trials["lottery.mean"][7] == pytest.approx(qbjax.simulate(LOTTERY, 7).y.mean(), 1e-4)
    assert qbjax.replay(LOTTERY, 7, plain=True).metrics["lottery.ticket"] == tickets[7]
    assert not np.isin(qbjax.run(LOTTERY, seed=1).trials()["lottery.ticket"][:20], tickets).any()

    assert list(row["metrics"]) == ["ticket", "mean", NAME, "inverse"]
    assert row["metrics"]["ticket"] == pytest.approx({"mean": tickets.mean(), "error": stats.sem(tickets)}, 1e-5)
    assert row["metrics"]["mean"]["error"] == pytest.approx((4 / 3 / 40 / 400) ** 0.5, 0.2)
    assert row["metrics"]["inverse"] == {"mean": None, "error": None} and not row["failed"]
    assert any("`lottery.inverse` is not finite" in note for note in result.notes())
    assert f"ticket = {tickets.mean():.4g} ± " in repr(result)


@pytest.mark.slow
def test_metrics_are_stored_and_reported_when_their_claim_joins_a_store(tmp_path):
    sweep = {"sweep": {"system.theta": [0.1, 0.5]}}
    qbjax.run(STUDY | sweep | {"bounds": ["iid"], "trials": 100}, out=tmp_path)
    qbjax.run(STUDY | sweep | {"bounds": ["iid", Claim(lottery)]}, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    alone = qbjax.run(LOTTERY)
    assert result.trials(1)["lottery.ticket"].equals(alone.trials()["lottery.ticket"])
    assert [row["metrics"] for row in result.rows()[2:]] == [{}, alone.rows()[0]["metrics"]]

    page, table, latex = qbjax.report.write_report(result, tmp_path)
    mean = alone.rows()[0]["metrics"]["ticket"]["mean"]
    assert pd.read_csv(table)["metrics.ticket.mean"][3] == pytest.approx(mean)
    assert all(f"ticket = {mean:.4g}" in path.read_text() for path in (page, latex))
    assert NAME not in page.read_text() and NAME not in latex.read_text()
    axes = {ax.get_ylabel(): ax for ax in qbjax.plots.sweep_figure(result).axes}
    assert axes["ticket"].lines[0].get_ydata() == pytest.approx([mean, mean])


@pytest.mark.slow
def test_the_uniform_event_reports_the_metrics_of_the_worst_model():
    def largest(trial, terms):
        return trial.quantized.sum(), 10.0, {"twice": 2 * trial.quantized.sum()}

    quantizer = {"kind": "fixed", "bits": 2, "range": 1}
    study = STUDY | {"trials": 2, "event": "uniform", "quantizer": quantizer, "bounds": [Claim(largest)]}
    (row,) = qbjax.run(study).rows()
    assert row["metrics"]["twice"]["mean"] == 2 * row["mean_risk"] > 0
    assert qbjax.replay(study, 0, plain=True).metrics == {"largest.twice": 2 * row["mean_risk"]}


def cancelled(trial):
    """It is 0.5, or 0 in float32."""
    return (trial.y[0] ** 2 + 1e9 + 0.5) - jax.lax.optimization_barrier(trial.y[0] ** 2 + 1e9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "claim",
    [
        lambda trial, terms: (0.5, 1.0, {"half": cancelled(trial)}),
        lambda trial, terms: (0.01 * jax.random.normal(trial.key) + cancelled(trial), 1.0, {"half": 0.5}),
    ],
    ids=["in a metric", "in a randomised claim"],
)
def test_digits_that_float32_loses_move_the_study_to_float64(claim):
    (row,) = qbjax.run(STUDY | {"trials": 4, "bounds": [Claim(claim)]}).rows()
    assert row["precision"] == "float64"
    assert [row["mean_risk"], row["metrics"]["half"]["mean"]] == pytest.approx([0.5, 0.5], abs=0.03)


@pytest.mark.slow
def test_sign_perturbed_sums_miss_with_exactly_their_stated_chance():
    trials = 10_000
    study = STUDY | {"trials": trials, "bounds": [{"kind": sign_perturbed_sums, "m": 10}]}
    for row in qbjax.run(study | {"sweep": {"delta": [0.1, 0.25]}}).rows():
        assert stats.binomtest(row["violations"], trials, int(10 * row["delta"]) / 10).pvalue > FALSE_ALARM
        assert not row["failed"] and row["precision"] == "float32"


@pytest.mark.parametrize(
    ("third", "cause"),
    [
        (1.0, "must be a dict"),
        ({f"m{index}": 0 for index in range(33)}, "up to 32 metrics"),
        ({"upper": 1.0}, "named 'upper'"),
        ({"a.b": 1.0}, "named 'a.b'"),
        ({3: 1.0}, "named 3"),
        ({"width": np.zeros(2)}, "'width' .* must be one real number"),
        ({"width": {"low": 1.0}}, "must be one real number"),
        ({"width": "wide"}, "must be one real number"),
    ],
)
def test_metrics_that_cannot_be_stored_are_refused(third, cause):
    with pytest.raises(InputError, match=cause):
        qbjax.run(STUDY | {"bounds": [Claim(lambda trial, terms: (jnp.zeros(()), 1.0, third))]})
