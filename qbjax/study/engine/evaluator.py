"""The host's side of a batch: trial numbers in, one finished row for each out."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import Array, PyTree
from qbjax.bounds import Terms
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.model import list_members
from qbjax.study.design.conditions import Condition
from qbjax.study.engine import kernel
from qbjax.study.engine.layout import Layout, choose_layout
from qbjax.study.engine.simulate import is_parallel_in_time
from qbjax.study.targets.path import FIRST_REDRAWS
from qbjax.study.targets.stationary import TrueRisk
from qbjax.study.trial.verdict import FAILED, OUTCOME_NAMES, UNDECIDED, Judgement, judge
from qbjax.xla.batching import padded
from qbjax.xla.programs import Programs, trial_settings

MOST_ENLARGEMENTS = 3
_MOST_STORED_PARAMETERS = 32
_MOST_HOST_VALUES = 2**23


class Evaluator:
    """Runs one condition's trials on one device. Several threads may share it."""

    def __init__(self, condition: Condition, programs: Programs, device: Any, trials: int, batch: int | None) -> None:
        self.condition, self._programs, self._device, self._trials = condition, programs, device, trials
        self._true_risk = TrueRisk(condition, programs, device)
        self._is_stationary = np.array([planned.bound.target == "stationary" for planned in condition.bounds])
        self._members: PyTree = None
        if condition.event == "uniform":
            with trial_settings():
                self._members = list_members(condition.parts, condition.shape)
        self._member_risks: dict[int, tuple[Array, Array]] = {}
        self._lock = threading.Lock()
        self.layout = self._layout_for(batch)

    def rows(self, trials: range) -> pd.DataFrame:
        """Rows for any number of trials. If the device runs out of memory, the batch is halved."""
        with ThreadPoolExecutor(1) as helper:
            # The first time, this compiles the reference sample while this thread compiles the trial.
            helper.submit(lambda: self._true_risk.baseline)
            return self._rows(trials)

    def _rows(self, trials: range) -> pd.DataFrame:
        frames, start = [], trials.start
        while start < trials.stop:
            layout = self.layout
            stop = min(start + layout.batch, trials.stop)
            try:
                frames.append(self._table(np.arange(start, stop), self.settle(np.arange(start, stop), layout)))
                start = stop
            except (MemoryError, jax.errors.JaxRuntimeError) as error:
                is_memory = (
                    isinstance(error, MemoryError)
                    or "RESOURCE_EXHAUSTED" in str(error)
                    or "Out of memory" in str(error)
                )
                if not is_memory:
                    raise
                if layout.batch == 1:
                    raise InputError("one trial alone does not fit in the device's memory; lower n") from error
                self.layout = self._layout_for(max(1, layout.width // 2))
        return pd.concat(frames, ignore_index=True)

    def settle(self, trials: Array, layout: Layout) -> kernel.Row:
        """Run the trials, then run the undecided ones again with more precise risks."""
        row = self._attempt(trials, layout, 0, 0)
        for enlargements in range(1, MOST_ENLARGEMENTS + 1):
            is_open = row.judgement.outcome == UNDECIDED
            again = is_open.any(1)
            if not again.any():
                break
            stationary, path = (
                enlargements * bool(is_open[:, kind].any()) for kind in (self._is_stationary, ~self._is_stationary)
            )
            retried = self._attempt(trials[again], layout, stationary, path).judgement
            for old, new in zip(row.judgement, retried, strict=True):
                old[is_open] = new[is_open[again]]
        return row

    def program_inputs(
        self, trials: Array, layout: Layout, enlargements: int = 0, path_enlargements: int = 0
    ) -> tuple[Any, ...]:
        """The arguments of `kernel.run_batch` after the parts."""
        condition, system = self.condition, self.condition.parts.system
        plan = kernel.Plan(condition.n, tuple(planned.bound for planned in condition.bounds), layout)
        terms = tuple(_as_traced(planned.terms) for planned in condition.bounds)
        redraws = np.int32(FIRST_REDRAWS * 4**path_enlargements)
        shared = kernel.Shared(seed_words(condition.seed), terms, redraws, self._class_for(layout, enlargements))
        records = None
        if isinstance(system, FunctionSystem):
            records = system.records(condition.seed, Stream.RECORD, trials, condition.n)
        numbers, records = padded((trials.astype(np.uint32), records), layout.batch)
        return plan, shared, numbers, np.int32(len(trials)), records

    def _attempt(self, trials: Array, layout: Layout, enlargements: int, path_enlargements: int) -> kernel.Row:
        inputs = self.program_inputs(trials, layout, enlargements, path_enlargements)
        batch = self._programs.call(kernel.run_batch, self.condition.parts, *inputs, device=self._device)
        row = kernel.Row(*jax.tree.map(lambda leaf: np.asarray(leaf)[: len(trials)].copy(), batch))
        found = row.judgement
        if self._members is None and self._is_stationary.any():
            risk, error = (values[:, None] for values in self._true_risk.of(row.params, enlargements))
            judged = judge(found.empirical, found.upper, risk, error)
            # The kernel judged these against a risk of 0, which can have found nothing but a failure.
            judged = judged._replace(outcome=np.where(found.outcome == FAILED, FAILED, judged.outcome))
            found = Judgement(*(np.where(self._is_stationary, *pair) for pair in zip(judged, found, strict=True)))
        found.outcome[:, [not planned.is_admissible for planned in self.condition.bounds]] = FAILED
        return row._replace(judgement=found)

    def _class_for(self, layout: Layout, enlargements: int) -> kernel.Members | None:
        if self._members is None:
            return None
        with self._lock:
            if enlargements not in self._member_risks:
                unused = (np.zeros(self._member_count, np.float32),) * 2
                is_needed = self._is_stationary.any()
                self._member_risks[enlargements] = (
                    self._true_risk.of(self._members, enlargements) if is_needed else unused
                )
        length = -(-self._member_count // layout.members) * layout.members
        return kernel.Members(*padded((self._members, *self._member_risks[enlargements]), length))

    @property
    def _member_count(self) -> int:
        return 1 if self._members is None else len(jax.tree.leaves(self._members)[0])

    def _layout_for(self, batch: int | None) -> Layout:
        condition, system = self.condition, self.condition.parts.system
        values, is_on_host = condition.n * (condition.d + 1), isinstance(system, FunctionSystem)
        if is_on_host and batch is None:
            batch = min(1024, max(1, _MOST_HOST_VALUES // values))
        is_stepwise = not is_on_host and not is_parallel_in_time(system, condition.n)
        return choose_layout(
            self._device,
            values=values,
            members=self._member_count,
            trials=self._trials,
            is_stepwise=is_stepwise,
            batch=batch,
        )

    def _table(self, trials: Array, row: kernel.Row) -> pd.DataFrame:
        columns: dict[str, Any] = {"trial": trials}
        for index, planned in enumerate(self.condition.bounds):
            if planned.is_admissible:
                *numbers, outcome = (values[:, index] for values in row.judgement)
                named = zip(
                    Judgement._fields, [*numbers, pd.Categorical.from_codes(outcome, OUTCOME_NAMES)], strict=True
                )
                columns |= {f"{planned.name}.{name}": values for name, values in named}
        columns["baseline_risk"] = np.float32(self._true_risk.baseline)
        columns["lost_reference_stretches"] = np.int8(self._true_risk.lost_stretches)
        if row.params is not None:
            columns["saturated"] = row.saturated
            flat = np.hstack([leaf.reshape(len(trials), -1) for leaf in jax.tree.leaves(row.params)])
            if flat.shape[1] <= _MOST_STORED_PARAMETERS:
                columns |= {f"parameter.{index}": values for index, values in enumerate(flat.T)}
        return pd.DataFrame(columns)


def _as_traced(terms: Terms) -> Terms:
    as_floats = Terms(*map(np.float32, terms))
    return as_floats._replace(n=np.int32(terms.n), spacing=np.int32(terms.spacing), size=np.int32(terms.size))
