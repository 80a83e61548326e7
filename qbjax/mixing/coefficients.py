"""Closed forms for the mixing coefficient β(k), in total variation, and for the maximal correlation ρ(k).

This is the β(k) of the state of each built-in system. For the pairs it is taken at k − 1. The tests hold each formula
to the β of a fine grid.

- `independent`: 0.
- `markov`: Σᵢ πᵢ · ½‖Pᵏ(i, ·) − π‖₁.
- `ar1`: at most atanh(ρ)/π − ln(1 − ρ²)/2e, with ρ = |θ|ᵏ; tight as ρ → 0.
- `drifting-ar1`: that of the `ar1` with its largest |θ_t|, at any time.
- `ar1`, Laplace or Student-t: at most the chance that the noise is within ρ/√(2(1 − θ²)) standard deviations of 0.
- `var`, `state-space`: from the correlations of two states, as `qbjax.mixing.gaussian` shows.
- `nonlinear-ar`: the lesser of erf(|gain|/σ√2)ᵏ and, if |gain| < 1, |gain|ᵏ/√(π(1 − gain²)).
- `arx`: the coupling bound, in closed form.
- `switched-arx`: the coupling bound, by simulation.
- `switched-arx` with `mixing = "proved"`, or with a `transition`: the coupling bound, by second moments.

For an AR(1) with Laplace or Student-t noise, two copies that share all but their last noise differ by a shift |θ|ᵏ(y −
y′). A shift d of a symmetric unimodal law has total variation P(|noise| < d/2), which is concave in d.

This is the ρ(k) of the state:

- `independent`, or yours with `independent = True`: 0.
- `markov`: ‖D^½ (Pᵏ − 1π) D^−½‖₂, with D = diag π.
- the normal `ar1`, `arx`, `var`, `state-space`: the largest canonical correlation of the two states.
- `nonlinear-ar` with |gain| < 1, or yours with `lipschitz`: that constant to the power k.
- yours with `maximal_correlation(k)`: what that gives at k + 1.

A switched system of several modes probably has ρ = 1 at every lag, so it gets no `gap`. A study rounds ρ up to float32.

For a contraction with constant c, the stationary law obeys a Poincaré inequality with constant σ²/(1 − c²), and one
step's smoothing gives ‖∇Pf‖² ≤ c² Var(f | state)/σ². Together they give Var Pf ≤ c² Var f. So ρ(k) ≤ cᵏ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from qbjax.errors import InputError, floats, integer, number
from qbjax.interfaces import as_scalar
from qbjax.mixing.spacing import smallest

_TRANSITION_RULE = "transition must be a square matrix of probabilities whose rows each sum to 1"


@dataclass(frozen=True)
class Geometric:
    """A user's assumption that β(k) of the pairs is at most scale · rate^k. Call it with a lag for that, capped at 1.

    Attributes:
        scale: at least 0.
        rate: from 0 to below 1.
    """

    scale: float
    rate: float

    def __post_init__(self) -> None:
        number("scale", self.scale, least=0)
        number("rate", self.rate, least=0, below=1)

    def __call__(self, lag: int) -> float:
        """Return the assumed bound on β(lag)."""
        return min(1.0, self.scale * self.rate**lag)


def ar1_beta(theta: float, lag: int) -> float:
    """Return an upper bound on β(lag) of the *outputs* of a Gaussian AR(1) with coefficient `theta`.

    With ρ = |θ|^lag it is atanh(ρ)/π − ln(1 − ρ²)/(2e), capped at 1, which is exact as ρ → 0. A pair holds the previous
    output too, so for pairs that are k steps apart, pass lag = k − 1.

    >>> round(ar1_beta(0.5, 5), 7)
    0.0101301
    """
    correlation = abs(number("theta", as_scalar(theta))) ** number("lag", as_scalar(lag))
    if correlation >= 1:
        return 1.0
    return min(1.0, math.atanh(correlation) / math.pi - math.log1p(-(correlation**2)) / (2 * math.e))


def unimodal_ar1_beta(theta: float, lag: int, within: Callable[[float], float]) -> float:
    """Return an upper bound on β(lag) of the outputs of an AR(1) whose noise is symmetric and unimodal.

    `within(t)` is the probability that the noise lies within t standard deviations of 0. The bound is that probability
    at t = |θ|^lag / √(2(1 − θ²)).
    """
    return 1.0 if lag < 1 else float(within(abs(theta) ** lag / math.sqrt(2 * (1 - theta**2))))


def lipschitz_beta(constant: float, size: int, lag: int) -> float:
    """Return an upper bound on β(lag) of s′ = F(s) + N(0, σ²I) in `size` dimensions, where F is a contraction.

    `constant` is F's Lipschitz constant, below 1. With ρ = constant^lag, the bound is erf(½ √size · ρ / √(1 − ρ²)). The
    total variation between two such chains is that of Durmus and Moulines, arXiv:1605.01559.
    """
    rho = constant**lag
    return 1.0 if lag < 1 else math.erf(math.sqrt(size) * rho / (2 * math.sqrt(1 - rho**2)))


def chain_beta(transition: ArrayLike, lag: int) -> float:
    """Return the exact β(lag) = Σᵢ πᵢ · ½‖P^lag(i, ·) − π‖₁ of a stationary finite Markov chain.

    P is `transition`, of shape (states, states), whose row i is the law of the state that follows i. π is its
    stationary law.

    >>> round(chain_beta([[0.5, 0.5], [1, 0]], 2), 6)
    0.111111
    """
    law, deviation = _law_and_deviation(transition, lag)
    return float(law @ np.abs(deviation).sum(1) / 2)


def chain_correlation(transition: ArrayLike, lag: int) -> float:
    """Return the exact maximal correlation ρ(lag) = ‖D^½ (P^lag − 1π) D^−½‖₂ of a stationary finite Markov chain.

    P is `transition`, of shape (states, states), π is its stationary law and D = diag π.

    >>> round(chain_correlation([[0.9, 0.1], [0.3, 0.7]], 2), 6)
    0.36
    """
    law, deviation = _law_and_deviation(transition, lag)
    # A state that the chain leaves for good has no weight, though rounding may give it some.
    reaches = np.linalg.matrix_power(np.eye(len(law), dtype=bool) | (np.asarray(transition) > 0), len(law))
    recurrent = np.flatnonzero(reaches[law.argmax()])
    roots = np.sqrt(np.maximum(law[recurrent], 1e-300))
    correlation = float(np.linalg.norm(roots[:, None] * deviation[np.ix_(recurrent, recurrent)] / roots, 2))
    return 1.0 if correlation > 1 - 1e-12 else correlation


def chain_mixing_time(transition: ArrayLike, distance: float = 0.25) -> int:
    """Return the least t ≥ 1 at which every row of P^t is within `distance` of the stationary law, in total variation.

    P is `transition`, of shape (states, states).

    >>> chain_mixing_time([[0.99, 0.01], [0.01, 0.99]])
    35
    """

    def has_mixed(steps: int) -> bool:
        return bool(np.abs(_law_and_deviation(transition, steps)[1]).sum(1).max() / 2 <= distance)

    return smallest(has_mixed, 2**62)


def _law_and_deviation(transition: ArrayLike, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stationary law π and P^lag − 1π, the distance of each row from it.

    The latter is computed as a power of P − 1π, which keeps its relative precision. Subtracting after taking the power
    would stall at rounding error.
    """
    law = stationary_law(transition)
    lag = integer("lag", as_scalar(lag), least=0)
    if lag == 0:
        return law, np.eye(len(law)) - law
    return law, np.linalg.matrix_power(np.asarray(transition) - law, lag)


