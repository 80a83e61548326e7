"""Simulates a record in a few long lanes, which is a CPU's fastest way if one kernel can hold the system's step.

The lanes of lanes.py are many and short, because each of their steps costs several kernels. Here one kernel takes a
whole block of steps. A hundred lanes then fill the processor, so the warm-up is a small share of the work, and the
noise is drawn a block at a time and never leaves the cache.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.batching import row_at, write_points
from qbjax._xla.one_kernel import fits_one_kernel, in_one_kernel
from qbjax._xla.programs import Cache
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.lanes import Lanes, Round, Rows, lane_count, where_lane
from qbjax.study.engine.shared_lags import Lags

_MOST_COORDINATES = 16
_SUITS = Cache()


def suits_long_lanes(setup: Setup) -> bool:
    """Return whether one kernel can hold the system's step, and vectorises it.

    It does if the state and the noise are made of scalars, other than booleans. Otherwise short lanes are faster.
    """
    answers = []

    def look(numbers: PyTree, words: Array) -> None:
        system = setup.with_numbers(numbers).stepped
        inputs = jax.vmap(system.example_inputs)(jax.vmap(fast_key)(words))
        are_scalars = all(leaf.ndim == 1 and leaf.dtype != bool for leaf in jax.tree.leaves(inputs))
        answers.append(are_scalars and fits_one_kernel(jax.vmap(system.step), *inputs))

    def answer() -> bool:
        with trial_settings():
            jax.eval_shape(look, setup.numbers(), np.zeros((2, 2), np.uint32))
        return answers[0]

    return _SUITS.get(setup.identity, answer)


@dataclass(frozen=True)
class LongLanes(Lanes):
    """`Lanes` whose warm-up is a whole number of blocks. They are never chained."""

    def _surplus(self, n: int) -> int:
        # Once a short last lane has ended, its point lands where the next row begins, or else just past the record.
        return int(n % self.steps > 0)

    def _stores_signals(self, lags: Lags) -> bool:
        return True  # they are read without a copy, however much longer than the record their buffer is

    def _write(
        self, state: PyTree, noise_key: Array, first_block: Numeric, n: int, rows: Rows, buffer: PyTree
    ) -> Round:
        blocks, (whole_lanes, last_steps) = self.steps // BLOCK, divmod(n, self.steps)
        origins = blocks * jnp.arange(lane_count(n, self.steps))

        def write_block(states: PyTree, noise: PyTree, first_step: Array, buffer: PyTree) -> tuple[PyTree, PyTree]:
            def write_row(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
                states, row = rows.step(carry[0], row_at(noise, index))
                time = first_step + index
                place = rows.start + time * whole_lanes + jnp.minimum(time, last_steps)
                return states, jax.tree.map(partial(_written, place, -(-n // self.steps)), carry[1], row)

            return lax.fori_loop(0, BLOCK, write_row, (states, buffer))

        def run_block(index: Array, carry: PyTree) -> PyTree:
            """Take block `index` of every lane. A negative one warms up, and its points are written over later."""
            firsts, states, buffer = carry
            states = where_lane(origins + index == 0, state, states)
            firsts = jax.tree.map(partial(jnp.where, index == 0), states, firsts)
            noise = self.system.block_of_lanes(noise_key, first_block + origins + index)
            return firsts, *in_one_kernel(partial(write_block, states, noise, BLOCK * jnp.maximum(index, 0)), buffer)

        def run(last: Round) -> tuple[PyTree, PyTree, PyTree]:
            # One loop warms up and writes, so the step is compiled once and rounds alike in both.
            first = jnp.where(last.number == 0, -self.warm_up.steps // BLOCK, 0)
            return lax.fori_loop(first, blocks, run_block, (last.firsts, last.firsts, last.buffer))

        copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(origins), *leaf.shape)), state)
        return self._rounds(state, copies, run, buffer)


def _written(place: Array, lanes: int, buffer: Array, points: Array) -> Array:
    """Write the points of the first so many lanes, which are on the last axis, at this place in the buffer."""
    if points.ndim != 2 or len(points) > _MOST_COORDINATES:
        return write_points(buffer, points[..., :lanes], place)
    # Taken apart along the axis that `vmap` stacked them on, a vector's coordinates are never interleaved.
    for index in range(len(points)):
        buffer = write_points(buffer, points.T[:, index][None, :lanes], index, place)
    return buffer
