"""The host's side of a batch: it takes trial numbers, runs the kernel, and returns a judged row for each trial."""

import operator
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from qbjax._xla.batching import padded
from qbjax._xla.memory import is_out_of_memory
from qbjax._xla.programs import Cache, Program, Programs
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words
from qbjax.study.adapters.bound import as_traced
from qbjax.study.adapters.model_class import list_members
from qbjax.study.adapters.parameters import count_of, entry
from qbjax.study.engine import kernel
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.layout import Layout, Load, accelerator_layout, cpu_layout
from qbjax.study.engine.prepared import prepare
from qbjax.study.engine.samples import tuned_records
from qbjax.study.engine.stepping import Stepping, choose_stepping, stepwise
from qbjax.study.engine.witness import MOST_WITNESSED_TRIALS, Witness, needs_witness
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import (
    Estimate,
    ModelTarget,
    RecordTarget,
    Target,
    TargetContext,
    find_target,
    maxima,
    stationary,
)
from qbjax.study.trial.audit import Auditor
from qbjax.study.trial.row import BatchResult, TrialRow, as_table
from qbjax.study.trial.simulation import simulate_each
from qbjax.study.trial.verdict import FAILED, Judgement, Status, settle

_MOST_HOST_VALUES = 2**23
"""The most numbers that a default batch holds, where the host makes its records."""
_UNJOINED_SHARE = 0.25
"""If the lanes fail to join in more than this share of a batch's trials, later batches run without lanes."""

Shortcut = Callable[[Callable[[PyTree], Any], PyTree], Any]
"""A function of `values_of` and some stacked models, which returns `values_of(models)` by a quicker way."""


