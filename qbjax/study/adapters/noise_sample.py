"""Draws a sample of a simulator's noise under many keys, and tests it for common mistakes."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK, Stream, seed_words, stream_keys
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.parameters import is_key
from qbjax.study.adapters.setup import Setup

RUNS = 64
"""The number of independent runs of the simulator, each under a key of its own."""

NOISE_HAS_MEMORY = "noise is correlated from one step to the next; it must be i.i.d., so keep any memory in the state"

_MOST_COLUMNS = 64
_MANY_NUMBERS = 256
_STANDARD_ERRORS = 6


def run_keys(first_set: int = 0, sets: int = 1) -> Array:
    """Return `sets` successive sets of `RUNS` keys, from set number `first_set` on, in one flat array.

    Their seed is fixed, so what a test shows with them depends on the simulator alone.
    """
    return stream_keys(seed_words(0), Stream.DIAGNOSIS, first_set * RUNS + jnp.arange(sets * RUNS))


def draw_noise(setup: Setup, first_block: int) -> PyTree:
    """Return each run's noise from this block on, with leaves of shape (steps, runs, …).

    There are eight blocks of steps, or only one if a step's noise holds many numbers.
    """
    return on_host(is_float64=setup.is_float64).call(_blocks, setup, np.int32(first_block))


def columns_of(noise: PyTree) -> list[np.ndarray]:
    """Return the noise's numeric leaves, each cut to its first few columns, of shape (steps, runs, columns).

    Leaves that hold PRNG keys are left out.
    """
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(noise) if not is_key(leaf)]
    return [array.reshape(len(array), RUNS, -1)[..., :_MOST_COLUMNS].real for array in arrays if array.size]


def noise_has_memory(setup: Setup) -> bool:
    """Whether a user's noise is seen to depend on its previous draw.

    Every argument that couples two copies of the simulator fails if it does.
    """
    return not is_built_in(setup.system.plugin) and any(map(_has_memory, columns_of(draw_noise(setup, 0))))


def fault_of_noise(noise: PyTree) -> str | None:
    """Return what is wrong with a simulator's noise, as `draw_noise` gave it, with the remedy; or None.

    It looks for noise that ignores its key, that is correlated in time, or that has two parts drawn from one key. Sound
    noise is accused less than once in 10⁵.
    """
    arrays = [array.astype(float) for array in columns_of(noise)]
    if any(map(_ignores_key, arrays)):
        return "noise gives the same draws for different keys, so it ignores its key; pass that key to jax.random"
    if any(map(_has_memory, arrays)):
        return NOISE_HAS_MEMORY
    first_columns = [array[:BLOCK, :, 0].ravel() for array in arrays]
    ranks = [values.argsort().argsort() for values in first_columns if len(np.unique(values)) > 100]
    if any(np.corrcoef(one, other)[0, 1] > 0.9999 for one, other in combinations(ranks, 2)):
        return "two parts of noise rise and fall together, as when one key is used twice; use jax.random.split"
    return None


def _ignores_key(array: np.ndarray) -> bool:
    """Whether some column varies in time but is the same in every run, in an array of shape (steps, runs, columns)."""
    is_same_in_every_run = (array == array[:, :1]).all((0, 1))
    varies = (array != array[0, 0]).any((0, 1))
    return bool((is_same_in_every_run & varies).any())


def _has_memory(array: np.ndarray) -> bool:
    """Whether successive draws within a block are correlated, in an array of shape (steps, runs, columns).

    The test is on indicators: whether a draw is above the median, below it, or far from it.
    """
    draws = array.astype(float).reshape(-1, BLOCK, *array.shape[1:])
    sample_axes = 0, 1, 2
    offsets = draws - np.median(draws, sample_axes)
    # The median of two-valued noise may be its upper value, so both sides of the median get an indicator.
    indicators = np.concatenate([offsets > 0, offsets < 0, abs(offsets) > np.median(abs(offsets), sample_axes)], -1)
    share = indicators.mean(sample_axes)
    is_common = (share > 0.05) & (share < 0.95)  # for rarer events, the normal approximation fails
    products = (indicators[:, 1:] - share) * (indicators[:, :-1] - share)
    allowed = _STANDARD_ERRORS * share * (1 - share) / products[..., 0].size ** 0.5
    return bool((abs(products.mean(sample_axes)) > allowed)[is_common].any())


def _blocks(setup: Setup, first_block: jax.Array) -> PyTree:
    """Draw the noise that `draw_noise` returns, inside a compiled program."""
    system, keys = setup.stepped, run_keys()
    numbers_per_step = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(system.block, keys[0], 0))) // BLOCK
    indices = first_block + jnp.arange(8 if numbers_per_step <= _MANY_NUMBERS else 1)
    blocks = jax.vmap(jax.vmap(system.block, (0, None), 1), (None, 0))(keys, indices)
    return jax.tree.map(lambda leaf: leaf.reshape(len(indices) * BLOCK, *leaf.shape[2:]), blocks)
