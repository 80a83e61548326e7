"""Scouts: ordinary copies of a simulator that run for millions of steps in all, in search of a rare regime that lasts.

A push, which holds one extreme draw of noise, finds a regime that such noise leads to. One that is entered by a rare
draw of ordinary size, or only from certain states, is found here. A *look* reads the scouts' states after a block of
steps.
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
from qbjax.study.adapters.noise_sample import RUNS, is_key, run_keys
from qbjax.study.adapters.setup import Setup

_MOST_SCOUTS = 16
"""The most scouts for each run.

With `_LOOKS` blocks each, that makes 2²⁴ steps in all: float32 gives no uniform draw a smaller chance.
"""
_LOOKS = 128
_MOST_WORK = 2**27
_MOST_COLUMNS, _BINS, _LASTING_LOOKS = 32, 32, 3
_KEYS_OF_STATES, _KEYS_OF_SCOUTS = 1, 2
"""The first sets of `run_keys` that the first states and the scouts use. Set 0 gives the runs their noise."""


def first_states(setup: Setup, variants: Array) -> PyTree:
    """Draw a first state for each entry of `variants`, which has the shape (groups, runs).

    Within a run, equal variants give equal states. All the others are independent.
    """
    keys = jax.vmap(jax.vmap(jax.random.fold_in), (None, 0))(run_keys(_KEYS_OF_STATES), variants)
    return jax.vmap(jax.vmap(setup.stepped.first_state))(keys)


def rarest_states(setup: Setup, work: int) -> PyTree:
    """Return, for each run, the rarest state in which any of its scouts stayed for `_LASTING_LOOKS` looks.

    A state is as rare as the rarest of its numbers. The leaves have the shape (runs, …), and a key is given by its raw
    words.

    Args:
        work: the cost of one step. A costly simulator gets fewer scouts.
    """
    blocks = power_of_two_within(_MOST_WORK // (RUNS * BLOCK * work))
    looks = max(min(blocks, _LOOKS), _LASTING_LOOKS)
    scouts = int(np.clip(blocks // looks, 1, _MOST_SCOUTS))
    programs = on_host(is_float64=setup.is_float64)
    states = jax.device_get(programs.call(_states_at_each_look, setup, looks=looks, scouts=scouts))

    rarity = np.zeros((looks - _LASTING_LOOKS + 1, scouts * RUNS))
    leaves = [leaf.reshape(looks, scouts * RUNS, -1) for leaf in jax.tree.leaves(states) if leaf.dtype != np.uint32]
    for column in [leaf[..., place] for leaf in leaves for place in range(leaf.shape[-1])][:_MOST_COLUMNS]:
        windows = np.lib.stride_tricks.sliding_window_view(_rarity(column.real.astype(float)), _LASTING_LOOKS, 0)
        rarity = np.maximum(rarity, windows.min(-1))
    look, scout = np.divmod(rarity.reshape(-1, RUNS).argmax(0), scouts)
    return jax.tree.map(lambda leaf: leaf[look, scout * RUNS + np.arange(RUNS)], states)


def _rarity(values: Array) -> Array:
    """Return, for each value, the share of all values that lie in a fuller bin of their histogram than its own.

    A value that is not finite gets 0.
    """
    is_finite = abs(values) < np.finfo(np.float32).max
    if not is_finite.any() or (least := values[is_finite].min()) == (most := values[is_finite].max()):
        return np.zeros_like(values)
    bins = ((np.where(is_finite, values, least) - least) / (most - least) * _BINS).astype(int)
    shares = np.bincount(bins[is_finite]) / is_finite.sum()
    return np.where(is_finite, ((shares[:, None] < shares) @ shares)[bins], 0)


def _states_at_each_look(setup: Setup, *, looks: int, scouts: int) -> PyTree:
    """Run the scouts, and return their states after each block of steps, of shape (looks, scouts · runs, …).

    A run's scouts share its first state, which may hold a lasting trait.
    """
    system, noise_keys = setup.stepped, run_keys(_KEYS_OF_SCOUTS, scouts)
    first = first_states(setup, jnp.zeros((scouts, RUNS), jnp.uint32))
    first = jax.tree.map(lambda leaf: leaf.reshape(scouts * RUNS, *leaf.shape[2:]), first)

    def run_block(states: PyTree, index: Array) -> tuple[PyTree, PyTree]:
        states = states_after(jax.vmap(system.step), states, system.block_of_each(noise_keys, index))
        return states, jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, states)

    return lax.scan(run_block, first, jnp.arange(looks))[1]
