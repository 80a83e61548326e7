"""Linear systems with an input: switched ARX, ARX and AR(p)."""

import math
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax import random
from qbjax.arrays import Array
from qbjax.errors import InputError, integer, number
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.mixing.coefficients import stationary_law
from qbjax.mixing.coupling import LinearDynamics, coupling_beta
from qbjax.mixing.gaussian import GaussianDynamics, gaussian_dynamics
from qbjax.mixing.jumps import MOST_MOMENTS, JumpDynamics, proved_beta
from qbjax.mixing.spacing import Correlation
from qbjax.systems.burn_in import burn_in_of
from qbjax.systems.chain_steps import pick_state, transition_edges, uniform_for
from qbjax.systems.matrices import dot
from qbjax.systems.rounding import remainders
from qbjax.systems.start import OR_FROM_REST, STATIONARY, Startable, starts_at_rest

PAPER_MODES = ((-0.4, 0.25, -0.15, 0.08), (1.55, -0.58, -2.10, 0.96), (1.00, -0.24, -0.65, 0.30))
"""The weights of the three modes of the paper's switched example, from its equation (10)."""

_MOST_LAGS = 32
_MOST_CHAINED_MODES = 16
_UNSTABLE = 1 - 1e-12
"""The mean-square spectral radius from which a system counts as unstable."""

ARXState = tuple[Array, ...]
"""The regressors as separate scalars, followed by the previous step's mode if the modes follow a chain."""


