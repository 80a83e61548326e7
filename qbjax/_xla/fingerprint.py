"""Tells from their jaxprs whether two pieces of code compute the same. This is far quicker than lowering them."""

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
    """Return a hash of the jaxpr of `function(*inputs)`.

    Two hashes are equal only for the same operations on the same constants. Where the jaxpr cannot show that, as with a
    callback, the hash is random and so matches no other.
    """
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs)
    digest = hashlib.sha256(str(jax.tree.structure(outputs)).encode())
    for piece in _pieces(traced):
        digest.update(hashlib.sha256(piece.encode() if isinstance(piece, str) else piece).digest())
    return digest.digest()


def constants_in(traced: Any) -> Iterator[Any]:
    """Yield, in order, the numbers and arrays that are written into a jaxpr and the jaxprs nested in it."""
    yield from getattr(traced, "consts", ())
    jaxpr = getattr(traced, "jaxpr", traced)
    for equation in jaxpr.eqns:
        yield from (variable.val for variable in equation.invars if isinstance(variable, Literal))
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from constants_in(value)
    yield from (variable.val for variable in jaxpr.outvars if isinstance(variable, Literal))


def constants_of(function: Callable[[], PyTree]) -> list[np.ndarray]:
    """Return the constants that `function()` computes with, whether they came from a global, a file or a generator."""

    def to_numpy(value: Any) -> np.ndarray:
        is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.array(jax.random.key_data(value) if is_key else value)

    # The lambda is a new function each time. Without it, JAX would return its cached trace.
    return [to_numpy(value) for value in constants_in(jax.make_jaxpr(lambda: function())())]


def _pieces(value: Any) -> Iterator[str | bytes]:
    """Yield the strings and bytes to hash for a jaxpr, a sequence, an array or any other parameter of a primitive."""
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
        # A repr that shows an address does not describe the object, so it must match nothing.
        yield uuid.uuid4().bytes if " at 0x" in text else text


def _operations(jaxpr: Any) -> Iterator[str | bytes]:
    """Yield the strings and bytes to hash for a jaxpr's equations, with variables numbered as they first appear."""
    numbers: dict[Any, int] = {}

    def variable_pieces(variables: Any) -> Iterator[str | bytes]:
        for variable in variables:
            yield str(variable.aval)
            if isinstance(variable, Literal):
                yield np.asarray(variable.val).tobytes()
            else:
                yield str(numbers.setdefault(variable, len(numbers)))

    yield from variable_pieces([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        # A trace does not say what the Python function behind a callback does.
        yield uuid.uuid4().bytes if "callback" in name else name
        yield from variable_pieces([*equation.invars, *equation.outvars])
        for key, value in equation.params.items():
            yield key
            if key == "impl":  # of random keys
                yield value.name
            elif (name, key) == ("reduce", "computation"):  # a Python function, whose jaxpr is another parameter
                continue
            # Custom rules for vmap and jvp are skipped: they show in the jaxpr once they are applied.
            elif not name.startswith("custom_") or hasattr(value, "eqns"):
                yield from _pieces(value)
    yield from variable_pieces(jaxpr.outvars)


def is_traced(value: Any) -> bool:
    """Return whether the value is a variable of the jaxpr being traced, and not a constant of it."""
    return isinstance(value, jax.core.Tracer)


def has_loop(function: Callable[[], Any]) -> bool:
    """Return whether the jaxpr of `function()` holds a `while` or a `scan`."""
    return bool(re.search(r"= (while|scan)\[", str(jax.make_jaxpr(function)())))


def casts_to_float32(function: Callable[[], Any]) -> bool:
    """Return whether the jaxpr of `function()` converts any value to float32."""
    return "new_dtype=float32" in str(jax.make_jaxpr(function)())
