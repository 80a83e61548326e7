"""A bound for losses with no maximum."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qbjax.arrays import Array, namespace
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.needs import UNBOUNDED
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms

if TYPE_CHECKING:
    from jaxtyping import Float


def kurtosis(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the risk L of a loss with no maximum, given that E loss² ≤ κL² for every model.

        U = L̂ / (1 − √(2κA/m)),  or ∞ if 2κA ≥ m

    L̂ is the mean of the `losses` at m spaced points. In `terms`, κ is `kappa`, A is `log_term` and m is `size`.

    *Proof.* For x ≥ 0, e^(−x) ≤ 1 − x + x²/2. So E e^(−λℓ) ≤ exp(−λL + λ²κL²/2) for any loss that is not negative, and
    with the best λ, P(L̂ ≤ (1 − s)L) ≤ exp(−ms²/2κ). Take s = √(2κA/m). A huge loss only raises L̂, so the upper tail
    does not matter.

    κ is declared, since a sample would underestimate it. On a linear system with symmetric noise, a linear model's
    error is a constant plus a weighted sum of independent noises. Its fourth moment is then at most its squared second
    moment times the larger of 3 and the noise's kurtosis: 6 for Laplace noise, and 3 + 6/(ν − 4) for Student-t.
    Cauchy-Schwarz carries that over to vectors.
    """
    denominator = 1 - (2 * terms.kappa * terms.log_term / terms.size) ** 0.5
    xp = namespace(denominator, losses.mean())
    return xp.where(denominator <= 0, xp.inf, losses.mean() / xp.where(denominator <= 0, 1, denominator))


LISTED = {"kurtosis": ListedBound(kurtosis, "spaced", needs=("kappa",), allows=(UNBOUNDED,))}
