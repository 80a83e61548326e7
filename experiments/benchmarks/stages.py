"""Where a trial's time goes, and what its program would ask of an accelerator."""

import math
import time

import jax
import numpy as np
from jax.extend import core

import qbjax
from qbjax.random import Stream, stream_key, stream_keys
from qbjax.study.adapters import model as model_class
from qbjax.study.design.conditions import resolve_one
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.layout import Layout
from qbjax.study.engine.simulate import simulate
from qbjax.study.targets.stationary import TrueRisk
from qbjax.xla.batching import map_in_groups
from qbjax.xla.programs import Programs, trial_settings


def stage_shares(study, trials):
    """The share of each stage, on one core, from the times of programs that stop after it."""
    condition, programs, device = resolve_one(qbjax.load_study(study), 0), Programs(), jax.devices()[0]
    evaluator, true_risk = Evaluator(condition, programs, device, trials, trials), TrueRisk(condition, programs, device)
    inputs = evaluator.program_inputs(np.arange(trials), evaluator.layout)

    def call(function):
        return programs.call(function, condition.parts, *inputs, device=device)

    params = jax.device_get(call(kernel.run_batch).params)
    ends = [_seconds(lambda f=function: call(f)) for function in (_only_simulate, _up_to_fit, kernel.run_batch)]
    times = [*np.diff([0, *ends]), _seconds(lambda: true_risk.of(params))]
    return dict(zip(("simulate", "fit", "losses and bounds", "true risk"), np.array(times) / sum(times), strict=True))


def accelerator_counts(study, batch=1024):
    """Steps of fixed-length loops, loops whose length depends on the data, and bytes stored for each trial.

    Stored bytes are those of every barrier and every update of a buffer; a loop of unknown length counts once.
    """
    condition = resolve_one(qbjax.load_study(study), 0)
    evaluator = Evaluator(condition, Programs(), jax.devices()[0], batch, None)
    plan, *inputs = evaluator.program_inputs(np.arange(batch), Layout(1, batch, batch, 1))
    with trial_settings():
        program = jax.make_jaxpr(lambda *inputs: kernel.run_batch(condition.parts, plan, *inputs))(*inputs)
    steps, open_loops, stored = _count(program.jaxpr)
    return {"sequential steps": steps, "data-dependent loops": open_loops, "MB stored a trial": stored / batch / 1e6}


def _count(jaxpr):
    total = np.zeros(3, np.int64)
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(core.jaxprs_in_params(equation.params))
        if equation.params.get("branches_platforms"):
            inner = inner[-1:]  # the default branch, which accelerators take
        counts = sum((_count(body) for body in inner), np.zeros(3, np.int64))
        if name == "scan" and equation.params["length"] > 1:
            counts = counts * [equation.params["length"], 1, equation.params["length"]] + [
                equation.params["length"],
                0,
                0,
            ]
        written = {
            "optimization_barrier": equation.outvars,
            "dynamic_update_slice": equation.invars[1:2],
            "scatter": equation.invars[2:3],
        }
        stored = sum(math.prod(var.aval.shape) * var.aval.dtype.itemsize for var in written.get(name, ()))
        total += counts + np.array([0, name == "while", stored])
    return total


def _seconds(call):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def _only_simulate(parts, plan, shared, trials, count, _):
    return _over_records(parts, plan, shared, trials, count, lambda _, record: record.x[0, -1] + record.y[-1])


def _up_to_fit(parts, plan, shared, trials, count, _):
    def fit(trial, record):
        return model_class.fit(parts, stream_key(shared.seed, Stream.FIT, trial), record)

    return _over_records(parts, plan, shared, trials, count, fit)


def _over_records(parts, plan, shared, trials, count, finish):
    def group(trials, spent):
        records = simulate(parts.system, stream_keys(shared.seed, Stream.RECORD, trials), plan.n, spent=spent)
        together = plan.layout.together if plan.layout.together > 1 else None
        return jax.lax.map(
            lambda pair: finish(*jax.lax.optimization_barrier(pair)), (trials, records), batch_size=together
        ), spent and records

    return map_in_groups(group, trials, count, plan.layout.width, kernel.spent_records(parts, plan))
