"""Recombining nearly collinear regressors until least squares can tell them apart in the precision at hand.

A Gram matrix squares the condition number, so in float32 it is blind to a direction that is 3,000 times weaker than the
strongest. It still shows where the weak directions lie. Each round magnifies those in the data itself, and takes the
Gram matrix anew.

A combination no larger than its own rounding is left out.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from qbjax._xla.barriers import only_if
from qbjax.arrays import Array, namespace, repeat_while
from qbjax.models.pairs import Pairs

_WEAK = 1e-4
"""A direction with less than this share of the strongest one's energy is weak.

It is magnified up to 100-fold a round.
"""

_Rounds = tuple[Array, Array, Array, Array, Array]
"""The number of rounds so far, whether another is needed, `whiten`, `basis`, and the Gram matrix in that basis."""


class Separated(NamedTuple):
    """A change of basis in two stages, after which the regressors x are orthonormal: whiten · (basis · x)."""

    basis: Array
    """The combinations of the regressors, as the rows of a (d, d) matrix.

    It is the identity if they were far from collinear. A combination that is no larger than its own rounding error is
    left out, as a row of zeros.
    """
    whiten: Array
    """The (d, d) matrix that makes basis · x orthonormal."""

    @property
    def is_collinear(self) -> Array:
        """Whether the regressors had to be recombined."""
        return (self.basis != np.eye(len(self.basis))).any()


def separated(pairs: Pairs, gram: Array) -> Separated:
    """Find well-conditioned combinations of the regressors of `pairs`, which may be in any units.

    `gram` is their Σ xxᵀ, of shape (d, d). Each round that finds a weak direction costs one more pass over the pairs.
    """
    xp = namespace(gram)
    gram = 1.0 * gram  # users' regressors may be integers
    energies = gram.diagonal()
    precision = float(xp.finfo(gram.dtype).eps)
    most_rounds = round(math.log(precision**2, _WEAK)) + 1

    def run_round(state: _Rounds) -> _Rounds:
        """Whiten the Gram matrix, and magnify any weak directions."""
        rounds, _, _, basis, gram = state
        # Units are divided out once. From then on, a row that is small is a weak direction, and must stay apart.
        whiten, is_weak = _whitening(gram, xp.where(rounds == 0, energies, 1))

        def magnify(state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Fold the whitening into the basis, take the Gram matrix anew, and drop rows that are only rounding."""
            basis = whiten @ state[0]

            def gram_in_basis(x: Array, _: Array) -> Array:
                combined = basis @ x
                return combined @ combined.T

            gram = pairs.sum(gram_in_basis)
            rounding = ((precision * basis * xp.sqrt(energies)) ** 2).sum(1)
            is_kept = (~is_weak | (gram.diagonal() > rounding))[:, None]
            return basis * is_kept, gram * is_kept * is_kept.T

        needs_another = is_weak.any() & (rounds < most_rounds)
        return rounds + 1, needs_another, whiten, *only_if(needs_another, magnify, (basis, gram))

    identity = xp.eye(len(gram), dtype=gram.dtype)
    start = cast(_Rounds, (np.int32(0), np.True_, identity, identity, gram))  # NumPy's scalars serve as arrays
    _, _, whiten, basis, _ = repeat_while(lambda state: state[1], run_round, start)
    return Separated(basis, whiten)


def _whitening(gram: Array, units: Array) -> tuple[Array, Array]:
    """Return a matrix whose rows scale each eigendirection of `gram` to unit energy, and a mask of the weak ones.

    A weak direction is scaled only part of the way. Each regressor is first divided by the root of its entry of
    `units`.
    """
    xp = namespace(gram)
    is_kept = gram.diagonal() != 0
    scale = is_kept / xp.sqrt(xp.where(is_kept, units, 1))
    # Rows that were left out get the eigenvalue −1, which keeps them from mixing with weak ones.
    values, vectors = xp.linalg.eigh(gram * scale * scale[:, None] - xp.diag(~is_kept))
    is_present = values > -0.5
    weak_below = _WEAK * xp.maximum(values[-1], _WEAK)
    rows = (is_present / xp.sqrt(xp.maximum(values, weak_below)))[:, None] * vectors.T * scale
    return rows, is_present & (values < weak_below)
