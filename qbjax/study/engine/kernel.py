"""The compiled program of a batch: simulate, fit, quantize and evaluate the bounds, as trial/plain.py does for one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.batching import map_in_groups, side_by_side
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds import Terms
from qbjax.bounds.bound import WHOLE
from qbjax.models.pairs import HeldPairs, Pairs
from qbjax.random import Stream, stream_key, stream_keys
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.fitted_model import Box, FittedModel, held_out_models, in_box
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.measures import (
    BoundAndTarget,
    Reading,
    TrialDraws,
    measure,
    measure_witness,
    needs_whole_record,
)
from qbjax.study.engine.segments import Segments
from qbjax.study.engine.shared_lags import LaggedPairs, SharedLags, Written, unfolded
from qbjax.study.engine.simulate import Simulator, Start, trimmed
from qbjax.study.engine.stepping import Stepping
from qbjax.study.record import Record
from qbjax.study.targets import Enlargements, Target, maxima
from qbjax.study.trial.row import Metrics, TrialRow
from qbjax.study.trial.verdict import Measurement, Status, neediest, worst

WITNESS = "witness"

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

    @property
    def signs(self) -> np.ndarray:
        return np.array([adapter.bound.sign for adapter in self.bounds])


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
    enlargements: Enlargements
    """How many times to enlarge the samples of the targets that depend on the record."""
    members: Members | None
    warm_up: Forgetting | None
    witness: tuple[Array | np.bool_, PyTree] | None = None
    """Whether this batch measures the witness, and its parameters."""


class Prepared(NamedTuple):
    """What the caller hands to the kernel for each trial, in place of simulating there: a record, and perhaps fits."""

    record: Record
    fitted: PyTree = None
    """The unquantized parameters fitted on the whole record, or None if the kernel fits them."""
    trained: PyTree = None
    """The same, fitted on the training part."""
    redraws_as: Array | None = None
    """The number of the trial whose key redraws steps for a path risk, if that is not this trial's own."""


def run_batch(
    setup: Setup, shared: Shared, trials: Array, count: Array, prepared: Prepared | None, *, plan: Plan
) -> TrialRow:
    """Run a batch of trials, and return a `TrialRow` with the trials on its leading axis.

    A fitted model's row is not yet judged: the host adds the true values that depend on the model alone.

    Args:
        setup: the system, model, quantizer and loss.
        shared: the traced inputs that all the trials share.
        trials: the trial numbers, padded to `plan.layout.batch`.
        count: how many of them are wanted. The later rows mean nothing.
        prepared: the trials' records and fits, or None to simulate here.
        plan: the static settings.
    """
    function = partial(assess, setup, plan, shared)
    return unless_unjoined(*for_each_trial(function, setup, shared, trials, count, prepared, plan))


def unless_unjoined(rows: TrialRow, is_joined: Array | None) -> TrialRow:
    """Return the rows with the status `LANES_UNJOINED` in the trials whose lanes did not join."""
    if is_joined is None:
        return rows
    status = rows.judgement.status
    status = Status.LANES_UNJOINED.unless(is_joined.reshape(-1, *[1] * (status.ndim - 1)), status)
    return rows._replace(judgement=rows.judgement._replace(status=status))


def for_each_trial(
    function: Callable[..., PyTree],
    setup: Setup,
    shared: Shared,
    trials: Array,
    count: Array,
    prepared: Prepared | None,
    plan: Plan,
) -> tuple[PyTree, Array | None]:
    """Do as `for_each_record` does; or with `prepared`, give `function` each trial's number and its fields of that."""
    if prepared is None:
        return for_each_record(function, setup, shared, trials, count, plan)

    def run_group(group: PyTree, _: None) -> tuple[PyTree, None]:
        return _in_turn(lambda inputs: function(inputs[0], *materialize(inputs[1])), group, plan.layout.together), None

    return map_in_groups(run_group, (trials, prepared), count, plan.layout.width), None


