"""Chooses how a device runs through time: in lanes or step by step, and whole or in segments.

The choice changes the speed and the rounding, and never the random draws.

A record of 4,096 points or more is cut into lanes of whole noise blocks. A CPU then takes one record at a time, from
its cache, and a GPU needs a few hundred kernels where it would need one for each step. 64 pairs of copies show how soon
the system forgets its start, and that decides how it runs:

- A system that forgets within about 2,700 steps runs in lanes of 128 to 8,192 steps, if the record fills 32 of them (4
  on an accelerator).
- An `affine` one that forgets more slowly than a lane of 128 steps (on a CPU two, if its state has several numbers)
  runs in such lanes, chained by composing their affine maps.
- Any other, such as a chaotic map, a random walk or a counter, runs in sequence, with many trials side by side. So does
  one whose state has over 1,024 numbers.

From about 37,000 points, a CPU takes the long lanes of long_lanes.py in place of those, if they suit the system and it
forgets within half of one.

A trial whose lanes do not join is run in sequence. If over a quarter of a batch is, a system that is not affine gives
up lanes.

A CPU makes and reads a long record in segments of about 200,000 points, and an accelerator in segments of up to four
million. They are kept if they fit in 512 MB; if not, each pass simulates them again from the same noise. The losses are
always held, at four bytes a point. The whole record is held for a user's own `fit`, a claim that reads it, a function
simulator, the uniform event and `replay`. A system without lanes is cut only above 2²⁶ numbers, since it needs trials
side by side to be fast.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qbjax.random import BLOCK
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.forgetting import Forgetting, measure_forgetting
from qbjax.study.engine.long_lanes import suits_long_lanes

LANES_IN_A_SPAN = 32
"""How many lanes of a long burn-in run side by side. Together they are one span."""

_LANE_STEPS = tuple(blocks * BLOCK for blocks in (1, 4, 16, 64))
_SHORTEST_IN_LANES = 2**12
_MOST_STEPWISE_VALUES = 2**26
_LONG_LANE_COUNTS = (96, 112, 128)
"""With fewer lanes LLVM unrolls the loop over them, and then does not vectorise it."""
_FEWEST_BLOCKS_OF_A_LONG_LANE = 4


class _Tuning(NamedTuple):
    """The tuning constants of one kind of device."""

    margin: float
    """The warm-up, as a multiple of the measured time to forget.

    All the lanes that run together must join, and an accelerator has far more of them.
    """
    warm_up_share: float
    """The longest warm-up, as a share of a lane."""
    fewest_lanes: int
    """A record runs in lanes only if it fills this many."""
    segment_points: int
    """The usual length of a segment."""
    most_passes: int
    """The most lanes that an affine system's warm-up may span. Beyond that its lanes are chained."""


_CPU = _Tuning(margin=1.5, warm_up_share=0.5, fewest_lanes=32, segment_points=1536 * BLOCK, most_passes=2)
_ACCELERATOR = _Tuning(margin=2, warm_up_share=1, fewest_lanes=4, segment_points=2**22, most_passes=1)


class Cuts(NamedTuple):
    """How a record is cut: into `segments` pieces of one `length`, and then the rest.

    With `is_rest_stepwise`, the rest is simulated without lanes.
    """

    segments: int
    length: int
    is_rest_stepwise: bool = False


@dataclass(frozen=True)
class Stepping:
    """How records and their burn-in are simulated. It is a static argument of the compiled program."""

    lane_steps: int | None
    """The length of a record's lanes, a multiple of `BLOCK`; or None to take one step after another."""
    has_burn_in: bool = False
    burn_in_lane_steps: int | None = None
    """The same for the burn-in."""
    cuts: Cuts | None = None
    """The record's segments, or None if it is made whole."""
    has_long_lanes: bool = False
    """Whether the record's lanes are those of long_lanes.py."""

    @property
    def has_lanes(self) -> bool:
        return bool(self.lane_steps or self.burn_in_lane_steps)


