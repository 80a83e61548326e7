"""Users' code runs as it was written, and what `qbjax check` knows of it, every study knows."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import AR1
from tests.study.simulators import AR, Normal, Queue
from tests.support import assert_mean

slow = pytest.mark.slow
STUDY = {"n": 500, "trials": 80, "bounds": ["iid"], "mixing": "ignore", "reference_points": 64_000}


class FromIntegers(Normal):
    """An AR(2) of variance 1/3."""

    def initial(self, key):
        return 0, 0

    def step(self, state, noise):
        y = 1.2 * state[0] - 0.5 * state[1] + 0.3 * noise
        return (y, state[0]), (jnp.array([state[0], state[1]]), y)


class InAnIntegerArray(FromIntegers):
    def initial(self, key):
        return jnp.array([0, 0])

    def step(self, state, noise):
        _, pair = super().step(state, noise)
        return jnp.roll(state, 1).at[0].set(pair[1]), pair


@pytest.mark.parametrize("system", [FromIntegers(), pytest.param(InAnIntegerArray(), marks=slow)])
def test_a_state_that_starts_as_integers_is_not_truncated(system):
    (row,) = qbjax.run(STUDY | {"system": system}).rows()
    assert row["baseline_risk"] == pytest.approx(1 / 3, rel=0.05) and row["mean_risk"] == pytest.approx(0.09, rel=0.05)


def seeds_itself(rng, n):
    y = np.random.RandomState(1).randn(n + 1)
    return y[:-1, None], y[1:]


def has_its_own_generator(rng, n):
    y = np.random.default_rng().normal(size=n + 1)
    return y[:-1, None], y[1:]


class IgnoresItsKey(AR):
    def noise(self, key, steps):
        return jax.random.normal(jax.random.key(0), (steps,))


class DrawsFromNumPy(AR):
    def noise(self, key, steps):
        return np.random.randn(steps)


class HasNoiseWithMemory(AR):
    def noise(self, key, steps):
        return jax.random.normal(key, (steps,)).cumsum() / 10


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (seeds_itself, "every trial gives the same record"),
        (has_its_own_generator, "some randomness ignores it"),
        (IgnoresItsKey(), "ignores its key"),
        pytest.param(DrawsFromNumPy(), "compiling freezes it", marks=slow),
    ],
)
def test_trials_that_are_no_independent_draws_get_no_verdict(system, cause):
    claim = qbjax.Claim(lambda trial, terms: (trial.y.mean(), 100.0))
    result = qbjax.run(STUDY | {"system": system, "bounds": ["iid", claim]})
    assert set(result.summary().verdict) == {"inconclusive"} and any(cause in note for note in result.notes())


@slow
def test_noise_with_memory_fails_the_same_check():
    remembering, ignoring = (
        resolve_one(qbjax.load_study(STUDY | {"system": system}), 0).problem
        for system in (HasNoiseWithMemory(), IgnoresItsKey())
    )
    assert remembering.check == ignoring.check and "must be i.i.d." in remembering.detail


def test_a_function_that_draws_from_numpys_global_generator_follows_the_seed_and_leaves_it_as_it_was():
    def simulate(rng, n):
        y = np.random.randn(n + 1)
        return y[:-1, None], y[1:]

    np.random.seed(5)
    first, again, other = (qbjax.run(STUDY | {"system": simulate}, seed=seed) for seed in (0, 0, 1))
    assert first.rows() == again.rows() != other.rows() and first.rows()[0]["verdict"] == "holds"
    assert first.trials()["iid.empirical"].is_unique and np.random.randn() == np.random.RandomState(5).randn()


def test_a_key_gives_the_numbers_that_it_gives_outside_a_study():
    class ShowsItsKey(Normal):
        def noise(self, key, steps):
            words = jax.random.key_data(key)
            halves = jnp.concatenate([words >> 16, words & 0xFFFF]).astype(float)
            return jnp.tile(halves, (steps, 1)), jax.random.normal(key, (steps,))

        def step(self, state, noise):
            return state, noise

    record = qbjax.simulate({"n": 128, "system": ShowsItsKey()})
    high, low = record.filter(like="x").iloc[0].to_numpy(np.uint32).reshape(2, 2)
    outside = jax.random.normal(jax.random.wrap_key_data(high << 16 | low), (128,))
    np.testing.assert_allclose(record.y, outside, atol=1e-6)


@slow
@pytest.mark.optimised
def test_poisson_draws_work_in_a_step():
    result = qbjax.run(STUDY | {"n": 200, "system": Queue(), "loss": {"clip": 30}, "reference_points": 12_800})
    (row,) = result.rows()
    assert row["verdict"] == "holds" and row["baseline_risk"] == pytest.approx(2**2 + 8 / 3, rel=0.1)


@slow
def test_a_hook_that_names_not_implemented_error_in_a_branch_is_a_hook():
    class Guarded(AR1):
        def step(self, state, noise):
            if noise.ndim > 3:
                raise NotImplementedError
            y = 0.5 * state + 0.5 * noise
            return y, (state[None], y)

    trials = qbjax.run(STUDY | {"system": Guarded()}).trials()
    assert_mean(trials["iid.empirical"], 0.25, slack=0.001)
    assert trials["iid.risk"].mean() == pytest.approx(0.25, rel=0.03)


def test_a_plugin_imports_its_neighbours_even_late_and_the_process_is_left_as_it_was(tmp_path):
    (tmp_path / "late_neighbour.py").write_text("SCALE = 0.5\n")
    (tmp_path / "sim.py").write_text(
        "def simulate(rng, n):\n"
        "    from late_neighbour import SCALE\n"
        "    return rng.normal(size=(n, 1)), SCALE * rng.normal(size=n)\n"
    )
    path = list(sys.path)
    (row,) = qbjax.run(qbjax.Study(**STUDY, system="sim.py:simulate", folder=tmp_path)).rows()
    assert row["baseline_risk"] == pytest.approx(0.25, rel=0.03)
    assert sys.path == path and "late_neighbour" not in sys.modules
