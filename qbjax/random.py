"""Random numbers, and the keys that keep trials and their uses of randomness apart."""

from enum import IntEnum

import jax
import numpy as np

from qbjax.arrays import Array
from qbjax.xla.sampler import fast_key, normal

__all__ = ["normal"]

BLOCK = 128
"""The steps of noise that are drawn from one key. It defines what trial i is, so stored results rest on it."""


class Stream(IntEnum):
    """Independent sources of randomness under one seed."""

    RECORD = 0
    FIT = 1
    REFERENCE = 2
    REDRAW = 3
    RESTART = 4
    WHOLE_RECORDS = 5
    DIAGNOSIS = 6


def seed_words(seed: int) -> Array:
    """All 64 bits of a seed: `jax.random.key` would drop the upper half."""
    return np.array(divmod(seed, 2**32), np.uint32)


def stream_key(words: Array, stream: Stream | Array, index: Array) -> Array:
    """The key of one trial, or one piece of the reference sample."""
    return jax.random.fold_in(jax.random.fold_in(fast_key(words), stream), index)


def stream_generator(seed: int, stream: Stream, index: int) -> np.random.Generator:
    """As `stream_key`, for users' code in NumPy."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), int(index))))


def stream_keys(words: Array, stream: Stream | Array, indices: Array) -> Array:
    return jax.vmap(lambda index: stream_key(words, stream, index))(indices)