def stepwise(setup: Setup, n: int, d: int) -> Stepping:
    """Return the stepping without lanes.

    It is fast only with trials side by side, so a record is cut into segments only if two would not fit in memory.
    """
    is_long = setup.is_tuned and n * setup.pair_size(d) > _MOST_STEPWISE_VALUES
    return Stepping(None, setup.system.burn_in > 0, cuts=_cuts_of_about(_CPU.segment_points, n) if is_long else None)


def choose_stepping(setup: Setup, n: int, d: int, platform: str) -> tuple[Stepping, Forgetting | None]:
    """Return the stepping for records of n pairs with d regressors, and the warm-up of its lanes, or None.

    The warm-up is apart because it is a traced argument of the program.
    """
    system = setup.system
    stepping = stepwise(setup, n, d)
    tuning = _CPU if platform == "cpu" else _ACCELERATOR
    if not setup.is_tuned or max(n, system.burn_in) < _SHORTEST_IN_LANES:
        return stepping, None
    forgetting = measure_forgetting(setup)
    warm_up = tuning.margin * forgetting.steps if forgetting else np.inf
    is_chained = False
    if system.is_affine:
        # Chaining takes a pass over the lanes for each component of the state, and one more.
        passes = min(tuning.most_passes, len(forgetting.slack)) if forgetting else 0
        steps = BLOCK
        is_chained = bool(warm_up > passes * BLOCK)
    else:
        long_enough = [steps for steps in _LANE_STEPS if warm_up <= tuning.warm_up_share * steps]
        if not long_enough:
            return stepping, None
        steps = long_enough[0]

    if system.burn_in >= LANES_IN_A_SPAN * steps:
        stepping = replace(stepping, burn_in_lane_steps=steps)
    if n >= max(_SHORTEST_IN_LANES, tuning.fewest_lanes * steps):
        length = max(tuning.segment_points, 2 * tuning.fewest_lanes * steps)
        cuts = _cuts_of_about(length, n) if platform == "cpu" else _cuts_into_whole_lanes(length, n, steps)
        stepping = replace(stepping, lane_steps=steps, cuts=cuts)
        long_steps = _long_lane_steps(n, cuts) if platform == "cpu" else 0
        if warm_up <= long_steps / 2 and suits_long_lanes(setup):
            stepping, is_chained = replace(stepping, lane_steps=long_steps, has_long_lanes=True), False
    if is_chained:
        warm_up = 0  # this tells `Lanes` to chain
    return stepping, Forgetting(np.int32(warm_up), forgetting.slack if forgetting else np.zeros(1, np.float32))


def _long_lane_steps(n: int, cuts: Cuts | None) -> int:
    """Return the length of long lanes that wastes least, or 0 if the record is too short for them to pay."""
    blocks = -(-(cuts.length if cuts else n) // BLOCK)
    # A segment must end with a whole lane, whose last state the next one starts from.
    counts = [count for count in _LONG_LANE_COUNTS if not (cuts and blocks % count)]
    lanes = min(counts, key=lambda count: count * (-(-blocks // count) + 1), default=blocks)
    in_each = -(-blocks // lanes)
    return in_each * BLOCK if in_each >= _FEWEST_BLOCKS_OF_A_LONG_LANE else 0


def _cuts_of_about(length: int, n: int) -> Cuts | None:
    """Cut n points into segments of `length` and a rest of one to two lengths. Return None if n is too short."""
    return Cuts(n // length - 1, length) if n >= 2 * length else None


def _cuts_into_whole_lanes(longest: int, n: int, lane_steps: int) -> Cuts:
    """Cut n points into segments of whole lanes, none over `longest`, and a rest that is simulated step by step.

    An accelerator would copy the whole record to close the gaps that a short last lane leaves.
    """
    count = -(-n // longest)
    return Cuts(count, n // count // lane_steps * lane_steps, is_rest_stepwise=True)
