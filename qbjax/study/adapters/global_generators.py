"""Runs users' NumPy code reproducibly, though it often draws from a global generator and keeps other global state."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from qbjax.errors import blaming_plugins

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def seeded_like(rng: np.random.Generator) -> Iterator[None]:
    """Hold a global lock, and seed NumPy's and Python's global generators from the seed of `rng`.

    So code that ignores its `rng` and uses those generators still follows the study's seed. Their states are restored
    on exit.
    """
    # `rng` was made from the first eight words of its seed sequence, so these are the next eight. Drawing a seed
    # from `rng`, or spawning one, would change the numbers that the user's code gets.
    words = rng.bit_generator.seed_seq.generate_state(16)[8:]
    with _ONE_AT_A_TIME, blaming_plugins():
        numpy_state, python_state = np.random.get_state(), random.getstate()
        np.random.seed(words[:4])
        random.seed(words[4:].tobytes())
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
