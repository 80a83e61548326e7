"""Simulators that are not affine: those that forget their start run in lanes, and the others are still right."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax._xla.programs import on_host
from qbjax.study.engine import evaluator
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.stepping import Stepping, choose_stepping
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems.switched import SwitchedARX
from tests.shortcuts import trust_simulators
from tests.support import Chaotic, Tanh, assert_engine_equals_plain, trajectories

STEPWISE = Stepping(None, has_burn_in=True)


class Regimes(Tanh):
    """A state of several types and shapes, and a burn-in long enough for lanes of its own."""

    burn_in = 9000

    def initial(self, key):
        return {"lags": jnp.zeros(2), "regime": jnp.int32(0), "was_high": False}

    def noise(self, key, steps):
        first, second = jax.random.split(key)
        return jax.random.normal(first, (steps,)), jax.random.randint(second, (steps,), 0, 6)

    def step(self, state, noise):
        regime = jnp.where(noise[1] < 3, noise[1], state["regime"])
        y = 0.2 * regime * jnp.sin(state["lags"][0]) - 0.1 * state["lags"][1] + 0.3 * state["was_high"] + noise[0]
        return {"lags": jnp.array([y, state["lags"][0]]), "regime": regime, "was_high": y > 1}, (state["lags"], y)


class ScalarRegimes(Regimes):
    """The same with scalars alone, and with a `gain` that its step does not read."""

    def initial(self, key):
        return 0.0, 0.0, jnp.int32(0)

    def step(self, state, noise):
        regime = jnp.where(noise[1] < 3, noise[1], state[2])
        y = 0.2 * regime * jnp.sin(state[0]) - 0.1 * state[1] + noise[0]
        return (y, state[0], regime), (jnp.array(state[:2]), y)


class Reservoir(Tanh):
    """So wide that two copies never agree in every last bit."""

    weights = 0.9 * np.linalg.qr(np.random.default_rng(0).standard_normal((24, 24)))[0]

    def initial(self, key):
        return jnp.zeros(24)

    def step(self, state, noise):
        following = self.weights @ jnp.sin(state) + 0.1 * noise
        return following, (state[:2], following[0])


class Walk(Tanh):
    def step(self, state, noise):
        y = state + 0.01 * noise
        return y, (state[None], y)


class Clock(Tanh):
    def initial(self, key):
        return 0.0, jnp.int32(0)

    def step(self, state, noise):
        y = 0.5 * jnp.tanh(state[0]) + jnp.sin(state[1] % 7) + noise
        return (y, state[1] + 1), (state[0][None], y)


class Drifting(Tanh):
    """Its level creeps by far less than it differs between trials, so that each join looks nearly exact."""

    def initial(self, key):
        return 0.0, 1 + jax.random.uniform(key)

    def step(self, state, noise):
        y = 0.5 * jnp.tanh(state[0]) + 100 * (state[1] - 1.5) + noise
        return (y, state[1] + 2e-7), (state[0][None], y)


class Keyed(Tanh):
    def initial(self, key):
        return 0.0, key

    def step(self, state, noise):
        y = 0.5 * jnp.tanh(state[0]) + noise
        return (y, jax.random.fold_in(state[1], 1)), (state[0][None], y)


class Tripping(Tanh):
    """It forgets until, after 20,000 steps on average, it trips and starts to count."""

    def initial(self, key):
        return 0.0, jnp.int32(0)

    def step(self, state, noise):
        count = state[1] + ((state[1] > 0) | (noise > 3.89))
        y = 0.5 * jnp.tanh(state[0]) + 0.1 * (count % 5) + noise
        return (y, count), (state[0][None], y)


@pytest.fixture(autouse=True)
def with_the_stated_burn_in(monkeypatch):
    """Stepping is the subject here, so the tests of a user's simulator, which are dear to compile, are left out."""
    trust_simulators(monkeypatch)


def condition_of(system, n):
    return resolve_one(qbjax.Study(n=n, system=system, mixing="ignore", bounds=["fast"], seed=1), 0)


def stepping_of(system, n):
    condition = condition_of(system, n)
    return choose_stepping(condition.setup, n, condition.d, "cpu")


