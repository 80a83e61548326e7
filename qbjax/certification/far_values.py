"""The samples of one signal that lie far from the rest of it, or far from their neighbours in time."""

from itertools import product

import numpy as np

_MOST_AT_AN_END = 8
"""The most distinct far values that may lie below the rest, and the most above it."""
_MOST_SHARE = 0.2
"""The largest share of the samples that may lie beyond a gap."""
_GAP_IF_REPEATED, _GAP_IF_ALONE = 0.5, 3.0
"""The least gap between the rest and a far value that repeats, or occurs once, in ranges of the rest."""
_STEPS = 10
"""A gap or a jump must be this many usual ones, so that the top level of a coarse signal is not far."""


def is_far(values: np.ndarray) -> np.ndarray:
    """Return a mask of the samples that a wide gap parts from the rest, or that are spikes in time.

    >>> np.flatnonzero(is_far(np.r_[20:50, 0, 0, 50:80, -127, 80:99]))
    array([30, 31, 62])
    """
    return _is_beyond_a_gap(values) | _is_a_spike(values)


def _is_beyond_a_gap(values: np.ndarray) -> np.ndarray:
    """Return a mask of the lowest and highest values that are few, and that a wide gap parts from the rest.

    Where several cuts qualify, the one that takes off the most distinct values wins.
    """
    levels, counts = np.unique(values, return_counts=True)
    usual_gap = np.quantile(np.diff(levels), 0.5, method="lower") if len(levels) > 1 else 0

    def is_apart(outer: int, inner: int, spread: float) -> bool:
        least = _GAP_IF_REPEATED if counts[outer] > 1 else _GAP_IF_ALONE
        return bool(abs(levels[outer] - levels[inner]) > max(least * spread, _STEPS * usual_gap))

    for below, above in sorted(product(range(_MOST_AT_AN_END + 1), repeat=2), key=sum, reverse=True):
        low = below
        high = len(levels) - 1 - above
        if low < high and counts[:low].sum() + counts[high + 1 :].sum() <= _MOST_SHARE * len(values):
            spread = levels[high] - levels[low]
            if (not below or is_apart(low - 1, low, spread)) and (not above or is_apart(high + 1, high, spread)):
                return (values < levels[low]) | (values > levels[high])
    return np.zeros(len(values), bool)


def _is_a_spike(values: np.ndarray) -> np.ndarray:
    """Return a mask of the samples where the signal jumps to one exact value, holds it, and jumps back.

    At either end of the record, one jump will do.
    """
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    jumps = np.diff(values[starts])
    if not len(jumps):
        return np.zeros(len(values), bool)
    large_jump_signs = np.sign(jumps) * (abs(jumps) > _STEPS * np.quantile(abs(jumps), 0.75))
    arriving = np.r_[-large_jump_signs[0], large_jump_signs]
    leaving = np.r_[large_jump_signs, -large_jump_signs[-1]]
    is_spike = arriving * leaving < 0
    # A sound sample between two spikes jumps away and back as well. Of such neighbours, the further is the spike.
    distances = np.where(is_spike, abs(values[starts] - np.median(values[starts])), 0)
    is_spike &= distances >= np.minimum(np.r_[0, distances[:-1]], np.r_[distances[1:], 0])
    return np.repeat(is_spike, np.diff(starts, append=len(values)))
