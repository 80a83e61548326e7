"""Proved bounds on β for jump linear systems, with no simulation.

There is one for i.i.d. modes, and one for modes that follow a Markov chain. Two copies share their modes and their
noise until r steps are left. Over those they are two normal laws, whose total variation is an error function of a
distance. That function is concave, so second moments bound its mean.

Along a path of r modes, Φ is the product of the modes' matrices and Σ the covariance of the noise that builds up. A
"reach" is H = E ΦᵀΣ⁻¹Φ: a gap g between the copies ends as a mean squared distance gᵀHg, in units of that noise.

For i.i.d. modes, with T(X) = E AXAᵀ over the modes' matrices A, the stationary X = E ssᵀ, and H = E Φ_rᵀΣ_r⁻¹Φ_r summed
over every path of r modes, Jensen's inequality gives

    β(k) ≤ erf(½ √tr(H · T^(k−r)(X))).

If the modes follow a chain, those of the two copies are first coupled as closely as each step allows, and stay together
once they meet. β is then at most the chance that they have not met after k − r steps, plus a term as above for each
time and mode of their meeting, weighted by its chance.

qbjax takes the least over each r for which Σ_r is invertible on every path, up to 12 steps (or the size of the state)
and as far as the paths can be listed. A system with too many paths even for the first such r is refused. After some
thousands of lags the bound is held level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import erf

from qbjax.errors import InputError
from qbjax.mixing.coefficients import stationary_law
from qbjax.mixing.coupling import LinearDynamics

MOST_MOMENTS = 4096
"""The limit on modes · size², the number of second moments, since their linear map is solved as one matrix."""

_MOST_STEPS = 12
_USUAL_PATH_VALUES, _MOST_PATH_VALUES = 2**17, 2**23
"""Limits on paths · size² when listing paths of modes. The larger one applies until a usable r has been found."""
_MOST_TABLED_VALUES = 2**22
_MOST_LAG = 2**16
_SINGULAR = 1e-13


@dataclass(frozen=True, eq=False)
class JumpDynamics(LinearDynamics):
    """`LinearDynamics` whose modes follow a Markov chain. Row i of `transition` is the law of the mode after i."""

    transition: np.ndarray

    @cached_property
    def law(self) -> np.ndarray:
        """The stationary law of the modes."""
        return stationary_law(self.transition)

    @cached_property
    def _second_moment_map(self) -> np.ndarray:
        """The matrix that takes the flattened `moments_by_mode` one step on, apart from the noise."""
        squares = [np.kron(matrix, matrix) for matrix in self.matrices]
        return np.block(
            [[share * square for share, square in zip(into, squares, strict=True)] for into in self.transition.T]
        )

    def moments_by_mode(self) -> np.ndarray:
        """Return the stationary E[ssᵀ; the next mode is j] for each j, with shape (modes, size, size)."""
        return self._stationary_moments(self.law[:, None, None] * np.diag(self.noise**2))

    def covariance(self) -> np.ndarray:
        """Return the stationary E ssᵀ, of shape (size, size)."""
        return self.moments_by_mode().sum(0)


def proved_beta(dynamics: LinearDynamics, lag: int, steps: int | None = None) -> float:
    """Return a proved upper bound on β(lag) of the state and the mode together.

    `steps` is r, the number of last steps in which the copies' noise differs. By default, the result is the least bound
    over every r that `_reaches` offers.
    """
    coupling = _coupling_for(dynamics)
    candidates = [steps] if steps else coupling.usable_steps
    return min([1.0, *(coupling.beta(lag, r) for r in candidates if r <= lag)])


@lru_cache(maxsize=8)
def _coupling_for(dynamics: LinearDynamics) -> "_IndependentModes | _MarkovModes":
    return _MarkovModes(dynamics) if isinstance(dynamics, JumpDynamics) else _IndependentModes(dynamics)


class _IndependentModes:
    """The bound for i.i.d. modes, which the two copies share throughout. `usable_steps` lists the values of r."""

    def __init__(self, dynamics: LinearDynamics) -> None:
        modes = len(dynamics.matrices)
        self._reaches = _reaches(dynamics, np.full((modes, modes), 1 / modes))
        self.usable_steps = list(self._reaches)
        self._moments = _Iterates(dynamics.covariance(), lambda moment: _propagated(dynamics.matrices, moment).mean(0))

    def beta(self, lag: int, steps: int) -> float:
        """Return erf(½ √tr(H · T^(lag − r)(X))) for r = `steps`, where T(X) = E AXAᵀ and X is the stationary E ssᵀ."""
        moment = self._moments.up_to(lag - steps)[-1]
        return math.erf(math.sqrt(max((self._reaches[steps].mean(0) * moment).sum(), 0)) / 2)


class _MarkovModes:
    """The bound for modes that follow a chain. `usable_steps` lists the values of r.

    The copies' modes are coupled as closely as each step allows, and stay together once they meet.
    """

    def __init__(self, dynamics: JumpDynamics) -> None:
        matrices, transition = dynamics.matrices, dynamics.transition
        reaches = _reaches(dynamics, transition)
        # More steps shorten the distance, but leave the modes fewer in which to meet.
        self.usable_steps = list(reaches)

        def one_step_earlier(reach: np.ndarray) -> np.ndarray:
            """Extend the reach given each first mode by one earlier step, in which the copies share their noise."""
            return _propagated(matrices.mT, np.tensordot(transition, reach, 1))

        self._reaches = {steps: _Iterates(reach, one_step_earlier) for steps, reach in reaches.items()}
        self._meeting_moments = _until_modes_meet(dynamics)

    def beta(self, lag: int, steps: int) -> float:
        """Return the bound for r = `steps`.

        It is the chance that the modes have not met after lag − r steps, plus an erf term for each time and mode of
        their meeting, weighted by its chance.
        """
        pairs = self._meeting_moments.up_to(lag - steps)
        reaches = self._reaches[steps].up_to(len(pairs) - 1)[::-1]
        # The axes are t for the time of meeting, l for the mode, and i and j for the state.
        chances = np.einsum("tll->tl", pairs[..., -1, -1])
        apart = (pairs[-1, ..., -1, -1] - np.diag(chances[-1])).sum()
        squares = np.einsum("tllij,tlij->tl", pairs[..., :-1, :-1], reaches)
        return float(apart + (chances * erf(np.sqrt(squares.clip(0) / np.where(chances > 0, chances, 1)) / 2)).sum())


def _until_modes_meet(dynamics: JumpDynamics) -> "_Iterates":
    """Tabulate, over time, the first copy's E[ssᵀ; the copies are in modes (i, j) and have not met before].

    Each entry has shape (modes, modes, size + 1, size + 1). The state is given a last coordinate of 1, so the last
    element of each matrix is the chance of its event.
    """
    transition, law = dynamics.transition, dynamics.law
    modes = np.arange(len(law))
    # The maximal coupling: coupling[i, j, k, l] is the chance that the modes (i, j) go to (k, l).
    common = np.minimum(transition[:, None], transition)
    first, second = transition[:, None] - common, transition - common
    unshared = first.sum(-1)[..., None, None]
    coupling = first[..., None] * second[..., None, :] / np.where(unshared > 0, unshared, 1)
    coupling[..., modes, modes] += common
    # Copies that have met are counted at that time alone, and are not carried on.
    coupling[modes, modes] = 0

    first_moments, matrices = (
        np.pad(part, ((0, 0), (0, 1), (0, 1))) for part in (dynamics.moments_by_mode(), dynamics.matrices)
    )
    first_moments[:, -1, -1] = law
    matrices[:, -1, -1] = 1
    noise = np.diag([*dynamics.noise**2, 0])

    def advance(moments: np.ndarray) -> np.ndarray:
        moved = _propagated(matrices[:, None], moments) + moments[..., -1:, -1:] * noise
        return np.tensordot(coupling, moved, ((0, 1), (0, 1)))

    return _Iterates(first_moments[:, None] * law[:, None, None], advance)


def _reaches(dynamics: LinearDynamics, transition: np.ndarray) -> dict[int, np.ndarray]:
    """Return, by r, the reach E ΦᵀΣ⁻¹Φ given each first mode, of shape (modes, size, size).

    It lists every path of modes, one step longer at a time, until the paths are too many or r is at its limit. Only an
    r at which Σ is invertible on every path is kept. Raises `InputError` if there is none.
    """
    matrices = dynamics.matrices
    noise_root = np.diag(dynamics.noise)
    modes = np.arange(len(matrices))
    # Each path has a first and a last mode, a chance given its first mode, its Φ, and a triangular L with LLᵀ = Σ.
    first_modes = last_modes = modes
    chances = np.ones(len(modes))
    products = matrices
    roots = np.broadcast_to(noise_root, matrices.shape)
    by_steps: dict[int, np.ndarray] = {}
    for steps in range(1, max(_MOST_STEPS, len(noise_root)) + 1):
        sizes = abs(np.diagonal(roots, axis1=1, axis2=2))
        if (sizes > _SINGULAR * np.linalg.norm(roots, axis=2)).all():
            reach = np.linalg.solve(roots, products)
            by_steps[steps] = np.zeros(matrices.shape)
            np.add.at(by_steps[steps], first_modes, chances[:, None, None] * reach.mT @ reach)
        extended_chances = chances[:, None] * transition[last_modes]
        paths, last_modes = np.nonzero(extended_chances)
        if len(paths) * noise_root.size > (_USUAL_PATH_VALUES if by_steps else _MOST_PATH_VALUES):
            break
        first_modes = first_modes[paths]
        chances = extended_chances[paths, last_modes]
        products = matrices[last_modes] @ products[paths]
        spread = np.concatenate([matrices[last_modes] @ roots[paths], np.broadcast_to(noise_root, products.shape)], 2)
        roots = np.linalg.qr(spread.mT).R.mT
    if not by_steps:
        raise InputError(
            f"proving β for {len(modes)} modes and {len(noise_root)} lags takes too many paths of modes; "
            'use fewer, or [mixing] kind = "measured"'
        )
    return by_steps


def _propagated(matrices: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return A X Aᵀ for each matrix A and second moment X."""
    return matrices @ moments @ matrices.mT


class _Iterates:
    """The sequence first, advance(first), advance(advance(first)), …, computed only as far as it is asked for."""

    def __init__(self, first: np.ndarray, advance: Callable[[np.ndarray], np.ndarray]) -> None:
        self._known, self._advance = first[None], advance

    def up_to(self, index: int) -> np.ndarray:
        """Return the entries from 0 to `index`, stacked on a leading axis.

        There are fewer if `index` is past the limit on lags or on memory. That is safe, since a bound on β at one lag
        holds at all later ones.
        """
        known = self._known
        last_index = min(_MOST_LAG, _MOST_TABLED_VALUES // known[0].size)
        if len(known) <= min(index, last_index):
            entries = [known[-1]]
            for _ in range(len(known), min(2 * index, last_index) + 1):
                entries.append(self._advance(entries[-1]))
            known = self._known = np.concatenate([known[:-1], entries])
        return known[: index + 1]
