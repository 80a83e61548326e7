"""The plain simulation: draw a trial's noise, then take one step after another, on the host."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from qbjax._xla.programs import on_host
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.errors import InputError
from qbjax.interfaces import MOST_BURN_IN
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.function import COLUMNS_VARY, FunctionSystem
from qbjax.study.adapters.parameters import entry, stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record

_COMPARED_STEPS = 4096
_DRAWN_BURN_INS = (0, 2**12, 2**17, 2**20, MOST_BURN_IN)
"""A burn-in's noise is drawn in the first of these lengths that holds it, so that nearby systems share a program."""


class Draws(NamedTuple):
    """All that is random in one record."""

    state: PyTree
    """The state before the burn-in."""
    burn_in_noise: PyTree
    noise: PyTree
    skipped: Numeric
    """How many of the first steps of `burn_in_noise` go unused."""


def simulate(
    setup: Setup, seed: int, stream: Stream, index: int, n: int, *, keep_states: bool = False, is_float64: bool = False
) -> Record:
    """Simulate one record of n pairs, and return it in time order as NumPy arrays.

    `seed`, `stream` and `index` decide its random draws, which are the same in either precision.
    """
    if isinstance(setup.system, FunctionSystem):
        return setup.system.record(seed, stream, index, n, float if is_float64 else np.float32)
    draws = _randomness(setup, seed, stream, index, n)
    return simulate_from(setup, draws, keep_states=keep_states, is_float64=is_float64)


def simulate_from(setup: Setup, draws: Draws, *, keep_states: bool, is_float64: bool) -> Record:
    """Simulate the record that these draws give, and return it as `simulate` does."""
    x, y, states = on_host(is_float64=is_float64).call(_rollout, setup, *draws, keep_states=keep_states)
    return Record(*jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), 0, -1), (x, y, states)))


def simulate_each(setup: Setup, seed: int, stream: Stream, indices: Iterable[int], n: int, **options: bool) -> Record:
    """Simulate a record for each index, and stack them on a leading axis. `options` are passed to `simulate`."""
    records = [simulate(setup, seed, stream, index, n, **options) for index in indices]
    if len({(record.x.shape, record.y.shape) for record in records}) > 1:
        raise InputError(COLUMNS_VARY)
    return Record(*stacked([(record.x, record.y, record.states) for record in records]))


def have_parted(rounded: Record, precise: Record) -> bool:
    """Return whether a record in float32 has taken another course than the same record in float64.

    It has if some y differs by over a tenth of the standard deviation of y.
    """
    spread = precise.y.std(-1)
    return bool(((np.abs(rounded.y - precise.y).max(-1) > 0.1 * spread) & (spread > 0)).any())


def rounding_of_steps(setup: Setup, seed: int, trial: int, n: int) -> np.ndarray | None:
    """Return, for a record's first steps, y in float32 less the y that float64 gives from the same state.

    The shape is (steps,) or (steps, q).

    Returns None where there is no state, or where a step may draw from a key, which gives other numbers in float64.
    """
    if not setup.system.has_states:
        return None
    state, burn_in_noise, noise, skipped = _randomness(setup, seed, Stream.RECORD, trial, n)
    if any(leaf.dtype == np.uint32 or not isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves((state, noise))):
        return None
    noise = entry(noise, slice(_COMPARED_STEPS))
    _, y, states = jax.device_get(
        on_host().call(_rollout, setup, state, burn_in_noise, noise, skipped, keep_states=True)
    )
    return y - np.asarray(on_host(is_float64=True).call(_step_each, setup, states, noise))


def _randomness(setup: Setup, seed: int, stream: Stream, index: int, n: int) -> Draws:
    address = seed_words(seed), np.uint32(stream), np.uint32(index)
    steps = next(length for length in _DRAWN_BURN_INS if length >= setup.system.burn_in)
    state, burn_in_noise, noise = jax.device_get(on_host().call(_draw, setup, *address, burn_in=steps, n=n))
    return Draws(state, burn_in_noise, noise, np.int32(steps - setup.system.burn_in))


def _draw(setup: Setup, seed: Array, stream: Array, index: Array, *, burn_in: int, n: int) -> PyTree:
    return setup.stepped.randomness(stream_key(seed, stream, index), burn_in, n)


def _rollout(
    setup: Setup, state: PyTree, burn_in_noise: PyTree, noise: PyTree, skipped: Array, *, keep_states: bool
) -> PyTree:
    """Return the points of `SteppedSystem.rollout`, with the signature that `Programs.call` needs."""
    return setup.stepped.rollout(state, noise, burn_in_noise, skipped, keep_states=keep_states)[1]


def _step_each(setup: Setup, states: PyTree, noise: PyTree) -> Array:
    """Return the y of one step from each of these states, with its own row of noise."""
    return jax.vmap(setup.stepped.step)(states, noise)[1][1]
