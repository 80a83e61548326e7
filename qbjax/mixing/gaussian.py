"""The mixing of linear systems with normal noise and one mode: s ← F s + G ε, with ε standard normal.

Stack the hidden state and the lags of y and u into s, so that s′ = Fs + noise. With the stationary covariance RRᵀ, the
singular values ρᵢ of R⁻¹FᵏR are the correlations of independent pairs of coordinates, k steps apart. β(k) is at most
the sum of their `ar1` bounds, and by Pinsker's inequality at most ½ √(−Σ ln(1 − ρᵢ²)). Directions that no noise reaches
are left out.

The maximal correlation ρ(k) is the largest of the ρᵢ. All is computed in coordinates where the state is white.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

_MOST_DOUBLINGS = 32
_UNREACHED = 1e-13
"""The noise is taken not to reach a direction whose singular value is below this share of the largest."""


@dataclass(frozen=True, eq=False)
class GaussianDynamics:
    """The stationary covariance, correlations and β of s ← F s + G ε. Build one with `gaussian_dynamics`."""

    matrix: np.ndarray
    """F, of shape (size, size), which must be stable."""
    noise: np.ndarray
    """G, of shape (size, noises)."""

    @property
    def root(self) -> np.ndarray:
        """A matrix R such that RRᵀ is the stationary covariance, with a column for each direction the noise reaches."""
        return self._in_white_coordinates[0]

    def correlations(self, lag: int) -> np.ndarray:
        """Return the canonical correlations of two states `lag` steps apart.

        The largest is their maximal correlation.
        """
        values = np.linalg.svd(np.linalg.matrix_power(self._in_white_coordinates[1], max(lag, 0)), compute_uv=False)
        return np.where(values > 1 - 1e-13, 1.0, values)  # fresh noise has not yet reached that direction

    def beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the state.

        It is the lesser of the sum of the AR(1) bounds at the canonical correlations ρᵢ, and Pinsker's ½ √(−Σ ln(1 −
        ρᵢ²)).
        """
        correlations = self.correlations(lag)
        if correlations.max() == 1:
            return 1.0
        information = -np.log1p(-(correlations**2)).sum()
        by_coordinate = np.arctanh(correlations).sum() / math.pi + information / (2 * math.e)
        return float(min(1.0, by_coordinate, math.sqrt(information) / 2))

    @cached_property
    def _in_white_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The `root` R, and R⁻¹FR: the matrix F in coordinates in which the stationary covariance is the identity."""
        basis, units = _reachable_basis(self.matrix, self.noise)
        to_basis = basis.T / units
        from_basis = units[:, None] * basis
        root, matrix = whitened(to_basis @ self.matrix @ from_basis, to_basis @ self.noise)
        return from_basis @ root, matrix


def gaussian_dynamics(matrix: np.ndarray, noise: np.ndarray) -> GaussianDynamics:
    """Return the `GaussianDynamics` of F = `matrix` and G = `noise`, from a cache that is keyed on their values.

    A search for a spacing asks for many lags, and a system cannot keep the object, as it may hold nothing but numbers.
    """
    return _cached_dynamics(tuple(map(tuple, matrix.tolist())), tuple(map(tuple, noise.tolist())))


@lru_cache(maxsize=64)
def _cached_dynamics(*matrices: tuple[tuple[float, ...], ...]) -> GaussianDynamics:
    return GaussianDynamics(*map(np.array, matrices))


def whitened(matrix: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a root R of the stationary covariance, and R⁻¹FR, for noise that reaches every direction.

    R⁻¹FR is a contraction, whose powers are accurate. Those of a companion matrix with close poles are not, even in
    float64. R is found by whitening the noise of a number of steps, and doubling that number again and again.
    """
    size = len(matrix)
    spread = _controllability(matrix, noise)  # a root of the covariance of the noise so far
    power = np.linalg.matrix_power(matrix, size)
    stationary_root = np.eye(size)
    for doublings in range(_MOST_DOUBLINGS):
        root = np.linalg.qr(spread.T).R.T
        matrix, power = (np.linalg.solve(root, part @ root) for part in (matrix, power))
        if doublings:
            power = power @ power
        spread = np.hstack([np.eye(size), power])
        stationary_root = stationary_root @ root
    return stationary_root, matrix


def _controllability(matrix: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the controllability matrix [G, FG, F²G, …], which has one block for each coordinate of the state."""
    return np.hstack([np.linalg.matrix_power(matrix, k) @ noise for k in range(len(matrix))])


def _reachable_basis(matrix: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis, as columns, of the directions that the noise reaches, and each coordinate's scale.

    The basis is for the state divided by those scales, so that units do not decide which directions count.
    """
    spread = _controllability(matrix, noise)
    units = np.linalg.norm(spread, axis=1)
    units[units == 0] = 1
    directions, sizes, _ = np.linalg.svd(spread / units[:, None], full_matrices=False)
    return directions[:, sizes > _UNREACHED * sizes[0]], units
