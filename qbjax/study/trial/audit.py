"""The audit: chooses which of the engine's trials to do again in float64, and decides what a difference means.

comparison.py makes the comparisons and sets their tolerances.

In each condition, the first two trials, and the first two that violate each bound, are done again by the *plain trial*:
float64, one step after another, on the host. Two becomes one in a study of up to 8 trials, or of up to 4,096 if it is a
sweep or a record has over 131,072 numbers. Threads and workers may add a few more. The first two trials that fail are
done again too, since a number that overflows float32 may be finite in float64. A stored part holds its own audit, so a
run that was killed is audited too.

Trials are not audited if a record has over 10⁸ numbers, if memory runs out, or if a model, a loss or a bound fails in
float64. A simulator that fails in float64 takes its steps in float32, and the rest of its trial is audited.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np

from qbjax._xla.batching import power_of_two_within
from qbjax._xla.memory import is_out_of_memory
from qbjax._xla.programs import Cache
from qbjax.arrays import PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.parameters import entry
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import TargetContext
from qbjax.study.trial.comparison import PIECES, Comparison
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.host import Host
from qbjax.study.trial.plain import ends_of
from qbjax.study.trial.row import TrialRow
from qbjax.study.trial.verdict import FAILED, VIOLATED, Judgement

MOST_VALUES = 10**8
"""The most numbers in a record that is audited. A longer one would take gigabytes that the engine does not need."""

_MOST_OF_A_KIND = 2
"""How many trials are audited of each kind: the first of all, the first to fail, and the first to violate a bound."""
_CHEAP_VALUES = 2**17
_FEW_TRIALS, _MANY_TRIALS = 8, 2**12
_POINTS_FOR_A_BIAS = 2**17
"""About how many points are simulated in both precisions to test whether float32 biases the mean loss."""
_VISIBLE_DIFFERENCE = 1e-4
"""The relative difference in an empirical risk above which the simulation is tested, even within the tolerance."""
_PRECOMPILED = Cache()
"""The setups and lengths for which `Auditor.prepare` has already compiled the plain trial."""

Compare = Callable[..., Iterable[Finding]]
"""A method of `Comparison` with the engine's numbers bound to it. It takes the `Comparison`, and returns findings."""

UntilStopped = Callable[[Iterable[int]], Iterable[int]]
"""A function that passes on trial numbers, and raises once the run is interrupted."""


