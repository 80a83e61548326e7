"""What each bound needs: which points it uses, what it pays for mixing, and which risk it speaks of."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from qbjax.arrays import Array
from qbjax.bounds import paper, tight
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms
from qbjax.errors import InputError, choice, number


@dataclass(frozen=True)
class Bound:
    """A function `(losses, terms) -> upper`, with how to feed and judge it.

    Attributes:
        points: `all` n points, at no cost; the m = ⌊n/a⌋ `spaced` points 0, a, 2a, …; or the first 2aμ
            points as μ = ⌊n/2a⌋ pairs of `blocks`.
        target: the `stationary` risk, or the `path` risk along the record.
        couplings: δ is reduced by couplings · (size − 1) · β(a). By default 1 if spaced, 2 for blocks.
        auto_cost: `spacing = "auto"` minimises this over the effective size. By default it is A.
    """

    function: Callable[[Losses, Terms], Array]
    points: Literal["all", "spaced", "blocks"] = "all"
    target: Literal["stationary", "path"] = "stationary"
    couplings: float | None = None
    auto_cost: Callable[[Terms], float] = lambda terms: terms.log_term

    def __post_init__(self) -> None:
        choice("points", self.points, ("all", "spaced", "blocks"))
        choice("target", self.target, ("stationary", "path"))
        if self.couplings is not None:
            number("couplings", self.couplings, least=0)

    def __call__(self, losses: Losses, terms: Terms) -> Array:
        return self.function(losses, terms)

    @property
    def needs_mixing(self) -> bool:
        return self.points != "all"

    def widest_spacing(self, n: int) -> int:
        """The largest spacing that leaves one point, or one pair of blocks."""
        return n // 2 if self.points == "blocks" else n

    def size(self, n: int, spacing: int) -> int:
        return self.widest_spacing(n) // spacing if self.needs_mixing else n

    def selection(self, n: int, spacing: int) -> slice:
        """The points of a record that the bound uses."""
        if self.points == "spaced":
            return slice(0, self.size(n, spacing) * spacing, spacing)
        return slice(0, 2 * spacing * self.size(n, spacing) if self.points == "blocks" else n)

    def mixing_cost(self, n: int, spacing: int, beta: float, *, after_training: bool = False) -> float:
        """The part of δ that dependence takes. A training part, one spacing earlier, is one more piece to cut off."""
        if not self.needs_mixing:
            return 0.0
        usual = 2 if self.points == "blocks" else 1
        return (
            (usual if self.couplings is None else self.couplings) * (self.size(n, spacing) - 1 + after_training) * beta
        )

    def terms(
        self,
        *,
        n: int,
        bits: float,
        loss_max: float,
        delta: float,
        spacing: int = 1,
        beta: float = 0.0,
        after_training: bool = False,
    ) -> Terms:
        """The `Terms` for K = `bits` in all and β = β(spacing). Raises if the spacing leaves no δ."""
        size, cost = self.size(n, spacing), self.mixing_cost(n, spacing, beta, after_training=after_training)
        if size < 1:
            raise InputError(
                f"spacing = {spacing:,} leaves no {'pair of blocks' if self.points == 'blocks' else 'point'} "
                f"in n = {n:,}; raise n or lower the spacing"
            )
        if cost >= delta:
            raise InputError(
                f"spacing = {spacing:,} is inadmissible: with β = {beta:.3g}, mixing takes {cost:.3g} and "
                f"leaves nothing of δ = {delta:g}; widen the spacing until β < {beta * delta / cost:.3g}"
            )
        spacing = spacing if self.needs_mixing else 1
        return Terms(n, spacing, size, loss_max, bits * math.log(2), -math.log(delta - cost))


BOUNDS: dict[str, Bound] = {
    "iid": Bound(paper.iid),
    "slow": Bound(paper.slow, "blocks", auto_cost=lambda terms: terms.log_term + math.log(2)),
    "fast": Bound(paper.fast, "spaced"),
    "fast-as-printed": Bound(paper.fast_as_printed, "spaced"),
    "rademacher": Bound(
        paper.rademacher, "blocks", couplings=4, auto_cost=lambda terms: terms.confidence + math.log(4)
    ),
    "kl": Bound(tight.kl, "spaced"),
    "betting": Bound(tight.betting, "spaced"),
    "gaussian": Bound(tight.gaussian),
    "martingale": Bound(tight.martingale, target="path"),
}

SOURCES = {
    "iid": "Theorem 3",
    "slow": "Theorem 4",
    "fast": "Theorem 5",
    "fast-as-printed": "Theorem 5 as printed, which is false",
    "rademacher": "equation (9)",
    **dict.fromkeys(("kl", "betting", "gaussian", "martingale"), "beyond the paper"),
}