def for_each_record(
    function: Callable[[Array, Written | Segments], PyTree],
    setup: Setup,
    shared: Shared,
    trials: Array,
    count: Array,
    plan: Plan,
) -> tuple[PyTree, Array]:
    """Simulate the first `count` trials, in the groups of `plan.layout`, and apply `function(trial, record)` to each.

    Returns its results, stacked, and for each trial whether its lanes joined. Segments that are not kept are simulated
    only as `function` reads them, so it is for that to see whether theirs join.
    """
    layout, stepping = plan.layout, plan.stepping
    simulator = Simulator(setup.stepped, stepping, shared.warm_up, plan.needs_states)

    def starts_of(trials: Array) -> Start:
        return simulator.starts(stream_keys(shared.seed, Stream.RECORD, trials))

    def on_whole_record(trial_and_record: tuple[Array, Record]) -> PyTree:
        trial, record = trial_and_record
        return function(trial, materialize(trimmed(record, plan.n)))

    def in_lanes(trial: Array, start: Start, buffer: PyTree) -> tuple[PyTree, Numeric, PyTree]:
        """Simulate one record in lanes, into `buffer`. Return the result, whether the lanes joined, and the buffer."""
        piece = simulator.piece(start, 0, plan.n, buffer)
        return function(trial, piece.written), piece.is_joined, None if buffer is None else piece.buffer

    def in_segments(trial: Array, start: Start, _: None) -> tuple[PyTree, Numeric, None]:
        """Do the same for one long record, which is simulated and read in segments."""
        is_read_whole = not setup.model.fits_in_passes or needs_whole_record(setup, plan.targets)
        segments = Segments(simulator, start, plan.n).kept_if_possible(is_read_whole or shared.members is not None)
        return function(trial, segments), jnp.asarray(segments.is_joined), None

    def run_group(group: tuple[Array, Start | None], buffer: PyTree) -> tuple[PyTree, PyTree]:
        """Run one group of trials. Return their results, and the buffer for the next group, if there is one."""
        trials = group[0]
        starts = group[1] or starts_of(trials)
        if stepping.cuts or stepping.lane_steps:
            run = in_segments if stepping.cuts else in_lanes
            results, is_joined, buffer = side_by_side(run, trials, starts, buffer)
            return (results, starts.is_joined & is_joined), buffer
        records = simulator.stepwise(starts, 0, plan.n, buffer)[1]
        results = _in_turn(on_whole_record, (trials, records), layout.together)
        return (results, starts.is_joined), None if buffer is None else records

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
    return map_in_groups(run_group, (trials, starts), count, layout.width, buffer)


