"""The study of a 4-dimensional vector autoregression in hand-written Numba, in lanes and with its own generator."""

import math

import numpy as np

from experiments.benchmarks import workloads as w
from experiments.benchmarks.numba_lanes import LANES
from experiments.benchmarks.numba_normals import compiled, inlined, own_normals
from experiments.benchmarks.numba_rivals import ZERO, clipped_loss, threaded


@inlined
def times(m, a, b, c, d):
    return (
        m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3] * d,
        m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3] * d,
        m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3] * d,
        m[3, 0] * a + m[3, 1] * b + m[3, 2] * c + m[3, 3] * d,
    )


@compiled
def record(rng, matrix, warm_up, n):
    """A row for each coordinate, holding a step of every lane after another. So y is x, shifted by `LANES`."""
    series = own_normals(rng, 4 * (n + LANES)).reshape(4, -1)
    a, b, c, d = series[0], series[1], series[2], series[3]
    state = np.zeros((4, LANES), np.float32)
    for start in range(n + LANES - warm_up * LANES, n + LANES, LANES):  # each lane warms up on the end of the last
        for lane in range(LANES):
            drift = times(matrix, state[0, lane], state[1, lane], state[2, lane], state[3, lane])
            for i in range(4):
                state[i, lane] = drift[i] + series[i, start + (lane - 1) % LANES]
    series[:, :LANES] = state
    for start in range(LANES, n + LANES, LANES):
        stop = start + LANES
        p, q, r, s = (
            a[start - LANES : start],
            b[start - LANES : start],
            c[start - LANES : start],
            d[start - LANES : start],
        )
        for i, row in enumerate((a[start:stop], b[start:stop], c[start:stop], d[start:stop])):
            m0, m1, m2, m3 = matrix[i, 0], matrix[i, 1], matrix[i, 2], matrix[i, 3]
            for lane in range(LANES):
                row[lane] += m0 * p[lane] + m1 * q[lane] + m2 * r[lane] + m3 * s[lane]
    return series


@compiled
def least_squares(series, n):
    """In stretches that stay in the nearest cache."""
    gram, cross = np.zeros((4, 4)), np.zeros((4, 4))
    for start in range(0, n, 1024):
        stop = min(start + 1024, n)
        for i in range(4):
            for j in range(4):
                x, other, y = series[i, start:stop], series[j, start:stop], series[j, start + LANES : stop + LANES]
                square = product = ZERO
                for t in range(len(x)):
                    square += x[t] * other[t]
                    product += x[t] * y[t]
                gram[i, j] += square
                cross[i, j] += product
    return np.linalg.solve(gram, cross).T.astype(np.float32).copy()


@compiled
def risk(weights, series, n):
    total = ZERO
    for start in range(0, n, 1024):
        stop = min(start + 1024, n)
        a, b, c, d = series[0, start:stop], series[1, start:stop], series[2, start:stop], series[3, start:stop]
        for i in range(4):
            y, (p, q, r, s), own = series[i, start + LANES : stop + LANES], weights[i], ZERO
            for t in range(len(y)):
                own += clipped_loss(y[t], p * a[t] + q * b[t] + r * c[t] + s * d[t])
            total += own
    return total / n


@compiled
def trial(rng, matrix, warm_up, reference):
    n = w.AR1_POINTS
    series = record(rng, matrix, warm_up, n)
    weights, spaced = least_squares(series, n), ZERO
    for k in range(n // w.SPACING):
        lane, step = divmod(k * w.SPACING, n // LANES)
        t = step * LANES + lane
        predicted = times(weights, series[0, t], series[1, t], series[2, t], series[3, t])
        for i in range(4):
            spaced += clipped_loss(series[i, t + LANES], predicted[i])
    true_risk = risk(weights, reference, reference.shape[1] - LANES)
    return risk(weights, series, n), spaced / (n // w.SPACING), true_risk


def var(matrix=w.MATRIX):
    warm_up = math.ceil(math.log(1e-7) / math.log(abs(np.linalg.eigvals(matrix)).max()))
    matrix = matrix.astype(np.float32)
    reference = record(np.random.default_rng(2**40), matrix, warm_up, w.REFERENCE_POINTS // LANES * LANES)
    return threaded(lambda rng: trial(rng, matrix, warm_up, reference))
