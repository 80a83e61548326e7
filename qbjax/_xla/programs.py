"""Compiles each program once in a process, and caches it under the identity of the code in it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np

from qbjax._xla.code_space import CodeSpace
from qbjax._xla.memory import require_host_memory
from qbjax._xla.platform import tracing_for
from qbjax._xla.precisions import lowered_apart, with_constants_inside
from qbjax._xla.settings import compiled, trial_settings
from qbjax._xla.traces import from_trace_cache
from qbjax.arrays import PyTree
from qbjax.errors import InputError

T = TypeVar("T")


class Cache:
    """A thread-safe cache of the `most` values that were used last, or of all if `most` is None.

    Each value is made once, even if threads ask for it together, while different values are made in parallel.
    """

    def __init__(self, most: int | None = 128) -> None:
        # What `lru_cache` holds is a lock and a list for the value, so that `make` need not be part of the key.
        self._cell_for: Any = lru_cache(most)(lambda key: (threading.Lock(), []))
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value for `key`, calling `make()` if there is none yet."""
        with self._lock:
            lock, cell = self._cell_for(key)
        with lock:
            if not cell:
                cell.append(make())
            return cast(T, cell[0])

    def clear(self) -> None:
        self._cell_for.cache_clear()


class Subject(Protocol):
    """An object whose code is compiled into a program, and whose numbers are that program's arguments.

    Subjects of one identity differ in their numbers alone, so they share their programs. A `Setup` is one.
    """

    @property
    def identity(self) -> Hashable:
        """The key under which this object's programs are cached."""

    def numbers(self) -> PyTree:
        """Return the values that are passed to a program at each call."""

    def with_numbers(self, numbers: PyTree) -> Self:
        """Return a copy that holds these values, which may be tracers, in place of its own."""


class Program(NamedTuple):
    """A compiled executable, with the memory that it needs."""

    executable: Any
    buffer_bytes: int
    """The bytes that a call takes for temporaries and results, besides its arguments."""


_WIDE_TYPES = np.float64, np.int64, np.uint64, np.complex128
_PROGRAMS = Cache()
_CODE_SPACE = CodeSpace(_PROGRAMS.clear)


@dataclass(frozen=True)
class Programs:
    """Compiles and runs functions on one device, in one precision. All instances share one cache."""

    device: Any
    is_float64: bool = False

    def put(self, values: PyTree) -> PyTree:
        """Put the values on the device, with NumPy's numbers converted to this precision."""
        with jax.enable_x64(self.is_float64):
            return jax.device_put(jax.tree.map(self._as_argument, values), self.device)

    def call(self, function: Callable[..., PyTree], subject: Subject, *arguments: PyTree, **static: Hashable) -> PyTree:
        """Return `function(subject, *arguments, **static)`, computed by a compiled program.

        The program is compiled at the first call with this function, subject's identity, `static` and shapes.
        """
        with jax.enable_x64(self.is_float64):
            # The program moves NumPy's arrays itself. `jax.device_put` would take a millisecond over a few dozen.
            inputs = jax.tree.map(self._as_argument, (subject.numbers(), *arguments))
            program = self._program(function, subject, inputs, static)
            if self.device.platform == "cpu":
                require_host_memory(program.buffer_bytes)
            return program.executable(*inputs)

    def compile(
        self, function: Callable[..., PyTree], subject: Subject, *arguments: PyTree, **static: Hashable
    ) -> Program:
        """Return the program that `call` would run, without running it.

        Nothing of NumPy's goes to the device, so it may be one that is only described to the compiler.
        """
        with jax.enable_x64(self.is_float64):
            inputs = jax.tree.map(self._as_argument, (subject.numbers(), *arguments))
            return self._program(function, subject, inputs, static)

    def _as_argument(self, leaf: Any) -> Any:
        """Return a JAX array on this device, or a NumPy array in this precision, which the caller has set."""
        if isinstance(leaf, jax.Array) and (self.is_float64 or leaf.dtype not in _WIDE_TYPES):
            return leaf if leaf.devices() == {self.device} else jax.device_put(leaf, self.device)
        array = np.asarray(leaf)
        dtype = jax.dtypes.canonicalize_dtype(float if array.dtype == np.float32 else array.dtype)
        # A view is a new object. JAX goes by an array's identity, and without the view could use the copy that another
        # thread made in the other precision.
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False).view()

    def _program(
        self, function: Callable[..., PyTree], subject: Subject, arguments: PyTree, static: dict[str, Hashable]
    ) -> Program:
        """Return the cached program for these arguments, tracing and compiling it if there is none."""

        def traced(numbers: PyTree, *arguments: PyTree) -> PyTree:
            return function(subject.with_numbers(numbers), *arguments, **static)

        def compile_() -> Program:
            _CODE_SPACE.free_if_full()
            sharding = jax.sharding.make_single_device_sharding(self.device)
            inputs = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=sharding), arguments)

            def lower(jitted: Any) -> Any:
                return with_constants_inside(jitted, inputs, self.device).lower(*inputs)

            with trial_settings(is_float64=self.is_float64), tracing_for(self.device.platform):
                runnable = from_trace_cache(key, traced, inputs, self.device)
                lowered = lowered_apart(runnable, inputs, lower)
                executable = compiled(lowered, self.device)
            buffers = executable.memory_analysis()
            return Program(executable, buffers.temp_size_in_bytes + buffers.output_size_in_bytes)

        leaves, layout = jax.tree.flatten(arguments)
        shapes = layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = self.is_float64, function, subject.identity, tuple(static.items()), shapes
        return _PROGRAMS.get((self.device, key), compile_)


def on_host(*, is_float64: bool = False) -> Programs:
    """Return the `Programs` of this machine's CPU, or of its first GPU if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = jax.local_devices()[0]
    if device.platform == "tpu":
        raise InputError("qbjax checks its results in float64, which a TPU lacks; set JAX_PLATFORMS=tpu,cpu")
    return Programs(device, is_float64)
