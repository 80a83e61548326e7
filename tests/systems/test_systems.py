from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax import InputError
from qbjax.losses import Squared
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.stepping import Stepping
from qbjax.study.record import Record
from qbjax.systems import AR1, ARX, Independent, MarkovChain, SwitchedARX
from tests.support import Tanh, assert_mean, trajectories


@pytest.mark.slow
@pytest.mark.parametrize("n", [300, 5003])
def test_ar1_is_stationary_from_its_first_pair(n):
    x, y = trajectories(AR1(0.9, 2.0), 1500, n)
    np.testing.assert_allclose(x[:, 0, 1:], y[:, :-1], atol=2e-5)
    assert_mean(x[:, 0, 0] ** 2, 4 / 0.19)
    innovations = y - 0.9 * x[:, 0]
    assert_mean((innovations**2).mean(1), 4)
    assert_mean((innovations[:, 1:] * innovations[:, :-1]).mean(1), 0)


def test_independent_pairs_share_nothing():
    x, y = trajectories(Independent(), 200, 1000)
    assert_mean((x[:, 0] * y).mean(1), 0.5 * 4 / 3)
    assert_mean((y**2).mean(1), 4 / 3)
    assert_mean((x[:, 0, 1:] * y[:, :-1]).mean(1), 0)


@pytest.mark.long
def test_switched_system_has_the_papers_moments():
    system = SwitchedARX()
    assert system.noise_std**2 == pytest.approx(0.0071345926, rel=1e-8)
    x, y = trajectories(system, 400, 5000)
    assert_mean((x**2).sum(1).mean(1), 16.3596)
    assert_mean((abs(y[:, :3]) > 3).mean(1), 0.18, slack=0.005)
    assert_mean(Squared(3)(y, np.einsum("jd,tdn->jtn", system.coefficients, x)).mean(1), 0.005377, slack=2e-5)
    np.testing.assert_allclose(x[:, [1, 3], 1:], x[:, [0, 2], :-1], rtol=1e-4, atol=1e-4)


def test_arx_of_other_orders_obeys_its_equation():
    x, y = trajectories(ARX([0.5, -0.2, 0.1, 2.0], nb=1, noise_std=0.1), 50, 1000)
    assert_mean(((y - np.einsum("d,tdn->tn", [0.5, -0.2, 0.1, 2.0], x)) ** 2).mean(1), 0.01)
    np.testing.assert_array_equal(x[:, 2, 3:], y[:, :-3])


def test_a_users_class_is_burnt_in_and_joined_across_blocks():
    x, y = trajectories(Tanh(5.0), 100, 1009)
    np.testing.assert_array_equal(x[:, 0, 1:], y[:, :-1])
    assert abs(x[:, 0, 0]).mean() > 4
    noise = y - 5 * np.tanh(x[:, 0])
    assert abs(np.corrcoef(noise.T) - np.eye(1009)).max() < 0.7  # a reused block would give 1


def test_noise_may_use_poisson():
    class Counts(Tanh):
        def noise(self, key, steps):
            return jax.random.poisson(key, 3.0, (steps,))

    assert_mean(trajectories(Counts(0.0), 20, 100)[1].ravel(), 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "n", "lane_blocks"),
    [(AR1(0.999), 4096, 1), (AR1(0.999), 5001, 3), (SwitchedARX(), 4096, 1), (ARX([1.8, -0.9], nb=0), 5001, 3)],
    ids=["ar1, whole lanes", "ar1, a short last lane", "switched, whole lanes", "ar2, a short last lane"],
)
def test_lanes_equal_the_sequential_scan(system, n, lane_blocks):
    """An AR(1) is stored as its y alone, and the others as x and y."""
    x, y = trajectories(system, 2, n, Stepping(128 * lane_blocks, has_burn_in=True), Forgetting(0, np.zeros(1)))
    plain = qbjax.simulate({"n": n, "seed": 1, "system": system}, 1).to_numpy()
    np.testing.assert_allclose(np.c_[x[1].T, y[1]], plain, atol=5e-4)


@pytest.mark.parametrize(("n", "stored"), [(7, [0, 3, 5, 1, 4, 6, 2]), (6, [0, 2, 4, 1, 3, 5])])
def test_positions_are_a_permutation(n, stored):
    record = Record(None, jnp.zeros(n), lane_steps=3)
    assert record.position(jnp.arange(n)).tolist() == record.in_time_order(jnp.arange(n)).tolist() == stored
    assert record.times()[jnp.array(stored)].tolist() == list(range(n))


@pytest.mark.parametrize(
    ("weight", "risk"), [(0.5, 0.98354578), (0, 1.31062928), (0.25, 1.0637542), (1, 1.31247754), (-2, 7.11018036)]
)
def test_quadrature(weight, risk):
    assert AR1().risk(lambda x: weight * x, Squared(3)) == pytest.approx(risk, rel=3e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AR1(theta=1.0), "not stable"),
        (lambda: AR1(noise_std=0), "noise_std"),
        (lambda: ARX([0.6, 0.5]), "not stable"),
        (lambda: SwitchedARX([[1.8, -0.9], [-1.8, -0.9]], nb=0, noise_std=1), "mean-square"),
        (lambda: SwitchedARX(na=3), "na . nb = 5"),
        (lambda: SwitchedARX([[0.5]], na=1, nb=0), "give noise_std"),
        (lambda: MarkovChain([[0.5, 0.4], [1, 0]], [0, 1]), "sum to 1"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_transition_of_probability_1e_12_has_that_probability():
    """Of the 2⁶⁹ values of the noise, count by bisection those that lead to each state."""
    chain = MarkovChain([[1e-12, 1 - 3e-12, 2e-12], [0.5, 0.5, 0], [0, 1, 0]], [0, 1, 2])

    @jax.jit
    def following(state, noise):
        return chain.step(state, noise)[0]

    def share_below(target, state):
        low, high = -1, 2**69
        while high - low > 1:
            middle = (low + high) // 2
            digits = np.float32([middle >> shift & 2**23 - 1 for shift in (46, 23, 0)]) / 2**23
            low, high = (middle, high) if following(state, digits) < target else (low, middle)
        return Fraction(high, 2**69)

    assert [share_below(1, 0), 1 - share_below(2, 0)] == pytest.approx([1e-12, 2e-12], rel=1e-8, abs=0)
    assert (share_below(1, 1), share_below(2, 1), share_below(1, 2)) == (0.5, 1, 0)
    digits = np.asarray(chain.noise(jax.random.key(0), 10_000))
    assert abs(np.corrcoef(digits.T) - np.eye(3)).max() < 0.05 and (digits * 2**23 % 1 == 0).all()


def test_a_chain_with_a_rare_transition_keeps_its_common_ones():
    x, y = trajectories(MarkovChain([[0.7, 0.3 - 1e-12, 1e-12], [0.4, 0.6, 0], [1, 0, 0]], [0, 1, 2]), 100, 1000)
    assert_mean(y[x[:, 0] == 0], 0.3)
    assert y.max() == 1
