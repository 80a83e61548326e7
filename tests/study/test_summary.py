import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.plots import coverage_figure
from qbjax.report import write_report
from qbjax.study.results.summary import summary_row
from qbjax.study.trial.verdict import OUTCOME_NAMES, clopper_pearson, judge, worst


def row_for(delta, risk=2.0, **counts):
    outcomes = [name for name, count in counts.items() for _ in range(count)]
    rows = pd.DataFrame(
        {
            "b.outcome": outcomes,
            "b.empirical": 1.0,
            "b.upper": 3.0,
            "b.risk": risk,
            "b.risk_error": 0.1,
            "baseline_risk": 4.0,
        }
    )
    condition = {"values": {}, "event": "fitted", "delta": delta, "total_bits": 8}
    condition |= {"precision": "float32", "burn_in": 0, "reference_points": None}
    return summary_row(
        condition,
        {"bound": "b", "target": "stationary", "spacing": 1, "mixing": "exact", "first_admissible_spacing": None},
        rows,
    )


def test_clopper_pearson_equals_r():
    assert clopper_pearson(20, 100) == pytest.approx((0.1266555521, 0.2918426891))
    assert clopper_pearson(0, 10) == pytest.approx((0, 0.3084971))
    assert clopper_pearson(10, 10) == pytest.approx((1 - 0.3084971, 1))


@pytest.mark.parametrize(
    ("delta", "verdict"), [(0.12, "violated"), (0.13, "inconclusive"), (0.29, "inconclusive"), (0.3, "holds")]
)
def test_verdicts(delta, verdict):
    assert row_for(delta, violated=20, covered=80)["verdict"] == verdict


def test_trials_that_were_not_judged_raise_the_upper_end_alone():
    row = row_for(0.05, failed=12, undecided=8, covered=80)
    assert (row["rate"], row["ci_low"], row["ci_high"]) == pytest.approx((0, 0, 0.2918426891))
    assert (row["tightness"], row["tightness_error"]) == pytest.approx((0.5, 0.05))


def test_outcomes():
    risks = np.array([0.49, 0.51, 1.49, 1.51, np.nan, np.inf])
    outcomes = [OUTCOME_NAMES[code] for code in judge(np.zeros(6), np.ones(6), risks, np.full(6, 0.1), 9).outcome]
    assert outcomes == ["covered", "undecided", "undecided", "violated", "failed", "failed"]


def test_a_class_is_judged_by_its_gravest_model_wherever_that_stands():
    # A column for each bound; the violating model stands in the middle, then last.
    risks = np.array([[0.2, 0.2, 0.3], [1.5, 0.4, 0.1], [0.9, 1.2, 0.2]])
    found = worst(judge(np.zeros((3, 3)), np.ones((3, 3)), risks, np.zeros((3, 3)), 9))
    assert [OUTCOME_NAMES[code] for code in found.outcome] == ["violated", "violated", "covered"]
    assert found.risk.tolist() == [1.5, 1.2, 0.3]


@pytest.mark.parametrize(("risk", "informative"), [(1.99, False), (2.0, True), (3.5, True)])
def test_a_row_is_informative_if_half_the_width_would_have_failed(risk, informative):
    assert row_for(0.05, risk=risk, covered=100)["informative"] is informative
    assert row_for(0.05, failed=100)["informative"] is None


def test_only_plus_infinity_is_a_bound():
    found = judge(np.zeros(3), np.array([np.inf, -np.inf, np.nan]), np.ones(3), np.zeros(3), 9)
    assert [OUTCOME_NAMES[code] for code in found.outcome] == ["covered", "failed", "failed"]


@pytest.mark.parametrize("event", ["fitted", "uniform"])
def test_weak_and_vacuous_verdicts_are_shown_as_such(event, tmp_path):
    def vacuous(losses, terms):
        return jnp.where(losses.mean() > 0.2, jnp.inf, 0.0)

    def snug(losses, terms):
        return losses.mean() + 0.35

    study = {"n": 100, "trials": 400, "bounds": ["iid", vacuous, snug], "event": event, "system": {"theta": 0.0}}
    result = qbjax.run(study | {"quantizer": {"kind": "fixed", "bits": 2, "range": 0.1}}, out=tmp_path)
    summary = qbjax.load_result(tmp_path).summary()
    assert summary.verdict.tolist() == ["holds"] * 3 and not summary.failed.any() and result.audit().agrees.all()
    assert summary.informative.tolist() == [False, False, True]
    assert summary.mean_upper[1] == np.inf and summary.tightness[1] == 0
    assert any("400 trials `vacuous` is +∞" in note for note in result.notes())
    assert any("qbjax falsify" in note for note in result.notes())
    page, _, latex = (path.read_text(encoding="utf-8") for path in write_report(result, tmp_path))
    labels = [text.get_text() for text in coverage_figure(result).axes[0].texts]
    assert "qbjax falsify" in page and 'class="weak">holds (weak)<' in page
    assert latex.count("holds (weak)") == sum("holds (weak)" in label for label in labels) == 2


@pytest.mark.parametrize(("trials", "is_known"), [(19, False), (20, True)])
def test_the_tightness_takes_one_over_delta_trials(trials, is_known):
    row = row_for(0.05, covered=trials)
    assert [row[key] is not None for key in ("tightness", "tightness_error", "informative")] == [is_known] * 3
