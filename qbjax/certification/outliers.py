"""Values that the plant did not produce or did not feel, such as the −127 of a sensor that fails to answer.

A few ruin a least-squares fit, so the fit leaves out the pairs that hold one. The bound still counts those pairs:
it covers every model that the fit could have chosen, but not a choice of rows that was made by looking at them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qbjax.certification.far_values import is_far
from qbjax.deployment.polynomial import mean_square
from qbjax.models.least_squares import least_squares
from qbjax.records.arx import Orders, Signals, ends_of_forecasts, with_intercept

_MOST_CODES = 8
"""The most repeated far values of one signal that each become an `Outlier` of their own."""
_MOST_NAMED = 10
_SIGNIFICANT = 25
"""The least rise in the sum of squared errors, in mean squared errors, that shows an input to matter."""
_LONGEST_DEAD_TIME = 50
_CHANCE = 0.01
"""The significance level at which an input's moves are taken to cause the output's jumps."""


class Outlier(NamedTuple):
    """A group of far values in one signal, and the rows that hold them."""

    signal: int
    """The index of the signal: 0 for the output, and from 1 for the inputs."""
    code: float | None
    """The value, if it repeats exactly. A signal's other far values go together, with None."""
    rows: np.ndarray


def outliers_in(signals: Signals, times: np.ndarray, orders: Orders, modes: int) -> list[Outlier]:
    """Return the far values, up to the last of `times`, that the dynamics do not account for.

    An impulse in the input is far from the rest too, and so are the response to it and a large disturbance. Those are
    not outliers. Nor is a value that does not repeat if the model has several modes, since it may come from a rare one.
    """
    signals = signals.before(times[-1] + 1)
    groups = [group for signal, values in enumerate(signals.as_list()) for group in _grouped(signal, values)]
    far = [outlier for outlier in groups if outlier.code is not None or modes == 1]
    if not far:
        return []
    # The regressors are centred, and a constant is added, so that no offset passes for an effect.
    x = orders.regressors(signals, times)
    x = with_intercept(x - np.median(x, 1, keepdims=True))
    y = signals.y[times]
    is_clean = ~holds_outlier(far, signals, times, orders)
    if is_clean.sum() <= 2 * len(x):
        return []

    def is_unfelt(outlier: Outlier) -> bool:
        """Whether the plant did not feel these values of an input.

        That is so if the input matters, and fitting these rows as well would wipe out much of its effect.
        """
        lags = orders.indices_of(outlier.signal)
        is_fitted = is_clean | holds_outlier([outlier], signals, times, orders)
        clean, polluted = (_errors(x, y, rows)[is_clean] for rows in (is_clean, is_fitted))
        gain = mean_square(_errors(np.delete(x, lags, 0), y, is_clean)[is_clean]) - mean_square(clean)
        is_significant = gain * is_clean.sum() > _SIGNIFICANT * mean_square(clean)
        return bool(is_significant and mean_square(polluted) - mean_square(clean) > min(gain / 4, mean_square(clean)))

    input_outliers = [outlier for outlier in far if outlier.signal and is_unfelt(outlier)]
    is_usable = ~holds_outlier(input_outliers, signals, times, orders)
    sound_inputs = interpolate_outliers(input_outliers, signals)[1:]

    def is_unexplained(outlier: Outlier) -> bool:
        """Whether no input led to the jumps to these outputs, and even a fit that sees them misses by half a jump."""
        onsets = np.setdiff1d(outlier.rows, outlier.rows + 1)
        if any(_moves_before(u, onsets) for u in sound_inputs):
            return False
        is_jump = is_usable & np.isin(times, onsets)
        errors = _errors(x, y, is_clean | is_jump)[is_jump]
        jumps = (y - signals.y[times - 1])[is_jump]
        return not is_jump.any() or mean_square(errors) > mean_square(jumps) / 4

    def is_a_shock(outlier: Outlier) -> bool:
        """Whether the plant really went there: the next output follows from this value, not from the one before."""
        is_next = is_usable & np.isin(times - 1, outlier.rows) & ~np.isin(times, outlier.rows)
        if not orders.na or not is_next.any():
            return False
        weights = least_squares(x[:, is_clean], y[is_clean])
        before = times[is_next] - 1
        errors = y[is_next] - weights @ x[:, is_next]
        carried_over = weights[0] * (signals.y[before] - signals.y[np.maximum(before - 1, 0)])
        return mean_square(errors) < mean_square(carried_over) / 10

    output_outliers = [group for group in far if not group.signal and is_unexplained(group) and not is_a_shock(group)]
    return output_outliers + input_outliers


