"""Simulates and reads a long record one segment at a time, so that the work stays in a cache.

The segments are kept if they fit in half a gigabyte. If not, each pass simulates them again from the same noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.batching import row_at, side_by_side
from qbjax.arrays import Array, PyTree
from qbjax.models.pairs import OfPairs
from qbjax.random import BLOCK
from qbjax.study.adapters.parameters import entry
from qbjax.study.engine.shared_lags import Written, unfolded
from qbjax.study.engine.simulate import Simulator, Start, trimmed
from qbjax.study.engine.stepping import Cuts
from qbjax.study.record import Record

_MOST_KEPT_BYTES = 2**29

Look = Callable[[Record, Array], PyTree]
"""A function of one segment and of the time at which that segment begins."""


@dataclass(frozen=True)
class Segments:
    """One trial's record of n pairs, cut into segments of equal length and any remainder (the "rest")."""

    simulator: Simulator
    start: Start
    n: int
    kept: tuple[Written, Written | None] | None = None
    """The equal segments, stacked, and the rest. It is None if each pass simulates them again."""
    change: OfPairs = lambda x, y: (x, y)
    """The transform of (x, y) that `map` has set, which `sum` and `sample` apply lazily."""

    def kept_if_possible(self, is_needed: bool) -> "Segments":
        """Simulate the segments now and return a copy that keeps them, if they fit or if `is_needed`."""
        buffer = jax.eval_shape(lambda: self.simulator.buffer(self.start, self._length))
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(buffer)) * self.n / self._length
        if size > _MOST_KEPT_BYTES and not is_needed:
            return self
        return replace(self, kept=self._simulated(lambda written, _: written))

    def added_up(self, look: Look) -> PyTree:
        """Return the sum of `look(segment, origin)` over all the segments."""
        return _summed(*self._each(look))

    def surveyed(self, look: Look) -> tuple[PyTree, "Values"]:
        """Make one pass with a `look` that returns some sums and a value for each point, such as its loss.

        Returns the totals of the sums, and all the values.
        """

        def with_order(record: Record, origin: Array) -> tuple[PyTree, Record]:
            sums, values = look(record, origin)
            return sums, Record(None, values, lane_steps=record.lane_steps)

        if self.kept is None:
            (sums, values), of_rest = self._each(with_order)
        else:
            stacked, rest = self.kept

            def overwrite(y: Array, index: Array) -> tuple[Array, PyTree]:
                # Writing the values over y lets XLA reuse its buffer, unless it sees that y is still needed.
                sums, values = look(_segment(replace(stacked, y=y), index), index * self._length)
                values = materialize(values).reshape(*[1] * (y.ndim - 1), -1)
                return lax.dynamic_update_slice(y, values, (index, *[0] * (y.ndim - 1))), sums

            y, sums = lax.scan(overwrite, stacked.y, self._indices)
            values = Record(None, y if y.ndim == 2 else y[:, 0], lane_steps=stacked.lane_steps)
            of_rest = rest and with_order(unfolded(rest), self._rest_origin)
        sums_of_rest, values_of_rest = of_rest or (None, None)
        return _summed(sums, sums_of_rest), Values(values, values_of_rest, self._length)

    def whole(self) -> Record:
        """Return the whole record, in time order."""
        return _in_a_row(*self._each(lambda record, _: record.ordered()))

    def head(self, count: int) -> Record:
        """Return the first `count` pairs in time order, from only as many segments as that takes."""
        segments, source = -(-count // self._length), self
        if segments <= self._cuts.segments:
            stepping = replace(self.simulator.stepping, cuts=self._cuts._replace(segments=segments))
            kept = self.kept and (entry(self.kept[0], slice(segments)), None)
            source = Segments(replace(self.simulator, stepping=stepping), self.start, segments * self._length, kept)
        return source.whole().head(count)

    # The next five members implement the protocol `Pairs` of models/pairs.py, through which fits read a record.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._one_pair()[0]), self.n

    @property
    def y_shape(self) -> tuple[int, ...]:
        return tuple(self._one_pair()[1].shape[:-1])

    def map(self, function: OfPairs) -> "Segments":
        return replace(self, change=lambda x, y: function(*self.change(x, y)))

    def sum(self, function: OfPairs) -> PyTree:
        return self.added_up(lambda record, _: function(*self.change(record.x, record.y)))

    def sample(self, times: Array) -> tuple[Array, Array, Array]:
        def own_part(record: Record, origin: Array) -> PyTree:
            """Return the wanted pairs that lie in this segment and zeros for the others, so that a sum gathers all."""
            local_times = times.ravel() - origin
            is_inside, places = (
                (local_times >= 0) & (local_times < record.n),
                record.position(local_times.clip(0, record.n - 1)),
            )
            return jax.tree.map(lambda values: jnp.where(is_inside, values[..., places], 0), (record.x, record.y))

        x, y = self.change(*self.added_up(own_part))
        return x, y, jnp.arange(times.size).reshape(times.shape)

    def _one_pair(self) -> PyTree:
        """Return the shapes of x and y for a single point, after `change`."""
        return jax.eval_shape(
            lambda: self.change(*(part[..., None] for part in self.simulator.one_point(self.start)[:2]))
        )

    def _each(self, look: Look) -> tuple[PyTree, PyTree]:
        """Apply `look` to every segment. Return its results for the equal ones, stacked, and for the rest or None."""
        if self.kept is None:
            return self._simulated(lambda written, origin: look(unfolded(written), origin))
        stacked, rest = self.kept
        results = lax.map(lambda index: look(_segment(stacked, index), index * self._length), self._indices)
        return results, rest and look(unfolded(rest), self._rest_origin)

    def _simulated(self, look: Callable[[Written, Array], PyTree]) -> tuple[PyTree, PyTree]:
        """Simulate the segments in turn, reusing one buffer, and apply `look` to each.

        The results are as in `_each`.
        """

        def advance(carry: PyTree, origin: Array) -> PyTree:
            made = self.simulator.piece(self.start._replace(state=carry[0]), origin // BLOCK, self._length, carry[1])
            return (made.last_state, made.buffer), look(made.written, origin)

        first = self.start.state, self.simulator.buffer(self.start, self._length)
        (state, _), results = lax.scan(advance, first, self._indices * self._length)
        if (origin := self._rest_origin) == self.n:
            return results, None
        simulator = self.simulator.without_lanes if self._cuts.is_rest_stepwise else self.simulator
        rest = simulator.piece(self.start._replace(state=state), origin // BLOCK, self.n - origin)
        return results, look(rest.written, origin)

    @property
    def _cuts(self) -> Cuts:
        return cast(Cuts, self.simulator.stepping.cuts)

    @property
    def _length(self) -> int:
        return self._cuts.length

    @property
    def _indices(self) -> Array:
        return jnp.arange(self._cuts.segments)

    @property
    def _rest_origin(self) -> int:
        return self._cuts.segments * self._length


@dataclass(frozen=True)
class Values:
    """One value for each point of some `Segments`, such as its loss. They are held as the y of records with no x."""

    stacked: Record
    """A row for each of the equal segments. The first `length` entries of a row are that segment's values."""
    rest: Record | None
    length: int

    def added_up(self, look: Look) -> PyTree:
        """Return the sum of `look(segment, origin)` over all the segments."""
        return _summed(*self._each(look))

    def in_time_order(self) -> Array:
        """Return all the values as one array of shape (n,), in time order."""
        return _in_a_row(*self._each(lambda record, _: record.ordered().y))

    def _each(self, look: Look) -> tuple[PyTree, PyTree]:
        def look_at(index: Array) -> PyTree:
            return look(materialize(trimmed(row_at(self.stacked, index), self.length)), index * self.length)

        count = len(self.stacked.y)
        return lax.map(look_at, jnp.arange(count)), self.rest and look(self.rest, count * self.length)


def whole_records(simulator: Simulator, keys: Array, n: int) -> Record:
    """Simulate a record of n pairs for each key, stacked and in time order.

    Where lanes did not join, the record holds a NaN.
    """
    starts, stepping = simulator.starts(keys), simulator.stepping
    if stepping.cuts:
        records = side_by_side(lambda start: Segments(simulator, start, n).whole(), starts)
    elif stepping.lane_steps:
        records = side_by_side(lambda start: unfolded(simulator.piece(start, 0, n).written).ordered(), starts)
    else:
        records = trimmed(simulator.stepwise(starts, 0, n)[1], n)
    return Record(records.x + starts.flaw[:, None, None], records.y, records.states)


def _segment(stacked: Written, index: Array) -> Record:
    """Return one of the stacked segments as a `Record`."""
    return unfolded(materialize(row_at(stacked, index)))


def _summed(stacked: PyTree, rest: PyTree) -> PyTree:
    """Sum the equal segments' results over their leading axis, and add the rest's, if there is one."""
    sums = jax.tree.map(lambda leaf: leaf.sum(0), stacked)
    return sums if rest is None else jax.tree.map(jnp.add, sums, rest)


def _in_a_row(stacked: PyTree, rest: PyTree) -> PyTree:
    """Concatenate the equal segments' arrays, of shape (segments, …, length), and the rest's along the last axis."""
    joined = jax.tree.map(lambda leaf: lax.collapse(jnp.moveaxis(leaf, 0, -2), leaf.ndim - 2), stacked)
    return joined if rest is None else jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), joined, rest)
