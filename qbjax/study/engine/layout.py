"""How many trials a device takes at once, and how it lays them out."""

from dataclasses import dataclass
from typing import Any

from qbjax.xla.batching import power_of_two_within

MOST_BATCH = 2**20

_CACHED_VALUES = 2**17
_CPU_RECORD_VALUES = 2**26
_CPU_WIDTH = 128
_CPU_BATCH_VALUES = 2**26
_USUAL_MOST_BATCH = 2**15
# Noise, the record, losses and their temporaries, in bytes for each number of a record.
_DEVICE_BYTES_PER_VALUE = 32
# Two batches are in flight on an accelerator, so that it never waits for the host.
_DEVICE_MEMORY_SHARE = 0.35


@dataclass(frozen=True)
class Layout:
    """A batch holds `groups` × `width` trials. The groups run in turn and reuse one set of buffers."""

    groups: int
    width: int
    """Trials simulated side by side."""
    together: int
    """Of those, how many are fitted and bounded side by side."""
    members: int
    """Models of the class that are judged side by side, for the uniform event."""

    @property
    def batch(self) -> int:
        return self.groups * self.width


def choose_layout(
    device: Any, *, values: int, members: int, trials: int, is_stepwise: bool, batch: int | None
) -> Layout:
    """The layout for records of `values` numbers, judged for `members` models each.

    A CPU is fastest on what stays in its cache: one long record at a time, unless it must be simulated
    step by step, which vectorises only across trials. An accelerator takes all that its memory holds.
    """
    widest = batch or min(power_of_two_within(2 * trials - 1), _USUAL_MOST_BATCH)
    if device.platform == "cpu":
        room = _CACHED_VALUES // values
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        room = int(_DEVICE_MEMORY_SHARE * memory) // (_DEVICE_BYTES_PER_VALUE * values)
    models = min(power_of_two_within(room), power_of_two_within(2 * members - 1))
    # Each trial of a uniform study keeps a few numbers for every member.
    together = power_of_two_within(room * values // max(models * values, members))
    if device.platform != "cpu":
        width = min(together, widest)
        return Layout(-(-(batch or width) // width), width, width, models)

    together = min(together, 256, power_of_two_within(batch or 256))
    width = together
    if is_stepwise:
        width = max(1, min(_CPU_WIDTH, widest, _CPU_RECORD_VALUES // values) // together) * together
    usual = max(16 * width if is_stepwise else 1, min(_CPU_BATCH_VALUES // (values * members), _USUAL_MOST_BATCH))
    return Layout(-(-(batch or usual) // width), width, together, models)
