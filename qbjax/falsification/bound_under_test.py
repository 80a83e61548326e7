"""The bound under test, evaluated on samples that are made up for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.batching import padded
from qbjax._xla.precisions import uses_float32
from qbjax._xla.programs import on_host
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, namespace
from qbjax.bounds import ArrayLosses, Bound, Losses, Terms
from qbjax.errors import InputError, PluginError
from qbjax.falsification.setting import Setting
from qbjax.study.adapters.bound import BoundAdapter

BATCH = 256
"""The samples in one compiled call. Fewer are padded to this, so that their number causes no new compilation."""
_MOST_VALUES = 3
_LONGEST_ARRAY = _MOST_POINTS_IN_FLOAT32 = 10**4


class Failure(NamedTuple):
    """A sample within the bound's assumptions on which it raised an error, or returned NaN or −∞."""

    problem: str
    setting: Setting
    sample: Array
    """The losses that the bound was shown, in time order. They are on the scale of M, and not shares of it."""

    @property
    def is_rounding(self) -> bool:
        """Whether the losses differ only in their last digits.

        A variance can then round to below zero, which is no fault of the bound's mathematics.
        """
        return bool(0 < np.ptp(self.sample) < 1e-6 * self.sample.max())

    @property
    def obscurity(self) -> tuple[float, ...]:
        """A sort key that is least for the clearest failure to report: not from rounding, short, with plain numbers."""
        return self.is_rounding, len(self.sample), *self.setting.oddness


class _ReadsArray(InputError):
    """Raised when a bound asks `_Counted` for the array of losses, which it does not hold."""

    pass


@dataclass(frozen=True)
class _Counted(Losses):
    """A sample given as values and their counts. With a few values, a million points cost no more than ten."""

    values: Array
    counts: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        terms = function(self.values) if function else self.values
        return (self.counts * namespace(terms).where(self.counts > 0, terms, 0)).sum(-1) / self.counts.sum()

    def array(self) -> Array:
        raise _ReadsArray("losses.array() is for bounds that use all the points; use losses.mean(function)")


