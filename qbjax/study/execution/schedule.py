"""Cutting the missing trials into batches, and stopping on time."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from qbjax.errors import InputError, number

_PACED_SECONDS = 2
_MOST_GROWTH = 4


class Batch(NamedTuple):
    condition: int
    bounds: tuple[str, ...]
    trials: range


class Sizes(NamedTuple):
    most: int
    """Trials in a batch."""
    fewest: int
    """That use a slot well."""


class Clock:
    """A time limit. Under one, batches start small and grow to about two seconds, so that little is overrun."""

    def __init__(self, limit: Any) -> None:
        self.limit = None if limit is None else _seconds(limit)
        self._began = time.monotonic()
        self._sent: dict[Batch, float] = {}
        self._affordable: dict[tuple[int, tuple[str, ...]], float] = {}
        self.has_run_out = False

    def paced(self, batch: Batch, fewest: int) -> Iterator[Batch]:
        """Its trials, in pieces, while time remains. One piece is always run, so every run gets further."""
        if self.limit is None:
            yield batch
            return
        rest = batch.trials
        while rest:
            if (self._sent or self._affordable) and time.monotonic() - self._began >= self.limit:
                self.has_run_out = True
                return
            size = max(1, int(self._affordable.get(batch[:2], 0) / fewest)) * fewest
            piece, rest = batch._replace(trials=rest[:size]), rest[size:]
            self._sent[piece] = time.monotonic()
            yield piece

    def finished(self, batch: Batch) -> None:
        if batch in self._sent:
            taken = max(time.monotonic() - self._sent.pop(batch), _PACED_SECONDS / _MOST_GROWTH)
            self._affordable[batch[:2]] = len(batch.trials) * _PACED_SECONDS / taken


def batches(missing: list[Batch], sizes_of: Callable[[Batch], Sizes], slots: int, clock: Clock) -> Iterator[Batch]:
    """Batches of equal size, as many as fill the slots evenly, so that no core idles at the end."""
    for _, group in groupby(missing, lambda gap: gap[:2]):
        gaps = list(group)
        (most, fewest), total = sizes_of(gaps[0]), sum(len(gap.trials) for gap in gaps)
        rounds = -(-total // (most * slots))
        size = min(most, -(-total // (rounds * slots * fewest)) * fewest)
        for gap in gaps:
            for start in range(0, len(gap.trials), size):
                yield from clock.paced(gap._replace(trials=gap.trials[start : start + size]), fewest)
                if clock.has_run_out:
                    return


def _seconds(limit: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(limit, str) and limit.strip().replace(".", "", 1).isdecimal():
            return number("max_time", float(limit), above=0)
        is_spelt = isinstance(limit, timedelta) or (isinstance(limit, str) and limit[-1:].isalpha())
        return number("max_time", pd.Timedelta(limit).total_seconds() if is_spelt else limit, above=0)
    raise InputError(f"max_time is {limit!r}; give a time such as 2h, 1h30m or 45s, or a number of seconds")
