"""Compiling functions of a trial's parts, once for each structure."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar, cast

import jax

from qbjax.arrays import PyTree
from qbjax.errors import blaming_plugins
from qbjax.study.adapters.setup import Parts, is_built_in

T = TypeVar("T")

_CPU_PASSES_OFF = (
    "cse_barrier_expander",  # JAX 0.10 would drop `materialize` before fusion; later releases keep it
    "small-while-loop-hoisting",  # it aborts on a loop that holds such a barrier
    "cpu-parallel-task-assigner",  # every core has a batch of its own
)
_CPU_OPTIONS: dict[str, str | bool] = {
    "xla_disable_hlo_passes": ",".join(_CPU_PASSES_OFF),
    # Library kernels would hand work to a thread pool, which the other batches keep busy.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # buffers are reused, and stay in the cache
}
_MOST_KEPT = 64


class _Cache:
    """Makes each value once, even if threads ask together, while different values are made in parallel."""

    def __init__(self) -> None:
        # The cached object is a cell, so that `make` need not be part of the key.
        self._cell_for: Callable[[Hashable], Any] = lru_cache(_MOST_KEPT)(lambda key: (threading.Lock(), []))
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            lock, cell = self._cell_for(key)
        with lock:
            if not cell:
                cell.append(make())
            return cast(T, cell[0])


_BUILT_IN, _EXECUTABLES = _Cache(), _Cache()


@contextmanager
def trial_settings() -> Iterator[None]:
    """float32 at full precision whatever the user's settings, for this thread alone.

    Left to themselves, GPUs multiply matrices in TF32 and TPUs in bfloat16, users' plug-ins included.
    """
    with (
        jax.enable_x64(False),
        jax.default_matmul_precision("highest"),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        blaming_plugins(),
    ):
        yield


class Programs:
    """The programs of one run. Those of built-in parts are shared by all runs.

    Users' code may read globals that have changed since, so each run traces it afresh. It is compiled
    again only if the trace differs.
    """

    def __init__(self) -> None:
        self._own = _Cache()

    def remember(self, key: Hashable, make: Callable[[], T], *, is_built_in: bool) -> T:
        """`make()`, run once for this key."""
        with trial_settings():
            return (_BUILT_IN if is_built_in else self._own).get(key, make)

    def inspect(self, key: Hashable, find: Callable[[Parts], T], parts: Parts) -> T:
        """`find(parts)`, for facts about shapes. If it works with their numbers traced, it holds for any numbers."""
        is_ours = all(map(is_built_in, parts))

        def for_any_numbers() -> list[T]:
            found: list[T] = []
            with suppress(Exception):  # then with their own numbers, below, which also gives the plainer error
                jax.eval_shape(lambda numbers: found.append(find(parts.with_numbers(numbers))), parts.numbers())
            return found

        for found in self.remember((key, parts.structure()), for_any_numbers, is_built_in=is_ours):
            return found
        exact = key, "constants", parts.structure(plugin_numbers=True)
        return self.remember(exact, lambda: find(parts), is_built_in=False)

    def call(self, function: Callable[..., PyTree], parts: Parts, plan: Any, *arguments: PyTree, device: Any) -> PyTree:
        """`function(parts, plan, *arguments)`, compiled for the device. `plan` is hashable and static."""
        with trial_settings():
            inputs = jax.device_put((parts.numbers(), *arguments), device)
        leaves, layout = jax.tree.flatten(inputs)
        key = function, plan, device, layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        is_ours = all(map(is_built_in, parts)) and getattr(plan, "is_built_in", True)

        def compile_(*, plugins_too: bool) -> Any:
            def traced(numbers: PyTree, *arguments: PyTree) -> PyTree:
                return function(parts.with_numbers(numbers, plugins_too=plugins_too), plan, *arguments)

            try:
                lowered = jax.jit(traced, keep_unused=True).lower(*inputs)
            except Exception:
                if plugins_too and not is_ours:
                    return None  # it may branch on an attribute, or hand one to NumPy: try them as constants
                raise
            text = lowered.as_text()
            if "callback" in text:  # the text does not say which Python function a callback runs
                return _compiled(lowered, device)
            identity = hashlib.sha256(text.encode()).digest(), device, layout, lowered.out_tree
            return _EXECUTABLES.get(identity, lambda: _compiled(lowered, device))

        program = self.remember((key, parts.structure()), lambda: compile_(plugins_too=True), is_built_in=is_ours)
        if program is None:
            exact = key, "constants", parts.structure(plugin_numbers=True)
            program = self.remember(exact, lambda: compile_(plugins_too=False), is_built_in=False)
        with jax.enable_x64(False):
            return program(*inputs)


def _compiled(lowered: Any, device: Any) -> Any:
    try:
        return lowered.compile(_CPU_OPTIONS if device.platform == "cpu" else None)
    except jax.errors.JaxRuntimeError as error:
        if "compile option" not in str(error):
            raise
        return lowered.compile()  # XLA retires options without notice, and these only buy speed
