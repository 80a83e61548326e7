"""The stationary risk of quantized models: exact where the system gives it, else from a reference sample.

The sample is made of independent runs of the process, called stretches. So the scatter of their means gives a standard
error that holds whatever the dependence within each.

The sample has 64 stretches, is independent of the trials, and is shared by them. The error is never taken below an
allowance for what the sample has not seen. For a trial too close to call, the sample grows fourfold at a time, up to
the limit that docs/studies.md gives. What exceeds 2²⁵ numbers waits in temporary files. The path risk follows the same
rule, starting from four fresh steps at each visited state. A stretch that is not finite is left out, with a note; if
over half are, the trials fail. For the time-averaged risk, the sample is picked from 64 or more whole records, at the
bound's own times.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.barriers import materialize, total
from qbjax._xla.batching import map_in_groups, padded, power_of_two_within, side_by_side
from qbjax._xla.memory import needing_memory
from qbjax.arrays import Array, PyTree
from qbjax.random import Stream
from qbjax.study.adapters.parameters import count_of, entry, stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.study.targets import STRETCHES, Estimate, ModelTarget, TargetContext
from qbjax.study.targets._linear import LinearRisks, has_linear_risks

_MODELS_PER_CALL = 4096
_ACCELERATOR_VALUES = 2**27
_MOST_KEPT_VALUES = 2**25
_TAIL_POINTS = (64, 256)


class StationaryRisk(ModelTarget):
    """A model's expected loss under the stationary law of the system."""

    def estimator(self, context: TargetContext) -> "ExactRisks | LinearRisks | SampledRisks":
        if context.setup.system.has_risk:
            return ExactRisks(context)
        return LinearRisks(context.setup) if has_linear_risks(context.setup) else SampledRisks(context)


def is_sampled(setup: Setup) -> bool:
    """Whether a model's stationary risk is estimated from a reference sample, as no exact one is known."""
    return not (setup.system.has_risk or has_linear_risks(setup))


TARGET = StationaryRisk()


@dataclass(frozen=True)
class ExactRisks:
    """The estimator that calls the system's `risk` hook. Its standard errors are zero."""

    context: TargetContext
    lost_stretches: int = 0
    """Always 0, as there is no reference sample to lose a part of."""

    def of(self, models: PyTree, enlargements: int) -> Estimate:
        risks = _map_over_models(self.context, Setup.exact_risk, models, np.False_)
        return risks, np.zeros_like(risks)

    @cached_property
    def baseline(self) -> float:
        """The risk of predicting zero."""
        return float(_map_over_models(self.context, Setup.exact_risk, stacked([self.context.shape.blank]), np.True_)[0])


