"""Adapts a user's loss, which is written for one pair and one mode, to the `Loss` interface."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qbjax.arrays import Array
from qbjax.errors import InputError, number
from qbjax.interfaces import as_scalar
from qbjax.losses import Loss
from qbjax.study.adapters.floats import floats_of, with_floats

_ROUNDING = 2.0**-20
"""The share of the maximum by which rounding may take a loss outside its range."""


class UserLoss(Loss):
    """A user's loss `function(y, prediction, **arguments)`, where `function` may be a callable object.

    The floats among the arguments and the object's attributes are arguments of the compiled program.
    """

    def __init__(self, function: Callable[..., Array], maximum: Any, arguments: Mapping[str, Any]) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        if maximum is None:
            raise InputError(f"the loss {name} states no maximum; give it that attribute, or a function that key")
        self._maximum: float = as_scalar(maximum)
        if not (isinstance(self._maximum, float) and self._maximum == math.inf):
            self._maximum = number(f"the maximum of {name}", self._maximum, least=1e-24, most=1e24)
        self._name = name
        self._arguments = dict(arguments)
        self.__module__ = getattr(function, "__module__", "")
        self._floats = [] if inspect.isroutine(function) else floats_of(function)
        self._with_floats = partial(with_floats, function)

    @property
    def maximum(self) -> float:
        return self._maximum

    def _mode_loss(self, y: Array, prediction: Array) -> Array:
        """Return the loss of one mode's prediction at each point, by mapping the user's function over the points."""
        function = self._with_floats(self._floats)

        def pair_loss(y: Array, prediction: Array) -> Array:
            value = function(y, prediction, **self._arguments)
            if value is None or jnp.shape(value) != ():
                shape = value if value is None else f"the shape {jnp.shape(value)}"
                raise InputError(f"the loss {self._name} must return one number for a pair; it returned {shape}")
            return jnp.asarray(value, float)

        y, prediction = jnp.broadcast_arrays(y, prediction)
        for _ in range(y.ndim - bool(self._outputs)):
            pair_loss = jax.vmap(pair_loss, -1, -1)
        return nan_outside_range(pair_loss(y, prediction), self._maximum)


def nan_outside_range(losses: Array, maximum: Array | float) -> jax.Array:
    """Replace each loss outside [0, M] by NaN, which fails its trial, since every bound rests on that range.

    M is `maximum`. A loss that is outside by no more than rounding is clipped.
    """
    lowest = -_ROUNDING * jnp.where(jnp.isinf(maximum), 0, maximum)
    is_inside = (losses >= lowest) & (losses <= (1 + _ROUNDING) * maximum)
    return jnp.where(is_inside, jnp.clip(losses, 0, maximum), jnp.nan)
