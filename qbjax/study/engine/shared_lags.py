"""Stores each signal of a record only once, where x or the state holds earlier values of it.

The x of a vector autoregression is the y before it, and that of an ARX system is a few lags of y and of an input.
Reading a record takes as long as moving it through memory does, so half the bytes are read in half the time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qbjax._xla.barriers import barrier, materialize
from qbjax._xla.batching import write_points
from qbjax._xla.copies import origins
from qbjax._xla.one_kernel import summed_in_place
from qbjax.arrays import Array, PyTree
from qbjax.models.pairs import PairFunction
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.record import Record

_MOST_NUMBERS = 8
"""The most numbers in the state, x or y. Longer ones go into matrix products, which need them stored as they are."""


class Lagged(NamedTuple):
    """Where one number of a point is found: in this signal, so many steps before."""

    signal: int
    lag: int


class Lags(NamedTuple):
    """How the points of a system are read from a few signals, each of which gets one number at every step."""

    sources: tuple[int, ...]
    """For each signal, its place among the numbers that a step returns: the next state, x and y, flattened."""
    point: tuple[Lagged, ...]
    """The numbers of x, y and any kept state, flattened."""
    structure: Any
    """The pytree structure of those three."""
    shapes: tuple[tuple[int, ...], ...]
    """The shapes of their leaves."""
    state: tuple[Lagged | None, ...]
    """The numbers of the state, flattened. One is None if the signals do not hold it."""

    @property
    def depth(self) -> int:
        """The longest lag."""
        return max(number.lag for number in self.point)

    @property
    def begins_with_y(self) -> bool:
        """Whether the first signals are the coordinates of y."""
        d, q = map(math.prod, self.shapes[:2])
        return self.point[d : d + q] == tuple(Lagged(signal, 0) for signal in range(q))

    def signals_of(self, stepped: PyTree) -> Array:
        """Return the signals' numbers, stacked unless there is only one, from what one step returned."""
        numbers = _flattened(stepped)
        first, *others = (numbers[place] for place in self.sources)
        return jnp.stack([first, *others]) if others else first

    def points(self, values: Callable[[Lagged], Array]) -> PyTree:
        """Assemble x, y and any kept states, with the points on their last axis, from the `values` of each number."""
        rows = map(values, self.point)
        leaves = [jnp.stack(list(islice(rows, math.prod(shape)))).reshape(*shape, -1) for shape in self.shapes]
        return self.structure.unflatten(leaves)

    def state_from(self, like: PyTree) -> Callable[[Array], PyTree] | None:
        """Return the map from the signals of a step of all lanes to the next states, if the state is one of them."""
        if self.state != (Lagged(0, 1),):
            return None
        return lambda signals: jax.tree.map(lambda leaf: jnp.atleast_2d(signals)[0].reshape(-1, *leaf.shape), like)


