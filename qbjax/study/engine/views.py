"""A model's losses on a record, as each kind of bound sees them, with the spacing traced."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array
from qbjax.bounds import Losses
from qbjax.study.record import Record
from qbjax.xla.walls import materialize, total

Function = Callable[[Array], Array]

_FACTORS = 8
_MOST_GATHERS = 64


class AllLosses(Losses):
    def __init__(self, values: Array, record: Record) -> None:
        self.values, self.record, self.count = values, record, len(values)
        self.plain_mean = total(values) / self.count

    def mean(self, function: Function | None = None) -> Array:
        return total(materialize(function(self.values))) / self.count if function else self.plain_mean

    def array(self) -> Array:
        return self.record.in_time_order(self.values)

    def mean_log_complement(self, rates: Array) -> Array:
        """One logarithm for eight factors. Their product underflows only where γ·loss is within 10⁻⁴ of 1."""
        rows = materialize(jnp.pad(self.values, (0, -self.count % _FACTORS))).reshape(_FACTORS, -1)
        rates = materialize(rates)[:, None]
        products = reduce(jnp.multiply, (jnp.maximum(1 - rates * row, 0) for row in rows))
        return total(materialize(jnp.log(products))) / self.count


class StridedLosses(Losses):
    """The `count` points at times start, start + stride, …"""

    def __init__(self, values: Array, record: Record, start: Array, stride: Array, count: Array) -> None:
        # The count is traced, so points are gathered in chunks of fixed length, as many as it takes.
        self.count, length = count, len(values)
        self._chunk = chunk = min(length, max(256, -(-length // _MOST_GATHERS)))
        self._chunks = (count + chunk - 1) // chunk

        def gather(index: Array) -> Array:
            steps = index * chunk + jnp.arange(chunk)
            places = materialize(record.position(start + stride * jnp.minimum(steps, count - 1)))
            return values.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

        # The plain sum gathers as it goes. Other sums share one gathered copy, which is not made if none is taken.
        self.plain_sum = self._sum_of(gather)
        store = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
        empty = jnp.zeros((-(-length // chunk), chunk))
        self._gathered = lax.fori_loop(0, self._chunks, lambda index, rows: store(rows, gather(index), index), empty)

    def sum(self, function: Function) -> Array:
        return self._sum_of(lambda index: function(materialize(self._gathered[index])))

    def _sum_of(self, chunk_at: Callable[[Array], Array]) -> Array:
        def term(index: Array) -> Array:
            return jnp.where(
                jnp.arange(self._chunk) < materialize(self.count - index * self._chunk), chunk_at(index), 0.0
            )

        zeros = jnp.zeros_like(jax.eval_shape(term, 0))
        return total(lax.fori_loop(0, self._chunks, lambda index, sums: sums + term(index), zeros))

    def mean(self, function: Function | None = None) -> Array:
        return (self.sum(function) if function else self.plain_sum) / self.count


class LeadingLosses(Losses):
    """The first `count` points: all of them, less the few that fill no pair of blocks."""

    def __init__(self, everything: AllLosses, count: Array) -> None:
        self._all, self.count = everything, count
        self._rest = StridedLosses(everything.values, everything.record, count, 1, everything.count - count)

    def mean(self, function: Function | None = None) -> Array:
        whole = self._all.mean(function) * self._all.count
        if function:
            return (whole - self._rest.sum(function)) / self.count
        return jnp.maximum(whole - self._rest.plain_sum, 0) / self.count
