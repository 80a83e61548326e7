"""Runs *siblings* together: conditions that have the same records, as those do that differ only in δ or in bits.

One program simulates each record and fits it once, and then loops over the siblings to quantize and bound. The loop is
over their numbers, so its length costs no time to compile. Only siblings with other code, such as a bound with other
arguments, add a loop of their own. Where all have one quantizer, the model's losses and its path risk are taken before
the loops. All that follows the program is done for each sibling as if it ran alone.
"""

import time
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.batching import map_in_groups, padded, power_of_two_within, side_by_side
from qbjax._xla.memory import is_out_of_memory
from qbjax.arrays import Array, PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.random import Stream, stream_key
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.parameters import entry, stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.measures import Reading, read
from qbjax.study.engine.segments import Segments
from qbjax.study.engine.shared_lags import Written, unfolded
from qbjax.study.engine.witness import needs_witness
from qbjax.study.spec.bound_names import BOUND_PREFIX
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import Enlargements
from qbjax.study.trial.row import BatchResult, TrialRow

MOST_SIBLINGS = 16
"""The most conditions that run together."""

_KEYS_AFTER_THE_FIT = ("delta", "spacing", "kappa", "epsilon", "mixing")


def kinship(condition: Condition) -> Hashable:
    """Return a key that is equal for conditions of one study which can run together."""
    setup = condition.setup
    # A fit on the host is handed to the program with the record, so there must be one for all.
    is_fit_shared = not (_fit_reads_quantizer(setup) and not setup.is_tuned)
    free = (*_KEYS_AFTER_THE_FIT, BOUND_PREFIX.rstrip("."), *("quantizer",) * is_fit_shared)
    values = [(key, id(value)) for key, value in condition.label.items() if key.partition(".")[0] not in free]
    effort = condition.effort, setup.is_float64, setup.system.burn_in
    return tuple(values), effort, condition.needs_states, condition.training