class Evaluator:
    """Runs the trials of one condition (one point of a sweep) on one device.

    Several threads may share it.

    Attributes:
        auditor: chooses trials to do again in float64, and compares them.
        context: the context in which targets compute their true values.
        plan: the static settings of the compiled program. It changes if memory runs out or lanes are given up.
        warm_up: how lanes guess their first states, or None if that is not needed.
        members: every model of the class, stacked, for the uniform event; otherwise None.
        run_kernel: calls the compiled program, with the arguments of `kernel.run_batch` that follow the setup.
        fewest: the number of trials below which a batch takes no less time.
    """

    def __init__(
        self,
        condition: Condition,
        device: Any,
        trials: int,
        batch: int | None,
        stop: threading.Event | None = None,
        *,
        memory: int | None = None,
        beside: "Evaluator | None" = None,
    ) -> None:
        """Choose how to simulate the condition, and how to lay its trials out on the device.

        Args:
            condition: what to run.
            device: the JAX device to run it on.
            trials: the number of trials in the whole study, which sizes the batches and the audit.
            batch: the user's batch size, or None to choose one.
            stop: once this is set, slow work on the host raises `CancelledError`.
            memory: the device's memory in bytes, for an accelerator that is only described, and so cannot be asked.
            beside: the evaluator of a sibling, whose stepping, layout and true values this one shares. See sharing.py.
        """
        self.condition, self._trials, self._stop = condition, trials, stop
        setup = condition.setup
        self._programs = Programs(device, setup.is_float64)
        self.run_kernel: Callable[..., TrialRow] = lambda *inputs, plan: self._programs.call(
            kernel.run_batch, setup, *inputs, plan=plan
        )
        self.context: TargetContext = beside.context if beside else condition.context(self._programs, self._records)
        self._risks = cast(
            "stationary.ExactRisks", self.context.estimator(cast(ModelTarget, condition.baseline_target))
        )
        self._targets = tuple(planned.target for planned in condition.bounds)
        self.members = list_members(setup, condition.shape) if condition.event == "uniform" else None
        self._member_values, self._once = Cache(), Cache()
        self._witness: Witness | None = None
        self.auditor: Auditor = Auditor(condition, self.context, self.members, trials, self._until_stopped)
        if beside:
            self.auditor.records = beside.auditor.records
        self._memory = memory
        self.warm_up: Forgetting | None
        if beside:
            stepping, self.warm_up = beside.plan.stepping, beside.warm_up
        else:
            stepping, self.warm_up = choose_stepping(setup, condition.n, condition.d, device.platform)
        self.plan: kernel.Plan = self._plan_with(stepping, batch, beside.plan.layout if beside else None)
        # Records from the host are made one at a time, and may be slow.
        self.fewest = self.plan.layout.width if setup.is_tuned else 1

    def rows(self, trials: range, is_audited: bool = True, first_run: TrialRow | None = None) -> BatchResult:
        """Run any number of trials, and return their table of rows with the findings of the audit of a few.

        `first_run` holds the kernel's rows for them, if the caller has those already.
        """
        began = time.monotonic()
        audited = self.auditor.select_first(trials) if is_audited else []
        frames, findings = [], []
        with ThreadPoolExecutor(1) as helper:
            # The first time, this compiles the true risks and the audit while this thread compiles the trial.
            ready = helper.submit(self.prepare_audit, audited)
            for numbers, row in self._within_memory(trials, first_run):
                ready.result()
                risks = self._risks
                table = as_table(self.condition.bounds, numbers, row, risks.baseline, risks.lost_stretches)
                frames.append(table.assign(**self._witness.columns(numbers, row)) if self._witness else table)
                if is_audited:
                    findings += self.auditor.findings(numbers, row, audited)
                if is_audited and self._witness and numbers[0] == 0:
                    findings += self._witness.findings_on_tails()
        if findings and first_run is None:  # a record in float64 may take gigabytes, and no sibling is waiting for it
            self.auditor.records.clear()
        return BatchResult(pd.concat(frames, ignore_index=True), findings, time.monotonic() - began, self.fewest)

    def prepare_audit(self, audited: list[int]) -> None:
        """Compute the risk of predicting zero and compile the audit, so that both are ready when they are needed."""
        _ = self._risks.baseline
        if audited:
            self.auditor.prepare(audited[0])

    def _within_memory(self, trials: range, first_run: TrialRow | None) -> Iterator[tuple[np.ndarray, TrialRow]]:
        """Run the trials one batch at a time, and yield each batch's trial numbers and judged rows.

        If the device runs out of memory, the batch is tried again with fewer trials side by side, and then with fewer
        models.
        """
        while trials:
            plan = self.plan
            layout = plan.layout
            numbers = np.arange(trials.start, trials[: layout.batch].stop)
            try:
                if needs_witness(self.condition):
                    self.choose_witness()
                row = self.settle(numbers, plan, given=entry(first_run, slice(len(numbers))))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if layout.batch == layout.members == 1:
                    raise InputError(
                        f"one trial of n = {self.condition.n:,} does not fit in memory; lower n"
                    ) from error
                self.plan = replace(plan, layout=layout.halved())
                continue
            yield numbers, row
            trials, first_run = trials[len(numbers) :], entry(first_run, slice(len(numbers), None))

    def settle(
        self, trials: Array, plan: kernel.Plan, records: Record | None = None, given: TrialRow | None = None
    ) -> TrialRow:
        """Run and judge one batch of trials, then judge the undecided ones again with more precise true values.

        `records`, if given, are stacked NumPy records that replace those of the trials, whose fits keep their keys.
        `given` holds the kernel's rows, if it has been run already.
        """
        first_run = self._run(trials, plan, self._targets, 0, records, given)
        row = self._judged(first_run, self._targets, 0)
        enlargements_used = np.zeros(row.judgement.outcome.shape, int)

        def judge_again(is_open: np.ndarray, enlargements: int) -> Judgement:
            """Judge again the trials with an undecided bound. `is_open` marks those, with shape (trials, bounds)."""
            enlargements_used[is_open] = enlargements
            wanted = [target if is_open[:, column].any() else None for column, target in enumerate(self._targets)]
            is_repeated = is_open.any(1)
            if self.members is None and not any(isinstance(target, RecordTarget) for target in wanted):
                run = entry(first_run, is_repeated)  # only the risks of its models change
            else:
                narrow = replace(plan, layout=plan.layout.narrowed())
                run = self._run(trials[is_repeated], narrow, wanted, enlargements, entry(records, is_repeated))
            return self._judged(run, wanted, enlargements).judgement

        return row._replace(
            judgement=settle(row.judgement, judge_again), first_judgement=row.judgement, enlargements=enlargements_used
        )

    def judge_once(self, trials: Array, plan: kernel.Plan, records: Record, shortcut: Shortcut) -> Judgement:
        """Judge these records as `settle` does at first, but take the models' true values through `shortcut`."""
        return self._judged(self._run(trials, plan, self._targets, 0, records), self._targets, 0, shortcut).judgement

    def choose_witness(self, first_trial: Callable[[], TrialRow | None] = lambda: None) -> None:
        """Choose the witness, once: the first trial's model or, where nothing is fitted, the member of least risk.

        `first_trial` may give the kernel's row for that trial.
        """

        def witness() -> Witness:
            if self.members is None:
                row = self._run(np.zeros(1, int), self.plan, self._targets, 0, given=first_trial())
                return Witness(self.condition, self.context, entry(row.params, 0))
            place = next(iter(self.condition.witnessed_bounds), 0)
            risks = np.nan_to_num(self._true_values_of_members(self._targets, 0)[0][:, place])
            return Witness(self.condition, self.context, entry(self.members, risks.argmin()))

        self._witness = self._once.get(Witness, witness)

    def compiled(self, plan: kernel.Plan) -> Program:
        """Compile and return the program of a batch under this plan, without running it."""
        blank = np.zeros((1, len(self._targets)), np.float32)
        first = np.zeros(1, np.uint32)
        numbers, prepared = padded(
            (first, prepare(self.condition, first, None, self._until_stopped)), plan.layout.batch
        )
        inputs = self._shared(plan, (blank, blank), 0, False), numbers, np.int32(0), prepared
        return self._programs.compile(kernel.run_batch, self.condition.setup, *inputs, plan=plan)

    def program_inputs(
        self,
        trials: Array,
        plan: kernel.Plan,
        wanted: Sequence[Target | None] | None = None,
        enlargements: int = 0,
        records: Record | None = None,
    ) -> tuple[Any, ...]:
        """Return the arguments of `kernel.run_batch` that follow the setup, padded to a whole batch.

        `wanted` has each bound's target, or None where its true value is not worth a larger sample. By default all are
        wanted.
        """
        prepared = prepare(self.condition, trials, records, self._until_stopped)
        numbers, prepared = padded((trials.astype(np.uint32), prepared), plan.layout.batch)
        return self.shared_inputs(trials, plan, wanted, enlargements), numbers, np.int32(len(trials)), prepared

    def shared_inputs(
        self, trials: Array, plan: kernel.Plan, wanted: Sequence[Target | None] | None = None, enlargements: int = 0
    ) -> kernel.Shared:
        """Return the first of `program_inputs`."""
        wanted = tuple(wanted or self._targets)
        values = None if self.members is None else self._true_values_of_members(wanted, enlargements)
        record_enlargements = enlargements * any(isinstance(target, RecordTarget) for target in wanted)
        is_witnessed = not enlargements and int(trials[0]) < MOST_WITNESSED_TRIALS
        return self._shared(plan, values, record_enlargements, is_witnessed)

    def _true_values_of_members(self, wanted: tuple[Target | None, ...], enlargements: int) -> Estimate:
        """Return the true values of every model of the class and their errors, each (members, bounds).

        It caches them.
        """
        values = partial(self.context.model_values, wanted, self.members, enlargements)
        return self._member_values.get((wanted, enlargements), values)

    def _shared(
        self, plan: kernel.Plan, member_values: Estimate | None, enlargements: int, is_witnessed: bool
    ) -> kernel.Shared:
        """Assemble the inputs that all trials of a batch share, with the members padded to whole groups."""
        members = None
        together = plan.layout.members
        if self.members is not None and member_values:
            length = -(-count_of(self.members) // together) * together
            members = kernel.Members(*padded((self.members, *member_values), length))
        floats = np.float64 if self._programs.is_float64 else np.float32
        terms = tuple(as_traced(planned.terms, floats) for planned in self.condition.bounds)
        warm_up = self.warm_up if plan.stepping.has_lanes else None
        witness = None
        if plan.witnessed_bounds:
            params = self._witness.params if self._witness else self.condition.shape.blank
            witness = np.bool_(is_witnessed and self._witness is not None), params
        return kernel.Shared(seed_words(self.condition.seed), terms, np.int32(enlargements), members, warm_up, witness)

    def _run(
        self,
        trials: Array,
        plan: kernel.Plan,
        wanted: Sequence[Target | None],
        enlargements: int,
        records: Record | None = None,
        given: TrialRow | None = None,
    ) -> TrialRow:
        """Run the kernel on one batch, unless its rows are `given`, and return its rows as NumPy arrays.

        Trials whose lanes do not join are run again, one step after another.
        """

        def run(trials: Array, plan: kernel.Plan) -> TrialRow:
            inputs = self.program_inputs(trials, plan, wanted, enlargements, records)
            return jax.tree.map(
                lambda leaf: np.asarray(leaf)[: len(trials)].copy(), self.run_kernel(*inputs, plan=plan)
            )

        row = given or run(trials, plan)
        setup = self.condition.setup
        # Each trial falls back on its own, so that its numbers do not depend on its batch.
        is_unjoined = (row.judgement.status == Status.LANES_UNJOINED).any(1)
        if is_unjoined.any():
            slower = self._plan_with(stepwise(setup, self.condition.n, self.condition.d), plan.layout.batch)
            slower = replace(
                slower, layout=replace(slower.layout, members=min(slower.layout.members, plan.layout.members))
            )
            self.fewest = slower.layout.width
            jax.tree.map(lambda old, new: old.__setitem__(is_unjoined, new), row, run(trials[is_unjoined], slower))
            # An affine system keeps its lanes, since a run without them rounds differently. A single trial is too few
            # to show that a large share fails.
            if is_unjoined.sum() > max(1, _UNJOINED_SHARE * len(trials)) and not setup.system.is_affine:
                self.plan = slower
        return row

    def _judged(
        self, row: TrialRow, wanted: Sequence[Target | None], enlargements: int, shortcut: Shortcut = operator.call
    ) -> TrialRow:
        """Add the true risks of the fitted models to the kernel's rows, and judge each bound.

        For the uniform event the kernel has done that already. An inadmissible bound is marked as failed.
        """
        judgement = row.judgement
        if self.members is None:
            values_of = partial(self.context.model_values, enlargements=enlargements)
            # Each kind of model gives the true values of the bounds that cover it, and zeros for the others.
            values = [
                shortcut(partial(values_of, self.condition.targets_of(kind, wanted)), model.params)
                for kind, model in row.models.items()
            ]
            judgement = judgement.judged(
                maxima(self._targets, self.condition.setup), self.plan.signs, *np.sum(values, 0)
            )
        # An inadmissible bound's result is thrown away. Left undecided, it would call for a larger sample.
        is_admissible = [planned.is_admissible for planned in self.condition.bounds]
        return row._replace(judgement=judgement._replace(outcome=np.where(is_admissible, judgement.outcome, FAILED)))

    def _records(self, stream: Stream, indices: Array, n: int) -> Record:
        """Simulate a record of n pairs for each index of a random stream, stacked and in time order.

        Targets get their samples from this, through the `TargetContext`.
        """
        setup, seed = self.condition.setup, self.condition.seed
        if not setup.has_tuned_records:
            return simulate_each(setup, seed, stream, self._until_stopped(indices), n, is_float64=setup.is_float64)
        return tuned_records(self.condition, self._programs, self.plan.stepping, self.warm_up, stream, indices, n)

    def _until_stopped(self, numbers: Iterable[Any]) -> Iterator[int]:
        """Yield the numbers, but raise `CancelledError` once the run has been stopped."""
        for number in numbers:
            if self._stop and self._stop.is_set():
                raise CancelledError
            yield number

    @property
    def _record_size(self) -> int:
        """How many numbers one record holds, in x and y together."""
        return self.condition.n * self.condition.setup.pair_size(self.condition.d)

    def _plan_with(self, stepping: Stepping, batch: int | None, layout: Layout | None = None) -> kernel.Plan:
        """Return the plan for this stepping, with the given layout or else one that suits the device.

        On an accelerator this compiles programs, to measure their buffers.
        """
        condition, device, is_tuned = self.condition, self._programs.device, self.condition.setup.is_tuned
        if not is_tuned and batch is None:
            batch = min(1024, max(1, _MOST_HOST_VALUES // self._record_size))
        load = Load(self._record_size, 1 if self.members is None else count_of(self.members), self._trials, batch)
        bounds = tuple(planned.adapter for planned in condition.bounds)
        # Look each target up afresh, without the times that it is taken over: those must not cause a new compilation.
        targets = tuple(find_target(target.name) for target in self._targets)

        def plan(layout: Layout) -> kernel.Plan:
            training, witnessed = condition.training, condition.witnessed_bounds
            return kernel.Plan(
                condition.n, bounds, targets, layout, stepping, training=training, witnessed_bounds=witnessed
            )

        is_stepwise = is_tuned and not stepping.lane_steps
        if layout or device.platform == "cpu":
            return plan(layout or cpu_layout(load, is_stepwise=is_stepwise))
        memory = self._memory or (device.memory_stats() or {}).get("bytes_limit", 2**33)

        def buffer_bytes(layout: Layout) -> int:
            return self.compiled(plan(layout)).buffer_bytes

        return plan(accelerator_layout(load, memory, buffer_bytes, is_stepwise=is_stepwise))
