"""Finding the spacings that leave a bound some δ, and the best of them.

Neither search looks at data, so the bound pays nothing for the choice.
"""

import bisect
from collections.abc import Callable

from qbjax.bounds import Bound
from qbjax.errors import InadmissibleError

Beta = Callable[[int], float]
"""A function that gives β(k) of the pairs, or an upper bound on it that does not rise with k."""

Correlation = Callable[[int], float]
"""A function that gives the maximal correlation ρ(k), or an upper bound on it that does not rise with k.

ρ(k) is between the state that follows one pair and the state that precedes the pair k steps later.
"""


def first_admissible_spacing(bound: Bound, beta: Beta, *, n: int, delta: float) -> int:
    """Return the smallest spacing at which mixing takes less than δ from a bound.

    The widest spacing leaves one point or one pair of blocks, and so costs nothing. There is therefore always an
    answer, except for a held-out bound, which still pays for the dependence on its training part.

    Args:
        bound: the `Bound`, which says how much mixing costs.
        beta: maps a lag to β of the pairs, and must not rise with the lag.
        n: the number of pairs; for a held-out bound, those after the training part.
        delta: δ, the probability with which the bound may fail.

    Raises:
        InadmissibleError: if no spacing is admissible.
    """

    def admits(spacing: int) -> bool:
        return bound.mixing_cost(n, spacing, beta(spacing)) < delta

    first = smallest(admits, bound.widest_spacing(n))
    if admits(first):
        return first
    raise held_out_spacing_error(n)


def held_out_spacing_error(n: int) -> InadmissibleError:
    """Return the error for a held-out bound whose n pairs are all too near the training part to leave any δ."""
    return InadmissibleError(
        f"none of the {n:,} held-out pairs is far enough from the training part to leave any δ; "
        "raise n, or lower training"
    )


def best_spacing(bound: Bound, beta: Beta, *, n: int, bits: float, delta: float) -> int:
    """Return the admissible spacing that minimises the bound's log term divided by its effective sample size.

    The log term is `bound.auto_cost`. Every candidate up to 2,000 is tried; beyond that they are 0.1% apart. `bits` is
    K, the bits of the whole model. The other arguments, and the error, are those of `first_admissible_spacing`.
    """

    def cost(spacing: int, coefficient: float) -> float:
        if bound.mixing_cost(n, spacing, coefficient) >= delta:
            return float("inf")
        terms = bound.terms(n=n, bits=bits, loss_max=1, delta=delta, spacing=spacing, beta=coefficient)
        return float(bound.auto_cost(terms) / terms.size)

    best = spacing = first_admissible_spacing(bound, beta, n=n, delta=delta)
    least_cost = cost(best, beta(best))
    # Once a spacing would lose even with β = 0, so would every wider one.
    while spacing <= bound.widest_spacing(n) and cost(spacing, 0.0) < least_cost:
        spacing_cost = cost(spacing, beta(spacing))
        if spacing_cost < least_cost:
            least_cost, best = spacing_cost, spacing
        spacing += max(1, spacing // 1000)
    return best


def first_uncorrelated_lag(correlation: Correlation, n: int) -> int:
    """Return the smallest lag, up to n, at which the maximal correlation is below 1. Raises if there is none."""
    first = smallest(lambda lag: correlation(lag) < 1, n)
    if correlation(first) < 1:
        return first
    raise InadmissibleError(f"the maximal correlation is 1 at every lag up to n = {n:,}, so there is no spectral gap")


def best_lag(correlation: Correlation, n: int) -> int:
    """Return the lag a ≤ n that maximises (1 − ρ(a))/a, among the same candidates as for `best_spacing`."""
    best = lag = first_uncorrelated_lag(correlation, n)
    best_share = 0.0
    # Once a lag would lose even with ρ = 0, so would every longer one.
    while lag <= n and 1 / lag > best_share:
        share = (1 - correlation(lag)) / lag
        if share > best_share:
            best_share, best = share, lag
        lag += max(1, lag // 1000)
    return best


def smallest(is_enough: Callable[[int], bool], widest: int) -> int:
    """Return the smallest integer from 1 to `widest` that `is_enough`, or `widest` if none is.

    It doubles and then bisects, so `is_enough` must stay true once it is true.
    """
    enough = 1
    while enough < widest and not is_enough(enough):
        enough = min(2 * enough, widest)
    return bisect.bisect_left(range(enough), True, lo=enough // 2 + 1, key=is_enough)
