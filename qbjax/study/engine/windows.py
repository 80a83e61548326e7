"""Sums over the points that a kind of bound uses (its "window"), within a record or one segment of it.

The spacing is traced, so one program serves every spacing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize, total, totals_in_one_kernel
from qbjax._xla.batching import buffer_for, with_row_at
from qbjax._xla.platform import is_for_cpu
from qbjax.arrays import Array, Numeric
from qbjax.bounds import Terms
from qbjax.bounds.bound import ENVELOPE, HELD_OUT
from qbjax.study.record import Record

Function = Callable[[Array], Array]

_FACTORS = 8
"""How many factors `sum_log_complement` multiplies before it takes a logarithm."""
_MOST_GATHERS = 64
"""The most chunks in which a strided window is gathered."""


class Window(ABC):
    """A subset of the points of one segment, with a value such as a loss at each."""

    @abstractmethod
    def sum(self, function: Function | None = None) -> Array:
        """Return the sum of the values, or of an elementwise function of them, which may add leading axes."""

    @abstractmethod
    def holds(self, times: Array) -> Array | bool:
        """Return whether each of these times, counted from the segment's start, is in the window."""

    def sum_log_complement(self, rates: Array) -> Array:
        """Return Σ ln(1 − min(γ·loss, 1)) over the window, for each γ in `rates`."""
        return self.sum(lambda loss: jnp.log1p(-jnp.minimum(rates[:, None] * loss, 1)))


class AllPoints(Window):
    """The window of all the points of a segment that begins at time `origin`.

    `values` has one entry for each point, in the order in which `record` stores them. Their sum may be given.
    """

    def __init__(self, values: Array, record: Record, origin: Numeric, plain_sum: Array | None = None) -> None:
        self.values, self.record, self._origin = values, record, origin
        self._plain_sum = total(values) if plain_sum is None else plain_sum

    def sum(self, function: Function | None = None) -> Array:
        return total(materialize(function(self.values))) if function else self._plain_sum

    def sum_log_complement(self, rates: Array) -> Array:
        """Return the same sums as `Window` does, with one logarithm for each product of eight factors.

        The product underflows only where γ·loss is within 10⁻⁴ of 1.
        """
        rows = materialize(jnp.pad(self.values, (0, -len(self.values) % _FACTORS))).reshape(_FACTORS, -1)
        rates = materialize(rates)[:, None]
        products = reduce(jnp.multiply, (jnp.maximum(1 - rates * row, 0) for row in rows))
        return total(materialize(jnp.log(products)))

    def holds(self, times: Array) -> bool:
        return True

    def plain_sums(self, windows: list[Window]) -> list[Array]:
        """Return the sum over each of these windows on the values.

        No sum is finite unless all the values are.

        An accelerator masks the values in the kernel that computes them, and stores none.
        """
        if is_for_cpu():
            # 0 times the total is NaN if any value is not finite, even one outside the window.
            return [window.sum() + 0 * self.sum() for window in windows]
        times = self.record.times()[: len(self.values)]  # a horizon or episodes leave fewer losses than pairs
        masks = [jnp.asarray(window.holds(times), self.values.dtype) for window in windows]
        return totals_in_one_kernel([mask * self.values for mask in masks])

    def in_time_order(self) -> Array:
        return self.record.in_time_order(self.values)

    def used_by(self, points: str, terms: Terms, *, is_read_often: bool = False) -> Window:
        """Return the window of a bound that uses these `points` (see `Bound`).

        With `is_read_often`, strided points are gathered once into a copy, for the sums of functions of them.
        """
        if points == "spaced":
            return self.every(terms.spacing, terms.size, is_read_often=is_read_often)
        if points in (HELD_OUT, ENVELOPE):
            first = terms.training + terms.spacing - 1
            return self.every(terms.spacing, terms.size, first, is_read_often=is_read_often)
        if points == "blocks":
            count = self._before(2 * terms.spacing * terms.size)
            return _AllBut(self, _Strided(self, count, 1, len(self.values) - count, is_read_often))
        return self

    def every(self, stride: Numeric, count: Numeric, first: Numeric = 0, *, is_read_often: bool = False) -> Window:
        """Return the window of the `count` times first, first + stride, … of the whole record, within this segment."""
        start = jnp.maximum(first - self._origin, (first - self._origin) % stride)  # type: ignore[operator]
        inside = jnp.maximum(self._before(first + stride * count) - start + stride - 1, 0) // stride
        return _Strided(self, start, stride, inside, is_read_often)

    def _before(self, time: Numeric) -> Array:
        """Return how many of this segment's points come before this time of the whole record."""
        return jnp.clip(time - self._origin, 0, len(self.values))


