"""The coupling bound on β for linear Gaussian systems whose mode is drawn i.i.d.

Two copies of the state, s and s′, that meet the same modes for k steps differ by Φ_k(s − s′) under normal
noise of covariance Σ_k. So β_s(k) ≤ E erf(‖Σ_k^(−1/2) Φ_k (s − s′)‖ / 2√2). docs/mixing.md has the details.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from qbjax.arrays import Array

_GRAMIAN_STEPS = 12
_MOST_STEPS = 1024
_STANDARD_ERRORS = 3.09
_MOST_RELATIVE_ERROR = 0.1


@dataclass(frozen=True, eq=False)
class LinearDynamics:
    """s ← A_j s + noise ⊙ ε, with j uniform over `matrices` and ε standard normal. Equal by value."""

    matrices: Array
    noise: Array

    def __hash__(self) -> int:
        return hash((self.matrices.tobytes(), self.noise.tobytes()))

    def __eq__(self, other: Any) -> bool:
        return np.array_equal(self.matrices, other.matrices) and np.array_equal(self.noise, other.noise)

    @cached_property
    def _second_moment_map(self) -> Array:
        return sum(np.kron(matrix, matrix) for matrix in self.matrices) / len(self.matrices)

    def mean_square_radius(self) -> float:
        """The rate at which E‖s‖² forgets the start; the system is stable if it is below 1."""
        if len(self.matrices) == 1:
            return float(np.abs(np.linalg.eigvals(self.matrices[0])).max() ** 2)
        return float(np.abs(np.linalg.eigvals(self._second_moment_map)).max())

    def covariance(self) -> Array:
        """The stationary E ssᵀ, from the Lyapunov equation."""
        size = len(self.noise)
        forcing = np.diag(self.noise**2).ravel()
        return np.linalg.solve(np.eye(size**2) - self._second_moment_map, forcing).reshape(size, size)


@lru_cache(maxsize=2**16)
def coupling_beta(dynamics: LinearDynamics, lag: int) -> float:
    """An upper bound on β(lag) of the state: proved for one mode, an upper confidence limit for several."""
    if lag < 1:
        return 1.0
    if len(dynamics.matrices) == 1:
        return _single_mode(dynamics, lag)
    limits = _simulated_limits(dynamics)
    beyond = max(0, lag - len(limits))
    return float(limits[lag - beyond - 1] * dynamics.mean_square_radius() ** (beyond / 2))


_covariance = lru_cache(maxsize=64)(LinearDynamics.covariance)


def _single_mode(dynamics: LinearDynamics, lag: int) -> float:
    """erf is concave, so the root-mean-square distance bounds the mean."""
    covariance, product = _covariance(dynamics), np.linalg.matrix_power(dynamics.matrices[0], lag)
    remembered = product @ covariance @ product.T
    size = np.sqrt(np.diag(covariance))
    variances, directions = np.linalg.eigh((covariance - remembered) / np.outer(size, size))
    if variances.min() < 1e-13:  # the noise has not yet reached every direction
        return 1.0
    whiten = directions.T / size / np.sqrt(variances)[:, None]
    return math.erf(math.sqrt(max(0.0, 2 * np.trace(whiten @ remembered @ whiten.T)) / 8))


@lru_cache(maxsize=64)
def _simulated_limits(dynamics: LinearDynamics) -> Array:
    """Upper 99.9% confidence limits at lags 1, 2, …, for as long as the sample resolves the mean."""
    from scipy.special import erf

    size, rng = len(dynamics.noise), np.random.default_rng(0)
    burn_in = size + math.ceil(math.log(1e-5) / math.log(max(dynamics.mean_square_radius(), 0.1)))
    count = int(np.clip(2**27 // (burn_in * size**2), 2**10, 2**16))
    matrices = np.moveaxis(dynamics.matrices, 0, -1)
    switching = np.ptp(matrices, axis=-1).any(1)

    def advance(vectors: Array) -> Array:
        """Columns (size, …, count), each multiplied by its own random matrix."""
        moved = np.tensordot(matrices[..., 0], vectors, 1)
        rows = matrices[switching].take(rng.integers(len(dynamics.matrices), size=count), -1)
        moved[switching] = np.einsum("ijn,j...n->i...n", rows, vectors)
        return moved

    def stationary() -> Array:
        states, driven = np.zeros((size, count)), dynamics.noise > 0
        for _ in range(burn_in):
            states = advance(states)
            states[driven] += dynamics.noise[driven, None] * rng.standard_normal((driven.sum(), count))
        return states

    # Keeping only the noise of the last few steps shrinks Σ_k, so the bound stays valid. Those steps'
    # map Σ^(−1/2) Φ is independent of the earlier ones: it is drawn once and serves every longer lag.
    gap, limits = stationary() - stationary(), list[float]()
    columns = np.repeat(np.eye(size)[:, :, None], count, -1)
    fresh = np.repeat(np.diag(dynamics.noise)[:, dynamics.noise > 0, None], count, -1)
    window = max(_GRAMIAN_STEPS, 2 * size)
    for lag in range(1, _MOST_STEPS + 1):
        if lag <= window:
            columns = np.concatenate([advance(columns), fresh], 1)
            reach = _whitened(columns[:, :size], columns[:, size:])
        else:
            gap = advance(gap)
        values = erf(np.linalg.norm(np.einsum("ijn,jn->in", reach, gap), axis=0) / math.sqrt(8))
        mean, error = values.mean(), values.std() / math.sqrt(count)
        if limits and error > _MOST_RELATIVE_ERROR * mean:
            break
        limits.append(min(1.0, mean + _STANDARD_ERRORS * error))
    return np.minimum.accumulate(limits)


def _whitened(product: Array, noise_columns: Array) -> Array:
    """Σ^(−1/2) Φ up to a rotation, by Gram-Schmidt on the rows of the noise's columns; huge if Σ is singular."""
    product, rows = product.copy(), noise_columns.copy()
    for i in range(len(rows)):
        length = np.maximum(np.sqrt(np.einsum("kn,kn->n", rows[i], rows[i])), 1e-100)
        rows[i] /= length
        product[i] /= length
        overlap = np.einsum("ikn,kn->in", rows[i + 1 :], rows[i])[:, None]
        rows[i + 1 :] -= overlap * rows[i]
        product[i + 1 :] -= overlap * product[i]
    return product
