"""One trial, written plainly: simulate → fit → quantize → losses → bounds → judge.

It runs on the host in float64, and says what a trial is. The engine does the same work fast, and is tested
against this.
"""

from functools import partial

import jax
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.model_class import list_members
from qbjax.study.adapters.parameters import count_of, entry, stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.design.conditions import Condition
from qbjax.study.design.planned_bounds import PlannedBound
from qbjax.study.record import Record
from qbjax.study.targets import Estimate, RecordTarget, Scene
from qbjax.study.trial.row import Row
from qbjax.study.trial.simulation import simulate, simulate_each
from qbjax.study.trial.verdict import Judgement, judge, settle, worst
from qbjax.xla.programs import on_host
from qbjax.xla.settings import trial_settings


def plain_trial(condition: Condition, trial: int) -> tuple[Record, Row]:
    setup, seed, n, host = condition.setup, condition.seed, condition.n, on_host(is_float64=True)

    record = simulate(setup, seed, Stream.RECORD, trial, n, keep_states=condition.needs_states, is_float64=True)

    if condition.event == "uniform":
        models = list_members(setup, condition.shape)
        return record, Row(_judge_models(condition, trial, models, record))

    fitted = _fit(setup, seed, trial, record)
    params = jax.device_get(host.call(Setup.quantize, setup, fitted))
    is_finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted))  # saturation would hide an infinity
    judgement = _judge_models(condition, trial, stacked([params]), record, is_finite)
    return record, Row(judgement, params, fitted, int(host.call(Setup.saturated, setup, fitted)))


def _judge_models(condition: Condition, trial: int, models: PyTree, record: Record, is_sound: bool = True) -> Judgement:
    """For each bound, the gravest outcome among the models."""
    setup, host, targets = condition.setup, on_host(is_float64=True), [p.target for p in condition.bounds]
    each_model = [entry(models, index) for index in range(count_of(models))]

    losses = [np.asarray(host.call(Setup.losses, setup, params, record)) for params in each_model]
    bounds = np.array([[_bound(planned, setup, values, record) for planned in condition.bounds] for values in losses])
    empirical, upper = bounds[..., 0], bounds[..., 1]
    empirical[~(np.isfinite(losses).all(1) & np.isfinite(record.x).all() & is_sound)] = np.nan

    reference = partial(simulate_each, setup, condition.seed, is_float64=True)
    scene = Scene(setup, condition.d, condition.reference_points, host, reference)

    def attempt(enlargements: int) -> Judgement:
        risk, error = scene.model_values(targets, models, enlargements)
        for column, target in enumerate(targets):
            if isinstance(target, RecordTarget):
                given = record, seed_words(condition.seed), np.uint32(trial), np.int32(enlargements)
                along = [host.call(_along, setup, params, *given, target=target) for params in each_model]
                risk[:, column], error[:, column] = np.array(along).T
        return Judgement(*stacked([worst(judge(empirical, upper, risk, error))]))

    return Judgement(*entry(settle(attempt(0), lambda _, enlargements: attempt(enlargements)), 0))


def _bound(planned: PlannedBound, setup: Setup, losses: Array, record: Record) -> tuple[float, float]:
    """The empirical risk that a bound starts from, and its upper end."""
    terms, bound = planned.terms, planned.bound
    used = bound.selection(terms.n, terms.spacing)
    if bound.points == "blocks":
        terms = terms._replace(regressor_energy=setup.squared_norms(record)[used][:: 2 * terms.spacing].mean())
    with trial_settings(is_float64=True), np.errstate(all="ignore"):  # `judge` sees to what is not finite
        return float(losses[used].mean()), float(planned.adapter.on(losses[used], terms))


def _fit(setup: Setup, seed: int, trial: int, record: Record) -> PyTree:
    """Least squares runs in float64. Other fits stay in float32, since JAX would draw other starts for them."""
    if setup.model.is_least_squares and np.isfinite(record.x).all():
        return setup.model.plugin.fit(None, record.x.T, record.y)
    return jax.device_get(on_host().call(_fit_with_key, setup, record, seed_words(seed), np.uint32(trial)))


def _fit_with_key(setup: Setup, record: Record, seed: Array, trial: Array) -> PyTree:
    return setup.fit(stream_key(seed, Stream.FIT, trial), record)


def _along(
    setup: Setup, params: PyTree, record: Record, seed: Array, trial: Array, enlargements: Array, target: RecordTarget
) -> Estimate:
    return target.along(setup, params, record, stream_key(seed, Stream.REDRAW, trial), enlargements)
