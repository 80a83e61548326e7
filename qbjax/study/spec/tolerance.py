"""Says when a restarted copy (see restarts.py) is close enough to its record, for copies that never become equal.

Both run in float64, where rounding is far smaller than any memory that a float32 record could hold. Every number of
the state and of the pair is compared in units of its own *spread*, so neither an offset nor a larger number beside it
hides anything. Integers, flags, keys and numbers with no spread must be equal, and a NaN is close to nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.fingerprint import casts_to_float32
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.study.adapters.system import SteppedSystem

_IN_FLOAT32, _IN_FLOAT64, _LOOSEST = 2.0**-16, 2.0**-40, 2.0**-14
"""Shares of a spread: what is allowed in a study of each precision, and the most that rounding may raise that to."""
_ROUNDINGS = 64
"""How many rounding errors of a step may pile up in the gap between two copies."""


class Tolerance(NamedTuple):
    """How far a copy's state and pair may lie from the record's."""

    spreads: list[Array | None]
    """The spread of each number, for each leaf of (state, x, y). It is None for a leaf that does not hold floats."""
    share: Numeric
    """The share of its spread by which a number may differ."""
    last_share: Numeric
    """The smaller share that holds at a copy's last step, to expose a memory that is faint but does not fade."""

    def is_exceeded(self, runs: PyTree, is_last: Array) -> Array:
        """Return whether each record's copy is too far from it.

        `runs` is (state, x, y), with leaves of shape (runs, records, …). Run 0 is the record, and run 1 the copy.
        """
        share = jnp.where(is_last, self.last_share, self.share)

        def in_leaf(leaf: jax.Array, spread: Array | None) -> jax.Array:
            is_close = leaf[0] == leaf[1]
            if spread is not None:
                is_close |= abs(leaf[0] - leaf[1]) <= share * spread
            return ~is_close.all(tuple(range(1, is_close.ndim)))

        return jnp.stack(list(map(in_leaf, jax.tree.leaves(runs), self.spreads))).any(0)


def tolerance_from(sample: PyTree, epsilon: float, *, is_float64: bool) -> Tolerance:
    """Return the tolerance for a simulator.

    Args:
        sample: independent draws of (state, x, y), on the leading axis, with no PRNG key among them.
        epsilon: the relative size of one rounding in its step.
        is_float64: whether the study's trials run in float64, so that a loss can tell closer points apart.
    """
    spreads: list[Array | None] = []
    # One number with a large offset rounds coarsely, and the step hands that error on to all the others.
    size_in_spreads = 1.0
    for leaf in map(np.asarray, jax.tree.leaves(sample)):
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            spreads.append(None)
            continue
        columns = leaf.reshape(len(leaf), -1).T.astype(np.promote_types(leaf.dtype, float))
        finite = [column[np.isfinite(column)] for column in columns]
        spread = [_spread(values) for values in finite]
        sizes = (np.median(abs(values)) / unit for values, unit in zip(finite, spread, strict=True) if unit)
        size_in_spreads = max([size_in_spreads, *sizes])
        spreads.append(np.reshape(spread, leaf.shape[1:]))
    last_share = np.clip(_ROUNDINGS * epsilon * size_in_spreads, _IN_FLOAT64, _LOOSEST)
    return Tolerance(spreads, last_share if is_float64 else np.maximum(last_share, _IN_FLOAT32), last_share)


def epsilon_of_step(system: SteppedSystem, state: PyTree, noise: PyTree) -> float:
    """Return the machine epsilon of a step that is traced in float64: that of float32, if the step casts to it."""
    return float(np.finfo(np.float32 if casts_to_float32(lambda: system.step(state, noise)) else np.float64).eps)


def _spread(draws: np.ndarray) -> float:
    """Return the lower quartile of the distances between unequal draws, or 0 if all are equal.

    It is 0.45 of a normal's standard deviation. Unlike that, it does not grow with rare spikes or a few distant modes.
    """
    distances = abs(np.diff(draws))
    return float(np.quantile(distances[distances > 0], 0.25)) if distances.any() else 0.0
