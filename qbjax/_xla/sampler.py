"""The fast sampler: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), laid out for speed.

It is JAX's own hash. JAX runs it as a loop on a CPU and keeps one of its two words; here it is unrolled, both words are
used, and normals come from Box-Muller. Each operation depends on the one before, so on a CPU the work is split into
several short loops, whose iterations the processor can overlap.

A normal costs under a fifth of one from `jax.random.normal`. Almost half of an AR(1) trial is its noise, but a cheaper
generator would change every trial of a stored study. Several hashes to a loop are no quicker than the short loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, cast

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from qbjax._xla.barriers import barrier, materialize, materialize_together
from qbjax._xla.platform import is_for_cpu
from qbjax.arrays import Array

if TYPE_CHECKING:
    from jaxtyping import Float32, PRNGKeyArray

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
# Taylor series on |t| ≤ π/2, to float32's precision.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]
# The polynomial for (ln(1 + f) − f + f²/2) / f³, and ln 2 in two parts, from Moshier's Cephes library.
_LOGARITHM = [
    *(0.33333331174, -0.24999993993, 0.20000714765),
    *(-0.16668057665, 0.14249322787, -0.12420140846),
    *(0.1167699874, -0.1151461031, 0.070376836292),
]
_LN_2, _LN_2_REST = 0.693359375, -2.1219444e-4
_FEW_WORDS = 32
"""Up to this many words, such as the keys of a split, are drawn in one loop on a CPU too, which compiles sooner."""


class _Purpose(IntEnum):
    """What a hash is used for, passed as the counter's second word.

    It keeps the uses of one key apart, so that `fold_in(k, i)` is not `split(k)[i]`.
    """

    BITS = 0
    NORMAL = 1
    SPLIT = 2
    FOLD_IN = 3


def threefry(
    key: jax.Array, low: jax.Array, high: jax.Array | np.uint32, *, in_short_loops: bool = False
) -> tuple[jax.Array, jax.Array]:
    """Hash the counter (low, high) under a key of two uint32, and return the two uint32 words.

    It is elementwise. With `in_short_loops`, a CPU stores the words after about every seventh round, which splits one
    long loop into three short ones.
    """
    schedule: tuple[jax.Array, ...] = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    if in_short_loops:  # the two words of each key lie side by side, and every iteration would shuffle them apart
        schedule = materialize_together(*schedule)
    a, b = low + schedule[0], high + schedule[1]
    for index in range(20):
        rotation = _ROTATIONS[index % 8]
        a = lax.add(*jnp.broadcast_arrays(a, b))
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if index % 4 == 3:
            count = index // 4 + 1
            a, b = a + schedule[count % 3], b + (schedule[(count + 1) % 3] + np.uint32(count))
        if in_short_loops and index in (6, 13, 19):
            # Were `a` itself stored, LLVM would compute it a second time, as the sum of every round's `b`.
            mixed, b = materialize_together(a ^ b, b)
            a = mixed ^ b
    return a, b


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float32[jax.Array, "*shape"]:
    """Draw standard normals in float32: a faster `jax.random.normal`, whose numbers differ from it.

    Each Threefry hash gives two normals by Box-Muller, r·cos θ and r·sin θ, where r = √(−2 ln u) for a uniform u and a
    uniform angle θ. As u is at least 2⁻³², the draws end at ±6.66.

    Args:
        key: any single JAX key. Its first two words are used.
        shape: the shape of the result, which must not be traced.

    Returns:
        A float32 array of that shape.
    """
    return _draw(_box_muller, jax.random.key_data(key)[:2], _Purpose.NORMAL, tuple(shape))


def fast_key(words: Array) -> jax.Array:
    """Make a key for qbjax's own code from two uint32. Splitting it and drawing from it use `threefry` above."""
    return jax.random.wrap_key_data(cast(jax.Array, words), impl=_IMPLEMENTATION)


