"""Validating the matrices of linear systems, and multiplying by them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.errors import InputError, floats
from qbjax.systems.start import OR_FROM_REST

MOST_SIZE = 64
_MOST_UNROLLED = 64
"""The most entries of a matrix whose product `matvec` writes out term by term."""
_LARGEST = 1e12


def checked_matrix(
    name: str, value: Any, rows: int | None = None, columns: int | None = None, why: str = ""
) -> np.ndarray:
    """Return `value` as a float64 matrix, or raise `InputError` if its shape or its entries are unusable.

    A flat list stands for one column where several rows are needed, and for one row otherwise.

    Args:
        name: what messages call the matrix.
        rows, columns: the sizes that it must have, if any.
        why: the reason for those sizes, for the message.
    """
    matrix = floats(name, value)
    if matrix.ndim < 2:
        matrix = matrix.reshape((-1, 1) if rows and rows > 1 else (1, -1))
    if matrix.ndim > 2 or not 0 < min(matrix.shape) <= max(matrix.shape) <= MOST_SIZE:
        raise InputError(f"{name} has the shape {matrix.shape}; give a matrix of 1 to {MOST_SIZE} rows and columns")
    if not (abs(matrix) <= _LARGEST).all():
        raise InputError(f"{name} holds {matrix.flat[np.argmin(abs(matrix) <= _LARGEST)]:g}; give numbers within ±1e12")
    wanted = rows or len(matrix), columns or matrix.shape[1]
    if matrix.shape != wanted:
        raise InputError(f"{name} is {_shape_text(matrix.shape)}, and must be {_shape_text(wanted)}: {why}")
    return matrix


def state_matrix(name: str, value: Any, *, may_be_unstable: bool) -> np.ndarray:
    """Return `value` as a square matrix.

    Unless it `may_be_unstable`, its spectral radius must be below 1, both as given and rounded to float32.
    """
    matrix = checked_matrix(name, value)
    if len(matrix) != matrix.shape[1]:
        raise InputError(f"{name} is {_shape_text(matrix.shape)}, and must be square")
    if may_be_unstable:
        return matrix
    exact, simulated = (
        abs(np.linalg.eigvals(form.astype(float))).max() for form in (matrix, matrix.astype(np.float32))
    )
    if max(exact, simulated) >= 1 - 1e-8:
        rounded = f" ({simulated:.9g} in float32)" if exact < 1 - 1e-8 else ""
        raise InputError(
            f"{name} is not stable: its spectral radius is {exact:.9g}{rounded}, and must be below 1; {OR_FROM_REST}"
        )
    return matrix


def covariance_root(name: str, value: Any, size: int, why: str) -> np.ndarray:
    """Validate a covariance of shape (size, size), and return a G such that GGᵀ equals it.

    G has a column for each direction in which the covariance is not zero. `name` and `why` are as for `checked_matrix`.
    """
    covariance = checked_matrix(name, value, size, size, why)
    # Test the correlation matrix, so that the tolerances do not depend on the units of the coordinates.
    units = np.sqrt(abs(covariance.diagonal()))
    divisors = np.where(units > 0, units, 1)
    correlation = covariance / np.outer(divisors, divisors)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-9):
        raise InputError(f"{name} is not symmetric, so it is no covariance")
    variances, directions = np.linalg.eigh(correlation)
    if variances[0] < -1e-9 or variances[-1] <= 0:
        raise InputError(f"{name} is no covariance: it must be positive semidefinite, and not zero")
    if variances[0] > 1e-9:  # unlike eigenvectors, this factor is the same on every machine
        return np.linalg.cholesky(covariance)
    is_kept = variances > 1e-14
    return units[:, None] * directions[:, is_kept] * np.sqrt(variances[is_kept])


def matvec(matrix: Array, values: Sequence[Array]) -> tuple[Array, ...]:
    """Return matrix · values, for a vector that is held as a sequence of separate scalars.

    A small product is written out term by term. Under vmap, a CPU can then fill its SIMD registers with the
    trajectories that are simulated side by side.
    """
    if matrix.size > _MOST_UNROLLED:
        return tuple(matrix @ namespace(*values).stack(values))
    return tuple(dot(row, values) for row in matrix)


def dot(weights: Array, values: Sequence[Array]) -> Array:
    """Return Σ weight · value, written out term by term, for a vector that is held as separate scalars."""
    return cast(Array, sum(weight * value for weight, value in zip(weights, values, strict=True)))


def _shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))
