"""Which spacings leave some δ, and which is best. Neither looks at data, so both are free."""

import bisect
from collections.abc import Callable

from qbjax.bounds import Bound

Beta = Callable[[int], float]
"""β(k) of the pairs, or an upper bound on it that does not rise with k."""


def first_admissible_spacing(bound: Bound, beta: Beta, *, n: int, delta: float) -> int:
    """The smallest spacing at which mixing takes less than δ. The widest always does: it couples nothing."""

    def admits(spacing: int) -> bool:
        return bound.mixing_cost(n, spacing, beta(spacing)) < delta

    widest, enough = bound.widest_spacing(n), 1
    while enough < widest and not admits(enough):
        enough = min(2 * enough, widest)
    return bisect.bisect_left(range(enough), True, lo=enough // 2 + 1, key=admits) if enough > 1 else 1


def best_spacing(bound: Bound, beta: Beta, *, n: int, bits: float, delta: float) -> int:
    """The spacing that minimises the bound's log term over its effective sample size.

    Every candidate up to 2,000 is tried; beyond that they are 0.1% apart.
    """

    def cost(spacing: int, coefficient: float) -> float:
        if bound.mixing_cost(n, spacing, coefficient) >= delta:
            return float("inf")
        terms = bound.terms(n=n, bits=bits, loss_max=1, delta=delta, spacing=spacing, beta=coefficient)
        return float(bound.auto_cost(terms) / terms.size)

    best = spacing = first_admissible_spacing(bound, beta, n=n, delta=delta)
    least = cost(best, beta(best))
    # Once a spacing would lose even with β = 0, so would every wider one.
    while spacing <= bound.widest_spacing(n) and cost(spacing, 0.0) < least:
        least, best = min((least, best), (cost(spacing, beta(spacing)), spacing))
        spacing += max(1, spacing // 1000)
    return best
