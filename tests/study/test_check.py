import jax
import jax.numpy as jnp
import numpy as np
import pytest

from examples.filtered import simulate
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.check import check_system
from qbjax.systems import AR1, Independent, MarkovChain, NonlinearAR, SwitchedARX
from tests.support import Tanh


def problems(system):
    return [finding.problem for finding in check_system(system) if finding.problem]


def tanh_with(**members):
    return type("Faulty", (Tanh,), members)()


def linear(gain, offset=0.0):
    return lambda self, state, noise: (y := gain * state + offset + noise, (state[None], y))


def branching(self, state, noise):
    return (noise if state > 0 else -noise), (state[None], noise)


def function(body):
    return FunctionSystem(simulate=body, arguments={})


@pytest.mark.slow
@pytest.mark.parametrize(
    "system",
    [
        Tanh(),
        AR1(),
        Independent(),
        SwitchedARX(),
        NonlinearAR(),
        MarkovChain([[0.5, 0.5], [1, 0]], [0, 2]),
        function(simulate),
    ],
    ids=lambda system: type(system).__name__,
)
def test_sound_systems_and_their_exact_risks_pass(system):
    assert problems(system) == []


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (tanh_with(step=lambda self, s, e: (s, (s, e))), "x of shape (d,)"),
        (tanh_with(step=lambda self, s, e: (s[None], (s[None], e))), "keep the structure"),
        (tanh_with(noise=lambda self, key, steps: jax.random.normal(key)), "leading axis"),
        (tanh_with(step=branching), f"test_check.py, line {branching.__code__.co_firstlineno + 1}"),
        (tanh_with(noise=lambda self, key, steps: np.random.default_rng().normal(size=steps)), "ignores the key"),
        (tanh_with(noise=lambda self, key, steps: jax.random.normal(jax.random.key(0), (steps,))), "ignores its key"),
        (tanh_with(noise=lambda self, key, steps: jax.random.normal(key, (steps,)).cumsum()), "must be i.i.d."),
        (tanh_with(step=linear(1.2)), "non-finite"),
        (tanh_with(step=linear(1.0)), "diverges"),
        (tanh_with(step=linear(0.98, 1.0), burn_in=10), "burn-in of 10 steps is too short"),
        (tanh_with(affine=True), "not an affine function"),
        (tanh_with(risk=lambda self, predict, loss: jnp.ones(())), "simulated risk"),
        (function(lambda rng, n: (rng.random(n), rng.random(n))), "shapes (n, d) and (n,)"),
        (function(lambda rng, n: simulate(np.random.default_rng(), n)), "ignores it"),
    ],
)
def test_faults_are_named(system, message):
    assert message in problems(system)[0]
