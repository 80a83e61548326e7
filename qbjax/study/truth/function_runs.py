"""Whether a simulator that is a function is random, and how much of its start must be dropped.

A function hides its state and its noise, so it cannot be started far off. Instead the early pairs of many runs are
compared with their later ones, in ever longer runs, until both its transient and its memory are short beside a run.
"""

import math
from dataclasses import replace

import numpy as np

from qbjax.errors import InputError
from qbjax.interfaces import DEFAULT_BURN_IN
from qbjax.random import Stream
from qbjax.study.adapters.function import COLUMNS_VARY, FunctionSystem
from qbjax.study.adapters.noise_sample import RUNS
from qbjax.study.truth import problems
from qbjax.study.truth.agreement import Scaler, features, means_differ, period_of, tested_columns
from qbjax.study.truth.problems import Diagnosis, Problem

_LAGS = (61, 2039, 32_749, 131_071)
"""The steps between an early pair and the later one that it is compared with. A run is twice as long.

They are prime, so hardly any period divides one.
"""
_TIMES_IN_A_WINDOW, _TAIL = 64, 512
_CORRELATED = 0.35
_SLOW = 64
"""With a longer memory than this, a start that is a little off would go unseen and still matter."""
_RANDOMNESS_STEPS = 1000


def randomness_problem(system: FunctionSystem) -> Problem | None:
    """Return a problem if the function has randomness outside `rng`, or gives one record whatever `rng` is."""

    def pairs(index: int) -> np.ndarray:
        record = system.record(0, Stream.DIAGNOSIS, index, _RANDOMNESS_STEPS, float)
        return np.vstack([record.x, record.y])

    first = pairs(0)
    if not np.array_equal(first, pairs(0), equal_nan=True):
        detail = "the same rng gave two different records, so some randomness ignores it; draw everything from rng"
        return problems.not_random(detail)
    # Records in which nothing happens may be alike by chance.
    if (first != first[:, :1]).any() and all(np.array_equal(first, pairs(index)) for index in range(1, RUNS)):
        return problems.not_random(
            "every trial gives the same record, so the function ignores rng or seeds itself; draw everything from rng"
        )
    return None


def diagnose_function(system: FunctionSystem) -> Diagnosis:
    """Measure the function's burn-in and memory, on longer and longer runs until the result is final."""
    result = Diagnosis()
    for lag in _LAGS:
        try:
            with np.errstate(all="ignore"):  # a run that overflows is left out
                result, is_final = _diagnose_at_lag(system, lag)
        except InputError:
            if lag == _LAGS[0]:
                raise
            break  # it cannot give so long a record
        if is_final:
            break
    return result


def _diagnose_at_lag(system: FunctionSystem, lag: int) -> tuple[Diagnosis, bool]:
    """Return what runs of 2 · `lag` steps show, and whether that is final, so that no longer runs are needed.

    The transient is the end of the last early window whose law differs from that `lag` steps later. The memory is twice
    the longest shift at which late points are still correlated.
    """
    ends = [min(2**power, lag) for power in range(lag.bit_length() + 1)]
    windows = [np.arange(a, b, (b - a) // _TIMES_IN_A_WINDOW | 1) for a, b in zip([0, *ends], ends, strict=False)]
    shifts = np.array([0, *ends[:-2]])
    bases = lag + np.linspace(0, lag // 2, _TIMES_IN_A_WINDOW).astype(int)
    tail = np.arange(max(lag, 2 * lag - _TAIL), 2 * lag)
    times = np.unique(np.concatenate([*windows, *(w + lag for w in windows), (bases + shifts[:, None]).ravel(), tail]))
    points, regressors = _points(system, 2 * lag, times)

    is_finite = np.isfinite(points).all((1, 2))
    if 2 * is_finite.sum() < RUNS:
        return Diagnosis(problem=problems.not_finite(RUNS - int(is_finite.sum()), RUNS)), True
    points = points[is_finite]
    scaler = Scaler.fit(points[:, times >= lag], regressors)
    values = features(scaler(points))

    def at(wanted: np.ndarray) -> np.ndarray:
        return values[:, np.searchsorted(times, wanted)]

    differing = [end for end, window in zip(ends, windows, strict=True) if means_differ(at(window) - at(window + lag))]
    transient = max(differing, default=int(_has_fixed_start(points)))
    memory = max((2 * shift for shift in shifts[1:] if _are_correlated(at(bases), at(bases + shift))), default=1)
    settled = Diagnosis(0, transient, memory)
    if transient or memory > _SLOW:
        settled = replace(settled, burn_in=max(DEFAULT_BURN_IN, 4 * transient, 8 * memory))
    if 4 * transient <= lag and 2 * memory <= lag:
        return settled, True

    problem = None  # with no sign of a start, runs that each keep a trait of their own are stationary all the same
    if 4 * transient > lag:
        problem = problems.drifts(lag, period_of(at(tail)))
    elif transient:
        has_grown = (
            scaler.spread > 1.5 * Scaler.fit(points[:, (times >= lag / 4) & (times < lag / 2)], regressors).spread
        )
        problem = problems.grows(2 * lag) if has_grown.any() else problems.out_of_reach(lag)
    return Diagnosis(0, transient, math.inf, problem=problem), False


def _points(system: FunctionSystem, steps: int, times: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each run's points at these times, of shape (runs, times, columns), and the number of regressors."""
    runs = []
    for index in range(RUNS):
        record = system.record(0, Stream.DIAGNOSIS, index, steps, float)
        x, y = (
            tested_columns(record.x.T, is_output=False),
            tested_columns(record.y.T.reshape(steps, -1), is_output=True),
        )
        runs.append(np.hstack([x[times], y[times]]))
    if len({run.shape for run in runs}) > 1:
        raise InputError(COLUMNS_VARY)
    return np.stack(runs), x.shape[1]


def _has_fixed_start(points: np.ndarray) -> bool:
    """Whether some column is the same in every run at first, and not at the end.

    This detects a start that is not stationary even where the means hardly move.
    """
    first, last = points[:, 0], points[:, -1]
    unlike_the_first = (last != first[0]).sum(0)
    return bool(((first == first[0]).all(0) & (unlike_the_first >= RUNS / 8)).any())


def _are_correlated(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether earlier and later points are correlated in any feature. The shapes are (runs, times, features)."""
    earlier, later = earlier - earlier.mean(0), later - later.mean(0)
    variances = (earlier**2 + later**2).mean((0, 1)) / 2
    return bool((((earlier * later).mean((0, 1)) > _CORRELATED * variances) & (variances > 1e-6)).any())
