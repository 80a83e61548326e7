"""Escaping the local minima of a switched fit, where two fitted modes share one true mode and a third serves two.

Throughout, x is whitened and has shape (d, points), y has shape (points,) and is of unit size, and the weights have
shape (modes, d).
"""

import jax
import jax.numpy as jnp
from jax import lax

_REFITS = 8
_SPLIT = 0.5
"""How far each half of a split mode moves, relative to that mode's root-mean-square error."""

_Fit = tuple[jax.Array, jax.Array]
"""The modes' weights, and their mean squared error."""


def exchanged(key: jax.Array, weights: jax.Array, x: jax.Array, y: jax.Array) -> _Fit:
    """Try several times to move the least useful mode elsewhere and refit, keeping each move that lowers the error.

    Returns the best weights and their mean squared error.
    """
    rounds = max(len(weights), len(weights) ** 3 // 64)

    def attempt(best: _Fit, index_and_key: tuple[jax.Array, jax.Array]) -> tuple[_Fit, None]:
        best_weights, best_error = best
        index, move_key = index_and_key
        # The first attempt only refits, so that each move is judged against a settled fit.
        start = jnp.where(index > 0, _moved(move_key, best_weights, x, y), best_weights)
        candidate = _refitted(start, x, y)
        error = ((y - candidate @ x) ** 2).min(0).mean()
        is_better = error < best_error
        return (jnp.where(is_better, candidate, best_weights), jnp.where(is_better, error, best_error)), None

    attempts = jnp.arange(rounds + 1), jax.random.split(key, rounds + 1)
    return lax.scan(attempt, (weights, jnp.array(jnp.inf, x.dtype)), attempts)[0]


def _refitted(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Assign each point to its best mode and fit each mode to its points, `_REFITS` times over."""

    def refit(_: jax.Array, weights: jax.Array) -> jax.Array:
        residuals = y - weights @ x
        is_assigned = abs(residuals) == abs(residuals).min(0)
        # This differs from `qbjax.models.least_squares`, which fits each mode exactly, and so gives other numbers.
        # Adding the identity damps the step, so that a mode with too few points stays near where it is, and keeps the
        # solve regular with no eigendecomposition.
        grams = (is_assigned[:, None] * x) @ x.T + jnp.eye(len(x), dtype=x.dtype)
        return weights + jnp.linalg.solve(grams, ((is_assigned * residuals) @ x.T)[..., None])[..., 0]

    return lax.fori_loop(0, _REFITS, refit, weights)


def _moved(key: jax.Array, weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Remove the mode whose loss would raise the error least, and use it to split another in a random direction.

    The mode to split is drawn at random, with a probability proportional to the square of its summed squared error.
    """
    choice_key, direction_key = jax.random.split(key)
    squares = (y - weights @ x) ** 2
    least = squares.min(0)
    is_assigned = squares == least
    next_least = jnp.where(is_assigned, jnp.inf, squares).min(0)
    spare = jnp.argmin(jnp.where(is_assigned, next_least - least, 0).sum(1))
    errors = jnp.where(is_assigned, least, 0).sum(1).at[spare].set(0)
    split = jax.random.categorical(choice_key, 2 * jnp.log(errors))
    size = _SPLIT * jnp.sqrt(errors[split] / (is_assigned[split].sum() + 1) / len(x))
    offset = size * jax.random.normal(direction_key, (len(x),))
    return weights.at[spare].set(weights[split] + offset).at[split].add(-offset)
