"""The fit that any differentiable model gets: minibatch descent on the squared error, by optax."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, choice
from qbjax.interfaces import Position
from qbjax.models.modules import split
from qbjax.models.pairs import HeldPairs, Pairs

if TYPE_CHECKING:
    from jaxtyping import Float, PRNGKeyArray

_STEPS, _MINIBATCH = 500, 128
_OPTIMIZERS = ("adam", "adamw", "adabelief", "adagrad", "lion", "nadam", "radam", "rmsprop", "sgd", "yogi")


def optimizer_from(optimizer: Any, learning_rate: float) -> Any:
    """Return the optax optimiser of this name at `learning_rate`, or `optimizer` itself if it already is one."""
    if isinstance(optimizer, str):
        return getattr(optax, choice("optimizer", optimizer, _OPTIMIZERS))(learning_rate)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"optimizer is {optimizer!r}; give a name such as 'adam', or an optax transformation")
    return optimizer


def gradient_fit(
    model: Any,
    key: PRNGKeyArray,
    x: Float[Array, "n d"],
    y: Float[Array, "n *q"],
    *,
    optimizer: Any = None,
    steps: int = _STEPS,
    minibatch: int = _MINIBATCH,
    position: Position | None = None,
    quantizer: Callable[[PyTree], PyTree] | None = None,
) -> PyTree:
    """Fit a model by minibatch descent on its squared error, which for several modes is the least over them.

    Args:
        model: has `init(key, d)`, which gives the start, and `predict(params, x)`.
        key: a JAX key, for the start and the minibatches.
        x: the regressors, of shape (n, d).
        y: the outputs, of shape (n,) or (n, q).
        optimizer: an optax transformation. By default it is Adam, its rate decaying from 0.05 along a cosine.
        steps: the number of optimiser steps.
        minibatch: the number of pairs in each step, drawn with replacement.
        position: if the pairs are out of time order, maps times to their rows, so that the minibatches do not depend on
            that order.
        quantizer: for quantization-aware training, the one that a study gives a fit. Each step then takes the error of
            the quantized model, and moves the parameters from before rounding.

    Returns:
        The fitted parameters, as a pytree like that of `model.init`, in float32.
    """
    pairs = HeldPairs(jnp.asarray(x).T, jnp.asarray(y).T, position)
    return fit_by_descent(model, key, pairs, optimizer, steps, minibatch, quantizer)


def fit_by_descent(
    model: Any,
    key: Array,
    pairs: Pairs,
    optimizer: Any = None,
    steps: int = _STEPS,
    minibatch: int = _MINIBATCH,
    quantizer: Callable[[PyTree], PyTree] | None = None,
) -> PyTree:
    """Do the work of `gradient_fit` on a record that is given as `Pairs`, and return the fitted parameters."""
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.05, steps))
    start_key, batch_key = jax.random.split(key)
    x, y, batches = pairs.sample(jax.random.randint(batch_key, (steps, minibatch), 0, pairs.shape[1]))
    start, rebuild = split(initial_params(model, start_key, len(x), pairs.y_shape))

    def predict(params: PyTree, x: Array) -> Array:
        return model.predict(rebuild(params) if rebuild else params, x)

    def squared_error(params: PyTree, columns: Array) -> Array:
        params = params if quantizer is None else quantizer(params)
        predicted = jax.vmap(predict, (None, 0))(params, x.T[columns]).reshape(minibatch, -1, *pairs.y_shape)
        squares = (y.T[columns][:, None] - predicted) ** 2
        return (squares.sum(-1) if pairs.y_shape else squares).min(1).mean()

    def step(carry: Any, columns: Array) -> tuple[Any, None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(squared_error)(params, columns), state, params)
        return (optax.apply_updates(params, updates), state), None

    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), start)
    (fitted, _), _ = lax.scan(step, (start, optimizer.init(start)), batches)
    return rebuild(fitted) if rebuild else fitted


def initial_params(model: Any, key: Array, d: int, y_shape: tuple[int, ...]) -> PyTree:
    """Return the model's initial parameters. Its `init` is told the length of a vector y if it has a parameter `q`."""
    takes_q = y_shape and "q" in inspect.signature(model.init).parameters
    return model.init(key, d, q=y_shape[0]) if takes_q else model.init(key, d)
