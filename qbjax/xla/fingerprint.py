"""Telling whether two pieces of code compute the same, from their traces. Far quicker than lowering them."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from qbjax.arrays import PyTree


def fingerprint(function: Callable[..., PyTree], *inputs: PyTree) -> bytes:
    """Equal only for the same operations on the same constants. Where a trace cannot show that, it is unique."""
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs)
    digest = hashlib.sha256(str(jax.tree.structure(outputs)).encode())
    for piece in _pieces(traced):
        digest.update(hashlib.sha256(piece.encode() if isinstance(piece, str) else piece).digest())
    return digest.digest()


def constants_in(traced: Any) -> Iterator[Any]:
    """The numbers and arrays that are written into a trace, at any depth, in order."""
    yield from getattr(traced, "consts", ())
    jaxpr = getattr(traced, "jaxpr", traced)
    for step in jaxpr.eqns:
        yield from (given.val for given in step.invars if isinstance(given, Literal))
        for value in jax.tree.leaves(list(step.params.values())):
            if hasattr(value, "eqns"):
                yield from constants_in(value)
    yield from (given.val for given in jaxpr.outvars if isinstance(given, Literal))


def constants_of(function: Callable[[], PyTree]) -> list[np.ndarray]:
    """Whatever numbers the function computes with, wherever it took them from: a global, a file or a generator."""

    def plain(value: Any) -> np.ndarray:
        is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.array(jax.random.key_data(value) if is_key else value)

    # A new function each time, or JAX would answer from the last trace.
    return [plain(value) for value in constants_in(jax.make_jaxpr(lambda: function())())]


def _pieces(value: Any) -> Iterator[str | bytes]:
    if hasattr(value, "eqns"):
        yield from _pieces(list(getattr(value, "consts", ())))
        yield from _operations(getattr(value, "jaxpr", value))
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _pieces(item)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        yield f"{value.dtype}{value.shape}"
        yield np.asarray(jax.random.key_data(value) if is_key else value).tobytes()
    else:
        text = repr(value)
        yield uuid.uuid4().bytes if " at 0x" in text else text


def _operations(jaxpr: Any) -> Iterator[str | bytes]:
    numbers: dict[Any, int] = {}

    def named(variables: Any) -> Iterator[str | bytes]:
        for variable in variables:
            yield str(variable.aval)
            if isinstance(variable, Literal):
                yield np.asarray(variable.val).tobytes()
            else:
                yield str(numbers.setdefault(variable, len(numbers)))

    yield from named([*jaxpr.constvars, *jaxpr.invars])
    for step in jaxpr.eqns:
        name = step.primitive.name
        # A trace does not say what the Python function behind a callback does.
        yield uuid.uuid4().bytes if "callback" in name else name
        yield from named([*step.invars, *step.outvars])
        for key, value in step.params.items():
            yield key
            if key == "impl":  # of random keys
                yield value.name
            elif (name, key) == ("reduce", "computation"):  # its trace stands beside it
                continue
            elif not name.startswith("custom_") or hasattr(value, "eqns"):  # rules for vmap and jvp show once applied
                yield from _pieces(value)
    yield from named(jaxpr.outvars)


def has_loop(function: Callable[[], Any]) -> bool:
    return bool(re.search(r"= (while|scan)\[", str(jax.make_jaxpr(function)())))
