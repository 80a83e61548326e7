"""Switched linear regression: k-means-style descent from several starts, then exact least squares."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from qbjax.arrays import Array
from qbjax.errors import integer
from qbjax.interfaces import Position
from qbjax.models.collinearity import separated
from qbjax.models.exchange import exchanged
from qbjax.models.gradient import optimizer_from
from qbjax.models.least_squares import assign, correction, inverted
from qbjax.models.linear import LinearModes
from qbjax.models.pairs import HeldPairs, Pairs
from qbjax.xla.batching import in_any_item
from qbjax.xla.mode_sums import mode_sums
from qbjax.xla.products import predictions, squared_lengths
from qbjax.xla.walls import materialize, only_if

_MINIBATCH = 64
_MINIBATCHES = 32
_JUDGED = 1024
_ROUNDS = 3
_FEW_MODES = 3
_LITTLE_LEFT = 0.01
_SIDE_BY_SIDE = 10
_SETTLED = 1e-4
_LARGE_MOVE = 0.02
_MOST_REFITS = 30


@dataclass(frozen=True, kw_only=True)
class Switched(LinearModes):
    """Linear modes fitted to minimise the mean of minⱼ (y − wⱼ·x)², from x and y alone.

    The restarts descend side by side on 2,048 whitened points, each point pulling on its best mode.
    After each third of the steps, a mode that has lost its points is reseeded. With over three modes,
    descent tends to end in a local minimum, so for a scalar y each restart then tries moving whole modes. The best
    restart is refined on the whole record by exact least squares until it settles.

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
        return self._fit_in_passes(key, HeldPairs(x.T, y.T, position))

    def _fit_in_passes(self, key: Array, pairs: Pairs) -> Array:
        pairs = pairs.map(self._with_constant)
        sample_key, start_key = jax.random.split(key)
        x, y, chosen = pairs.sample(jax.random.randint(sample_key, (_MINIBATCH * _MINIBATCHES,), 0, pairs.shape[1]))
        sample, targets = x[:, chosen], y[..., chosen]
        apart = separated(HeldPairs(sample, targets), sample @ sample.T)
        whiten = apart.whiten * len(chosen) ** 0.5
        sample = whiten @ (apart.basis @ sample)
        shared = _dominant_part(sample, targets)
        targets = targets - shared @ sample
        scale = jnp.sqrt(jnp.mean(targets**2))
        scale = jnp.where(scale > 0, scale, 1)
        targets = targets / scale
        best = _refine(self._descend(start_key, sample, targets), HeldPairs(sample, targets))

        def refit_when_white(fit: tuple[Array, ...]) -> tuple[Array, ...]:
            best, base, to_white = fit
            white = pairs.map(lambda x, y: (predictions(to_white, x), (y - predictions(base[None], x)[0]) / scale))
            return _refine(best, white), base, to_white

        # Whitening the whole record costs a copy of it, so only awkward data pay for that.
        is_awkward, to_white = shared.any() | apart.is_collinear, whiten @ apart.basis
        best, base, _ = only_if(is_awkward, refit_when_white, (best, shared @ to_white, to_white))
        return _refine(base + scale * best @ to_white, pairs, jnp.where(is_awkward, 0, _MOST_REFITS))

    def _refit_in_passes(self, start: Array, pairs: Pairs) -> Array:
        """A fresh search would find the modes in another order."""
        return _refine(start, pairs.map(self._with_constant))

    def _descend(self, key: Array, x: Array, y: Array) -> Array:
        """The best restart's weights, for white x of shape (d, points) and y of unit size."""
        optimizer = optimizer_from(self.optimizer, self.learning_rate)
        x_batches = x.reshape(len(x), _MINIBATCHES, _MINIBATCH).swapaxes(0, 1)
        y_batches = y.reshape(*y.shape[:-1], _MINIBATCHES, _MINIBATCH).swapaxes(0, -2)
        judged = x[:, :_JUDGED], y[..., :_JUDGED]

        def step(carry: Any, index: Array) -> tuple[Any, None]:
            weights, state = carry
            batch = index % _MINIBATCHES
            updates, state = optimizer.update(_gradient(weights, x_batches[batch], y_batches[batch]), state, weights)
            return (optax.apply_updates(weights, updates), state), None

        def descend_and_reseed(carry: Any, indices: Array) -> tuple[Any, Array]:
            weights, state = lax.scan(step, carry, indices)[0]
            weights, errors = jax.vmap(reseed_empty_modes, (0, None, None))(weights, *judged)
            return (weights, state), errors

        starts = jax.random.normal(key, (self.restarts, self.modes, *y.shape[:-1], len(x))) / len(x) ** 0.5
        indices = jnp.arange(-(-self.steps // _ROUNDS) * _ROUNDS).reshape(_ROUNDS, -1)
        (weights, _), errors = lax.scan(descend_and_reseed, (starts, optimizer.init(starts)), indices)
        errors = errors[-1]
        if self.modes > _FEW_MODES and y.ndim == 1:
            keys = jax.random.split(jax.random.fold_in(key, 1), self.restarts)
            exchange = partial(exchanged, x=x, y=y)
            weights, errors = lax.map(lambda own: exchange(*own), (keys, weights), batch_size=_SIDE_BY_SIDE)
        return weights[jnp.argmin(jnp.nan_to_num(errors, nan=jnp.inf))]


def reseed_empty_modes(weights: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Move the first mode with no points onto the worst-fitted point; also give the mean squared error."""
    best, residual = assign(weights, x, y)
    is_empty = ~(best == jnp.arange(len(weights))[:, None]).any(1)
    worst = jnp.argmax(squared_lengths(residual))
    point = x[:, worst]
    seed = weights[best[worst]] + residual[..., worst, None] * point / (point @ point + 1e-12)
    is_first_empty = is_empty & (jnp.arange(len(weights)) == jnp.argmax(is_empty))
    return jnp.where(is_first_empty.reshape(-1, *[1] * y.ndim), seed, weights), jnp.mean(residual**2)


def _dominant_part(x: Array, y: Array) -> Array:
    """The fit of one mode to white x, if it leaves so little of y that descent would miss how the modes differ."""
    weights = (x @ y.T).T / x.shape[1]
    weights += (x @ (y - weights @ x).T).T / x.shape[1]
    return jnp.where(((y - weights @ x) ** 2).sum() < _LITTLE_LEFT * (y**2).sum(), weights, 0)


def _gradient(weights: Array, x: Array, y: Array) -> Array:
    """Of each restart's mean squared error, with each point assigned to its best mode."""
    best, residual = jax.vmap(assign, (0, None, None))(weights, *materialize((x, y)))
    is_own = best[:, None] == jnp.arange(weights.shape[1])[:, None]
    pull = jnp.where(is_own if y.ndim == 1 else is_own[:, :, None], residual[:, None], 0)
    return -2 / x.shape[1] * pull @ x.T


@jax.named_scope("refine")
def _refine(weights: Array, pairs: Pairs, most: Array = _MOST_REFITS) -> Array:
    """Refit until the weights settle, with fresh Gram matrices after any large move."""

    def is_moving(state: tuple[Array, ...]) -> Array:
        return (state[0] < most) & (state[1] > _SETTLED)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, move, weights, inverses = state
        is_stale = move > _LARGE_MOVE
        sums = partial(mode_sums, assign=partial(assign, weights), modes=len(weights))

        def with_fresh_grams() -> tuple[Array, Array]:
            gram, moment = pairs.sum(partial(sums, with_grams=True))
            return jnp.where(is_stale, inverted(gram), inverses), moment

        def with_old_grams() -> tuple[Array, Array]:
            return inverses, pairs.sum(partial(sums, with_grams=False))[1]

        inverses, moment = lax.cond(in_any_item(is_stale), with_fresh_grams, with_old_grams)
        better = weights + correction(inverses, moment)
        return count + 1, abs(better - weights).max() / (abs(weights).max() + 1e-30), better, inverses

    start = jnp.int32(0), jnp.array(jnp.inf, weights.dtype), weights, jnp.zeros((len(weights), *[pairs.shape[0]] * 2))
    return lax.while_loop(is_moving, advance, start)[2]
