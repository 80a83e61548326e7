"""The sums that a least-squares fit of one or several linear modes needs, taken in one pass over a record.

Each sum reads the points anew, unless a CPU takes them all in one loop. Where its compiler would not vectorise that
loop, it takes them a chunk of points at a time, from its nearest cache.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from qbjax._xla.barriers import MOST_IN_A_KERNEL, is_traced_for_cpu, materialize, total
from qbjax._xla.products import from_lower_rows, grams, is_unrolled, moments, places_in_triangle
from qbjax.arrays import Array, namespace

# A chunk is _SLICES slices of _WIDTH points. The slices are added elementwise, which a CPU vectorises.
_WIDTH, _SLICES = 256, 8
_CHUNK = _WIDTH * _SLICES

Assign = Callable[[Array, Array], tuple[Array, Array]]
"""A function from the x and y of some points to each point's best mode, and its residual under that mode."""


class ModeSums(NamedTuple):
    """Sums over each mode's points."""

    moments: Array
    """Σ residual · x, of shape (modes, d), or (modes, q, d) for a vector y."""
    grams: Array | None
    """Σ xxᵀ, of shape (modes, d, d), if it was asked for."""
    energies: Array | None = None
    """Σ y² over all the points, for each of the q coordinates of a vector y, if it was asked for."""


def mode_sums(
    x: Array, y: Array, *, assign: Assign, modes: int, with_grams: bool, with_energies: bool = False
) -> ModeSums:
    """Assign each point to a mode, and return the sums. x has shape (d, n), and y (n,) or (q, n)."""
    is_tuned = is_traced_for_cpu((x, y)) and is_unrolled(x)
    if is_tuned:
        from qbjax._xla.one_kernel import VECTORISES_SUMS

        if VECTORISES_SUMS:
            return _in_one_loop(x, y, assign, modes, with_grams, with_energies)
    energies = total(y, term=lambda y: y**2) if with_energies else None
    if is_tuned and y.shape[-1] >= 4 * _CHUNK and modes * len(x) > 1:
        return _in_chunks(x, y, assign, modes, with_grams)._replace(energies=energies)
    best, residual = assign(x, y)
    return ModeSums(moments(x, best, residual, modes), grams(x, best, modes) if with_grams else None, energies)


def _in_one_loop(x: Array, y: Array, assign: Assign, modes: int, with_grams: bool, with_energies: bool) -> ModeSums:
    from qbjax._xla.one_kernel import sums_in_one_pass

    xp, d, y_shape = namespace(x, y), len(x), y.shape[:-1]
    triangle = list(zip(*np.tril_indices(d), strict=True)) if with_grams else []

    def terms(x: list[Array], y: list[Array], *assigned: Array) -> list[Array]:
        best, residual = assigned or assign(xp.stack(x), xp.stack(y) if y_shape else y[0])
        rows, products = [*x, *(residual if y_shape else [residual])], []
        for mode in range(modes):
            # Masking one factor lets the multiplication fuse with the addition.
            masked = [row if modes == 1 else xp.where(best == mode, row, 0) for row in rows]
            products += [output * row for output in masked[d:] for row in rows[:d]]
            products += [masked[row] * rows[column] for row, column in triangle]
        return products + [row**2 for row in y if with_energies]

    in_moments = d * len(y) if y_shape else d
    by_modes = modes * (in_moments + len(triangle))
    needs_several_loops = by_modes > MOST_IN_A_KERNEL  # these share one assignment
    # x may be a stack of views. It is taken apart before it is cut into blocks, or XLA would store it.
    columns = list(x), list(y) if y_shape else [y], *(assign(x, y) if needs_several_loops else ())
    all_sums = sums_in_one_pass(terms, *columns)
    sums, energies = all_sums[:by_modes].reshape(modes, -1), all_sums[by_modes:] if with_energies else None
    gram = sums[:, in_moments + places_in_triangle(d)] if with_grams else None
    return ModeSums(sums[:, :in_moments].reshape(modes, *y_shape, d), gram, energies)


def _in_chunks(x: Array, y: Array, assign: Assign, modes: int, with_grams: bool) -> ModeSums:
    from jax import eval_shape, lax

    xp, n = namespace(x, y), y.shape[-1]

    def chunk_sums(index: Array) -> list[Array]:
        """Return one chunk's partial sums, each (modes, …, _WIDTH): the moments, then any rows of the grams."""
        start = xp.minimum(index * _CHUNK, n - _CHUNK)
        chunk_x, chunk_y = materialize(
            [lax.dynamic_slice_in_dim(whole, start, _CHUNK, -1, allow_negative_indices=False) for whole in (x, y)]
        )
        best, residual = assign(chunk_x, chunk_y)
        is_new = xp.arange(_CHUNK) >= materialize(index * _CHUNK - start)  # the last chunk overlaps the one before
        is_in_mode = is_new & (best == xp.arange(modes)[:, None])

        def products(values: Array, rows: Array) -> Array:
            masked = xp.where(is_in_mode if values.ndim == 1 else is_in_mode[:, None], values, 0)
            return _folded(materialize(masked)[..., None, :] * rows)

        lower = [products(row, chunk_x[: place + 1]) for place, row in enumerate(chunk_x) if with_grams]
        return [products(residual, chunk_x), *lower]

    def add_chunk(index: Array, sums: list[Array]) -> list[Array]:
        return list(map(xp.add, sums, chunk_sums(index)))

    zeros = list(map(xp.zeros_like, eval_shape(chunk_sums, 0)))
    moment, *lower = map(total, materialize(lax.fori_loop(0, -(-n // _CHUNK), add_chunk, zeros)))
    return ModeSums(moment, from_lower_rows(lower) if with_grams else None)


def _folded(terms: Array) -> Array:
    """Add up the slices of a chunk elementwise, from shape (…, _CHUNK) to (…, _WIDTH)."""
    return cast(Array, sum(terms[..., start : start + _WIDTH] for start in range(0, _CHUNK, _WIDTH)))
