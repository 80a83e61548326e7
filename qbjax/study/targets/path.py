"""The path risk: the expected one-step loss, averaged over the states that a record visited."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.model import losses_of
from qbjax.study.adapters.setup import Parts
from qbjax.study.engine.simulate import draw
from qbjax.study.record import Record
from qbjax.xla.walls import materialize, total

FIRST_REDRAWS = 4


def path_risk(parts: Parts, params: PyTree, record: Record, key: Array, redraws: Array) -> tuple[Array, Array]:
    """The risk and its standard error: exact by the system's hook, or from `redraws` fresh steps at each state."""
    system, n = parts.system, len(record.y)
    if hasattr(system, "conditional_risk"):
        predict = partial(parts.model.predict, params)
        at_states: Callable[..., Array] = jax.vmap(
            lambda state: system.conditional_risk(state, predict, parts.loss), -1, axis_size=n
        )
        return total(materialize(at_states(record.states))) / n, jnp.zeros(())

    def redrawn_losses(index: Array) -> Array:
        noise = draw(system.noise, jax.random.fold_in(key, index), n)
        step: Callable[..., PyTree] = jax.vmap(lambda state, noise: system.step(state, noise)[1], (-1, 0), -1)
        x, y = (jnp.asarray(part, jnp.float32) for part in step(record.states, noise))
        return materialize(losses_of(parts, params, x, y))

    def add_pair(pair: Array, totals: Array) -> Array:
        # Two draws at one state differ by the noise alone, which measures the variance there.
        first, second = redrawn_losses(2 * pair), redrawn_losses(2 * pair + 1)
        return totals + jnp.stack([total(first) + total(second), total((first - second) ** 2)])

    summed, scatter = jax.lax.fori_loop(0, redraws // 2, add_pair, jnp.zeros(2))
    count = redraws * float(n)
    # A sample that saw no loss has no scatter, yet cannot rule out one loss of M.
    return summed / count, jnp.maximum(jnp.sqrt(scatter), parts.loss.maximum) / count
