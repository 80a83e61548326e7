"""The columns beside the signals that say when each row was measured, and in which run."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from qbjax.records.clock import clock_columns, is_named_as_time
from qbjax.records.options import NO_TIME, Reading

T = TypeVar("T")
U = TypeVar("U")

_RUN = re.compile(r"(run|trial|experiment|exp|episode|segment|batch|test|sweep)[ _.-]*(id|no|nr|number|name|#)?", re.I)
_CHANNEL_NUMBER = re.compile(r"[ _.]*\d+")


class SideColumns(NamedTuple, Generic[T]):
    clocks: list[T]
    """The columns that may hold the time."""
    channel_times: list[T]
    """Where each channel has a time column of its own, that of each signal; otherwise empty."""
    run_labels: list[T]

    def map(self, function: Callable[[T], U]) -> "SideColumns[U]":
        return SideColumns(*([function(column) for column in columns] for columns in self))


def side_columns(names: Sequence[str], count: int, signals: Sequence[int], reading: Reading) -> SideColumns[int]:
    """Their places among `count` columns, of which the first have these names."""
    if reading.time == NO_TIME:
        return SideColumns([], [], [])
    channel_times = _times_by_name(names, signals) or _times_by_place(names, signals)
    clocks = channel_times[:1] if channel_times and reading.time is None else []
    run_labels = [place for place, name in enumerate(names) if _RUN.fullmatch(name) and place not in signals]
    return SideColumns(clocks or clock_columns(names, count, signals, reading), channel_times, run_labels)


def _times_by_name(names: Sequence[str], signals: Sequence[int]) -> list[int]:
    """A signal's time may carry its name, or lie in its group or struct.

    >>> _times_by_name(["time_u", "u", "y time", "y"], [3, 1]), _times_by_name(["/a/t", "/a/u", "b.t", "b.y"], [3, 1])
    ([2, 0], [2, 0])
    """

    def time_of(signal: int) -> int | None:
        own = names[signal] if signal < len(names) else ""
        group = re.sub(r"[^./]*$", "", own)
        for place, name in enumerate(names):
            rests = [name.removeprefix(group)] if group and name.startswith(group) else []
            rests += [re.sub(rf"^{re.escape(own)}[ _.]|[ _.]{re.escape(own)}$", "", name)] if own else []
            if place not in signals and any(rest != name and is_named_as_time(rest) for rest in rests):
                return place
        return None

    places = [place for place in map(time_of, signals) if place is not None]
    return places if len(places) == len(signals) else []


def _times_by_place(names: Sequence[str], signals: Sequence[int]) -> list[int]:
    """Time columns that differ only by a number each serve the channels to their right.

    >>> _times_by_place(["t1", "u", "t2", "y", "z"], [4, 1]), _times_by_place(["time_ms", "u", "time_s", "y"], [3, 1])
    ([2, 0], [])
    """
    times = [place for place, name in enumerate(names) if is_named_as_time(_CHANNEL_NUMBER.sub("", name))]
    if len(times) < 2 or len({_CHANNEL_NUMBER.sub("", names[place]) for place in times}) > 1:
        return []
    if min(signals) < times[0] or set(signals) & set(times):
        return []
    return [max(time for time in times if time < signal) for signal in signals]
