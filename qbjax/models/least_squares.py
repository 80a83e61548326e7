"""Least squares for one or several linear modes, in NumPy or under jit. Regressors have shape (d, n)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qbjax.arrays import Array, PyTree, materialize, namespace

_MOST_UNROLLED = 8
_CHUNK = 1024


def predictions(weights: Array, regressors: Array) -> Array:
    """(modes, …) from weights (modes, d) and regressors (d, …)."""
    xp = namespace(weights, regressors)
    if xp is np or len(regressors) > _MOST_UNROLLED:
        return weights @ regressors
    # Written out, a short product fuses with what follows and never reaches memory.
    columns = materialize(weights.T).reshape(*weights.T.shape, *[1] * (regressors.ndim - 1))
    return sum(column * row for column, row in zip(columns, regressors, strict=True))


def assign(weights: Array, regressors: Array, y: Array) -> tuple[Array, Array]:
    """Each point's best mode, and its residual there."""
    xp = namespace(weights, regressors)
    residual, *others = y - predictions(weights, regressors)
    best = xp.zeros(y.shape, np.int32)
    for mode, other in enumerate(others, start=1):
        is_better = abs(other) < abs(residual)
        best, residual = xp.where(is_better, mode, best), xp.where(is_better, other, residual)
    return materialize((best, residual)) if others else (best, residual)


def inverse_grams(regressors: Array, best: Array, modes: int) -> Array:
    """(modes, d, d): the pseudo-inverse of Σ xxᵀ over each mode's points.

    Forming it squares the condition number: orthogonalise ill-conditioned regressors first.
    """
    whiten = whitening(_grams(regressors, best, modes))
    return (whiten[..., None] * whiten[..., None, :]).sum(1)


def correction(regressors: Array, best: Array, residual: Array, inverses: Array) -> Array:
    """What to add to each mode's weights to make them the least-squares fit of its points.

    It works from the residuals, so repeating it mends rounding error, and slightly stale `inverses` lead
    to the same fit. A direction that a mode's points do not excite keeps its weight.
    """
    return (inverses * _moments(regressors, best, residual, len(inverses))[:, None]).sum(-1)


def whitening(gram: Array) -> Array:
    """W with W·gram·Wᵀ = I on the directions that are excited, and 0 on the rest. Units do not matter."""
    xp = namespace(gram)
    energy = xp.diagonal(gram, axis1=-2, axis2=-1)
    scale = xp.where(energy == 0, 0, 1 / xp.sqrt(xp.where(energy == 0, 1, energy)))[..., None, :]
    if gram.shape[-1] == 1:
        return scale
    variances, directions = xp.linalg.eigh(gram * scale * scale.mT)
    is_excited = variances > 8 * xp.finfo(gram.dtype).eps * variances[..., -1:]
    return (is_excited / xp.sqrt(xp.where(is_excited, variances, 1)))[..., None] * directions.mT * scale


def _grams(x: Array, best: Array, modes: int) -> Array:
    xp, size = namespace(x, best), len(x)
    if size == modes == 1:
        return materialize((x[0] ** 2).sum()).reshape(1, 1, 1)
    if not _is_worth_unrolling(x):
        return xp.stack([xp.where(best == mode, x, 0) @ x.T for mode in range(modes)])

    def lower_triangle(best: Array, x: Array) -> list[Array]:
        return [materialize(_by_mode(x[row], best, modes))[:, None] * x[: row + 1] for row in range(size)]

    rows = _sum_in_chunks(lower_triangle, best, x)
    lower = xp.stack([xp.pad(row, ((0, 0), (0, size - row.shape[1]))) for row in rows], 1)
    return lower + xp.tril(lower, -1).mT


def _moments(x: Array, best: Array, residual: Array, modes: int) -> Array:
    if len(x) == modes == 1:
        return materialize((x[0] * residual).sum()).reshape(1, 1)
    if not _is_worth_unrolling(x):
        return _by_mode(residual, best, modes) @ x.T
    return _sum_in_chunks(lambda best, x, r: materialize(_by_mode(r, best, modes))[:, None] * x, best, x, residual)


def _by_mode(values: Array, best: Array, modes: int) -> Array:
    """(modes, n): each value in the row of its mode, and zeros elsewhere."""
    xp = namespace(values, best)
    return xp.where(best == xp.arange(modes)[:, None], values, 0)


def _is_worth_unrolling(x: Array) -> bool:
    return namespace(x) is not np and 1 < len(x) <= _MOST_UNROLLED and x.shape[-1] >= 8 * _CHUNK


def _sum_in_chunks(term: Callable[..., PyTree], best: Array, *columns: Array) -> PyTree:
    """`term(best, *columns).sum(-1)` in JAX, for a term that is zero at a point of no mode.

    A CPU adds chunk after chunk into accumulators that stay in its cache, which is twice as fast as a
    matrix product with so few rows.
    """
    import jax
    import jax.numpy as jnp

    def at_once(*columns: Array) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.sum(-1), term(*columns))

    def chunk_by_chunk(*columns: Array) -> PyTree:
        def term_of(index: Array) -> PyTree:
            # The last chunk is moved back to fit, and the points that it repeats are given no mode.
            start = jnp.minimum(index * _CHUNK, len(best) - _CHUNK)
            cut = partial(jax.lax.dynamic_slice_in_dim, axis=-1, allow_negative_indices=False)
            modes, *rest = (cut(column, materialize(start), _CHUNK) for column in columns)
            modes = jnp.where(jnp.arange(_CHUNK) >= materialize(index * _CHUNK - start), modes, -1)
            return jax.tree.map(_add_quarters, term(*materialize([modes, *rest])))

        def add(index: Array, totals: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, totals, term_of(index))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term_of, 0))
        totals = jax.lax.fori_loop(0, -(-len(best) // _CHUNK), add, zeros)
        return jax.tree.map(lambda leaf: leaf.sum(-1), totals)

    return jax.lax.platform_dependent(best, *columns, cpu=chunk_by_chunk, default=at_once)


def _add_quarters(values: Array) -> Array:
    """In registers, which saves three trips to the accumulator in four."""
    return sum(values[..., start : start + _CHUNK // 4] for start in range(0, _CHUNK, _CHUNK // 4))
