"""Cuts the missing trials into batches, and stops at the time limit."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from qbjax.errors import InputError, number
from qbjax.study.trial.row import BatchResult

_LEEWAY = 1.5
"""The batch size is planned again only when the largest size allowed has changed by this factor."""


class Batch(NamedTuple):
    """Some consecutive trials to run, with the index of their condition and the names of the bounds to evaluate."""

    condition: int
    bounds: tuple[str, ...]
    trials: range
    is_audited: bool = True
    siblings: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """Further conditions, each with its bounds, for which the same trials are run on the same records."""

    @property
    def series(self) -> tuple[tuple[int, tuple[str, ...]], ...]:
        """Each condition of the batch, with its bounds."""
        return (self.condition, self.bounds), *self.siblings


class Sizes(NamedTuple):
    """The limits on the number of trials in a batch."""

    most: int
    """The most trials in a batch."""
    fewest: int
    """The fewest trials that use a slot (a thread that runs batches) well. Sizes are planned in multiples of it."""


@dataclass
class Pace:
    """How many trials fit in a batch's time, as learnt from the finished batches of one kind."""

    seconds: float = 2.0
    """The time that a batch should take.

    A program that simulates step by step allocates its buffers anew for each batch, so less would slow it.
    """
    affordable: int = 0
    """How many trials can run in that time."""
    fewest: int = 1

    def learn(self, trials: int, measured: BatchResult) -> None:
        """Update the pace from a finished batch of this many trials."""
        affordable = int(trials * self.seconds / max(measured.seconds, 1e-4))
        # A short batch is mostly overhead, so it is no reason for shorter ones.
        self.affordable = max(affordable, self.affordable * (measured.seconds < self.seconds))
        self.fewest = measured.fewest

    def within(self, sizes: Sizes) -> Sizes:
        """Return `sizes` with its maximum cut to what is affordable, in whole multiples of the fewest."""
        fewest = max(sizes.fewest, self.fewest)
        return Sizes(min(sizes.most, max(1, self.affordable // fewest) * fewest), fewest)


class RunningSeconds(float):
    """A time limit that is not used up while the process waits for a core, as it does on a busy machine."""


class Clock:
    """Hands out batches until the time `limit`, if there is one.

    Batches start small and grow to their `Pace`, so that a time limit or Ctrl-C loses little.
    """

    def __init__(self, limit: Any) -> None:
        self.limit = limit if limit is None or isinstance(limit, RunningSeconds) else _seconds(limit)
        self._began, self._began_on_cpu = time.monotonic(), time.process_time()
        self._has_begun = self.has_run_out = False

    def elapsed(self) -> float:
        """Return the seconds so far. Toward `RunningSeconds`, they are at most those that the CPU has spent."""
        seconds = time.monotonic() - self._began
        return (
            min(seconds, time.process_time() - self._began_on_cpu)
            if isinstance(self.limit, RunningSeconds)
            else seconds
        )

    def is_over(self) -> bool:
        """Whether the time limit has passed."""
        return self.limit is not None and self.elapsed() >= self.limit

    def batches(
        self, missing: list[Batch], sizes_of: Callable[[Batch], Sizes], pace_of: Callable[[Batch], Pace], slots: int
    ) -> Iterator[Batch]:
        """Cut the `missing` runs of trials into batches, and yield them as they are asked for.

        The batches are of equal size, and as many as fill the `slots` evenly, so that no core idles at the end.

        They stop at the time limit, and `has_run_out` is then set. The first is always yielded, so every run gets
        further.
        """
        for _, group in groupby(missing, lambda gap: gap.series):
            gaps = list(group)
            sizes, pace, left = sizes_of(gaps[0]), pace_of(gaps[0]), sum(len(gap.trials) for gap in gaps)
            size = planned_for = 0
            for gap in gaps:
                rest = gap.trials
                while rest:
                    if self._has_begun and self.is_over():
                        self.has_run_out = True
                        return
                    most, fewest = pace.within(sizes)
                    if not planned_for / _LEEWAY < most < planned_for * _LEEWAY:
                        rounds = -(-left // (most * slots))
                        size, planned_for = min(most, -(-left // (rounds * slots * fewest)) * fewest), most
                    piece, rest, self._has_begun = rest[:size], rest[size:], True
                    left -= len(piece)
                    yield gap._replace(trials=piece)


def _seconds(limit: Any) -> float:
    """Convert a `max_time` to seconds. It may be a number, a `timedelta`, or a string such as "90" or "1h30m"."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(limit, str) and limit.strip().replace(".", "", 1).isdecimal():
            return number("max_time", float(limit), above=0)
        is_spelt = isinstance(limit, timedelta) or (isinstance(limit, str) and limit[-1:].isalpha())
        return number("max_time", pd.Timedelta(limit).total_seconds() if is_spelt else limit, above=0)
    raise InputError(f"max_time is {limit!r}; give a time such as 2h, 1h30m or 45s, or a number of seconds")
