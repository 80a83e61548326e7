"""Where a trial's time goes."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import qbjax
from qbjax._xla.barriers import barrier
from qbjax._xla.settings import compiled
from qbjax.random import BLOCK, Stream, seed_words, stream_key, stream_keys
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.targets import stationary


def stage_shares(study, trials):
    """The share of each stage, on one core, from the times of programs that stop after it."""
    condition = resolve_one(qbjax.load_study(study), 0)
    evaluator = Evaluator(condition, jax.devices()[0], trials, trials)
    inputs, context = evaluator.program_inputs(np.arange(trials), evaluator.plan), evaluator.context

    def call(function):
        return context.programs.call(function, condition.setup, *inputs, plan=evaluator.plan)

    params = jax.device_get(call(kernel.run_batch).params)
    ends = [_seconds(lambda f=function: call(f)) for function in (_only_simulate, _up_to_fit, kernel.run_batch)]
    times = [*np.diff([0, *ends]), _seconds(lambda: context.estimator(stationary.TARGET).of(params, 0))]
    return dict(zip(("simulate", "fit", "losses and bounds", "true risk"), np.array(times) / sum(times), strict=True))


def noise_seconds(records=64, lanes=112, blocks=14):
    """The time of one record's draws, a block of all the lanes at a time, beside those of the tuned Numba rivals."""
    from experiments.benchmarks.numba_normals import own_normals

    def draw_block(index, _):
        keys = stream_keys(seed_words(0), Stream.RECORD, lanes * index + jnp.arange(lanes))
        return barrier(jax.vmap(lambda key: qbjax.random.normal(key, (BLOCK,)), out_axes=1)(keys))

    lowered = jax.jit(lambda: jax.lax.fori_loop(0, records * blocks, draw_block, jnp.zeros((BLOCK, lanes)))).lower()
    ours, rng = compiled(lowered, jax.devices()[0]), np.random.default_rng(0)
    return {
        "qbjax: Threefry": _seconds(ours) / records,
        "Numba: SFC64": _seconds(lambda: [own_normals(rng, lanes * blocks * BLOCK)[0] for _ in range(records)])
        / records,
    }


def _seconds(call):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def _only_simulate(setup, shared, trials, count, _, plan):
    def last_values(_, record):
        return [leaf.ravel()[-1] for leaf in jax.tree.leaves(record)]

    return kernel.for_each_record(last_values, setup, shared, trials, count, plan)


def _up_to_fit(setup, shared, trials, count, _, plan):
    def fit(trial, record):
        return kernel.fit(setup, stream_key(shared.seed, Stream.FIT, trial), record)

    return kernel.for_each_record(fit, setup, shared, trials, count, plan)
