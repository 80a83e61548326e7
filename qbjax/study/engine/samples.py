"""Simulates the records that targets ask for, such as the stretches of a reference sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from qbjax._xla.programs import Programs
from qbjax.arrays import Array
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.segments import whole_records
from qbjax.study.engine.simulate import Simulator
from qbjax.study.engine.stepping import Stepping, choose_stepping, stepwise
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition


def tuned_records(
    condition: Condition,
    programs: Programs,
    stepping: Stepping,
    warm_up: Forgetting | None,
    stream: Stream,
    indices: Array,
    n: int,
) -> Record:
    """Simulate a record of n pairs for each index of a random stream, stacked and in time order.

    `stepping` and `warm_up` are those of the condition's own records.
    """
    setup, platform = condition.setup, programs.device.platform
    address = seed_words(condition.seed), np.uint32(stream), indices.astype(np.uint32)
    run = partial(programs.call, _records_in_order, setup, *address, n=n)
    if platform == "cpu":  # no lanes are needed: the records side by side fill its SIMD vectors
        stepping = replace(stepping, lane_steps=None, cuts=None)
    else:
        stepping, warm_up = choose_stepping(setup, n, condition.d, platform)
    records, is_joined = run(warm_up if stepping.has_lanes else None, stepping=stepping)
    if not np.all(np.asarray(is_joined)):
        records, _ = run(None, stepping=stepwise(setup, n, condition.d))
    return records


def _records_in_order(
    setup: Setup, seed: Array, stream: Array, indices: Array, warm_up: Forgetting | None, *, n: int, stepping: Stepping
) -> tuple[Record, Array]:
    """Simulate a record for each index, as `whole_records` does. This is compiled."""
    return whole_records(Simulator(setup.stepped, stepping, warm_up), stream_keys(seed, stream, indices), n)
