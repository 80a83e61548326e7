"""Least squares for one or several linear modes, in NumPy or under jit. Regressors have shape (d, n)."""

import numpy as np

from qbjax.arrays import Array, materialize, namespace, sum_over_points

_MOST_UNROLLED = 8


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
    return best, residual


def refit(weights: Array, regressors: Array, y: Array) -> Array:
    """Assign each point to its best mode, then give each mode the least-squares fit of its points.

    It solves for the change of the weights, so a second call mends the first one's rounding error,
    and a direction that the mode's points do not excite keeps its value. The normal equations square
    the condition number: orthogonalise ill-conditioned regressors first.
    """
    xp = namespace(weights, regressors)
    gram, moment = _normal_equations(regressors, *assign(weights, regressors, y), modes=len(weights))
    energy = xp.diagonal(gram, axis1=1, axis2=2)
    scale = 1 / xp.sqrt(xp.where(energy > 0, energy, 1))
    inverse = gram * scale[:, :, None] * scale[:, None, :]
    if len(regressors) > 1:
        inverse = xp.linalg.pinv(inverse, rtol=8 * xp.finfo(gram.dtype).eps, hermitian=True)
    return weights + scale * (inverse * (scale * moment)[:, None, :]).sum(-1)


def _normal_equations(regressors: Array, best: Array, residual: Array, modes: int) -> tuple[Array, Array]:
    xp, size = namespace(regressors, residual), len(regressors)
    if xp is np or size > _MOST_UNROLLED:
        masked = (xp.where(best == mode, regressors, 0) for mode in range(modes))
        grams, moments = zip(*((x @ regressors.T, x @ residual) for x in masked), strict=True)
        return xp.stack(grams), xp.stack(moments)

    def products(x: Array, best: Array, residual: Array) -> tuple[list[Array], Array]:
        """The Gram matrix is symmetric, so its rows stop at the diagonal."""
        own = x[None] if modes == 1 else materialize(xp.where(best == xp.arange(modes)[:, None, None], x, 0))
        return [own[:, : row + 1] * x[row] for row in range(size)], own * residual

    rows, moment = sum_over_points(products, regressors, best, residual, chunk=1024)
    lower = xp.stack([xp.pad(row, ((0, 0), (0, size - row.shape[1]))) for row in rows], 1)
    return lower + xp.tril(lower, -1).mT, moment