@dataclass(eq=False)
class BoundUnderTest:
    """The bound under test, with the means to evaluate it on many samples. Losses and its values are shares of M.

    It runs compiled in float64 if it can, else in float32 as a study would run it, else call by call in Python.

    Attributes:
        reads_array: whether it calls `losses.array()`, and so needs whole samples and not only counts.
        is_compiled: whether JAX can trace it.
    """

    bound: Bound
    name: str
    failure: Failure | None = None
    """The clearest sample so far on which the bound gave no number."""
    reads_array: bool = False
    is_compiled: bool = True
    _is_float64: bool = True

    def __post_init__(self) -> None:
        """Try each way to run the bound on an ordinary sample, the fastest first, and keep the first that works."""
        setting = self._ordinary(size=100, bits=4)
        values, counts = np.array([[0, 0.25, 1]]), np.array([[50.0, 30, 20]])
        sample = np.resize([0.25, 0, 1, 0, 0, 0.25, 0, 1, 0.25, 0], (1, setting.points))
        cause = None
        for is_compiled, is_float64, reads_array in product((True, False), (True, False), (False, True)):
            if reads_array and (self.bound.needs_mixing or not isinstance(cause, _ReadsArray)):
                continue
            self.is_compiled, self._is_float64, self.reads_array = is_compiled, is_float64, reads_array
            try:
                self._call(shown := sample if reads_array else values, counts, setting)
            except Exception as error:
                cause = error
            else:
                return self._require_function_of_losses(shown[0], counts[0], setting.terms)
        where = f"{describe_sample(sample[0])} with K = 4, δ = 0.05 and M = 1"
        raise PluginError(f"{self.name} raises an error even on an ordinary sample, {where}: {cause}") from cause

    def _ordinary(self, *, size: int, bits: int) -> Setting:
        return Setting.of(self.bound, size=size, bits=bits, delta=0.05, loss_max=1.0, kappa=3.0)

    def _require_function_of_losses(self, losses: Array, counts: Array, terms: Terms) -> None:
        """Raise `InputError` if the bound is random, or reads terms that this search cannot supply.

        It is called twice with the same terms, and once with those other terms altered. All three values must be equal.
        """
        altered_terms = terms._replace(decoupling=3.0, norm_bound=3.0, modes=3.0, regressor_energy=3.0)
        altered_terms = altered_terms._replace(
            **{need: 0.5 for need in ("correlation", "kappa") if need not in self.bound.needs}
        )
        with trial_settings(is_float64=self._is_float64), np.errstate(all="ignore"):
            convert = jnp.asarray if self.is_compiled else lambda value: value
            first, again, altered = (
                self._upper(*jax.tree.map(convert, (losses, counts, call_terms)))
                for call_terms in (terms, terms, altered_terms)
            )
        if not np.array_equal(first, again, equal_nan=True):
            raise InputError(f"{self.name} gives another value each time; a bound must be a function of the losses")
        if not np.array_equal(first, altered, equal_nan=True):
            raise needs_a_study(self.name)

    @cached_property
    def ignores_order(self) -> bool:
        """Whether the bound's value is the same for every order of the losses.

        That is certain if it takes only means. If it reads the array, this is a guess from 32 samples, so whatever
        rests on it must be confirmed.
        """
        if not self.reads_array:
            return True
        rng, setting = np.random.default_rng(0), self._ordinary(size=100, bits=0)
        samples = (rng.random((32, 100)) < rng.random((32, 1))) * rng.choice([0.25, 1], (32, 100))
        in_order, shuffled = (self.on_records(records, setting) for records in (np.sort(samples), samples))
        return bool(np.allclose(in_order, shuffled, rtol=1e-5, atol=0))

    @cached_property
    def rounds_to_float32(self) -> bool:
        """Whether the bound computes in float32, because it fails in float64 or uses float32 within it."""
        if not (self.is_compiled and self._is_float64):
            return not self._is_float64
        setting, sample = self._ordinary(size=2, bits=0), np.zeros(100)
        with trial_settings(is_float64=True):
            integers, floats = _packed(setting.terms)
            return uses_float32(self._upper, sample, sample, Terms(*integers, *floats))

    @property
    def most_points(self) -> float:
        """The most losses that the bound may be shown in one sample."""
        if self.reads_array:
            return _LONGEST_ARRAY
        return _MOST_POINTS_IN_FLOAT32 if self.rounds_to_float32 else np.inf

    def tolerated_rate(self, setting: Setting) -> float:
        """Return the largest violation rate that does not break the bound: δ, and what rounding could add to it.

        In float32 the allowance grows with n, as the log of a binomial coefficient loses digits.
        """
        lost = 2e-6 * setting.points * np.log(setting.points) if self.rounds_to_float32 else 0
        return float(setting.delta * 1.001 * np.exp(lost))

    def on_counts(self, values: Array, counts: Array, setting: Setting, rng: np.random.Generator) -> Array:
        """Return the bound's value on each sample, given how often each of `values` occurs in it.

        `counts` has the shape (samples, values). If the bound reads the array, each sample is put in a random order.
        """
        if self.reads_array:
            pieces = (counts[start : start + BATCH] for start in range(0, len(counts), BATCH))
            shuffled = (rng.permuted(_spelt_out(values, piece), axis=1) for piece in pieces)
            return np.concatenate([self.on_records(records, setting) for records in shuffled])
        weights = np.zeros((len(counts), _MOST_VALUES))
        weights[:, : len(values)] = counts
        # A function of the losses must meet no value that the sample lacks.
        shown = np.where(weights > 0, np.resize(values, _MOST_VALUES), values[counts.argmax(1), None])
        return self._checked(shown, weights, setting, lambda row: np.repeat(values, counts[row]))

    def on_records(self, records: Array, setting: Setting) -> Array:
        """Return the bound's value on each row of `records`, the losses that it uses, of shape (samples, points)."""
        weights = np.ones((len(records), _MOST_VALUES) if self.reads_array else records.shape)
        return self._checked(records, weights, setting, lambda row: records[row])

    def _checked(self, losses: Array, weights: Array, setting: Setting, sample_of: Callable[[int], Array]) -> Array:
        """Evaluate the bound on each row of `losses` and `weights`, scaling the losses by M and the values back.

        Where it gives no number, +∞ stands in, so that this counts as no violation. The sample, which `sample_of(row)`
        spells out, is then kept in `failure` if it is the clearest so far.
        """
        upper, errors = np.full(len(losses), np.nan), {}
        step = BATCH if self.is_compiled else 1
        for start in range(0, len(losses), step):
            rows = slice(start, start + step)
            try:
                upper[rows] = self._call(losses[rows] * setting.loss_max, weights[rows], setting)
            except (InputError, ArithmeticError, ValueError, TypeError) as error:
                errors[start] = f"raises an error ({error})"
        failed = np.flatnonzero(~(upper > -np.inf))
        if len(failed) and setting.terms.size > 1:  # a variance needs two
            row = failed[0]
            problem = errors.get(row, "returns NaN" if np.isnan(upper[row]) else "returns −∞")
            failure = Failure(problem, setting, sample_of(row) * setting.loss_max)
            self.failure = min(self.failure or failure, failure, key=lambda failure: failure.obscurity)
        upper[failed] = np.inf
        return upper / setting.loss_max

    def _call(self, losses: Array, weights: Array, setting: Setting) -> Array:
        """Evaluate the bound on up to `BATCH` rows if it is compiled, and otherwise on the first row alone."""
        if self.is_compiled:
            inputs = *padded((losses, weights), BATCH), *_packed(setting.terms)
            return np.asarray(on_host(is_float64=self._is_float64).call(_of_batch, self, *inputs))[: len(losses)]
        with trial_settings(is_float64=self._is_float64), np.errstate(all="ignore"):
            return float(self._upper(losses[0], weights[0], setting.terms))

    def _upper(self, losses: Array, weights: Array, terms: Terms) -> Array:
        """Evaluate the bound on one sample.

        `weights` are the counts of `losses`, and are unused if it reads the array.
        """
        view = ArrayLosses(losses) if self.reads_array else _Counted(losses, weights)
        return BoundAdapter(self.bound, None, is_built_in=False)(view, terms)

    # These three are the `Subject` protocol of _xla/programs.py. A bound has no parameters to pass to its program.
    identity = property(lambda self: (self, self.reads_array))

    def numbers(self) -> tuple[()]:
        return ()

    def with_numbers(self, numbers: Any) -> "BoundUnderTest":
        return self