class SwitchedARX(Startable):
    """The switched linear system y_t = w_s·x_t + η_t, whose mode s is by default uniform and i.i.d.

    x_t has shape (na + nb,): it holds `na` lags of y, then `nb` lags of an input u, each with the latest first. Both u
    and η are white and normal, and u has variance 1. The defaults are the paper's example.

    Args:
        coefficients: the weights w, of shape (modes, na + nb).
        na, nb: the numbers of lags of y and of u.
        snr_db: the variance of the noise-free output over that of η, in decibels; 30 unless `noise_std` is given.
        noise_std: the standard deviation of η, in place of `snr_db`.
        transition: of shape (modes, modes), makes the modes a Markov chain. Row i is the law of the mode that follows
            i.
        start: "stationary", or "rest" for a first x of 0 and any coefficients. `snr_db` is then that of the stationary
            law which the system tends to, so an unstable one needs `noise_std`.
    """

    affine = True
    transition: np.ndarray | None = None
    _remainders: np.ndarray | None = None

    def __init__(
        self,
        coefficients: Sequence[Sequence[float]] = PAPER_MODES,
        na: int = 2,
        nb: int = 2,
        snr_db: float | None = None,
        noise_std: float | None = None,
        transition: Sequence[Sequence[float]] | None = None,
        *,
        start: str = STATIONARY,
    ) -> None:
        self._set_start(start)
        self.na = integer("na", na, least=0, most=_MOST_LAGS)
        self.nb = integer("nb", nb, least=0, most=_MOST_LAGS)
        self.coefficients = _checked_modes(coefficients, self.na + self.nb)
        if transition is not None:
            self.transition = _checked_chain(transition, self.coefficients)
            self.affine = False
            self._edges, self._first_edges = transition_edges(self.transition, stationary_law(self.transition))
        self.burn_in = 0 if starts_at_rest(self) else _burn_in(self._dynamics(0.0))
        self._remainders = remainders(self.coefficients[:, : self.na])
        if noise_std is not None and snr_db is not None:
            raise InputError("snr_db and noise_std both set the noise; give one of them")
        if noise_std is None:
            noise_std = self._noise_for(number("snr_db", 30 if snr_db is None else snr_db, least=-100, most=120))
        self.noise_std = number("noise_std", noise_std, least=1e-12, most=1e12)

    @property
    def mixing(self) -> str:
        """Whether `beta` is proved ("exact"), or simulated ("estimated") as it is for several i.i.d. modes."""
        return "exact" if len(self.coefficients) == 1 or self.transition is not None else "estimated"

    @property
    def noise_kurtosis(self) -> float | None:
        """The kurtosis of the noise, or None for several modes, since the system is then not linear."""
        return 3.0 if len(self.coefficients) == 1 else None

    @property
    def maximal_correlation(self) -> Correlation | None:
        """The maximal correlation as a function of the lag.

        It is None for several modes, where it is probably 1 at every lag, and from rest.
        """
        if len(self.coefficients) > 1 or starts_at_rest(self):
            return None
        dynamics = self._single_mode()
        return lambda lag: float(dynamics.correlations(lag - 1).max())

    def initial(self, key: jax.Array) -> ARXState:
        """Return regressors of zero, and a mode from its stationary law if the modes follow a chain."""
        # Separate scalars: shifting them moves no memory, where shifting a vector would.
        at_rest = (jnp.zeros(()),) * (self.na + self.nb)
        if self.transition is None:
            return at_rest
        return *at_rest, pick_state(self._first_edges, uniform_for(self._edges, key, ()))

    def noise(self, key: jax.Array, steps: int) -> tuple[Array, Array, Array]:
        """Draw the mode, the input u and the standardised η of each step.

        If the modes follow a chain, the first is instead the uniform number from which `step` picks the mode.
        """
        mode_key, input_key, output_key = jax.random.split(key, 3)
        mode = jnp.zeros(steps, np.int32)
        if self.transition is not None:
            mode = uniform_for(self._edges, mode_key, (steps,))
        elif len(self.coefficients) > 1:
            # Each mode gets ⌈2³² / modes⌉ of the values of a random uint32.
            share = np.uint32(-(-(2**32) // len(self.coefficients)))
            mode = (jax.random.bits(mode_key, (steps,), np.uint32) // share).astype(np.int32)
        return mode, random.normal(input_key, (steps,)), random.normal(output_key, (steps,))

    def step(self, state: ARXState, noise: tuple[Array, Array, Array]) -> tuple[ARXState, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        if self.transition is None:
            return self._in_mode(state, *noise)
        uniform, u, disturbance = noise
        edges = jax.lax.select_n(state[-1], *jnp.asarray(self._edges))
        mode = pick_state(edges, uniform).astype(np.int32)
        regressors, pair = self._in_mode(state[:-1], mode, u, disturbance)
        return (*regressors, mode), pair

    def _in_mode(
        self, state: ARXState, mode: Array, u: Array, disturbance: Array
    ) -> tuple[ARXState, tuple[Array, Array]]:
        """Take one step in the given mode. Returns the next regressors, without a mode, and the pair (x, y)."""
        y = self.noise_std * disturbance
        columns = list(self.coefficients.T)
        values = state
        # What float32 drops from the weights is added first, while the sum is small enough to hold it.
        if self._remainders is not None:
            columns[: self.na] = [*self._remainders.T, *(self.coefficients[:, : self.na] - self._remainders).T]
            values = (*state[: self.na], *state)
        for column, value in zip(columns, values, strict=True):
            y = y + jax.lax.select_n(mode, *column) * value
        y_lags = (y, *state[: self.na])[: self.na]
        u_lags = (u, *state[self.na :])[: self.nb]
        return y_lags + u_lags, (jnp.stack(state), y)

    def beta(self, lag: int) -> float:
        """Return the coupling bound on β(lag) of the pairs. For several i.i.d. modes it is estimated by simulation."""
        # The pair (x_t, y_t) is part of the states at t and t + 1.
        bound = coupling_beta if self.transition is None else proved_beta
        return bound(self._dynamics(self.noise_std), lag - 1)

    def proved_beta(self, lag: int) -> float:
        """Return an upper bound on β(lag) of the pairs that is proved, even where `beta` is an estimate."""
        return self.beta(lag) if self.mixing == "exact" else proved_beta(self._dynamics(self.noise_std), lag - 1)

    def conditional_risk(self, state: ARXState, predict: Predict, loss: Loss) -> Array:
        """Return the expected loss of `predict` on the step that follows `state`, averaged over that step's mode."""
        x = state[: self.na + self.nb]
        predicted = predict(jnp.stack(x))
        risks = [loss.gaussian_mean(dot(row, x), self.noise_std, predicted) for row in self.coefficients]
        if self.transition is None:
            return cast(Array, sum(risks)) / len(risks)
        return dot(jnp.asarray(self.transition)[state[-1]], risks)

    def _pair_root(self) -> np.ndarray:
        """Return a matrix L such that LLᵀ holds the stationary second moments of (x, y).

        It has a group of columns for each mode, and a last column for the noise.
        """
        if len(self.coefficients) == 1:
            roots = [self._single_mode().root]
        else:
            variances, directions = np.linalg.eigh(self._dynamics(self.noise_std).moments_by_mode())
            roots = list(directions * np.sqrt(variances.clip(0))[:, None])
        by_mode = [np.vstack([root, row @ root]) for root, row in zip(roots, self.coefficients, strict=True)]
        return np.hstack([*by_mode, self.noise_std * np.eye(len(by_mode[0]))[:, -1:]])

    def _dynamics(self, noise_std: float) -> LinearDynamics:
        """Return the recursion of the regressors in state-space form, with a companion matrix for each mode."""
        size = self.na + self.nb
        matrices = np.tile(np.eye(size, k=-1), (len(self.coefficients), 1, 1))
        noise = np.zeros(size)
        if self.nb:
            matrices[:, self.na] = 0
            noise[self.na] = 1
        if self.na:
            matrices[:, 0] = self.coefficients
            noise[0] = noise_std
        if self.transition is None:
            return LinearDynamics(matrices, noise)
        return JumpDynamics(matrices, noise, self.transition)

    def _single_mode(self) -> GaussianDynamics:
        """Return the recursion of the regressors of a system that has one mode, whose state is normal."""
        dynamics = self._dynamics(self.noise_std)
        return gaussian_dynamics(dynamics.matrices[0], np.diag(dynamics.noise))

    def _noise_for(self, snr_db: float) -> float:
        """Return the standard deviation of η that gives this signal-to-noise ratio, in decibels."""
        dynamics = self._dynamics(0.0)
        if starts_at_rest(self) and dynamics.mean_square_radius() >= _UNSTABLE:
            raise InputError("coefficients are not stable, so snr_db has no stationary law to refer to; give noise_std")
        moments = dynamics.moments_by_mode()
        variance = sum(row @ moment @ row for row, moment in zip(self.coefficients, moments, strict=True))
        if variance <= 0:
            raise InputError("no input drives the output, so snr_db has no meaning; give noise_std")
        return math.sqrt(variance / 10 ** (snr_db / 10))


class ARX(SwitchedARX):
    """The linear system y_t = w·x_t + η_t, which is a `SwitchedARX` with one mode. With nb = 0 it is an AR(p).

    Args:
        coefficients: w, which lists the weights of the lags of y and then those of the lags of u.
        na: the number of lags of y; by default, as many as `coefficients` leaves after those of u.
        nb: the number of lags of u.
        snr_db: the variance of the noise-free output over that of η, in decibels.
        noise_std: the standard deviation of η; 1 unless `snr_db` is given.
        start: "stationary", or "rest" for a first x of 0 and any coefficients.
    """

    def __init__(
        self,
        coefficients: Sequence[float],
        na: int | None = None,
        nb: int = 0,
        snr_db: float | None = None,
        noise_std: float | None = None,
        *,
        start: str = STATIONARY,
    ) -> None:
        if not isinstance(coefficients, Sequence | np.ndarray):
            raise InputError(f"coefficients is {coefficients!r}; give a list of numbers")
        nb = integer("nb", nb, least=0, most=_MOST_LAGS)
        noise_std = 1.0 if noise_std is None and snr_db is None else noise_std
        na = len(coefficients) - nb if na is None else na
        super().__init__([coefficients], na, nb, snr_db, noise_std, start=start)


def _checked_modes(coefficients: Sequence[Sequence[float]], size: int) -> np.ndarray:
    """Return the coefficients as an array of shape (modes, size), or raise `InputError`."""
    try:
        rows = [[number("a coefficient", value) for value in row] for row in coefficients]
    except TypeError:
        rows = []
    if not rows or size == 0 or any(len(row) != size for row in rows):
        raise InputError(
            f"coefficients is {coefficients!r}; give each mode a row of na + nb = {size} numbers, at least one"
        )
    return np.array(rows)


def _checked_chain(transition: Sequence[Sequence[float]], coefficients: np.ndarray) -> np.ndarray:
    """Return the modes' transition matrix as an array. Raises if it is invalid, or the system too large for its β."""
    modes, size = coefficients.shape
    states = len(stationary_law(transition))
    if states != modes:
        raise InputError(f"transition has {states} rows, and coefficients {modes}; give both a row for each mode")
    if modes > _MOST_CHAINED_MODES or modes * size**2 > MOST_MOMENTS:
        raise InputError(
            f"transition is for up to {_MOST_CHAINED_MODES} modes, with modes · (na + nb)² up to {MOST_MOMENTS:,}; "
            f"this system has {modes} modes and {size} lags"
        )
    return np.array(transition, float)


def _burn_in(dynamics: LinearDynamics) -> int:
    """Return enough steps for the start's share of the variance to fall below 10⁻¹⁴. Raises if it never would."""
    radius = dynamics.mean_square_radius()
    if radius >= _UNSTABLE:
        raise InputError(
            f"coefficients are not stable: the mean-square spectral radius is {radius:.4g}, and must be below 1; "
            f"{OR_FROM_REST}"
        )
    steps = len(dynamics.noise) + math.log(1e-14) / math.log(max(radius, 1e-3))
    return burn_in_of(steps, "coefficients are")