def lags_of(system: SteppedSystem, state: PyTree, noise: PyTree, keep_states: bool) -> Lags | None:
    """Find the system's signals in the jaxpr of its step. Return None if it is too large, or has no such form."""
    step = partial(system.step, keep_state=keep_states)
    following, point = jax.eval_shape(step, state, noise)
    leaves, structure = jax.tree.flatten(point)
    sizes = [sum(leaf.size for leaf in jax.tree.leaves(part)) for part in (following, *point[:2])]
    if max(sizes) > _MOST_NUMBERS or any(leaf.dtype != jnp.float32 or not leaf.size for leaf in leaves):
        return None
    given, returned = origins(step, state, noise)
    before, after = given[: sizes[0]], returned[: sizes[0]]

    def traced_back(label: object, lag: int = 0) -> tuple[int, int]:
        """Return the place of a number among those of an earlier step, and how many steps before that was."""
        if label not in before:
            return returned.index(label), lag
        place = before.index(label)
        # A state that hands a number to two places, or round in a circle, may start with any values there.
        is_shifted = after[place] in before and after.count(after[place]) == 1 and lag < len(before)
        if is_shifted:
            return traced_back(after[place], lag + 1)
        return place, lag + 1

    in_point, in_state = ([traced_back(label) for label in labels] for labels in (returned[sizes[0] :], before))
    sources = tuple(dict.fromkeys(place for place, _ in in_point[sizes[1] :] + in_point))
    depth = max(lag for _, lag in in_point)
    if depth > len(before):
        return None
    stored = {(place, lag): Lagged(signal, lag) for signal, place in enumerate(sources) for lag in range(depth + 1)}
    shapes = tuple(leaf.shape for leaf in leaves)
    return Lags(sources, tuple(stored[each] for each in in_point), structure, shapes, tuple(map(stored.get, in_state)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedLags:
    """A record of n pairs in lanes, of which only the signals are stored."""

    signals: Array
    """A row for each signal: `lead` values from before the lanes begin, then n in the order of a `Record` in lanes.

    A lone signal has no such first axis, with which a GPU would store the losses before it sums them.
    """
    n: int = field(metadata={"static": True})
    lane_steps: int = field(metadata={"static": True})
    lags: Lags = field(metadata={"static": True})

    @property
    def lanes(self) -> int:
        return -(-self.n // self.lane_steps)

    @property
    def lead(self) -> int:
        return self.lags.depth * self.lanes

    def with_lead_from(self, firsts: PyTree) -> "SharedLags":
        """Return the record with its lead filled in from each lane's first state."""
        signals, by_number = self.signals, jax.vmap(_flattened)(firsts) if self.lags.state else []
        # Without the barriers XLA would copy all the signals to write these few values.
        for number, values in zip(self.lags.state, by_number, strict=True):
            if number:
                row, start = self._row(number), self.lead - number.lag * self.lanes
                piece = barrier(values[: self.lanes].reshape(*[1] * len(row), -1))
                signals = barrier(write_points(signals, piece, *row, start))
        return replace(self, signals=signals)

    def masks(self) -> list[Array]:
        """Return, for each jump of `_start_and_jumps`, whether each point comes before it."""
        return [jnp.arange(self.n) < jump for jump in self._start_and_jumps(self.lags.depth)[1]]

    def values(self, masks: list[Array], number: Lagged) -> Array:
        """Return one number of every point, of shape (n,)."""
        signal, (start, _) = self.signals[self._row(number)], self._start_and_jumps(number.lag)
        values = signal[start : start + self.n]
        for shifted, is_before in enumerate(masks[: number.lag], start + 1):
            values = jnp.where(is_before, values, signal[shifted : shifted + self.n])
        return values

    def values_at(self, places: Array, number: Lagged) -> Array:
        """Return the `values` of a number at these places, without the rest of them."""
        start, jumps = self._start_and_jumps(number.lag)
        stored_at = sum((places >= jump for jump in jumps), start + places)
        signals = jnp.asarray(self.signals)
        return signals.at[*self._row(number), stored_at].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def _row(self, number: Lagged) -> tuple[int, ...]:
        """Return the index of this number's signal in `signals`."""
        return (number.signal,) if len(self.lags.sources) > 1 else ()

    def _start_and_jumps(self, lag: int) -> tuple[int, list[int]]:
        """Return where a signal holds the first point's value at this lag, and the points before which it skips one.

        The last values of a short last lane are the lags of no point, and so are skipped.
        """
        whole_lanes, last_steps = divmod(self.n, self.lane_steps)
        steps = range(last_steps + 1, last_steps + lag + 1) if last_steps else ()
        return self.lead - lag * self.lanes, [step * whole_lanes + last_steps for step in steps]


Written = Record | SharedLags
"""Simulated points as they are stored. `unfolded` turns either kind into a `Record`."""


def unfolded(written: Written, masks: list[Array] | None = None) -> Record:
    """Return the points as a `Record`. The caller may have made the `masks` of a `SharedLags` already.

    Nothing is copied out of a `SharedLags` until a loop, a branch or a barrier needs it, so call this within those.
    """
    if isinstance(written, Record):
        return written
    x, y, states = written.lags.points(partial(written.values, masks or written.masks()))
    if y.ndim > 1 and written.lags.begins_with_y:  # a loss reads a vector y whole, and XLA would store a stack for that
        y = jnp.atleast_2d(written.signals)[: len(y), written.lead : written.lead + written.n]
    return Record(x, y, states, lane_steps=written.lane_steps)


@dataclass(frozen=True)
class LaggedPairs:
    """The `Pairs` of a `SharedLags`, which take x and y out of the signals anew in every pass."""

    written: SharedLags
    transform: PairFunction = lambda x, y: (x, y)

    @property
    def shape(self) -> tuple[int, int]:
        return jax.eval_shape(self._x_and_y)[0].shape

    @property
    def y_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(self._x_and_y)[1].shape[:-1]

    def map(self, function: PairFunction) -> "LaggedPairs":
        return replace(self, transform=lambda x, y: function(*self.transform(x, y)))

    def sum(self, function: PairFunction) -> PyTree:
        # Made within the kernel, the masks would take several times as long as the sums on a CPU without AVX-512.
        masks = self.written.masks()
        return summed_in_place(lambda: function(*self._x_and_y(masks)))

    def sample(self, times: Array) -> tuple[Array, Array, Array]:
        places = materialize(unfolded(self.written).position(times.ravel()))
        x, y, _ = self.written.lags.points(lambda number: materialize(self.written.values_at(places, number)))
        x, y = self.transform(x, y)
        return x, y, jnp.arange(times.size).reshape(times.shape)

    def _x_and_y(self, masks: list[Array] | None = None) -> tuple[Array, Array]:
        record = unfolded(self.written, masks)
        return self.transform(record.x, record.y)


def _flattened(arrays: PyTree) -> list[Array]:
    """Return the entries of all the leaves as separate scalars."""
    return [number for leaf in jax.tree.leaves(arrays) for number in (leaf.ravel() if leaf.ndim else [leaf])]
