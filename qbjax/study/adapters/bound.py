"""The adapter through which a study calls a bound or a claim, and checks what it returns."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds import ArrayLosses, Bound, Losses, Terms
from qbjax.bounds.bound import place_of_trial, times_used
from qbjax.errors import InputError
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import TrialData, TrialView, has_given_key, view_of

MOST_METRICS = 32
COLUMNS_OF_A_BOUND = (
    *("empirical", "upper", "risk", "risk_error", "outcome", "status"),
    *("witness_loss", "witness_risk", "witness_error"),
)
"""The columns that every bound has in a table of trials, after its name and a dot. No metric may take their place."""

_TRIAL_ATTRIBUTES = ("x", "y", "fitted", "quantized", "predict", "loss", "losses", "system", "key")
"""Names that suggest, when a bound reads one from its `losses`, that it expected a `TrialView`."""


class ArrayRequested(InputError):
    """Raised when a bound asks for `losses.array()` where only means are on offer, to have it run again with both."""


class Ends(NamedTuple):
    """The numbers that a bound or a claim gives for one model, all scalars."""

    empirical: Numeric
    """The mean of the losses that the bound uses. For a claim it is 0, or NaN if that mean is not finite."""
    upper: Numeric
    """The bound on the risk, or a claim's limit."""
    claimed: Numeric
    """A claim's value, which stands in for the true risk. For a bound it is 0."""
    metrics: Mapping[str, Numeric] = {}
    """The further numbers that a claim reports, by name."""
    is_randomised: bool = False
    """Whether the function read `trial.key`."""

    def stacked(self) -> jax.Array:
        """Return the first three numbers and then the metrics as one vector, which a program can return."""
        return jnp.stack([jnp.asarray(value, float) for value in (*self[:3], *self.metrics.values())])


class ArrayShape(NamedTuple):
    """The times of a bound's points, and how many of them make one entry of `losses.array()`. Both are static."""

    times: range
    block_length: int

    @classmethod
    def of(cls, bound: Bound, terms: Terms) -> Self:
        return cls(times_used(bound, terms), bound.block_length(int(terms.spacing)))

    @property
    def used(self) -> slice:
        return slice(self.times.start, self.times.stop, self.times.step)

    def taken_from(self, values: Array) -> ArrayLosses:
        """Return the bound's losses, given those of the whole record in time order."""
        return ArrayLosses(values[self.used], self.block_length)


