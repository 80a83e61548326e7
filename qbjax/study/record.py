"""One simulated trajectory, in the order in which it is cheapest to make."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Record:
    """n pairs, with the points on the last axis.

    Time is cut into `lanes` consecutive stretches, the first n mod lanes of them one step longer.
    The arrays hold every lane's first step, then every lane's second, and so on. Sums do not care,
    and putting them in order would cost as much as the fit.
    """

    x: Array
    """(d, n)."""
    y: Array
    states: PyTree = None
    """The state before each step, where the path risk needs it."""
    lanes: int = field(default=1, metadata={"static": True})

    def position(self, time: Array) -> Array:
        """Where the point of this time is stored."""
        if self.lanes == 1:
            return time
        steps, longer = divmod(self.y.shape[-1], self.lanes)
        if not longer:
            return jax.lax.rem(time, steps) * self.lanes + jax.lax.div(time, steps)
        is_in_longer = time < longer * (steps + 1)
        lane = jnp.where(is_in_longer, jax.lax.div(time, steps + 1), jax.lax.div(time - longer, steps))
        return (time - lane * steps - jnp.minimum(lane, longer)) * self.lanes + lane

    def in_time_order(self, values: Array) -> Array:
        """Any array with a value for each stored point on its last axis, put in order."""
        if values.shape[-1] % self.lanes:
            return values[..., self.position(jnp.arange(values.shape[-1]))]
        return values.reshape(*values.shape[:-1], -1, self.lanes).swapaxes(-1, -2).reshape(values.shape)
