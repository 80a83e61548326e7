"""Derives the mixing coefficient β and the maximal correlation ρ from a simulator's stated Lipschitz constant.

The statement is that the step is s′ = F(s) + N(0, σ²I), and that F contracts by that constant. It is tested at a sample
of states, which can refute it but not prove it. docs/mixing.md has the formulas.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.special import ndtr

from qbjax._xla.programs import on_host
from qbjax._xla.sampler import fast_key
from qbjax.arrays import PyTree
from qbjax.mixing.coefficients import lipschitz_beta
from qbjax.random import seed_words
from qbjax.study.adapters.noise_sample import NOISE_HAS_MEMORY, noise_has_memory
from qbjax.study.adapters.parameters import entry, is_float
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.system import SystemAdapter

_POINTS = 4096
_MOST_STATE_SIZE = 64
_SLACK = 1e-4
_STANDARD_ERRORS = 6


def with_contraction(system: SystemAdapter, setup: Setup) -> SystemAdapter:
    """Return the system with the β and ρ that follow from its `lipschitz`, unless it already has its own.

    If the statement is refuted, or the system is not stationary, the system gets a note instead. That is no error,
    since a plug-in may hold an unrelated parameter of that name. `setup` serves to simulate the system.
    """
    assert system.lipschitz is not None
    problem = refutation(setup) if system.is_stationary else f"{system.name} states lipschitz, but is not stationary"
    if problem:
        return replace(system, notes=(*system.notes, f"{problem}, so it gives no β."))
    beta = partial(_beta, system.lipschitz, _state_size(setup))
    return replace(system, beta=system.beta or beta, correlation=system.correlation or partial(_rho, system.lipschitz))


def refutation(setup: Setup) -> str | None:
    """Test the system's stated Lipschitz constant and additive normal noise. Returns what is false, or None.

    A true statement is refuted less than once in 10⁵.
    """
    constant = setup.system.lipschitz or 0
    size = _state_size(setup)
    stated = f"{setup.system.name} states lipschitz = {constant:g}, but"
    if not 0 < size <= _MOST_STATE_SIZE:
        return f"{stated} its state is not 1 to {_MOST_STATE_SIZE} floats"
    if noise_has_memory(setup):
        return f"{stated} its {NOISE_HAS_MEMORY}"
    shocks, non_additive, expansion = map(np.asarray, on_host(is_float64=True).call(_probe, setup))
    std = np.sqrt(shocks.var(0).mean())
    if not (non_additive <= _SLACK * std).all():
        return f"{stated} its noise is not simply added to the next state"
    if not (expansion <= constant * (1 + _SLACK) + 1e-9).all():
        return f"{stated} its step stretches some distances by {expansion.max():.4g}"
    standardised = (shocks - shocks.mean(0)) / (std or 1)
    is_isotropic = (
        abs(standardised.T @ standardised / _POINTS - np.eye(size)).max() <= _STANDARD_ERRORS * (2 / _POINTS) ** 0.5
    )
    distance_from_normal = abs(ndtr(np.sort(standardised, 0)) - (np.arange(_POINTS)[:, None] + 0.5) / _POINTS).max()
    if not is_isotropic or distance_from_normal > 2.5 / _POINTS**0.5:
        return f"{stated} its noise is not normal, independent and of one size in every number of the state"
    return None


def _beta(constant: float, size: int, lag: int) -> float:
    """Return β(lag) of the pairs, which is the state's at lag − 1, since a pair depends on the state before it."""
    return lipschitz_beta(constant, size, lag - 1)


def _rho(constant: float, lag: int) -> float:
    """Return the maximal correlation for pairs `lag` steps apart, which is that of states lag − 1 steps apart."""
    return constant ** (lag - 1)


def _state_size(setup: Setup) -> int:
    """Return how many numbers the state holds, or 0 if any of them is not a float."""
    leaves = jax.tree.leaves(jax.eval_shape(lambda: setup.stepped.first_state(fast_key(seed_words(0)))))
    return sum(leaf.size for leaf in leaves) if all(map(is_float, leaves)) else 0


def _probe(setup: Setup) -> PyTree:
    """Step the system at many states, near its path and far from it, for `refutation` to examine.

    Returns:
        The next states from one fixed state under many draws of noise, of shape (points, state size). Then, for each
        point, how far the effect of the noise there differs from its effect at that fixed state. Last, the factors by
        which the step expands distances: the Jacobian's norm at each point, and the slopes of the secants between
        successive points.
    """
    system = setup.stepped
    start_key, noise_key, point_key = jax.random.split(fast_key(seed_words(0)), 3)
    state = entry(system.burnt_in(*jax.vmap(system.start)(start_key[None])), 0)
    start, advance = system.flattened(state)
    noise = system.noise_between(noise_key, 0, _POINTS)
    shocks = jax.vmap(advance, (None, 0))(start, noise)
    scales = shocks.std(0).max() * jnp.logspace(-2, 3, _POINTS)[:, None]
    _, (_, _, states) = system.rollout(state, noise, keep_states=True)
    visited = jax.vmap(lambda state: ravel_pytree(state)[0])(states)
    points = visited + scales * jax.random.normal(point_key, shocks.shape, np.float32)

    def with_fixed_noise(point: jax.Array) -> jax.Array:
        return advance(point, entry(noise, 0))

    moved = jax.vmap(with_fixed_noise)(points)
    non_additive = abs(jax.vmap(advance)(points, noise) - moved - (shocks - shocks[0])).max(1)
    # A derivative misses a jump in the step, but the secant between two points may span it.
    slopes = jnp.linalg.norm(jax.vmap(jax.jacfwd(with_fixed_noise))(points), 2, (1, 2))
    rises, runs = (jnp.linalg.norm(jnp.diff(values, axis=0), axis=1) for values in (moved, points))
    return shocks, non_additive, jnp.concatenate([jnp.nan_to_num(slopes), rises / jnp.where(runs > 0, runs, 1)])