@dataclass(frozen=True)
class BoundAdapter:
    """A checked bound or claim, which can be a static argument of a compiled program.

    Two adapters are equal if their bounds give the same program, even if the bound's file was loaded anew.
    """

    bound: Bound = field(compare=False)
    identity: Hashable
    """A built-in bound's name, or else the bound's `points`, its `side` and the fingerprints of its traced code."""
    is_built_in: bool
    metrics: tuple[str, ...] = field(default=(), compare=False)
    """The names of a claim's metrics, in the order of `Ends.stacked`."""
    is_randomised: bool = field(default=False, compare=False)
    """Whether the function reads `trial.key`."""
    array_shape: ArrayShape | None = None
    """Where the entries of `losses.array()` lie, if the function calls that and does not use all the points."""

    def __call__(self, losses: Losses, terms: Terms, trial: TrialView | None = None) -> Array:
        """Return the bound's value, passing `trial` where the function's signature has it. It must be one number."""
        if trial is None:
            value = self._call_without_trial(losses, terms)
        elif (position := place_of_trial(self.bound.function) or 0) < 2:
            value = self.bound.function(*(losses, terms)[:position], trial, *(losses, terms)[position:])
        else:
            value = self.bound.function(losses, terms, trial=trial)
        if not _is_number(value):
            raise InputError(f"{self._name} must return one number, the {self.bound.side} bound; it returned {value!r}")
        return value

    def ends(self, setup: Setup, losses: Losses, terms: Terms, data: TrialData | None) -> Ends:
        """Evaluate the bound or claim on the losses that it uses. `data` may be None unless the bound `sees_trial`."""
        if data is None or not self.bound.sees_trial:
            return Ends(losses.mean(), self(losses, terms), 0.0)
        trial = view_of(setup, data, with_system=self.bound.is_claim)
        # n becomes a plain number, so that it can slice the record, or the episodes whose losses a bound sees.
        terms = terms._replace(n=data.record.n // (1 if self.bound.is_claim else setup.system.pairs_of_a_point))
        if not self.bound.is_claim:
            return Ends(losses.mean(), self(losses, terms, trial), 0.0, {}, has_given_key(trial))
        match returned := self.bound.function(trial, terms):
            case (value, limit, *rest) if _is_number(value) and _is_number(limit) and len(rest) < 2:
                metrics = _checked_metrics(self._name, rest[0]) if rest else {}
                return Ends(0 * losses.mean(), limit, value, metrics, has_given_key(trial))
        raise InputError(
            f"{self._name} must return two numbers, a value and its limit, and may add a dict of metrics; "
            f"it returned shapes {jax.tree.map(np.shape, returned)}"
        )

    def ends_from_mask(self, setup: Setup, values: Array, is_used: Array, terms: Terms, data: TrialData | None) -> Ends:
        """Evaluate the bound from the losses of a whole record, `values`, and a mask of those that it uses.

        Both have shape (n,). As the points are chosen by a mask, one compiled program serves any spacing.
        """
        if self.bound.points == "all":
            return self.ends(setup, ArrayLosses(values), terms, data)
        return self.ends(setup, _MaskedLosses(values, is_used, lambda: self.array_from(values)), terms, data)

    def array_from(self, values: Array) -> Array:
        """Return what `losses.array()` gives, from the losses of the whole record in time order."""
        if self.bound.points == "all":
            return values
        if self.array_shape is None:
            raise ArrayRequested
        return self.array_shape.taken_from(values).array()

    def on_host(self, setup: Setup, values: Array, terms: Terms, data: TrialData, *, is_float64: bool) -> np.ndarray:
        """Evaluate the bound on the host, and return its numbers in the order of `Ends.stacked`.

        `values` holds the losses of the whole record in time order. A built-in bound runs in NumPy, and a user's is
        compiled for the CPU in the given precision.
        """
        shape = ArrayShape.of(self.bound, terms)
        if self.is_built_in:
            with np.errstate(all="ignore"):  # the verdict deals with values that are not finite
                return np.array(self.ends(setup, shape.taken_from(values), terms, None)[:3], float)
        is_used = np.zeros(len(values), bool)
        is_used[shape.used] = True
        arguments = values, is_used, as_traced(terms, np.float64), data if self.bound.sees_trial else None
        return np.array(on_host(is_float64=is_float64).call(_ends, setup, *arguments, adapter=self), float)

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
    return value is not None and not isinstance(value, str | tuple | list | Mapping) and np.shape(value) == ()


def _checked_metrics(claim: str, metrics: Any) -> Mapping[str, Numeric]:
    """Return the third value of a claim, if it is a dict of numbers whose names can end those of columns."""
    if not isinstance(metrics, Mapping) or len(metrics) > MOST_METRICS:
        raise InputError(
            f'the third value of {claim} must be a dict of up to {MOST_METRICS} metrics, such as {{"width": width}}'
        )
    for name, value in metrics.items():
        if not isinstance(name, str) or not name or name.isdigit() or "." in name or name in COLUMNS_OF_A_BOUND:
            raise InputError(
                f"{claim} has a metric named {name!r}; give it a word with no dot, other than "
                f"{', '.join(COLUMNS_OF_A_BOUND[:6])}"
            )
        if not _is_number(value) or jnp.iscomplexobj(value):
            raise InputError(f"the metric {name!r} of {claim} must be one real number; it is {value!r}")
    return metrics


def _ends(setup: Setup, *arguments: PyTree, adapter: BoundAdapter) -> jax.Array:
    """Call `adapter.ends_from_mask`, with the signature that `Programs.call` needs."""
    return adapter.ends_from_mask(setup, *arguments).stacked()


@dataclass(frozen=True)
class _MaskedLosses(Losses):
    """The losses that a mask selects. Their means need no fixed count, as the engine's do not."""

    _values: Array
    _is_used: Array
    _array: Callable[[], Array]

    def array(self) -> Array:
        return self._array()

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        return jnp.mean(function(self._values) if function else self._values, -1, float, where=self._is_used)


def as_traced(terms: Terms, floats: type = np.float32) -> Terms:
    """Cast the terms to the types that compiled programs take: int32 for counts, and `floats` for the rest."""
    counts = {name: np.int32(getattr(terms, name)) for name in ("n", "spacing", "size", "training")}
    return Terms(*map(floats, terms))._replace(**counts)
