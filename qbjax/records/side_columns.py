"""The columns beside the signals that say when each row was measured, and in which run."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from qbjax.records.options import NO_TIME, ReadOptions
from qbjax.records.time_column import find_time_candidates, is_named_as_time

T = TypeVar("T")
U = TypeVar("U")

_RUN = re.compile(r"(run|trial|experiment|exp|episode|segment|batch|test|sweep)[ _.-]*(id|no|nr|number|name|#)?", re.I)
_CHANNEL_NUMBER = re.compile(r"[ _.]*\d+")


class SideColumns(NamedTuple, Generic[T]):
    """The columns that give the rows' times and runs, either as indices or as their contents."""

    time_candidates: list[T]
    """The columns that may hold the time."""
    channel_times: list[T]
    """The time column of each signal, if each channel has its own; otherwise empty."""
    run_labels: list[T]
    """The columns, such as `run` or `trial`, in which a change starts another experiment."""

    def map(self, function: Callable[[T], U]) -> "SideColumns[U]":
        return SideColumns(*([function(column) for column in columns] for columns in self))


def side_columns(names: Sequence[str], count: int, signals: Sequence[int], reading: ReadOptions) -> SideColumns[int]:
    """Return the indices of the side columns among `count` columns, of which the first have these names."""
    if reading.time == NO_TIME:
        return SideColumns([], [], [])
    channel_times = _times_by_name(names, signals) or _times_by_place(names, signals)
    time_candidates = channel_times[:1] if channel_times and reading.time is None else []
    run_labels = [index for index, name in enumerate(names) if _RUN.fullmatch(name) and index not in signals]
    return SideColumns(
        time_candidates or find_time_candidates(names, count, signals, reading), channel_times, run_labels
    )


def _times_by_name(names: Sequence[str], signals: Sequence[int]) -> list[int]:
    """Return the index of each signal's own time column, or [] unless every signal has one.

    Such a column carries the signal's name, or lies in its group or struct.

    >>> _times_by_name(["time_u", "u", "y time", "y"], [3, 1]), _times_by_name(["/a/t", "/a/u", "b.t", "b.y"], [3, 1])
    ([2, 0], [2, 0])
    """

    def time_of(signal: int) -> int | None:
        signal_name = names[signal] if signal < len(names) else ""
        group = re.sub(r"[^./]*$", "", signal_name)
        for index, name in enumerate(names):
            rests = [name.removeprefix(group)] if group and name.startswith(group) else []
            if signal_name:
                rests.append(re.sub(rf"^{re.escape(signal_name)}[ _.]|[ _.]{re.escape(signal_name)}$", "", name))
            if index not in signals and any(rest != name and is_named_as_time(rest) for rest in rests):
                return index
        return None

    indices = [index for index in map(time_of, signals) if index is not None]
    return indices if len(indices) == len(signals) else []


def _times_by_place(names: Sequence[str], signals: Sequence[int]) -> list[int]:
    """Return the index of each signal's time column by position, or [] if the table is not laid out so.

    Time columns whose names differ only by a number each serve the channels to their right.

    >>> _times_by_place(["t1", "u", "t2", "y", "z"], [4, 1]), _times_by_place(["time_ms", "u", "time_s", "y"], [3, 1])
    ([2, 0], [])
    """
    times = [index for index, name in enumerate(names) if is_named_as_time(_CHANNEL_NUMBER.sub("", name))]
    if len(times) < 2 or len({_CHANNEL_NUMBER.sub("", names[index]) for index in times}) > 1:
        return []
    if min(signals) < times[0] or set(signals) & set(times):
        return []
    return [max(time for time in times if time < signal) for signal in signals]
