"""Switched linear regression: k-means-style descent from several starts, then exact least squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from qbjax._xla.barriers import materialize, only_if
from qbjax._xla.batching import in_any_item, row_at
from qbjax._xla.mode_sums import mode_sums
from qbjax._xla.one_kernel import in_one_kernel
from qbjax._xla.products import grams, predictions, squared_lengths
from qbjax.arrays import Array, Numeric
from qbjax.errors import integer, number
from qbjax.interfaces import Position
from qbjax.models.collinearity import separated
from qbjax.models.exchange import exchanged
from qbjax.models.gradient import optimizer_from
from qbjax.models.least_squares import assign, correction, inverted, one_mode
from qbjax.models.linear import LinearModes
from qbjax.models.pairs import HeldPairs, Pairs

if TYPE_CHECKING:
    from jaxtyping import Float, PRNGKeyArray

_MINIBATCH = 64
_MINIBATCHES = 32
_SCORED = 1024
"""The number of sampled points on which empty modes are reseeded and descent's restarts are compared."""
_ROUNDS = 3
"""Descent is cut into this many rounds, after each of which an empty mode is reseeded."""
_FEW_MODES = 3
"""With more modes than this, each restart also tries moving whole modes."""
_SMALL_RESIDUAL = 0.01
"""If a single mode leaves less than this share of Σ y², it is subtracted before descent."""
_SIDE_BY_SIDE = 10
"""The number of restarts that try moving whole modes at once."""
_SETTLED = 1e-4
"""Refinement stops once no weight moves by more than this share of the largest."""
_LARGE_MOVE = 0.02
"""After a move of more than this share, refinement computes the Gram matrices again."""
_MOST_REFITS = 30


