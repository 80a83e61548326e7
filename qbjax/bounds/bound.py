"""A bound and its declaration: which points it uses, what it pays for mixing, what it needs and what it bounds."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from qbjax.arrays import Array, Numeric
from qbjax.bounds.needs import DEPARTURES, NEEDS
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms
from qbjax.errors import InadmissibleError, choice, instance, number

if TYPE_CHECKING:
    from jaxtyping import Float

CLAIM = "claim"
"""The `target` of a `Claim`, which supplies its own true value."""
WHOLE, HELD_OUT, ENVELOPE = "whole", "held-out", "envelope"
"""The values of `Bound.covers`, which say whose risk is bounded.

That model was fitted on the whole record; on a training part; or on the training part and then again on the whole.
"""
SIGNS = {"upper": 1, "lower": -1}
"""For each `Bound.side`, the factor that turns the bound and the risk into an upper bound and what it must exceed."""


@dataclass(frozen=True)
class Bound:
    """A function `(losses, terms) -> upper`, with a declaration of which points it gets and what it is judged against.

    If the function has a further parameter named `trial`, a study shows it the record and the model, as for a `Claim`.
    Below, n is the number of pairs, a the spacing and β the mixing coefficient.

    A study checks each of the `needs`. This is what meets it, and what happens otherwise:

    - `independence`: a system with `independent = True`; else the row is marked `assumed`.
    - `decoupling`: a system that states it, as `terms.decoupling`; else an error.
    - `norm_bound`: a model that has one, as `terms.norm_bound`; else an error.
    - `correlation`: a system with a maximal correlation, as `terms.correlation` at the lag `terms.spacing`; else an
      error.
    - `mixing_time`: a finite chain, independent pairs or a system that states it, as `terms.mixing_time`; else an
      error.
    - `kappa`: a known or stated κ, as `terms.kappa`; else an error.
    - `linear_squared`: a linear or switched model with the squared loss; else an error.

    Attributes:
        function: maps a `Losses` and a `Terms` to a bound on the risk.
        points: the losses that it gets. `all` is all n, with nothing paid for mixing. `spaced` is the m = ⌊n/a⌋ points
            0, a, 2a, …. `blocks` is the first 2aμ points, as μ = ⌊n/2a⌋ pairs of blocks. `held-out` is every a-th point
            after a training part, for the model fitted on that part, with K = 0. `envelope` is, at those same points,
            the largest loss of any model in a box around that one.
        target: the true value that it bounds: the `stationary` risk, or the `path` risk along the record.
        couplings: δ is reduced by couplings · (size − 1) · β(a). By default it is 2 for blocks, and otherwise 1.
        auto_cost: a function of the `Terms`. `spacing = "auto"` minimises it divided by the effective sample size. By
            default it is A = K ln 2 + ln(1/δ).
        needs: what else the bound rests on, which a study checks: any of `independence`, `decoupling`,
            `linear_squared`, `norm_bound`, `correlation`, `mixing_time` and `kappa`.
        allows: the settings beyond the paper's in which it is meant to hold too: any of `non-stationary`, `horizon` and
            `unbounded`.
        side: `upper` claims that the risk is at most the function's value, and `lower` that it is at least that. The
            results call the value `upper` in either case.
    """

    function: Callable[..., Any]
    points: Literal["all", "spaced", "blocks", "held-out", "envelope"] = "all"
    target: str = "stationary"
    couplings: float | None = None
    auto_cost: Callable[[Terms], Numeric] = lambda terms: terms.log_term
    needs: tuple[str, ...] = ()
    allows: tuple[str, ...] = ()
    side: Literal["upper", "lower"] = "upper"

    def __post_init__(self) -> None:
        choice("points", self.points, ("all", "spaced", "blocks", HELD_OUT, ENVELOPE))
        choice("side", self.side, tuple(SIGNS))
        for name in ("function", "auto_cost"):
            instance(name, getattr(self, name), Callable, "a function")
        instance("target", self.target, str, "a name, such as 'path'")
        for name, declared, options in (("needs", self.needs, NEEDS), ("allows", self.allows, DEPARTURES)):
            entries = (declared,) if isinstance(declared, str) else instance(name, declared, Iterable, "a list")
            object.__setattr__(self, name, tuple(choice(f"an entry of {name}", entry, options) for entry in entries))
        if self.couplings is not None:
            number("couplings", self.couplings, least=0)

    def __call__(self, losses: Losses, terms: Terms) -> Float[Array, ""]:
        """Return the bound on the risk of the model that has these `losses`."""
        return self.function(losses, terms)

    @property
    def sign(self) -> int:
        """1 for an upper bound, and −1 for a lower one."""
        return SIGNS[self.side]

    @property
    def is_claim(self) -> bool:
        """Whether this is a `Claim`, which returns a value and its limit."""
        return self.target == CLAIM

    @property
    def sees_trial(self) -> bool:
        """Whether the function is passed the trial's record and model."""
        return self.is_claim or place_of_trial(self.function) is not None

    @property
    def needs_mixing(self) -> bool:
        """Whether the bound needs the mixing coefficient β, as all do that do not use all the points."""
        return self.points != "all"

    @property
    def has_spacing(self) -> bool:
        """Whether the bound has a spacing a: between its points, in its blocks, or as the lag of its correlation."""
        return self.needs_mixing or "correlation" in self.needs

    @property
    def is_held_out(self) -> bool:
        """Whether the bound uses only points after a training part. If so, n in every method here counts only those."""
        return self.points in (HELD_OUT, ENVELOPE)

    @property
    def covers(self) -> str:
        """Which fitted model's risk is bounded: `WHOLE`, `HELD_OUT` or `ENVELOPE`."""
        return self.points if self.is_held_out else WHOLE

    def widest_spacing(self, n: int) -> int:
        """Return the largest spacing that leaves one point, or one pair of blocks, among n pairs."""
        return n // 2 if self.points == "blocks" else n

    def size(self, n: int, spacing: int) -> int:
        """Return the effective sample size: n, m = ⌊n/a⌋ spaced points, or μ = ⌊n/2a⌋ pairs of blocks."""
        return self.widest_spacing(n) // spacing if self.needs_mixing else n

    def selection(self, n: int, spacing: int) -> slice:
        """Return the slice of the n points that the bound uses.

        Held-out points start at index a − 1, which is a whole spacing after the last training point.
        """
        if self.points == "spaced" or self.is_held_out:
            first = spacing - 1 if self.is_held_out else 0
            return slice(first, self.size(n, spacing) * spacing, spacing)
        return slice(0, 2 * spacing * self.size(n, spacing) if self.points == "blocks" else n)

    def block_length(self, spacing: int) -> int:
        """Return how many of the points in use are averaged for each entry of `losses.array()`."""
        return spacing if self.points == "blocks" else 1

    def mixing_cost(self, n: int, spacing: int, beta: float, *, after_training: bool = False) -> float:
        """Return the part of δ that pays for dependence: couplings · (size − 1) · β, where `beta` is β(spacing).

        A training part that ends one spacing before the first point is one more piece to decouple, so size − 1 becomes
        size. That is so for a held-out bound, and for any other if `after_training` is set.
        """
        if not self.needs_mixing:
            return 0.0
        default_couplings = 2 if self.points == "blocks" else 1
        cuts = self.size(n, spacing) - 1 + (after_training or self.is_held_out)
        return (default_couplings if self.couplings is None else self.couplings) * cuts * beta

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
        """Build the `Terms` to call this bound with, paying for mixing out of δ.

        Args:
            n: the number of pairs; for a held-out bound, those after the training part.
            bits: K, the bits of the whole model. A held-out bound pays for none.
            loss_max: M, the largest possible loss.
            delta: δ, the probability with which the bound may fail.
            spacing: a, the steps between the points that are used, or in a block.
            beta: the mixing coefficient β(a) of the pairs.
            after_training: the n pairs follow a training part, as for `mixing_cost`.

        Returns:
            The `Terms`. Fields that only some bounds read, such as `kappa`, keep their defaults: set them by
                `_replace`.

        Raises:
            InadmissibleError: if the spacing leaves no points, or no δ.
        """
        size = self.size(n, spacing)
        cost = self.mixing_cost(n, spacing, beta, after_training=after_training)
        if size < 1:
            unit = "pair of blocks" if self.points == "blocks" else "point"
            pairs = f"the {n:,} held-out pairs" if self.is_held_out else f"n = {n:,}"
            raise InadmissibleError(f"spacing = {spacing:,} leaves no {unit} in {pairs}; raise n or lower the spacing")
        if cost >= delta:
            raise InadmissibleError(
                f"spacing = {spacing:,} is inadmissible: with β = {beta:.3g}, mixing takes {cost:.3g} and "
                f"leaves nothing of δ = {delta:g}; widen the spacing until β < {beta * delta / cost:.3g}"
            )
        complexity = 0.0 if self.is_held_out else bits * math.log(2)
        return Terms(n, spacing if self.has_spacing else 1, size, loss_max, complexity, -math.log(delta - cost))


def times_used(bound: Bound, terms: Terms) -> range:
    """Return the times of the points that the bound uses, counted from the start of the record, training included."""
    training, n, spacing = int(terms.training), int(terms.n), int(terms.spacing)
    return range(training, training + n)[bound.selection(n, spacing)]


def place_of_trial(function: Callable[..., Any]) -> int | None:
    """Return the index of a bound function's parameter `trial`, or None if it has none besides its losses and terms."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # a compiled function may have no signature
        return None
    return names.index("trial") if "trial" in names and len(names) > 2 else None


@dataclass(frozen=True, kw_only=True)
class ListedBound(Bound):
    """A built-in bound, with what the commands and reports say of it.

    Attributes:
        source: where it comes from, such as a theorem of the paper.
        caveat: what to tell a user who evaluates it from numbers alone.
        split: returns its width as a mixing-free part and an add-on, where the paper gives them.
        by_default: a study that lists no bounds gets it, if its needs are met.
        uses_bits: whether its value depends on the model's bits K.
    """

    source: str = "beyond the paper"
    caveat: str | None = None
    split: Callable[[Losses, Terms], tuple[Numeric, Numeric]] | None = None
    by_default: bool = False
    uses_bits: bool = True
