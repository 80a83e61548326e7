"""Bounds that pay for no bits, since their model was fixed before the points that test it.

`qbjax.bounds` defines the symbols.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from qbjax.arrays import Array
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms
from qbjax.bounds.tight import EQUALS_KL, betting
from qbjax.errors import InadmissibleError, number

if TYPE_CHECKING:
    from jaxtyping import Float

DEFAULT_TRAINING = 0.05
"""The share of a record that is its training part."""
DEFAULT_EPSILON = 2.0**-6
"""ε, the half-width of the box of parameters that `refit` covers."""


def holdout(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the risk of a model fitted on the first n₀ pairs, by `betting` with K = 0 on later ones.

    *Proof.* Cut the record into the training part and m = ⌊(n − n₀)/a⌋ test points, each a steps after the last. Making
    these m + 1 pieces independent costs mβ(a). Given the training part, the model is then fixed and its test losses are
    independent, so `betting` holds with K = 0.

    Args:
        losses: that model's losses at the times n₀ − 1 + a, n₀ − 1 + 2a, ….
        terms: must have a `complexity` of 0, as those from `BOUNDS["holdout"].terms` do.
    """
    return betting(losses, terms)


def refit(envelope: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the risk of every model whose parameters are each within ε of those fitted on the training part.

    This is `holdout` applied to the envelope, whose mean is at least the risk of each of those models. So it covers a
    model refitted on the whole record, if that stays within the box.

    *Proof.* The envelope, the largest loss of any model within ε of the training part's in every parameter, is fixed by
    the training part too. So `holdout` bounds its mean, which is at least the risk of each model in the box, however
    that model was found. Within the box, a linear mode's prediction moves by up to ε‖x‖₁, and each built-in loss is
    worst at an end of that range. Modes move independently, so the envelope is the least over the modes of each one's
    worst.

    Args:
        envelope: at each held-out point, the largest loss of any model in the box.
        terms: as for `holdout`.
    """
    return holdout(envelope, terms)


def training_pairs(share: float, n: int, unit: str = "pair") -> int:
    """Return n₀, the number of training pairs: `share` of n, rounded. Raises if either part would be empty.

    `unit` is what n counts, for that error.
    """
    pairs = round(number("training", share, above=0, below=1) * n)
    if not 0 < pairs < n:
        raise InadmissibleError(
            f"training = {share:g} of {n:,} {unit}s leaves no {unit} to {'test' if pairs else 'fit'} on; "
            f"raise n, or {'lower' if pairs else 'raise'} training"
        )
    return pairs


LISTED = {
    "holdout": ListedBound(holdout, "held-out", caveat=EQUALS_KL, uses_bits=False),
    "refit": ListedBound(
        refit, "envelope", caveat=f"its empirical risk is the mean of the envelope; {EQUALS_KL}", uses_bits=False
    ),
}
