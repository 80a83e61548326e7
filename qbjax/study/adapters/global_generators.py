"""Running users' NumPy code, which often draws from a global generator and keeps other global state."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from qbjax.errors import blaming_plugins

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def seeded_like(rng: np.random.Generator) -> Iterator[None]:
    """Run one call at a time, with NumPy's and Python's global generators seeded from the address of `rng`.

    So code that ignores its `rng` for those still follows the study's seed. Both are then put back as they were.
    """
    # `rng` was made from the first eight words. Drawing from it, or spawning, would change what the code gets.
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