def stock_key(key: Array) -> jax.Array:
    """Return an ordinary JAX key with the same words as `key`.

    Users' code gets these, so that it draws what it would draw anywhere.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def _box_muller(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Turn two uint32 words into two independent standard normals.

    The top 31 bits of `a` give the radius and its last bit a sign; `b` gives an angle on the right half circle.
    """
    uniform = ((a >> 1).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-31
    radius_bits = lax.bitcast_convert_type(jnp.sqrt(-2 * _logarithm(uniform)), np.uint32)
    radius = materialize(lax.bitcast_convert_type(radius_bits ^ (a << 31), np.float32))
    angle = lax.bitcast_convert_type(b, np.int32).astype(np.float32) * (math.pi * 2.0**-32)
    return radius * _polynomial(_COSINE, angle**2), radius * angle * _polynomial(_SINE, angle**2)


def _logarithm(x: jax.Array) -> jax.Array:
    """Return ln x for a positive, normal float32.

    On a CPU, `jnp.log` spends half of its operations on zeros, infinities and NaNs. This leaves those out and keeps
    the order of the rest, so the last bits are those of JAX 0.10 and 0.11, whatever the release.
    """
    if not is_for_cpu():
        return jnp.log(x)
    # x = (1 + f) · 2^exponent, where 1 + f is between √½ and √2.
    bits = lax.bitcast_convert_type(x, np.int32)
    exponent = (bits - np.float32(0.5**0.5).view(np.int32)) >> 23
    f = lax.bitcast_convert_type(bits - (exponent << 23), np.float32) - 1
    square, power = f * f, exponent.astype(np.float32)
    cube = square * f
    low, middle, high = (_polynomial(_LOGARITHM[start : start + 3], f) for start in (0, 3, 6))
    small_terms = ((high * cube + middle) * cube + low) * cube + _LN_2_REST * power
    return f - 0.5 * square + small_terms + _LN_2 * power


@jax.jit(static_argnums=(0, 2, 3))
def _draw(
    transform: Callable[..., tuple[jax.Array, jax.Array]], key: jax.Array, purpose: _Purpose, shape: tuple[int, ...]
) -> jax.Array:
    """Return an array of this shape from the key's two words. `transform` turns each hash into two of its values."""
    size = math.prod(shape)

    def for_keys(words: jax.Array) -> jax.Array:
        """Return values of shape (size, …) from the words of some keys, of shape (2, …)."""
        half = -(-size // 2)
        key_axes = [1] * (words.ndim - 1)
        # On an accelerator each value computes its own hash, which saves two trips through memory. With exactly two
        # values, that form sends XLA's simplifier into a loop.
        are_few_words = transform is _words and size <= _FEW_WORDS
        if (are_few_words or not is_for_cpu()) and size != 2:
            counters = lax.iota(np.uint32, size).reshape(-1, *key_axes)
            halves = transform(*threefry(barrier(words), counters % half, np.uint32(purpose)))
            return materialize(jnp.where(counters < half, *halves))
        counters = lax.iota(np.uint32, half).reshape(-1, *key_axes)
        halves = transform(*threefry(barrier(words), counters, np.uint32(purpose), in_short_loops=True))
        return materialize(jnp.concatenate(halves)[:size])

    # Under vmap the keys go on the last axis, where a scan over lanes or trials wants them: no transposition is left.
    for_one_key = custom_vmap(for_keys)
    for_one_key.def_vmap(lambda _, __, keys: (for_keys(keys.T).T, True))
    return for_one_key(key).reshape(shape)


def _polynomial(coefficients: list[float], square: jax.Array) -> jax.Array:
    """Evaluate the polynomial in `square` with these coefficients, lowest power first, by Horner's rule."""
    total = coefficients[-1] * square + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * square + coefficient
    return total


def _words(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the two words unchanged, as the `transform` for random bits.

    They must stay integers: a TPU concatenates floats by a maximum, which changes NaNs and denormals.
    """
    return a, b


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width == 64:
        return lax.bitcast_convert_type(_random_bits(key, 32, (*shape, 2)), np.uint64)
    return _draw(_words, key, _Purpose.BITS, tuple(shape)).astype(f"uint{width}")


@jax.jit
def _fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    """Return the two words of the key that `jax.random.fold_in` makes."""
    # With `stack` in place of `where`, the two words would be compiled as two hashes. Without the barrier, the hash
    # would be compiled again wherever the key is used.
    first, second = threefry(barrier(key), jnp.expand_dims(data, -1), np.uint32(_Purpose.FOLD_IN))
    return barrier(jnp.where(np.array([True, False]), first, second))


_IMPLEMENTATION = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([np.uint32(0), seed.astype(np.uint32)]),
    split=lambda key, shape: _draw(_words, key, _Purpose.SPLIT, (2, math.prod(shape))).T.reshape(*shape, 2),
    fold_in=_fold_in,
    random_bits=_random_bits,
    name="qbjax_threefry",
    tag="qb",
)
