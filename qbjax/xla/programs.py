"""Compiled programs, each made once in a process and kept under the identity of the code in it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, Self, TypeVar, cast

import jax
import numpy as np

from qbjax.arrays import PyTree
from qbjax.xla.settings import compiled, lowered_afresh, trial_settings

T = TypeVar("T")


class Cache:
    """Makes each value once, even if threads ask together, while different values are made in parallel."""

    def __init__(self, most: int | None = 128) -> None:
        # The cached object is a cell, so that `make` need not be part of the key.
        self._cell_for: Callable[[Hashable], Any] = lru_cache(most)(lambda key: (threading.Lock(), []))
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            lock, cell = self._cell_for(key)
        with lock:
            if not cell:
                cell.append(make())
            return cast(T, cell[0])


class Subject(Protocol):
    """Code with numbers in it. Subjects of one identity differ in their numbers alone."""

    @property
    def identity(self) -> Hashable: ...

    def numbers(self) -> PyTree: ...

    def with_numbers(self, numbers: PyTree) -> Self: ...


_PROGRAMS = Cache()


@dataclass(frozen=True)
class Programs:
    """Runs functions on one device, in one precision."""

    device: Any
    is_float64: bool = False

    def put(self, values: PyTree) -> PyTree:
        """On the device. NumPy's floats are brought to the precision."""
        with jax.enable_x64(self.is_float64):
            return jax.device_put(jax.tree.map(_widened, values) if self.is_float64 else values, self.device)

    def call(self, function: Callable[..., PyTree], subject: Subject, *arguments: PyTree, **static: Hashable) -> PyTree:
        """`function(subject, *arguments, **static)`, compiled."""

        def traced(numbers: PyTree, *arguments: PyTree) -> PyTree:
            return function(subject.with_numbers(numbers), *arguments, **static)

        def compile_() -> Any:
            return compiled(lowered_afresh(traced, *inputs), self.device)

        with trial_settings(is_float64=self.is_float64):
            inputs = self.put((subject.numbers(), *arguments))
            leaves, layout = jax.tree.flatten(inputs)
            shapes = layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            program = _PROGRAMS.get((self, function, subject.identity, tuple(static.items()), shapes), compile_)
        with jax.enable_x64(self.is_float64):
            return program(*inputs)


def on_host(*, is_float64: bool = False) -> Programs:
    return Programs(jax.local_devices(backend="cpu")[0], is_float64)


def _widened(leaf: Any) -> Any:
    return leaf.astype(float) if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.float32 else leaf