def holds_outlier(outliers: list[Outlier], signals: Signals, times: np.ndarray, orders: Orders) -> np.ndarray:
    """Return a mask of the `times` whose pair holds one of these outliers, as its output or as a regressor.

    The previous output always counts, even if the model has no lag of the output.
    """
    if not outliers:
        return np.zeros(len(times), bool)
    is_outlier = np.zeros((1 + len(signals.inputs), len(signals.y)), bool)
    for outlier in outliers:
        is_outlier[outlier.signal, outlier.rows] = True
    lagged = orders._replace(na=max(orders.na, 1)).regressors(Signals(is_outlier[0], is_outlier[1:]), times)
    return is_outlier[0, times] | lagged.any(0)


def times_without(
    outliers: list[Outlier], signals: Signals, times: np.ndarray, orders: Orders, horizon: int
) -> np.ndarray:
    """Return the times whose pairs hold no outlier; or all of them, if that would leave no whole forecast."""
    kept = times[~holds_outlier(outliers, signals, times, orders)]
    return kept if len(ends_of_forecasts(kept, horizon)) else times


def interpolate_outliers(outliers: list[Outlier], signals: Signals) -> list[np.ndarray]:
    """Return the output and each input, with the outliers replaced by linear interpolation."""
    values = signals.as_list()
    rows = np.arange(len(signals.y))
    for signal in {outlier.signal for outlier in outliers}:
        sound = np.delete(rows, np.concatenate([outlier.rows for outlier in outliers if outlier.signal == signal]))
        values[signal] = np.interp(rows, sound, values[signal][sound])
    return values


def describe_outliers(
    outliers: list[Outlier], signals: Signals, columns: Sequence[object], where: Callable[[int], str]
) -> str:
    """Return one sentence that names each outlier and its lines. `where` puts a row's place in words."""

    def describe(outlier: Outlier) -> str:
        rows = outlier.rows[:_MOST_NAMED].tolist()
        values = signals.as_list()[outlier.signal]
        if outlier.code is None:
            places = ", ".join(f"{values[row]:.10g} at {where(row)}" for row in rows)
        else:
            places = f"{outlier.code:.10g} at {', '.join(map(where, rows))}"
        more = len(outlier.rows) - len(rows)
        return f"column {columns[outlier.signal]!r} is {places}" + (f", and in {more:,} more rows" if more else "")

    listed = "; ".join(map(describe, outliers))
    return f"Some values lie far outside the rest, and do not follow the dynamics: {listed}."


def _grouped(signal: int, values: np.ndarray) -> Iterator[Outlier]:
    """Yield the far values of one signal in groups: one for each of the commonest that repeat, one for the rest."""
    rows = np.flatnonzero(is_far(values))
    levels, counts = np.unique(values[rows], return_counts=True)
    codes = [float(levels[index]) for index in np.argsort(-counts, kind="stable")[:_MOST_CODES] if counts[index] > 1]
    yield from (Outlier(signal, code, rows[values[rows] == code]) for code in codes)
    others = rows[~np.isin(values[rows], codes)]
    if len(others):
        yield Outlier(signal, None, others)


def _moves_before(u: np.ndarray, onsets: np.ndarray) -> bool:
    """Whether the input `u` makes a large move one fixed dead time before every onset, more than by chance."""
    moves = abs(np.diff(u, prepend=u[0]))
    onsets = onsets[onsets >= _LONGEST_DEAD_TIME]
    weakest = moves[onsets - np.arange(_LONGEST_DEAD_TIME)[:, None]].min(1, initial=np.inf).max()
    return bool(_LONGEST_DEAD_TIME * np.mean(moves >= weakest) ** len(onsets) < _CHANCE)


def _errors(x: np.ndarray, y: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """Return the residuals at all points of a least-squares fit to those where `is_fitted` holds."""
    return y - least_squares(x[:, is_fitted], y[is_fitted]) @ x
