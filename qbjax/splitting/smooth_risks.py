"""Interpolates the true risks of models that have a single parameter, where that loses nothing to speak of.

A true risk takes a quadrature or a pass over the reference sample, and so far longer than a trial of n = 1,000. The
particles' models lie close together, and their risk is as a rule a smooth function of the parameter.
"""

from collections.abc import Callable

import jax
import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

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
    if len(distinct) > 2 * (_NODES + _CHECKS) and np.isfinite(distinct).all():
        ends = distinct[[0, -1]].astype(float)
        nodes = (ends.mean() + np.ptp(ends) / 2 * chebyshev.chebpts1(_NODES)).astype(distinct.dtype)
        checked = np.linspace(0, len(distinct) - 1, _CHECKS).astype(int)
        exact = values_at(np.concatenate([nodes, distinct[checked]]))
        if np.isfinite(exact).all() and len(set(nodes)) == _NODES:

            def through_nodes(values: np.ndarray) -> np.ndarray:
                return Chebyshev.fit(nodes.astype(float), values.astype(float), _NODES - 1, ends)(
                    distinct.astype(float)
                )

            guessed = np.apply_along_axis(through_nodes, 1, exact[:, :_NODES]).astype(exact.dtype)
            if (abs(guessed[:, checked] - exact[:, _NODES:]) <= rounding_share(np.float32) * exact[0, _NODES:]).all():
                return guessed[:, places]
    return values_at(distinct)[:, places]