@dataclass(frozen=True, kw_only=True)
class Switched(LinearModes):
    """A switched linear model, whose modes wⱼ are fitted to minimise the mean of minⱼ (y − wⱼ·x)², from x and y alone.

    The restarts descend side by side on 2,048 whitened points, each point contributing to the gradient of its best
    mode. After each third of the steps, a mode that has lost its points is reseeded. With over three modes, descent
    tends to end in a local minimum, so for a scalar y each restart then tries moving whole modes. The best restart is
    refined on the whole record by exact least squares until it settles.

    The parameters have shape (modes, d), or (modes, q, d) for a vector y.

    Moving whole modes is far slower, and the fit remains a search. On 3,000 points with 4 normal regressors and noise
    0.05, 10 restarts found 8 modes in all of 40 records, and 16 modes in none of 10.

    Attributes:
        modes: the number of modes, up to 16.
        restarts: the number of random starts.
        steps: the number of optimiser steps, on minibatches of 64 points.
        optimizer: the name of an optax optimiser, or any optax transformation.
        learning_rate: the constant rate of a named optimiser.
        intercept: adds a constant regressor, whose weight is a further, last column.
        norm_bound: Λ; the quantized fit is kept in the ball of that radius.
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
        number("learning_rate", self.learning_rate, above=0)
        optimizer_from(self.optimizer, self.learning_rate)  # raises if it is not an optimiser

    def fit(self, key: PRNGKeyArray, x: Float[Array, "n d"], y: Float[Array, "n *q"]) -> Float[Array, "modes *q d"]:
        """Return the modes' weights, fitted to x of shape (n, d) and y of shape (n,) or (n, q)."""
        return self.fit_shuffled(key, x, y, lambda times: times)

    def fit_shuffled(
        self, key: PRNGKeyArray, x: Float[Array, "n d"], y: Float[Array, "n *q"], position: Position
    ) -> Float[Array, "modes *q d"]:
        """Fit as `fit` does, to pairs that are out of time order. `position` maps times to their rows."""
        return self._fit_in_passes(key, HeldPairs(jnp.asarray(x).T, jnp.asarray(y).T, position))

    def _fit_in_passes(self, key: PRNGKeyArray, pairs: Pairs) -> Array:
        """Search for the modes on a whitened and rescaled sample of `pairs`, then refine them on the whole record."""
        pairs = pairs.map(self._with_constant)
        sample_key, start_key = jax.random.split(key)
        x, y, columns = pairs.sample(jax.random.randint(sample_key, (_MINIBATCH * _MINIBATCHES,), 0, pairs.shape[1]))
        # Flattened behind a barrier, each regressor's points lie side by side, as the products below need them.
        sample, targets = materialize(x[:, columns].ravel()).reshape(len(x), -1), y[..., columns]
        gram = grams(sample, one_mode(sample, targets)[0], 1)[0]
        separation = separated(HeldPairs(sample, targets), gram)
        whiten = separation.whiten * len(columns) ** 0.5
        sample = materialize(predictions(whiten, materialize(predictions(separation.basis, sample))))
        dominant = _dominant_part(sample, targets)
        targets = targets - dominant @ sample
        scale = jnp.sqrt(jnp.mean(targets**2))
        scale = jnp.where(scale > 0, scale, 1)
        targets = targets / scale
        best = _refine(self._descend(start_key, sample, targets), HeldPairs(sample, targets))

        def refine_whitened(fit: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """Refine on the whole record in the sample's coordinates: x whitened, and y less the dominant part."""
            best, base, to_white = fit
            white = pairs.map(lambda x, y: (predictions(to_white, x), (y - predictions(base[None], x)[0]) / scale))
            return _refine(best, white), base, to_white

        # Whitening the whole record costs a copy of it, so only ill-conditioned data pay for that. They then skip the
        # last refinement, which works in the original coordinates.
        is_ill_conditioned = dominant.any() | separation.is_collinear
        to_white = whiten @ separation.basis
        best, base, _ = only_if(is_ill_conditioned, refine_whitened, (best, dominant @ to_white, to_white))
        return _refine(base + scale * best @ to_white, pairs, jnp.where(is_ill_conditioned, 0, _MOST_REFITS))

    def _refit_in_passes(self, start: Array, pairs: Pairs) -> Array:
        """Refine the weights `start` on `pairs`, with no new search, which would find the modes in another order."""
        return _refine(start, pairs.map(self._with_constant))

    def _descend(self, key: PRNGKeyArray, x: jax.Array, y: jax.Array) -> Array:
        """Descend from every random start, and return the best one's weights.

        x is whitened and has shape (d, points), and y is of unit size.
        """
        optimizer = optimizer_from(self.optimizer, self.learning_rate)
        x_batches = x.reshape(len(x), _MINIBATCHES, _MINIBATCH).swapaxes(0, 1)
        y_batches = y.reshape(*y.shape[:-1], _MINIBATCHES, _MINIBATCH).swapaxes(0, -2)
        scored = x[:, :_SCORED], y[..., :_SCORED]

        def step(carry: Any, index: Array) -> tuple[Any, None]:
            weights, state = carry
            batch = index % _MINIBATCHES
            updates, state = optimizer.update(
                _gradient(weights, *row_at((x_batches, y_batches), batch)), state, weights
            )
            return (optax.apply_updates(weights, updates), state), None

        def descend_and_reseed(carry: Any, indices: Array) -> tuple[Any, Array]:
            weights, state = in_one_kernel(lambda: lax.scan(step, carry, indices)[0])
            weights, errors = jax.vmap(reseed_empty_modes, (0, None, None))(weights, *scored)
            return (weights, state), errors

        starts = jax.random.normal(key, (self.restarts, self.modes, *y.shape[:-1], len(x))) / len(x) ** 0.5
        indices = jnp.arange(-(-self.steps // _ROUNDS) * _ROUNDS).reshape(_ROUNDS, -1)
        (weights, _), errors = lax.scan(descend_and_reseed, (starts, optimizer.init(starts)), indices)
        errors = errors[-1]
        if self.modes > _FEW_MODES and y.ndim == 1:
            keys = jax.random.split(jax.random.fold_in(key, 1), self.restarts)
            exchange = partial(exchanged, x=x, y=y)
            weights, errors = lax.map(lambda restart: exchange(*restart), (keys, weights), batch_size=_SIDE_BY_SIDE)
        return weights[jnp.argmin(jnp.nan_to_num(errors, nan=jnp.inf))]


def reseed_empty_modes(weights: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Move the first mode that has no points, if any, so that it fits the worst-fitted point.

    Returns the new weights, and the mean squared error before the move.
    """
    best, residual = assign(weights, x, y)
    is_empty = ~(best == jnp.arange(len(weights))[:, None]).any(1)

    def reseeded(fit: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, residual = fit
        worst = jnp.argmax(squared_lengths(residual))
        point = x[:, worst]
        seed = weights[best[worst]] + residual[..., worst, None] * point / (point @ point + 1e-12)
        is_first_empty = jnp.arange(len(weights)) == jnp.argmax(is_empty)
        return jnp.where(is_first_empty.reshape(-1, *[1] * y.ndim), seed, weights), residual

    return only_if(is_empty.any(), reseeded, (weights, residual))[0], jnp.mean(residual**2)


def _dominant_part(x: Array, y: Array) -> Array:
    """Return the least-squares weights of a single mode on whitened x if they explain nearly all of y, or else zeros.

    Unless so large a common part is subtracted, descent misses how the modes differ.
    """
    weights = (x @ y.T).T / x.shape[1]
    # A second pass, on the residuals, mends the error of the first.
    weights += (x @ (y - weights @ x).T).T / x.shape[1]
    return jnp.where(((y - weights @ x) ** 2).sum() < _SMALL_RESIDUAL * (y**2).sum(), weights, 0)


def _gradient(weights: Array, x: Array, y: Array) -> Array:
    """Return the gradient of each restart's mean squared error, with each point assigned to its best mode.

    `weights` and the result have shape (restarts, modes, d), or (restarts, modes, q, d) for a vector y.
    """
    x, y = materialize((x, y))

    def moments_of(weights: Array) -> Array:
        return mode_sums(x, y, assign=partial(assign, weights), modes=len(weights), with_grams=False).moments

    return -2 / x.shape[1] * jax.vmap(moments_of)(weights)


@jax.named_scope("refine")
def _refine(weights: Array, pairs: Pairs, most_passes: Numeric = _MOST_REFITS) -> Array:
    """Alternately assign points to modes and refit by least squares, until the weights settle or after `most_passes`.

    The inverse Gram matrices are reused from pass to pass, and computed again only after a large move.
    """

    def is_moving(state: tuple[Array, ...]) -> Array:
        passes, move, _, _ = state
        return (passes < most_passes) & (move > _SETTLED)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Take one pass. The state is (passes so far, the last relative move, weights, inverse Gram matrices)."""
        passes, move, weights, inverses = state
        is_stale = move > _LARGE_MOVE
        sums = partial(mode_sums, assign=partial(assign, weights), modes=len(weights))

        def with_fresh_grams() -> tuple[Array, Array]:
            moment, gram, _ = pairs.sum(partial(sums, with_grams=True))
            return jnp.where(is_stale, inverted(gram), inverses), moment

        def with_old_grams() -> tuple[Array, Array]:
            return inverses, pairs.sum(partial(sums, with_grams=False)).moments

        # Under vmap, a `cond` on each item's own flag would run both branches, so all items share one flag.
        inverses, moment = lax.cond(in_any_item(is_stale), with_fresh_grams, with_old_grams)
        better = weights + correction(inverses, moment)
        return passes + 1, jnp.abs(better - weights).max() / (jnp.abs(weights).max() + 1e-30), better, inverses

    d, _ = pairs.shape
    start: tuple[Array, ...] = (
        jnp.int32(0),
        jnp.array(jnp.inf, weights.dtype),
        weights,
        jnp.zeros((len(weights), d, d)),
    )
    return lax.while_loop(is_moving, advance, start)[2]
