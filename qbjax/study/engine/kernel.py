"""The plain trial's pass, tuned, for a batch of trials as one program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.bounds import Terms
from qbjax.bounds.bound import WHOLE
from qbjax.models.pairs import HeldPairs
from qbjax.random import Stream, stream_key, stream_keys
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.covered import Box, Covered, held_out_models, in_box
from qbjax.study.adapters.parameters import entry, is_float
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.measures import Question, measure, measure_witness
from qbjax.study.engine.segments import Segments
from qbjax.study.engine.series import unfolded
from qbjax.study.engine.simulate import Simulator, Start, trimmed
from qbjax.study.engine.stepping import Stepping
from qbjax.study.record import Record
from qbjax.study.targets import Target, maxima
from qbjax.study.trial.row import Row
from qbjax.study.trial.verdict import Judgement, judge, neediest, worst
from qbjax.xla.batching import map_in_groups, side_by_side
from qbjax.xla.walls import materialize

_STARTED_TOGETHER = 16
"""A burn-in takes one step after another, so it wants trials side by side even where their records do not."""


@dataclass(frozen=True)
class Plan:
    """What shapes the program, besides its setup."""

    n: int
    bounds: tuple[BoundAdapter, ...]
    targets: tuple[Target, ...]
    layout: Layout
    stepping: Stepping
    training: int = 0
    witnessed_bounds: tuple[int, ...] = ()

    @property
    def needs_states(self) -> bool:
        return any(target.needs_states for target in self.targets)


class Members(NamedTuple):
    """The whole class for the uniform event, with each model's `Scene.model_values`."""

    params: PyTree
    risk: Array
    risk_error: Array


class Shared(NamedTuple):
    """The traced inputs that all trials of a batch share."""

    seed: Array
    terms: tuple[Terms, ...]
    enlargements: Array
    """For the targets that follow the record."""
    members: Members | None
    warm_up: Forgetting | None
    witness: tuple[Array, PyTree] | None = None
    """Whether this batch measures the witness, and its parameters."""


class FromHost(NamedTuple):
    """For each trial of a batch, what the engine cannot make itself."""

    record: Record
    fitted: PyTree = None
    trained: PyTree = None
    """Fitted on the training part."""


def run_batch(setup: Setup, shared: Shared, trials: Array, count: Array, given: FromHost | None, *, plan: Plan) -> Row:
    """Rows for the first `count` of these trial numbers.

    A fitted model's row is not yet judged: the host adds the true values that depend on the model alone.
    """
    assess, layout = partial(_assess, setup, plan, shared), plan.layout
    if given is None:
        return Row(*for_each_record(assess, setup, shared, trials, count, plan))

    def of_group(group: PyTree, _: None) -> tuple[Row, None]:
        return _in_turn(lambda own: assess(own[0], *materialize(own[1])), group, layout.together), None

    return Row(*map_in_groups(of_group, (trials, given), count, layout.width))


def for_each_record(
    function: Callable[[Array, Record | Segments], PyTree],
    setup: Setup,
    shared: Shared,
    trials: Array,
    count: Array,
    plan: Plan,
) -> PyTree:
    """`function(trial, record)` for each trial, as the layout says."""
    layout, stepping = plan.layout, plan.stepping
    simulator = Simulator(setup.stepped, stepping, shared.warm_up, plan.needs_states)

    def starts_of(trials: Array) -> Start:
        return simulator.starts(stream_keys(shared.seed, Stream.RECORD, trials))

    def of_held(trials: Array, records: Record) -> PyTree:
        return _in_turn(
            lambda own: function(own[0], materialize(trimmed(own[1], plan.n))), (trials, records), layout.together
        )

    def in_lanes(trial: Array, start: Start, room: PyTree) -> tuple[PyTree, PyTree]:
        made = simulator.stretch(start, 0, plan.n, room)
        return function(trial, unfolded(made.written)), None if room is None else made.room

    def in_segments(trial: Array, start: Start, _: None) -> tuple[PyTree, None]:
        is_needed = shared.members is not None or not setup.model.fits_in_passes
        return function(trial, Segments(simulator, start, plan.n).kept_if_possible(is_needed)), None

    def of_group(group: tuple[Array, Start | None], room: PyTree) -> tuple[PyTree, PyTree]:
        trials, starts = group[0], group[1] or starts_of(group[0])
        if stepping.cuts or stepping.lane_steps:
            found, room = side_by_side(in_segments if stepping.cuts else in_lanes, trials, starts, room)
        else:
            made = simulator.stepwise(starts, 0, plan.n, room)[1]
            found, room = of_held(trials, made), room and made
        return jax.tree.map(partial(_nan_where, jnp.isnan(starts.flaw)), found), room

    starts = room = None
    if layout.width < _STARTED_TOGETHER <= layout.batch:
        starts = map_in_groups(lambda group, _: (starts_of(group), None), trials, count, _STARTED_TOGETHER)
    if layout.groups > 1 and not stepping.cuts:
        some = entry(starts, slice(layout.width)) or starts_of(trials[: layout.width])
        room = (
            jax.vmap(lambda start: simulator.room(start, plan.n))(some)
            if stepping.lane_steps
            else simulator.stepwise_room(some, plan.n)
        )
    return map_in_groups(of_group, (trials, starts), count, layout.width, room)


