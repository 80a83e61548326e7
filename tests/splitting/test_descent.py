"""The descent and its limits, on trials that NumPy judges, against exact laws."""

import math

import numpy as np
import pytest
from scipy import stats

from qbjax.splitting import limits
from qbjax.splitting.descent import Descent, Ending
from qbjax.splitting.rates import measured_rate
from qbjax.splitting.scoring import scores_of
from qbjax.splitting.smooth_risks import interpolated
from qbjax.splitting.violations import Confirmation
from qbjax.study.trial.verdict import judge
from tests.support import FALSE_ALARM, assert_mean

KEYS = 20
NOTHING_COUNTED = {"bound": "claim", "delta": 0.05, "verdict": "holds", "trials": 1000} | dict.fromkeys(
    ("violations", "undecided", "failed", "condition", "event", "target", "spacing", "mixing", "precision"), 0
)


def descended(claim, seed=0, down_to=1e-12, counted=0):
    """Return the row of a claim on `KEYS` uniform numbers, its notes, and its descent. `claim` may add an error.

    `counted` is the number of violations in 1,000 ordinary trials.
    """

    def judge_particles(particles, settles):
        value, limit, *error = np.broadcast_arrays(*claim((particles[..., 0] + 0.5) / 2**32))
        return judge(
            np.zeros(len(value)), 1.0 * limit, 1.0 * value, error[0] / (8 if settles else 1) if error else 0.0, np.inf
        )

    descent = Descent(judge_particles, KEYS, down_to, np.random.default_rng(seed))
    while not descent.ending:
        descent.advance()
    tally = descent.tally(settles=True)
    confirmation = Confirmation(None, object() if descent.violators else None)
    rate = measured_rate(
        NOTHING_COUNTED | {"violations": counted, "rate": counted / 1000}, descent, tally, confirmation
    )
    return rate.as_row(), " ".join(rate.notes), descent


def large_sum(chance):
    """The sum of exponentials exceeds its quantile."""
    return lambda uniforms: (-np.log(uniforms).sum(1), stats.gamma(KEYS).isf(chance))


@pytest.mark.slow
def test_estimates_are_unbiased_and_intervals_hold_the_rate():
    found = [descended(large_sum(1e-6), seed) for seed in range(40)]
    assert_mean(np.exp([descent.tally(settles=False).violated for *_, descent in found]).ravel() / 1e-6, 1)
    misses = sum(not row["log10_low"] <= -6 <= row["log10_high"] for row, *_ in found)
    assert stats.binom(40, 0.05).sf(misses - 1) > FALSE_ALARM
    assert max(row["log10_high"] - row["log10_low"] for row, *_ in found) < 1.2


def test_the_curve_is_the_law_of_the_score():
    row, notes, _ = descended(large_sum(1e-9))
    shares, chances = np.array(row["curve"]).T
    law = stats.gamma(KEYS)
    assert abs(chances - law.logsf(shares * law.isf(1e-9)) / np.log(10)).max() < 0.4
    assert (np.diff(shares) > 0).all() and (np.diff(chances) < 0).all() and chances[0] > -0.01
    assert [1, row["log10_rate"]] in row["curve"] and (row["verdict"], row["reached"], notes) == ("holds", True, "")


def test_with_no_violation_it_gives_the_level_that_it_got_down_to():
    row, _, descent = descended(large_sum(1e-30), down_to=1e-8)
    assert (row["reached"], row["log10_rate"], row["log10_low"], row["verdict"]) == (False, None, None, "holds")
    assert row["curve"][-1][1] < row["log10_high"] <= -8 < row["curve"][-1][1] + 1
    assert descent.ending is Ending.DEEP_ENOUGH


@pytest.mark.parametrize("chance", [0.9, 0.3])
def test_a_common_violation_is_convicted(chance):
    row, *_ = descended(large_sum(chance), counted=round(1000 * chance))
    assert row["verdict"] == "violated" and 10 ** row["log10_rate"] == pytest.approx(chance, abs=0.06)


@pytest.mark.parametrize("limit", [0, -7])
def test_a_limit_that_is_not_positive_can_be_steered_to(limit):
    row, *_ = descended(lambda uniforms: (np.subtract(*large_sum(1e-6)(uniforms)) + limit, limit))
    assert row["log10_rate"] == pytest.approx(-6, abs=0.4)


def test_a_count_is_steered_through_its_ties_and_rounding():
    def heads(uniforms):
        return (uniforms < 0.4).sum(1) * (1 + 1e-7 * uniforms[:, 0]), KEYS - 0.5

    assert descended(heads)[0]["log10_rate"] == pytest.approx(KEYS * math.log10(0.4), abs=0.5)


