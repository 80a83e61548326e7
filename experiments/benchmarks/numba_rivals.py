"""Both of the paper's studies in hand-written Numba, a thread to each core."""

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


@compiled
def switched_record(rng, n):
    """y and u with two earlier values in front, so that the regressors are shifted views of them."""
    burn_in = 256
    y, u = np.zeros(burn_in + n + 2, np.float32), np.zeros(burn_in + n + 2, np.float32)
    y1 = y2 = u1 = u2 = 0.0
    for t in range(2, len(y)):
        mode = int(3 * rng.random())
        driven = w.MODES[mode, 2] * u1 + w.MODES[mode, 3] * u2 + w.NOISE_STD * rng.standard_normal()
        y1, y2 = driven + w.MODES[mode, 1] * y2 + w.MODES[mode, 0] * y1, y1
        u1, u2 = rng.standard_normal(), u1
        y[t], u[t] = y1, u1
    return y[burn_in:], u[burn_in:]


@compiled
def mode_outputs(weights, y, u, t):
    a, b, c, d = y[t + 1], y[t], u[t + 1], u[t]
    return (
        weights[0, 0] * a + weights[0, 1] * b + weights[0, 2] * c + weights[0, 3] * d,
        weights[1, 0] * a + weights[1, 1] * b + weights[1, 2] * c + weights[1, 3] * d,
        weights[2, 0] * a + weights[2, 1] * b + weights[2, 2] * c + weights[2, 3] * d,
    )


@compiled
def switching_loss(weights, y, u, t):
    p, q, r = mode_outputs(weights, y, u, t)
    return min(clipped_loss(y[t + 2], p), clipped_loss(y[t + 2], q), clipped_loss(y[t + 2], r))


@compiled
def switching_risk(weights, y, u, n):
    total = ZERO
    for t in range(n):
        total += switching_loss(weights, y, u, t)
    return total / n


@compiled
def alternate(weights, y, u, n):
    """Assignment and least squares in turn on the first n points, until the weights settle."""
    columns = (y[1 : n + 1], y[:n], u[1 : n + 1], u[:n], y[2 : n + 2])
    owner, own = np.empty(n, np.int32), np.empty(n, np.float32)
    sums = np.empty((5, 5))
    for _ in range(50):
        for t in range(n):
            p, q, r = mode_outputs(weights, y, u, t)
            p, q, r = abs(y[t + 2] - p), abs(y[t + 2] - q), abs(y[t + 2] - r)
            owner[t] = 0 if p <= min(q, r) else (1 if q <= r else 2)
        updated = np.empty_like(weights)
        for mode in range(3):
            for i in range(4):
                column = columns[i]
                for t in range(n):
                    own[t] = column[t] * np.float32(owner[t] == mode)
                for j in range(i, 5):
                    sums[i, j] = sums[j, i] = own @ columns[j]
            updated[mode] = np.linalg.solve(sums[:4, :4] + 1e-6 * np.eye(4), sums[4, :4])
        moved, weights = np.abs(updated - weights).max(), updated
        if moved < 1e-4:
            break
    return weights


@compiled
def switched_trial(rng, reference_y, reference_u, restart_points):
    n = w.SWITCHED_POINTS
    y, u = switched_record(rng, n)
    found = [alternate(rng.uniform(-2, 2, (3, 4)).astype(np.float32), y, u, restart_points) for _ in range(w.RESTARTS)]
    risks = np.array([switching_risk(weights, y, u, restart_points) for weights in found])
    weights = alternate(found[risks.argmin()], y, u, n)
    spaced = ZERO
    for k in range(n // w.SPACING):
        spaced += switching_loss(weights, y, u, k * w.SPACING)
    true_risk = switching_risk(weights, reference_y, reference_u, w.REFERENCE_POINTS)
    return switching_risk(weights, y, u, n), spaced / (n // w.SPACING), true_risk


def ar1():
    return threaded(ar1_trial)


def switched():
    reference = switched_record(np.random.default_rng(2**40), w.REFERENCE_POINTS)
    return threaded(lambda rng: switched_trial(rng, *reference, w.RESTART_POINTS))
