"""The numbers that a bound is given in one attempt to break it.

Throughout this package n is the length of a record, M the largest possible loss, K the bits of a class of 2ᴷ models,
and δ the probability with which the bound may fail. Losses, risks and the bound's values are shares of M, unless a
docstring says otherwise. A bound's *width* is its value less the empirical risk.
"""

import math
from typing import NamedTuple, Self

from qbjax.bounds import Bound, Terms


class Setting(NamedTuple):
    """The numbers that a bound is given in one attempt: n, the spacing, K, δ, M and the `Terms` made from them."""

    n: int
    spacing: int
    bits: int
    delta: float
    loss_max: float
    terms: Terms
    used: slice
    """Selects the points of a record that the bound sees."""

    @classmethod
    def of(
        cls,
        bound: Bound,
        *,
        size: int,
        bits: int,
        delta: float,
        loss_max: float,
        spacing: int = 1,
        beta: float = 0,
        leftover: bool = False,
        **true_terms: float,
    ) -> Self:
        """Build the setting with the shortest record that gives the bound the effective sample size `size`.

        Args:
            beta: the mixing coefficient β of the process at the lag `spacing`.
            leftover: take the longest such record instead, which ends in points that the bound cannot use.
            true_terms: any further fields of `Terms` that are true of the process, such as `kappa`.
        """
        n = record_length(bound, size + leftover, spacing) - leftover
        terms = bound.terms(n=n, bits=bits, loss_max=loss_max, delta=delta, spacing=spacing, beta=beta)
        terms = terms._replace(**true_terms)
        return cls(n, int(terms.spacing), bits, delta, loss_max, terms, bound.selection(n, spacing))

    @property
    def points(self) -> int:
        """How many losses the bound sees."""
        return len(range(self.n)[self.used])

    @property
    def unusualness(self) -> tuple[float, ...]:
        """A sort key that is least for the plainest numbers: spacing 1, M = 1, K = 0 and δ = 0.05."""
        return self.spacing, abs(math.log(self.loss_max)), self.bits, abs(math.log(self.delta / 0.05))


def record_length(bound: Bound, size: int, spacing: int) -> int:
    """Return the least n that gives the bound `size` points, or `size` pairs of blocks, at this spacing."""
    return size * {"all": 1, "blocks": 2 * spacing}.get(bound.points, spacing)
