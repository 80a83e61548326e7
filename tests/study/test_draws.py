"""Noise has an address: seed, trial, stream and block of time."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.study.engine import stepping
from qbjax.systems import AR1
from tests.shortcuts import trust_simulators
from tests.support import Tanh, clipped_loss, trajectories


class Counter(Tanh):
    """x counts the steps taken, and y is the noise."""

    affine = True

    def __init__(self, burn_in):
        self.burn_in = burn_in

    def step(self, state, noise):
        return state + 1, (state[None], noise)


@pytest.fixture
def with_the_stated_burn_in(monkeypatch):
    """Leaves out the tests of a user's simulator, which are dear to compile and have draws of their own."""
    trust_simulators(monkeypatch)


@pytest.mark.parametrize("system", ["ar1", "switched-arx", Tanh()], ids=["ar1", "switched", "tanh"])
def test_a_short_record_is_the_start_of_a_long_one(system):
    short, long = (qbjax.simulate({"n": n, "system": system}, 3) for n in (8000, 16_000))
    pd.testing.assert_frame_equal(short, long[:8000], check_exact=True)


@pytest.mark.slow
def test_a_sweep_over_n_shares_its_draws_with_lanes_or_without():
    def first_thousand(losses, terms):
        return losses.array()[:1000].mean()

    fixed = {"kind": "fixed", "bits": 2, "range": 1}
    study = {"trials": 3, "bounds": [first_thousand], "quantizer": fixed, "sweep": {"n": [1000, 8000]}}
    x, y = qbjax.simulate(study, 2).to_numpy(float).T
    uppers = qbjax.run(study).trials().query("trial == 2")["first_thousand.upper"]
    assert uppers.tolist() == pytest.approx([clipped_loss(y, 0.5 * x).mean()] * 2, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("burn_in", [0, 1, 129, 9000])
def test_the_burn_in_is_exact_and_leaves_the_records_noise_alone(burn_in, with_the_stated_burn_in):
    plain = qbjax.simulate({"n": 300, "seed": 1, "system": Counter(burn_in)})
    x, y = trajectories(Counter(burn_in), 1, 300)
    assert plain.x0.tolist() == x[0, 0].tolist() == list(range(burn_in, burn_in + 300))
    assert plain.y.tolist() == y[0].tolist() == qbjax.simulate({"n": 300, "seed": 1, "system": Counter(0)}).y.tolist()


def test_the_burn_in_has_noise_of_its_own():
    class Remembering(Tanh):
        burn_in = 512

        def initial(self, key):
            return jnp.zeros(512)

        def step(self, state, noise):
            return jnp.append(state[1:], noise), (state[:1], noise)

    record = qbjax.simulate({"n": 512, "system": Remembering()})
    assert record.x0.nunique() > 500 and record.x0.isin(record.y).sum() < 3


@pytest.mark.slow
def test_retuning_lanes_changes_no_trial_even_with_a_random_fit(monkeypatch, with_the_stated_burn_in):
    class Hookless(Tanh):
        noise, step = AR1.noise, lambda self, s, e: (y := 0.5 * s + e, (s[None], y))

    study = {"n": 9001, "trials": 4, "system": Hookless(), "model": {"kind": "network", "hidden": 2, "steps": 10}}
    expected = qbjax.run(study, batch=1).trials()
    monkeypatch.setattr(stepping, "_LANE_STEPS", (256,))
    pd.testing.assert_frame_equal(qbjax.run(study, batch=3).trials(), expected, rtol=1e-4)


def test_the_draws_of_format_2_are_pinned():
    """Stored results rest on this recipe, here spelt out from the hash."""
    key = jax.random.split(qbjax.random.stream_key(qbjax.random.seed_words(7), 0, 5))[1]
    blocks = [qbjax.random.normal(jax.random.fold_in(key, block), (128,)) for block in (0, 1, 2)]
    record = qbjax.simulate({"n": 300, "seed": 7, "system": {"theta": 0.0}}, 5)
    np.testing.assert_allclose(record.y, np.concatenate(blocks)[:300], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_chaotic_record_is_the_one_that_the_study_used(with_the_stated_burn_in):
    class Henon(Tanh):
        def initial(self, key):
            return 0.1 * jax.random.uniform(key, (2,))

        def step(self, state, noise):
            following = jnp.array([1 - 1.4 * state[0] ** 2 + state[1], 0.3 * state[0]])
            return following, (state, following[0] + 0.01 * noise)

    plain = qbjax.simulate({"n": 500, "seed": 1, "system": Henon()}, 5)
    np.testing.assert_allclose(trajectories(Henon(), 20, 500)[1][5], plain.y, atol=1e-6)
