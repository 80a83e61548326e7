"""The coupling bound on β for linear Gaussian systems whose mode is drawn i.i.d.

Run two independent stationary states s and s′ through the same k modes. Both end in normal laws with one covariance
Σ_k, whose means differ by Φ_k(s − s′), where Φ_k is the product of the mode matrices. The total variation between such
laws is an error function, so

    β(k) ≤ E erf(‖Σ_k^(−1/2) Φ_k (s − s′)‖ / 2√2).

With one mode, the concavity of erf lets the root-mean-square distance replace the expectation. With several, qbjax
simulates up to 65,536 pairs of states on the CPU under a fixed seed, and uses the mean plus 3.09 standard errors. It
keeps only the last 12 steps' noise in Σ_k (more at high orders), which can only raise the bound. The summand is
heavy-tailed, so the nominal 99.9% is approximate. Once the standard error passes 10% of the mean, the bound is extended
at the square root of the mean-square spectral radius, which is the slowest rate at which the mean distance can decay in
the long run.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from qbjax.mixing.gaussian import whitened

if TYPE_CHECKING:
    from qbjax.mixing.switching import SimulatedLimits


@dataclass(frozen=True, eq=False)
class LinearDynamics:
    """The recursion s ← A_j s + noise ⊙ ε, with the mode j uniform and i.i.d., and ε standard normal.

    It compares and hashes by value, so that it can be the key of a cache.

    Attributes:
        matrices: the A_j, of shape (modes, size, size).
        noise: the standard deviation of the noise on each coordinate, of shape (size,).
    """

    matrices: np.ndarray
    noise: np.ndarray

    def __hash__(self) -> int:
        return hash((self.matrices.tobytes(), self.noise.tobytes()))

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        return all(np.array_equal(getattr(self, field.name), getattr(other, field.name)) for field in fields(self))

    @cached_property
    def _second_moment_map(self) -> np.ndarray:
        """The matrix of X ↦ E AXAᵀ on the flattened X, which takes E ssᵀ one step on, apart from the noise."""
        return np.asarray(sum(np.kron(matrix, matrix) for matrix in self.matrices)) / len(self.matrices)

    def mean_square_radius(self) -> float:
        """Return the rate at which E‖s‖² forgets the start. The system is stable if it is below 1."""
        if len(self.matrices) == 1:
            return float(np.abs(np.linalg.eigvals(self.matrices[0])).max() ** 2)
        return float(np.abs(np.linalg.eigvals(self._second_moment_map)).max())

    def covariance(self) -> np.ndarray:
        """Return the stationary E ssᵀ, by solving the Lyapunov equation."""
        return self._stationary_moments(np.diag(self.noise**2))

    def moments_by_mode(self) -> np.ndarray:
        """Return the stationary E[ssᵀ; the next mode is j] for each j, with shape (modes, size, size)."""
        return np.broadcast_to(self.covariance() / len(self.matrices), self.matrices.shape)

    def _stationary_moments(self, forcing: np.ndarray) -> np.ndarray:
        """Solve X = `_second_moment_map` · X + `forcing` for the second moments X, in the shape of `forcing`."""
        moments = np.linalg.solve(np.eye(forcing.size) - self._second_moment_map, forcing.ravel())
        return moments.reshape(forcing.shape)


@lru_cache(maxsize=2**16)
def coupling_beta(dynamics: LinearDynamics, lag: int) -> float:
    """Return an upper bound on β(lag) of the state: proved for one mode, and an upper confidence limit for several.

    Beyond the last lag that the simulation resolves, the limit decays at the root of the mean-square spectral radius.
    """
    if lag < 1:
        return 1.0
    if len(dynamics.matrices) == 1:
        return _single_mode(dynamics, lag)
    limits = _simulation(dynamics).up_to(lag)
    beyond = lag - len(limits)
    return float(limits[-1] * (dynamics.mean_square_radius() ** (beyond / 2) if beyond else 1))


def _single_mode(dynamics: LinearDynamics, lag: int) -> float:
    """Return the coupling bound for one mode, in closed form.

    erf is concave, so putting the root-mean-square distance into it bounds its mean.
    """
    squared_correlations = np.linalg.svd(np.linalg.matrix_power(_whitened(dynamics), lag), compute_uv=False) ** 2
    if squared_correlations.max() > 1 - 1e-13:  # the noise has not yet reached every direction
        return 1.0
    return math.erf(math.sqrt((squared_correlations / (1 - squared_correlations)).sum()) / 2)


@lru_cache(maxsize=64)
def _whitened(dynamics: LinearDynamics) -> np.ndarray:
    """Return the single mode's matrix in coordinates in which the stationary covariance is the identity.

    `GaussianDynamics` calls the same `whitened`, but rotates the state first. That moves the last digits of β, which
    stored results hold, so it is not used here.
    """
    return whitened(dynamics.matrices[0], np.diag(dynamics.noise))[1]


@lru_cache(maxsize=4)
def _simulation(dynamics: LinearDynamics) -> "SimulatedLimits":
    """Return the simulation of these dynamics, which is cached so that later lags carry on from earlier ones."""
    from qbjax.mixing.switching import SimulatedLimits

    return SimulatedLimits(dynamics.matrices, dynamics.noise, dynamics.mean_square_radius())
