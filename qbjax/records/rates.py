"""Checks that channels were sampled together, since only then may they be paired row by row."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from qbjax.errors import InputError

_REMEDY = "so their rows cannot be paired; resample them to one time axis"


class Timing(NamedTuple):
    """The time of a channel's first sample and its sampling step, as a file's header states them."""

    start: float
    step: float


def require_one_timing(timings: Mapping[str, Timing]) -> None:
    """Raise unless the named channels have the same step and start.

    Starts may differ by less than a step, since one converter often serves the channels in turn.
    """
    for (name, timing), (other_name, other) in combinations(timings.items(), 2):
        channels = f"channels {name!r} and {other_name!r}"
        if not math.isclose(timing.step, other.step, rel_tol=1e-6):
            raise InputError(
                f"{channels} have different rates, with steps of {timing.step:g} and {other.step:g}, {_REMEDY}"
            )
        if abs(timing.start - other.start) >= timing.step > 0:
            raise InputError(f"{channels} start {abs(timing.start - other.start):g} apart, {_REMEDY}")


def require_same_times(names: Sequence[str], times: Sequence[np.ndarray]) -> None:
    """Raise unless channels that each have a column of `times` agree to within a step, in every row."""
    for name, channel_times in zip(names[1:], times[1:], strict=False):
        steps = abs(np.diff(times[0]))
        step = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
        is_apart = abs(channel_times - times[0]) > 0.999 * step
        if is_apart.any():
            row = int(is_apart.argmax())
            raise InputError(
                f"channels {names[0]!r} and {name!r} have different rates or starts: in data row {row} from 0 their "
                f"times are {times[0][row]:.10g} and {channel_times[row]:.10g}, {_REMEDY}"
            )
