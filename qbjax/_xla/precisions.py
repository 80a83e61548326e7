"""Lets float32 and float64 programs share a NumPy array, such as a constant in a user's simulator.

JAX 0.10 to 0.12 remember the type that they gave an array for as long as some trace holds it, but not under which
precision. Code that meets the array in the other precision then fails to lower, and so would the user's own later.
Clearing JAX's caches lets go of those traces, provided that no compiled program holds the array too.
"""

import gc
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import jax
import numpy as np

from qbjax._xla.fingerprint import constants_in, fingerprint
from qbjax._xla.lapack import has_batch_for_lapack, one_matrix_at_a_time
from qbjax._xla.platform import is_for_cpu
from qbjax._xla.settings import trial_settings
from qbjax.arrays import PyTree

T = TypeVar("T")

_ONE_TRACE_AT_A_TIME = threading.RLock()


def lowered_apart(function: Callable[..., PyTree], inputs: PyTree, lower: Callable[[Any], T]) -> T:
    """Return `lower(jax.jit(function))`, with its trace kept apart from traces in the other precision.

    The precision is the one that the caller has set, and `inputs` are the function's arguments.

    If an earlier trace may have fixed the dtype of a NumPy constant, JAX's caches are cleared and the function is
    traced again. They are also cleared afterwards if a float64 trace leaves a 64-bit constant alive, which a later
    float32 trace could meet.
    """
    wide_arrays: list[weakref.ref[Any]] = []

    def attempt(*, rejects_float32: bool) -> T:
        """Trace and lower once. In float64, `rejects_float32` makes a float32 constant raise `TypeError`."""
        jitted = jax.jit(lambda *arguments: function(*arguments), keep_unused=True)  # a new function gets a new trace
        if is_for_cpu() and has_batch_for_lapack(jitted.trace(*inputs).jaxpr):
            jitted = jax.jit(one_matrix_at_a_time(jitted), keep_unused=True)
        if jax.enable_x64.value:
            constants = constants_in(jitted.trace(*inputs).jaxpr)
            arrays = [array for array in constants if isinstance(array, np.ndarray) and array.ndim]
            wide_arrays.extend(weakref.ref(array) for array in arrays if array.dtype.itemsize == 8)
            if rejects_float32 and any(array.dtype == np.float32 for array in arrays):
                raise TypeError("a trace in float32 may have rounded this constant")
        return lower(jitted)

    with _ONE_TRACE_AT_A_TIME:
        try:
            with suppress(TypeError, ValueError):  # a real error is raised again by the second attempt
                return attempt(rejects_float32=True)
            _clear_traces()
            return attempt(rejects_float32=False)
        finally:
            if any(array() is not None for array in wide_arrays):
                _clear_traces()


def fingerprint_in_float64(function: Callable[..., PyTree], *inputs: PyTree) -> bytes | None:
    """Return the function's `fingerprint` in float64, or None if it cannot be traced or lowered in that precision."""

    def lowered(jitted: Any) -> bytes:
        jitted.lower(*inputs)
        return fingerprint(jitted, *inputs)

    with suppress(Exception), trial_settings(is_float64=True):
        return lowered_apart(function, inputs, lowered)
    _clear_traces()  # a jitted function that ran before the failure may hold an array in float64
    return None


def exported(jitted: Any, inputs: PyTree, device: Any) -> Any:
    """Export a jitted function with `jax.export`, for these inputs and the platform of `device`."""
    # `jax.export` refuses this custom call, which is not promised to last from one release of JAX to the next. Here it
    # need not last, since an export is only used by the release that made it.
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("AllocateBuffer")]
    platform = device.client.platform.replace("gpu", "cuda")
    return jax.export.export(jitted, platforms=[platform], disabled_checks=unchecked)(*inputs)


def with_constants_inside(jitted: Any, inputs: PyTree, device: Any) -> Any:
    """Return an equivalent of `jitted` whose compiled program holds no reference to a NumPy array.

    Newer releases of JAX keep such a constant as a hidden argument. Exporting writes it into the program instead.
    """
    if jax.config.values.get("jax_use_simplified_jaxpr_constants"):
        constants = constants_in(jitted.trace(*inputs).jaxpr)
        if any(isinstance(array, np.ndarray) and array.ndim and array.dtype.kind in "fi" for array in constants):
            with suppress(NotImplementedError, ValueError):  # a callback cannot be exported
                return jax.jit(exported(jitted, inputs, device).call, keep_unused=True)
    return jitted


def _clear_traces() -> None:
    jax.clear_caches()
    gc.collect()
