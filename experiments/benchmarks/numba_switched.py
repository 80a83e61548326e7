"""The switched study in hand-written Numba: in lanes, with its own generator, and with restarts on few points."""

import numpy as np
from numpy import float32, int32

from experiments.benchmarks import workloads as w
from experiments.benchmarks.numba_lanes import LANES
from experiments.benchmarks.numba_normals import compiled, inlined, own_normals
from experiments.benchmarks.numba_rivals import ZERO, clipped_loss, threaded

MODES, NOISE_STD = w.MODES.astype(float32), float32(w.NOISE_STD)
WARM_UP, LAGS = 128, 2 * LANES
RESTART_POINTS, RESTART_ROUNDS = 512, 16


@compiled
def record(rng, n):
    """y and u, a step of every lane after another, so that the regressors are shifted views of them."""
    length = n + LAGS + WARM_UP * LANES
    noise = own_normals(rng, 2 * length)
    y, u = noise[:length], noise[length:]
    for start in range(LAGS, length, LANES):
        y1, y2, u1, u2, row = regressors(y, u, start - LAGS, LANES)
        digits = row.view(int32)
        for t in range(LANES):
            third = (digits[t] & 0xFFF) * 3 >> 12  # the noise's last digits choose the mode
            p, q, r = outputs(MODES, y1[t], y2[t], u1[t], u2[t])
            row[t] = NOISE_STD * row[t] + (p if third == 0 else q if third == 1 else r)
    return y[WARM_UP * LANES :], u[WARM_UP * LANES :]


@inlined
def regressors(y, u, start, count):
    """The four regressors and the output, at `count` points."""
    stop = start + count
    lagged_once = y[start + LANES : stop + LANES], u[start + LANES : stop + LANES]
    return lagged_once[0], y[start:stop], lagged_once[1], u[start:stop], y[start + LAGS : stop + LAGS]


@inlined
def outputs(m, a, b, c, d):
    return (
        m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3] * d,
        m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3] * d,
        m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3] * d,
    )


@inlined
def loss(weights, a, b, c, d, y):
    p, q, r = outputs(weights, a, b, c, d)
    return min(clipped_loss(y, p), clipped_loss(y, q), clipped_loss(y, r))


@compiled
def risk(weights, y, u, n):
    a, b, c, d, target = regressors(y, u, 0, n)
    total = ZERO
    for t in range(n):
        total += loss(weights, a[t], b[t], c[t], d[t], target[t])
    return total / n


@compiled
def add_sums(sums, weights, y, u, start, count, owner):
    """Add to each mode's [XᵀX | Xᵀy], above the diagonal, the points that it fits best."""
    x0, x1, x2, x3, target = regressors(y, u, start, count)
    for t in range(count):
        p, q, r = outputs(weights, x0[t], x1[t], x2[t], x3[t])
        p, q, r = abs(target[t] - p), abs(target[t] - q), abs(target[t] - r)
        owner[t] = float32(0) if p <= min(q, r) else float32(1) if q <= r else float32(2)
    for mode in range(3):
        aa = ab = ac = ad = ay = bb = bc = bd = by = cc = cd = cy = dd = dy = ZERO
        for t in range(count):
            own = float32(owner[t] == float32(mode))
            a, b, c, d, z = own * x0[t], own * x1[t], own * x2[t], own * x3[t], target[t]
            aa, ab, ac, ad, ay = aa + a * a, ab + a * b, ac + a * c, ad + a * d, ay + a * z
            bb, bc, bd, by = bb + b * b, bc + b * c, bd + b * d, by + b * z
            cc, cd, cy, dd, dy = cc + c * c, cd + c * d, cy + c * z, dd + d * d, dy + d * z
        rows = (aa, ab, ac, ad, ay), (ab, bb, bc, bd, by), (ac, bc, cc, cd, cy), (ad, bd, cd, dd, dy)
        for i in range(4):
            for j in range(5):
                sums[mode, i, j] += rows[i][j]


@compiled
def alternate(weights, y, u, n, rounds):
    """Assignment and least squares in turn on the first n points, until the weights settle."""
    sums, owner = np.empty((3, 4, 5)), np.empty(2048, float32)
    for _ in range(rounds):
        sums[:] = 0
        for start in range(0, n, len(owner)):
            add_sums(sums, weights, y, u, start, min(len(owner), n - start), owner)
        moved = 0.0
        for mode in range(3):
            system = sums[mode]
            for i in range(4):  # Gauss-Jordan, which a positive definite matrix needs no pivots for
                system[i, i] += 1e-6
                for k in range(4):
                    factor = (k != i) * system[k, i] / system[i, i]
                    for j in range(5):
                        system[k, j] -= factor * system[i, j]
            for i in range(4):
                moved = max(moved, abs(system[i, 4] / system[i, i] - weights[mode, i]))
                weights[mode, i] = system[i, 4] / system[i, i]
        if moved < 1e-4:
            break
    return weights


@compiled
def trial(rng, reference_y, reference_u):
    n = w.SWITCHED_POINTS
    y, u = record(rng, n)
    starts = rng.uniform(-2, 2, (w.RESTARTS, 3, 4)).astype(float32)
    risks = [risk(alternate(start, y, u, RESTART_POINTS, RESTART_ROUNDS), y, u, RESTART_POINTS) for start in starts]
    weights, spaced = alternate(starts[np.argmin(np.array(risks))], y, u, n, 50), ZERO
    a, b, c, d, target = regressors(y, u, 0, n)
    for k in range(n // w.SPACING):
        lane, step = divmod(k * w.SPACING, n // LANES)
        t = step * LANES + lane
        spaced += loss(weights, a[t], b[t], c[t], d[t], target[t])
    true_risk = risk(weights, reference_y, reference_u, len(reference_y) - LAGS)
    return risk(weights, y, u, n), spaced / (n // w.SPACING), true_risk


def switched():
    reference = record(np.random.default_rng(2**40), w.REFERENCE_POINTS // LANES * LANES)
    return threaded(lambda rng: trial(rng, *reference))
