"""Choosing the pushes that a simulator takes longest to forget, from some hundreds that are each tried once.

A *push* holds one draw of noise for some steps before time 0, to drive a copy of the simulator far off.
"""

from typing import NamedTuple

import numpy as np

from qbjax.study.adapters.noise_sample import RUNS
from qbjax.study.truth.agreement import NEGLIGIBLE, Scaler, features
from qbjax.study.truth.copies import CHUNK, Copies, Starts

_HOLDS = np.array([1, 2, 8, 32, 128, 512, 1024])
"""For how many steps a draw is held: one length for each group of copies but the ordinary one."""
_WINDOW = 128
_FAR = 100


class Pushes(NamedTuple):
    """The chosen pushes, and what trying them showed of the simulator.

    Push i holds the draw with the index draws[i], among those of `Copies`, for holds[i] steps.
    """

    holds: tuple[int, ...]
    draws: tuple[int, ...]
    turns: np.ndarray
    """For each column that winds as an angle does, the size of one turn, and for the others infinity."""
    is_random: bool
    """Whether any noise or any first state changed the pairs at all."""


class _Gaps(NamedTuple):
    """The distances between each pushed copy and its ordinary one. The arrays have the shape (holds, draws, …)."""

    early: np.ndarray
    """The mean distance just after the push, in the feature where it is largest."""
    late: np.ndarray
    """The distance between the two copies' means at the end, in the feature where it is largest."""
    halfway: np.ndarray
    """The mean distance in each column halfway through the run, of shape (holds, draws, columns)."""
    last: np.ndarray
    """The same distance at the end of the run."""
    spread: np.ndarray
    """The spread of each column of the ordinary copies."""
    is_random: np.ndarray
    """Whether a copy's points differ from those of the first ordinary copy.

    This has a row for the ordinary group too.
    """


def slowest_pushes(copies: Copies, regressors: int, steps: int, count: int) -> Pushes:
    """Return the `count` pushes whose effect is largest after so many steps, each with a different draw.

    A push is passed over if it sends a copy to infinity, or only turns it over as a pendulum turns.
    """
    parts = [_gaps(copies, regressors, steps, first) for first in range(0, copies.draw_count, RUNS)]
    gaps = _Gaps(*(np.concatenate(arrays, 1) for arrays in zip(*parts, strict=True)))
    turns = _turns(gaps)
    escapes = ~np.isfinite(gaps.last) | ((gaps.last > 1.5 * gaps.halfway) & (gaps.last > _FAR * gaps.spread))
    is_passed_over = (escapes | (gaps.last > turns / 2)).any(-1)
    scores = np.where(is_passed_over, -1, np.nan_to_num(gaps.late + NEGLIGIBLE * gaps.early))
    draws = np.argsort(-scores.max(0), kind="stable")[:count]
    holds = np.where(scores.max(0) < 0, 0, _HOLDS[scores.argmax(0)])[draws]
    return Pushes(tuple(holds.tolist()), tuple(draws.tolist()), turns, bool(gaps.is_random.any()))


def _gaps(copies: Copies, regressors: int, steps: int, first_draw: int) -> _Gaps:
    """Try `RUNS` draws from `first_draw` on, one in each run and with every hold, and measure their effect."""
    leads, draws = np.broadcast_arrays(np.r_[0, _HOLDS][:, None], first_draw + np.arange(RUNS))
    windows = {}
    for start, chunk in zip(range(0, steps, CHUNK), copies.run(Starts(leads, draws)), strict=False):
        for end in (_WINDOW, steps // 2, steps):
            if start < end <= start + CHUNK:
                windows[end] = chunk.points[end - start - _WINDOW : end - start : 2]
    early, halfway, last = windows.values()
    scaler = Scaler.fit(np.concatenate([halfway, last])[:, 0], regressors)
    early_features, last_features = features(scaler(early)), features(scaler(last))

    def distance(points: np.ndarray) -> np.ndarray:
        return abs(points[:, 1:].astype(float) - points[:, :1]).mean(0)

    return _Gaps(
        early=abs(early_features[:, 1:] - early_features[:, :1]).mean(0).max(-1),
        late=abs((last_features[:, 1:] - last_features[:, :1]).mean(0)).max(-1),
        halfway=distance(halfway),
        last=distance(last),
        spread=np.broadcast_to(scaler.spread[:-1], (len(_HOLDS), RUNS, last.shape[-1])),
        is_random=np.logical_or(*((points != points[:, :1, :1]).any((0, -1)) for points in (early, last))),
    )


def _turns(gaps: _Gaps) -> np.ndarray:
    """Return the size of one turn for each column that winds as an angle does, and infinity for the others.

    A column winds if a small push is forgotten, while a longer one leaves it ever further off, there to stay. Its
    basins are then copies of one another without end, and the user means the one that it starts in.
    """
    stays = (gaps.last > gaps.spread) & (abs(gaps.last - gaps.halfway) < 0.02 * gaps.last)
    shortest, half_as_long, longest = gaps.last[[0, -2, -1]]
    forgets_a_small_push = shortest < NEGLIGIBLE * longest / _HOLDS[-1]
    winds = (stays[-2] & stays[-1] & (longest > 1.4 * half_as_long) & forgets_a_small_push).any(0)
    return np.where(winds, np.where(stays, gaps.last, np.inf).min((0, 1)), np.inf)
