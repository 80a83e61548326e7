"""Compiled programs, each made once in a process and kept under the identity of the code in it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np

from qbjax.arrays import PyTree
from qbjax.xla.code_space import CodeSpace
from qbjax.xla.memory import require_host_memory
from qbjax.xla.platform import tracing_for
from qbjax.xla.precisions import lowered_apart, with_constants_inside
from qbjax.xla.settings import compiled, trial_settings
from qbjax.xla.traces import remembered

T = TypeVar("T")


class Cache:
    """Makes each value once, even if threads ask together, while different values are made in parallel."""

    def __init__(self, most: int | None = 128) -> None:
        # The cached object is a cell, so that `make` need not be part of the key.
        self._cell_for: Any = lru_cache(most)(lambda key: (threading.Lock(), []))
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            lock, cell = self._cell_for(key)
        with lock:
            if not cell:
                cell.append(make())
            return cast(T, cell[0])

    def clear(self) -> None:
        self._cell_for.cache_clear()


class Subject(Protocol):
    """Code with numbers in it. Subjects of one identity differ in their numbers alone."""

    @property
    def identity(self) -> Hashable: ...

    def numbers(self) -> PyTree: ...

    def with_numbers(self, numbers: PyTree) -> Self: ...


class Program(NamedTuple):
    executable: Any
    buffer_bytes: int
    """What a call takes, besides its arguments."""


_PROGRAMS = Cache()
_CODE_SPACE = CodeSpace(_PROGRAMS.clear)


@dataclass(frozen=True)
class Programs:
    """Runs functions on one device, in one precision."""

    device: Any
    is_float64: bool = False

    def put(self, values: PyTree) -> PyTree:
        """On the device. NumPy's floats are brought to the precision."""
        with jax.enable_x64(self.is_float64):
            return jax.device_put(self._in_precision(values), self.device)

    def call(self, function: Callable[..., PyTree], subject: Subject, *arguments: PyTree, **static: Hashable) -> PyTree:
        """`function(subject, *arguments, **static)`, compiled."""
        inputs = self.put((subject.numbers(), *arguments))
        program = self._program(function, subject, inputs, static)
        if self.device.platform == "cpu":
            require_host_memory(program.buffer_bytes)
        with jax.enable_x64(self.is_float64):
            return program.executable(*inputs)

    def compile(
        self, function: Callable[..., PyTree], subject: Subject, *arguments: PyTree, **static: Hashable
    ) -> Program:
        """What `call` would run. Nothing goes to the device, so it may be one that is only described."""

        def outline(leaf: Any) -> Any:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=jax.sharding.SingleDeviceSharding(self.device))

        with jax.enable_x64(self.is_float64):
            inputs = jax.eval_shape(lambda given: given, self._in_precision((subject.numbers(), *arguments)))
            return self._program(function, subject, jax.tree.map(outline, inputs), static)

    def _in_precision(self, values: PyTree) -> PyTree:
        def converted(leaf: Any) -> Any:
            if self.is_float64 and isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.float32:
                return leaf.astype(float)
            # JAX goes by an array's identity, and could hand over what another thread made of it in its precision.
            return leaf.view() if isinstance(leaf, np.ndarray) else leaf

        return jax.tree.map(converted, values)

    def _program(
        self, function: Callable[..., PyTree], subject: Subject, inputs: PyTree, static: dict[str, Hashable]
    ) -> Program:
        def traced(numbers: PyTree, *arguments: PyTree) -> PyTree:
            return function(subject.with_numbers(numbers), *arguments, **static)

        def lower(jitted: Any) -> Any:
            return with_constants_inside(jitted, inputs, self.device).lower(*inputs)

        def compile_() -> Program:
            _CODE_SPACE.make_room()
            with trial_settings(is_float64=self.is_float64), tracing_for(self.device.platform):
                runnable = remembered(key, traced, inputs, self.device)
                lowered = lowered_apart(runnable, inputs, lower)
                executable = compiled(lowered, self.device)
            buffers = executable.memory_analysis()
            return Program(executable, buffers.temp_size_in_bytes + buffers.output_size_in_bytes)

        leaves, layout = jax.tree.flatten(inputs)
        shapes = layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = self.is_float64, function, subject.identity, tuple(static.items()), shapes
        return _PROGRAMS.get((self.device, key), compile_)


def on_host(*, is_float64: bool = False) -> Programs:
    return Programs(jax.local_devices(backend="cpu")[0], is_float64)
