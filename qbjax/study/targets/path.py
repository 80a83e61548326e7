"""The path risk: the expected loss of the next forecast, averaged over the states that a record visited."""

from functools import partial

import jax
import jax.numpy as jnp

from qbjax._xla.barriers import materialize, total
from qbjax._xla.batching import map_few
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.study.targets import Enlargements, Estimate, MeanTarget

_FIRST_PAIRS = 2


class PathRisk(MeanTarget):
    """The mean, over a record's states, of the model's expected loss given that state."""

    note = "`{bound}` is judged against the path risk, the expected loss along each record's own states."
    needs_states = True

    def obstacle(self, setup: Setup) -> str | None:
        return None if setup.system.has_states else "a function has no path risk; write the simulator as a class"

    def along_segment(
        self, setup: Setup, params: PyTree, segment: Record, key: Array, enlargements: Enlargements, origin: Numeric
    ) -> Estimate:
        """Return the path risk over a segment's states, and its standard error.

        It is exact if the system has a hook for the conditional risk. Otherwise the forecast from each state is
        simulated again with fresh noise, in pairs of independent draws.
        """
        n = segment.n - (setup.horizon.steps - 1 if setup.horizon else 0)
        if setup.has_conditional_risk:
            states = entry(segment.states, (..., slice(n)))
            risks = jax.vmap(partial(setup.conditional_risk, params), -1, axis_size=n)(states)
            return total(materialize(risks)) / n, jnp.zeros(())

        system = setup.stepped
        states = materialize(entry(segment.ordered().states, (..., slice(n))))

        def step_afresh(states: PyTree, key: Array) -> tuple[PyTree, Record]:
            noise = system.noise_between(key, 0, n, origin)
            next_states, points = jax.vmap(system.step, (-1, 0), -1)(states, noise)
            return next_states, Record(*points)

        def redrawn_losses(index: Array) -> Array:
            """Return the loss from each state, of shape (n,), under draw number `index` of fresh noise."""
            draw_key = jax.random.fold_in(key, index)
            if not setup.horizon:
                return materialize(setup.losses(params, step_afresh(states, draw_key)[1]))
            y_and_forecast = setup.horizon.forecasts(
                setup.model.predictor(params),
                lambda current, step: step_afresh(current, jax.random.fold_in(draw_key, step)),
                states,
            )
            return materialize(setup.loss_of(*y_and_forecast))

        def add_pair(pair: Array, totals: Array) -> Array:
            # Two draws at one state differ by the noise alone, which measures the variance there.
            first, second = map_few(redrawn_losses, 2 * pair + jnp.arange(2))
            gaps = (first - second) / setup.loss_unit
            return totals + jnp.stack([total(first) + total(second), total(gaps**2)])

        summed, scatter = jax.lax.fori_loop(0, _pairs(enlargements), add_pair, jnp.zeros(2))
        return summed / _draws(n, enlargements), setup.loss_unit * jnp.sqrt(scatter) / _draws(n, enlargements)

    def least_error(self, setup: Setup, n: int, enlargements: Enlargements) -> Numeric:
        """Return M over the number of draws, or 0 if the risk is exact.

        A sample that saw no loss has no scatter, yet cannot rule out one loss of the largest size M.
        """
        return 0.0 if setup.has_conditional_risk else setup.finite_maximum / _draws(n, enlargements)


def _pairs(enlargements: Enlargements) -> Numeric:
    """Return the number of pairs of draws at each state, which each enlargement multiplies by 4."""
    return _FIRST_PAIRS << 2 * enlargements


def _draws(n: int, enlargements: Enlargements) -> Numeric:
    """Return the number of losses that are drawn in all, over n states."""
    return 2.0 * n * _pairs(enlargements)


TARGET = PathRisk()
