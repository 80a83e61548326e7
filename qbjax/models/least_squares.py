"""Least squares for one or several linear modes, in NumPy or under jit.

Regressors have shape (d, n). For a scalar output, y has shape (n,) and the weights (modes, d). For a vector output, y
has shape (q, n) and the weights (modes, q, d).
"""

from qbjax._xla.products import least_in_size, predictions
from qbjax.arrays import Array, namespace


def assign(weights: Array, regressors: Array, y: Array) -> tuple[Array, Array]:
    """Return each point's best mode, of shape (n,), and its residual under that mode, in the shape of y."""
    return least_in_size(y - predictions(weights, regressors))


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