def needs_a_study(name: str) -> InputError:
    """Return the error for a bound that cannot be tested on losses alone."""
    return InputError(
        f"{name} needs more than losses, so it is tried through a study: list it in a study file, "
        "add a [search] table of ranges, and run `qbjax falsify STUDY.toml`"
    )


def describe_sample(losses: Array) -> str:
    """Put a sample of losses into words: its first ten, or the counts of a long sample with few values.

    >>> describe_sample(np.array([0, 1.5, 0])), describe_sample(np.resize([0, 1.5, 0], 30))
    ('the losses (0, 1.5, 0)', '30 losses (20 of 0, 10 of 1.5)')
    """
    values, counts = np.unique(losses, return_counts=True)
    if len(losses) > 10 and len(values) <= _MOST_VALUES:
        return f"{len(losses):,} losses ({', '.join(map('{:,} of {:g}'.format, counts, values))})"
    more = f", and {len(losses) - 10:,} more" if len(losses) > 10 else ""
    return f"the losses ({', '.join(map('{:g}'.format, losses[:10]))}{more})"


def _packed(terms: Terms) -> tuple[Array, Array]:
    """Pack the terms into one array of integers and one of floats.

    Each argument of a compiled program costs a transfer, and a search makes thousands of small calls.
    """
    return np.array(terms[:3], np.int64), np.array(terms[3:], np.float64)


def _of_batch(under_test: BoundUnderTest, losses: Array, weights: Array, integers: Array, floats: Array) -> Array:
    """Evaluate the bound on each row of `losses` and `weights`, with the terms from `_packed`. This is compiled."""
    terms = Terms(*integers, *floats)

    def upper(sample: tuple[Array, Array]) -> Array:
        return jnp.asarray(under_test._upper(*sample, terms), float)

    return (jax.vmap(upper) if under_test._is_float64 else lambda rows: jax.lax.map(upper, rows))((losses, weights))


def _spelt_out(values: Array, counts: Array) -> Array:
    """Expand `counts`, of shape (samples, values), into losses of shape (samples, points), in the order of `values`."""
    return np.repeat(np.tile(values, len(counts)), counts.ravel()).reshape(len(counts), -1)
