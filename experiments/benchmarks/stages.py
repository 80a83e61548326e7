"""Where a trial's time goes, and what its program would ask of an accelerator."""

import math
import time
from functools import partial

import jax
import numpy as np
from jax.extend import core

import qbjax
from qbjax.random import Stream, stream_key
from qbjax.study.design.conditions import resolve_one
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.layout import Layout
from qbjax.study.targets import stationary
from qbjax.xla.settings import trial_settings


def stage_shares(study, trials):
    """The share of each stage, on one core, from the times of programs that stop after it."""
    condition = resolve_one(qbjax.load_study(study), 0)
    evaluator = Evaluator(condition, jax.devices()[0], trials, trials)
    inputs, scene = evaluator.program_inputs(np.arange(trials), evaluator.layout), evaluator.scene

    def call(function):
        return scene.programs.call(function, condition.setup, *inputs, plan=evaluator.plan(evaluator.layout))

    params = jax.device_get(call(kernel.run_batch).params)
    ends = [_seconds(lambda f=function: call(f)) for function in (_only_simulate, _up_to_fit, kernel.run_batch)]
    times = [*np.diff([0, *ends]), _seconds(lambda: scene.estimator(stationary.TARGET).of(params, 0))]
    return dict(zip(("simulate", "fit", "losses and bounds", "true risk"), np.array(times) / sum(times), strict=True))


def accelerator_counts(study, batch=1024):
    """Steps of fixed-length loops, loops whose length depends on the data, and bytes stored for each trial.

    Stored bytes are those of every barrier and every update of a buffer; a loop of unknown length counts once.
    """
    condition = resolve_one(qbjax.load_study(study), 0)
    evaluator, layout = Evaluator(condition, jax.devices()[0], batch, None), Layout(1, batch, batch, 1)
    run = partial(kernel.run_batch, condition.setup, plan=evaluator.plan(layout))
    with trial_settings():
        program = jax.make_jaxpr(run)(*evaluator.program_inputs(np.arange(batch), layout))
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


def _only_simulate(setup, shared, *batch, plan):
    return kernel.for_each_record(lambda _, record: record.x[0, -1] + record.y[-1], setup, shared.seed, *batch, plan)


def _up_to_fit(setup, shared, *batch, plan):
    def fit(trial, record):
        return setup.fit(stream_key(shared.seed, Stream.FIT, trial), record)

    return kernel.for_each_record(fit, setup, shared.seed, *batch, plan)
