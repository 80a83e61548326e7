"""Least squares for one or several linear modes, in NumPy or under jit. Regressors have shape (d, n)."""

import numpy as np

from qbjax.arrays import Array, materialize, namespace, total

_MOST_UNROLLED = 8


def predictions(weights: Array, regressors: Array) -> Array:
    """(modes, …) from weights (modes, d) and regressors (d, …)."""
    if not _is_unrolled(regressors):
        return weights @ regressors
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
    if not _is_unrolled(x):
        return xp.stack([xp.where(best == mode, x, 0) @ x.T for mode in range(modes)])
    # The matrix is symmetric, so each row stops at the diagonal.
    rows = [_moments(x[: row + 1], best, x[row], modes) for row in range(size)]
    lower = xp.stack([xp.pad(row, ((0, 0), (0, size - row.shape[1]))) for row in rows], 1)
    return lower + xp.tril(lower, -1).mT


def _moments(x: Array, best: Array, values: Array, modes: int) -> Array:
    """(modes, d): Σ value · x over each mode's points."""
    xp = namespace(x, best, values)

    def by_mode(values: Array, best: Array) -> Array:
        return values[None] if modes == 1 else xp.where(best == xp.arange(modes)[:, None], values, 0)

    if not _is_unrolled(x):
        return by_mode(values, best) @ x.T
    return total(x, values, best, term=lambda x, values, best: by_mode(values, best)[:, None] * x)


def _is_unrolled(x: Array) -> bool:
    """Written out, a product with so few rows fuses with its neighbours, and beats a matrix product."""
    return namespace(x) is not np and len(x) <= _MOST_UNROLLED
