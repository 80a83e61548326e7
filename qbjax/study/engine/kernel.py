"""One trial, simulate → fit → quantize → losses → bounds, and a batch of them as one program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.bounds import BOUNDS, Bound, Losses, Terms
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_key, stream_keys
from qbjax.study.adapters import model as model_class
from qbjax.study.adapters.setup import Parts
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.simulate import simulate
from qbjax.study.engine.views import AllLosses, LeadingLosses, StridedLosses
from qbjax.study.record import Record
from qbjax.study.targets.path import path_risk
from qbjax.study.trial.verdict import FAILED, Judgement, judge, worst
from qbjax.xla.batching import map_in_groups, room_for
from qbjax.xla.walls import materialize, total


@dataclass(frozen=True)
class Plan:
    """What shapes the program, besides its parts."""

    n: int
    bounds: tuple[Bound, ...]
    layout: Layout

    @property
    def needs_path(self) -> bool:
        return any(bound.target == "path" for bound in self.bounds)

    @property
    def is_built_in(self) -> bool:
        return all(bound in BOUNDS.values() for bound in self.bounds)


class Members(NamedTuple):
    """The whole class for the uniform event, with each model's stationary risk."""

    params: PyTree
    risk: Array
    risk_error: Array


class Shared(NamedTuple):
    """The traced inputs that all trials of a batch share."""

    seed: Array
    terms: tuple[Terms, ...]
    redraws: Array
    members: Members | None


class Row(NamedTuple):
    judgement: Judgement
    """An entry for each bound. The fitted model's stationary risk is left at 0, for `true_risk` to fill in."""
    params: PyTree = None
    """Quantized."""
    fitted: PyTree = None
    saturated: Array = None


def run_batch(parts: Parts, plan: Plan, shared: Shared, trials: Array, count: Array, records: Record | None) -> Row:
    """Rows for the first `count` of these trial numbers. `records` are theirs, if the host simulated them."""

    def run_group(group: tuple[Array, Record | None], spent: Record | None) -> tuple[Row, Record | None]:
        trials, records = group
        if records is None:
            keys = stream_keys(shared.seed, Stream.RECORD, trials)
            records = simulate(parts.system, keys, plan.n, keep_states=plan.needs_path, spent=spent)
        rows = _in_turn(lambda pair: assess(parts, plan, shared, *pair), (trials, records), plan.layout.together)
        return rows, spent and records

    return Row(*map_in_groups(run_group, (trials, records), count, plan.layout.width, spent_records(parts, plan)))


def spent_records(parts: Parts, plan: Plan) -> Record | None:
    """Memory for group after group to write over, if its records outgrow the cache: clearing it anew is slow."""
    if plan.layout.width == plan.layout.together:
        return None
    keys = stream_keys(seed_words(0), Stream.RECORD, jnp.arange(plan.layout.width))
    one_step = jax.eval_shape(lambda: simulate(parts.system, keys, 1, keep_states=plan.needs_path))
    return Record(*room_for((one_step.x, one_step.y, one_step.states), plan.n))


def assess(parts: Parts, plan: Plan, shared: Shared, trial: Array, record: Record) -> Row:
    """Everything that follows the simulation of one trial."""
    record = materialize(record)
    redraw_key = stream_key(shared.seed, Stream.REDRAW, trial)

    def judge_model(params: PyTree, risk: Array, risk_error: Array) -> Judgement:
        empirical, upper = _bounds_of(parts, plan, shared.terms, params, record)
        if plan.needs_path:
            with jax.named_scope("path_risk"):
                along_path = path_risk(parts, params, record, redraw_key, shared.redraws)
            is_path = jnp.array([bound.target == "path" for bound in plan.bounds])
            risk, risk_error = (jnp.where(is_path, *pair) for pair in zip(along_path, (risk, risk_error), strict=True))
        return judge(empirical, upper, risk, risk_error)

    # The losses see to y and the predictions.
    is_sound = jnp.isfinite(total(record.x).sum())
    if shared.members is not None:
        row = Row(worst(_in_turn(lambda member: judge_model(*member), shared.members, plan.layout.members)))
    else:
        with jax.named_scope("fit"):
            fitted = model_class.fit(parts, stream_key(shared.seed, Stream.FIT, trial), record)
            params = model_class.quantize(parts, fitted)
        is_sound &= jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted)]).all()
        saturated = model_class.saturated_count(parts.quantizer, fitted)
        row = Row(judge_model(params, jnp.zeros(()), jnp.zeros(())), params, fitted, saturated)
    return row._replace(judgement=row.judgement._replace(outcome=jnp.where(is_sound, row.judgement.outcome, FAILED)))


@jax.named_scope("bounds")
def _bounds_of(
    parts: Parts, plan: Plan, all_terms: tuple[Terms, ...], params: PyTree, record: Record
) -> tuple[Array, Array]:
    """The empirical risk that each bound starts from, and its upper end."""
    everything = AllLosses(materialize(model_class.losses_of(parts, params, record.x, record.y)), record)
    empirical, upper = [], []
    for bound, terms in zip(plan.bounds, all_terms, strict=True):
        # One M for all lets XLA see that `gaussian` and `martingale` need the same eight means.
        terms = terms._replace(loss_max=parts.loss.maximum)
        losses: Losses = everything
        if bound.points == "spaced":
            losses = StridedLosses(everything.values, record, 0, terms.spacing, terms.size)
        elif bound.points == "blocks":
            losses = LeadingLosses(everything, 2 * terms.spacing * terms.size)
            norms = materialize(sum(row**2 for row in record.x) + getattr(parts.model, "intercept", 0))
            terms = terms._replace(
                regressor_energy=StridedLosses(norms, record, 0, 2 * terms.spacing, terms.size).mean()
            )
        value = bound(losses, terms)
        if value is None or jnp.shape(value) != ():
            name = getattr(bound.function, "__name__", "a bound")
            raise InputError(f"{name} must return one number, the upper bound; it returned {value!r}")
        # Whatever a bound makes of them, losses that are not finite fail the trial.
        empirical.append(losses.mean() + 0 * everything.mean())
        upper.append(jnp.asarray(value, jnp.float32))
    return jnp.stack(empirical), jnp.stack(upper)


def _in_turn(function: Callable[[PyTree], PyTree], items: PyTree, together: int) -> PyTree:
    """Map over the leading axis, `together` items at a time, which must divide its length."""
    return lax.map(function, items, batch_size=together if together > 1 else None)