class Auditor:
    """Audits a condition's first trials, the first that violate each bound, and the first that fail.

    Several threads may share it.

    Args:
        condition: the condition whose trials are audited.
        context: the engine's context for true values, whose reference sample the audit shares.
        members: every model of the class, stacked, for the uniform event; otherwise None.
        trials: the number of trials in the study, which sets how many are audited.
        until_stopped: lets an interrupt end a long audit.
    """

    def __init__(
        self, condition: Condition, context: TargetContext, members: PyTree, trials: int, until_stopped: UntilStopped
    ) -> None:
        self._condition, self._members, self._until_stopped = condition, members, until_stopped
        self._host_for = partial(Host, condition, context=context.in_float64())
        self._record_size = condition.n * condition.setup.pair_size(condition.d)
        # A sweep pays for an audit in each of its conditions.
        is_cheap = self._record_size <= _CHEAP_VALUES and not condition.label and trials > _FEW_TRIALS
        is_affordable = is_cheap or trials > _MANY_TRIALS
        self._quota = _MOST_OF_A_KIND if is_affordable else 1
        self._chosen: dict[Hashable, list[int]] = defaultdict(list)
        self.records = Cache(most=1)
        """The latest record in float64. Conditions that have the same records may share this."""
        self._once, self._lock = Cache(), threading.Lock()

    def select_first(self, trials: range) -> list[int]:
        """Return the trials of a batch that are audited whatever their outcome. Call it before the batch runs."""
        return self._select("any", trials)

    def prepare(self, trial: int) -> None:
        """Compile the plain trial while the engine compiles. Errors are ignored here, and recur in the audit."""
        condition = self._condition

        def precompile() -> None:
            with suppress(Exception):
                Comparison(
                    condition, self._host_for(trial), self._record(trial), FittedModel(*[condition.shape.blank] * 2)
                )

        if self._record_size <= MOST_VALUES:
            _PRECOMPILED.get((condition.setup.identity, condition.n, condition.needs_states), precompile)

    def findings(self, trials: np.ndarray, rows: TrialRow, first: list[int]) -> list[Finding]:
        """Audit the chosen trials of a judged batch, and return the findings.

        `first` is the result of `select_first`. Where one of those trials has failed, the next that has numbers takes
        its place.
        """
        outcomes = rows.judgement.outcome
        is_judged = (outcomes != FAILED).any(1)
        violating = (
            self._select(column, trials[is_violated]) for column, is_violated in enumerate(outcomes.T == VIOLATED)
        )
        chosen = [trial for violators in violating for trial in violators]
        has_failed = (outcomes[:, [planned.is_admissible for planned in self._condition.bounds]] == FAILED).any(1)
        chosen += [*trials[is_judged][: np.isin(trials, first).sum()], *self._select("failed", trials[has_failed])]
        return [
            finding
            for trial in sorted(set(map(int, chosen)))
            for finding in self._audited(trial, entry(rows, trial - trials[0]))
        ]

    def _select(self, kind: Hashable, candidates: np.ndarray | range) -> list[int]:
        """Return the candidates that are to be audited as trials of this kind, and record them.

        Batches finish in any order, so a trial is taken if it is among the lowest of its kind so far.
        """
        offered = set(map(int, candidates[: self._quota]))
        with self._lock:
            self._chosen[kind] = sorted(offered.union(self._chosen[kind]))[: self._quota]
            return [trial for trial in self._chosen[kind] if trial in offered]

    def _audited(self, trial: int, row: TrialRow) -> list[Finding]:
        """Return the findings for one trial, or a single finding that says why it could not be audited."""
        if self._record_size > MOST_VALUES:
            return [Finding(trial, None, f"a record has over {MOST_VALUES:,} numbers")]
        try:
            with np.errstate(all="ignore"):  # what is not finite is a disagreement
                return [finding.storable() for finding in self._compared(trial, row)]
        except Exception as error:  # a model, a loss or a bound may fail in float64, and its study must still run
            cause = str(error).strip().partition("\n")[0]
            return [Finding(trial, None, "memory ran out" if is_out_of_memory(error) else f"in float64, {cause}")]

    def _compared(self, trial: int, row: TrialRow) -> Iterator[Finding]:
        """Yield the findings of every comparison of one trial.

        A difference is put down to chance only if float32 is seen to simulate the system without bias.
        """
        yield from self._compare_failures(trial, row)
        simulation_findings: list[Finding] = []
        for comparison, compare in self._comparisons(trial, row):
            findings = list(compare(comparison))
            is_rounded = not self._condition.setup.is_float64
            if is_rounded and any(finding.disagrees or _differs_visibly(finding) for finding in findings):
                simulation_findings = self._once.get("simulation", partial(self._compare_simulation, trial, comparison))
                if not any(finding.disagrees for finding in simulation_findings):
                    findings = _with_chance(comparison, compare)
            yield from findings
        yield from (finding._replace(trial=trial) for finding in simulation_findings)

    def _comparisons(self, trial: int, row: TrialRow) -> Iterator[tuple[Comparison, Compare]]:
        """Yield each comparison to make, with the float64 trial to make it on.

        There is one for a least-squares fit, and one for each bound that did not fail.
        """
        host = self._host_for(trial)
        compare_with = partial(Comparison, self._condition, host, self._record(trial))

        @cache
        def comparison_for(kind: str) -> Comparison:
            model = row.models[kind]
            return compare_with(model if model.box else model._replace(params=host.quantize(model.fitted)), kind)

        judged = np.flatnonzero(row.judgement.outcome != FAILED).tolist()
        if judged and row.fitted is not None and self._condition.setup.model.is_least_squares:
            yield comparison_for(WHOLE), partial(Comparison.compare_fit, fitted=row.fitted)
        for column in judged:
            if row.fitted is None:
                assert row.member is not None
                comparison = compare_with(FittedModel(*[entry(self._members, row.member[column])] * 2))
            else:
                comparison = comparison_for(self._condition.bounds[column].bound.covers)
            engine, metrics = entry(row.first_judgement, column), row.metrics[column]
            yield comparison, partial(Comparison.compare, column=column, engine=engine, metrics=metrics)

    def _compare_failures(self, trial: int, row: TrialRow) -> Iterator[Finding]:
        """Yield a finding for each bound that failed on a number which is finite in float64, as after an overflow."""
        engine = np.array(row.judgement[:3])
        is_lost = (row.judgement.outcome == FAILED) & ~np.isfinite(engine).all(0)
        columns = [column for column in np.flatnonzero(is_lost) if self._condition.bounds[column].is_admissible]
        if not columns or self._condition.setup.is_float64:
            return
        record = self._record(trial)
        if not record.is_finite():
            return
        host = self._host_for(trial)
        model = host.quantized_fit(record) if self._members is None else FittedModel(*[entry(self._members, 0)] * 2)
        losses = host.losses(model, record)
        for column in columns:
            planned = self._condition.bounds[column]
            plain = ends_of(planned, self._condition, losses, host.trial_data(record, model), keeps_draws=False)[:3]
            lost = np.flatnonzero(~np.isfinite(engine[: 2 + planned.bound.is_claim, column]))
            if lost.size and np.isfinite(plain).all() and np.isfinite(losses).all():
                yield Finding(trial, planned.name, Judgement._fields[lost[0]], None, plain[lost[0]], 0.0)

    def _compare_simulation(self, trial: int, comparison: Comparison) -> list[Finding]:
        """Test whether float32 biases the simulation, in single steps and over the records of a few trials."""
        count = min(power_of_two_within(2 * _POINTS_FOR_A_BIAS // self._condition.n), PIECES)
        others = map(self._host_for, self._until_stopped(range(trial + 1, trial + count)))
        return [*comparison.compare_steps(), comparison.compare_records(others)]

    def _record(self, trial: int) -> Record:
        return self.records.get(trial, self._host_for(trial).simulate)


def _with_chance(comparison: Comparison, compare: Compare) -> list[Finding]:
    """Repeat a comparison, allowing for rounding having sent the record on another course.

    Where chaos has sent the two records apart, the engine is first compared on the record that float32 gives.
    Otherwise, or if that disagrees too, the tolerances are widened.
    """
    if comparison.has_parted:
        findings = list(compare(comparison.on_rounded_record()))
        if not any(finding.disagrees for finding in findings):
            return findings
    return list(compare(comparison, allows_chance=True))


def _differs_visibly(finding: Finding) -> bool:
    """Return whether an empirical risk differs visibly between the precisions, even if within its tolerance.

    A mean of a few points can be within that by luck, so any such difference calls for a test of the simulation.
    """
    engine, plain = finding.engine or 0, finding.plain or 0
    return finding.quantity == "empirical" and abs(engine - plain) > _VISIBLE_DIFFERENCE * plain
