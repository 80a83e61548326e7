"""The AR(1) and tanh studies in hand-written Numba, vectorised along time as qbjax is, with no check of the joins."""

import numpy as np
from numpy import float32

from experiments.benchmarks import workloads as w
from experiments.benchmarks.numba_normals import compiled, inlined, numpy_normals, own_normals, polynomial
from experiments.benchmarks.numba_rivals import ZERO, clipped_loss, threaded

LANES, WARM_UP = 64, 64
GAIN = float32(w.Tanh().gain)
# Lambert's continued fraction gives tanh to 10⁻⁵. These are its polynomials in x², highest power first.
TANH_ABOVE = tuple(map(float32, (1, 990, 135135, 4729725, 34459425)))
TANH_BELOW = tuple(map(float32, (45, 13860, 945945, 16216200, 34459425)))
TANH_FLAT = float32(6.3)


@inlined
def tanh_drift(state):
    x = max(-TANH_FLAT, min(TANH_FLAT, state))
    return GAIN * x * polynomial(TANH_ABOVE, x * x) / polynomial(TANH_BELOW, x * x)


@inlined
def linear_drift(state):
    return float32(0.5) * state


def simulator(drift, normals):
    """Compile the simulation of y = drift(x) + noise. The drift is a constant of it, and so is inlined."""

    @compiled
    def record(rng, n):
        """x and y, a step of every lane after another. The first lane warms up on the end of the last."""
        series = normals(rng, n + LANES)
        rows = series.reshape(-1, LANES)
        rows[0] = 0
        for t in range(len(rows) - WARM_UP, len(rows)):
            for lane in range(LANES):
                rows[0, lane] = drift(rows[0, lane]) + rows[t, lane - 1]
        for t in range(1, len(rows)):
            before, row = rows[t - 1], rows[t]
            for lane in range(LANES):
                row[lane] += drift(before[lane])
        return series[:n], series[LANES:]

    return record


@compiled
def risk(slope, x, y):
    total = ZERO
    for t in range(len(y)):
        total += clipped_loss(y[t], slope * x[t])
    return total / len(y)


@compiled
def fit_and_risks(x, y):
    n = len(y)
    cross = energy = spaced = ZERO
    for t in range(n):
        cross += x[t] * y[t]
        energy += x[t] * x[t]
    slope = cross / energy
    for k in range(n // w.SPACING):
        lane, step = divmod(k * w.SPACING, n // LANES)
        spaced += clipped_loss(y[step * LANES + lane], slope * x[step * LANES + lane])
    return slope, risk(slope, x, y), spaced / (n // w.SPACING)


def ar1():
    record = simulator(linear_drift, own_normals)
    return threaded(lambda rng: fit_and_risks(*record(rng, w.AR1_POINTS))[1:])


def tanh(has_own_generator=True):
    record = simulator(tanh_drift, own_normals if has_own_generator else numpy_normals)
    reference = record(np.random.default_rng(2**40), w.REFERENCE_POINTS // LANES * LANES)

    @compiled
    def trial(rng, reference_x, reference_y):
        slope, empirical, spaced = fit_and_risks(*record(rng, w.AR1_POINTS))
        return empirical, spaced, risk(slope, reference_x, reference_y)

    return threaded(lambda rng: trial(rng, *reference))
