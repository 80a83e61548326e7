"""`stop = "decided"`: its interval, and where a condition stops."""

import math

import numpy as np
import pytest
from scipy import special

import qbjax
from qbjax.study.trial.stopping import any_time_interval, trials_until_decided
from tests.support import SMALL, cli

DECIDED = SMALL | {"trials": 100_000, "stop": "decided"}


def a_little_more(losses, terms):
    """On the AR(1) at n = 2,000 it fails in about one trial of eleven."""
    return losses.mean() + 0.04


CLOSE = DECIDED | {"bounds": [a_little_more, "fast"]}


def is_outside(count, trials, rate, delta):
    mixture = special.beta(count + 1, trials - count + 1 / delta) / special.beta(1, 1 / delta)
    return mixture / (rate**count * (1 - rate) ** (trials - count)) >= 20


@pytest.mark.parametrize(("count", "trials"), [(0, 92), (1, 3), (17, 400), (5, 5)])
def test_the_interval_is_where_the_martingale_is_under_20(count, trials):
    rates = np.linspace(1e-6, 1 - 1e-6, 200_001)
    with np.errstate(divide="ignore", over="ignore"):
        inside = rates[~is_outside(count, trials, rates, 0.05)]
    assert any_time_interval(count, trials, 0.05) == pytest.approx((inside[0], inside[-1]), abs=1e-5)


def test_a_rate_of_exactly_delta_is_seldom_given_a_verdict_however_long_it_is_watched():
    """Exactly: the law of the count among the paths that are still undecided."""
    undecided = np.ones(1)
    for trials in range(1, 1500):
        undecided = np.convolve(undecided, [0.95, 0.05])[:200]
        alive = np.flatnonzero(undecided)
        for count in (*alive[:3], *alive[-3:]):
            low, high = any_time_interval(count, trials, 0.05)
            undecided[count] *= low <= 0.05 < high
    assert 0.01 < 1 - undecided.sum() <= 0.05


@pytest.mark.parametrize(("delta", "expected"), [(0.05, 92), (0.01, 472), (0.001, 4741)])
def test_with_no_violation_it_stops_at_the_known_counts(delta, expected):
    none = np.zeros((5000, 1), bool)
    assert trials_until_decided(none, ~none, delta) == expected


def test_trials_that_were_not_judged_decide_nothing():
    none = np.zeros((5000, 1), bool)
    assert trials_until_decided(none, none, 0.05) is None


def test_a_study_stops_when_decided_and_says_so(computed):
    result = qbjax.run(DECIDED | {"sweep": {"delta": [0.05, 0.01]}})
    summary = result.summary()
    assert summary.trials.tolist() == [92, 92, 472, 472] and set(summary.verdict) == {"holds"}
    assert summary.ci_high[0] == any_time_interval(0, 92, 0.05)[1] > 1 - 0.025 ** (1 / 92)
    assert len(result.trials()) == len(computed) == 92 + 472
    assert "any stopping time" in " ".join(result.notes()) and "Only" not in " ".join(result.notes())


def test_trials_is_the_most_that_it_takes():
    result = qbjax.run(DECIDED, trials=80)
    assert [(row["trials"], row["verdict"]) for row in result.rows()] == [(80, "inconclusive")] * 2
    assert "takes at least 92" in " ".join(result.notes())


@pytest.mark.slow
def test_where_it_stops_follows_from_the_study_and_the_seed(tmp_path):
    fixed = qbjax.run(CLOSE | {"stop": "trials", "trials": 3000}, out=tmp_path / "fixed").trials()
    counts = (fixed["a_little_more.outcome"] == "violated").cumsum()
    expected = next(
        trials
        for trials, count in enumerate(counts, 1)
        if trials >= 92 and count > 0.05 * trials and is_outside(count, trials, 0.05, 0.05)
    )
    rows = qbjax.run(CLOSE).rows()
    assert [(row["trials"], row["verdict"]) for row in rows] == [(expected, "violated"), (expected, "holds")]

    qbjax.run(CLOSE, trials=50, out=tmp_path / "resumed")
    others = [qbjax.run(CLOSE, out=tmp_path / name) for name in ("resumed", "fixed")]
    for other in (*others, qbjax.load_result(tmp_path / "resumed"), qbjax.run(CLOSE, batch=37)):
        for row, other_row in zip(rows, other.rows(), strict=True):
            assert all(row[key] == other_row[key] for key in ("trials", "violations", "ci_low", "ci_high"))
    assert qbjax.load_result(tmp_path / "fixed").rows()[0]["trials"] == 3000


def test_a_gap_in_the_trials_ends_those_that_count(tmp_path):
    qbjax.run(DECIDED | {"delta": 0.01}, out=tmp_path)
    parts = sorted(tmp_path.glob("trials/*"))
    before_gap = int(parts[1].name.split("-")[1][1:])
    parts[1].unlink()
    (row, _) = qbjax.load_result(tmp_path).rows()
    assert (row["trials"], row["verdict"]) == (before_gap, "inconclusive")
    assert qbjax.run(DECIDED | {"delta": 0.01}, out=tmp_path).rows()[0]["trials"] == 472


@pytest.mark.slow
def test_a_report_names_the_interval_that_it_shows(tmp_path):
    qbjax.run(DECIDED, out=tmp_path)
    assert cli("report", tmp_path).returncode == 0
    for name in ("report.html", "summary.tex"):
        assert "anytime-valid" in (text := (tmp_path / name).read_text()) and "Clopper" not in text


@pytest.mark.parametrize("change", [{"stop": "soon"}, {"stop": math.nan}, {"sweep": {"stop": ["decided"]}}])
def test_a_bad_stop_is_refused(change):
    with pytest.raises(qbjax.InputError, match="stop"):
        qbjax.load_study(SMALL | change)
