"""Supports models whose `fit(rng, x, y)` has no JAX in it. Such a fit runs on the host, once for each trial."""

import copy
import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.sampler import stock_key
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_generator, stream_key
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.global_generators import seeded_like
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.parameters import is_float, outline
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record

_COMPARED_POINTS = 64
_32_BIT_TYPES = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}


def with_host_fit(setup: Setup, d: int, n: int) -> ModelAdapter:
    """Return the setup's model, marked to be fitted on the host if its fit takes an `rng` and cannot be traced.

    The parameter's name is not enough, since JAX code may call its key `rng` too. A host fit is run once here, on a
    record of n pairs, to learn the shapes of its parameters and to check that it is stateless.
    """
    model = setup.model
    if model.fits_by != "fit" or next(iter(inspect.signature(model.plugin.fit).parameters), None) != "rng":
        return model

    key = stream_key(seed_words(0), Stream.RECORD, np.zeros((), np.uint32))

    def trace(key: jax.Array) -> None:
        record = setup.blank_record(d, n)
        copy.deepcopy(model.plugin).fit(stock_key(key), record.x.T, record.y.T, **model.fit_options(setup.quantizer))

    with suppress(Exception):
        jax.eval_shape(trace, key)
        return model
    if isinstance(setup.system, FunctionSystem):
        record = setup.system.record(0, Stream.RECORD, 0, n)
    else:
        state, burn_in_noise, record_noise = setup.stepped.randomness(key, setup.system.burn_in, n)
        _, (x, y, _) = setup.stepped.rollout(state, record_noise, burn_in_noise)
        record = Record(x.T, y.T)
    learner, params = _fit_a_copy(setup, 0, 0, record)
    _require_stateless(model, learner, params, record)
    return replace(model, fits_by="numpy", outline=outline(params))


def fit_on_host(setup: Setup, seed: int, trial: int, record: Record) -> PyTree:
    """Fit the model to one trial's record. The parameters come back in float32, as in any other trial.

    A record that is not finite is not shown to the learner, and gives NaN for every float parameter.
    """
    model = setup.model
    if not record.is_finite():
        return jax.tree.map(
            lambda spec: np.full(spec.shape, np.nan if is_float(spec) else 0, spec.dtype), model.outline
        )
    params = _fit_a_copy(setup, seed, trial, record)[1]
    if outline(params) != model.outline:
        expected, actual = jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.shape}", (model.outline, params))
        raise InputError(
            f"{model.name}.fit gave parameters {expected} at first, and {actual} in trial {trial}; "
            "a class of 2^K models needs the same shapes and types in every trial"
        )
    return params


def _require_stateless(model: ModelAdapter, learner: Any, params: PyTree, record: Record) -> None:
    """Raise `InputError` if `predict` reads something that `fit` stored on the object.

    Such state would be neither quantized nor counted in the model's bits K. Nor would `predict` see it in a study,
    where each fit runs on a copy. `learner` is such a copy, after its fit.
    """

    def predictions(plugin: Any) -> Array:
        return jax.vmap(plugin.predict, (None, 1))(jax.tree.map(jnp.asarray, params), record.x[:, :_COMPARED_POINTS])

    after_fit = predictions(learner)
    with suppress(Exception):
        if np.array_equal(predictions(model.plugin), after_fit, equal_nan=True):
            return
    raise InputError(
        f"{model.name}.predict reads something that fit stored on the object; "
        "return all that it needs from fit, and take it from params"
    )


def _fit_a_copy(setup: Setup, seed: int, trial: int, record: Record) -> tuple[Any, PyTree]:
    """Fit a deep copy of the learner. Returns that copy, and the parameters with 64-bit types cast to 32 bits."""
    model, rng = setup.model, stream_generator(seed, Stream.FIT, trial)
    options = model.fit_options(setup.quantizer, is_on_host=True)
    x, y = (np.array(np.transpose(part), float, order="C") for part in (record.x, record.y))
    with seeded_like(rng):
        learner = copy.deepcopy(model.plugin)
        params = jax.tree.map(np.array, learner.fit(rng, x, y, **options))
    if non_numeric := [leaf for leaf in jax.tree.leaves(params) if leaf.dtype.kind not in "biuf"]:
        raise InputError(
            f"{model.name}.fit returned a {type(non_numeric[0].flat[0]).__name__}; it must return the numbers "
            "that predict needs, such as an estimator's coef_ and intercept_"
        )
    with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, and fails its trial
        return learner, jax.tree.map(lambda leaf: leaf.astype(_32_BIT_TYPES.get(leaf.dtype.name, leaf.dtype)), params)
