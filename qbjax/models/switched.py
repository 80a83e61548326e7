"""Switched linear regression: k-means-style descent from several starts, then exact least squares."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from qbjax.arrays import Array
from qbjax.errors import integer
from qbjax.interfaces import Position
from qbjax.models.gradient import optimizer_from
from qbjax.models.least_squares import assign, correction, inverse_grams, whitening
from qbjax.models.linear import LinearModes
from qbjax.xla.walls import materialize

_MINIBATCH = 64
_MINIBATCHES = 32
_JUDGED = 1024
_ROUNDS = 3
_SETTLED = 1e-4
_LARGE_MOVE = 0.02
_MOST_REFITS = 30


@dataclass(frozen=True, kw_only=True)
class Switched(LinearModes):
    """Linear modes fitted to minimise the mean of minⱼ (y − wⱼ·x)², from x and y alone.

    The restarts descend side by side on 2,048 whitened points, each point pulling on its best mode.
    After each third of the steps, a mode that has lost its points is reseeded. The best restart is
    then refined on the whole record by exact least squares until it settles.

    Attributes:
        steps: optimiser steps, on minibatches of 64 points.
        optimizer: the name of an optax optimiser, run at `learning_rate`, or any optax transformation.
    """

    modes: int = 3
    restarts: int = 10
    steps: int = 60
    optimizer: Any = "adam"
    learning_rate: float = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("modes", 16), ("restarts", 1024), ("steps", 10**6)):
            object.__setattr__(self, name, integer(name, getattr(self, name), least=1, most=most))
        optimizer_from(self.optimizer, self.learning_rate, check=True)

    def fit(self, key: Array, x: Array, y: Array) -> Array:
        return self.fit_shuffled(key, x, y, lambda times: times)

    def fit_shuffled(self, key: Array, x: Array, y: Array, position: Position) -> Array:
        regressors = self._regressors(x)
        sample_key, start_key = jax.random.split(key)
        chosen = position(jax.random.randint(sample_key, (_MINIBATCH * _MINIBATCHES,), 0, len(y)))
        sample, targets = regressors[:, chosen], y[chosen]
        whiten, scale = whitening(sample @ sample.T / len(targets)), jnp.sqrt(jnp.mean(targets**2))
        scale = jnp.where(scale > 0, scale, 1)
        sample, targets = whiten @ sample, targets / scale
        best = _refine(self._descend(start_key, sample, targets), sample, targets)
        return _refine(scale * best @ whiten, regressors, y)

    def _descend(self, key: Array, x: Array, y: Array) -> Array:
        """The best restart's weights, for white x of shape (d, points) and y of unit size."""
        optimizer = optimizer_from(self.optimizer, self.learning_rate)
        x_batches = x.reshape(len(x), _MINIBATCHES, _MINIBATCH).swapaxes(0, 1)
        y_batches = y.reshape(_MINIBATCHES, _MINIBATCH)

        def step(carry: Any, index: Array) -> tuple[Any, None]:
            weights, state = carry
            batch = index % _MINIBATCHES
            updates, state = optimizer.update(_gradient(weights, x_batches[batch], y_batches[batch]), state, weights)
            return (optax.apply_updates(weights, updates), state), None

        def descend_and_reseed(carry: Any, indices: Array) -> tuple[Any, Array]:
            weights, state = lax.scan(step, carry, indices)[0]
            weights, errors = jax.vmap(reseed_empty_modes, (0, None, None))(weights, x[:, :_JUDGED], y[:_JUDGED])
            return (weights, state), errors

        starts = jax.random.normal(key, (self.restarts, self.modes, len(x))) / len(x) ** 0.5
        indices = jnp.arange(-(-self.steps // _ROUNDS) * _ROUNDS).reshape(_ROUNDS, -1)
        (weights, _), errors = lax.scan(descend_and_reseed, (starts, optimizer.init(starts)), indices)
        return weights[jnp.argmin(jnp.nan_to_num(errors[-1], nan=jnp.inf))]


def reseed_empty_modes(weights: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Move the first mode with no points onto the worst-fitted point; also give the mean squared error."""
    best, residual = assign(weights, x, y)
    is_empty = ~(best == jnp.arange(len(weights))[:, None]).any(1)
    worst = jnp.argmax(residual**2)
    point = x[:, worst]
    seed = weights[best[worst]] + residual[worst] * point / (point @ point + 1e-12)
    is_first_empty = is_empty & (jnp.arange(len(weights)) == jnp.argmax(is_empty))
    return jnp.where(is_first_empty[:, None], seed, weights), jnp.mean(residual**2)


def _gradient(weights: Array, x: Array, y: Array) -> Array:
    """Of each restart's mean squared error, with each point assigned to its best mode."""
    best, residual = jax.vmap(assign, (0, None, None))(weights, *materialize((x, y)))
    pull = jnp.where(best[:, None] == jnp.arange(weights.shape[1])[:, None], residual[:, None], 0)
    return -2 / len(y) * pull @ x.T


def _refine(weights: Array, x: Array, y: Array) -> Array:
    """Refit until the weights settle, with fresh Gram matrices after any large move."""

    def is_moving(state: tuple[Array, ...]) -> Array:
        return (state[0] < _MOST_REFITS) & (state[1] > _SETTLED)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, move, weights, inverses = state
        best, residual = assign(weights, x, y)
        inverses = lax.cond(move > _LARGE_MOVE, lambda: inverse_grams(x, best, len(weights)), lambda: inverses)
        better = weights + correction(x, best, residual, inverses)
        return count + 1, abs(better - weights).max() / (abs(weights).max() + 1e-30), better, inverses

    start = jnp.int32(0), jnp.float32(jnp.inf), weights, jnp.zeros((*weights.shape, len(x)))
    return lax.while_loop(is_moving, advance, start)[2]
