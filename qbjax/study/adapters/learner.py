"""Models whose `fit(rng, x, y)` has no JAX in it. It runs on the host, once for each trial."""

import copy
import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_generator, stream_key
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.global_generators import seeded_like
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.parameters import is_float, outline
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.xla.sampler import stock_key

_COMPARED = 64
_NARROWED = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}


def with_host_fit(setup: Setup, d: int, n: int) -> ModelAdapter:
    """The model as it is, unless its fit asks for an `rng` and cannot be traced. JAX code may call a key so too."""
    model, key = setup.model, stream_key(seed_words(0), Stream.RECORD, np.uint32(0))
    if model.fits_by != "fit" or next(iter(inspect.signature(model.plugin.fit).parameters), None) != "rng":
        return model

    def trace(key: jax.Array) -> None:
        record = setup.blank_record(d, n)
        copy.deepcopy(model.plugin).fit(stock_key(key), record.x.T, record.y.T)

    with suppress(Exception):
        jax.eval_shape(trace, key)
        return model
    if isinstance(setup.system, FunctionSystem):
        record = setup.system.record(0, Stream.RECORD, 0, n)
    else:
        state, before, during = setup.stepped.randomness(key, setup.system.burn_in, n)
        x, y, _ = lax.scan(setup.stepped.step, lax.scan(setup.stepped.step, state, before)[0], during)[1]
        record = Record(x.T, y.T)
    learner, params = _fitted(model, 0, 0, record)
    _require_stateless(model, learner, params, record)
    return replace(model, fits_by="numpy", outline=outline(params))


def fit_on_host(model: ModelAdapter, seed: int, trial: int, record: Record) -> PyTree:
    """In float32, as in any other trial. A record that is not finite is not shown to the learner."""
    if not record.is_finite():
        return jax.tree.map(lambda v: np.full(v.shape, np.nan if is_float(v) else 0, v.dtype), model.outline)
    params = _fitted(model, seed, trial, record)[1]
    if outline(params) != model.outline:
        shapes = (jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.shape}", tree) for tree in (model.outline, params))
        raise InputError(
            "{}.fit gave parameters {} at first, and {} in trial {}; ".format(model.name, *shapes, trial)
            + "a class of 2^K models needs the same shapes and types in every trial"
        )
    return params


def _require_stateless(model: ModelAdapter, learner: Any, params: PyTree, record: Record) -> None:
    """What a fit leaves on its object is neither quantized nor counted in K, and `predict` never sees it."""

    def predictions(plugin: Any) -> Array:
        return jax.vmap(plugin.predict, (None, 1))(jax.tree.map(jnp.asarray, params), record.x[:, :_COMPARED])

    after = predictions(learner)
    with suppress(Exception):
        if np.array_equal(predictions(model.plugin), after, equal_nan=True):
            return
    raise InputError(
        f"{model.name}.predict reads something that fit stored on the object; "
        "return all that it needs from fit, and take it from params"
    )


def _fitted(model: ModelAdapter, seed: int, trial: int, record: Record) -> tuple[Any, PyTree]:
    """A copy of the learner after its fit, and the parameters."""
    rng = stream_generator(seed, Stream.FIT, trial)
    x, y = (np.array(np.transpose(part), float, order="C") for part in (record.x, record.y))
    with seeded_like(rng):
        learner = copy.deepcopy(model.plugin)
        params = jax.tree.map(np.array, learner.fit(rng, x, y))
    if strangers := [leaf for leaf in jax.tree.leaves(params) if leaf.dtype.kind not in "biuf"]:
        raise InputError(
            f"{model.name}.fit returned a {type(strangers[0].flat[0]).__name__}; it must return the numbers "
            "that predict needs, such as an estimator's coef_ and intercept_"
        )
    with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, and fails its trial
        return learner, jax.tree.map(lambda leaf: leaf.astype(_NARROWED.get(leaf.dtype.name, leaf.dtype)), params)
