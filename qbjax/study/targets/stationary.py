"""The stationary risk of quantized models: exact where the system gives it, else from a reference sample.

The sample is made of independent stretches of the process, so the scatter of their means gives a
standard error that holds whatever the dependence within each.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.interfaces import DEFAULT_BURN_IN
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.model import losses_of
from qbjax.study.adapters.setup import Parts
from qbjax.study.design.conditions import Condition
from qbjax.study.engine.simulate import simulate
from qbjax.study.record import Record
from qbjax.xla.batching import map_in_groups, padded, power_of_two_within, side_by_side
from qbjax.xla.programs import Programs
from qbjax.xla.walls import materialize, total

STRETCHES = 64
"""In the first sample. Each enlargement has four times as many."""

_MODELS_PER_CALL = 4096
_ACCELERATOR_VALUES = 2**27


@dataclass(frozen=True)
class TrueRisk:
    condition: Condition
    programs: Programs
    device: Any

    @property
    def is_exact(self) -> bool:
        return hasattr(self.condition.parts.system, "risk")

    def of(self, models: PyTree, enlargements: int = 0) -> tuple[Array, Array]:
        """The risk and standard error of each model of a stack, from a sample enlarged so many times."""
        if self.is_exact:
            risks = self._for_each(_exact_risks, models, None)
            return risks, np.zeros_like(risks)
        sums = squares = stretches = 0
        for index in range(4**enlargements):
            sample, is_finite = self._first_sample if index == 0 else self._sample(index)
            means = self._for_each(_stretch_means, models, sample)[:, is_finite].astype(float)
            sums, squares = sums + means.sum(1), squares + (means**2).sum(1)
            stretches += means.shape[1]
        if 2 * stretches < STRETCHES * 4**enlargements:
            return np.full((2, len(means)), np.nan, np.float32)  # type: ignore[return-value]
        risks = sums / stretches
        errors = np.sqrt(np.maximum(squares / stretches - risks**2, 0) / (stretches - 1))
        # A sample that saw no loss has no scatter, yet cannot rule out one loss of M.
        floor = self.condition.parts.loss.maximum / (stretches * self._length)
        return np.asarray(risks, np.float32), np.maximum(errors, floor).astype(np.float32)

    @cached_property
    def baseline(self) -> float:
        """The risk of predicting zero."""
        if self.is_exact:
            return float(self._call(_exact_baseline, None))
        sample, is_finite = self._first_sample
        y = np.asarray(sample.y, float).reshape(STRETCHES, -1)[is_finite]
        return float(self.condition.parts.loss(y, np.zeros_like(y)).mean()) if y.size else np.nan

    @property
    def lost_stretches(self) -> int:
        """How many stretches of the first sample were left out because they are not finite."""
        return 0 if self.is_exact else int((~self._first_sample[1]).sum())

    @property
    def _length(self) -> int:
        return -(-self.condition.reference_points // STRETCHES)

    @cached_property
    def _first_sample(self) -> tuple[Record, Array]:
        return self._sample(0)

    def _sample(self, index: int) -> tuple[Record, Array]:
        system, seed = self.condition.parts.system, self.condition.seed
        numbers = np.arange(index * STRETCHES, (index + 1) * STRETCHES, dtype=np.uint32)
        records = None
        if isinstance(system, FunctionSystem):
            records = system.records(seed, Stream.REFERENCE, numbers, self._length, DEFAULT_BURN_IN)
        sample, is_finite = self._call(_reference_sample, self._length, seed_words(seed), numbers, records)
        return sample, np.asarray(is_finite)

    def _for_each(self, function: Any, models: PyTree, sample: Record | None) -> Array:
        values = self.condition.reference_points * (self.condition.d + 1) if sample else 2**12
        room = (2**15 if self.device.platform == "cpu" else _ACCELERATOR_VALUES) // values
        width = min(_MODELS_PER_CALL, power_of_two_within(room))
        results = []
        for start in range(0, len(jax.tree.leaves(models)[0]), _MODELS_PER_CALL):
            some = jax.tree.map(lambda leaf, start=start: leaf[start : start + _MODELS_PER_CALL], models)
            count = len(jax.tree.leaves(some)[0])
            result = self._call(function, width, padded(some, _MODELS_PER_CALL), np.int32(count), sample)
            results.append(np.asarray(result)[:count])
        return np.concatenate(results)

    def _call(self, function: Any, plan: Any, *arguments: PyTree) -> PyTree:
        return self.programs.call(function, self.condition.parts, plan, *arguments, device=self.device)


def _exact_risks(parts: Parts, width: int, models: PyTree, count: Array, _: None) -> Array:
    def risk(params: PyTree) -> Array:
        return jnp.asarray(parts.system.risk(partial(parts.model.predict, params), parts.loss), jnp.float32)

    return map_in_groups(lambda group, _: (side_by_side(risk, materialize(group)), None), models, count, width)


def _exact_baseline(parts: Parts, _: None) -> Array:
    return parts.system.risk(lambda x: jnp.zeros(()), parts.loss)


def _reference_sample(
    parts: Parts, length: int, seed: Array, numbers: Array, records: Record | None
) -> tuple[Record, Array]:
    """The stretches joined into one record, and which of them are finite."""
    if records is None:
        records = simulate(parts.system, stream_keys(seed, Stream.REFERENCE, numbers), length)
    is_finite = jnp.isfinite(records.x).all((1, 2)) & jnp.isfinite(records.y).all(1)
    return Record(records.x.swapaxes(0, 1).reshape(-1, length * STRETCHES), records.y.ravel()), is_finite


def _stretch_means(parts: Parts, width: int, models: PyTree, count: Array, sample: Record) -> Array:
    def means(params: PyTree) -> Array:
        losses = materialize(losses_of(parts, params, sample.x, sample.y)).reshape(STRETCHES, -1)
        return total(losses) / losses.shape[1]

    return map_in_groups(lambda group, _: (side_by_side(means, materialize(group)), None), models, count, width)
