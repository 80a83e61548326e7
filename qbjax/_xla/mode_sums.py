"""The sums that one least-squares refit of a switched linear model needs, taken in one pass over a record."""

from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize, total
from qbjax._xla.platform import is_for_cpu
from qbjax._xla.products import from_lower_rows, grams, is_unrolled, moments
from qbjax.arrays import Array

# A chunk is _SLICES slices of _WIDTH points. The slices are added elementwise, which a CPU vectorises.
_WIDTH, _SLICES = 256, 8
_CHUNK = _WIDTH * _SLICES

Assign = Callable[[Array, Array], tuple[Array, Array]]
"""A function from the x and y of some points to each point's best mode, and its residual under that mode."""


def mode_sums(x: Array, y: Array, *, assign: Assign, modes: int, with_grams: bool) -> tuple[Array | None, Array]:
    """Assign each point to a mode, and return each mode's Σ xxᵀ and Σ residual · x.

    These are `grams`, of shape (modes, d, d), and `moments`, of shape (modes, d) for a scalar y. The first is None
    unless `with_grams`. x has shape (d, n), and y (n,) or (q, n).

    Each of those sums reads the points anew, so a CPU takes them a chunk at a time, from its nearest cache.
    """
    if not is_for_cpu() or not is_unrolled(x) or y.ndim > 1 or len(y) < 4 * _CHUNK:
        best, residual = assign(x, y)
        return grams(x, best, modes) if with_grams else None, moments(x, best, residual, modes)

    def chunk_sums(index: Array) -> list[Array]:
        """Return one chunk's partial sums, each (modes, rows, _WIDTH): the moments, then any rows of the grams."""
        start = jnp.minimum(index * _CHUNK, len(y) - _CHUNK)
        chunk_x, chunk_y = materialize(
            [lax.dynamic_slice_in_dim(whole, start, _CHUNK, -1, allow_negative_indices=False) for whole in (x, y)]
        )
        best, residual = assign(chunk_x, chunk_y)
        is_new = jnp.arange(_CHUNK) >= materialize(index * _CHUNK - start)  # the last chunk overlaps the one before
        is_in_mode = is_new & (best == jnp.arange(modes)[:, None])
        factors = [
            (residual, chunk_x),
            *((row, chunk_x[: place + 1]) for place, row in enumerate(chunk_x) if with_grams),
        ]
        return [_folded(materialize(jnp.where(is_in_mode, values, 0))[:, None] * rows) for values, rows in factors]

    def add_chunk(index: Array, sums: list[Array]) -> list[Array]:
        return list(map(jnp.add, sums, chunk_sums(index)))

    zeros = [jnp.zeros((modes, rows, _WIDTH)) for rows in (len(x), *range(1, len(x) * with_grams + 1))]
    moment, *lower = map(total, materialize(lax.fori_loop(0, -(-len(y) // _CHUNK), add_chunk, zeros)))
    return from_lower_rows(lower) if with_grams else None, moment


def _folded(terms: Array) -> Array:
    """Add up the slices of a chunk elementwise, from shape (…, _CHUNK) to (…, _WIDTH)."""
    return cast(Array, sum(terms[..., start : start + _WIDTH] for start in range(0, _CHUNK, _WIDTH)))
