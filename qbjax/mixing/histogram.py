"""β(k) estimated from one record: the histogram estimator of McDonald, Shalizi and Schervish (2011)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qbjax.errors import InputError, floats, integer

_MOST_CELLS = 2**22


class BetaEstimate(NamedTuple):
    """The result of `histogram_beta`."""

    beta: float
    """The estimate of β at the lag that was asked for."""
    noise_floor: float
    """What the estimator gives on average when the two windows are independent."""


def histogram_beta(
    series: ArrayLike, lag: int, *, bins: int = 8, window: int = 1, ages: ArrayLike | None = None
) -> BetaEstimate:
    """Estimate β(lag) from one series, by the histogram estimator of McDonald, Shalizi and Schervish (2011).

    The estimate is the total variation between the joint histogram of two windows and the product of its marginals. It
    is only a diagnostic: its noise floor, near √(cells/n), is far above the δ/m that a bound needs.

    Args:
        series: finite numbers, of shape (n,).
        lag: the steps from the last value of one window to the first of the other.
        bins: the number of bins for each value. They hold equal shares of the data.
        window: the number of consecutive values in a window.
        ages: for several experiments laid end to end, the number of earlier values in each value's own experiment, of
            shape (n,). The two windows then always lie in one experiment.

    Returns:
        A `BetaEstimate`, which holds the estimate and its noise floor.
    """
    values = floats("the series", series)
    lag = integer("lag", lag, least=1)
    bins = integer("bins", bins, least=2, most=2048)
    window = integer("window", window, least=1, most=11)
    cells = bins**window
    if cells**2 > _MOST_CELLS:
        raise InputError(f"{bins} bins and a window of {window} make over {_MOST_CELLS:,} cells; lower either")
    if values.ndim != 1 or not np.isfinite(values).all():
        raise InputError("the series must be one column of finite numbers")
    span = lag + 2 * (window - 1)
    ages = np.arange(len(values)) if ages is None else np.asarray(ages)
    starts = np.flatnonzero(ages >= span) - span
    pairs = len(starts)
    if pairs < 2:
        raise InputError(f"a series of {len(values):,} values is too short for lag {lag:,}; lower the lag")

    indices = _bin_indices(values, bins)
    codes = np.lib.stride_tricks.sliding_window_view(indices, window) @ bins ** np.arange(window)
    joint_codes = codes[starts] * cells + codes[starts + lag + window - 1]
    joint = np.bincount(joint_codes, minlength=cells**2).reshape(cells, -1) / pairs
    past, future = joint.sum(1), joint.sum(0)
    standard_errors = np.sqrt(np.outer(past * (1 - past), future * (1 - future)).clip(0) / pairs)
    return BetaEstimate(
        beta=float(np.abs(joint - np.outer(past, future)).sum() / 2),
        noise_floor=float(standard_errors.sum() / math.sqrt(2 * math.pi)),
    )


def _bin_indices(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the index of each value's bin. A series with at most `bins` distinct values gets one bin for each."""
    distinct = np.unique(values)
    edges = distinct[:-1] if len(distinct) <= bins else np.quantile(values, np.arange(1, bins) / bins)
    return np.searchsorted(edges, values)
