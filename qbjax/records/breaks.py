"""Finds the places where a column of times does not move on by its usual step."""

from typing import NamedTuple

import numpy as np

_GAP = 1.5
_SPREADS = 3
"""A gap is a step above `_GAP` usual ones, and also this many interquartile ranges above the third quartile."""
_FEWEST_BEATS, _LONGEST_BEAT = 10, 50
"""A rounded clock shows at least so many intervals between double steps, of at most this median length."""
_COARSE = 0.05
"""A clock that stands still in more than this share of the rows is slower than the sampling."""


class TimeSteps(NamedTuple):
    """How a column of times moves: its usual step, its breaks and its irregularities."""

    breaks: np.ndarray
    """The rows that do not follow on in time from the one before."""
    before: np.ndarray
    """For each break, the last earlier row that has a time."""
    step: float
    """The median time from one row to the next, or NaN if the time never advances."""
    spread: tuple[float, float] | None
    """The 10% and 90% points of the steps, if they are far apart."""
    rows_a_tick: float | None = None
    """The mean number of rows that share one time, if the clock is slower than the sampling."""
    is_rounded: bool = False
    """Whether the clock ticks a little faster than the sampling, so that every so many steps take one tick more."""


def runs_backwards(times: np.ndarray) -> bool:
    """Whether more of the steps go down than up."""
    return bool(np.sign(np.diff(times[np.isfinite(times)])).sum() < 0)


def analyse_steps(times: np.ndarray) -> TimeSteps:
    """Find the usual step and the breaks of a clock that may jitter, be coarser than the sampling, or hold NaN.

    >>> analyse_steps(np.array([0, 1, 2, 3, 5, 6, 7, 8, 0, 1, np.nan, 3])).breaks
    array([4, 8])
    >>> analyse_steps(np.array([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 7, 7])).breaks
    array([13])
    """
    known = np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[known])
    if not (steps > 0).any():
        return TimeSteps(known[:0], known[:0], np.nan, None)
    is_coarse = (steps == 0).mean() > _COARSE
    moves = np.flatnonzero(steps) if is_coarse else np.arange(len(steps))
    rows = known[moves + 1]
    steps = steps[moves]
    # How many rows each value stands for. The first and the last may be cut short.
    lengths = np.diff(rows, prepend=known[0], append=known[-1] + 1)
    row_steps = steps / (np.maximum(lengths[:-1], lengths[1:]) if is_coarse else lengths[:-1])
    low, lower_quartile, usual, upper_quartile, high = np.quantile(
        row_steps[row_steps > 0], [0.1, 0.25, 0.5, 0.75, 0.9]
    )
    is_break = (row_steps <= 0) | (
        row_steps > max(_GAP * usual, upper_quartile + _SPREADS * (upper_quartile - lower_quartile))
    )
    is_double = is_break & np.isclose(row_steps, 2 * usual, rtol=0.1, atol=0)
    is_rounded = _is_a_beat(np.diff(np.flatnonzero(is_double)))
    is_break &= ~(is_double & is_rounded)
    is_uneven = high > _GAP * low and not is_coarse and not is_rounded
    rows_a_tick = float(lengths.mean()) if is_coarse else None
    return TimeSteps(
        rows[is_break], known[moves][is_break], usual, (low, high) if is_uneven else None, rows_a_tick, is_rounded
    )


def _is_a_beat(intervals: np.ndarray) -> bool:
    """Whether the intervals between double steps are short and even.

    Samples are lost at random, but a rounded clock beats against the sampling at regular intervals.
    """
    if len(intervals) < _FEWEST_BEATS:
        return False
    low, usual, high = np.quantile(intervals, [0.1, 0.5, 0.9])
    return bool(usual <= _LONGEST_BEAT and high - low <= max(1, 0.3 * usual))
