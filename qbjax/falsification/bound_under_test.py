"""The bound under test, evaluated on samples that are made up for it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.batching import padded
from qbjax._xla.precisions import uses_float32
from qbjax._xla.programs import on_host
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, Numeric, namespace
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
    sample: np.ndarray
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
        return self.is_rounding, len(self.sample), *self.setting.unusualness


class _ArrayRequested(InputError):
    """Raised when a bound asks `_CountedLosses` for the array of losses, which it does not hold."""


@dataclass(frozen=True)
class _CountedLosses(Losses):
    """A sample given as values and their counts. With a few values, a million points cost no more than ten."""

    values: Array
    counts: Array

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        summands = function(self.values) if function else self.values
        return (self.counts * namespace(summands).where(self.counts > 0, summands, 0)).sum(-1) / self.counts.sum()

    def array(self) -> Array:
        raise _ArrayRequested("losses.array() is for bounds that use all the points; use losses.mean(function)")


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
    _compile_errors: dict[Hashable, Exception | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Try each way to run the bound on an ordinary sample, the fastest first, and keep the first that works."""
        setting = self._ordinary_setting(size=100, bits=4)
        values, counts = np.array([[0, 0.25, 1]]), np.array([[50.0, 30, 20]])
        sample = np.resize([0.25, 0, 1, 0, 0, 0.25, 0, 1, 0.25, 0], (1, setting.points))
        requests_array = self._requests_array(values[0], counts[0], setting.terms)
        cause = None
        for is_compiled, is_float64, reads_array in product((True, False), (True, False), (False, True)):
            if reads_array != (requests_array and not self.bound.needs_mixing):
                continue
            self.is_compiled, self._is_float64, self.reads_array = is_compiled, is_float64, reads_array
            losses = sample if reads_array else values
            try:
                self._evaluate_rows(losses, counts, setting)
            except Exception as error:
                cause = error
                requests_array |= isinstance(error, _ArrayRequested)
            else:
                self._require_function_of_losses(losses[0], counts[0], setting.terms)
                return
        where = f"{describe_sample(sample[0])} with K = 4, δ = 0.05 and M = 1"
        raise PluginError(f"{self.name} raises an error even on an ordinary sample, {where}: {cause}") from cause

    def _ordinary_setting(self, *, size: int, bits: int) -> Setting:
        return Setting.of(self.bound, size=size, bits=bits, delta=0.05, loss_max=1.0, kappa=3.0)

    def _requests_array(self, values: np.ndarray, counts: np.ndarray, terms: Terms) -> bool:
        """Return whether the bound calls `losses.array()` when it is run on NumPy inputs.

        Tracing would tell too, but a trace that fails makes `lowered_apart` clear all of JAX's caches.
        """
        try:
            self._evaluate_on_numpy(values.copy(), counts, terms)
        except Exception as error:
            return isinstance(error, _ArrayRequested)
        return False

    def _require_function_of_losses(self, losses: np.ndarray, counts: np.ndarray, terms: Terms) -> None:
        """Raise `InputError` if the bound is random, or reads terms that this search cannot supply.

        It is called twice with the same terms, and once with those other terms altered. All three values must be equal.
        """
        altered_terms = terms._replace(decoupling=3.0, norm_bound=3.0, modes=3.0, regressor_energy=3.0)
        altered_terms = altered_terms._replace(
            **{need: 0.5 for need in ("correlation", "kappa") if need not in self.bound.needs}
        )
        calls = terms, terms, altered_terms
        try:  # NumPy comes first, since outside a program JAX compiles every operation on its own
            first, again, altered = (self._evaluate_on_numpy(losses.copy(), counts, each) for each in calls)
        except Exception:
            if not self.is_compiled:
                raise
            with trial_settings(is_float64=self._is_float64), np.errstate(all="ignore"):
                inputs = [jax.tree.map(jnp.asarray, (losses, counts, each)) for each in calls]
                first, again, altered = (float(self._evaluate_one(*arguments)) for arguments in inputs)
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
        rng = np.random.default_rng(0)
        setting = self._ordinary_setting(size=100, bits=0)
        samples = (rng.random((32, 100)) < rng.random((32, 1))) * rng.choice([0.25, 1], (32, 100))
        in_order, shuffled = (self.on_records(records, setting) for records in (np.sort(samples), samples))
        return bool(np.allclose(in_order, shuffled, rtol=1e-5, atol=0))

    @cached_property
    def rounds_to_float32(self) -> bool:
        """Whether the bound computes in float32, because it fails in float64 or uses float32 within it."""
        if not self._is_float64:
            return True
        if not self.is_compiled:
            return False
        setting = self._ordinary_setting(size=2, bits=0)
        sample = np.zeros(100)
        with trial_settings(is_float64=True):
            integers, floats = _pack_terms(setting.terms)
            return uses_float32(self._evaluate_one, sample, sample, Terms(*integers, *floats))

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
        log_allowance = 2e-6 * setting.points * np.log(setting.points) if self.rounds_to_float32 else 0
        return float(setting.delta * 1.001 * np.exp(log_allowance))

    def on_counts(
        self, values: np.ndarray, counts: np.ndarray, setting: Setting, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the bound's value on each sample, given how often each of `values` occurs in it.

        `counts` has the shape (samples, values). If the bound reads the array, each sample is put in a random order.
        """
        if self.reads_array:
            pieces = (counts[start : start + BATCH] for start in range(0, len(counts), BATCH))
            shuffled = (rng.permuted(_expand_counts(values, piece), axis=1) for piece in pieces)
            return np.concatenate([self.on_records(records, setting) for records in shuffled])
        weights = np.zeros((len(counts), _MOST_VALUES))
        weights[:, : len(values)] = counts
        # A function of the losses must meet no value that the sample lacks.
        losses = np.where(weights > 0, np.resize(values, _MOST_VALUES), values[counts.argmax(1), None])
        return self._evaluate(losses, weights, setting, lambda row: np.repeat(values, counts[row]))

    def on_records(self, records: np.ndarray, setting: Setting) -> np.ndarray:
        """Return the bound's value on each row of `records`, the losses that it uses, of shape (samples, points)."""
        weights = np.ones((len(records), _MOST_VALUES) if self.reads_array else records.shape)
        return self._evaluate(records, weights, setting, lambda row: records[row])

    def _evaluate(
        self, losses: np.ndarray, weights: np.ndarray, setting: Setting, sample_of: Callable[[int], np.ndarray]
    ) -> np.ndarray:
        """Evaluate the bound on each row of `losses` and `weights`, scaling the losses by M and the values back.

        Where it gives no number, +∞ stands in, so that this counts as no violation. The sample, which `sample_of(row)`
        spells out, is then kept in `failure` if it is the clearest so far.
        """
        upper = np.full(len(losses), np.nan)
        errors: dict[int, str] = {}
        step = BATCH if self.is_compiled else 1
        for start in range(0, len(losses), step):
            rows = slice(start, start + step)
            try:
                upper[rows] = self._evaluate_rows(losses[rows] * setting.loss_max, weights[rows], setting)
            except (InputError, ArithmeticError, ValueError, TypeError) as error:
                errors[start] = f"raises an error ({error})"
        failed = np.flatnonzero(~(upper > -np.inf))
        if len(failed) and setting.terms.size > 1:  # a bound may fail on one point, which has no variance
            row = failed[0]
            problem = errors.get(row, "returns NaN" if np.isnan(upper[row]) else "returns −∞")
            failure = Failure(problem, setting, sample_of(row) * setting.loss_max)
            if self.failure is None or failure.obscurity < self.failure.obscurity:
                self.failure = failure
        upper[failed] = np.inf
        return upper / setting.loss_max

    def _evaluate_rows(self, losses: np.ndarray, weights: np.ndarray, setting: Setting) -> np.ndarray | float:
        """Evaluate the bound on up to `BATCH` rows if it is compiled, and otherwise on the first row alone."""
        if not self.is_compiled:
            return self._evaluate_on_numpy(losses[0], weights[0], setting.terms)
        inputs = *padded((losses, weights), BATCH), *_pack_terms(setting.terms)
        self._require_compiled(inputs)
        upper = on_host(is_float64=self._is_float64).call(_evaluate_batch, self, *inputs)
        return np.asarray(upper)[: len(losses)]

    def _require_compiled(self, inputs: tuple[np.ndarray, ...]) -> None:
        """Compile the bound for the shapes of these inputs, or raise the error that this gave the first time.

        Without this memory, a bound that fails at one length would be traced again for every case of that length.
        """
        key = self._is_float64, self.reads_array, tuple(array.shape for array in inputs)
        if key not in self._compile_errors:
            self._compile_errors[key] = None
            try:
                on_host(is_float64=self._is_float64).compile(_evaluate_batch, self, *inputs)
            except Exception as compile_error:
                self._compile_errors[key] = compile_error
        error = self._compile_errors[key]
        if error is not None:
            raise error

    def _evaluate_on_numpy(self, losses: np.ndarray, weights: np.ndarray, terms: Terms) -> float:
        """Evaluate the bound on one sample, outside any compiled program."""
        with trial_settings(is_float64=self._is_float64), np.errstate(all="ignore"):
            return float(self._evaluate_one(losses, weights, terms))

    def _evaluate_one(self, losses: Array, weights: Array, terms: Terms) -> Numeric:
        """Evaluate the bound on one sample, which may be traced.

        `weights` are the counts of `losses`, and are unused if it reads the array.
        """
        view = ArrayLosses(losses) if self.reads_array else _CountedLosses(losses, weights)
        return BoundAdapter(self.bound, None, is_built_in=False)(view, terms)

    # These three are the `Subject` protocol of _xla/programs.py. A bound has no parameters to pass to its program.
    @property
    def identity(self) -> Hashable:
        return self, self.reads_array

    def numbers(self) -> tuple[()]:
        return ()

    def with_numbers(self, numbers: tuple[()]) -> Self:
        return self


def needs_a_study(name: str) -> InputError:
    """Return the error for a bound that cannot be tested on losses alone."""
    return InputError(
        f"{name} needs more than losses, so it is tried through a study: list it in a study file, "
        "add a [search] table of ranges, and run `qbjax falsify STUDY.toml`"
    )


def describe_sample(losses: np.ndarray) -> str:
    """Put a sample of losses into words: its first ten, or the counts of a long sample with few values.

    >>> describe_sample(np.array([0, 1.5, 0])), describe_sample(np.resize([0, 1.5, 0], 30))
    ('the losses (0, 1.5, 0)', '30 losses (20 of 0, 10 of 1.5)')
    """
    values, counts = np.unique(losses, return_counts=True)
    if len(losses) > 10 and len(values) <= _MOST_VALUES:
        return f"{len(losses):,} losses ({', '.join(map('{:,} of {:g}'.format, counts, values))})"
    more = f", and {len(losses) - 10:,} more" if len(losses) > 10 else ""
    return f"the losses ({', '.join(map('{:g}'.format, losses[:10]))}{more})"


def _pack_terms(terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Pack the terms into one array of integers and one of floats.

    Each argument of a compiled program costs a transfer, and a search makes thousands of small calls.
    """
    return np.array(terms[:3], np.int64), np.array(terms[3:], np.float64)


def _evaluate_batch(
    under_test: BoundUnderTest, losses: jax.Array, weights: jax.Array, integers: jax.Array, floats: jax.Array
) -> jax.Array:
    """Evaluate the bound on each row of `losses` and `weights`, with the terms from `_pack_terms`. This is compiled."""
    terms = Terms(*integers, *floats)

    def upper(sample: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.asarray(under_test._evaluate_one(*sample, terms), float)

    if under_test._is_float64:
        return jax.vmap(upper)((losses, weights))
    return jax.lax.map(upper, (losses, weights))


def _expand_counts(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Expand `counts`, of shape (samples, values), into losses of shape (samples, points), in the order of `values`."""
    return np.repeat(np.tile(values, len(counts)), counts.ravel()).reshape(len(counts), -1)
