"""A fast normal sampler, and the keys that give each trial and each use of randomness its own draws."""

from enum import IntEnum

import jax
import numpy as np

from qbjax._xla.sampler import fast_key, normal
from qbjax.arrays import Array, Numeric

__all__ = ["normal"]

BLOCK = 128
"""The number of steps of noise drawn from one key. Changing it changes every trial, so stored results depend on it."""


class Stream(IntEnum):
    """The uses of randomness, which get independent keys under one seed.

    Attributes:
        RECORD: the trials' records.
        FIT: the fits of the models.
        REFERENCE: the reference sample, from which true risks are estimated.
        REDRAW: steps that are drawn again at the states that a record visited, to estimate its path risk.
        RESTART: the restarted copies that measure mixing.
        WHOLE_RECORDS: further whole records, beside those of the trials.
        DIAGNOSIS: the tests of a simulator.
        SPLITTING: the particles of `tail`, and their moves.
        CLAIM: the draws of a randomised claim, from `trial.key`.
    """

    RECORD = 0
    FIT = 1
    REFERENCE = 2
    REDRAW = 3
    RESTART = 4
    WHOLE_RECORDS = 5
    DIAGNOSIS = 6
    SPLITTING = 7
    CLAIM = 8


def seed_words(seed: int) -> np.ndarray:
    """Split a 64-bit seed into two uint32, the high word first. `jax.random.key` would drop the upper half."""
    return np.array(divmod(seed, 2**32), np.uint32)


def stream_key(words: Array, stream: Stream | Numeric, index: Numeric) -> jax.Array:
    """Return the key of item `index` of a stream, such as one trial or one piece of the reference sample.

    `words` is the seed, as `seed_words` gives it.
    """
    return jax.random.fold_in(jax.random.fold_in(fast_key(words), stream), index)


def stream_generator(seed: int, stream: Stream, index: int) -> np.random.Generator:
    """Return the NumPy generator of item `index` of a stream. It does for users' NumPy code what `stream_key` does."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), int(index))))


def stream_keys(words: Array, stream: Stream | Numeric, indices: Array) -> jax.Array:
    """Return the `stream_key` of each of a vector of indices."""
    return jax.vmap(lambda index: stream_key(words, stream, index))(indices)
