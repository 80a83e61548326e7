"""Interpolates the true risks of models that have a single parameter, where that loses nothing to speak of.

A true risk takes a quadrature or a pass over the reference sample, and so far longer than a trial of n = 1,000. The
particles' models lie close together, and their risk is as a rule a smooth function of the parameter.
"""

from collections.abc import Callable

import jax
import numpy as np
from numpy.polynomial import chebyshev

from qbjax.arrays import PyTree
from qbjax.study.adapters.parameters import count_of, is_float
from qbjax.study.trial.verdict import rounding_share

_NODES, _CHECKS = 16, 16


def interpolated(values_of: Callable[[PyTree], PyTree], models: PyTree) -> np.ndarray:
    """Return `values_of(models)`: risks and their errors, of shape (2, models, bounds), for stacked models.

    They are taken at a few Chebyshev nodes between the least and the greatest parameter, and at a few of the models. If
    the polynomial through the nodes meets those to within the judge's allowance for rounding, it gives the others.
    """
    leaves, layout = jax.tree.flatten(models)
    if len(leaves) > 1 or leaves[0].size != count_of(models) or not is_float(leaves[0]):
        return np.array(values_of(models))

    def values_at(parameters: np.ndarray) -> np.ndarray:
        return np.array(values_of(jax.tree.unflatten(layout, [parameters.reshape(-1, *leaves[0].shape[1:])])))

    distinct, places = np.unique(leaves[0].ravel(), return_inverse=True)
    is_worth_it = len(distinct) > 2 * (_NODES + _CHECKS) and np.isfinite(distinct).all()
    guessed = _through_nodes(values_at, distinct) if is_worth_it else None
    return (values_at(distinct) if guessed is None else guessed)[:, places]


def _through_nodes(values_at: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> np.ndarray | None:
    """Return the interpolated values at these sorted parameters, or None if they miss the ones that are checked."""
    centre, radius = parameters[[0, -1]].mean(dtype=float), np.ptp(parameters.astype(float)) / 2
    nodes = (centre + radius * chebyshev.chebpts1(_NODES)).astype(parameters.dtype)
    checked = np.linspace(0, len(parameters) - 1, _CHECKS).astype(int)
    exact = values_at(np.concatenate([nodes, parameters[checked]]))
    if not np.isfinite(exact).all() or len(set(nodes)) < _NODES:
        return None

    def basis(points: np.ndarray) -> np.ndarray:
        return chebyshev.chebvander((points.astype(float) - centre) / radius, _NODES - 1)

    guessed = (basis(parameters) @ np.linalg.solve(basis(nodes), exact[:, :_NODES])).astype(exact.dtype)
    misses = abs(guessed[:, checked] - exact[:, _NODES:])
    return guessed if (misses <= rounding_share(np.float32) * exact[0, _NODES:]).all() else None
