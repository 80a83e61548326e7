"""Whether a simulator that is a class reaches one stationary law, and how soon.

Groups of copies meet the same noise from time 0. One is ordinary. Two have run for a while already, and so differ
from it if the law changes with time. The others start far off: one in rare states that long chains have
visited, and the rest where pushes took them. Time is cut into windows that double in length, and a group is *settled*
in a window where neither its law nor its single copies differ from the ordinary ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qbjax.study.adapters.noise_sample import RUNS
from qbjax.study.record import Record
from qbjax.study.truth import problems
from qbjax.study.truth.agreement import Scaler, differences_persist, features, means_differ, period_of, tested_columns
from qbjax.study.truth.copies import CHUNK, FRESH, GROUPS, RARE, Copies, Starts
from qbjax.study.truth.problems import Diagnosis, Problem
from qbjax.study.truth.pushes import Pushes, slowest_pushes

MOST_STEPS = 2**21

_LEADS = (1, 1021)
"""How many steps the two groups that have run already take before time 0. No period over 1 divides both."""
_AHEAD, _FAR = slice(len(_LEADS)), slice(len(_LEADS), None)
"""The groups that have run already, and those that start far off, among all the groups but the ordinary one."""
_PATIENCE = 2**15
"""From this many steps on, the test goes on only while the groups draw closer."""
_TIMES_IN_A_WINDOW = 256
_FAR_TIMES = 8
_ESCAPED = 1e6


def diagnose_from_far_starts(copies: Copies, d: int, most_steps: int = MOST_STEPS) -> Diagnosis:
    """Measure how a simulator forgets its start, by running copies from far starts beside ordinary ones.

    `d` is the number of regressors. The copies run for up to `most_steps`, which is a power of two.
    """
    regressors = len(tested_columns(np.zeros(d), is_output=False))

    def pushes_after(steps: int) -> Pushes:
        return slowest_pushes(copies, regressors, steps, GROUPS - 2 - len(_LEADS))

    with np.errstate(all="ignore"):  # a copy that overflows is left out
        pushes = pushes_after(CHUNK)
        test = _FarStartTest(copies, regressors, pushes, most_steps).run()
        if test.settled_at > CHUNK:
            # A slow mode may have hidden a slower one, or kept a winding angle from showing what it is.
            later = pushes_after(min(test.settled_at, _PATIENCE))
            if (later.holds, later.draws) != (pushes.holds, pushes.draws):
                second_test = _FarStartTest(copies, regressors, later, most_steps).run()
                has_angle = np.isfinite(later.turns).any()
                if has_angle or second_test.settled_at >= test.settled_at:
                    test = second_test
        diagnosis = test.diagnosis(d, copies.setup.y_shape)
    if not pushes.is_random and test.varies_in_time:
        return replace(diagnosis, problem=problems.SAME_RECORD)
    return diagnosis


@dataclass
class _Window:
    """The comparison of each group of copies with the ordinary one, over a window of time that ends at `end`."""

    end: int
    laws_differ: np.ndarray
    """Whether the group's law differs, for each group but the ordinary: of shape (groups − 1,)."""
    are_unsettled: np.ndarray
    """Whether its law differs or some of its copies keep a lasting difference, of the same shape."""
    distances: np.ndarray
    """The mean distance from the ordinary copies in each column of `Scaler`, of shape (groups − 1, columns + 1)."""
    spread: np.ndarray
    """The spread of the ordinary copies in each of those columns."""
    lost: int
    """How many ordinary copies are not finite."""
    points: np.ndarray
    """A few points of every copy, of shape (`_FAR_TIMES`, groups, runs, columns)."""


