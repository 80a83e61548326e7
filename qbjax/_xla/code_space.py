"""Keeps compiled code from using up the memory maps that Linux allows a process.

Each CPU kernel takes memory maps of its own, hundreds for a study. Linux allows a process 65,530 by default, and XLA
aborts at the first that it is refused. The caches of JAX 0.12, unlike those of 0.10, keep a dropped program alive.
"""

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax


class CodeSpace:
    """Drops every compiled program once half of the memory maps that were free have been taken."""

    def __init__(self, forget_programs: Callable[[], None]) -> None:
        self._forget_programs, self._lock = forget_programs, threading.Lock()
        # The maps left after the last clearing. They are not code, so they must not cause a clearing each time.
        self._maps_that_stayed = 0

    def free_if_full(self) -> None:
        """Drop all programs and clear JAX's caches if too many maps are in use. Call it before compiling."""
        with self._lock, suppress(OSError):  # a system without /proc has no such limit
            limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
            if 2 * _maps_in_use() > self._maps_that_stayed + limit:
                self._forget_programs()
                jax.clear_caches()
                gc.collect()
                self._maps_that_stayed = _maps_in_use()


def _maps_in_use() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")
