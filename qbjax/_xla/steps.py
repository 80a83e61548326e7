"""Loops that advance many states through time together, one state for each lane or trial.

A lane is a piece of one record that is simulated beside the others: see study/engine/lanes.py. Noise has shape (steps,
lanes, …), and a row is one step of all the lanes.

On an accelerator each iteration of a loop launches kernels and passes the states through memory, so an iteration takes
`TURN` steps. A CPU would compute the early steps of such an iteration again for each later one, so it takes one.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import barrier, materialize
from qbjax._xla.batching import buffer_for, row_at, write_points
from qbjax._xla.platform import is_for_cpu
from qbjax.arrays import Array, PyTree

TURN = 8
"""The number of steps in one iteration of a loop on an accelerator. It must divide the number of steps."""

Step = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
"""A function from the states and a row of noise to the next states and a row of points.

The states and the noise have the lanes on their first axis. For `written_in_rows`, the points have them on their last.
"""


def states_after(step: Step, states: PyTree, noise: PyTree, first: Array | int = 0) -> PyTree:
    """Return the states after stepping through the rows of noise from `first` on. `first` may be traced."""
    steps = len(jax.tree.leaves(noise)[0])
    if is_for_cpu():
        return lax.fori_loop(first, steps, lambda t, states: materialize(step(states, row_at(noise, t))[0]), states)

    def turn(index: Array, states: PyTree) -> PyTree:
        for offset, row in enumerate(_rows_of_turn(noise, index)):
            states = jax.tree.map(partial(jnp.where, index * TURN + offset >= first), step(states, row)[0], states)
        return states

    return lax.fori_loop(first // TURN, steps // TURN, turn, states)


def scanned(step: Step, states: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
    """Run `lax.scan(step, states, noise)`, unrolled on an accelerator and with a barrier after each step on a CPU.

    Without the barrier, a CPU would compute what the states and the points share once for each.
    """
    return lax.scan(
        lambda *state_and_noise: materialize(step(*state_and_noise)), states, noise, unroll=1 if is_for_cpu() else TURN
    )


def written_in_rows(
    step: Step,
    states: PyTree,
    noise: PyTree,
    buffer: PyTree,
    start: int = 0,
    state_from: Callable[[Array], PyTree] | None = None,
) -> tuple[PyTree, PyTree]:
    """Step through the noise, writing one row of points after another. Returns the last states and the buffer.

    Args:
        step: advances all the lanes by one step.
        states: the first state of each lane.
        noise: of shape (steps, lanes, …).
        buffer: holds the points on its last axis. On a CPU it may end within a lane, which then appears in the
            early rows only: each row is written over the surplus points of the one before. On an accelerator it must
            hold whole lanes.
        start: the position in the buffer of the first point.
        state_from: rebuilds the states from a row of points, for a system whose state is just its last point.
    """
    steps, lanes = jax.tree.leaves(noise)[0].shape[:2]
    points = jax.tree.leaves(buffer)[0].shape[-1] - start
    whole_lanes, last_steps = divmod(points, steps)

    def write_row(t: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        states, buffer = carry
        states, row = step(states, row_at(noise, t))
        # Without this barrier XLA would take the step twice: once for the states, and once for the buffer.
        if state_from:
            row = materialize(row)
            states = state_from(row)
        return states, write_points(buffer, row, start + t * whole_lanes + jnp.minimum(t, last_steps))

    def write_turn(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        states, buffer = carry
        place = start + index * TURN * lanes
        rows = []
        for noise_row in _rows_of_turn(noise, index):
            states, row = step(states, noise_row)
            rows.append(row)
        buffer = write_points(buffer, jax.tree.map(lambda *leaves: jnp.concatenate(leaves, -1), *rows), place)
        if state_from is None:
            return states, buffer
        # Without this barrier a second kernel would take all the steps again, to get the states.
        buffer = barrier(buffer)
        return state_from(lax.dynamic_slice_in_dim(buffer, place + (TURN - 1) * lanes, lanes, -1)), buffer

    if not is_for_cpu():
        assert points == steps * lanes
        return lax.fori_loop(0, steps // TURN, write_turn, (states, buffer))
    states, buffer = lax.fori_loop(0, steps - 1, write_row, (states, buffer))
    # The last row has no next row to cover its surplus, so it is trimmed and written apart. Its step still runs in a
    # loop, of one iteration, whose start the barrier hides from XLA. Outside a loop it would round differently from a
    # warm-up's steps, and a lane's last state would miss the next lane's first by one bit.
    no_row = buffer_for(buffer, lanes)
    states, row = lax.fori_loop(
        barrier(jnp.int32(steps - 1)), steps, lambda t, last: step(last[0], row_at(noise, t)), (states, no_row)
    )
    row = materialize(jax.tree.map(lambda leaf: leaf[..., :whole_lanes], row))
    return states, materialize(write_points(materialize(buffer), row, start + points - whole_lanes))


def _rows_of_turn(noise: PyTree, index: Array) -> list[PyTree]:
    """Return the `TURN` rows of noise that iteration `index` of a loop uses."""
    rows = jax.tree.map(lambda leaf: leaf.reshape(-1, TURN, *leaf.shape[1:]), noise)
    turn_noise = row_at(rows, index)
    return [jax.tree.map(lambda leaf, at=offset: leaf[at], turn_noise) for offset in range(TURN)]