@dataclass
class _FarStartTest:
    """One run of all the groups from one choice of pushes, with its comparison in each window so far.

    `varies_in_time` says whether the points of any ordinary copy changed during the first chunk.
    """

    copies: Copies
    regressors: int
    pushes: Pushes
    most_steps: int
    windows: list[_Window] = field(default_factory=list)
    varies_in_time: bool = False
    _latest_points: np.ndarray = field(init=False)

    def run(self) -> "_FarStartTest":
        """Compare window after window, and return self.

        It stops once all groups have stayed settled for three times as long as settling took, or there is no hope of
        it.
        """
        for end, points in self._windows():
            self.windows.append(self._compare(end, points))
            if end >= 2 * CHUNK and (end >= 4 * self.settled_at or self._is_hopeless):
                break
        return self

    @property
    def settled_at(self) -> int:
        """The end of the last window in which any group was unsettled, or 0 if there was none."""
        return max((window.end for window in self.windows if window.are_unsettled.any()), default=0)

    def diagnosis(self, d: int, y_shape: tuple[int, ...]) -> Diagnosis:
        """Return the burn-in, the memory and any problem that the windows show."""
        last = self.windows[-1]
        transient = max((window.end for window in self.windows if window.laws_differ[_AHEAD].any()), default=0)
        memory = max(1, self.settled_at / 4)
        burn_in = 2 * self.settled_at
        if last.are_unsettled.any():
            # Runs that each keep a trait of their own, such as a mass drawn by `initial`, are stationary all the same.
            others = (w.end for w in self.windows if (w.are_unsettled & ~last.are_unsettled).any())
            memory = math.inf
            burn_in = max(2 * max(others, default=0), min(64 * transient, last.end))
        window = next(window for window in self.windows if 2 * window.end >= self.settled_at)
        far_points = _as_record(window.points, d, y_shape) if memory > 1 else None
        return Diagnosis(burn_in, transient, memory, far_points, self._problem())

    def _problem(self) -> Problem | None:
        """Return why the last window shows no single stationary law, or None if it shows no such problem."""
        last = self.windows[-1]
        if 2 * last.lost > RUNS:
            return problems.not_finite(last.lost, RUNS)
        if not last.are_unsettled.any():
            return None
        if (last.spread > 1.5 * self.windows[-3].spread)[:-1].any() and not last.laws_differ[_AHEAD].any():
            return problems.grows(last.end)
        if last.laws_differ[_AHEAD].any():
            ordinary = self._latest_points[:, 0].swapaxes(0, 1)
            return problems.drifts(last.end, period_of(features(Scaler.fit(ordinary, self.regressors)(ordinary))))
        rare_differ, *pushed_differ = last.laws_differ[_FAR]
        if rare_differ and not any(pushed_differ):  # the chains that found the rare states have merely run for longer
            return problems.drifts(last.end, None)
        return problems.out_of_reach(last.end) if last.are_unsettled[_FAR].any() else None

    @property
    def _is_hopeless(self) -> bool:
        """Whether to give up: most ordinary copies are not finite, or the gaps barely shrink past `_PATIENCE`."""
        before, last = self.windows[-2:]
        if 2 * last.lost > RUNS:
            return True
        earlier, later = ((w.distances[last.are_unsettled] / last.spread).sum() for w in (before, last))
        return last.end >= _PATIENCE and bool(last.are_unsettled.any()) and not later < 0.95 * earlier

    def _windows(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the end of each window, and the points at some of its times, of shape (times, groups, runs, columns).

        It stops early if the copies have merged and are settled, since they can then never differ again.
        """
        leads = np.array([0, *_LEADS, 0, *self.pushes.holds])
        draws = np.array([*[FRESH] * (1 + len(_LEADS)), RARE, *self.pushes.draws])
        chunks = self.copies.run(Starts(*(np.repeat(per_group[:, None], RUNS, 1) for per_group in (leads, draws))))
        start, end, taken = 0, 1, []
        for first, chunk in zip(range(0, self.most_steps, CHUNK), chunks, strict=False):
            self._latest_points = chunk.points
            if first == 0:
                self.varies_in_time = bool((chunk.points[:, 0] != chunk.points[0, 0]).any())
            while start < first + CHUNK:
                # An odd stride, so that the times meet every phase of a short period.
                times = np.arange(start, end, (end - start) // _TIMES_IN_A_WINDOW | 1) - first
                taken.append(chunk.points[times[(times >= 0) & (times < CHUNK)]])
                if end > first + CHUNK:
                    break
                yield end, np.concatenate(taken)
                if chunk.have_merged and end == first + CHUNK and not self.windows[-1].are_unsettled.any():
                    return
                start, end, taken = end, 2 * end, []

    def _compare(self, end: int, points: np.ndarray) -> _Window:
        """Compare each group with the ordinary one, on a window's `points`, of shape (times, groups, runs, columns).

        A copy is left out if it is not finite. So is a far one that has escaped towards infinity, or whose angle is
        half a turn or more from the ordinary copy's.
        """
        ordinary = points[:, 0]
        if end <= _TIMES_IN_A_WINDOW:  # too few points to fit a scale to
            ordinary = self._latest_points[:_TIMES_IN_A_WINDOW, 0]
        widest = np.max([window.spread for window in self.windows], 0) if self.windows else 0.0
        scaler = Scaler.fit(ordinary, self.regressors, widest)
        scaled = np.moveaxis(scaler(points), 0, 2)  # (groups, runs, times, columns)
        gaps = abs(scaled[1:] - scaled[0]).mean(2)
        is_counted = np.isfinite(gaps).all(-1)
        gaps = np.nan_to_num(gaps, posinf=0) * scaler.spread
        is_counted[_FAR] &= (gaps[_FAR, :, :-1] < self.pushes.turns / 2).all(-1)
        is_counted[_FAR] &= (gaps[_FAR] < _ESCAPED * np.maximum(scaler.spread, scaler.spread.max())).all(-1)

        laws_differ, lasting = np.zeros((2, GROUPS - 1), bool)
        usual = features(scaled[0])
        for group in np.flatnonzero(gaps.any((1, 2))):
            differences = np.where(is_counted[group, :, None, None], features(scaled[group + 1]) - usual, 0)
            laws_differ[group], lasting[group] = means_differ(differences), differences_persist(differences)
        kept_points = points[np.linspace(0, len(points) - 1, _FAR_TIMES).astype(int)]
        kept_points[:, 1:] = np.where(is_counted[..., None], kept_points[:, 1:], kept_points[:, :1])
        lost = int((~np.isfinite(points[-1, 0]).all(-1)).sum())
        distances = (gaps * is_counted[..., None]).mean(1)
        return _Window(end, laws_differ, laws_differ | lasting, distances, scaler.spread, lost, kept_points)


def _as_record(points: np.ndarray, d: int, y_shape: tuple[int, ...]) -> Record | None:
    """Return points of shape (…, columns) as a `Record`, with a finite point in place of each that is not finite.

    Returns None if only some of the columns were tested, or if no point is finite.
    """
    rows = points.reshape(-1, points.shape[-1])
    is_finite = np.all(np.isfinite(rows), axis=1)
    if rows.shape[1] != d + math.prod(y_shape) or not is_finite.any():
        return None
    rows = np.where(is_finite[:, None], rows, rows[is_finite.argmax()])
    return Record(rows[:, :d].T, rows[:, d:].T.reshape(*y_shape, -1))
