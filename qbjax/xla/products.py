"""The products and sums of least squares, in the forms that XLA runs fastest. NumPy gets the plain ones.

Regressors have shape (d, n), and `best` gives each point's mode.
"""

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.xla.walls import materialize, total

_MOST_UNROLLED = 8


def predictions(weights: Array, regressors: Array) -> Array:
    """(modes, …) from weights (modes, d) and regressors (d, …)."""
    if not _is_unrolled(regressors):
        return weights @ regressors
    columns = materialize(weights.T).reshape(*weights.T.shape, *[1] * (regressors.ndim - 1))
    return sum(column * row for column, row in zip(columns, regressors, strict=True))


def least_in_size(rows: Array) -> tuple[Array, Array]:
    """For each column, the row of the entry nearest to zero, and that entry. An argmin would not fuse."""
    xp = namespace(rows)
    least, *others = rows
    best = xp.zeros(least.shape, np.int32)
    for index, other in enumerate(others, start=1):
        is_less = abs(other) < abs(least)
        best, least = xp.where(is_less, index, best), xp.where(is_less, other, least)
    return materialize((best, least)) if others else (best, least)


def grams(x: Array, best: Array, modes: int) -> Array:
    """(modes, d, d): Σ xxᵀ over each mode's points."""
    xp, size = namespace(x, best), len(x)
    if not _is_unrolled(x):
        return xp.stack([xp.where(best == mode, x, 0) @ x.T for mode in range(modes)])
    # The matrix is symmetric, so each row stops at the diagonal.
    rows = [moments(x[: row + 1], best, x[row], modes) for row in range(size)]
    lower = xp.stack([xp.pad(row, ((0, 0), (0, size - row.shape[1]))) for row in rows], 1)
    return lower + xp.tril(lower, -1).mT


def moments(x: Array, best: Array, values: Array, modes: int) -> Array:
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