@dataclass(frozen=True)
class SampledRisks:
    """The estimator that averages a model's loss over a reference sample, which is independent of the trials."""

    context: TargetContext
    target: ModelTarget = TARGET

    def of(self, models: PyTree, enlargements: int) -> Estimate:
        """Return the risk of each stacked model, and its standard error, both of shape (models,).

        Stretches that are not finite are left out. If over half are, the results are NaN.
        """
        sampling, loss_max = self.context.sampling, self.context.setup.finite_maximum
        sums = squares = np.zeros(count_of(models))
        stretches = drawn = 0
        for sample, is_finite in self._samples(enlargements):
            with self._needing_memory():
                values = _map_over_models(self.context, _stretch_means, models, (sample, sampling.far_points)).astype(
                    float
                )
            means, far_loss = values[:, :-1][:, is_finite], values[:, -1]
            sums = sums + means.sum(1)
            squares = squares + (means**2).sum(1)
            stretches += means.shape[1]
            drawn += STRETCHES
        if 2 * stretches < drawn:
            return np.full(len(means), np.nan), np.full(len(means), np.nan)
        risks = sums / stretches
        errors = np.sqrt(np.maximum(squares / stretches - risks**2, 0) / (stretches - 1))
        # A sample that saw no loss has no scatter. Yet it cannot rule out one point with the largest loss M, or one
        # independent piece spent in a lasting regime that it missed. So the error is never taken below either.
        points = stretches * self._length
        lasting_loss = loss_max if sampling.far_points is None else far_loss
        unseen = np.maximum(loss_max, lasting_loss * min(sampling.memory, self._length)) / points
        return risks, np.maximum(errors, unseen)

    @cached_property
    def baseline(self) -> float:
        """The risk of predicting zero."""
        total_loss, points = 0.0, 0
        for sample, is_finite in self._samples(0):
            with self._needing_memory():
                y = np.asarray(sample.y, float).reshape(*sample.y.shape[:-1], STRETCHES, -1)[..., is_finite, :]
                losses = self.context.setup.loss(y, np.zeros_like(y)) if y.size else np.zeros(0)
            total_loss += float(losses.sum())
            points += losses.size
        return total_loss / points if points else np.nan

    @property
    def lost_stretches(self) -> int:
        """How many of the first 64 stretches were left out because they are not finite."""
        return int((~next(self._samples(0))[1]).sum())

    def tail_index(self, params: PyTree) -> float:
        """Return Hill's estimate of α, where the chance that this model's loss exceeds t falls as t^−α.

        Below 2 the loss has no variance. Rare outliers can look like such a tail over one range, so this is the largest
        estimate over several. It is infinite if the sample has too few positive losses to tell.
        """
        largest = np.zeros(0)
        for sample, is_finite in self._samples(0):
            losses = np.asarray(self.context.programs.call(Setup.losses, self.context.setup, params, sample), float)
            largest = np.sort(np.append(largest, losses.reshape(STRETCHES, -1)[is_finite]))[-max(_TAIL_POINTS) - 1 :]
        if len(largest) <= max(_TAIL_POINTS) or not largest[0] > 0:
            return np.inf
        excesses = [np.log(largest[-count:] / largest[-count - 1]).mean() for count in _TAIL_POINTS]
        return float(1 / min(excesses)) if min(excesses) > 0 else np.inf

    @property
    def _length(self) -> int:
        """The number of points in one stretch."""
        return -(-self.context.sampling.points // STRETCHES)

    def _samples(self, enlargements: int) -> Iterator[tuple[Record, np.ndarray]]:
        """Yield the pieces of the reference sample, of 64 stretches each, as `_sample` gives them.

        Each is simulated once, since that may take a long burn-in. Those beyond a fixed budget wait in a file.
        """
        values = self.context.sampling.points * self.context.setup.pair_size(self.context.d)
        for index in range(4 ** max(enlargements, self.context.sampling.least_enlargements)):
            keep = self.context.programs.put if index * values < _MOST_KEPT_VALUES else partial(jax.tree.map, _on_disk)
            with self._needing_memory():
                sample = self.context.samples.get((self.target, index), partial(self._sample, index, keep))
            yield sample

    def _needing_memory(self) -> AbstractContextManager[None]:
        return needing_memory(f"a reference sample of {self.context.sampling.points:,} points", "reference_points")

    def _stretches(self, index: int) -> Record:
        """Simulate the 64 stretches of piece number `index`, stacked on a leading axis."""
        indices = np.arange(index * STRETCHES, (index + 1) * STRETCHES)
        return self.context.records(Stream.REFERENCE, indices, self._length)

    def _sample(self, index: int, keep: Callable[[Record], Record]) -> tuple[Record, np.ndarray]:
        """Return one piece's stretches as one record, where `keep` puts it, and a (64,) mask of the finite ones."""
        stretches = self._stretches(index)
        parts = np.asarray(stretches.x), np.asarray(stretches.y)
        x, y = (np.moveaxis(part, 0, -2).reshape(*part.shape[1:-1], -1) for part in parts)
        is_finite = [np.isfinite(part).reshape(STRETCHES, -1).all(1) for part in parts]
        return keep(Record(x, y)), is_finite[0] & is_finite[1]


def _on_disk(array: np.ndarray) -> np.ndarray:
    """Return a copy of the array that is mapped from a temporary file, which goes when the copy does."""
    with tempfile.TemporaryFile() as file:
        array.tofile(file)
        file.flush()
        return np.asarray(np.memmap(file, array.dtype, "r", shape=array.shape))


_ModelFunction = Callable[[Setup, PyTree, PyTree], Array]
"""A function of a setup, one model's parameters, and an argument that is the same for all models."""


def _stretch_means(setup: Setup, params: PyTree, points: tuple[Record, Record | None]) -> Array:
    """Return the model's mean loss on each stretch, then its largest loss on the far points: shape (STRETCHES + 1,).

    `points` holds a piece of the reference sample and `Sampling.far_points`.
    """
    # The audit runs this in float64 on the engine's float32 sample, hence the cast.
    sample, far_points = jax.tree.map(lambda leaf: leaf.astype(float), points)
    losses = materialize(setup.losses(params, sample)).reshape(STRETCHES, -1)
    far_loss = 0.0 if far_points is None else jnp.nan_to_num(setup.losses(params, far_points)).max()
    return jnp.append(total(losses) / losses.shape[1], far_loss)


def _map_over_models(context: TargetContext, value: _ModelFunction, models: PyTree, shared: PyTree) -> np.ndarray:
    """Return `value(setup, params, shared)` for each stacked model, as a NumPy array with the models on its first axis.

    The models are padded to a fixed count in each call, so that one compiled program serves any number of them.
    """
    values_per_model = (
        context.sampling.points * context.setup.pair_size(context.d) if isinstance(shared, tuple) else 2**15
    )
    capacity = (2**15 if context.programs.device.platform == "cpu" else _ACCELERATOR_VALUES) // values_per_model
    width = min(_MODELS_PER_CALL, power_of_two_within(capacity))
    results = []
    for start in range(0, count_of(models), _MODELS_PER_CALL):
        chunk = entry(models, slice(start, start + _MODELS_PER_CALL))
        inputs = padded(chunk, _MODELS_PER_CALL), np.int32(count_of(chunk)), shared
        chunk_results = context.programs.call(_in_groups, context.setup, *inputs, value=value, width=width)
        results.append(np.asarray(chunk_results)[: count_of(chunk)])
    return np.concatenate(results)


def _in_groups(
    setup: Setup, models: PyTree, count: Array, shared: PyTree, *, value: _ModelFunction, width: int
) -> Array:
    """Apply `value` to the first `count` of the stacked models, `width` at a time, which limits the memory in use."""

    def evaluate_group(group: PyTree, _: None) -> tuple[Array, None]:
        return side_by_side(lambda params: value(setup, params, shared), materialize(group)), None

    return map_in_groups(evaluate_group, models, count, width)
