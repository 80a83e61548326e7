"""The compiled program of a batch: simulate, fit, quantize and evaluate the bounds, as trial/plain.py does for one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.batching import map_in_groups, side_by_side
from qbjax.arrays import Array, PyTree
from qbjax.bounds import Terms
from qbjax.bounds.bound import WHOLE
from qbjax.models.pairs import HeldPairs
from qbjax.random import Stream, stream_key, stream_keys
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.fitted_model import Box, FittedModel, held_out_models, in_box
from qbjax.study.adapters.parameters import entry, is_float
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.measures import BoundUnderTest, measure, measure_witness
from qbjax.study.engine.segments import Segments
from qbjax.study.engine.shared_lags import unfolded
from qbjax.study.engine.simulate import Simulator, Start, trimmed
from qbjax.study.engine.stepping import Stepping
from qbjax.study.record import Record
from qbjax.study.targets import Target, maxima
from qbjax.study.trial.row import TrialRow
from qbjax.study.trial.verdict import Judgement, judge, neediest, worst

_STARTED_TOGETHER = 16
"""The number of trials whose burn-ins run side by side, where their records are simulated in smaller groups.

A burn-in takes one step after another, so it vectorises only across trials.
"""


@dataclass(frozen=True)
class Plan:
    """The static arguments of a batch's program: all that shapes it, besides the `Setup`."""

    n: int
    bounds: tuple[BoundAdapter, ...]
    targets: tuple[Target, ...]
    """For each bound, the true value that it is judged against."""
    layout: Layout
    stepping: Stepping
    training: int = 0
    """The number of pairs in the training part, or 0 if no bound holds a part out."""
    witnessed_bounds: tuple[int, ...] = ()
    """The indices of the bounds for which the witness is measured: see witness.py."""

    @property
    def needs_states(self) -> bool:
        return any(target.needs_states for target in self.targets)


class Members(NamedTuple):
    """Every model of the class, stacked, for the uniform event, which asks whether any of them violates a bound.

    `risk` and `risk_error` come from `TargetContext.model_values`, and have shape (members, bounds).
    """

    params: PyTree
    risk: Array
    risk_error: Array


class Shared(NamedTuple):
    """The traced inputs that all trials of a batch share."""

    seed: Array
    terms: tuple[Terms, ...]
    enlargements: Array
    """How many times to enlarge the samples of the targets that depend on the record."""
    members: Members | None
    warm_up: Forgetting | None
    witness: tuple[Array, PyTree] | None = None
    """Whether this batch measures the witness, and its parameters."""


class FromHost(NamedTuple):
    """What the host makes for each trial of a batch where the kernel cannot: the record, and perhaps the fits."""

    record: Record
    fitted: PyTree = None
    """The unquantized parameters fitted on the whole record, or None if the kernel fits them."""
    trained: PyTree = None
    """The same, fitted on the training part."""


def run_batch(
    setup: Setup, shared: Shared, trials: Array, count: Array, given: FromHost | None, *, plan: Plan
) -> TrialRow:
    """Run a batch of trials, and return a `TrialRow` with the trials on its leading axis.

    A fitted model's row is not yet judged: the host adds the true values that depend on the model alone.

    Args:
        setup: the system, model, quantizer and loss.
        shared: the traced inputs that all the trials share.
        trials: the trial numbers, padded to `plan.layout.batch`.
        count: how many of them are wanted. The later rows mean nothing.
        given: the host's records and fits, or None to simulate here.
        plan: the static settings.
    """
    assess, layout = partial(_assess, setup, plan, shared), plan.layout
    if given is None:
        return TrialRow(*for_each_record(assess, setup, shared, trials, count, plan))

    def of_group(group: PyTree, _: None) -> tuple[TrialRow, None]:
        return _in_turn(
            lambda trial_inputs: assess(trial_inputs[0], *materialize(trial_inputs[1])), group, layout.together
        ), None

    return TrialRow(*map_in_groups(of_group, (trials, given), count, layout.width))


