"""The fast sampler: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), laid out for speed.

It is JAX's own hash. JAX runs it as a loop on a CPU and keeps one of its two words; here it is unrolled,
both words are used, and normals come from Box-Muller, which is five times faster in all.
"""

import math
import os
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from qbjax.arrays import Array, PyTree
from qbjax.xla.walls import materialize

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
# Taylor series on |t| ≤ π/2, to float32's precision.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]


class _Use(IntEnum):
    """The counter's second word, which keeps a key's uses apart: `fold_in(k, i)` is not `split(k)[i]`."""

    BITS = 0
    NORMAL = 1
    SPLIT = 2
    FOLD_IN = 3


def threefry(key: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The two words for a key of two uint32 and the counter (low, high)."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    a, b = low + schedule[0], high + schedule[1]
    for index in range(20):
        turn = _ROTATIONS[index % 8]
        a = lax.add(*jnp.broadcast_arrays(a, b))
        b = ((b << turn) | (b >> (32 - turn))) ^ a
        if index % 4 == 3:
            count = index // 4 + 1
            a, b = a + schedule[count % 3], b + (schedule[(count + 1) % 3] + np.uint32(count))
    return a, b


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normals in float32 from any JAX key: a faster `jax.random.normal`. They end at ±6.66."""
    return _draw(_box_muller, jax.random.key_data(key)[:2], _Use.NORMAL, tuple(shape))


def with_fast_normals(sampler: Callable[[Array], PyTree], key: Array) -> PyTree:
    """`sampler(key)`, with `normal` in place of its direct calls of `jax.random.normal`. The law is the same."""
    traced, shapes = jax.make_jaxpr(sampler, return_shape=True)(key)

    def swapped(step: Any) -> Any:
        inner = step.params.get("jaxpr")
        if step.params.get("name") != "_normal" or "jax" not in inner.jaxpr.debug_info.func_filename.split(os.sep):
            return step
        (drawn,) = inner.out_avals
        if drawn.dtype != np.float32 or len(inner.in_avals) != 1:
            return step
        return step.replace(
            params=step.params | {"jaxpr": jax.make_jaxpr(partial(normal, shape=drawn.shape))(*inner.in_avals)}
        )

    steps = traced.jaxpr.replace(eqns=[swapped(step) for step in traced.jaxpr.eqns])
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(steps, traced.consts, key))


def fast_key(words: Array) -> Array:
    """A key that the functions of `jax.random` accept, from two uint32."""
    return jax.random.wrap_key_data(words, impl=_IMPLEMENTATION)


def stock_key(key: Array) -> Array:
    """The same key in JAX's default implementation, on which `jax.random.poisson` insists."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def _box_muller(a: Array, b: Array) -> tuple[Array, Array]:
    """31 bits of `a` give the radius and the last a sign; `b` gives an angle on the right half circle."""
    uniform = ((a >> 1).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-31
    radius = _as_float(_as_bits(jnp.sqrt(-2 * jnp.log(uniform))) ^ (a << 31))
    angle = lax.bitcast_convert_type(b, np.int32).astype(np.float32) * (math.pi * 2.0**-32)
    return radius * _series(_COSINE, angle**2), radius * angle * _series(_SINE, angle**2)


@jax.jit(static_argnums=(0, 2, 3))
def _draw(transform: Callable[..., tuple[Array, Array]], key: Array, use: _Use, shape: tuple[int, ...]) -> Array:
    """float32 values, two from each hash."""
    size = math.prod(shape)

    def for_keys(words: Array) -> Array:
        """(size, …) from the words (2, …) of some keys."""
        counters = lax.iota(np.uint32, -(-size // 2)).reshape(-1, *[1] * (words.ndim - 1))
        # XLA's CPU back end would hash once for each word. A complex number is one output that holds both.
        packed = materialize(lax.complex(*transform(*threefry(materialize(words), counters, np.uint32(use)))))
        return materialize(jnp.concatenate([packed.real, packed.imag])[:size])

    # Under vmap the keys go on the last axis, where a scan over lanes or trials wants them: no transposition is left.
    for_one_key = custom_vmap(for_keys)
    for_one_key.def_vmap(lambda _, __, keys: (for_keys(keys.T).T, True))
    return for_one_key(key).reshape(shape)


def _series(coefficients: list[float], square: Array) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.float32)


def _as_bits(values: Array) -> Array:
    return lax.bitcast_convert_type(values, np.uint32)


def _words_as_floats(a: Array, b: Array) -> tuple[Array, Array]:
    return _as_float(a), _as_float(b)


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    if width == 64:
        return lax.bitcast_convert_type(_random_bits(key, 32, (*shape, 2)), np.uint64)
    return _as_bits(_draw(_words_as_floats, key, _Use.BITS, tuple(shape))).astype(f"uint{width}")


@jax.jit
def _derive(key: Array, counters: Array, use: Array) -> Array:
    return jnp.stack(threefry(key, counters, use), -1)


_IMPLEMENTATION = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([np.uint32(0), seed.astype(np.uint32)]),
    split=lambda key, shape: _derive(key, lax.iota(np.uint32, math.prod(shape)).reshape(shape), np.uint32(_Use.SPLIT)),
    fold_in=lambda key, data: _derive(key, data, np.uint32(_Use.FOLD_IN)),
    random_bits=_random_bits,
    name="qbjax_threefry",
    tag="qb",
)
