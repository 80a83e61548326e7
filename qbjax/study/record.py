"""The container for one simulated trajectory, in time order or in the order in which the engine made it."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Record:
    """A trajectory of n pairs (x, y), with the points on the last axis of each array.

    The engine cuts time into lanes, which are pieces of one record that it simulates side by side. With `lane_steps`,
    each lane has that many steps, but the last may be shorter. The arrays then hold every lane's first step, then every
    lane's second, and so on. Sums do not depend on the order, and sorting the points would cost as much as the fit.
    """

    x: Array
    """The regressors, of shape (d, n)."""
    y: Array
    """The outputs, of shape (n,), or (q, n) if they are vectors."""
    states: PyTree = None
    """The simulator's state before each step, if a target needs it, with leaves of shape (…, n)."""
    lane_steps: int | None = field(default=None, metadata={"static": True})
    """The number of steps in a lane, or None if the points are in time order."""

    @property
    def n(self) -> int:
        return int(self.y.shape[-1])

    def is_finite(self) -> bool:
        """Whether x and y are finite throughout. This uses NumPy, so it cannot be traced."""
        return bool(np.isfinite(self.x).all() and np.isfinite(self.y).all())

    def position(self, time: Array) -> Array:
        """Return the index on the last axis at which the point of each given time is stored."""
        if self.lane_steps is None:
            return time
        whole_lanes, last_steps = divmod(self.n, self.lane_steps)
        lane, step = jax.lax.div(time, self.lane_steps), jax.lax.rem(time, self.lane_steps)
        return step * whole_lanes + jnp.minimum(step, last_steps) + lane

    def times(self) -> Array:
        """Return the time of each stored point, of shape (n,). This is the inverse of `position`."""
        positions = jnp.arange(self.n)
        if self.lane_steps is None:
            return positions
        whole_lanes, last_steps = divmod(len(positions), self.lane_steps)
        # The first `last_steps` steps have one more lane than the others: the short last one.
        early = jnp.divmod(positions, whole_lanes + 1)
        late = jnp.divmod(positions - last_steps, whole_lanes)
        step, lane = (jnp.where(early[0] < last_steps, *either) for either in zip(early, late, strict=True))
        return lane * self.lane_steps + step

    def in_time_order(self, values: Array) -> Array:
        """Put into time order any array that has a value for each stored point on its last axis."""
        if self.lane_steps is None:
            return values
        *leading, n = values.shape
        whole_lanes, last_steps = divmod(n, self.lane_steps)
        split = last_steps * (whole_lanes + 1)
        early = values[..., :split].reshape(*leading, last_steps, whole_lanes + 1)
        late = values[..., split:].reshape(*leading, self.lane_steps - last_steps, whole_lanes)
        whole = jnp.concatenate([early[..., :-1], late], -2).swapaxes(-1, -2).reshape(*leading, n - last_steps)
        return jnp.concatenate([whole, early[..., -1]], -1)

    def head(self, count: int) -> "Record":
        """Return the first `count` pairs in time order, without their states."""
        positions = slice(count) if self.lane_steps is None else self.position(jnp.arange(count))
        return Record(self.x[..., positions], self.y[..., positions])

    def ordered(self) -> "Record":
        """Return the record with its points in time order."""
        return Record(*jax.tree.map(self.in_time_order, (self.x, self.y, self.states)))