@pytest.mark.parametrize(
    ("system", "n"),
    [
        (Tanh(), 5003),
        pytest.param(Tanh(3.0), 300_001, marks=pytest.mark.slow),
        pytest.param(Regimes(), 20_000, marks=pytest.mark.slow),
    ],
    ids=["tanh", "two wells", "regimes"],
)
@pytest.mark.optimised
def test_lanes_give_the_sequential_record_to_the_last_bit(system, n):
    stepping, warm_up = stepping_of(system, n)
    assert stepping.lane_steps and not warm_up.slack.any()
    x, y = trajectories(system, 2, n, stepping, warm_up)
    plain = qbjax.simulate({"n": n, "seed": 1, "system": system}, 1).to_numpy(float)
    np.testing.assert_array_equal(np.c_[x[1].T, y[1]], plain)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("system", "n"),
    [(ScalarRegimes(), 60_001), (SwitchedARX(), 96 * 512), (Tanh(), 400_003)],
    ids=["a short last lane", "whole lanes", "in segments"],
)
def test_long_lanes_give_the_sequential_record(system, n):
    stepping, warm_up = stepping_of(system, n)
    assert stepping.has_long_lanes
    x, y = trajectories(system, 2, n, stepping, warm_up)
    plain = qbjax.simulate({"n": n, "seed": 1, "system": system}, 1).to_numpy(float)
    np.testing.assert_allclose(np.c_[x[1].T, y[1]], plain, atol=1e-5 * plain.std())


@pytest.mark.slow
@pytest.mark.optimised
def test_long_lanes_run_wrong_guesses_again_and_flag_hopeless_ones():
    lanes = Stepping(128, has_burn_in=True, has_long_lanes=True)
    no_warm_up = Forgetting(np.int32(0), np.zeros(1, np.float32))
    np.testing.assert_allclose(
        trajectories(Tanh(1.5), 1, 4500, lanes, no_warm_up)[1], trajectories(Tanh(1.5), 1, 4500, STEPWISE)[1], atol=1e-5
    )
    assert np.isnan(trajectories(Walk(), 1, 4500, lanes, no_warm_up)[0]).all()


@pytest.mark.slow
@pytest.mark.optimised
def test_a_wide_state_joins_within_its_rounding():
    stepping, warm_up = stepping_of(Reservoir(), 70_000)
    assert stepping.lane_steps and not stepping.has_long_lanes and 0 < warm_up.slack.max() < 1e-5
    plain = qbjax.simulate({"n": 70_000, "seed": 1, "system": Reservoir()})
    np.testing.assert_allclose(trajectories(Reservoir(), 1, 70_000, stepping, warm_up)[1][0], plain.y, atol=1e-5)


@pytest.mark.slow
@pytest.mark.optimised
def test_wrong_guesses_are_run_again_and_hopeless_ones_are_flagged():
    lanes, hasty = Stepping(128, has_burn_in=True), Forgetting(np.int32(1), np.zeros(1, np.float32))
    np.testing.assert_array_equal(
        trajectories(Tanh(1.5), 3, 4500, lanes, hasty)[1], trajectories(Tanh(1.5), 3, 4500, STEPWISE)[1]
    )
    assert np.isnan(trajectories(Walk(), 3, 4500, lanes, hasty)[0]).any((1, 2)).all()


def test_a_warm_up_rounds_as_the_lane_does_so_one_round_is_enough(monkeypatch):
    monkeypatch.setattr("qbjax.study.engine.lanes._MOST_ROUNDS", 1)
    lanes, ample = Stepping(128, has_burn_in=True), Forgetting(np.int32(1024), np.zeros(4, np.float32))
    assert np.isfinite(trajectories(SwitchedARX(), 1, 8191, lanes, ample)[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("system", [Chaotic, Walk, Clock, Drifting, Keyed])
def test_a_system_that_never_forgets_gets_no_lanes(system):
    assert stepping_of(system(), 10**6) == (STEPWISE, None)


@pytest.mark.slow
@pytest.mark.parametrize(("system", "batch"), [(Regimes, 1), (Clock, None)])
def test_either_kind_equals_the_plain_trial(system, batch):
    study = {"system": system(), "n": 20_003, "mixing": "ignore", "bounds": ["fast", "martingale"], "batch": batch}
    assert_engine_equals_plain(study)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_chaotic_record_long_enough_for_lanes_is_the_sequential_one():
    study = {"system": Chaotic(), "n": 9000, "trials": 3, "bounds": ["iid"]}
    x, y = qbjax.simulate(study, 2).to_numpy(float).T
    assert qbjax.run(study).trials()["parameter.0"][2] == pytest.approx(x @ y / (x @ x), rel=1e-6)


@pytest.mark.slow
def test_trials_that_do_not_join_fall_back_and_then_so_does_the_study(monkeypatch):
    def rows_and_lanes():
        engine = evaluator.Evaluator(condition_of(Tripping(), 20_000), on_host().device, 32, 32)
        return engine.rows(range(32)).rows, engine.plan.stepping.lane_steps

    expected, lanes = rows_and_lanes()
    assert lanes is None and expected["fast.empirical"].notna().all()
    misled = Stepping(128, has_burn_in=True), Forgetting(np.int32(64), np.zeros(2, np.float32))
    monkeypatch.setattr(evaluator, "choose_stepping", lambda *_: misled)
    found, lanes = rows_and_lanes()
    assert lanes is None
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)
