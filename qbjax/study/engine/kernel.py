"""The plain trial's pass, tuned, for a batch of trials as one program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.bounds import Losses, Terms
from qbjax.random import BLOCK, Stream, seed_words, stream_key, stream_keys
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.simulate import Stepping, simulate, trimmed
from qbjax.study.engine.views import AllLosses, LeadingLosses, StridedLosses
from qbjax.study.record import Record
from qbjax.study.targets import RecordTarget, Target
from qbjax.study.trial.row import Row
from qbjax.study.trial.verdict import Judgement, judge, worst
from qbjax.xla.batching import map_in_groups, room_for
from qbjax.xla.walls import materialize, total


@dataclass(frozen=True)
class Plan:
    """What shapes the program, besides its setup."""

    n: int
    bounds: tuple[BoundAdapter, ...]
    targets: tuple[Target, ...]
    layout: Layout
    stepping: Stepping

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


def run_batch(setup: Setup, shared: Shared, trials: Array, count: Array, records: Record | None, *, plan: Plan) -> Row:
    """Rows for the first `count` of these trial numbers. `records` are theirs, if the host simulated them.

    A fitted model's row is not yet judged: the host adds the true values that depend on the model alone.
    """

    def assess(trial: Array, record: Record) -> Row:
        return _assess(setup, plan, shared, trial, record)

    return Row(*for_each_record(assess, setup, shared.seed, trials, count, records, plan))


def for_each_record(
    function: Callable[[Array, Record], PyTree],
    setup: Setup,
    seed: Array,
    trials: Array,
    count: Array,
    records: Record | None,
    plan: Plan,
) -> PyTree:
    """`function(trial, record)` for each trial, as the layout says."""

    def of_trial(pair: tuple[Array, Record]) -> PyTree:
        return function(pair[0], materialize(trimmed(pair[1], plan.n)))

    def of_group(group: tuple[Array, Record | None], spent: Record | None) -> tuple[PyTree, Record | None]:
        trials, records = group
        if records is None:
            keys = stream_keys(seed, Stream.RECORD, trials)
            records = simulate(setup.stepped, keys, plan.n, plan.stepping, keep_states=plan.needs_states, spent=spent)
        return _in_turn(of_trial, (trials, records), plan.layout.together), spent and records

    return map_in_groups(of_group, (trials, records), count, plan.layout.width, _spent_records(setup, plan))


def _spent_records(setup: Setup, plan: Plan) -> Record | None:
    """Memory for group after group to write over: clearing it anew is slow."""
    layout, lane_blocks = plan.layout, plan.stepping.lane_blocks
    if not setup.system.is_tuned or (layout.groups == 1 and layout.width == layout.together):
        return None
    keys = stream_keys(seed_words(0), Stream.RECORD, jnp.arange(layout.width))
    like = jax.eval_shape(lambda: simulate(setup.stepped, keys, 1, Stepping(None), keep_states=plan.needs_states))
    points = plan.n if lane_blocks else -(-plan.n // BLOCK) * BLOCK
    x, y, states = room_for((like.x, like.y, like.states), points)
    return Record(x, y, states, lane_steps=lane_blocks and lane_blocks * BLOCK)


def _assess(setup: Setup, plan: Plan, shared: Shared, trial: Array, record: Record) -> Row:
    """Everything that follows the simulation of one trial."""
    redraw_key = stream_key(shared.seed, Stream.REDRAW, trial)

    def measure(params: PyTree, risk: Array, risk_error: Array, is_sound: Array) -> Judgement:
        empirical, upper = _bounds_of(setup, plan, shared.terms, params, record)
        for target in dict.fromkeys(plan.targets):
            if isinstance(target, RecordTarget):
                along = target.along(setup, params, record, redraw_key, shared.enlargements)
                is_its = jnp.array([other == target for other in plan.targets])
                risk, risk_error = jnp.where(is_its, along[0], risk), jnp.where(is_its, along[1], risk_error)
        return Judgement(jnp.where(is_sound, empirical, jnp.nan), upper, risk, risk_error)

    # The losses see to y and the predictions.
    is_sound = jnp.isfinite(total(record.x).sum())
    if (members := shared.members) is not None:
        found = _in_turn(lambda m: measure(m.params, m.risk, m.risk_error, is_sound), members, plan.layout.members)
        return Row(worst(judge(*found[:4])))
    with jax.named_scope("fit"):
        fitted = setup.fit(stream_key(shared.seed, Stream.FIT, trial), record)
        params = materialize(setup.quantize(fitted))
    is_sound &= jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted)]).all()
    unknown = jnp.zeros(len(plan.bounds))
    return Row(measure(params, unknown, unknown, is_sound), params, fitted, setup.saturated(fitted))


@jax.named_scope("bounds")
def _bounds_of(
    setup: Setup, plan: Plan, all_terms: tuple[Terms, ...], params: PyTree, record: Record
) -> tuple[Array, Array]:
    """The empirical risk that each bound starts from, and its upper end."""
    everything = AllLosses(materialize(setup.losses(params, record)), record)
    empirical, upper = [], []
    for adapter, terms in zip(plan.bounds, all_terms, strict=True):
        # One M for all lets XLA see that two bounds need the same means.
        terms = terms._replace(loss_max=setup.loss.maximum)
        losses: Losses = everything
        if adapter.bound.points == "spaced":
            losses = StridedLosses(everything.values, record, 0, terms.spacing, terms.size)
        elif adapter.bound.points == "blocks":
            losses = LeadingLosses(everything, 2 * terms.spacing * terms.size)
            norms = StridedLosses(materialize(setup.squared_norms(record)), record, 0, 2 * terms.spacing, terms.size)
            terms = terms._replace(regressor_energy=norms.mean())
        # Whatever a bound makes of them, losses that are not finite fail the trial.
        empirical.append(losses.mean() + 0 * everything.mean())
        upper.append(jnp.asarray(adapter(losses, terms), jnp.float32))
    return jnp.stack(empirical), jnp.stack(upper)


def _in_turn(function: Callable[[PyTree], PyTree], items: PyTree, together: int) -> PyTree:
    """Map over the leading axis, `together` items at a time, which must divide its length."""
    return lax.map(function, items, batch_size=together if together > 1 else None)
