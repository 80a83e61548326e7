"""Least squares. Regressors have shape (d, n). Importing this module does not load JAX.

`least_squares` is the float64 solver for data that are held on the host.

`assign`, `inverted` and `correction` are the steps of the engine's fit of one or several linear modes, which sees the
data only through sums, in NumPy or under jit. There, for a scalar output, y has shape (n,) and the weights (modes, d).
For a vector output, y has shape (q, n) and the weights (modes, q, d).
"""

import numpy as np

from qbjax._xla.products import least_in_size, residuals
from qbjax.arrays import Array, namespace

_BLOCK_POINTS = 2**18
"""Longer data are factorised in blocks of this many points, so that LAPACK never copies them whole."""


def least_squares(regressors: np.ndarray, targets: np.ndarray, *, cutoff: float = 1e-11) -> np.ndarray:
    """Return the weights w that minimise ‖w @ regressors − targets‖, in float64.

    Each regressor is first divided by its norm, so its units do not matter.

    Args:
        regressors: finite values of shape (d, n).
        targets: values of shape (n,), or (q, n) for q fits at once.
        cutoff: a direction gets no weight if its singular value is at most this share of the largest.

    Returns:
        The weights, of shape (d,) or (q, d).

    >>> x = np.array([[0, 1e-9, 2e-9], [1e9, 1e9, 1e9]])
    >>> least_squares(x, np.array([1.0, 3.0, 5.0])) @ x
    array([1., 3., 5.])
    """
    norms = row_norms(regressors)
    columns = _scaled_columns(regressors, norms, np.atleast_2d(targets))
    weights = np.linalg.lstsq(columns[:, : len(norms)], columns[:, len(norms) :], rcond=cutoff)[0].T / norms
    return weights[0] if targets.ndim == 1 else weights


def scaled_svd(regressors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each regressor's norm, and the singular values and directions of the regressors divided by those norms.

    The singular values fall, and each has a row of d entries among the directions.
    """
    norms = row_norms(regressors)
    triangle = np.linalg.qr(_scaled_columns(regressors, norms, targets=regressors[:0]), mode="r")
    _, singular_values, directions = np.linalg.svd(triangle, full_matrices=False)
    return norms, singular_values, directions


def row_norms(rows: np.ndarray) -> np.ndarray:
    """Return the norm of each row in float64, with 1 in place of 0 so that it is safe to divide by."""
    # Dividing by a power of two is exact, and keeps the squares from overflowing or underflowing.
    _, exponents = np.frexp(abs(rows).max(1, initial=0))
    units = np.ldexp(np.float64(0.5), exponents)
    scaled = rows / units[:, None]
    norms = units * np.sqrt(np.square(scaled, out=scaled).sum(1))
    return np.where(norms > 0, norms, 1)


def _scaled_columns(regressors: np.ndarray, norms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a matrix with a column for each regressor, divided by its norm, and then one for each target.

    For long data, each block of its rows is replaced by the triangle of a QR factorisation. That keeps the columns'
    inner products, and with them every fit, without losing the digits that a Gram matrix would.
    """

    def block(start: int) -> np.ndarray:
        points = slice(start, start + _BLOCK_POINTS)
        return np.vstack([regressors[:, points] / norms[:, None], targets[:, points]]).T

    count = regressors.shape[1]
    if count <= _BLOCK_POINTS:
        return block(0)
    return np.vstack([np.linalg.qr(block(start), mode="r") for start in range(0, count, _BLOCK_POINTS)])


def assign(weights: Array, regressors: Array, y: Array) -> tuple[Array, Array]:
    """Return each point's best mode, of shape (n,), and its residual under that mode, in the shape of y."""
    return least_in_size(residuals(weights, regressors, y))


def one_mode(x: Array, y: Array) -> tuple[Array, Array]:
    """Assign every point to mode 0, whose weights are zero, so that its residual is y."""
    return namespace(y).zeros(y.shape[-1], np.int32), y


def inverted(gram: Array) -> Array:
    """Return the pseudo-inverse of each mode's Gram matrix Σ xxᵀ. Both have shape (modes, d, d).

    That sum squares the condition number, so nearly collinear regressors must first go through `separated`.
    """
    whiten = _whitening(gram)
    return (whiten[..., None] * whiten[..., None, :]).sum(1)


def correction(inverses: Array, moment: Array) -> Array:
    """Return what to add to each mode's weights to make them the least-squares fit of its points.

    `inverses` comes from `inverted`, and `moment` is each mode's Σ residual · x, in the shape of the weights. Since it
    works from the residuals, repeating it mends rounding error, and slightly stale `inverses` lead to the same fit. A
    direction that a mode's points do not excite keeps its weight.
    """
    return ((inverses if moment.ndim == 2 else inverses[:, None]) * moment[..., None, :]).sum(-1)


def _whitening(gram: Array) -> Array:
    """Return, for each mode, a W with W·gram·Wᵀ = I on the directions that are excited, and 0 on the rest.

    The matrix is first scaled to a unit diagonal, so the units of the regressors do not matter.
    """
    xp = namespace(gram)
    energy = xp.diagonal(gram, axis1=-2, axis2=-1)
    scale = xp.where(energy == 0, 0, 1 / xp.sqrt(xp.where(energy == 0, 1, energy)))[..., None, :]
    if gram.shape[-1] == 1:
        return scale
    variances, directions = xp.linalg.eigh(gram * scale * scale.mT)
    is_excited = variances > 8 * xp.finfo(gram.dtype).eps * variances[..., -1:]
    return (is_excited / xp.sqrt(xp.where(is_excited, variances, 1)))[..., None] * directions.mT * scale
