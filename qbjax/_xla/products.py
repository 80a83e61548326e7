"""The products and sums of least squares, in the forms that XLA runs fastest.

NumPy arrays get the plain forms. Regressors x have shape (d, n), and `best`, of shape (n,), gives each point's mode.
With vector outputs, an axis for their q coordinates follows that of the modes.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from qbjax._xla.barriers import (
    MOST_IN_A_KERNEL,
    is_traced_for_cpu,
    is_traced_in_one_kernel,
    materialize,
    materialize_together,
    total,
    totals_in_one_kernel,
)
from qbjax.arrays import Array, namespace

_MOST_UNROLLED = 8
"""The largest d for which a product is written out as elementwise operations."""


def predictions(weights: Array, regressors: Array) -> Array:
    """Return `weights @ regressors`, of shape (modes, …), from weights (modes, d) and regressors (d, …)."""
    if not is_unrolled(regressors):
        return weights @ regressors
    columns = materialize(namespace(regressors).moveaxis(weights, -1, 0))
    columns = columns.reshape(*columns.shape, *[1] * (regressors.ndim - 1))
    return cast(Array, sum(column * row for column, row in zip(columns, regressors, strict=True)))


def residuals(weights: Array, regressors: Array, y: Array) -> Sequence[Array]:
    """Return `y - weights @ regressors`, with an entry for each mode."""
    # Within one kernel, an array of all the modes would be stored before its rows were read.
    if is_traced_in_one_kernel(regressors):
        return [y - predictions(row, regressors) for row in weights]
    return list(y - predictions(weights, regressors))


def least_in_size(rows: Sequence[Array]) -> tuple[Array, Array]:
    """Return for each point the index of the row that is nearest to zero, and that row's entry.

    Each row has shape (n,), or (q, n) for vectors, which are compared by length.

    It is a chain of comparisons because XLA would not fuse an argmin.
    """
    xp = namespace(*rows)
    least, *others = rows
    best = xp.zeros(least.shape[-1], np.int32)
    size: Any = abs if least.ndim == 1 else squared_lengths
    for index, other in enumerate(others, start=1):
        is_less = size(other) < size(least)
        best, least = xp.where(is_less, index, best), xp.where(is_less, other, least)
    if not others:
        return best, least
    best, least = materialize_together(best, least) if least.ndim == 1 else materialize((best, least))
    return best, least


def squared_lengths(values: Array) -> Array:
    """Return the squared length at each point, of shape (n,), from scalars (n,) or vectors (q, n)."""
    return values**2 if values.ndim == 1 else cast(Array, sum(row**2 for row in values))


def grams(x: Array, best: Array, modes: int) -> Array:
    """Return Σ xxᵀ over each mode's points, of shape (modes, d, d)."""
    xp = namespace(x, best)
    size = len(x)
    if not is_unrolled(x):
        return xp.stack([xp.where(best == mode, x, 0) @ x.T for mode in range(modes)])
    rows, columns = np.tril_indices(size)
    if _suits_one_kernel(x, modes * len(rows)):
        products = [x[row] * x[column] for row, column in zip(rows, columns, strict=True)]
        return _sums_by_mode(products, best, modes)[:, places_in_triangle(size)]
    # The matrix is symmetric, so each row stops at the diagonal.
    return from_lower_rows([moments(x[: row + 1], best, x[row], modes) for row in range(size)])


def places_in_triangle(size: int) -> np.ndarray:
    """Return the place of each entry of a symmetric matrix in its lower triangle, read row by row."""
    rows, columns = np.tril_indices(size)
    places = np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = range(len(rows))
    return places


def from_lower_rows(rows: list[Array]) -> Array:
    """Build a symmetric matrix for each mode from its lower triangle's rows, of shapes (modes, 1), (modes, 2), …"""
    xp = namespace(*rows)
    lower = xp.stack([xp.pad(row, ((0, 0), (0, len(rows) - row.shape[1]))) for row in rows], 1)
    return lower + xp.tril(lower, -1).mT


def moments(x: Array, best: Array, values: Array, modes: int) -> Array:
    """Return Σ value · x over each mode's points: (modes, d) for values (n,), or (modes, q, d) for values (q, n)."""
    xp = namespace(x, best, values)

    def by_mode(values: Array, best: Array) -> Array:
        numbers = xp.arange(modes).reshape(-1, *[1] * values.ndim)
        return values[None] if modes == 1 else xp.where(best == numbers, values, 0)

    if not is_unrolled(x):
        return by_mode(values, best) @ x.T
    outputs = values.reshape(-1, len(best))
    if _suits_one_kernel(x, modes * len(outputs) * len(x)):
        sums = _sums_by_mode([output * row for output in outputs for row in x], best, modes)
        return sums.reshape(modes, *values.shape[:-1], -1)
    return total(x, values, best, term=lambda x, values, best: by_mode(values, best)[..., None, :] * x)


def is_unrolled(x: Array) -> bool:
    """Return whether products with x are written out row by row, as they are for a JAX array with few rows.

    Such a product fuses with its neighbours, and beats a matrix product.
    """
    return namespace(x) is not np and len(x) <= _MOST_UNROLLED


def _suits_one_kernel(x: Array, sums: int) -> bool:
    """Return whether so many `sums` are taken in a single reduction, as a few are on an accelerator."""
    return not is_traced_for_cpu(x) and sums <= MOST_IN_A_KERNEL


def _sums_by_mode(terms: list[Array], best: Array, modes: int) -> Array:
    """Sum each term, of shape (n,), over each mode's points in one reduction. The result is (modes, terms)."""
    xp = namespace(*terms)
    masked = [xp.where(best == mode, term, 0) for mode in range(modes) for term in terms]
    return xp.stack(totals_in_one_kernel(masked)).reshape(modes, -1)
