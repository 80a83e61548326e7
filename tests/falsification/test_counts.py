"""The laws of counts in long records, and the tilted draws that find rare failures, against direct sums."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from qbjax.bounds import Bound
from qbjax.falsification import chains
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.independent import CoinProcess, SkewedProcess
from qbjax.falsification.markov import ChainProcess
from qbjax.falsification.setting import Setting
from tests.support import FALSE_ALARM, assert_mean

COIN = 0.0, 1.0
TRANSITION, LAW, HEADS = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.75, 0.25]), np.array([0.2, 0.9])


def offset(losses, terms):
    """κ carries the width, so that one compiled bound serves every case."""
    return losses.mean() + terms.kappa


def offset_of_array(losses, terms):
    return losses.array().mean() + terms.kappa


UNDER_TEST = {}


def setting_for(width=0.0, points="all", function=offset, **numbers):
    """Return a bound of this width, which is a lower bound if that is negative, and its setting."""
    bound = Bound(function, points, needs=["kappa"], side="lower" if width < 0 else "upper")
    if bound not in UNDER_TEST:
        UNDER_TEST[bound] = BoundUnderTest(bound, "offset")
    numbers = {"bits": 0, "delta": 0.05, "loss_max": 1.0, "kappa": width} | numbers
    return UNDER_TEST[bound], Setting.of(bound, **numbers)


def by_recursion(chain, points):
    """The law of the count, one step at a time. It only adds and multiplies, so it is right however far out."""
    heads, joint = np.array(chain.heads)[:, None], np.zeros((len(chain.heads), points + 1))
    joint[:, 0] = chain.law
    for _ in range(points):
        joint = chain.matrix.T @ joint
        joint = (1 - heads) * joint + heads * np.roll(joint, 1, 1)
    return joint.sum(0)


@pytest.mark.parametrize(("lag", "points", "stride"), [(1, 6, 1), (1, 3, 3), (2, 7, 1), (4, 4, 2), (3, 4, 2)])
def test_a_chains_count_has_the_law_that_every_path_gives(lag, points, stride):
    chain = ChainProcess(tuple(map(tuple, TRANSITION)), tuple(HEADS), COIN, "", lag)
    expected = np.zeros(points + 1)
    for path in map(np.array, product((0, 1), repeat=(points - 1) * stride + 1)):
        count = [1]
        for chance in HEADS[path[::stride]]:
            count = np.convolve(count, [1 - chance, chance])
        expected += LAW[path[:lag]].prod() * TRANSITION[path[:-lag], path[lag:]].prod() * count
    under_test, setting = setting_for(points="spaced", size=points, spacing=stride)
    np.testing.assert_allclose(chain.count_law(under_test, setting, 512).masses, expected, atol=1e-14)

    for drawing in (chain, replace(chain, has_path_risk=True)):
        highs = drawing.draw(np.random.default_rng(0), 20_000, setting).arrays.sum(1).astype(int)
        assert stats.chisquare(np.bincount(highs, minlength=points + 1), 20_000 * expected).pvalue > FALSE_ALARM


CHAINS = {
    "sticky": chains.sticky(COIN, 0.2, 0.3),
    "bursts": chains.bursts(COIN, 10, 2, 0.1),
    "periodic": chains.periodic(COIN, 3, 0.1, (0.05, 0.6)),
    "windows": chains.windows(COIN, 8, 0.1),
    "walk": chains.ladder(COIN, 4, 0.9, -2, 0.5),
}


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("name", CHAINS)
def test_a_long_chains_cells_hold_what_a_recursion_gives_far_into_the_tail(name, side):
    chain, expected = CHAINS[name], by_recursion(CHAINS[name], 6000)
    under_test, setting = setting_for(side, size=6000, bits=64, delta=1e-9)
    law = chain.count_law(under_test, setting, 256)
    sums = np.array([expected[start : start + law.width].sum() for start in law.starts])
    assert law.width > 1 and sums[::side][0] < 1e-32 and law.masses.sum() == pytest.approx(1)
    np.testing.assert_allclose(law.masses, sums, rtol=0.02)


def test_a_law_with_a_spike_is_given_count_by_count_or_not_at_all():
    frozen = chains.sticky(COIN, 0.0002, 0.5)
    law = frozen.count_law(*setting_for(size=2000), 256)
    np.testing.assert_allclose(law.masses, by_recursion(frozen, 2000), rtol=1e-6)
    assert frozen.count_law(*setting_for(size=20_000), 256) is None


@pytest.mark.parametrize(
    ("process", "size", "variance"),
    [(CoinProcess(COIN, 0.5), 10**12, 0.25), (chains.sticky(COIN, 0.002, 0.5), 10**10, 0.25 * 1.998 / 0.002)],
    ids=["coin", "chain"],
)
@pytest.mark.parametrize(("errors", "bits"), [(2, 0), (-2, 0), (9, 64)])
def test_the_longest_records_fail_as_often_as_the_normal_law_says(process, size, variance, errors, bits):
    """The two laws are symmetric, so at these sizes they are normal to a part in a thousand."""
    deviation = (variance / size) ** 0.5
    under_test, setting = setting_for(errors * deviation, size=size, bits=bits)
    margin = 1e-3 * (1e-6 + 1e-4 * 0.5) / deviation
    chance = process.chance(under_test, setting, np.random.default_rng(0))
    assert chance.value == pytest.approx(stats.norm.sf(abs(errors) + margin), rel=0.02) and not chance.is_exact


def test_a_bound_that_fails_on_the_middle_of_each_cell_alone_is_not_convicted():
    def on_a_lattice(losses, terms):
        count = (losses.mean() * terms.size).round()
        return 1.0 * (count % terms.kappa != terms.epsilon)

    process = CoinProcess(COIN, 0.5)
    under_test, setting = setting_for(function=on_a_lattice, size=10**10)
    law = process.count_law(under_test, setting, 64 * 256)
    lattice = {"kappa": law.width, "epsilon": (law.starts[0] + law.width // 2) % law.width}
    chance = process.chance(
        under_test, setting._replace(terms=setting.terms._replace(**lattice)), np.random.default_rng(0)
    )
    low, high = chance.limits(FALSE_ALARM)
    assert chance.scope > 0.99 and low < 1 / law.width < high < 0.05


@pytest.mark.parametrize(
    ("name", "points", "size", "spacing", "width"),
    [("sticky", "all", 1000, 1, 0.19), ("walk", "all", 1000, 1, -0.35), ("windows", "blocks", 20, 25, 0.25)],
)
def test_tilted_draws_find_a_rate_that_plain_ones_could_not(name, points, size, spacing, width):
    chain, rng = CHAINS[name], np.random.default_rng(0)
    means = np.arange(1001) / 1000
    expected = by_recursion(chain, 1000)[np.sign(width) * (chain.risk - means - width) > 1e-4].sum()
    under_test, setting = setting_for(width, points, offset_of_array, size=size, spacing=spacing, delta=4 * expected)
    chance = chain.simulated_probe(under_test, setting, rng, 8192)(1).chance
    low, high = chance.scope * np.array(
        stats.binomtest(round(chance.value / chance.scope * 8192), 8192).proportion_ci(1 - FALSE_ALARM)
    )
    assert expected < 1e-4 and chance.is_lower_limit and 0.3 * expected < low < expected < high


def test_tilted_uniform_losses_fail_as_often_as_the_volume_of_a_simplex():
    """Twenty uniforms sum to under 1 with probability 1/20!, which is 4·10⁻¹⁹."""
    expected = 1 / np.prod(np.arange(1.0, 21))
    under_test, setting = setting_for(0.45 - 5.1e-5, size=20, delta=4 * expected)
    chance = SkewedProcess(0, 1, 1).simulated_probe(under_test, setting, np.random.default_rng(0), 50_000)(1).chance
    assert chance.value == pytest.approx(expected, rel=0.3)  # over five standard errors


def test_a_pareto_tail_has_its_mean_and_its_kappa():
    process, pareto = SkewedProcess(0, 1, -0.2), stats.pareto(5)
    assert (process.risk, process.kappa) == pytest.approx((pareto.mean(), pareto.moment(2) / pareto.mean() ** 2))
    losses = process.draw(np.random.default_rng(0), 100, setting_for(size=100)[1]).arrays
    assert stats.kstest(losses.ravel(), pareto.cdf).pvalue > FALSE_ALARM and SkewedProcess(0, 1, -0.6).kappa == np.inf


def test_an_echo_shows_no_correlation_before_its_lag():
    losses = chains.hidden(COIN, 0.01, (COIN, 7)).draw(np.random.default_rng(0), 4000, setting_for(size=8)[1]).arrays
    for lag in range(1, 8):
        assert_mean(4 * (losses[:, 0] - 0.5) * (losses[:, lag] - 0.5), 0.98 if lag == 7 else 0)


def test_a_moving_window_has_the_mean_and_the_beta_of_its_coins():
    chain = chains.windows(COIN, width=3, heads=0.2)
    assert chain.risk == pytest.approx(1 - 0.8**3)
    assert chain.count_law(*setting_for(size=5), 512).masses[0] == pytest.approx(0.8**7)
    assert chain.beta(2, bits=0) > 0.1 and chain.beta(3, bits=0) == pytest.approx(0, abs=1e-14)


def test_the_mixing_time_of_several_models_is_at_least_that_of_their_joint_chain():
    chain = CHAINS["sticky"]
    joint, law = chain.matrix, chain.law
    for bits in range(3):
        distances = [abs(np.linalg.matrix_power(joint, steps) - law).sum(1).max() / 2 for steps in range(1, 40)]
        exact = 1 + np.argmax(np.array(distances) <= 0.25)
        assert exact <= chain.mixing_time(bits) <= (2 * exact if bits else exact)
        joint, law = np.kron(joint, joint), np.kron(law, law)
