"""Searches for a rare regime that lasts, with ordinary chains of a simulator that run for millions of steps in all.

A push, which holds one extreme draw of noise, finds a regime that such noise leads to. One that is entered by a rare
draw of ordinary size, or only from certain states, is found here. The chains' states are saved after each block of
steps, in a snapshot.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.batching import power_of_two_within
from qbjax._xla.programs import on_host
from qbjax._xla.steps import states_after
from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.noise_sample import RUNS, run_keys
from qbjax.study.adapters.parameters import without_keys
from qbjax.study.adapters.setup import Setup

_MOST_CHAINS = 16
"""The most chains for each run.

With `_MOST_SNAPSHOTS` blocks each, that makes 2²⁴ steps in all: float32 gives no uniform draw a smaller chance.
"""
_MOST_SNAPSHOTS = 128
_MOST_WORK = 2**27
_MOST_COLUMNS, _BINS, _LASTING_SNAPSHOTS = 32, 32, 3
_KEYS_OF_STATES, _KEYS_OF_CHAINS = 1, 2
"""The first sets of `run_keys` that the first states and the chains use. Set 0 gives the runs their noise."""


def first_states(setup: Setup, variants: Array) -> PyTree:
    """Draw a first state for each entry of `variants`, which has the shape (groups, runs).

    Within a run, equal variants give equal states. All the others are independent.
    """
    keys = jax.vmap(jax.vmap(jax.random.fold_in), (None, 0))(run_keys(_KEYS_OF_STATES), variants)
    return jax.vmap(jax.vmap(setup.stepped.first_state))(keys)


def rarest_states(setup: Setup, work: int) -> PyTree:
    """Return, for each run, the rarest state in which any of its chains stayed for `_LASTING_SNAPSHOTS` snapshots.

    A state is as rare as the rarest of its numbers. The leaves have the shape (runs, …), and a key is given by its raw
    words.

    Args:
        work: the cost of one step. A costly simulator gets fewer chains.
    """
    blocks = power_of_two_within(_MOST_WORK // (RUNS * BLOCK * work))
    snapshots = max(min(blocks, _MOST_SNAPSHOTS), _LASTING_SNAPSHOTS)
    chains = int(np.clip(blocks // snapshots, 1, _MOST_CHAINS))
    programs = on_host(is_float64=setup.is_float64)
    states = jax.device_get(programs.call(_snapshots, setup, snapshots=snapshots, chains=chains))

    rarity = np.zeros((snapshots - _LASTING_SNAPSHOTS + 1, chains * RUNS))
    leaves = [leaf.reshape(snapshots, chains * RUNS, -1) for leaf in jax.tree.leaves(states) if leaf.dtype != np.uint32]
    for column in [leaf[..., index] for leaf in leaves for index in range(leaf.shape[-1])][:_MOST_COLUMNS]:
        windows = np.lib.stride_tricks.sliding_window_view(_rarity(column.real.astype(float)), _LASTING_SNAPSHOTS, 0)
        rarity = np.maximum(rarity, windows.min(-1))
    snapshot, chain = np.divmod(rarity.reshape(-1, RUNS).argmax(0), chains)
    return jax.tree.map(lambda leaf: leaf[snapshot, chain * RUNS + np.arange(RUNS)], states)


def _rarity(values: np.ndarray) -> np.ndarray:
    """Return, for each value, the share of all values that lie in a fuller bin of their histogram than its own.

    A value that is not finite gets 0.
    """
    is_finite = abs(values) < np.finfo(np.float32).max
    least, most = values.min(where=is_finite, initial=np.inf), values.max(where=is_finite, initial=-np.inf)
    if least >= most:
        return np.zeros_like(values)
    bins = ((np.where(is_finite, values, least) - least) / (most - least) * _BINS).astype(int)
    shares = np.bincount(bins[is_finite]) / is_finite.sum()
    return np.where(is_finite, ((shares[:, None] < shares) @ shares)[bins], 0)


def _snapshots(setup: Setup, *, snapshots: int, chains: int) -> PyTree:
    """Run the chains, and return their states after each block of steps, of shape (snapshots, chains · runs, …).

    A run's chains share its first state, which may hold a lasting trait.
    """
    system = setup.stepped
    noise_keys = run_keys(_KEYS_OF_CHAINS, chains)
    first = first_states(setup, jnp.zeros((chains, RUNS), jnp.uint32))
    first = jax.tree.map(lambda leaf: leaf.reshape(chains * RUNS, *leaf.shape[2:]), first)

    def run_block(states: PyTree, index: Array) -> tuple[PyTree, PyTree]:
        states = states_after(jax.vmap(system.step), states, system.block_of_each(noise_keys, index))
        return states, without_keys(states)

    return lax.scan(run_block, first, jnp.arange(snapshots))[1]
