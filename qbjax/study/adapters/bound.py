"""A bound as a study sees it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array
from qbjax.bounds import ArrayLosses, Bound, Losses, Terms
from qbjax.errors import InputError
from qbjax.xla.settings import trial_settings


@dataclass(frozen=True)
class BoundAdapter:
    """Equal for bounds that give the same program, even if their file was loaded anew."""

    bound: Bound = field(compare=False)
    identity: Hashable
    is_built_in: bool

    def __call__(self, losses: Losses, terms: Terms) -> Array:
        value = self.bound(losses, terms)
        if value is None or np.shape(value) != ():
            name = getattr(self.bound.function, "__name__", "a bound")
            raise InputError(f"{name} must return one number, the upper bound; it returned {value!r}")
        return value

    def on(self, values: Array, terms: Terms) -> Array:
        """The upper end, from a vector of just the losses that the bound uses."""
        if not self.is_built_in:  # users write theirs for JAX's arrays
            values, terms = jnp.asarray(values), Terms(*map(jnp.asarray, terms))
        return self(ArrayLosses(values) if self.bound.points == "all" else _MeansOnly(values), terms)

    def in_float64(self, values: Array, terms: Terms) -> float:
        with trial_settings(is_float64=True), np.errstate(all="ignore"):  # the verdict sees to what is not finite
            return float(self.on(values, terms))


@dataclass(frozen=True)
class _MeansOnly(Losses):
    """All that the engine can offer where the number of points is traced."""

    _values: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        return ArrayLosses(self._values).mean(function)


def as_traced(terms: Terms) -> Terms:
    """In the types that programs take."""
    as_floats = Terms(*map(np.float32, terms))
    return as_floats._replace(n=np.int32(terms.n), spacing=np.int32(terms.spacing), size=np.int32(terms.size))
