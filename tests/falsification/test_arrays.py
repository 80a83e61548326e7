"""Bounds that read `losses.array()`: counted where they can be, else simulated in long records and in rare orders."""

import runpy

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax.bounds import ArrayLosses, Bound, kl
from qbjax.falsification.attempt import Chance
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.independent import CoinProcess
from qbjax.falsification.markov import _moves
from qbjax.falsification.rare_orders import SplitCoinProcess
from qbjax.falsification.setting import Setting
from tests.support import FALSE_ALARM, SUSPECTS

AT_SCALE = runpy.run_path(str(SUSPECTS / "at_scale.py"))


def test_a_bound_that_treats_all_entries_alike_is_broken_beyond_any_array():
    case = qbjax.falsify(AT_SCALE["wrong_rate_on_the_array"], families=["long records"], effort=0.01).counterexample
    assert case.n > 10**8


@pytest.mark.slow
def test_a_length_that_counts_cannot_serve_accuses_no_bound():
    def with_a_pair(losses, terms):
        return losses.array().mean() + jnp.sort(jnp.array([terms.loss_max, 2 * terms.loss_max]))[0]

    result = qbjax.falsify(with_a_pair, families=["two values"], effort=0.05)
    assert result.verdict == "survived" and result.failure is None


@pytest.mark.slow
def test_a_bound_that_builds_arrays_of_its_own_is_not_asked_for_huge_ones():
    def harmonic(losses, terms):
        return losses.array().mean() + np.sum(1 / np.arange(1, len(losses.array()) + 1))

    assert 10**5 <= BoundUnderTest(Bound(harmonic), "harmonic").most_points <= 10**7


@pytest.mark.slow
def test_a_bound_that_sorts_is_broken_in_a_long_record():
    assert qbjax.falsify(AT_SCALE["trimmed_mean"], families=["long records"], effort=0.01).counterexample.n >= 10**5


@pytest.mark.slow
def test_a_true_bound_that_needs_its_array_survives_the_longest_ones():
    def after_the_first(losses, terms):
        return kl(ArrayLosses(losses.array()[1:]), terms._replace(size=terms.size - 1))

    result = qbjax.falsify(Bound(after_the_first, points="spaced"), families=["long records"], effort=0.01)
    assert result.verdict == "survived" and result.failure is None


def test_a_long_walk_in_lanes_is_the_walk_step_by_step():
    edges, targets = np.array([0.999, 1, 1.002, 2]), np.array([0, 1, 0, 1])
    state, uniforms = np.array([[0], [1]]), np.random.default_rng(0).random((10**5, 2, 1))
    moves = _moves(edges, targets, state, uniforms)
    before = np.concatenate([state[None], targets[moves[:-1]]])
    assert (moves == np.where(before == 0, uniforms >= 0.999, 2 + (uniforms >= 0.002))).all()


@pytest.mark.slow
def test_splitting_finds_the_order_that_breaks_a_bound():
    result = qbjax.falsify(AT_SCALE["recent_losses_count_more"], families=["rare orders"], effort=0.01)
    assert result.verdict == "broken" and result.counterexample.at_least


@pytest.mark.slow
def test_a_tight_bound_on_every_other_loss_survives_splitting():
    def on_every_other(losses, terms):
        used = losses.array()[::2]
        return kl(ArrayLosses(used), terms._replace(size=len(used)))

    result = qbjax.falsify(Bound(on_every_other, points="spaced"), families=["rare orders"], effort=0.05)
    assert result.verdict == "survived" and 0.001 < result.families[0].worst_ratio < 1


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_splitting_is_unbiased_and_its_limit_is_near_the_binomial_tail(side):
    sign = 1 if side == "upper" else -1
    bound = Bound(lambda losses, terms: losses.array()[::2].mean() + sign * 0.31, side=side)
    setting = Setting.of(bound, size=100, bits=8, delta=1e-4, loss_max=1.0)
    exact = stats.binom.cdf(9, 50, 0.5)
    chance = SplitCoinProcess((0.0, 1.0), 0.5).chance(
        BoundUnderTest(bound, "half"), setting, np.random.default_rng(0), draws_factor=100
    )
    assert abs(np.mean(chance.estimates) - exact) < 5 * stats.sem(chance.estimates) < 0.5 * exact
    assert exact / 3 < chance.limits(FALSE_ALARM)[0] < exact


@pytest.mark.parametrize("points", ["all", "blocks"])
def test_a_tilted_coin_gives_the_binomial_tail(points):
    bound = Bound(lambda losses, terms: losses.mean() + 0.1505 + 0 * losses.array()[0], points=points)
    size, spacing = (400, 1) if points == "all" else (20, 10)
    setting = Setting.of(bound, size=size, bits=0, delta=1e-9, loss_max=1.0, spacing=spacing)
    chance = CoinProcess((0.0, 1.0), 0.5).chance(BoundUnderTest(bound, "mean"), setting, np.random.default_rng(0))
    low, exact = chance.limits(FALSE_ALARM)[0], stats.binom.cdf(139, 400, 0.5)
    assert exact / 2 < low < exact


@pytest.mark.parametrize("chance_of_a_hit", [0.02, 0.3, 1.0])
def test_the_limit_on_unbiased_estimates_holds_however_skewed_they_are(chance_of_a_hit):
    rng = np.random.default_rng(0)
    estimates = (rng.random((2000, 24)) < chance_of_a_hit) / chance_of_a_hit * rng.exponential(size=(2000, 24))
    limits = np.array([Chance.of_unbiased(row).limits(0.1)[0] for row in estimates])
    assert (limits > 1).mean() < 0.1 and np.median(limits) >= 0.5 * (chance_of_a_hit == 1)