class Siblings:
    """Runs the trials of several conditions of one `kinship` on one device. Several threads may share it.

    The arguments after `conditions` are those of `Evaluator`.
    """

    def __init__(self, conditions: Sequence[Condition], *settings: Any) -> None:
        # The condition with the most models to judge sets the layout for all.
        largest = max(conditions, key=lambda condition: condition.total_bits)
        self.leader = leader = Evaluator(largest, *settings)
        self._evaluators = [
            leader if condition is largest else Evaluator(condition, *settings, beside=leader)
            for condition in conditions
        ]
        self._loops: dict[Hashable, list[Evaluator]] = {}
        for evaluator in self._evaluators:
            inputs = evaluator.condition.setup.numbers(), evaluator.members
            code = evaluator.condition.setup.identity, evaluator.plan, str(jax.tree.map(np.shape, inputs))
            self._loops.setdefault(code, []).append(evaluator)
            evaluator.run_kernel = partial(self._run_alone, evaluator)
        setups = [evaluator.condition.setup for evaluator in self._evaluators]
        has_one_quantizer = all(setup.quantizer is setups[0].quantizer for setup in setups)
        self._shares_fit = largest.event != "uniform" and (has_one_quantizer or not _fit_reads_quantizer(setups[0]))
        # Forecasts and episodes are read from a copy of the record in time order, which each sibling makes.
        is_reordered = largest.setup.horizon or largest.setup.system.episode
        self._shares_losses = self._shares_fit and has_one_quantizer and not is_reordered

    def rows(self, trials: range, is_audited: bool = True) -> BatchResult:
        """Run any number of trials, and return the first condition's result with those of the others as `siblings`."""
        began = time.monotonic()
        # Were the choice left until the trials have run, a later batch that ends sooner would be audited too.
        chosen = [evaluator.auditor.select_first(trials) if is_audited else [] for evaluator in self._evaluators]
        with ThreadPoolExecutor(1) as helper:
            helper.submit(self.leader.prepare_audit, chosen[0])
            try:
                self._choose_witnesses()
                first_runs: Sequence[TrialRow | None] = self._first_runs(trials)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                first_runs = [None] * len(self._evaluators)  # each then finds a layout that fits
        first, *others = (
            evaluator.rows(trials, is_audited, run) for evaluator, run in zip(self._evaluators, first_runs, strict=True)
        )
        if first.findings:
            self.leader.auditor.records.clear()
        return first._replace(seconds=time.monotonic() - began, fewest=self.leader.fewest, siblings=others)

    def _choose_witnesses(self) -> None:
        """Choose each condition's witness, from one run of the first trial for all."""
        runs: list[TrialRow] = []

        def first_trial(place: int) -> TrialRow:
            runs[:] = runs or self._first_runs(range(1))
            return runs[place]

        for place, evaluator in enumerate(self._evaluators):
            if needs_witness(evaluator.condition):
                evaluator.choose_witness(partial(first_trial, place))

    def _first_runs(self, trials: range) -> list[TrialRow]:
        """Return the kernel's rows for each condition."""
        plan = self.leader.plan
        parts = []
        for start in trials[:: plan.layout.batch]:
            numbers = np.arange(start, min(start + plan.layout.batch, trials.stop))
            _, *inputs = self.leader.program_inputs(numbers, plan)
            shared = {evaluator: evaluator.shared_inputs(numbers, plan) for evaluator in self._evaluators}
            parts.append(self._run(shared, inputs, plan))
        return [
            jax.tree.map(lambda *leaves: np.concatenate(leaves), *(part[evaluator] for part in parts))
            for evaluator in self._evaluators
        ]

    def _run_alone(self, evaluator: Evaluator, shared: kernel.Shared, *inputs: PyTree, plan: kernel.Plan) -> TrialRow:
        """Run the siblings' program for one of them, as `Evaluator.run_kernel` would run a program of its own."""
        return self._run({evaluator: shared}, inputs, plan)[evaluator]

    def _run(
        self, shared: Mapping[Evaluator, kernel.Shared], inputs: Sequence[PyTree], plan: kernel.Plan
    ) -> dict[Evaluator, TrialRow]:
        """Run the program for the evaluators in `shared`, and return the rows of each for the trials that count."""
        loops, plans = [], []
        places: dict[Evaluator, tuple[int, int]] = {}
        for number, evaluators in enumerate(self._loops.values()):
            wanted = [evaluator for evaluator in evaluators if evaluator in shared]
            places |= {evaluator: (number, place) for place, evaluator in enumerate(wanted)}
            turns = [(evaluator.condition.setup.numbers(), shared[evaluator]) for evaluator in wanted]
            idle = evaluators[0]
            turns = turns or [(idle.condition.setup.numbers(), idle.shared_inputs(np.zeros(1, int), plan))]
            room = power_of_two_within(2 * max(len(evaluators), 2) - 1)  # one program serves sweeps of like sizes
            loops.append(_Loop(padded(stacked(turns), room), np.int32(len(wanted))))
            plans.append(replace(idle.plan, layout=plan.layout, stepping=plan.stepping))
        each = tuple(evaluators[0].condition.setup for evaluators in self._loops.values())
        setups = _Setups(each, each[0])
        static: dict[str, Any] = {
            "plans": tuple(plans),
            "shares_fit": self._shares_fit,
            "shares_losses": self._shares_losses,
        }
        rows = jax.device_get(self.leader.context.programs.call(run_siblings, setups, tuple(loops), *inputs, **static))
        count = inputs[1]
        return {
            evaluator: jax.tree.map(np.copy, entry(rows[number], (slice(count), place)))
            for evaluator, (number, place) in places.items()
        }


def _fit_reads_quantizer(setup: Setup) -> bool:
    return setup.model.takes_quantizer or setup.model.fits_by == "members"


