"""Values that the plant did not produce or did not feel, such as the −127 of a sensor that fails to answer.

A few ruin a least-squares fit, so the fit leaves out the pairs that hold one. The bound still counts those pairs:
it covers every model that the fit could have chosen, but not a choice of rows that was made by looking at them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.certification.far_values import is_far
from qbjax.deployment.running import Orders, Series, ends_of_forecasts
from qbjax.deployment.stretch import least_squares, mean_square

_MOST_CODES = 8
_MOST_NAMED = 10
_SIGNIFICANT = 25
"""A rise in the sum of squared errors, in mean squared errors."""
_LONGEST_DEAD_TIME = 50
_CHANCE = 0.01


class Outlier(NamedTuple):
    signal: int
    """0 for the output, and then each input."""
    code: float | None
    """The value, if it repeats exactly. A signal's other far values go together, with None."""
    rows: Array


def outliers_in(series: Series, times: Array, orders: Orders, modes: int) -> list[Outlier]:
    """The far values up to the last of these times that the dynamics do not account for.

    An impulse in the input is far from the rest too, and so are the response to it and a large disturbance. Those
    are kept. So is a value that does not repeat if the model has several modes, since it may come from a rare one.
    """
    series = Series(series.y[: times[-1] + 1], series.inputs[:, : times[-1] + 1])
    found = [own for signal, values in enumerate([series.y, *series.inputs]) for own in _grouped(signal, values)]
    far = [outlier for outlier in found if outlier.code is not None or modes == 1]
    if not far:
        return []
    # Centred, and with a constant, so that no offset passes for an effect.
    x = orders.regressors(series, times)
    x, y = np.vstack([x - np.median(x, 1, keepdims=True), np.ones(len(times))]), series.y[times]
    is_clean = ~touches(far, series, times, orders)
    if is_clean.sum() <= 2 * len(x):
        return []

    def is_unfelt(outlier: Outlier) -> bool:
        """The input matters, and fitting these rows as well would wipe out much of its effect."""
        lags = orders.na + orders.nb * (outlier.signal - 1) + np.arange(orders.nb)
        is_fitted = is_clean | touches([outlier], series, times, orders)
        best, with_it = (_errors(x, y, rows)[is_clean] for rows in (is_clean, is_fitted))
        worth = mean_square(_errors(np.delete(x, lags, 0), y, is_clean)[is_clean]) - mean_square(best)
        is_significant = worth * is_clean.sum() > _SIGNIFICANT * mean_square(best)
        return bool(is_significant and mean_square(with_it) - mean_square(best) > min(worth / 4, mean_square(best)))

    of_inputs = [outlier for outlier in far if outlier.signal and is_unfelt(outlier)]
    is_usable, sound_inputs = ~touches(of_inputs, series, times, orders), mended(of_inputs, series)[1:]

    def is_unexplained(outlier: Outlier) -> bool:
        """No input led to the jumps to these values, and even a fit that sees them misses them by half their size."""
        onsets = np.setdiff1d(outlier.rows, outlier.rows + 1)
        if any(_moves_before(u, onsets) for u in sound_inputs):
            return False
        is_jump = is_usable & np.isin(times, onsets)
        errors, jumps = _errors(x, y, is_clean | is_jump)[is_jump], (y - series.y[times - 1])[is_jump]
        return not is_jump.any() or mean_square(errors) > mean_square(jumps) / 4

    def is_a_shock(outlier: Outlier) -> bool:
        """The next output follows from this value, and not from the one before it: the plant really went there."""
        is_next = is_usable & np.isin(times - 1, outlier.rows) & ~np.isin(times, outlier.rows)
        if not orders.na or not is_next.any():
            return False
        weights, before = least_squares(x[:, is_clean], y[is_clean]), times[is_next] - 1
        errors = y[is_next] - weights @ x[:, is_next]
        carried_over = weights[0] * (series.y[before] - series.y[np.maximum(before - 1, 0)])
        return mean_square(errors) < mean_square(carried_over) / 10

    of_the_output = [own for own in far if not own.signal and is_unexplained(own) and not is_a_shock(own)]
    return of_the_output + of_inputs


def touches(outliers: list[Outlier], series: Series, times: Array, orders: Orders) -> Array:
    """Whether the pair at each time holds one of these values, as its output or as a regressor."""
    if not outliers:
        return np.zeros(len(times), bool)
    is_outlier = np.zeros((1 + len(series.inputs), len(series.y)), bool)
    for outlier in outliers:
        is_outlier[outlier.signal, outlier.rows] = True
    lagged = orders._replace(na=max(orders.na, 1)).regressors(Series(is_outlier[0], is_outlier[1:]), times)
    return is_outlier[0, times] | lagged.any(0)


def without(outliers: list[Outlier], series: Series, times: Array, orders: Orders, horizon: int) -> Array:
    """The times whose pairs hold none of these values; or all of them, if that would leave no forecast."""
    kept = times[~touches(outliers, series, times, orders)]
    return kept if len(ends_of_forecasts(kept, horizon)) else times


def mended(outliers: list[Outlier], series: Series) -> list[Array]:
    """The output and each input, with these values replaced by a line between their neighbours."""
    signals = [series.y, *series.inputs]
    for signal in {outlier.signal for outlier in outliers}:
        rows = np.arange(len(series.y))
        sound = np.delete(rows, np.concatenate([outlier.rows for outlier in outliers if outlier.signal == signal]))
        signals[signal] = np.interp(rows, sound, signals[signal][sound])
    return signals


def described(outliers: list[Outlier], series: Series, columns: Sequence[object], where: Callable[[int], str]) -> str:
    """One sentence that names each value and its lines."""

    def of_one(outlier: Outlier) -> str:
        rows, values = outlier.rows[:_MOST_NAMED].tolist(), [series.y, *series.inputs][outlier.signal]
        if outlier.code is None:
            places = ", ".join(f"{values[row]:.10g} at {where(row)}" for row in rows)
        else:
            places = f"{outlier.code:.10g} at {', '.join(map(where, rows))}"
        more = len(outlier.rows) - len(rows)
        return f"column {columns[outlier.signal]!r} is {places}" + f", and in {more:,} more rows" * bool(more)

    return f"Some values lie far outside the rest, and do not follow the dynamics: {'; '.join(map(of_one, outliers))}."


def _grouped(signal: int, values: Array) -> Iterator[Outlier]:
    rows = np.flatnonzero(is_far(values))
    levels, counts = np.unique(values[rows], return_counts=True)
    codes = [float(levels[place]) for place in np.argsort(-counts, kind="stable")[:_MOST_CODES] if counts[place] > 1]
    yield from (Outlier(signal, code, rows[values[rows] == code]) for code in codes)
    if len(others := rows[~np.isin(values[rows], codes)]):
        yield Outlier(signal, None, others)


def _moves_before(u: Array, onsets: Array) -> bool:
    """Whether at one dead time the input makes a large move before every onset, beyond what chance would give."""
    moves, onsets = abs(np.diff(u, prepend=u[0])), onsets[onsets >= _LONGEST_DEAD_TIME]
    weakest = moves[onsets - np.arange(_LONGEST_DEAD_TIME)[:, None]].min(1, initial=np.inf).max()
    return bool(_LONGEST_DEAD_TIME * np.mean(moves >= weakest) ** len(onsets) < _CHANCE)


def _errors(x: Array, y: Array, is_fitted: Array) -> Array:
    return y - least_squares(x[:, is_fitted], y[is_fitted]) @ x
