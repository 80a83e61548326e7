"""Simulates many trials' records at once, from the same noise as the plain simulation in trial/simulation.py."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize, only_if
from qbjax._xla.batching import buffer_for, row_at, side_by_side, with_row_at, write_points
from qbjax._xla.platform import is_for_cpu
from qbjax._xla.steps import scanned
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.lanes import Lanes, Piece
from qbjax.study.engine.long_lanes import LongLanes
from qbjax.study.engine.stepping import LANES_IN_A_SPAN, Stepping
from qbjax.study.record import Record


class Start(NamedTuple):
    """The point from which a trial's simulation goes on: its state, and the key of its noise."""

    state: PyTree
    noise_key: Array
    is_joined: Array
    """Whether the lanes of the trial's burn-in joined."""


@dataclass(frozen=True)
class Simulator:
    """Simulates a system in lanes or step by step, as `stepping` says.

    Lanes need a `warm_up`. With `keep_states`, records hold the state before each step too.
    """

    system: SteppedSystem
    stepping: Stepping
    warm_up: Forgetting | None = None
    keep_states: bool = False

    @property
    def without_lanes(self) -> "Simulator":
        return replace(self, stepping=replace(self.stepping, lane_steps=None))

    @property
    def _burns_in_with_record(self) -> bool:
        """Whether `stepwise` runs the burn-in too. With one loop for both, the step and its noise compile once."""
        return self.stepping.has_burn_in and is_for_cpu() and not (self.stepping.has_lanes or self.stepping.cuts)

    def starts(self, keys: Array) -> Start:
        """Run the burn-in for each trial's key, unless `stepwise` will, and return the starts, stacked.

        The burn-in's length is traced, since it follows from a linear system's coefficients.
        """
        states, noise_keys = side_by_side(self.system.start, keys)
        starts = Start(states, noise_keys, jnp.ones(len(keys), bool))
        if not self.stepping.has_burn_in or self._burns_in_with_record:
            return starts
        burn_in, lane_steps = self.system.burn_in, self.stepping.burn_in_lane_steps
        # A long burn-in ends with whole spans of LANES_IN_A_SPAN lanes. What comes before those runs step by step.
        span_blocks = LANES_IN_A_SPAN * (lane_steps or 0) // BLOCK
        spans = burn_in // (span_blocks * BLOCK) if lane_steps else 0

        def run_span(index: Array, start: Start) -> Start:
            state, is_joined = self._lanes(lane_steps).skip(
                start.state, start.noise_key, index * span_blocks, LANES_IN_A_SPAN
            )
            return Start(state, start.noise_key, start.is_joined & is_joined)

        with jax.named_scope("burn_in"):
            starts = starts._replace(state=self.system.burnt_in(states, noise_keys, -spans * span_blocks))
        return side_by_side(partial(lax.fori_loop, -spans, 0, run_span), starts) if lane_steps else starts

    def piece(self, start: Start, first_block: Numeric, n: int, buffer: PyTree = None) -> Piece:
        """Simulate n steps of one trial from `start`, with the noise from block `first_block` on.

        The points are written into `buffer`, if one is given.
        """
        if self.stepping.lane_steps:
            return self._record_lanes.run(start.state, start.noise_key, first_block, n, buffer)
        states, buffer = self.stepwise(entry(start, None), first_block, n, buffer)
        return Piece(entry(states, 0), entry(trimmed(buffer, n), 0), buffer)

    def buffer(self, start: Start, n: int) -> PyTree:
        """Allocate the buffer for a `piece` of n points."""
        if self.stepping.lane_steps:
            return self._record_lanes.buffer(start.state, start.noise_key, n)
        return self.stepwise_buffer(entry(start, None), n)

    def stepwise_buffer(self, starts: Start, n: int) -> Record:
        """Allocate the buffer for `stepwise`: a record for each start, with n rounded up to whole blocks."""
        like = jax.eval_shape(jax.vmap(lambda start: entry(self.one_point(start), (..., None))), starts)
        return Record(*buffer_for(like, -(-n // BLOCK) * BLOCK))

    def one_point(self, start: Start) -> PyTree:
        """Return x, y and any kept state for one step from `start`. Callers use it to find their shapes."""
        return self.system.step(start.state, entry(self.system.block(start.noise_key, 0), 0), self.keep_states)[1]

    def stepwise(
        self, starts: Start, first_block: Numeric, n: int, buffer: Record | None = None
    ) -> tuple[PyTree, Record]:
        """Simulate trials side by side, one step after another, and return their last states and their records.

        Both run on past n to the end of a block of noise; `trimmed` cuts the records back.
        """
        step = jax.vmap(partial(self.system.step, keep_state=self.keep_states))

        def points_last(leaf: Array) -> Array:
            # A barrier on the flattened array forces the transposition to happen here, in the cache. Without it, XLA
            # would transpose while writing into the whole record.
            moved = jnp.moveaxis(leaf, 0, -1)
            return materialize(moved.ravel()).reshape(moved.shape)

        def written(index: Array, points: PyTree, buffer: Record) -> Record:
            return write_points(buffer, Record(*jax.tree.map(points_last, points)), index * BLOCK)

        def add_block(index: Array, carry: tuple[PyTree, Record]) -> tuple[PyTree, Record]:
            states, points = scanned(step, carry[0], self.system.block_of_each(starts.noise_key, first_block + index))
            return states, written(index, points, carry[1])

        def burn_in_or_add_block(index: Array, carry: tuple[PyTree, Record, PyTree]) -> tuple[PyTree, Record, PyTree]:
            noise = self.system.block_of_each(starts.noise_key, index)

            def take_step(time: Array, carry: PyTree) -> PyTree:
                states, point = materialize(step(carry[0], row_at(noise, time)))
                return states, with_row_at(carry[1], point, time)

            skipped = jnp.maximum(-self.system.burn_in - index * BLOCK, 0)
            states, points = lax.fori_loop(skipped, BLOCK, take_step, (carry[0], carry[2]))
            points, buffer = only_if(index >= 0, lambda both: (both[0], written(index, *both)), (points, carry[1]))
            return states, buffer, points

        first, blocks = (starts.state, buffer or self.stepwise_buffer(starts, n)), -(-n // BLOCK)
        if not self._burns_in_with_record:
            return lax.fori_loop(0, blocks, add_block, first)
        point = jax.eval_shape(jax.vmap(self.one_point), starts)
        no_points = jax.tree.map(lambda leaf: jnp.zeros((BLOCK, *leaf.shape), leaf.dtype), point)
        return lax.fori_loop(-self.system.burn_in // BLOCK, blocks, burn_in_or_add_block, (*first, no_points))[:2]

    @property
    def _record_lanes(self) -> Lanes:
        lanes = self._lanes(self.stepping.lane_steps)
        if not self.stepping.has_long_lanes:
            return lanes
        return LongLanes(self.system, lanes.steps, lanes.warm_up, self.keep_states)

    def _lanes(self, lane_steps: int | None) -> Lanes:
        assert lane_steps and self.warm_up
        return Lanes(self.system, lane_steps, self.warm_up, self.keep_states)


def trimmed(records: Record, n: int) -> Record:
    """Keep the first n stored points of each record."""
    return jax.tree.map(lambda leaf: leaf[..., :n], records)
