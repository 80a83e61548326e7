"""Chooses how many trials a device takes in a batch, and how many of them run side by side."""

from collections.abc import Callable
from dataclasses import dataclass

from qbjax._xla.batching import power_of_two_within
from qbjax._xla.memory import is_out_of_memory

MOST_BATCH = 2**20

_CACHED_VALUES = 2**17
"""How many numbers of records a CPU fits and bounds at once, so that they stay in its cache."""
_CPU_RECORD_VALUES = 2**26
"""The most numbers in the records that a CPU simulates side by side, step by step."""
_CPU_WIDTH = 128
"""The most trials that a CPU simulates side by side, unless more than that fit its cache."""
_CPU_SHORT_WIDTH = 256
"""The most that it takes side by side if they do."""
_NARROW_WIDTH = 32
_CPU_BATCH_VALUES = 2**29
"""The usual work of a CPU's batch: the numbers in its records, times the models judged on each."""
_USUAL_MOST_BATCH = 2**15
_ACCELERATOR_BATCH = 2**17
"""The most trials in an accelerator's batch, which runs group after group. Any batch costs the host milliseconds."""
_FIRST_GUESS = 16
"""The bytes of device memory assumed for each number of a record, until a compiled program gives the real figure."""
# Two batches are in flight on an accelerator, so that it never waits for the host.
_DEVICE_MEMORY_SHARE = 0.35


@dataclass(frozen=True)
class Layout:
    """The shape of a batch: `groups` × `width` trials. The groups run in turn and reuse one set of buffers."""

    groups: int
    width: int
    """How many trials are simulated side by side."""
    together: int
    """How many of a group's trials are fitted and bounded side by side."""
    members: int
    """How many models of the class are judged side by side, for the uniform event."""

    @property
    def batch(self) -> int:
        return self.groups * self.width

    def narrowed(self) -> "Layout":
        """Return a layout for repeating a few of a batch's trials, since a group costs as much however few it holds."""
        if self.width <= _CPU_SHORT_WIDTH:
            return self
        return Layout(-(-self.batch // _NARROW_WIDTH), _NARROW_WIDTH, _NARROW_WIDTH, self.members)

    def halved(self) -> "Layout":
        """Return a layout for less memory: one group of half the width or, for a single trial, half the models."""
        if self.batch == 1:
            return Layout(1, 1, 1, self.members // 2)
        width = power_of_two_within(self.width // 2)
        return Layout(1, width, min(power_of_two_within(self.together), width), self.members)


@dataclass(frozen=True)
class Load:
    """The size of the work that a layout is chosen for."""

    values: int
    """How many numbers one record holds."""
    members: int
    """How many models are judged on each record."""
    trials: int
    """How many trials the study has."""
    batch: int | None
    """The batch size, if the caller has fixed it."""

    @property
    def widest(self) -> int:
        """The most trials worth running at once: `batch`, or else `trials` rounded up to a power of two and capped."""
        return self.batch or min(power_of_two_within(2 * self.trials - 1), _USUAL_MOST_BATCH)

    def side_by_side(self, buffer: int) -> tuple[int, int]:
        """Return how many trials and how many models to run side by side, in memory that holds `buffer` records."""
        models = min(power_of_two_within(buffer), power_of_two_within(2 * self.members - 1))
        # Each trial of a uniform study keeps a few numbers for every member.
        return power_of_two_within(buffer * self.values // max(models * self.values, self.members)), models


def cpu_layout(load: Load, *, is_stepwise: bool) -> Layout:
    """Return the layout for a CPU, which is fastest on what stays in its cache: one long record at a time.

    A record that must be simulated step by step (`is_stepwise`) vectorises only across trials, so its groups are wider.
    """
    together, models = load.side_by_side(_CACHED_VALUES // load.values)
    width = together = min(together, power_of_two_within(min(load.batch or MOST_BATCH, _CPU_SHORT_WIDTH)))
    if is_stepwise:
        width = max(1, min(_CPU_WIDTH, load.widest, _CPU_RECORD_VALUES // load.values) // together) * together
    usual = min(_CPU_BATCH_VALUES // (load.values * load.members), _USUAL_MOST_BATCH)
    return Layout(-(-(load.batch or max(16 * width if is_stepwise else 1, usual)) // width), width, together, models)


def accelerator_layout(load: Load, memory: int, buffer_bytes: Callable[[Layout], int], *, is_stepwise: bool) -> Layout:
    """Return a layout whose buffers fit in a share of the accelerator's `memory`, in bytes.

    It starts from a guess, and corrects that by `buffer_bytes(layout)`, which compiles the program and returns what it
    needs.

    Lanes keep a card busy with a modest batch, so they are not compiled again to widen it. Without lanes
    (`is_stepwise`), every batch takes the same long sequence of kernels, so it is as wide as memory allows.
    """

    def layout_for(buffer: int) -> Layout:
        together, models = load.side_by_side(buffer)
        width = min(together, load.widest)
        batch = load.batch or min(power_of_two_within(2 * load.trials - 1), _ACCELERATOR_BATCH)
        return Layout(-(-batch // width), width, width, models)

    budget = int(_DEVICE_MEMORY_SHARE * memory)
    may_widen = is_stepwise
    layout = layout_for(budget // (_FIRST_GUESS * load.values))
    while True:
        try:
            needed = buffer_bytes(layout)
        except Exception as error:  # a compiler may refuse a program that cannot fit
            if not is_out_of_memory(error):
                raise
            needed = 2 * memory
        better = layout_for(layout.width * layout.members * budget // max(needed, 1))
        if better == layout or (needed <= budget and not may_widen):
            return layout
        layout, may_widen = better, False
