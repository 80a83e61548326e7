"""The path risk: the expected one-step loss, averaged over the states that a record visited."""

from functools import partial

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.study.targets import Estimate, RecordTarget
from qbjax.xla.walls import materialize, total

_FIRST_PAIRS = 2


class PathRisk(RecordTarget):
    note = "`{bound}` is judged against the path risk, the expected loss along each record's own states."
    needs_states = True

    def obstacle(self, setup: Setup) -> str | None:
        return None if setup.system.has_states else "a function has no path risk; write the simulator as a class"

    def along(self, setup: Setup, params: PyTree, record: Record, key: Array, enlargements: Array) -> Estimate:
        """Exact by the system's hook, or from pairs of fresh steps at each state."""
        n = len(record.y)
        if setup.system.has_conditional_risk:
            risks = jax.vmap(partial(setup.conditional_risk, params), -1, axis_size=n)(record.states)
            return total(materialize(risks)) / n, jnp.zeros(())

        system, states = setup.stepped, materialize(record.ordered().states)

        def redrawn_losses(index: Array) -> Array:
            noise = system.fresh_noise(jax.random.fold_in(key, index), n)
            points = jax.vmap(lambda state, noise: system.step(state, noise)[1], (-1, 0), -1)(states, noise)
            return materialize(setup.losses(params, Record(*points)))

        def add_pair(pair: Array, totals: Array) -> Array:
            # Two draws at one state differ by the noise alone, which measures the variance there.
            first, second = redrawn_losses(2 * pair), redrawn_losses(2 * pair + 1)
            return totals + jnp.stack([total(first) + total(second), total((first - second) ** 2)])

        pairs = _FIRST_PAIRS << 2 * enlargements
        summed, scatter = jax.lax.fori_loop(0, pairs, add_pair, jnp.zeros(2))
        count = 2 * n * pairs.astype(float)
        # A sample that saw no loss has no scatter, yet cannot rule out one loss of M.
        return summed / count, jnp.maximum(jnp.sqrt(scatter), setup.loss.maximum) / count


TARGET = PathRisk()