def test_a_score_with_a_ceiling_stops_there():
    row, notes, _ = descended(lambda uniforms: ((uniforms < 0.5).sum(1), KEYS + 1))
    assert "stopped rising" in notes and row["verdict"] == "holds"
    assert -KEYS * math.log10(2) - 0.4 < row["log10_high"] < -KEYS * math.log10(2) + 1


def test_a_score_that_creeps_toward_a_ceiling_is_not_followed_to_any_depth():
    row, notes, _ = descended(lambda uniforms: (-(uniforms[:, :6].sum(1) ** 12), 1), down_to=1e-40)
    # Six uniforms sum to under s with a chance of s⁶/720. Five levels raise −s¹² by under 10⁻³ from 10⁻⁶ on.
    share, chance = row["curve"][-1]
    assert chance == pytest.approx(np.log10((-share) ** 0.5 / 720), abs=0.4)
    assert -7 < row["log10_high"] < -5 and "stopped rising" in notes and row["verdict"] == "holds"


def test_yes_or_no_is_never_taken_for_a_small_rate():
    row, notes, _ = descended(lambda uniforms: (uniforms[:, 0] < 1e-8, 0.5))
    assert "nothing to steer by" in notes and row["log10_high"] > -3 and row["log10_rate"] is None


def test_one_draw_that_decides_all_collapses_the_particles():
    """The rate is 2·10⁻⁹ · `KEYS`, but a draw that is made afresh almost never stays as extreme."""
    row, notes, _ = descended(lambda uniforms: (-np.log(uniforms.min(1)), 20))
    assert (row["verdict"], row["log10_rate"]) == ("inconclusive", None) and "is inconclusive" in notes
    assert row["log10_high"] > -3 and row["curve"][-1][0] < 1


def test_a_violation_that_only_the_ordinary_trials_met_overrules_splitting():
    row, notes, _ = descended(large_sum(1e-30), down_to=1e-8, counted=1)
    assert row["reached"] and row["log10_low"] < -3 < row["log10_high"] and "missed a way" in notes


def test_a_rare_failure_counts_toward_the_upper_limit():
    def breaking(uniforms):
        value, limit = large_sum(1e-6)(uniforms)
        return np.where(value > limit, np.nan, value), 2 * limit

    row, notes, _ = descended(breaking)
    assert not row["reached"] and -6.3 < row["log10_high"] < -5.3 and "not finite" in notes


def test_an_error_in_the_true_value_widens_the_interval_on_both_sides():
    row, notes, _ = descended(lambda uniforms: (*large_sum(1e-6)(uniforms), 8.0))
    law = stats.gamma(KEYS)
    low, high = law.logsf(law.isf(1e-6) + np.array([5, -5])) / np.log(10)
    assert row["log10_low"] < low + 0.3 and row["log10_high"] > high - 0.3 and "too close to call" in notes
    assert row["log10_rate"] == pytest.approx(-6, abs=0.4) and row["share_error"] == pytest.approx(8 / law.isf(1e-6))


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_the_lower_limit_holds_for_estimates_that_are_all_or_nothing(share):
    """Exactly, over the number of runs that find anything."""
    counts = np.arange(8)
    lows = [limits.proved_lower_limit(np.where(counts[:7] < count, -np.log(share), -np.inf), 0.05) for count in counts]
    assert 0 <= stats.binom(7, share).pmf(counts)[np.array(lows) > 0].sum() <= 0.05
    assert lows[7] == pytest.approx(np.log(0.05) / 7 - np.log(share))


def test_an_infinite_bound_needs_none_of_its_width_and_a_failure_all():
    judgement = judge(np.ones(3), np.array([np.inf, 3, np.nan]), np.full(3, 2.0), 0.0, 9)
    assert scores_of(judgement).tolist() == [0, 0.5, np.inf]


@pytest.mark.parametrize(
    ("risk", "most_models"),
    [(np.cosh, 32), (lambda weight: 1.0 + (weight > 0.503), 500), (lambda weight: 1 + abs(weight - 0.4), 500)],
    ids=["smooth", "with a step", "with a kink"],
)
def test_risks_are_interpolated_only_where_they_are_smooth(risk, most_models):
    models, counts = np.random.default_rng(0).normal(0.5, 0.1, (500, 1, 1)).astype(np.float32), []

    def values_of(models):
        counts.append(len(models))
        return risk(models[:, 0].astype(float)), 0 * models[:, 0]

    found = interpolated(values_of, models)
    assert max(counts) <= most_models
    np.testing.assert_allclose(found, values_of(models), 2e-6)
