"""A sample of a simulator's noise under many keys, and what it shows to be wrong with that noise."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK, Stream, seed_words, stream_keys
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.setup import Setup
from qbjax.xla.programs import on_host

RUNS = 64
"""Independent runs of the simulator, each under a key of its own."""

NOISE_HAS_MEMORY = "noise is correlated from one step to the next; it must be i.i.d., so keep any memory in the state"

_MOST_COLUMNS = 64
_MANY_NUMBERS = 256
_STANDARD_ERRORS = 6


def run_keys(first_set: int = 0, sets: int = 1) -> Array:
    """Sets of keys, with one for each run. Their seed is fixed, so what they show follows from the simulator alone."""
    return stream_keys(seed_words(0), Stream.DIAGNOSIS, first_set * RUNS + jnp.arange(sets * RUNS))


def draw_noise(setup: Setup, first_block: int) -> PyTree:
    """The noise of each run from this block on, of shape (steps, runs, …). Wide noise comes in fewer steps."""
    return on_host(is_float64=setup.is_float64).call(_blocks, setup, np.int32(first_block))


def is_key(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def columns_of(noise: PyTree) -> list[Array]:
    """For each array of the noise that holds numbers and not keys, some of them: (steps, runs, columns)."""
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(noise) if not is_key(leaf)]
    return [array.reshape(len(array), RUNS, -1)[..., :_MOST_COLUMNS].real for array in arrays if array.size]


def noise_has_memory(setup: Setup) -> bool:
    """Whether a draw depends on the one before. Every argument that couples two copies fails if it does."""
    return not is_built_in(setup.system.plugin) and any(map(_has_memory, columns_of(draw_noise(setup, 0))))


def fault_of_noise(setup: Setup) -> str | None:
    """What is wrong with the simulator's `noise`, with the remedy. Sound noise is accused less than once in 10⁵."""
    arrays = [array.astype(float) for array in columns_of(draw_noise(setup, 0))]
    if any(((array == array[:, :1]).all((0, 1)) & (array != array[0, 0]).any((0, 1))).any() for array in arrays):
        return "noise gives the same draws for different keys, so it ignores its key; pass that key to jax.random"
    if any(map(_has_memory, arrays)):
        return NOISE_HAS_MEMORY
    firsts = [array[:BLOCK, :, 0].ravel() for array in arrays]
    ranks = [values.argsort().argsort() for values in firsts if len(np.unique(values)) > 100]
    if any(np.corrcoef(one, other)[0, 1] > 0.9999 for one, other in combinations(ranks, 2)):
        return "two parts of noise rise and fall together, as when one key is used twice; use jax.random.split"
    return None


def _has_memory(array: Array) -> bool:
    """Goes by whether a draw is above the median, and whether it is far from it."""
    draws = array.astype(float).reshape(-1, BLOCK, *array.shape[1:])
    every = 0, 1, 2
    offsets = draws - np.median(draws, every)
    # A coin's median may be its upper value, so both sides are marked.
    marks = np.concatenate([offsets > 0, offsets < 0, abs(offsets) > np.median(abs(offsets), every)], -1)
    share = marks.mean(every)
    is_common = (share > 0.05) & (share < 0.95)  # the count of rarer pairs is far from normal
    products = (marks[:, 1:] - share) * (marks[:, :-1] - share)
    allowed = _STANDARD_ERRORS * share * (1 - share) / products[..., 0].size ** 0.5
    return bool((abs(products.mean(every)) > allowed)[is_common].any())


def _blocks(setup: Setup, first_block: Array) -> PyTree:
    system, keys = setup.stepped, run_keys()
    numbers = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(system.block, keys[0], 0))) // BLOCK
    indices = first_block + jnp.arange(8 if numbers <= _MANY_NUMBERS else 1)
    blocks = jax.vmap(jax.vmap(system.block, (0, None), 1), (None, 0))(keys, indices)
    return jax.tree.map(lambda leaf: leaf.reshape(len(indices) * BLOCK, *leaf.shape[2:]), blocks)
