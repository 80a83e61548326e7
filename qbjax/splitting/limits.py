"""The limits on a rate, from several independent runs' unbiased estimates of it. All rates are natural logarithms.

**The lower limit is proved.** At the true rate p, each run's p̂/p has mean 1. So the product of 1 − λ + λp̂/p over the
runs exceeds 1/α, for any λ from 0 to 1, with probability at most α (Ming, Shen and Wang, arXiv:2603.10329). The rates
at which it does are ruled out.

**The upper limit is estimated.** A run's estimate is a product of many shares, and so about lognormal. The limit is
Cox's for the mean of such a law (Land, Technometrics 14, 1972), with Student's quantile. The variance is never taken
below what independent particles would give.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, stdtrit

_STAKES = np.linspace(0, 1, 101)[1:, None]


def log_mean(log_estimates: np.ndarray) -> float:
    """Return the log of the mean of the runs' estimates, which is −∞ if all are zero."""
    return float(logsumexp(log_estimates) - math.log(len(log_estimates)))


def deviation(log_estimates: np.ndarray) -> float:
    """Return the standard deviation of one run's log estimate. It is ∞ if more than one run found nothing."""
    is_alive = log_estimates > -np.inf
    if (~is_alive).sum() > 1:
        return math.inf
    # A run that found nothing has no logarithm, and is seen in the variance of the estimates themselves.
    relative_variance = np.exp(log_estimates - log_mean(log_estimates)).var(ddof=1)
    return math.sqrt(max(log_estimates[is_alive].var(ddof=1), math.log1p(relative_variance)))


def estimated_upper_limit(log_estimates: np.ndarray, least_variance: float, tail: float) -> float:
    """Return an upper limit that errs with a probability of about `tail`.

    `least_variance` is that of one run's log estimate if its particles were independent.
    """
    runs, variance = len(log_estimates), max(deviation(log_estimates) ** 2, least_variance)
    if variance == math.inf:
        return 0.0
    error = math.sqrt(variance / runs + variance**2 / (2 * (runs - 1)))
    return min(0.0, log_mean(log_estimates) - float(stdtrit(runs - 1, tail)) * error)


def proved_lower_limit(log_estimates: np.ndarray, tail: float) -> float:
    """Return a lower limit that errs with probability at most `tail`, whatever the law of the estimates.

    >>> round(math.exp(proved_lower_limit(np.zeros(2), 0.01)), 6)  # two runs gave 1, and (1/p)² = 100
    0.1
    """
    centre = log_mean(log_estimates)
    if centre == -np.inf:
        return -np.inf
    ratios = np.exp(log_estimates - centre)

    def excess(log_shortfall: float) -> float:
        with np.errstate(divide="ignore"):
            wealth = np.log(1 - _STAKES + _STAKES * ratios * math.exp(log_shortfall)).sum(1).max()
        return float(wealth) + math.log(tail)

    return centre - float(brentq(excess, 0, 100))
