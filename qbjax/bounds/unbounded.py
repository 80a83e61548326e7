"""A bound for losses with no maximum. docs/bounds.md proves it."""

from qbjax.arrays import Array, namespace
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.needs import UNBOUNDED
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms


def kurtosis(losses: Losses, terms: Terms) -> Array:
    """Bound the risk L of a loss with no maximum, given that E loss² ≤ κL² for every model.

        U = L̂ / (1 − √(2κA/m)),  or ∞ if 2κA ≥ m

    L̂ is the mean of the `losses` at m spaced points. In `terms`, κ is `kappa`, A is `log_term` and m is `size`.
    """
    denominator = 1 - (2 * terms.kappa * terms.log_term / terms.size) ** 0.5
    xp = namespace(denominator, losses.mean())
    return xp.where(denominator <= 0, xp.inf, losses.mean() / xp.where(denominator <= 0, 1, denominator))


LISTED = {"kurtosis": ListedBound(kurtosis, "spaced", needs=("kappa",), allows=(UNBOUNDED,))}
