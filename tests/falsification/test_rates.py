"""The rates that `falsify` computes, against published values, brute force and simulation."""

from dataclasses import replace
from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from qbjax.bounds import Bound
from qbjax.falsification import chains
from qbjax.falsification.attempt import Attempt, Chance
from qbjax.falsification.bound_under_test import BoundUnderTest, Values
from qbjax.falsification.falsify_bound import _case
from qbjax.falsification.independent import FiniteProcess, probe_finite
from qbjax.falsification.markov import spacing_for
from qbjax.falsification.setting import Setting
from qbjax.falsification.stopping import probe_stopping
from qbjax.study.spec.listed_bounds import named_bound
from qbjax.study.spec.plugins import Plugins
from qbjax.study.trial.verdict import VIOLATED, judge
from tests.support import FALSE_ALARM, SUSPECTS

COIN = 0.0, 1.0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@cache
def bound_under_test(entry):
    """Each is built once, since its compiled programs are its own."""
    name, bound = named_bound(entry, Plugins(SUSPECTS))
    return BoundUnderTest(bound, name)


def measured(under_test, process, rng, **numbers):
    setting = Setting.of(under_test.bound, **{"bits": 0, "delta": 0.05, "loss_max": 1.0} | numbers)
    return Attempt(process, setting, process.chance(under_test, setting, rng))


def narrow(losses, terms):
    return losses.mean() + 0.3 * terms.loss_max / terms.size**0.5


@pytest.mark.parametrize(
    ("name", "size", "spacing", "bits", "delta", "loss_max", "heads", "expected"),
    [
        ("false.py:bernstein_without_range", 100, 1, 0, 0.05, 1, 0.001, 0.904792),
        ("false.py:hoeffding_too_narrow", 10, 1, 4, 0.01, 1, 0.63, 0.108326),
        ("false.py:hoeffding_without_bits", 10, 1, 4, 0.05, 1, 0.588, 0.215676),
        ("false.py:hoeffding_with_n", 10, 10, 4, 0.01, 1, 0.493, 0.961056),
        ("false.py:hoeffding_without_range", 10, 1, 0, 0.05, 36, 0.02, 0.817073),
        ("false.py:kl_short_of_budget", 1000, 1, 32, 1e-6, 1, 0.03363, 5.97582e-6),
        ("fast-as-printed", 1000, 1, 1, 0.01, 36, 0.05, 0.116052),
        ("kl", 200, 1, 4, 0.05, 36, 0.0285, 0.048159),
    ],
)
def test_exact_rates_on_coins(rng, name, size, spacing, bits, delta, loss_max, heads, expected):
    numbers = {"size": size, "spacing": spacing, "bits": bits, "delta": delta, "loss_max": float(loss_max)}
    attempt = measured(bound_under_test(name), FiniteProcess(COIN, (1 - heads, heads)), rng, **numbers)
    assert attempt.chance.is_exact and attempt.rate == pytest.approx(expected, rel=2e-5)


def test_three_values_equal_the_sum_over_every_sequence(rng):
    values, law = np.array([0, 0.25, 1]), np.array([0.5, 0.3, 0.2])
    sequences = np.array(list(product(range(3), repeat=7)))
    expected = law[sequences].prod(1)[values[sequences].mean(1) + 0.3 / 7**0.5 < law @ values].sum()
    assert measured(
        bound_under_test(narrow), FiniteProcess(tuple(values), tuple(law)), rng, size=7
    ).rate == pytest.approx(expected)


@pytest.mark.parametrize(("values", "centre"), [(COIN, (0,)), ((0.0, 0.25, 1.0), (0, 0))])
def test_the_worst_law_is_as_bad_as_any_on_a_grid(rng, values, centre):
    under_test = bound_under_test(narrow)
    setting = Setting.of(under_test.bound, size=5, bits=0, delta=0.05, loss_max=1.0)
    laws = np.array([law for law in product(range(41), repeat=len(values)) if sum(law) == 40]) / 40
    sequences = np.array(list(product(range(len(values)), repeat=5)))
    violates = np.array(values)[sequences].mean(1) + 0.3 / 5**0.5 < (laws @ values)[:, None] * (1 - 2e-4)
    on_grid = (laws[:, sequences].prod(2) * violates).sum(1).max()
    attempt = probe_finite(under_test, setting, rng, values, centre)(1)
    assert attempt.rate >= 0.97 * on_grid
    assert attempt.rate == pytest.approx(attempt.process.chance(under_test, setting, rng).value)


def test_a_bound_that_pays_for_mixing_is_given_the_true_beta(rng):
    """The control whose uniform rate over two opposite models is 0.008170."""
    under_test, chain = bound_under_test("kl"), chains.sticky(COIN, speed=0.02, share=0.5)
    assert chain.beta(250, bits=0) == pytest.approx(0.98**250 / 2)
    attempt = measured(under_test, chain, rng, size=8, spacing=250, bits=1, beta=0.98**250 / 2)
    assert 2 * attempt.chance.value == pytest.approx(0.008170, rel=1e-3)
    spacing = spacing_for(under_test.bound, chain, size=8, bits=2, delta=0.05, mixing_share=0.5)
    assert 7 * 4 * 0.98**spacing / 2 <= 0.025 < 7 * 4 * 0.98 ** (spacing - 1) / 2


def test_a_masked_regime_fools_the_lag_1_correlation(rng):
    chain = chains.hidden(COIN, 0.01, ((0.0, 0.5), 1))
    attempt = measured(bound_under_test("false.py:effective_sample_size"), chain, rng, size=1000)
    low, high = attempt.limits(FALSE_ALARM)
    assert not attempt.chance.is_exact and low < 0.23 < high < low + 0.05


