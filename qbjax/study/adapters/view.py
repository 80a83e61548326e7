"""The view of a trial that is passed to a claim, or to a bound with a parameter named `trial`."""

# Ruff takes the shapes in jaxtyping's annotations for forward references.
# ruff: noqa: F722, F821, UP037

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.sampler import stock_key
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.models.modules import split
from qbjax.random import Stream, stream_key
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record

if TYPE_CHECKING:
    from jaxtyping import Float


class TrialData(NamedTuple):
    """The arrays from which a `TrialView` is built. Unlike the view, it is a pytree that programs can take."""

    record: Record
    fitted: PyTree
    quantized: PyTree
    seed: Array
    """The study's seed, as `seed_words` gives it. With the trial's number it decides `TrialView.key`."""
    number: Array | np.uint32


@dataclass(frozen=True)
class TrialView:
    """One trial, as a claim or a bound sees it through its parameter `trial`.

    For the uniform event, `fitted` and `quantized` are both the member of the class that is being judged.
    """

    x: Float[Array, "n d"]
    """The regressors, of shape (n, d), in time order."""
    y: Float[Array, "n *q"]
    """The outputs, of shape (n,) or (n, q), in time order."""
    fitted: PyTree
    """The model's parameters before quantization."""
    quantized: PyTree
    """The model's parameters after quantization."""
    loss: Loss
    """The study's loss, `loss(y, prediction)`."""
    episode: int | None
    """The number of pairs in each episode, or None if the record is one run."""
    _predictor: Callable[[PyTree], Predict] = field(repr=False)
    _system: Any = field(repr=False)
    _key: jax.Array = field(repr=False)
    _members_read: set[str] = field(default_factory=set, repr=False)

    @property
    def key(self) -> jax.Array:
        """An ordinary JAX key of this trial's own, independent of its record and its fit. All claims get the same."""
        self._members_read.add("key")
        return self._key

    def predict(self, x: Float[Array, "*points d"], params: PyTree = None) -> Float[Array, "..."]:
        """Predict y with the trial's model.

        Args:
            x: one vector of regressors, of shape (d,), or several, of shape (points, d).
            params: the parameters to predict with; by default, the quantized ones.

        Returns:
            For each x, a prediction in the shape of one y. With several modes there is one for each, on an axis before
            those of y. A single mode has no such axis.
        """
        if jnp.ndim(x) > 1:
            return jax.vmap(partial(self.predict, params=params))(x)
        predicted = self._predictor(self.quantized if params is None else params)(jnp.asarray(x))
        return predicted[0] if jnp.shape(predicted) == (1, *self.y.shape[1:]) else predicted

    def losses(self, params: PyTree = None) -> Float[Array, "n"]:
        """Return the model's loss at each pair of the record.

        Args:
            params: the parameters to predict with; by default, the quantized ones.

        Returns:
            The losses, of shape (n,), in time order.
        """
        return jax.vmap(self.loss)(self.y, self.predict(self.x, params))

    @property
    def system(self) -> Any:
        """The simulator, or the arguments of one that is a function. Only a claim may read it."""
        if self._system is None:
            raise InputError("a bound may not see trial.system, which no user of it would know; make it a Claim")
        return self._system


def view_of(setup: Setup, data: TrialData, *, with_system: bool) -> TrialView:
    """Build the view of a trial, with its record in time order and its parameters in the user's own form."""
    record = Record(data.record.x, data.record.y, lane_steps=data.record.lane_steps).ordered()
    fitted, quantized = data.fitted, data.quantized
    rebuild = setup.model.rebuild
    if rebuild:
        fitted, quantized = rebuild(fitted), rebuild(quantized)
    system = _user_system(setup) if with_system else None

    def predictor(params: PyTree) -> Predict:
        return setup.model.predictor(split(params)[0] if rebuild else params)

    key = stock_key(stream_key(data.seed, Stream.CLAIM, data.number))
    return TrialView(
        record.x.T, record.y.T, fitted, quantized, setup.loss, setup.system.episode, predictor, system, key
    )


def has_given_key(trial: TrialView) -> bool:
    """Whether the code that was shown this trial has read its key, and so is randomised."""
    return "key" in trial._members_read


def _user_system(setup: Setup) -> Any:
    """Return the user's simulator object, or for a function, a namespace of its arguments and their defaults."""
    system = setup.system
    if not isinstance(system, FunctionSystem):
        return system.plugin
    defaults = {
        parameter.name: parameter.default
        for parameter in inspect.signature(system.simulate).parameters.values()
        if parameter.default is not parameter.empty
    }
    return SimpleNamespace(**defaults | dict(system.arguments))
