"""The host's side of a batch: trial numbers in, one finished row for each out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import Array
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.bound import as_traced
from qbjax.study.adapters.model_class import list_members
from qbjax.study.adapters.parameters import count_of
from qbjax.study.adapters.setup import Setup
from qbjax.study.design.conditions import Condition
from qbjax.study.engine import kernel
from qbjax.study.engine.layout import Layout, choose_layout
from qbjax.study.engine.simulate import Stepping, choose_stepping, simulate, trimmed
from qbjax.study.record import Record
from qbjax.study.targets import RecordTarget, Scene, Target, stationary
from qbjax.study.trial.row import Row, as_table
from qbjax.study.trial.simulation import simulate_each
from qbjax.study.trial.verdict import FAILED, Judgement, judge, settle
from qbjax.xla.batching import padded
from qbjax.xla.programs import Cache, Programs

_MOST_HOST_VALUES = 2**23


class Evaluator:
    """Runs one condition's trials on one device. Several threads may share it."""

    def __init__(self, condition: Condition, device: Any, trials: int, batch: int | None) -> None:
        self.condition, self._programs, self._trials = condition, Programs(device), trials
        setup = condition.setup
        self.scene = Scene(setup, condition.d, condition.reference_points, self._programs, self._records)
        self._stationary = cast("stationary.ExactRisks", self.scene.estimator(stationary.TARGET))
        self._targets = tuple(planned.target for planned in condition.bounds)
        self._members = list_members(setup, condition.shape) if condition.event == "uniform" else None
        self._member_values = Cache()
        self._stepping = choose_stepping(setup.system, condition.n)
        self.layout = self._layout_for(batch)

    def rows(self, trials: range) -> pd.DataFrame:
        """Rows for any number of trials. If the device runs out of memory, the batch is halved."""
        with ThreadPoolExecutor(1) as helper:
            # The first time, this compiles the reference sample while this thread compiles the trial.
            helper.submit(lambda: self._stationary.baseline)
            return self._rows(trials)

    def _rows(self, trials: range) -> pd.DataFrame:
        frames, start = [], trials.start
        while start < trials.stop:
            layout = self.layout
            numbers = np.arange(start, min(start + layout.batch, trials.stop))
            try:
                row = self.settle(numbers, layout)
            except (MemoryError, jax.errors.JaxRuntimeError) as error:
                is_memory = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
                if not (is_memory or isinstance(error, MemoryError)):
                    raise
                if layout.batch == 1:
                    raise InputError("one trial alone does not fit in the device's memory; lower n") from error
                self.layout = self._layout_for(max(1, layout.width // 2))
                continue
            risks = self._stationary
            frames.append(as_table(self.condition.bounds, numbers, row, risks.baseline, risks.lost_stretches))
            start += len(numbers)
        return pd.concat(frames, ignore_index=True)

    def settle(self, trials: Array, layout: Layout) -> Row:
        """Run the trials, then run the undecided ones again with more precise true values."""

        def again(is_open: Array, enlargements: int) -> Judgement:
            wanted = [target if is_any else None for target, is_any in zip(self._targets, is_open.any(0), strict=True)]
            return self._attempt(trials[is_open.any(1)], layout, wanted, enlargements).judgement

        row = self._attempt(trials, layout, self._targets, 0)
        return row._replace(judgement=settle(row.judgement, again))

    def plan(self, layout: Layout) -> kernel.Plan:
        bounds = tuple(planned.adapter for planned in self.condition.bounds)
        return kernel.Plan(self.condition.n, bounds, self._targets, layout, self._stepping)

    def program_inputs(
        self, trials: Array, layout: Layout, wanted: Sequence[Target | None] | None = None, enlargements: int = 0
    ) -> tuple[Any, ...]:
        """The arguments of `kernel.run_batch` after the setup. Only the `wanted` targets are worth enlarging."""
        condition, wanted = self.condition, tuple(wanted or self._targets)
        members = None
        if self._members is not None:
            values = self._member_values.get(
                (wanted, enlargements), lambda: self.scene.model_values(wanted, self._members, enlargements)
            )
            length = -(-count_of(self._members) // layout.members) * layout.members
            members = kernel.Members(*padded((self._members, *values), length))
        terms = tuple(as_traced(planned.terms) for planned in condition.bounds)
        along = np.int32(enlargements * any(isinstance(target, RecordTarget) for target in wanted))
        records = None
        if not condition.setup.system.is_tuned:
            address = condition.seed, Stream.RECORD, trials
            records = simulate_each(condition.setup, *address, condition.n, keep_states=condition.needs_states)
        numbers, records = padded((trials.astype(np.uint32), records), layout.batch)
        return kernel.Shared(seed_words(condition.seed), terms, along, members), numbers, np.int32(len(trials)), records

    def _attempt(self, trials: Array, layout: Layout, wanted: Sequence[Target | None], enlargements: int) -> Row:
        inputs = self.program_inputs(trials, layout, wanted, enlargements)
        batch = self._programs.call(kernel.run_batch, self.condition.setup, *inputs, plan=self.plan(layout))
        row = Row(*jax.tree.map(lambda leaf: np.asarray(leaf)[: len(trials)].copy(), batch))
        found = row.judgement
        if self._members is None:
            # Each column is zero in one of the two.
            risk, error = self.scene.model_values(wanted, row.params, enlargements)
            found = judge(found.empirical, found.upper, found.risk + risk, found.risk_error + error)
        # What an inadmissible bound gives is thrown away, so it is not worth a larger sample.
        is_admissible = [planned.is_admissible for planned in self.condition.bounds]
        return row._replace(judgement=found._replace(outcome=np.where(is_admissible, found.outcome, FAILED)))

    def _records(self, stream: Stream, indices: Array, n: int) -> Record:
        setup, seed = self.condition.setup, self.condition.seed
        if not setup.system.is_tuned:
            return simulate_each(setup, seed, stream, indices, n)
        address = seed_words(seed), np.uint32(stream), indices.astype(np.uint32)
        stepping = replace(self._stepping, lane_blocks=None)
        return cast(Record, self._programs.call(_records_in_order, setup, *address, n=n, stepping=stepping))

    def _layout_for(self, batch: int | None) -> Layout:
        condition, is_tuned = self.condition, self.condition.setup.system.is_tuned
        values = condition.n * (condition.d + 1)
        if not is_tuned and batch is None:
            batch = min(1024, max(1, _MOST_HOST_VALUES // values))
        return choose_layout(
            self._programs.device,
            values=values,
            members=1 if self._members is None else count_of(self._members),
            trials=self._trials,
            is_stepwise=is_tuned and not self._stepping.lane_blocks,
            batch=batch,
        )


def _records_in_order(
    setup: Setup, seed: Array, stream: Array, indices: Array, *, n: int, stepping: Stepping
) -> Record:
    return trimmed(simulate(setup.stepped, stream_keys(seed, stream, indices), n, stepping), n)