def for_each_record(
    function: Callable[[Array, Record | Segments], PyTree],
    setup: Setup,
    shared: Shared,
    trials: Array,
    count: Array,
    plan: Plan,
) -> PyTree:
    """Simulate the first `count` trials, and return `function(trial, record)` for each, stacked.

    The trials run in the groups of `plan.layout`. The float results of a trial whose burn-in lanes did not join are
    NaN.
    """
    layout, stepping = plan.layout, plan.stepping
    simulator = Simulator(setup.stepped, stepping, shared.warm_up, plan.needs_states)

    def starts_of(trials: Array) -> Start:
        return simulator.starts(stream_keys(shared.seed, Stream.RECORD, trials))

    def of_held(trials: Array, records: Record) -> PyTree:
        """Apply `function` to records that were simulated step by step, and are held whole."""
        return _in_turn(
            lambda trial_and_record: function(trial_and_record[0], materialize(trimmed(trial_and_record[1], plan.n))),
            (trials, records),
            layout.together,
        )

    def in_lanes(trial: Array, start: Start, buffer: PyTree) -> tuple[PyTree, PyTree]:
        """Simulate one record in lanes, into `buffer`. Return the function's result and the buffer."""
        piece = simulator.piece(start, 0, plan.n, buffer)
        return function(trial, unfolded(piece.written)), None if buffer is None else piece.buffer

    def in_segments(trial: Array, start: Start, _: None) -> tuple[PyTree, None]:
        """Apply `function` to one long record, which is simulated and read in segments."""
        is_needed = shared.members is not None or not setup.model.fits_in_passes
        return function(trial, Segments(simulator, start, plan.n).kept_if_possible(is_needed)), None

    def of_group(group: tuple[Array, Start | None], buffer: PyTree) -> tuple[PyTree, PyTree]:
        """Run one group of trials. Return their results, and the buffer for the next group, if there is one."""
        trials, starts = group[0], group[1] or starts_of(group[0])
        if stepping.cuts or stepping.lane_steps:
            results, buffer = side_by_side(in_segments if stepping.cuts else in_lanes, trials, starts, buffer)
        else:
            records = simulator.stepwise(starts, 0, plan.n, buffer)[1]
            results, buffer = of_held(trials, records), buffer and records
        return jax.tree.map(partial(_nan_where, jnp.isnan(starts.flaw)), results), buffer

    starts = buffer = None
    if layout.width < _STARTED_TOGETHER <= layout.batch:
        starts = map_in_groups(lambda group, _: (starts_of(group), None), trials, count, _STARTED_TOGETHER)
    # Allocate one group's record buffer here, so that all the groups write over the same memory.
    if layout.groups > 1 and not stepping.cuts:
        first_starts = entry(starts, slice(layout.width)) or starts_of(trials[: layout.width])
        buffer = (
            jax.vmap(lambda start: simulator.buffer(start, plan.n))(first_starts)
            if stepping.lane_steps
            else simulator.stepwise_buffer(first_starts, plan.n)
        )
    return map_in_groups(of_group, (trials, starts), count, layout.width, buffer)


def _nan_where(is_flawed: Array, results: Array) -> Array:
    """Set the results of the flawed trials, on the leading axis, to NaN. Integer results are left as they are."""
    return (
        jnp.where(is_flawed.reshape(-1, *[1] * (results.ndim - 1)), jnp.nan, results) if is_float(results) else results
    )