def count_used(points: str, terms: Terms) -> Numeric:
    """Return how many points of the whole record a bound uses."""
    return {"all": terms.n, "blocks": 2 * terms.spacing * terms.size}.get(points, terms.size)


class _Strided(Window):
    """The window of `count` points, `stride` steps apart, from the segment's time `start` on.

    The count is traced, so the points are gathered in chunks of a fixed size, as many as it takes.
    """

    def __init__(self, all_points: AllPoints, start: Array, stride: Numeric, count: Array, is_read_often: bool) -> None:
        self._all, self._start, self._stride, self._count = all_points, start, stride, count
        length = len(all_points.values)
        chunk = min(length, max(256, -(-length // _MOST_GATHERS)))
        self._chunk = chunk
        self._chunks = (count + chunk - 1) // chunk
        self._chunk_at: Callable[[Array], Array] = self._gather
        if is_read_often:  # XLA drops this copy if only the plain sum is taken
            empty = buffer_for(jnp.zeros((-(-length // chunk), 1)), chunk)
            copy = self._loop(lambda index, rows: with_row_at(rows, self._gather(index), index), empty)
            self._chunk_at = lambda index: copy[index]

    def sum(self, function: Function | None = None) -> Array:
        if function:
            return self._sum_of(lambda index: function(materialize(self._chunk_at(index))))
        return self._sum_of(self._gather)

    def holds(self, times: Array) -> Array:
        strides, rest = jnp.divmod(times - self._start, self._stride)
        return (rest == 0) & (strides >= 0) & (strides < self._count)

    def _gather(self, index: Array) -> Array:
        """Return the values of one chunk. Past the end of the window, its last value is repeated."""
        steps = jnp.minimum(index * self._chunk + jnp.arange(self._chunk), self._count - 1)
        places = materialize(self._all.record.position(self._start + self._stride * steps))
        return jnp.asarray(self._all.values).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def _sum_of(self, chunk_at: Callable[[Array], Array]) -> Array:
        """Sum `chunk_at(index)` over all the chunks, masking the entries past the end of the window."""

        def term(index: Array) -> Array:
            is_counted = jnp.arange(self._chunk) < materialize(self._count - index * self._chunk)
            return jnp.where(is_counted, chunk_at(index), 0.0)

        return total(self._loop(lambda index, sums: sums + term(index), jnp.zeros_like(jax.eval_shape(term, 0))))

    @jax.named_scope("gather")
    def _loop(self, add_chunk: Callable[[Array, Array], Array], first: Array) -> Array:
        return lax.fori_loop(0, self._chunks, add_chunk, first)


class _AllBut(Window):
    """The window of a bound on blocks: all the points, less the few at the end (`rest`) that fill no pair of blocks."""

    def __init__(self, all_points: AllPoints, rest: _Strided) -> None:
        self._all, self._rest = all_points, rest

    def sum(self, function: Function | None = None) -> Array:
        difference = self._all.sum(function) - self._rest.sum(function)
        # Rounding can take the difference below 0, which a sum of losses must never be.
        return difference if function else jnp.maximum(difference, 0)

    def holds(self, times: Array) -> Array:
        return ~self._rest.holds(times)
