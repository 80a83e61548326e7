"""Stopping when decided: an interval for a rate that is valid at any stopping time, and the rule that rests on it.

After N trials with k violations, let m = B(k + 1, N − k + 1/δ) / B(1, 1/δ), where B is the beta function. That is the
chance of those trials under a Beta(1, 1/δ) prior on the rate. At the true rate p, the ratio m / (pᵏ (1 − p)^(N − k))
is a martingale with mean 1. By Ville's inequality it stays under 20 at every N at once, with probability 95%. The
rates at which it is under 20 are the interval (Robbins, "Statistical methods related to the law of the iterated
logarithm", 1970).

A condition stops at the first N, in the order of the trials' numbers, at which δ is outside the interval of each bound.
As ever, a trial that was not judged counts as a violation for the upper end alone.
"""

import math

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from qbjax.arrays import Numeric

_LOG_THRESHOLD = math.log(20)
_LEAST_RATE = 1e-300


def any_time_interval(count: int, trials: int, delta: float) -> tuple[float, float]:
    """Return the 95% interval of a rate, from `count` events in `trials`, that is valid however the trials stopped.

    `delta` is the rate around which it is narrowest.

    >>> [any_time_interval(0, trials, 0.05)[1] < 0.05 for trials in (91, 92)]
    [False, True]
    """
    from scipy.optimize import brentq

    def end_toward(limit: float) -> float:
        def excess(log_rate: float) -> float:
            return float(_log_evidence(count, trials, math.exp(log_rate), delta)) - _LOG_THRESHOLD

        ends = math.log(max(count / trials, _LEAST_RATE)), math.log(limit)
        return math.exp(brentq(excess, *ends, xtol=1e-14)) if excess(ends[1]) > 0 else round(limit)

    return float(end_toward(_LEAST_RATE)), float(end_toward(1 - 1e-16))


def trials_until_decided(is_violated: np.ndarray, is_covered: np.ndarray, delta: float) -> int | None:
    """Return the first number of trials after which every bound has a verdict, or None if these do not reach one.

    Both masks have shape (trials, bounds), with the trials in order from trial 0.
    """
    trials = np.arange(1, len(is_violated) + 1)[:, None]
    fewest, most = is_violated.cumsum(0), (~is_covered).cumsum(0)
    holds = (most < delta * trials) & (_log_evidence(most, trials, delta, delta) >= _LOG_THRESHOLD)
    fails = (fewest > delta * trials) & (_log_evidence(fewest, trials, delta, delta) >= _LOG_THRESHOLD)
    is_decided = (holds | fails).all(1)
    return int(is_decided.argmax()) + 1 if is_decided.any() else None


def fewest_trials_to_hold(delta: float) -> int:
    """Return after how many trials with no violation a bound holds.

    >>> [fewest_trials_to_hold(delta) for delta in (0.05, 0.01, 0.001)]
    [92, 472, 4741]
    """
    from scipy.optimize import brentq

    # With no violation m is 1 / (1 + Nδ).
    def excess(expected: float) -> float:
        return -expected * math.log1p(-delta) / delta - math.log1p(expected) - _LOG_THRESHOLD

    return math.ceil(brentq(excess, 0, 5) / delta)


def _log_evidence(count: Numeric, trials: Numeric, rate: float, delta: float) -> np.ndarray:
    """Return the log of the martingale that speaks against this `rate`."""
    log_mixture = betaln(count + 1, trials - count + 1 / delta) - betaln(1, 1 / delta)
    return log_mixture - xlogy(count, rate) - xlog1py(trials - count, -rate)
