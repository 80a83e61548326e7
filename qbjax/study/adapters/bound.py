"""The adapter through which a study calls a bound or a claim, and checks what it returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds import ArrayLosses, Bound, Losses, Terms
from qbjax.bounds.bound import place_of_trial, times_used
from qbjax.errors import InputError
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import TrialData, TrialView, view_of

_TRIAL_ATTRIBUTES = ("x", "y", "fitted", "quantized", "predict", "loss", "losses", "system")
"""Names that suggest, when a bound reads one from its `losses`, that it expected a `TrialView`."""


class Ends(NamedTuple):
    """The numbers that a bound or a claim gives for one model, all scalars."""

    empirical: Numeric
    """The mean of the losses that the bound uses. For a claim it is 0, or NaN if that mean is not finite."""
    upper: Numeric
    """The upper bound on the risk, or a claim's limit."""
    claimed: Numeric
    """A claim's value, which stands in for the true risk. For a bound it is 0."""


@dataclass(frozen=True)
class BoundAdapter:
    """A checked bound or claim, which can be a static argument of a compiled program.

    Two adapters are equal if their bounds give the same program, even if the bound's file was loaded anew.
    """

    bound: Bound = field(compare=False)
    identity: Hashable
    """A built-in bound's name, or else the bound's `points` and the fingerprint of its traced code."""
    is_built_in: bool

    def __call__(self, losses: Losses, terms: Terms, trial: TrialView | None = None) -> Array:
        """Return the upper bound, passing `trial` where the function's signature has it. It must be one number."""
        if trial is None:
            value = self._call_without_trial(losses, terms)
        elif (position := place_of_trial(self.bound.function) or 0) < 2:
            value = self.bound.function(*(losses, terms)[:position], trial, *(losses, terms)[position:])
        else:
            value = self.bound.function(losses, terms, trial=trial)
        if not _is_number(value):
            raise InputError(f"{self._name} must return one number, the upper bound; it returned {value!r}")
        return value

    def ends(self, setup: Setup, losses: Losses, terms: Terms, data: TrialData | None) -> Ends:
        """Evaluate the bound or claim on the losses that it uses. `data` may be None unless the bound `sees_trial`."""
        if data is None or not self.bound.sees_trial:
            return Ends(losses.mean(), self(losses, terms), 0.0)
        trial = view_of(setup, data, with_system=self.bound.is_claim)
        terms = terms._replace(n=data.record.n)  # a plain number, so that it can slice the record
        if not self.bound.is_claim:
            return Ends(losses.mean(), self(losses, terms, trial), 0.0)
        pair = self.bound.function(trial, terms)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(_is_number, pair))):
            shapes = jax.tree.map(np.shape, pair)
            raise InputError(
                f"{self._name} must return two numbers, a value and its limit; it returned shapes {shapes}"
            )
        return Ends(0 * losses.mean(), jnp.asarray(pair[1], float), jnp.asarray(pair[0], float))

    def ends_from_mask(self, setup: Setup, values: Array, is_used: Array, terms: Terms, data: TrialData | None) -> Ends:
        """Evaluate the bound from the losses of a whole record, `values`, and a mask of those that it uses.

        Both have shape (n,). As the points are chosen by a mask, one compiled program serves any spacing.
        """
        losses = ArrayLosses(values) if self.bound.points == "all" else _MaskedLosses(values, is_used)
        return self.ends(setup, losses, terms, data)

    def in_float64(self, setup: Setup, values: Array, terms: Terms, data: TrialData) -> np.ndarray:
        """Evaluate the bound in float64 on the host, and return its `Ends` as an array of shape (3,).

        `values` holds the losses of the whole record in time order. A built-in bound runs in NumPy, and a user's is
        compiled for the CPU.
        """
        times = times_used(self.bound, terms)
        used = slice(times.start, times.stop, times.step)
        if self.is_built_in:
            with np.errstate(all="ignore"):  # the verdict deals with values that are not finite
                return np.array(self.ends(setup, ArrayLosses(values[used]), terms, None), float)
        is_used = np.zeros(len(values), bool)
        is_used[used] = True
        arguments = values, is_used, as_traced(terms, np.float64), data if self.bound.sees_trial else None
        return np.array(jax.device_get(on_host(is_float64=True).call(_ends, setup, *arguments, adapter=self)), float)

    def _call_without_trial(self, losses: Losses, terms: Terms) -> Array:
        """Call the bound with no trial, and explain the mistake if it treats its losses as a trial."""
        try:
            return self.bound(losses, terms)
        except AttributeError as error:
            if error.obj is not losses or error.name not in _TRIAL_ATTRIBUTES:
                raise
            raise InputError(
                f"{self._name} reads `{error.name}` from its losses. If it is a claim, wrap it in qbjax.Claim; "
                "if it is a bound, give it a third parameter named trial"
            ) from None

    @property
    def _name(self) -> str:
        return getattr(self.bound.function, "__name__", "a bound")


def _is_number(value: Any) -> bool:
    return value is not None and not isinstance(value, str | tuple | list) and np.shape(value) == ()


def _ends(setup: Setup, *arguments: PyTree, adapter: BoundAdapter) -> Ends:
    """Call `adapter.ends_from_mask`, with the signature that `Programs.call` needs."""
    return adapter.ends_from_mask(setup, *arguments)


@dataclass(frozen=True)
class _MaskedLosses(Losses):
    """The losses that a mask selects. They offer means alone, as the engine's do when their count is traced."""

    _values: Array
    _is_used: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        return jnp.mean(function(self._values) if function else self._values, -1, float, where=self._is_used)


def as_traced(terms: Terms, floats: type = np.float32) -> Terms:
    """Cast the terms to the types that compiled programs take: int32 for counts, and `floats` for the rest."""
    counts = {name: np.int32(getattr(terms, name)) for name in ("n", "spacing", "size", "training")}
    return Terms(*map(floats, terms))._replace(**counts)
