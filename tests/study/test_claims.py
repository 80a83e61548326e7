"""Claims, and bounds that see the trial or take arguments."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import qbjax
from qbjax import Claim, InputError
from qbjax.bounds import Bound
from qbjax.report import write_report
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.trial.verdict import OUTCOME_NAMES, judge
from tests.support import FALSE_ALARM, ROOT, Chaotic, Tanh, assert_engine_equals_plain, cli, disagreements

EXAMPLES = ROOT / "examples"
COARSE = {"kind": "fixed", "bits": 3, "range": 1}


def slope(trial, terms):
    x, y = trial.x[:, 0], trial.y
    return abs(x @ y / (x @ x) - trial.system.theta), jnp.sqrt(2 * terms.confidence / (x @ x))


def seventh_error(trial, terms):
    return trial.y[: terms.n][7] - trial.predict(trial.x)[7], trial.fitted[0, 0] - trial.quantized[0, 0]


def shifted(losses, terms, trial, by):
    return losses.mean() + by * trial.quantized[0, 0] + trial.x[5, 0] ** 2


def has_rate(row, probability):
    return not row["failed"] and stats.binomtest(row["violations"], row["trials"], probability).pvalue > FALSE_ALARM


@pytest.mark.slow
def test_a_t_interval_fails_at_exactly_its_delta():
    study = qbjax.load_study(EXAMPLES / "t_interval.toml")
    result = qbjax.run(replace(study, system="independent", sweep={"delta": [0.05, 0.3]}))
    for row in result.rows():
        assert has_rate(row, row["delta"]) and row["tightness"] == pytest.approx(1, abs=0.05)
        assert (row["target"], row["mixing"], row["mean_empirical"], row["baseline_risk"]) == (
            "claim",
            "exact",
            None,
            None,
        )
    y, first = qbjax.simulate(replace(study, system="independent", sweep={})).y, result.trials().iloc[0]
    assert first["t_interval.py:claim.upper"] == pytest.approx(stats.t.isf(0.025, 19) * stats.sem(y), rel=1e-4)
    assert not disagreements(result)


@pytest.mark.long
def test_conformal_prediction_is_exact_when_independent_and_fails_when_not():
    independent, dependent = qbjax.run(EXAMPLES / "conformal.toml").rows()
    assert has_rate(independent, 0.05) and (dependent["verdict"], dependent["mixing"]) == ("violated", "assumed")


@pytest.mark.long
def test_the_self_normalised_set_holds_within_its_assumption():
    result = qbjax.run(EXAMPLES / "self_normalised.toml")
    assert [row["verdict"] for row in result.rows()] == ["holds", "violated"] and not disagreements(result)


@pytest.mark.slow
def test_the_view_holds_the_record_in_time_order_and_both_models(tmp_path):
    bounds = [Claim(seventh_error), {"kind": shifted, "by": 2.0}, {"kind": shifted, "by": 4, "name": "wide"}]
    study = {"n": 5003, "trials": 40, "quantizer": COARSE, "system": {"theta": 0.6}, "bounds": bounds}
    result = qbjax.run(study, out=tmp_path)
    rows, (x, y) = result.trials(), qbjax.simulate(study, 3).to_numpy(float).T
    assert [row["bound"] for row in result.rows()] == ["seventh_error", "shifted(by=2)", "wide"]
    claimed = rows["seventh_error.risk"], rows["seventh_error.upper"]
    assert [own[3] for own in claimed] == pytest.approx([y[7] - 0.5 * x[7], x @ y / (x @ x) - 0.5], abs=1e-5)
    assert (claimed[0] < 0).any() and ((rows["seventh_error.outcome"] == "violated") == (claimed[0] > claimed[1])).all()
    for name, width in (("shifted(by=2)", 1), ("wide", 2)):
        assert rows[f"{name}.upper"][3] - rows[f"{name}.empirical"][3] == pytest.approx(width + x[5] ** 2, rel=1e-5)
    assert not disagreements(result) and "seventh_error" in write_report(result, tmp_path)[0].read_text()


def test_a_claim_is_judged_at_any_sign_and_size():
    cases = [(-2, -1), (-1, -2), (-1, -1), (0, 0), (1e20, 1e19), (5, np.inf), (np.nan, 1), (1, np.nan), (np.inf, 1)]
    values, limits = np.float32(cases).T
    outcomes = [OUTCOME_NAMES[code][0] for code in judge(np.float32(0), limits, values, 0, np.inf).outcome]
    assert "".join(outcomes) == "cvccvcfff"


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [{}, {"event": "uniform", "quantizer": COARSE}, {"n": 500_001}],
    ids=["fitted", "uniform", "segments"],
)
def test_the_engine_equals_the_plain_trial(study):
    def last_error(trial, terms):
        return 9 + trial.y[-1] - trial.predict(trial.x[-1]), 9 + trial.system.theta

    assert_engine_equals_plain({"bounds": [Claim(last_error), {"kind": shifted, "by": 2}, "kl"]} | study)


@pytest.mark.slow
def test_each_condition_sees_its_own_system():
    class Labelled(Tanh):
        """An integer is compiled into a program, and a float is its argument."""

        def __init__(self, whole=1, part=0.0):
            self.whole, self.part = whole, part

        @property
        def label(self):
            return self.whole + self.part

    def simulate(rng, n, label=7):
        return rng.standard_normal((n, 1)), rng.standard_normal(n)

    study = {"n": 50, "trials": 2, "bounds": [Claim(lambda trial, terms: (trial.system.label, 2))]}
    for kind, sweep, labels in (
        (Labelled, {"system.whole": [1, 3]}, [1, 3]),
        (Labelled, {"system.part": [0.5, 1.5]}, [1.5, 2.5]),
        (simulate, {"system.label": [1.5, 2.5]}, [1.5, 2.5]),
    ):
        rows = qbjax.run(study | {"system": {"kind": kind}, "sweep": sweep}).rows()
        assert [(row["mean_risk"], row["violations"]) for row in rows] == list(zip(labels, (0, 2), strict=True))
    assert qbjax.run(study | {"system": simulate}).rows()[0]["mean_risk"] == 7


@pytest.mark.slow
def test_a_store_grows_by_a_claim_and_notices_one_that_changed(tmp_path):
    offset = [0.0]

    class Moved:
        def __call__(self, trial, terms):
            return trial.y[0] + offset[0], 1.0

    study = {"n": 200, "trials": 16, "bounds": ["fast", {"kind": shifted, "by": 2}, Claim(slope), Claim(Moved())]}
    qbjax.run(study | {"trials": 8, "bounds": study["bounds"][:2]}, out=tmp_path)
    pd.testing.assert_frame_equal(
        qbjax.run(study, out=tmp_path).trials(), qbjax.run(study).trials(), rtol=1e-4, check_like=True
    )
    offset[0] = 0.5
    with pytest.raises(InputError, match="differs in offset"):
        qbjax.run(study, trials=20, out=tmp_path)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_audit_doubts_a_claim_that_rounding_decides_and_not_one_on_chaos():
    def lost_digits(trial, terms):
        return jnp.var(trial.y) - jnp.var(jax.lax.optimization_barrier(trial.y + 1e9) - 1e9), 0.5

    result = qbjax.run({"n": 500, "trials": 100, "bounds": [Claim(lost_digits)], "precision": "float32"})
    (row,) = result.rows()
    assert (row["violations"], row["verdict"]) == (100, "inconclusive") and "risk" in disagreements(result)
    last = Claim(lambda trial, terms: (trial.x[-1, 0], 0.5))
    assert (
        qbjax.run({"n": 500, "trials": 100, "system": Chaotic(), "bounds": [last]}).rows()[0]["verdict"] == "violated"
    )


@pytest.mark.long
def test_falsify_finds_where_a_claim_fails(tmp_path):
    study = tmp_path / "t.toml"
    study.write_text(
        f'n = 20\nbounds = [{{kind = "{EXAMPLES}/t_interval.py:claim"}}]\n[search]\n"system.theta" = [-0.9, 0.9]'
    )
    done = cli("falsify", study, "--out", tmp_path / "found")
    assert done.returncode == 1, done.stderr
    found = qbjax.load_study(tmp_path / "found/study.toml")
    assert found.system["theta"] > 0.7 and qbjax.run(found).rows()[0]["verdict"] == "violated"


@pytest.mark.slow
def test_a_pac_bayes_claim_equals_plain_numpy():
    result = qbjax.run(EXAMPLES / "pac_bayes.toml", trials=100)
    (x, y), slopes = qbjax.simulate(EXAMPLES / "pac_bayes.toml").to_numpy(float).T, np.linspace(-1, 1, 33)
    empirical = (abs(y - slopes[:, None] * x) > 0.7).mean(1)
    true, posterior = (
        2 * stats.norm.sf(0.7 / np.sqrt(1 + (slopes - 0.5) ** 2 * 4 / 3)),
        special.softmax(-200 * empirical),
    )
    limit = np.sqrt((stats.entropy(posterior, np.ones(33)) + np.log(2 * 200**0.5 / 0.05)) / 400)
    found = result.trials().filter(regex=r"claim\.(upper|risk)$").iloc[0]
    assert found.tolist() == pytest.approx([limit, posterior @ (true - empirical)], abs=1e-5)
    assert result.rows()[0]["verdict"] == "holds" and not disagreements(result)


@pytest.mark.slow
def test_the_occam_bound_pays_for_its_own_parameters():
    result = qbjax.run(EXAMPLES / "occam.toml", trials=4)
    row, name = result.trials().iloc[0], "occam.py:spaced(zero=0.8)"
    terms = resolve_one(qbjax.load_study(EXAMPLES / "occam.toml"), 0).bounds[1].terms
    surprise = -10 * np.log(0.8) - 2 * np.log(0.2 / 32) + terms.confidence
    assert row[f"{name}.upper"] - row[f"{name}.empirical"] == pytest.approx(
        (surprise / 2 / terms.size) ** 0.5, rel=1e-4
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (shifted, "shifted needs by; list it as a table"),
        ({"kind": shifted, "bye": 1}, "no argument 'bye' of its own; did you mean 'by'"),
        ({"kind": shifted, "by": 1, "trial": 1}, "no argument 'trial'"),
        ({"kind": "kl", "prior": 1}, "no argument 'prior'"),
        ({"by": 1}, "a table needs a kind"),
        ({"kind": shifted, "by": 1, "name": "kl"}, "no built-in bound has"),
        (Claim(lambda trial, terms: trial.y[0] > 0), "two numbers, a value and its limit"),
        (Claim(lambda trial, terms: (trial.y, 0)), r"returned shapes \(\(100,\), \(\)\)"),
        (Claim(lambda trial: (0, 1)), "a function"),
        (slope, "wrap it in qbjax.Claim"),
        (Bound(lambda losses, terms, trial: trial.system.theta), "may not see trial.system"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(entry, cause):
    with pytest.raises(InputError, match=cause):
        qbjax.run({"n": 100, "bounds": [entry]})


@pytest.mark.parametrize("subject", [Claim(slope), lambda losses, terms, trial: 1.0])
def test_falsify_asks_for_a_study_where_losses_are_not_enough(subject):
    with pytest.raises(InputError, match="study"):
        qbjax.falsify(subject)
