"""What the Numba rivals share, and the AR(1) study as it is usually written: one step after another."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from experiments.benchmarks import workloads as w

compiled = numba.njit(nogil=True, fastmath=True)
LIMIT = np.float32(w.CLIP)
ZERO = np.float32(0)


def threaded(trial):
    def run(trials):
        generators = (np.random.Generator(np.random.SFC64(seed)) for seed in range(trials))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.array(list(pool.map(trial, generators)))

    return run


@compiled
def clipped_loss(y, prediction):
    return (max(-LIMIT, min(LIMIT, y)) - max(-LIMIT, min(LIMIT, prediction))) ** 2


@compiled
def ar1_trial(rng):
    n = w.AR1_POINTS
    series = np.empty(n + 1, np.float32)
    level = rng.standard_normal() * (4 / 3) ** 0.5
    for t in range(n + 1):
        series[t] = level
        level = level / 2 + rng.standard_normal()
    cross = energy = total = spaced = ZERO
    for t in range(n):
        cross += series[t] * series[t + 1]
        energy += series[t] ** 2
    slope = cross / energy
    for t in range(n):
        total += clipped_loss(series[t + 1], slope * series[t])
    for k in range(n // w.SPACING):
        spaced += clipped_loss(series[k * w.SPACING + 1], slope * series[k * w.SPACING])
    return total / n, spaced / (n // w.SPACING)


def ar1():
    return threaded(ar1_trial)
