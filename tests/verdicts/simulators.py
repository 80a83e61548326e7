"""Finite chains and linear systems with drawn time scales, rare states, periods, scales and starts.

They tell qbjax nothing of themselves. Each comes with the exact chance that |y| exceeds a tolerance in the long run,
which is the risk of predicting zero under the exceedance loss.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.signal import lfilter
from scipy.stats import norm

STATES = 4
_GRAIN = 2.0**-23
"""Of `jax.random.uniform`. Chances are multiples of it, so that the simulated law is the stated one."""


class Drawn(NamedTuple):
    system: Any
    tolerance: float
    risk: float


@dataclass
class Chain:
    """y is the state's level with noise. Each row of `ends` is cumulative, and so is `first_ends`."""

    ends: np.ndarray
    first_ends: np.ndarray
    levels: np.ndarray
    noise_std: float

    def initial(self, key):
        return (jax.random.uniform(key) >= jnp.asarray(self.first_ends)).sum()

    def noise(self, key, steps):
        move_key, output_key = jax.random.split(key)
        return jax.random.uniform(move_key, (steps,)), jax.random.normal(output_key, (steps,))

    def step(self, state, noise):
        following = (noise[0] >= jnp.asarray(self.ends)[state]).sum()
        return following, (jnp.ones(1), jnp.asarray(self.levels)[following] + self.noise_std * noise[1])


@dataclass
class Linear:
    """A state of two numbers, of which y is the first."""

    matrix: np.ndarray
    noise_std: float
    start: np.ndarray

    def initial(self, key):
        return jnp.asarray(self.start)

    def noise(self, key, steps):
        return jax.random.normal(key, (steps, 2))

    def step(self, state, noise):
        following = (self.matrix * state).sum(1) + self.noise_std * noise
        return following, (state, following[0])


def autoregression(rng, n, theta, noise_std, start):
    y = lfilter([1], [1, -theta], np.r_[start, noise_std * rng.normal(size=n)])
    return y[:-1, None], y[1:]


def _between(rng, least, most):
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def _moves(rng):
    return rng.dirichlet(np.ones(STATES), STATES)


def _chain(rng, transition):
    """With its states in a drawn order, so that a rare move need not come from an extreme draw."""
    order, scale = rng.permutation(STATES), _between(rng, 1e-6, 1e6)
    grains = np.ceil(transition[np.ix_(order, order)] / _GRAIN)
    grains[np.arange(STATES), grains.argmax(1)] -= grains.sum(1) - 1 / _GRAIN
    transition = grains * _GRAIN
    law = np.linalg.solve(np.vstack([(transition.T - np.eye(STATES))[1:], np.ones(STATES)]), np.eye(STATES)[-1])
    # The last state, before the shuffle, is the rare one where there is one. It always has a loss.
    levels = np.r_[rng.uniform(-0.5, 0.5), rng.uniform(-1.1, 1.1, STATES - 2), rng.choice([-2, 2])][order]
    usual_start = np.eye(STATES)[order.argmin()]
    first = (law, usual_start, np.eye(STATES)[rng.integers(STATES)])[rng.integers(3)]
    risk = law @ (norm.sf(1, levels, 0.1) + norm.cdf(-1, levels, 0.1))
    return Drawn(Chain(transition.cumsum(1)[:, :-1], first.cumsum()[:-1], scale * levels, 0.1 * scale), scale, risk)


def fast_chain(rng):
    return _chain(rng, _moves(rng))


def sticky_chain(rng):
    """A stay lasts from 10 steps to a million."""
    leaves = 1 / _between(rng, 10, 1e6)
    return _chain(rng, (1 - leaves) * np.eye(STATES) + leaves * _moves(rng))


def rare_regime(rng):
    """One state holds from 0.1% to 10% of the time, for 1 to 30,000 steps at a stay."""
    share = _between(rng, 1e-3, 0.1)
    leaves = 1 / _between(rng, 1, min(3e4, share / 1e-6))
    transition = np.zeros((STATES, STATES))
    transition[:-1, :-1] = rng.dirichlet(np.ones(STATES - 1), STATES - 1) * (1 - share * leaves)
    transition[:-1, -1], transition[-1, [0, -1]] = share * leaves, (leaves, 1 - leaves)
    return _chain(rng, transition)


def periodic_chain(rng):
    """Of period 2, 3 or 4. Half of them slip now and then, and so forget their phase in the end."""
    phases = np.arange(STATES) % (period := rng.integers(2, STATES + 1))
    transition = _moves(rng) * (phases == (phases[:, None] + 1) % period)
    slips = rng.choice([0, 1 / _between(rng, 10, 1e5)])
    return _chain(rng, (1 - slips) * transition / transition.sum(1, keepdims=True) + slips / STATES)


def linear_system(rng):
    """Real or complex poles with a time constant of 1 to 30,000 steps, started up to 1,000 deviations off."""
    radius, angle = np.exp(-1 / _between(rng, 1, 3e4)), rng.choice([0, np.pi, rng.uniform(0, np.pi)])
    matrix = radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix, noise_std = matrix.astype(np.float32).astype(float), _between(rng, 1e-6, 1e6)
    std = noise_std * solve_discrete_lyapunov(matrix, np.eye(2))[0, 0] ** 0.5
    start, deviations = std * _start(rng) * rng.normal(size=2), rng.uniform(0.5, 2.5)
    return Drawn(Linear(matrix, noise_std, start), deviations * std, 2 * norm.sf(deviations))


def numpy_function(rng):
    """An AR(1) with the same time constants and starts, and no burn-in."""
    theta, std = rng.choice([-1, 1]) * np.exp(-1 / _between(rng, 1, 3e4)), _between(rng, 1e-6, 1e6)
    system = {"kind": autoregression, "theta": theta, "noise_std": std * (1 - theta**2) ** 0.5}
    deviations = rng.uniform(0.5, 2.5)
    return Drawn(system | {"start": std * _start(rng)}, deviations * std, 2 * norm.sf(deviations))


def _start(rng):
    return rng.choice([0, _between(rng, 1, 1e3)])


KINDS = (fast_chain, sticky_chain, rare_regime, periodic_chain, linear_system, numpy_function)
