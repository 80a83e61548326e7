"""The numbers that a bound is given in one attempt to break it.

Throughout this package n is the length of a record, M the largest possible loss, K the bits of a class of 2ᴷ models,
and δ the probability with which the bound may fail. Losses, risks and the bound's values are shares of M, unless a
docstring says otherwise; if M is infinite, they are as they stand. A bound's *width* is its distance from the empirical
risk. A *signed* number is negated for a lower bound, which then fails as an upper one does: when the risk exceeds it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from qbjax.bounds import Bound, Terms

LONGEST_RECORD = 10**12
LONGEST_STUDY = 2 * 10**6
"""The longest record that a study is expected to reproduce."""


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
    block_length: int
    """How many of those are averaged for each entry of `losses.array()`."""
    sign: int
    """1 for an upper bound, and −1 for a lower one."""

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
            true_terms: any further fields of `Terms` that are true of the process, such as `kappa`. Without them, the
                correlation and the mixing time are those of independent losses.
        """
        n = record_length(bound, size + leftover, spacing) - leftover
        terms = bound.terms(n=n, bits=bits, loss_max=loss_max, delta=delta, spacing=spacing, beta=beta)
        terms = terms._replace(**{"mixing_time": 1.0} | true_terms)
        used = bound.selection(n, spacing), bound.block_length(spacing)
        return cls(n, int(terms.spacing), bits, delta, loss_max, terms, *used, bound.sign)

    @property
    def points(self) -> int:
        """How many losses the bound sees."""
        return len(range(self.n)[self.used])

    @property
    def entries(self) -> int:
        """The length of `losses.array()`."""
        return self.points // self.block_length

    @property
    def scale(self) -> float:
        """What a share of 1 stands for: M, or 1 if the losses have no maximum."""
        return self.loss_max if self.loss_max < math.inf else 1.0

    @property
    def rarity(self) -> float:
        """ln(2ᴷ/δ). The bound is broken if one model fails with a probability of over about e to the minus this."""
        return self.bits * math.log(2) - math.log(self.delta)

    @property
    def unusualness(self) -> tuple[float, ...]:
        """A sort key that is least for the plainest numbers: spacing 1, M = 1, K = 0 and δ = 0.05."""
        return self.spacing, abs(math.log(self.scale)), self.bits, abs(math.log(self.delta / 0.05))

    def arrays_of(self, used: np.ndarray) -> np.ndarray:
        """Turn the losses that the bound sees, of shape (samples, points), into what `losses.array()` gives."""
        return used if self.block_length == 1 else used.reshape(len(used), -1, self.block_length).mean(-1)


def record_length(bound: Bound, size: int, spacing: int) -> int:
    """Return the least n that gives the bound `size` points, or `size` pairs of blocks, at this spacing."""
    return size * {"all": 1, "blocks": 2 * spacing}.get(bound.points, spacing)