@dataclass(frozen=True)
class _Setups:
    """A setup for each loop, as one `Subject` of a program. Each loop brings its own numbers."""

    each: tuple[Setup, ...]
    simulating: Setup
    """The setup that simulates and fits."""

    @property
    def identity(self) -> Hashable:
        return tuple(setup.identity for setup in self.each)

    def numbers(self) -> PyTree:
        return self.simulating.numbers()

    def with_numbers(self, numbers: PyTree) -> Self:
        return replace(self, simulating=self.simulating.with_numbers(numbers))


class _Loop(NamedTuple):
    """The siblings that have the same code."""

    turns: tuple[PyTree, kernel.Shared]
    """The numbers of each one's setup, and its shared inputs, stacked and padded. The first `length` count."""
    length: Array | np.integer


def run_siblings(
    setups: _Setups,
    loops: tuple[_Loop, ...],
    trials: Array,
    count: Array,
    prepared: kernel.Prepared | None,
    *,
    plans: tuple[kernel.Plan, ...],
    shares_fit: bool,
    shares_losses: bool,
) -> tuple[TrialRow, ...]:
    """Do what `kernel.run_batch` does, for all siblings. Each loop's row has the leading axes (trials, siblings)."""
    setup, shared = setups.simulating, entry(loops[0].turns[1], 0)
    # The records must serve the targets of all.
    plan = replace(plans[0], targets=tuple(target for plan in plans for target in plan.targets))

    def assess(trial: Array, record: Written | Segments, *given: PyTree) -> tuple[TrialRow, ...]:
        fitted, trained, redraws_as = given or (None, None, None)
        if shares_fit and fitted is None:
            fitted, trained = kernel.fits(setup, plan, stream_key(shared.seed, Stream.FIT, trial), record)

        readings = {}
        if shares_losses and not isinstance(record, Segments):
            redraw_key = stream_key(shared.seed, Stream.REDRAW, trial if redraws_as is None else redraws_as)
            firsts = [entry(loop.turns[1], 0) for loop in loops]
            readings = _readings(setup, plan, firsts, fitted, record, redraw_key)

        def rows_of(setup: Setup, plan: kernel.Plan, loop: _Loop) -> TrialRow:
            def row(numbers: PyTree, shared: kernel.Shared) -> TrialRow:
                inputs = trial, record, fitted, trained, redraws_as, readings
                return kernel.assess(setup.with_numbers(numbers), plan, shared, *inputs)

            return map_in_groups(lambda turn, _: (side_by_side(row, *turn), None), loop.turns, loop.length, 1)

        return tuple(map(rows_of, setups.each, plans, loops))

    rows, is_joined = kernel.for_each_trial(assess, setup, shared, trials, count, prepared, plan)
    return tuple(kernel.unless_unjoined(row, is_joined) for row in rows)


def _readings(
    setup: Setup, plan: kernel.Plan, firsts: list[kernel.Shared], fitted: PyTree, record: Written, redraw_key: Array
) -> dict[str, Reading]:
    """Read the record once with the fitted model, and once with the witness. `firsts` has each loop's first turn."""

    def read_with(params: PyTree, enlargements: Enlargements) -> Reading:
        reading = read(setup, plan.targets, FittedModel(params, params), unfolded(record), redraw_key, enlargements)
        return jax.tree.map(jnp.asarray, reading)

    # Only a sibling that runs alone has enlargements, and then the other loops are idle.
    enlargements = jnp.stack([shared.enlargements for shared in firsts]).max()
    readings = {WHOLE: read_with(materialize(setup.quantize(fitted)), enlargements)}
    witnesses = [shared.witness for shared in firsts if shared.witness]
    if witnesses:
        is_wanted = jnp.stack([is_wanted for is_wanted, _ in witnesses]).any()
        readings[kernel.WITNESS] = lax.cond(is_wanted, lambda: read_with(witnesses[0][1], 0), lambda: readings[WHOLE])
    return readings