def assess(
    setup: Setup,
    plan: Plan,
    shared: Shared,
    trial: Array,
    record: Written | Segments,
    fitted: PyTree = None,
    trained: PyTree = None,
    redraws_as: Array | None = None,
    readings: Mapping[str, Reading] = {},
) -> TrialRow:
    """Fit and quantize a model on one trial's record, evaluate every bound, and return the trial's row.

    The four arguments from `record` on are the fields of `Prepared`. `readings` may hold that of the model of a kind,
    or of the `WITNESS`. For the uniform event nothing is fitted: every member of the class is judged, and the worst is
    kept.
    """
    bounds = list(map(BoundAndTarget, plan.bounds, shared.terms, plan.targets))
    redraw_key = stream_key(shared.seed, Stream.REDRAW, trial if redraws_as is None else redraws_as)
    draws = TrialDraws(shared.seed, trial, redraw_key)

    def measure_model(model: FittedModel, kind: str) -> tuple[Measurement, list[Metrics]]:
        """Evaluate on this model the bounds that cover its kind (see `Bound.covers`)."""
        covering = [bound for bound in bounds if bound.adapter.bound.covers == kind]
        return measure(setup, covering, model, record, draws, shared.enlargements, readings.get(kind))

    witnessed = None
    if shared.witness is not None:
        is_wanted, witness = shared.witness
        checked = [bounds[place] for place in plan.witnessed_bounds]
        skipped = (jnp.zeros(len(checked)),) * 2
        witnessed = lax.cond(
            is_wanted,
            lambda: measure_witness(setup, checked, witness, record, draws, readings.get(WITNESS)),
            lambda: skipped,
        )

    members = shared.members
    if members is not None:
        measurements, metrics = _in_turn(
            lambda params: measure_model(FittedModel(params, params), WHOLE), members.params, plan.layout.members
        )
        judgements = measurements.judged(maxima(plan.targets, setup), plan.signs, members.risk, members.risk_error)
        member = neediest(judgements)
        metrics = [entry(values, member[column]) for column, values in enumerate(metrics)]
        return TrialRow(worst(judgements), member=member, witness=witnessed, metrics=metrics)

    if fitted is None:
        fitted, trained = fits(setup, plan, stream_key(shared.seed, Stream.FIT, trial), record)

    def quantized(params: PyTree) -> FittedModel:
        return FittedModel(params, materialize(setup.quantize(params)))

    def refitted(box: Box) -> FittedModel:
        """Return a fit to the whole record, projected into the box around the training part's model and quantized."""
        refit = setup.model.refit(box.centre, _pairs(record)) if setup.model.refits_from_a_start else whole.fitted
        return materialize(in_box(setup, refit, box))

    def measure_fit(model: FittedModel, kind: str) -> tuple[Measurement, list[Metrics]]:
        """Evaluate the bounds on a fitted model. Saturation or the loss could hide a value that is not finite."""
        measurement, metrics = measure_model(model, kind)
        leaves = jax.tree.leaves((model.fitted, model.params))
        is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in leaves]).all()
        status = jnp.maximum(measurement.status, Status.INVALID_FIT.unless(is_finite))
        return measurement._replace(status=status), metrics

    kinds = [adapter.bound.covers for adapter in plan.bounds]
    whole = quantized(fitted)
    held_out = {}
    if plan.training:
        held_out = held_out_models(kinds, quantized(trained), refitted, shared.terms[0].epsilon)
    models = {WHOLE: whole} | held_out
    by_kind = {kind: measure_fit(models[kind], kind) for kind in dict.fromkeys(kinds)}
    measurement, metrics = _in_order_of(kinds, by_kind)
    saturated = setup.saturated(whole.fitted)
    return TrialRow(
        measurement, whole.params, whole.fitted, saturated, held_out=held_out, witness=witnessed, metrics=metrics
    )


def _in_order_of(
    kinds: list[str], by_kind: dict[str, tuple[Measurement, list[Metrics]]]
) -> tuple[Measurement, list[Metrics]]:
    """Merge the measurements and the metrics of each kind of model, with the bounds in the order of `kinds`."""
    if len(by_kind) == 1:
        return by_kind[kinds[0]]
    places = [(by_kind[kind], kinds[:column].count(kind)) for column, kind in enumerate(kinds)]
    entries = [entry(measurement, place) for (measurement, _), place in places]
    return jax.tree.map(lambda *values: jnp.stack(values), *entries), [metrics[place] for (_, metrics), place in places]


def fits(setup: Setup, plan: Plan, key: Array, record: Written | Segments) -> tuple[PyTree, PyTree]:
    """Return the unquantized fit to the whole record, and that to its training part or else None."""
    fitted = fit(setup, key, record)
    if not plan.training:
        return fitted, None
    training_part = (record if isinstance(record, Segments) else unfolded(record)).head(plan.training)
    return fitted, fit(setup, key, materialize(training_part))


@jax.named_scope("fit")
def fit(setup: Setup, key: Array, record: Written | Segments) -> PyTree:
    """Return the unquantized parameters. A record in segments is held whole only if the model cannot fit in passes."""
    if setup.model.fits_in_passes and not isinstance(record, Record):
        return setup.fit_in_passes(key, _pairs(record))
    return setup.fit(key, record.whole() if isinstance(record, Segments) else unfolded(record))


def _pairs(record: Written | Segments) -> Pairs:
    """Return the record as the built-in fits read it."""
    if isinstance(record, Record):
        return HeldPairs(record.x, record.y)
    return LaggedPairs(record) if isinstance(record, SharedLags) else record


def _in_turn(function: Callable[[PyTree], PyTree], items: PyTree, together: int) -> PyTree:
    """Map over the leading axis, `together` items at a time, which must divide its length."""
    return lax.map(function, items, batch_size=together if together > 1 else None)
