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
from qbjax._xla.one_kernel import summed_in_place
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.models.pairs import PairFunction
from qbjax.random import BLOCK
from qbjax.study.adapters.parameters import entry
from qbjax.study.engine.shared_lags import SharedLags, Written, unfolded
from qbjax.study.engine.simulate import Simulator, Start, trimmed
from qbjax.study.engine.stepping import Cuts
from qbjax.study.record import Record

_MOST_KEPT_BYTES = 2**29

SegmentFunction = Callable[[Record, Numeric], PyTree]
"""A function of one segment and of the time at which that segment begins."""


@dataclass(frozen=True)
class Segments:
    """One trial's record of n pairs, cut into segments of equal length and any remainder (the "rest")."""

    simulator: Simulator
    start: Start
    n: int
    kept: tuple[Written, Written | None] | None = None
    """The equal segments, stacked, and the rest. It is None if each pass simulates them again."""
    is_joined: Numeric = True
    """Whether the lanes of the kept segments joined. For those that are not kept, `sums_and_values` says so."""
    transform: PairFunction = lambda x, y: (x, y)
    """The transform of (x, y) that `map` has set, which `sum` and `sample` apply lazily."""

    def kept_if_possible(self, is_needed: bool) -> "Segments":
        """Simulate the segments now and return a copy that keeps them, if they fit or if `is_needed`."""
        buffer = jax.eval_shape(lambda: self.simulator.buffer(self.start, self._length))
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(buffer)) * self.n / self._length
        if size > _MOST_KEPT_BYTES and not is_needed:
            return self
        return self.with_all_kept()

    def with_all_kept(self) -> "Segments":
        """Simulate the segments now, and return a copy that keeps them."""
        stacked, rest, is_joined = self._simulated(lambda written, _: written)
        return replace(self, kept=(stacked, rest), is_joined=is_joined)

    def added_up(self, function: SegmentFunction) -> PyTree:
        """Return the sum of `function(segment, origin)` over all the segments."""
        return _summed(*self._each(function))

    def sums_and_values(self, function: SegmentFunction, is_last_pass: bool) -> tuple[PyTree, "PointValues", Numeric]:
        """Make one pass with a function that returns some sums and a value for each point, such as its loss.

        Returns the totals of the sums, all the values, and whether the lanes joined. The last pass writes the values
        over the record.
        """

        def with_order(record: Record, origin: Numeric) -> tuple[PyTree, Record]:
            sums, values = function(record, origin)
            return sums, _without_x(values, record.lane_steps)

        is_joined: Numeric
        if self.kept is None:
            (sums, values), rest_result, is_joined = self._simulated(
                lambda written, origin: with_order(unfolded(written), origin)
            )
        elif not is_last_pass:
            ((sums, values), rest_result), is_joined = self._each(with_order), self.is_joined
        else:
            is_joined = self.is_joined
            stacked, rest = self.kept

            def overwrite(y: Array, index: Array) -> tuple[Array, PyTree]:
                # Writing the values over y lets XLA reuse its buffer, unless it sees that y is still needed.
                current = replace(stacked, y=y) if isinstance(stacked, Record) else replace(stacked, signals=y)
                sums, values = function(_segment(current, index), index * self._length)
                values = materialize(values).reshape(*[1] * (y.ndim - 1), -1)
                return lax.dynamic_update_slice(y, values, (index, *[0] * (y.ndim - 1))), sums

            y, sums = lax.scan(overwrite, stacked.y if isinstance(stacked, Record) else stacked.signals, self._indices)
            values = _without_x(y if y.ndim == 2 else y[:, 0], stacked.lane_steps)
            rest_result = rest and with_order(unfolded(rest), self._rest_origin)
        rest_sums, rest_values = rest_result or (None, None)
        return _summed(sums, rest_sums), PointValues(values, rest_values, self._length), is_joined

    def whole(self) -> Record:
        """Return the whole record, in time order."""
        return _concatenated(*self._each(lambda record, _: record.ordered()))

    def head(self, count: int) -> Record:
        """Return the first `count` pairs in time order, from only as many segments as that takes."""
        segments = -(-count // self._length)
        source = self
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

    def map(self, function: PairFunction) -> "Segments":
        return replace(self, transform=lambda x, y: function(*self.transform(x, y)))

    def sum(self, function: PairFunction) -> PyTree:
        def of(record: Record, _: Numeric = 0) -> PyTree:
            return function(*self.transform(record.x, record.y))

        if not (self.kept and isinstance(self.kept[0], SharedLags)):
            return self.added_up(of)
        stacked, rest = self.kept
        each = lax.map(lambda index: summed_in_place(lambda: of(_segment(stacked, index))), self._indices)
        return _summed(each, rest and summed_in_place(lambda: of(unfolded(rest))))

    def sample(self, times: Array) -> tuple[Array, Array, Array]:
        def pairs_inside(record: Record, origin: Numeric) -> PyTree:
            """Return the wanted pairs that lie in this segment and zeros for the others, so that a sum gathers all."""
            local_times = times.ravel() - origin
            is_inside = (local_times >= 0) & (local_times < record.n)
            places = record.position(local_times.clip(0, record.n - 1))
            return jax.tree.map(lambda values: jnp.where(is_inside, values[..., places], 0), (record.x, record.y))

        x, y = self.transform(*self.added_up(pairs_inside))
        return x, y, jnp.arange(times.size).reshape(times.shape)

    def _one_pair(self) -> PyTree:
        """Return the shapes of x and y for a single point, after `transform`."""
        return jax.eval_shape(
            lambda: self.transform(*(part[..., None] for part in self.simulator.one_point(self.start)[:2]))
        )

    def _each(self, function: SegmentFunction) -> tuple[PyTree, PyTree]:
        """Apply `function` to each segment. Return its results for the equal ones, stacked, and for any rest."""
        if self.kept is None:
            return self._simulated(lambda written, origin: function(unfolded(written), origin))[:2]
        stacked, rest = self.kept
        results = lax.map(lambda index: function(_segment(stacked, index), index * self._length), self._indices)
        return results, rest and function(unfolded(rest), self._rest_origin)

    def _simulated(self, function: Callable[[Written, Numeric], PyTree]) -> tuple[PyTree, PyTree, Array]:
        """Simulate the segments in turn, reusing one buffer, and apply `function` to each.

        Returns its results as `_each` does, and then whether all the lanes joined.
        """

        def advance(carry: PyTree, origin: Array) -> PyTree:
            piece = self.simulator.piece(self.start._replace(state=carry[0]), origin // BLOCK, self._length, carry[1])
            return (piece.last_state, piece.buffer), (function(piece.written, origin), piece.is_joined)

        first = self.start.state, self.simulator.buffer(self.start, self._length)
        (state, _), (results, are_joined) = lax.scan(advance, first, self._indices * self._length)
        origin = self._rest_origin
        if origin == self.n:
            return results, None, are_joined.all()
        simulator = self.simulator.without_lanes if self._cuts.is_rest_stepwise else self.simulator
        rest = simulator.piece(self.start._replace(state=state), origin // BLOCK, self.n - origin)
        return results, function(rest.written, origin), are_joined.all() & rest.is_joined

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
class PointValues:
    """One value for each point of some `Segments`, such as its loss. They are held as the y of records with no x."""

    stacked: Record
    """A row for each of the equal segments. The first `length` entries of a row are that segment's values."""
    rest: Record | None
    length: int

    def added_up(self, function: SegmentFunction) -> PyTree:
        """Return the sum of `function(segment, origin)` over all the segments."""
        return _summed(*self._each(function))

    def in_time_order(self) -> Array:
        """Return all the values as one array of shape (n,), in time order."""
        return _concatenated(*self._each(lambda record, _: record.ordered().y))

    def _each(self, function: SegmentFunction) -> tuple[PyTree, PyTree]:
        def apply_to_row(index: Array) -> PyTree:
            return function(materialize(trimmed(row_at(self.stacked, index), self.length)), index * self.length)

        count = len(self.stacked.y)
        return lax.map(apply_to_row, jnp.arange(count)), self.rest and function(self.rest, count * self.length)


def whole_records(simulator: Simulator, keys: Array, n: int) -> tuple[Record, Array]:
    """Simulate a record of n pairs for each key. Return them stacked and in time order, and whose lanes joined."""
    starts = simulator.starts(keys)
    stepping = simulator.stepping

    def in_segments(start: Start) -> tuple[Record, Numeric]:
        segments = Segments(simulator, start, n).with_all_kept()
        return segments.whole(), segments.is_joined

    def in_lanes(start: Start) -> tuple[Record, Numeric]:
        piece = simulator.piece(start, 0, n)
        return unfolded(piece.written).ordered(), piece.is_joined

    if not (stepping.cuts or stepping.lane_steps):
        return trimmed(simulator.stepwise(starts, 0, n)[1], n), starts.is_joined
    records, is_joined = side_by_side(in_segments if stepping.cuts else in_lanes, starts)
    return records, starts.is_joined & is_joined


def _without_x(values: Array, lane_steps: int | None) -> Record:
    """Hold a value for each point as the y of a record, which knows their order. It has no x, so none is stored."""
    return Record(None, values, lane_steps=lane_steps)  # type: ignore[arg-type]


def _segment(stacked: Written, index: Array) -> Record:
    """Return one of the stacked segments as a `Record`."""
    return unfolded(materialize(row_at(stacked, index)))


def _summed(stacked: PyTree, rest: PyTree) -> PyTree:
    """Sum the equal segments' results over their leading axis, and add the rest's, if there is one."""
    sums = jax.tree.map(lambda leaf: leaf.sum(0), stacked)
    return sums if rest is None else jax.tree.map(jnp.add, sums, rest)


def _concatenated(stacked: PyTree, rest: PyTree) -> PyTree:
    """Concatenate the equal segments' arrays, of shape (segments, …, length), and the rest's along the last axis."""
    joined = jax.tree.map(lambda leaf: lax.collapse(jnp.moveaxis(leaf, 0, -2), leaf.ndim - 2), stacked)
    return joined if rest is None else jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), joined, rest)