def stationary_law(transition: ArrayLike) -> np.ndarray:
    """Return the stationary law π of a transition matrix. Raises `InputError` unless the chain forgets its start."""
    matrix = floats("transition", transition)
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 0
    if not is_square:
        raise InputError(f"{_TRANSITION_RULE}; its shape is {matrix.shape}")
    return _cached_law(tuple(map(tuple, matrix.tolist()))).copy()


@lru_cache(16)  # a search for a spacing asks at every lag
def _cached_law(rows: tuple[tuple[float, ...], ...]) -> np.ndarray:
    """Validate a square transition matrix, given as tuples so that it can be cached, and return its stationary law."""
    matrix = np.array(rows)
    for index, row in enumerate(matrix):
        if not (row >= 0).all():
            raise InputError(f"{_TRANSITION_RULE}; row {index} holds {row.min():g}")
        if abs(row.sum() - 1) > 1e-9:
            raise InputError(f"{_TRANSITION_RULE}; row {index} sums to {row.sum():.12g}")
    values, vectors = np.linalg.eig(matrix.T)
    if (np.abs(values) > 1 - 1e-12).sum() > 1:
        raise InputError("transition is periodic or has several closed classes, so the chain never mixes")
    law = np.abs(vectors[:, np.abs(values).argmax()])
    return law / law.sum()
