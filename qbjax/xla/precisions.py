"""Letting float32 and float64 programs share a NumPy array, such as a constant in a user's simulator.

JAX 0.10 to 0.12 remember the type that they gave an array for as long as some trace holds it, but not under which
precision. Code that meets the array in the other precision then fails to lower, and so would the user's own later.
Clearing JAX's caches lets go of those traces, provided that no compiled program holds the array too.
"""

import gc
import re
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import jax
import numpy as np

from qbjax.arrays import PyTree
from qbjax.xla.fingerprint import constants_in

T = TypeVar("T")

_ONE_TRACE_AT_A_TIME = threading.RLock()


def lowered_apart(function: Callable[..., PyTree], inputs: PyTree, lower: Callable[[Any], T]) -> T:
    """`lower(jax.jit(function))`, unharmed by traces in the other precision, and harming none.

    The precision is the one that the caller has set.
    """
    wide_arrays: list[weakref.ref[Any]] = []

    def attempt(*, is_wary: bool) -> T:
        jitted = jax.jit(lambda *given: function(*given), keep_unused=True)  # a new function gets a new trace
        if jax.enable_x64.value:
            constants = constants_in(jitted.trace(*inputs).jaxpr)
            arrays = [array for array in constants if isinstance(array, np.ndarray) and array.ndim]
            wide_arrays.extend(weakref.ref(array) for array in arrays if array.dtype.itemsize == 8)
            if is_wary and any(array.dtype == np.float32 for array in arrays):
                raise TypeError("a trace in float32 may have rounded this constant")
        return lower(jitted)

    with _ONE_TRACE_AT_A_TIME:
        try:
            with suppress(TypeError, ValueError):  # a real error comes again below
                return attempt(is_wary=True)
            _forget_traces()
            return attempt(is_wary=False)
        finally:
            if any(array() is not None for array in wide_arrays):
                _forget_traces()


def exported(jitted: Any, inputs: PyTree, device: Any) -> Any:
    """`jax.export` of a jitted function, for one device."""
    # That call is not promised to last from one release of JAX to the next, and need not.
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("AllocateBuffer")]
    platform = device.client.platform.replace("gpu", "cuda")
    return jax.export.export(jitted, platforms=[platform], disabled_checks=unchecked)(*inputs)


def with_constants_inside(jitted: Any, inputs: PyTree, device: Any) -> Any:
    """The same function, whose compiled program will hold no NumPy array.

    Newer releases of JAX keep such a constant as a hidden argument. Exporting writes it into the program instead.
    """
    if jax.config.values.get("jax_use_simplified_jaxpr_constants"):
        constants = constants_in(jitted.trace(*inputs).jaxpr)
        if any(isinstance(array, np.ndarray) and array.ndim and array.dtype.kind in "fi" for array in constants):
            with suppress(NotImplementedError, ValueError):  # a callback cannot be exported
                return jax.jit(exported(jitted, inputs, device).call, keep_unused=True)
    return jitted


def uses_float32(function: Callable[..., Any], *inputs: Any) -> bool:
    """Whether any step of it has a float32 result."""
    return bool(re.search(r"\bf32\[", str(jax.make_jaxpr(function)(*inputs))))


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()
