"""Quadrature for the mean of a function of a standard normal, however narrow its features near 0.

It gives the exact risks of the normal AR(1). Over y, levels are measured from the prediction, and an interval narrower
than the noise is integrated directly. Over x, a trapezoid rule crowds its nodes toward 0, and halves its step until two
steps agree to 10⁻⁵, at most nine times. It can miss a feature away from 0 that is narrower than 1/100 of x's standard
deviation.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax.arrays import Array

_POINTS = 1024
_MOST_PASSES = 512
"""The most shifted copies of the grid of `_POINTS` nodes that are evaluated."""
_AGREEMENT = 1e-5
"""Refinement stops when two successive estimates differ by at most this share."""

# z = bend · asinh(finest · sinh u) on an even grid of u. Beyond the bend the nodes are evenly spaced; within it
# they close in on 0 geometrically, since a clip or a tolerance far below the signal's size puts narrow features there.
_BEND, _FINEST, _WIDEST = 0.25, 2.0**-12, 6.5
_REACH = np.arcsinh(np.sinh(_WIDEST / _BEND) / _FINEST)
_STEP = float(2 * _REACH / _POINTS)
_GRID = -_REACH + _STEP * np.arange(_POINTS)

_Refinement = tuple[jax.Array, jax.Array, jax.Array]
"""The number of copies of the grid so far, their two sums, and the estimate before the last halving of the step."""


def normal_mean(function: Callable[[jax.Array], Array]) -> jax.Array:
    """Return E function(z) for a standard normal z. `function` maps a vector of z to a vector of values.

    Clipping puts kinks in a loss, at which Gauss-Hermite converges slowly, so this is the trapezoid rule. Its step is
    halved until two successive estimates agree. A gradient is taken on the coarsest grid.
    """

    # Made anew in each call: JAX ties an array to one precision for as long as any trace holds it.
    grid_sinh, grid_cosh = _FINEST * np.sinh(_GRID), _FINEST * np.cosh(_GRID)

    @jax.jit  # so that its two uses share one trace
    def shifted(shift: jax.Array) -> jax.Array:
        """Return the weighted sum of the function and the sum of the weights, on the grid moved by `shift` steps."""
        # The addition formulas give finest · sinh and finest · cosh of the moved nodes from those of the fixed grid.
        cosh_shift, sinh_shift = jnp.cosh(shift * _STEP), jnp.sinh(shift * _STEP)
        inner = cosh_shift * grid_sinh + sinh_shift * grid_cosh
        inner_slope = cosh_shift * grid_cosh + sinh_shift * grid_sinh
        z = materialize(_BEND * jnp.arcsinh(inner))
        weights = inner_slope / jnp.sqrt(1 + inner**2) * jnp.exp(-(z**2) / 2)
        return materialize(jnp.stack([weights * function(z), weights])).reshape(2, -1, 32).sum(1).sum(1)

    def mean_of(sums: jax.Array) -> jax.Array:
        return sums[0] / jnp.where(sums[1] > 0, sums[1], 1)

    def has_not_converged(state: _Refinement) -> jax.Array:
        passes, sums, coarser = state
        return (passes < 2) | (passes < _MOST_PASSES) & (abs(mean_of(sums) - coarser) > _AGREEMENT * abs(coarser))

    def halve(state: _Refinement) -> _Refinement:
        """Add a node between each two; the first call lays the grid itself."""
        passes, sums, _ = state
        added = jnp.maximum(passes, 1)
        new_sums = lax.fori_loop(
            0, added, lambda index, new_sums: new_sums + shifted((index + 0.5 * (passes > 0)) / added), sums
        )
        return passes + added, new_sums, mean_of(sums)

    sums = lax.while_loop(has_not_converged, halve, (jnp.int32(0), jnp.zeros(2), jnp.zeros(())))[1]
    return _with_derivative_of(lax.stop_gradient(mean_of(sums)), mean_of(shifted(jnp.zeros(()))))


@jax.custom_jvp
def _with_derivative_of(value: jax.Array, stand_in: jax.Array) -> jax.Array:
    """Return `value`, but with the derivative of `stand_in`.

    JAX cannot take the gradient of a loop of unknown length. The stand-in is computed only if a gradient is taken.
    """
    return value


_with_derivative_of.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
