"""A user's own step that calls `diffeqsolve`, whose run-time checks are host callbacks."""

from dataclasses import dataclass

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax.study.spec.conditions import setup_to_simulate

pytestmark = pytest.mark.slow


@dataclass
class Decay:
    """Euler's steps of 1/8 on dx/dt = −rate · x, and then a kick."""

    rate: float = 1.0
    interval: float = 0.5
    max_steps: int = 16
    is_adaptive: bool = False

    def initial(self, key):
        return jnp.zeros(())

    def noise(self, key, steps):
        return jax.random.normal(key, (steps,))

    def step(self, state, noise):
        solver, options = diffrax.Euler(), {"max_steps": self.max_steps}
        if self.is_adaptive:
            solver, options["stepsize_controller"] = diffrax.Heun(), diffrax.PIDController(rtol=1e-9, atol=1e-9)
        term = diffrax.ODETerm(lambda time, x, _: -self.rate * x)
        y = diffrax.diffeqsolve(term, solver, 0, self.interval, 0.125, state, **options).ys[0] + noise
        return y, (state[None], y)


def identity(system):
    return setup_to_simulate(system, qbjax.Study(n=100)).setup.identity


def test_with_fixed_steps_its_programs_are_shared_between_runs_and_between_rates():
    """A program with a callback has a fingerprint of its own in every run."""
    assert identity(Decay(rate=1.0)) == identity(Decay(rate=2.0)) != identity(Decay(interval=0.25))


def test_each_rate_and_each_interval_gives_its_own_decay():
    for rate, interval in ((1.0, 0.5), (2.0, 0.5), (2.0, 0.25)):
        setup = setup_to_simulate(Decay(rate, interval), qbjax.Study(n=100)).setup
        step = jax.jit(lambda numbers, setup=setup: setup.with_numbers(numbers).stepped.step(jnp.ones(()), 0.0)[0])
        np.testing.assert_allclose(step(setup.numbers()), (1 - rate / 8) ** (8 * interval), rtol=1e-6)


@pytest.mark.parametrize("system", [Decay(max_steps=3), Decay(is_adaptive=True)], ids=["always", "from some states"])
def test_a_check_that_fails_still_raises(system):
    setup = setup_to_simulate(system, qbjax.Study(n=100)).setup
    step = jax.jit(lambda numbers: setup.with_numbers(numbers).stepped.step(jnp.ones(()), 0.0)[0])
    with pytest.raises(Exception, match="maximum number of solver steps"):
        step(setup.numbers()).block_until_ready()
