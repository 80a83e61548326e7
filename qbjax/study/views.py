"""A model's losses on a record, as each kind of bound sees them, with the spacing traced."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, materialize
from qbjax.bounds import Losses
from qbjax.systems.record import Record

Function = Callable[[Array], Array]

_FACTORS = 8
_MOST_GATHERS = 64


class AllLosses(Losses):
    def __init__(self, values: Array, record: Record) -> None:
        self.values, self.record, self.count = values, record, len(values)
        self.plain_mean = values.mean()

    def mean(self, function: Function | None = None) -> Array:
        return materialize(function(self.values)).mean(-1) if function else self.plain_mean

    def array(self) -> Array:
        return self.record.in_time_order(self.values)

    def mean_log_complement(self, rates: Array) -> Array:
        """One logarithm for eight factors. Their product underflows only where γ·loss is within 10⁻⁴ of 1."""
        rows = materialize(jnp.pad(self.values, (0, -self.count % _FACTORS))).reshape(_FACTORS, -1)
        rates = materialize(rates)[:, None]
        products = reduce(jnp.multiply, (jnp.maximum(1 - rates * row, 0) for row in rows))
        return materialize(jnp.log(products)).sum(-1) / self.count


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

        self._gather = gather
        self.plain_sum = self.sum(_itself)

    def sum(self, function: Function) -> Array:
        def term(index: Array) -> Array:
            is_used = index * self._chunk + jnp.arange(self._chunk) < self.count
            return jnp.where(is_used, function(materialize(self._gather(index))), 0.0)

        zeros = jnp.zeros_like(jax.eval_shape(term, 0))
        return lax.fori_loop(0, self._chunks, lambda index, total: total + term(index), zeros).sum(-1)

    def mean(self, function: Function | None = None) -> Array:
        return (self.sum(function) if function else self.plain_sum) / self.count


class LeadingLosses(Losses):
    """The first `count` points: all of them, less the few that fill no pair of blocks."""

    def __init__(self, everything: AllLosses, count: Array) -> None:
        self._all, self.count = everything, count
        self._rest = StridedLosses(everything.values, everything.record, count, 1, everything.count - count)

    def mean(self, function: Function | None = None) -> Array:
        total = self._all.mean(function) * self._all.count
        if function:
            return (total - self._rest.sum(function)) / self.count
        return jnp.maximum(total - self._rest.plain_sum, 0) / self.count


def _itself(values: Array) -> Array:
    return values
