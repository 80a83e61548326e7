"""Linear systems of several variables, with normal noise. Both start in their stationary law, or at rest."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import InputError, integer, number
from qbjax.mixing.gaussian import gaussian_dynamics
from qbjax.systems.matrices import checked_matrix, covariance_root, matvec, state_matrix
from qbjax.systems.start import STATIONARY, Startable, starts_at_rest

Matrix = Sequence[Sequence[float]]
Scalars = tuple[Array, ...]
"""A vector held as a tuple of separate scalars, for the reason that `matvec` gives."""

_NOISE_LIMITS: dict[str, Any] = {"least": 1e-12, "most": 1e12}
_MOST_REGRESSORS = 128


class _LinearGaussian(Startable, ABC):
    """The base of systems whose state follows s ← F s + G ε, with ε standard normal.

    F is `matrix` and G is `noise`. Each pair (x, y) is a function of the states before and after its step.
    """

    affine = True
    burn_in = 0
    mixing = "exact"
    noise_kurtosis = 3.0

    def __init__(self, matrix: np.ndarray, noise: np.ndarray) -> None:
        self._matrix, self._noise = matrix, noise
        if not starts_at_rest(self):
            self._root = gaussian_dynamics(matrix, noise).root

    def initial(self, key: jax.Array) -> Scalars:
        """Draw a state from the stationary law, or return zeros from rest."""
        if starts_at_rest(self):
            return (jnp.zeros(()),) * len(self._matrix)
        return tuple(self._root @ random.normal(key, self._root.shape[1:]))

    def noise(self, key: jax.Array, steps: int) -> Scalars:
        """Draw standard normals: a vector of shape (steps,) for each source of noise."""
        return tuple(random.normal(subkey, (steps,)) for subkey in jax.random.split(key, self._noise.shape[1]))

    def beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the pairs."""
        return gaussian_dynamics(self._matrix, self._noise).beta(lag - 1)

    def maximal_correlation(self, lag: int) -> float:
        """Return the maximal correlation of two states `lag` − 1 steps apart."""
        return float(gaussian_dynamics(self._matrix, self._noise).correlations(lag - 1).max())

    @abstractmethod
    def _step_scalars(self, state: Sequence[Array], noise: Sequence[Array]) -> tuple[Scalars, Scalars, Scalars]:
        """Return the next state, x and y, each as a tuple of scalars.

        The map is linear, so it may also be given the rows of a matrix in place of scalars.
        """

    def _pair_root(self) -> np.ndarray:
        """Return a matrix L such that LLᵀ holds the stationary second moments of (x, y)."""
        rows = list(block_diag(self._root, np.eye(self._noise.shape[1])))
        _, x, y = self._step_scalars(rows[: len(self._root)], rows[len(self._root) :])
        return np.array(x + y)


