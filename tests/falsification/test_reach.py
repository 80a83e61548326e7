"""The search reaches large classes, long records and every kind of bound, with work that no clock decides."""

import random
import runpy
import time
from itertools import count

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax.bounds import Bound
from qbjax.falsification.bound_under_test import BoundUnderTest
from tests.support import FALSE_ALARM, SUSPECTS

MUTANTS = runpy.run_path(str(SUSPECTS / "mutants.py"))
AT_SCALE = runpy.run_path(str(SUSPECTS / "at_scale.py"))


def hoeffding(losses, terms):
    return losses.mean() + terms.loss_max * (terms.log_term / (2 * terms.size)) ** 0.5


def test_a_wrong_rate_is_found_beyond_ten_billion_points():
    assert qbjax.falsify(AT_SCALE["wrong_rate"], families=["two values"], effort=0.01).verdict == "survived"
    result = qbjax.falsify(AT_SCALE["wrong_rate"], families=["long records"], effort=0.01)
    assert result.counterexample.n > 10**10 and result.counterexample.at_least and result.study.n <= 2 * 10**6
    assert "No study" in result.notes[0]


def test_a_wrong_union_is_found_with_many_models():
    case = qbjax.falsify(AT_SCALE["dependence_of_one_model"], families=["sticky chains"], effort=0.5).counterexample
    assert case.total_bits >= 2


def test_a_wrong_variance_on_blocks_is_found_in_a_long_chain():
    case = qbjax.falsify(AT_SCALE["bernstein_by_points"], families=["moving windows"], effort=0.01).counterexample
    assert case.n > 10**6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("mirrored_chernoff", "two values"),
        ("one_point_for_each_mixing_time", "sticky chains"),
        pytest.param("blocks_without_range", "random walks", marks=pytest.mark.long),
        pytest.param("kurtosis_from_below", "heavy tails", marks=pytest.mark.long),
    ],
)
def test_each_kind_of_bound_is_broken_and_a_study_shows_it(name, family):
    result = qbjax.falsify(AT_SCALE[name], families=[family])
    case, (row,) = result.counterexample, qbjax.run(result.study, trials=min(result.study.trials, 20_000)).rows()
    low, high = stats.binomtest(row["violations"], row["trials"]).proportion_ci(1 - FALSE_ALARM)
    assert row["failed"] == row["undecided"] == 0 and row["rate"] > case.delta
    assert low < case.ci_high and case.ci_low < high


def test_a_coarse_search_within_a_true_bound_convicts_nothing_in_long_records():
    def rounded_down(losses, terms):
        return jnp.floor(hoeffding(losses, terms) / terms.loss_max * 2**20) * terms.loss_max / 2**20

    def overflowing(losses, terms):
        return losses.mean() + terms.loss_max * (terms.log_term * terms.size**2 / (2 * terms.size**3)) ** 0.5

    for function in (rounded_down, overflowing):
        assert qbjax.falsify(function, families=["long records"], effort=0.2).verdict == "survived"


def test_a_busy_machine_gives_the_same_result(monkeypatch):
    quiet = qbjax.falsify("fast", families=["sticky chains"], effort=0.1).document()
    ticks = count(time.monotonic(), 1000)  # each look at the clock finds that the process has waited for long
    monkeypatch.setattr("qbjax.study.run.schedule.time.monotonic", lambda: next(ticks))
    assert qbjax.falsify("fast", families=["sticky chains"], effort=0.1).document() == quiet and quiet["complete"]


def in_a_python_loop(losses, terms):
    total = 0.0
    for loss in losses.array():
        total = total + loss
    return total / terms.size + terms.loss_max


def of_every_pair(losses, terms):
    return hoeffding(losses, terms) + abs(losses.array()[:, None] - losses.array()[::-1]).mean()


def over_every_count(losses, terms):
    return hoeffding(losses, terms) + 0 * np.arange(int(terms.size)).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "most"), [(in_a_python_loop, 1000), (of_every_pair, 1000), (over_every_count, 10**6)]
)
def test_a_bound_whose_cost_grows_with_its_sample_is_shown_short_ones(function, most):
    assert 100 <= BoundUnderTest(Bound(function), "costly").most_points <= most


def test_a_slow_bound_runs_out_of_work_and_its_search_is_complete():
    def slow(losses, terms):
        return float(hoeffding(losses, terms)) + 0 * np.zeros(2**20)[0]  # its memory counts, though it takes no time

    result = qbjax.falsify(slow, families=["two values"])
    assert result.verdict == "survived" and result.complete and 3 < result.families[0].cases < 100


FALSE_AT_ONCE = ("without the union", "without ln 1/δ", "with n for the effective n", "without the cost of mixing")
"""No bound on spaced points survives these, whatever its constants."""


@pytest.mark.slow
def test_a_seeded_sample_of_mutants_is_broken():
    names = [name for name, bound in MUTANTS["ORIGINALS"].items() if bound.points == "spaced"]
    chooser = random.Random(0)
    for name in chooser.sample(names, 5):
        mutants = MUTANTS["mutants_of"](name)
        damage = chooser.choice([damage for damage in FALSE_AT_ONCE if damage in mutants])
        result = qbjax.falsify(mutants[damage], families=["two values", "sticky chains"], effort=0.2)
        assert result.verdict == "broken" and result.failure is None, (name, damage)


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        f"{path}:{name}"
        for path in sorted((SUSPECTS / "blind").glob("*.py"))
        for name in runpy.run_path(str(path))["FALSE"]
    ],
    ids=lambda name: name.rpartition(":")[2],
)
def test_each_bound_that_was_written_blind_is_violated(name):
    assert qbjax.falsify(name).counterexample.rate is not None


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in MUTANTS["ORIGINALS"] if name not in qbjax.bounds.BOUNDS])
def test_each_textbook_bound_survives(name):
    result = qbjax.falsify(MUTANTS["ORIGINALS"][name], seed=1)
    assert result.verdict == "survived" and result.complete
