"""Forecasts several steps ahead: the model is fed its own earlier predictions, and the true inputs of each step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.interfaces import Predict
from qbjax.study.record import Record

NextPairs = Callable[[PyTree, Array], tuple[PyTree, Record]]
"""Maps a carry and the number of a step to the next carry, and the true pair of each forecast at that step."""


class PastOutput(NamedTuple):
    """Says that a regressor at time t repeats this coordinate of the output at time t − lag."""

    lag: int
    coordinate: int


@dataclass(frozen=True)
class Horizon:
    """How to forecast H = `steps` steps ahead with a model of one step."""

    steps: int
    sources: tuple[PastOutput | None, ...]
    """For each regressor, the past output that it repeats, or None if it is an input."""

    def on_record(self, predict: Predict, record: Record) -> tuple[Array, Array]:
        """Return the outputs from time H − 1 on, and their forecasts, each of shape (*y_shape, n − H + 1).

        The record must be in time order.
        """

        def shifted(_: None, step: Array) -> tuple[None, Record]:
            count = record.n - self.steps + 1
            x, y = (lax.dynamic_slice_in_dim(part, step, count, -1) for part in (record.x, record.y))
            return None, Record(x, y)

        return self.forecasts(predict, shifted, None)

    def forecasts(self, predict: Predict, next_pairs: NextPairs, carry: PyTree) -> tuple[Array, Array]:
        """Run many forecasts side by side for H steps. Returns the true outputs of the last step, and their forecasts.

        Both have shape (*y_shape, forecasts). No forecast sees an output from its first step on: a regressor that
        repeats such an output is replaced by the prediction of it. `carry` is the first carry of `next_pairs`.
        """
        y_like = jax.eval_shape(next_pairs, carry, 0)[1].y
        blank = jnp.zeros(y_like.shape, float)

        def advance(step: Array, state: PyTree) -> PyTree:
            carry, _, recent = state  # `recent` holds the latest predictions, newest first
            carry, pairs = next_pairs(carry, step)
            rows = []
            for row, source in zip(pairs.x, self.sources, strict=True):
                if source:
                    fed_back = jnp.atleast_2d(recent[source.lag - 1])[source.coordinate]
                    row = jnp.where(step >= source.lag, fed_back, row)
                rows.append(row)
            predicted = jax.vmap(predict, -1, -1)(jnp.stack(rows)).reshape(y_like.shape).astype(float)
            return carry, pairs.y.astype(float), (predicted, *recent[:-1])

        lags = max((source.lag for source in self.sources if source), default=1)
        _, y, recent = lax.fori_loop(0, self.steps, advance, (carry, blank, (blank,) * lags))
        return y, recent[0]