class VAR(_LinearGaussian):
    """The vector autoregression y_t = matrix · y_{t−1} + η_t with normal noise, in its stationary law or from rest.

    The regressor is x_t = y_{t−1}. Both x and y have shape (q,).

    Args:
        matrix: of shape (q, q), with a spectral radius below 1 unless the system starts at rest.
        noise_std: the standard deviation of each coordinate of η, if they are independent; 1 unless `noise_cov` is
            given.
        noise_cov: the covariance of η, of shape (q, q). It may be singular, as for a companion matrix.
        start: "stationary", or "rest" for a first x of 0 and any spectral radius.
    """

    def __init__(
        self,
        matrix: Matrix,
        noise_std: float | None = None,
        noise_cov: Matrix | None = None,
        *,
        start: str = STATIONARY,
    ) -> None:
        self._set_start(start)
        self.matrix = state_matrix("matrix", matrix, may_be_unstable=starts_at_rest(self))
        size = len(self.matrix)
        if noise_cov is None:
            self.noise_std: float | None = number("noise_std", 1.0 if noise_std is None else noise_std, **_NOISE_LIMITS)
            noise = self.noise_std * np.eye(size)
        elif noise_std is None:
            self.noise_std = None
            noise = covariance_root("noise_cov", noise_cov, size, "the size of matrix")
        else:
            raise InputError("noise_std and noise_cov both set the noise; give one of them")
        self.noise_cov = noise @ noise.T
        super().__init__(self.matrix, noise)

    def step(self, state: Scalars, noise: Scalars) -> tuple[Scalars, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        next_state, x, y = self._step_scalars(state, noise)
        return next_state, (jnp.stack(x), jnp.stack(y))

    def _step_scalars(self, state: Sequence[Array], noise: Sequence[Array]) -> tuple[Scalars, Scalars, Scalars]:
        shocks = matvec(self._noise, noise) if self.noise_std is None else [self.noise_std * draw for draw in noise]
        y = tuple(map(operator.add, matvec(self.matrix, state), shocks))
        return y, tuple(state), y


class StateSpace(_LinearGaussian):
    """The linear system z′ = A z + B u + w and y = C z + D u + v, started in its stationary law or at rest.

    The state z is hidden. The input u and the noises w and v are white and normal, and u has variance 1. x_t holds `na`
    lags of y, then `nb` lags of u, the latest first. With a D, those of u begin at u_t. y has shape (outputs,), or is a
    scalar if C has one row.

    Args:
        A: of shape (states, states), with a spectral radius below 1 unless the system starts at rest.
        B: of shape (states, inputs).
        C: of shape (outputs, states).
        D: of shape (outputs, inputs), or None for no direct term.
        noise_std: the standard deviation of each coordinate of the output noise v.
        process_std: the standard deviation of each coordinate of w.
        na, nb: the numbers of lags of y and of u in x.
        start: "stationary", or "rest" for z and all the lags at 0, and any spectral radius.
    """

    def __init__(
        self,
        A: Matrix,
        B: Matrix,
        C: Matrix,
        D: Matrix | None = None,
        noise_std: float = 0.1,
        process_std: float = 0.0,
        na: int = 2,
        nb: int = 2,
        *,
        start: str = STATIONARY,
    ) -> None:
        self._set_start(start)
        self.A = state_matrix("A", A, may_be_unstable=starts_at_rest(self))
        self.B = checked_matrix("B", B, rows=len(self.A), why="a row for each state")
        self.C = checked_matrix("C", C, columns=len(self.A), why="a column for each state")
        outputs, inputs = len(self.C), self.B.shape[1]
        sides = "a row for each output and a column for each input"
        self.D = None if D is None else checked_matrix("D", D, outputs, inputs, sides)
        self.noise_std = number("noise_std", noise_std, **_NOISE_LIMITS)
        self.process_std = number("process_std", process_std, least=0, most=1e12)
        self.na = integer("na", na, least=0, most=32)
        self.nb = integer("nb", nb, least=0, most=32)
        d = self.na * outputs + self.nb * inputs
        if not 0 < d <= _MOST_REGRESSORS:
            raise InputError(f"na = {na} and nb = {nb} make {d} regressors; give from 1 to {_MOST_REGRESSORS}")
        # The state keeps at least one lag of each signal, since β of the pairs rests on their being in it.
        self._sizes = len(self.A), max(self.na, 1) * outputs, max(self.nb, 1) * inputs
        self._noise_sizes = inputs, outputs, len(self.A) * (self.process_std > 0)

        size = sum(self._sizes)
        unit_vectors = list(np.eye(size + sum(self._noise_sizes)))
        f_and_g = np.array(self._advance(unit_vectors[:size], unit_vectors[size:]))
        super().__init__(f_and_g[:, :size], f_and_g[:, size:])

    def step(self, state: Scalars, noise: Scalars) -> tuple[Scalars, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        next_state, x, y = self._step_scalars(state, noise)
        return next_state, (jnp.stack(x), jnp.stack(y) if len(y) > 1 else y[0])

    def _step_scalars(self, state: Sequence[Array], noise: Sequence[Array]) -> tuple[Scalars, Scalars, Scalars]:
        outputs, inputs = len(self.C), self.B.shape[1]
        next_state = self._advance(state, noise)
        _, y_lags, u_lags = _split(state, self._sizes)
        _, y, u = _split(next_state, self._sizes)
        x = y_lags[: self.na * outputs] + (u_lags if self.D is None else u)[: self.nb * inputs]
        return next_state, x, y[:outputs]

    def _advance(self, state: Sequence[Array], noise: Sequence[Array]) -> Scalars:
        """Return the next full state (z, lags of y, lags of u), given the standardised noise (u, v, w).

        The map is linear, so on unit vectors it gives the rows of F and G.
        """
        z, y_lags, u_lags = _split(state, self._sizes)
        u, v, w = _split(noise, self._noise_sizes)
        observed = matvec(self.C, z)
        output_noise = [self.noise_std * draw for draw in v]
        y = _added(observed, output_noise, () if self.D is None else matvec(self.D, u))
        z = _added(matvec(self.A, z), matvec(self.B, u), [self.process_std * draw for draw in w])
        return z + (y + y_lags)[: len(y_lags)] + (u + u_lags)[: len(u_lags)]


def _split(values: Sequence[Array], sizes: tuple[int, ...]) -> list[Scalars]:
    """Split `values` into consecutive tuples of the given sizes."""
    ends = np.cumsum(sizes)
    return [tuple(values[end - size : end]) for end, size in zip(ends, sizes, strict=True)]


def _added(*vectors: Sequence[Array]) -> Scalars:
    """Add vectors elementwise, skipping empty ones, which stand for absent terms."""
    return tuple(cast(Array, sum(entries)) for entries in zip(*filter(len, vectors), strict=True))
