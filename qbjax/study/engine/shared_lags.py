"""Stores a record only once where each x is the y before it. That halves its memory, and the traffic to it."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from qbjax._xla.copies import origins
from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.record import Record


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedLags:
    """A record of n scalar pairs in lanes, of which only y and each lane's first x are stored."""

    y: Array
    """Each lane's first x, followed by the n values of y in the order of a `Record` in lanes."""
    n: int = field(metadata={"static": True})
    lane_steps: int = field(metadata={"static": True})
    state: tuple[Any, tuple[int, ...]] | None = field(metadata={"static": True})
    """The pytree structure and the shape of a state, if the record is to hold its states."""


Written = Record | SharedLags
"""Simulated points as they are stored. `unfolded` turns either kind into a `Record`."""


def shares_lags(system: SteppedSystem, state: PyTree, noise: PyTree) -> bool:
    """Return whether the state is one float32 number, which a step returns as x and replaces with a scalar y."""
    if system.episode:  # the first x of an episode is not the y before it
        return False
    inputs, outputs = origins(system.plugin.step, state, noise)
    if [leaf.dtype for leaf in jax.tree.leaves(state)] != [jnp.float32] or len(outputs) != 3:
        return False
    following, x, y = outputs
    is_scalar = jax.eval_shape(system.step, state, noise)[1][1].shape == ()
    return x is inputs[0] and following is y and jax.tree.leaves(state)[0].size == 1 and is_scalar


def unfolded(written: Written) -> Record:
    """Return the points as a `Record`. The x of a `SharedLags` is not copied until a loop or a barrier needs it."""
    if isinstance(written, Record):
        return written
    values, n = written.y, written.n
    whole_lanes, last_steps = divmod(n, written.lane_steps)
    # Each x is stored one row before its y. The short last lane's final y is the x of no pair, so it is skipped.
    x = values[:n]
    if last_steps:
        x = jnp.where(jnp.arange(n) < last_steps * (whole_lanes + 1) + whole_lanes, x, values[1 : n + 1])
    states = written.state and written.state[0].unflatten([x.reshape(*written.state[1], n)])
    return Record(x[None], values[-n:], states, lane_steps=written.lane_steps)
