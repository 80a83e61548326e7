"""The time-averaged risk: a model's risk at each time, averaged over the times that a bound uses.

It is the target for a system that is not stationary. Its reference sample is picked from whole records, at those times.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from qbjax.arrays import Array
from qbjax.random import Stream, stream_generator
from qbjax.study.record import Record
from qbjax.study.targets import STRETCHES, ModelTarget, TargetContext
from qbjax.study.targets.stationary import SampledRisks

_MOST_STEPS_FOR_A_POINT = 256
"""Limits the records of a stretch, so that about this many steps at most are simulated for each point asked for."""


@dataclass(frozen=True)
class TimeAveragedRisk(ModelTarget):
    """A model's expected loss, averaged over these `times` of a record of n pairs."""

    times: range = range(0)
    n: int = 0
    """The length of the record, on which the pace of drift of a simulator that is a function may depend."""
    note = "`{bound}` is judged against the time-averaged risk, over the times that it uses."

    def over(self, times: range, n: int) -> "TimeAveragedRisk":
        return replace(self, times=times, n=n)

    def estimator(self, context: TargetContext) -> SampledRisks:
        return _AveragedRisks(context, self)


TARGET = TimeAveragedRisk()


class _AveragedRisks(SampledRisks):
    """Estimates the time-averaged risk from a reference sample whose stretches are picked from whole records.

    A stretch takes evenly spread times from one record. If the bound's times are too few to fill a stretch, it takes
    all of them from each of several records.
    """

    @property
    def _length(self) -> int:
        return self._records_per_stretch * self._points_per_record

    def _stretches(self, index: int) -> Record:
        first, count = index * STRETCHES * self._records_per_stretch, STRETCHES * self._records_per_stretch
        records = self.context.whole_records(range(first, first + count), cast(TimeAveragedRisk, self.target).n)
        picked = [self._picked(record, number) for number, record in enumerate(records, first)]
        x, y = (
            np.stack(parts).reshape(STRETCHES, self._records_per_stretch, *parts[0].shape)
            for parts in zip(*picked, strict=True)
        )
        x, y = (np.moveaxis(part, 1, -2).reshape(STRETCHES, *part.shape[2:-1], -1) for part in (x, y))
        return Record(x, y)

    def _picked(self, record: Record, number: int) -> tuple[Array, Array]:
        """Return x and y of record `number` at evenly spread times among the bound's.

        They start from a random offset, so that each time is as likely to be picked as any other.
        """
        offset = stream_generator(0, Stream.REFERENCE, number).integers(len(self._times))
        positions = (offset + len(self._times) * np.arange(self._points_per_record)) // self._points_per_record
        times = self._times.start + self._times.step * positions
        return record.x[..., times], record.y[..., times]

    @property
    def _times(self) -> range:
        return cast(TimeAveragedRisk, self.target).times

    @property
    def _points_per_record(self) -> int:
        """The number of points that are picked from each record."""
        return min(len(self._times), super()._length)

    @property
    def _records_per_stretch(self) -> int:
        """The number of records that make up one stretch."""
        affordable = _MOST_STEPS_FOR_A_POINT * super()._length // self._times.stop
        return max(1, min(super()._length // self._points_per_record, affordable))