def _assess(
    setup: Setup,
    plan: Plan,
    shared: Shared,
    trial: Array,
    record: Record | Segments,
    fitted: PyTree = None,
    trained: PyTree = None,
) -> TrialRow:
    """Fit and quantize a model on one trial's record, evaluate every bound, and return the trial's row.

    `fitted` and `trained` are the host's fits, if it did those. For the uniform event nothing is fitted: every member
    of the class is judged, and the worst is kept.
    """
    questions = list(map(BoundUnderTest, plan.bounds, shared.terms, plan.targets))
    redraw_key, fit_key = (stream_key(shared.seed, stream, trial) for stream in (Stream.REDRAW, Stream.FIT))

    def measured(model: FittedModel, kind: str) -> Judgement:
        """Evaluate on this model the bounds that cover its kind (see `Bound.covers`)."""
        of_kind = [question for question in questions if question.adapter.bound.covers == kind]
        return measure(setup, of_kind, model, record, redraw_key, shared.enlargements)

    def of_member(member: Members) -> Judgement:
        judgement = measured(FittedModel(member.params, member.params), WHOLE)
        # A bound's true value depends on the record or on the model alone, and is zero in the other term.
        return judgement._replace(
            risk=judgement.risk + member.risk, risk_error=judgement.risk_error + member.risk_error
        )

    witnessed = None
    if shared.witness is not None:
        is_wanted, witness = shared.witness
        witnessed_questions = [questions[place] for place in plan.witnessed_bounds]
        skipped = (jnp.zeros(len(witnessed_questions)),) * 2
        witnessed = lax.cond(
            is_wanted, lambda: measure_witness(setup, witnessed_questions, witness, record, redraw_key), lambda: skipped
        )

    if shared.members is not None:
        judgement = _in_turn(of_member, shared.members, plan.layout.members)
        judgement = judge(
            judgement.empirical, judgement.upper, judgement.risk, judgement.risk_error, maxima(plan.targets, setup)
        )
        return TrialRow(worst(judgement), member=neediest(judgement), witness=witnessed)

    def quantized_fit(given: PyTree, pairs: Record | Segments) -> FittedModel:
        """Fit a model to the pairs, unless the host's fit is `given`, and quantize it."""
        own = fit(setup, fit_key, pairs) if given is None else given
        return FittedModel(own, materialize(setup.quantize(own)))

    def refitted(box: Box) -> FittedModel:
        """Return a fit to the whole record, projected into the box around the training part's model and quantized."""
        pairs = HeldPairs(record.x, record.y) if isinstance(record, Record) else record
        refit = setup.model.refit(box.centre, pairs) if setup.model.refits_from_a_start else whole.fitted
        return materialize(in_box(setup, refit, box))

    def of_fit(model: FittedModel, kind: str) -> Judgement:
        """Evaluate the bounds on a fitted model. A fit that is not finite gives NaN, which fails the trial."""
        judgement = measured(model, kind)
        is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(model.fitted)]).all()
        return judgement._replace(empirical=jnp.where(is_finite, judgement.empirical, jnp.nan))

    kinds, whole, held_out = [adapter.bound.covers for adapter in plan.bounds], quantized_fit(fitted, record), {}
    if plan.training:
        training_model = quantized_fit(trained, materialize(record.head(plan.training)))
        held_out = held_out_models(kinds, training_model, refitted, shared.terms[0].epsilon)
    models = {WHOLE: whole} | held_out
    judgement = _in_order_of(kinds, {kind: of_fit(models[kind], kind) for kind in dict.fromkeys(kinds)})
    return TrialRow(
        judgement, whole.params, whole.fitted, setup.saturated(whole.fitted), held_out=held_out, witness=witnessed
    )


def _in_order_of(kinds: list[str], found: dict[str, Judgement]) -> Judgement:
    """Merge the judgements of each kind of model into one, with an entry for each bound in the order of `kinds`."""
    if len(found) == 1:
        return found[kinds[0]]
    entries = [entry(found[kind], kinds[:column].count(kind)) for column, kind in enumerate(kinds)]
    return jax.tree.map(lambda *values: jnp.stack(values), *entries)


@jax.named_scope("fit")
def fit(setup: Setup, key: Array, record: Record | Segments) -> PyTree:
    """Return the unquantized parameters. A record in segments is held whole only if the model cannot fit in passes."""
    if isinstance(record, Record):
        return setup.fit(key, record)
    return setup.fit_in_passes(key, record) if setup.model.fits_in_passes else setup.fit(key, record.whole())


def _in_turn(function: Callable[[PyTree], PyTree], items: PyTree, together: int) -> PyTree:
    """Map over the leading axis, `together` items at a time, which must divide its length."""
    return lax.map(function, items, batch_size=together if together > 1 else None)