def narrow_from_below(losses, terms):
    return 2 * losses.mean() - narrow(losses, terms)


NARROW = [Bound(narrow), Bound(narrow_from_below, side="lower")]
"""Each is the other's mirror image, so it fails as often on losses that are turned upside down."""


@pytest.mark.parametrize("bound", NARROW, ids=["upper", "lower"])
def test_the_worst_coin_is_as_bad_from_either_side(rng, bound):
    """It fails on two heads or fewer of five once the risk passes 0.4 + 0.3/√5, and on none once it passes 0.3/√5."""
    under_test = bound_under_test(bound)
    setting = Setting.of(bound, size=5, bits=0, delta=0.05, loss_max=1.0)
    attempt = probe_finite(under_test, setting, rng, COIN, (0,))(1)
    worst = max(stats.binom.cdf(heads, 5, heads / 5 + 0.3 / 5**0.5) for heads in range(5))
    assert attempt.rate == pytest.approx(worst, rel=2e-3)
    assert attempt.rate == pytest.approx(attempt.process.chance(under_test, setting, rng).value)


@pytest.mark.parametrize("values", [(0.0, 1.0), (0.25, 1.0), (0.0, 1 / 64, 1.0), (1 / 256, 0.25, 1.0)])
@pytest.mark.parametrize("bound", NARROW, ids=["upper", "lower"])
def test_the_worst_law_keeps_to_kappa(rng, bound, values):
    under_test = bound_under_test(replace(bound, needs=["kappa"]))
    for kappa in (1.1, 3, 30):
        setting = Setting.of(under_test.bound, size=20, bits=0, delta=0.05, loss_max=1.0, kappa=kappa)
        worst = probe_finite(under_test, setting, rng, values, (0,) * (len(values) - 1))(1).process
        for law in (worst.law, worst.rounded(under_test, setting, rng).law):
            assert np.dot(law, np.square(values)) <= kappa * np.dot(law, values) ** 2


@pytest.mark.parametrize("bound", NARROW, ids=["upper", "lower"])
def test_losses_that_stop_do_the_harm_that_every_sequence_gives(rng, bound):
    under_test, n, heads, expected = bound_under_test(replace(bound, target="path")), 10, 0.4, 0
    for tosses in map(np.array, product((0, 1), repeat=n)):
        ever_fails = (heads * np.arange(1, n + 1) / n > tosses.cumsum() / n + 0.3 / n**0.5).any()
        expected += ever_fails * np.where(tosses, heads, 1 - heads).prod()
    setting = Setting.of(under_test.bound, size=n, bits=0, delta=0.05, loss_max=1.0)
    attempt = probe_stopping(under_test, setting, rng, 1.0, heads)(1)
    assert attempt.rate == pytest.approx(expected)
    low, high = attempt.process.simulated_probe(under_test, setting, rng, 20_000)(1).limits(FALSE_ALARM)
    assert low < expected < high


def first_loss_decides(losses, terms):
    return jnp.where((losses.array()[0] > 0) & (losses.mean() < 0.22), 0.0, 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "size"), [(0.5, 5), (0.5, 20)])
def test_a_bound_that_heeds_order_is_not_judged_by_one_order(rng, heads, size):
    expected = heads * stats.binom.cdf(int(0.22 * size) - 1, size - 1, heads)
    for _ in range(8):
        attempt = measured(
            bound_under_test(first_loss_decides), FiniteProcess(COIN, (1 - heads, heads)), rng, size=size
        )
        low, high = attempt.limits(FALSE_ALARM / 16)
        assert not attempt.chance.is_exact and low <= expected <= high


@pytest.mark.parametrize("loss_max", [2.0**-12, 1, 10_000])
@pytest.mark.parametrize(("sign", "least"), [(1, 1e-9), (-1, 2e-6)])
def test_what_the_search_counts_as_a_violation_the_judge_does_too_in_float32(loss_max, sign, least):
    bounds = np.array([sign < 0, *np.geomspace(least, 0.9998, 200)])
    risks = sign * Values(sign * bounds, bounds, sign).covered()
    bounds, risks = ((shares * loss_max).astype(np.float32) for shares in (bounds, risks))
    zeros = np.zeros_like(bounds)
    assert (judge(zeros, bounds, risks, zeros, loss_max, sign=sign).outcome == VIOLATED).all()


def test_limits_of_draws_from_a_part_of_the_samples_allow_for_the_rest():
    low, high = Chance(0.02, draws=100, scope=0.1).limits(0.025)
    assert (low, high) == pytest.approx((0.01266555521, 0.9 + 0.02918426891))


def test_a_rate_that_leaves_samples_out_is_called_a_lower_limit(rng):
    def of_ten_losses(losses, terms):
        return losses.array()[:10].mean() + 0.45

    # It fails just when the first ten coins show no head, and one order of each sample finds few of those.
    under_test, coins = BoundUnderTest(Bound(of_ten_losses), "ten"), FiniteProcess(COIN, (0.5, 0.5))
    attempts = [measured(under_test, coins, rng, size=100, bits=10) for _ in range(20)]
    rate = 1 - (1 - 2.0**-10) ** 2**10
    partial = [_case(attempt) for attempt in attempts if attempt.chance.scope < 1]
    assert partial and all(case.at_least and case.ci_low < rate for case in partial)
    assert all(f"probability at least {case.ci_low:.3g}," in case.description for case in partial)
    assert not any(_case(attempt).at_least for attempt in attempts if attempt.chance.scope == 1)
