"""β and ρ from a stated Lipschitz constant, for a step s′ = F(s) + N(0, σ²I). A look at some states can refute that."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.special import ndtr

from qbjax.arrays import Array, PyTree
from qbjax.mixing.coefficients import lipschitz_beta
from qbjax.random import seed_words
from qbjax.study.adapters.noise_sample import NOISE_HAS_MEMORY, noise_has_memory
from qbjax.study.adapters.parameters import entry, is_float
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.system import SystemAdapter
from qbjax.xla.programs import on_host
from qbjax.xla.sampler import fast_key

_POINTS = 4096
_MOST_SIZE = 64
_SLACK = 1e-4
_STANDARD_ERRORS = 6


def with_contraction(system: SystemAdapter, probed: Setup) -> SystemAdapter:
    """With its β; or with a note, since a plug-in may hold a parameter of that name. `probed` simulates the system."""
    assert system.lipschitz is not None
    drifting = not system.is_stationary and f"{system.name} states lipschitz, but is not stationary"
    if problem := drifting or refutation(probed):
        return replace(system, notes=(*system.notes, f"{problem}, so it gives no β."))
    beta = partial(_of_pairs, system.lipschitz, _state_size(probed))
    return replace(system, beta=system.beta or beta, correlation=system.correlation or partial(_rho, system.lipschitz))


def refutation(setup: Setup) -> str | None:
    """A true statement is refuted less than once in 10⁵."""
    constant, size = setup.system.lipschitz or 0, _state_size(setup)
    stated = f"{setup.system.name} states lipschitz = {constant:g}, but"
    if not 0 < size <= _MOST_SIZE:
        return f"{stated} its state is not 1 to {_MOST_SIZE} floats"
    if noise_has_memory(setup):
        return f"{stated} its {NOISE_HAS_MEMORY}"
    shocks, leftover, stretch = map(np.asarray, on_host(is_float64=True).call(_probe, setup))
    std = np.sqrt(shocks.var(0).mean())
    if not (leftover <= _SLACK * std).all():
        return f"{stated} its noise is not simply added to the next state"
    if not (stretch <= constant * (1 + _SLACK) + 1e-9).all():
        return f"{stated} its step stretches some distances by {stretch.max():.4g}"
    white = (shocks - shocks.mean(0)) / (std or 1)
    is_round = abs(white.T @ white / _POINTS - np.eye(size)).max() <= _STANDARD_ERRORS * (2 / _POINTS) ** 0.5
    off_normal = abs(ndtr(np.sort(white, 0)) - (np.arange(_POINTS)[:, None] + 0.5) / _POINTS).max()
    if not is_round or off_normal > 2.5 / _POINTS**0.5:
        return f"{stated} its noise is not normal, independent and of one size in every number of the state"
    return None


def _of_pairs(constant: float, size: int, lag: int) -> float:
    return lipschitz_beta(constant, size, lag - 1)


def _rho(constant: float, lag: int) -> float:
    return constant ** (lag - 1)


def _state_size(setup: Setup) -> int:
    """0 unless it is all floats."""
    leaves = jax.tree.leaves(jax.eval_shape(lambda: setup.stepped.first_state(fast_key(seed_words(0)))))
    return sum(leaf.size for leaf in leaves) * all(map(is_float, leaves))


def _probe(setup: Setup) -> PyTree:
    """Steps from one state; and near its path and far off, how far the noise is from additive, and the stretch."""
    system, (start_key, noise_key, point_key) = setup.stepped, jax.random.split(fast_key(seed_words(0)), 3)
    start, unravel = ravel_pytree(entry(system.burnt_in(*jax.vmap(system.start)(start_key[None])), 0))
    noise = system.noise_between(noise_key, 0, _POINTS)

    def advance(state: Array, noise: PyTree) -> Array:
        return ravel_pytree(system.step(unravel(state), noise)[0])[0]

    shocks = jax.vmap(advance, (None, 0))(start, noise)
    sizes = shocks.std(0).max() * jnp.logspace(-2, 3, _POINTS)[:, None]
    visited = jax.lax.scan(lambda state, noise: (advance(state, noise), state), start, noise)[1]
    points = visited + sizes * jax.random.normal(point_key, shocks.shape, np.float32)
    quiet = partial(advance, noise=entry(noise, 0))
    moved = jax.vmap(quiet)(points)
    leftover = abs(jax.vmap(advance)(points, noise) - moved - (shocks - shocks[0])).max(1)
    # A slope misses a jump, which the secant between two points may span.
    slopes = jnp.linalg.norm(jax.vmap(jax.jacfwd(quiet))(points), 2, (1, 2))
    rises, runs = (jnp.linalg.norm(jnp.diff(values, axis=0), axis=1) for values in (moved, points))
    return shocks, leftover, jnp.concatenate([jnp.nan_to_num(slopes), rises / jnp.where(runs > 0, runs, 1)])
