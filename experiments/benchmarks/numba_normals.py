"""Normal draws for the Numba rivals: NumPy's generator, and a vectorised one that was written for this race."""

import math

import numba
import numpy as np
from numpy import float32, int32, uint64

from experiments.benchmarks.numba_rivals import ZERO

# Python's check for a division by zero would stop a loop from vectorising.
compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")
inlined = numba.njit(inline="always")

# Taylor series in x², highest power first.
ARTANH = tuple(float32(1 / k) for k in (9, 7, 5, 3, 1))
SINE = tuple(float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
COSINE = tuple(float32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))
BITS_OF_ROOT_HALF = float32(0.5**0.5).view(int32)


@compiled
def polynomial(coefficients, x):
    total = ZERO
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def logarithm(x):
    exponent = int32(float32(x).view(int32) - BITS_OF_ROOT_HALF) >> 23
    mantissa = int32(float32(x).view(int32) - (exponent << 23)).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    return float32(int32(exponent)) * float32(math.log(2)) + float32(2) * ratio * polynomial(ARTANH, ratio * ratio)


@compiled
def numpy_normals(rng, count):
    noise = np.empty(count, float32)
    for index in range(count):
        noise[index] = rng.standard_normal()
    return noise


@compiled
def own_normals(rng, count):
    """Doty-Humphrey's SFC64 in 512 streams side by side, and Box-Muller on the halves of each word."""
    streams = 512
    a, b, c = rng.integers(0, 2**63, (3, streams)).view(uint64)
    words, noise = np.empty(streams, uint64), np.empty((-(-count // (2 * streams)), 2, streams), float32)
    halves = words.view(int32)
    for row in range(len(noise)):
        for i in range(streams):
            word = words[i] = a[i] + b[i] + uint64(row)
            a[i], b[i] = b[i] ^ (b[i] >> uint64(11)), c[i] + (c[i] << uint64(3))
            c[i] = ((c[i] << uint64(24)) | (c[i] >> uint64(40))) + word
        for i in range(streams):
            uniform = (float32(int32(halves[i] & 0x7FFFFFFF)) + float32(0.5)) * float32(2.0**-31)
            radius = math.copysign(math.sqrt(float32(-2) * logarithm(uniform)), float32(halves[i]))
            angle = float32(halves[streams + i]) * float32(math.pi * 2.0**-32)
            noise[row, 0, i] = radius * polynomial(COSINE, angle * angle)
            noise[row, 1, i] = radius * angle * polynomial(SINE, angle * angle)
    return noise.ravel()[:count]
