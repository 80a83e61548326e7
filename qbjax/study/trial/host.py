"""The steps of the plain trial, each as one call on the host's CPU in float64, which returns NumPy arrays."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from qbjax._xla.products import squared_lengths
from qbjax._xla.programs import on_host
from qbjax.arrays import Array, PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.models.pairs import HeldPairs
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.fitted_model import Box, FittedModel, held_out_models, in_box
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.learner import fit_on_host
from qbjax.study.adapters.model_class import list_members
from qbjax.study.adapters.parameters import count_of, entry, map_floats, stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import TrialData
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import Estimate, RecordTarget, TargetContext
from qbjax.study.trial.simulation import rounding_of_steps, simulate, simulate_each


class Host:
    """Runs the steps of one trial of a condition on the host.

    True values come from `context`, the context of the targets. By default that is one whose reference sample is
    simulated in float64 too.
    """

    def __init__(self, condition: Condition, trial: int, context: TargetContext | None = None) -> None:
        self.condition, self._setup, self.trial = condition, condition.setup, trial
        self.redraws_as = trial
        """The number of the trial whose key redraws steps for a path risk."""
        self._seed, self._programs = seed_words(condition.seed), on_host(is_float64=True)
        reference = partial(simulate_each, self._setup, condition.seed, is_float64=True)
        self._context = context or condition.context(self._programs, reference)

    def simulate(self, *, is_float64: bool = True) -> Record:
        """Return this trial's record, in time order. Its noise is the same in either precision."""
        condition = self.condition
        address = condition.seed, Stream.RECORD, self.trial
        return simulate(self._setup, *address, condition.n, keep_states=condition.needs_states, is_float64=is_float64)

    def rounding_of_steps(self) -> Array | None:
        """Return the error that float32 makes in each of the record's first steps, or None if that is unknown."""
        return rounding_of_steps(self._setup, self.condition.seed, self.trial, self.condition.n)

    def squared_errors(self, params: PyTree, record: Record) -> np.ndarray:
        """Return the model's squared prediction error at each point, under its best mode there, of shape (n,)."""
        return np.asarray(self._programs.call(_squared_errors, self._setup, params, record))

    def fit(self, record: Record) -> PyTree:
        """Return the unquantized parameters fitted to the record.

        Least squares runs in float64. Other fits in JAX stay in float32, since JAX would draw other random starts for
        them in float64.
        """
        if self._setup.model.fits_by == "numpy":
            return fit_on_host(self._setup, self.condition.seed, self.trial, record)
        if self._setup.model.is_least_squares and np.isfinite(record.x).all():
            return self._setup.model.plugin.fit(None, record.x.T, record.y.T)
        return jax.device_get(on_host().call(_fit, self._setup, record, self._seed, np.uint32(self.trial)))

    def quantize(self, fitted: PyTree) -> PyTree:
        """Return the quantized parameters.

        A user's quantizer runs in the study's precision. One that rounds down has its own values as its edges, and a
        fit may return just those, so in another precision it would often give another model.
        """
        if not is_built_in(self._setup.quantizer):
            programs = on_host(is_float64=self._setup.is_float64)
            return jax.device_get(programs.call(Setup.quantize, self._setup, fitted))
        with np.errstate(all="ignore"):
            return jax.tree.map(np.asarray, self._setup.quantize(map_floats(lambda leaf: leaf.astype(float), fitted)))

    def quantized_fit(self, record: Record) -> FittedModel:
        fitted = self.fit(record)
        return FittedModel(fitted, self.quantize(fitted))

    def held_out_models(self, record: Record, whole: FittedModel) -> dict[str, FittedModel]:
        """Return the models that held-out bounds cover, by kind. `whole` is the fit to the whole record."""
        condition = self.condition
        if not condition.training:
            return {}

        def refitted(box: Box) -> FittedModel:
            fitted = whole.fitted
            if self._setup.model.refits_from_a_start:
                fitted = on_host().call(_refit, self._setup, box.centre, record)
            return jax.device_get(self._programs.call(in_box, self._setup, jax.device_get(fitted), box))

        kinds = [planned.bound.covers for planned in condition.bounds]
        epsilon = condition.bounds[0].terms.epsilon
        return held_out_models(kinds, self.quantized_fit(record.head(condition.training)), refitted, epsilon)

    def members(self) -> list[FittedModel]:
        """Return every model of the quantized class, for the uniform event."""
        stack = list_members(self._setup, self.condition.shape)
        return [FittedModel(*[entry(stack, index)] * 2) for index in range(count_of(stack))]

    def losses(self, model: FittedModel, record: Record) -> np.ndarray:
        """Return the losses that a bound sees for this model, in time order."""
        return np.asarray(self._programs.call(_losses, self._setup, model._replace(fitted=None), record))

    def trial_data(self, record: Record, model: FittedModel) -> TrialData:
        """Return what a claim is shown of this trial."""
        return TrialData(record, model.fitted, model.params, self._seed, np.uint32(self.trial))

    def true_values(self, models: Sequence[PyTree], record: Record, enlargements: int, kind: str = WHOLE) -> Estimate:
        """Return the true values of these quantized models and their standard errors, each (models, bounds).

        Both are zero for the bounds that cover another kind of model.
        """
        targets = self.condition.targets_of(kind)
        values, errors = self._context.model_values(targets, stacked(models), enlargements)
        arguments = record, self._seed, np.uint32(self.redraws_as), np.int32(enlargements)
        for column, target in enumerate(targets):
            if isinstance(target, RecordTarget):
                estimates = [
                    self._programs.call(_true_value_along, self._setup, params, *arguments, target=target)
                    for params in models
                ]
                values[:, column], errors[:, column] = np.array(estimates).T
        return values, errors


def _squared_errors(setup: Setup, params: PyTree, record: Record) -> Array:
    predicted = jax.vmap(setup.model.predictor(params), -1, -1)(record.x)
    return jax.vmap(squared_lengths)(record.y - predicted.reshape(-1, *record.y.shape)).min(0)


def _fit(setup: Setup, record: Record, seed: Array, trial: Array) -> PyTree:
    return setup.fit(stream_key(seed, Stream.FIT, trial), record)


def _refit(setup: Setup, start: PyTree, record: Record) -> PyTree:
    return setup.model.refit(start, HeldPairs(record.x, record.y))


def _losses(setup: Setup, model: FittedModel, record: Record) -> Array:
    return model.losses(setup, record)


def _true_value_along(
    setup: Setup, params: PyTree, record: Record, seed: Array, trial: Array, enlargements: Array, target: RecordTarget
) -> Estimate:
    return target.along(setup, params, record, stream_key(seed, Stream.REDRAW, trial), enlargements)