def _nan_where(is_flawed: Array, results: Array) -> Array:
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
) -> Row:
    """Everything that follows the simulation of one trial, or its fits if the host did those."""
    questions = list(map(Question, plan.bounds, shared.terms, plan.targets))
    redraw_key, fit_key = (stream_key(shared.seed, stream, trial) for stream in (Stream.REDRAW, Stream.FIT))

    def measured(model: Covered, kind: str) -> Judgement:
        own = [question for question in questions if question.adapter.bound.covers == kind]
        return measure(setup, own, model, record, redraw_key, shared.enlargements)

    def of_member(member: Members) -> Judgement:
        found = measured(Covered(member.params, member.params), WHOLE)
        # Each column is zero in one of the two.
        return found._replace(risk=found.risk + member.risk, risk_error=found.risk_error + member.risk_error)

    witnessed = None
    if shared.witness is not None:
        is_wanted, witness = shared.witness
        asked = [questions[place] for place in plan.witnessed_bounds]
        skipped = (jnp.zeros(len(asked)),) * 2
        witnessed = lax.cond(
            is_wanted, lambda: measure_witness(setup, asked, witness, record, redraw_key), lambda: skipped
        )

    if shared.members is not None:
        found = _in_turn(of_member, shared.members, plan.layout.members)
        found = judge(found.empirical, found.upper, found.risk, found.risk_error, maxima(plan.targets, setup))
        return Row(worst(found), member=neediest(found), witness=witnessed)

    def quantized_fit(given: PyTree, pairs: Record | Segments) -> Covered:
        own = fit(setup, fit_key, pairs) if given is None else given
        return Covered(own, materialize(setup.quantize(own)))

    def refitted(box: Box) -> Covered:
        pairs = HeldPairs(record.x, record.y) if isinstance(record, Record) else record
        own = setup.model.refit(box.centre, pairs) if setup.model.refits_from_a_start else whole.fitted
        return materialize(in_box(setup, own, box))  # type: ignore[no-any-return]

    def of_fit(model: Covered, kind: str) -> Judgement:
        found = measured(model, kind)
        is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(model.fitted)]).all()
        return found._replace(empirical=jnp.where(is_finite, found.empirical, jnp.nan))

    kinds, whole, held_out = [adapter.bound.covers for adapter in plan.bounds], quantized_fit(fitted, record), {}
    if plan.training:
        first = quantized_fit(trained, materialize(record.head(plan.training)))
        held_out = held_out_models(kinds, first, refitted, shared.terms[0].epsilon)
    models = {WHOLE: whole} | held_out
    found = _in_order_of(kinds, {kind: of_fit(models[kind], kind) for kind in dict.fromkeys(kinds)})
    return Row(found, whole.params, whole.fitted, setup.saturated(whole.fitted), held_out=held_out, witness=witnessed)


def _in_order_of(kinds: list[str], found: dict[str, Judgement]) -> Judgement:
    """One entry for each bound, from those of the bounds that cover each kind of model."""
    if len(found) == 1:
        return found[kinds[0]]
    entries = [entry(found[kind], kinds[:column].count(kind)) for column, kind in enumerate(kinds)]
    return jax.tree.map(lambda *values: jnp.stack(values), *entries)  # type: ignore[no-any-return]


@jax.named_scope("fit")
def fit(setup: Setup, key: Array, record: Record | Segments) -> PyTree:
    if isinstance(record, Record):
        return setup.fit(key, record)
    return setup.fit_in_passes(key, record) if setup.model.fits_in_passes else setup.fit(key, record.whole())


def _in_turn(function: Callable[[PyTree], PyTree], items: PyTree, together: int) -> PyTree:
    """Map over the leading axis, `together` items at a time, which must divide its length."""
    return lax.map(function, items, batch_size=together if together > 1 else None)
