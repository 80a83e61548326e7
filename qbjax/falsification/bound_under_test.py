"""The bound under test: its values on samples that are made up for it, and how far those can be trusted."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.counted import NotCountable
from qbjax._xla.operations import Operations
from qbjax._xla.settings import trial_settings
from qbjax.bounds import Bound, Terms
from qbjax.errors import InputError, PluginError
from qbjax.falsification.evaluator import BATCH, BATCH_OF_LONG_ARRAYS, LONGEST_ARRAY, Evaluator, Samples
from qbjax.falsification.failure import Failure, describe_sample
from qbjax.falsification.setting import LONGEST_RECORD, LONGEST_STUDY, Setting
from qbjax.study.adapters.bound import ArrayRequested

_MOST_VALUES = 3
_MOST_POINTS_IN_FLOAT32 = 10**4
_MOST_POINTS_FOR_BETAINC = 10**7
"""Beyond this, JAX's incomplete beta function runs out of steps near the mean, and a true bound would go wrong."""
_MOST_EQUATIONS, _MOST_WORK = 2000, 0.25
"""The limits on a bound whose cost grows with its sample: the length of its program, and its nominal seconds."""
_UNUSUAL_SIZE = 120
"""A length that no axis of a bound's own, such as a grid of bets, is likely to have."""
_WORK_OF_A_LOSS = 2e-8
"""The nominal seconds that it takes to draw or shuffle one loss."""

# A risk must clear a bound by these shares of itself and of M, which is far more than float32 can lose.
_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e-4, 1e-6
_FULL_MARGIN_SIZE, _LEAST_MARGIN = 10**5, 1e-3
"""Beyond that size the margins shrink as 1/size, down to that share of themselves, or they would hide the width."""


class Values(NamedTuple):
    """The bound's values on some samples, and the samples' empirical risks. Both are signed, of shape (samples,)."""

    bound: np.ndarray
    empirical: np.ndarray
    sign: int = 1
    margin: float = 1.0
    """The share of the usual margins by which a risk must clear the bound."""

    def covered(self, share: float = 1.0) -> np.ndarray:
        """Return the largest signed risk that does not count as a violation, once the bound keeps `share` of its width.

        A study's `judge` takes a risk and returns an outcome. The search needs the inverse, since it chooses the risk
        that lies just past the bound. Its margin is wider than that of `judge`, so that a float32 study of a
        counterexample counts every violation that the search did.
        """
        narrowed = self.bound if share == 1 else self.empirical + share * (self.bound - self.empirical)
        return narrowed + self.margin * (_ABSOLUTE_MARGIN + _RELATIVE_MARGIN * abs(narrowed))

    def violated_by(self, risk: np.ndarray | float, share: float = 1.0) -> np.ndarray:
        """Return whether this risk, which is not signed, violates the bound on each sample."""
        return self.sign * risk > self.covered(share)

    def take(self, rows: np.ndarray) -> "Values":
        return self._replace(bound=self.bound[rows], empirical=self.empirical[rows])

    @staticmethod
    def joined(parts: list["Values"]) -> "Values":
        bound, empirical = np.hstack([part[:2] for part in parts])
        return parts[0]._replace(bound=bound, empirical=empirical)


@dataclass(eq=False)
class BoundUnderTest:
    """The bound under test, with the means to evaluate it on many samples. Losses and its values are shares of M.

    It runs compiled in float64 if it can, else in float32 as a study would run it, else call by call in Python.

    Attributes:
        reads_array: whether it needs whole samples, because it calls `losses.array()` and counts cannot stand in.
        work: the nominal seconds that have been spent on it so far.
    """

    bound: Bound
    name: str
    failure: Failure | None = None
    """The clearest sample so far on which the bound gave no number."""
    reads_array: bool = False
    work: float = 0.0
    _evaluator: Evaluator = field(init=False)
    _work_of_a_call: dict[tuple[int, bool], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Try each way to run the bound on an ordinary sample, the fastest first, and keep the first that works."""
        setting = self._ordinary_setting(100)
        cause = None
        for is_compiled, is_float64 in product((True, False), repeat=2):
            self._evaluator = Evaluator(self.bound, is_compiled, is_float64)
            try:
                self.reads_array = self.reads_array or self._requests_array(setting)
                try:
                    self._evaluator.on_batch(self._ordinary_samples(setting), setting.terms)
                except ArrayRequested:  # on NumPy's inputs it failed before it came to that
                    self.reads_array = True
                    self._evaluator.on_batch(self._ordinary_samples(setting), setting.terms)
                break
            except Exception as error:
                cause = error
        else:
            where = f"{describe_sample(_ordinary_losses(setting.points))} with K = 4, δ = 0.05 and M = 1"
            message = f"{self.name} raises an error even on an ordinary sample, {where}: {cause}"
            raise PluginError(message) from cause
        self._require_function_of_losses(self._ordinary_samples(setting).take(0), setting.terms)
        if self.reads_array and self.is_compiled and self.bound.points != "blocks":
            self._count_array_if_possible()

    @property
    def is_compiled(self) -> bool:
        """Whether JAX can trace the bound."""
        return self._evaluator.is_compiled

    def heeds_order(self, block_length: int = 1) -> bool:
        """Return whether the order of the losses may change the bound's value.

        It cannot if the bound takes only means. If it reads the array, a "no" is a guess from 32 samples, so whatever
        rests on it must be confirmed.
        """
        return self.reads_array and (block_length > 1 or self._is_moved_by_shuffling)

    @cached_property
    def rounds_to_float32(self) -> bool:
        """Whether the bound computes in float32, because it fails in float64 or uses float32 within it."""
        return not self._evaluator.is_float64 or (self.is_compiled and self._operations(_UNUSUAL_SIZE).uses_float32)

    @cached_property
    def most_points(self) -> int:
        """The most losses that the bound may be shown in one sample; if it reads the array, its largest size."""
        most = LONGEST_ARRAY if self.reads_array else LONGEST_RECORD
        if self.rounds_to_float32:
            most = _MOST_POINTS_IN_FLOAT32
        if self.is_compiled and self._operations(_UNUSUAL_SIZE).uses_iterative_functions:
            most = min(most, _MOST_POINTS_FOR_BETAINC)
        return most if self._has_one_program else self._largest_affordable(100, most, BATCH)

    def most_points_if(self, longest_array: int) -> int:
        """Return the same for a family that makes do with a few samples, to show arrays of up to that length."""
        if self.most_points != LONGEST_ARRAY or not self.reads_array or self.rounds_to_float32:
            return self.most_points
        return self._largest_affordable(LONGEST_ARRAY, longest_array, BATCH_OF_LONG_ARRAYS)

    @property
    def is_held_back_by_cost(self) -> bool:
        """Whether the bound is shown fewer losses than others of its kind, although not for its precision."""
        return not self.rounds_to_float32 and self.most_points < (LONGEST_ARRAY if self.reads_array else 10**6)

    def affordable(self, setting: Setting, work: float, *, as_arrays: bool = False) -> int:
        """Return how many samples these nominal seconds pay for: whole batches, and at least one; or at least 32."""
        batch = self._batch(setting, as_arrays)
        return max(int(work / self._work_of_a_batch(setting, as_arrays)) * batch, batch, 32)

    def tolerated_rate(self, setting: Setting) -> float:
        """Return the largest violation rate that does not break the bound: δ, and what rounding could add to it.

        The allowance grows with n, as the log of a binomial coefficient loses digits.
        """
        roundings = 17 * float(np.finfo(np.float32 if self.rounds_to_float32 else float).eps)
        return float(setting.delta * 1.001 * np.exp(min(1, roundings * setting.points * math.log(setting.points))))

    def on_counts(self, values: np.ndarray, counts: np.ndarray, setting: Setting, rng: np.random.Generator) -> Values:
        """Evaluate the bound on samples, given how often each of `values` occurs in each.

        `counts` has the shape (samples, values). If the bound reads the array, each sample is put in a random order.
        """
        if not self.reads_array:
            return self._evaluate(self._samples(values, counts, None), setting)
        parts = []
        for piece in np.split(counts, range(BATCH, len(counts), BATCH)):
            in_order = np.repeat(np.tile(values, len(piece)), piece.ravel()).reshape(len(piece), -1)
            arrays = setting.arrays_of(rng.permuted(in_order, axis=1))
            self.work += _WORK_OF_A_LOSS * (in_order.size - arrays.size)
            parts.append(self._evaluate(self._samples(values, piece, arrays), setting))
        return Values.joined(parts)

    def on_highs(
        self, values: tuple[float, float], highs: np.ndarray, setting: Setting, rng: np.random.Generator
    ) -> Values:
        """Evaluate the bound on samples in which values[1] occurs `highs` times, and values[0] the other times."""
        return self.on_counts(np.array(values), np.stack([setting.points - highs, highs], 1), setting, rng)

    def on_arrays(self, arrays: np.ndarray, setting: Setting, values: tuple[float, float] | None = None) -> Values:
        """Evaluate the bound on each row of `arrays`, which is what `losses.array()` would give.

        If the losses take just two `values`, their counts follow from the mean. A bound that takes only means is then
        evaluated once for each count. Otherwise each entry must be a single loss.
        """
        if values is None:
            return self._evaluate(Samples(array=arrays), setting)
        highs = np.rint((arrays.mean(1) - values[0]) / (values[1] - values[0]) * setting.points).astype(int)
        rows = np.arange(len(highs))
        if not self.reads_array:
            highs, rows = np.unique(highs, return_inverse=True)
        counts = np.stack([setting.points - highs, highs], 1)
        samples = self._samples(np.array(values), counts, arrays if self.reads_array else None)
        return self._evaluate(samples, setting).take(rows)

    def _samples(self, values: np.ndarray, counts: np.ndarray, arrays: np.ndarray | None) -> Samples:
        """Return samples in the one form that the bound is compiled for. Only blocks need both counts and arrays."""
        if arrays is not None and self.bound.points != "blocks":
            return Samples(array=arrays)
        weights = np.zeros((len(counts), _MOST_VALUES))
        weights[:, : len(values)] = counts
        # A function of the losses must meet no value that the sample lacks.
        losses = np.where(weights > 0, np.resize(values, _MOST_VALUES), values[counts.argmax(1), None])
        return Samples(losses, weights, arrays)

    def _evaluate(self, samples: Samples, setting: Setting) -> Values:
        """Evaluate the bound on samples whose losses are shares of M, and note the work."""
        as_arrays, batch = samples.array is not None, self._evaluator.batch(samples.entries)
        if samples.counts is None:
            empirical = np.mean(np.asarray(samples.array), 1)
        else:
            empirical = np.sum(np.asarray(samples.values) * samples.counts, 1) / setting.points
        self.work += -(-len(empirical) // batch) * self._work_of_a_batch(setting, as_arrays)
        margin = _FULL_MARGIN_SIZE / float(setting.terms.size)
        if margin >= 1 or self.reads_array:  # no array is so long that the full margin would hide the width
            margin = 1.0
        else:
            margin = min(1.0, max(margin, _LEAST_MARGIN, 2 * self._resolution / _ABSOLUTE_MARGIN))
        return Values(self._signed(samples, len(empirical), setting), setting.sign * empirical, setting.sign, margin)

    def _signed(self, samples: Samples, count: int, setting: Setting) -> np.ndarray:
        """Return the bound's signed value on each of `count` samples, scaling the losses by M and the values back.

        Where it gives no number, +∞ stands in, so that this counts as no violation. The sample is then kept in
        `failure` if it is the clearest so far.
        """
        scaled = samples.scaled(setting.scale)
        signed = np.full(count, np.nan)
        errors: dict[int, str] = {}
        batch = self._evaluator.batch(samples.entries)
        for start in range(0, count, batch):
            rows = slice(start, start + batch)
            try:
                signed[rows] = setting.sign * self._evaluator.on_batch(scaled.take(rows), setting.terms)
            except NotCountable:  # at this one length, such as that of a grid of its own; it is passed over
                signed[rows] = np.inf
            except (InputError, ArithmeticError, ValueError, TypeError) as error:
                errors[start] = f"raises an error ({error})"
        failed = np.flatnonzero(~(signed > -np.inf))
        # A bound may fail on one point, which has no variance, and on a record that is longer than any it will meet.
        if len(failed) and setting.terms.size > 1 and setting.n <= LONGEST_STUDY:
            row = int(failed[0])
            returned = "NaN" if np.isnan(signed[row]) else "−∞" if setting.sign > 0 else "+∞"
            values, counts, array = map(np.asarray, scaled.take(row))
            sample = array if array.ndim else np.repeat(values, counts.astype(int))
            failure = Failure(errors.get(row, f"returns {returned}"), setting, sample)
            if self.failure is None or failure.obscurity < self.failure.obscurity:
                self.failure = failure
        signed[failed] = np.inf
        return signed / setting.scale

    @property
    def _has_one_program(self) -> bool:
        """Whether one compiled program serves every size."""
        return self.is_compiled and not self.reads_array and not self._evaluator.counts_array

    def _count_array_if_possible(self) -> None:
        """Let counts stand in for the array, if the bound's program shows that it treats all entries alike."""
        self.reads_array, self._evaluator.counts_array = False, True
        try:
            self._operations(_UNUSUAL_SIZE)
        except Exception:
            self.reads_array, self._evaluator.counts_array = True, False

    def _ordinary_setting(self, size: int) -> Setting:
        return Setting.of(self.bound, size=size, bits=4, delta=0.05, loss_max=1.0, kappa=3.0)

    def _ordinary_samples(self, setting: Setting, *, as_arrays: bool = False) -> Samples:
        """Return one plain sample of three values, in the form that the bound takes."""
        if as_arrays and not self.reads_array:
            return Samples(array=_ordinary_losses(setting.points)[None])
        counts = np.array([[5, 3, 2]]) * setting.points // 10
        counts[0, 0] += setting.points - counts.sum()
        arrays = _ordinary_losses(setting.points)[None] if self.reads_array else None
        return self._samples(np.array([0, 0.25, 1]), counts, arrays)

    def _operations(self, size: int) -> Operations:
        setting = self._ordinary_setting(size)
        return self._evaluator.operations(self._ordinary_samples(setting).take(0), setting.terms)

    def _largest_affordable(self, size: int, most: int, samples: int) -> int:
        """Multiply `size` by ten, up to `most`, for as long as so many samples of it stay within the limits."""
        # The cost at ten times the size is foreseen from its last growth, since even measuring it might take too long.
        smaller = self._costs(size // 10, samples)
        while size < most:
            costs = self._costs(size, samples)
            growth = costs / smaller
            if ((growth > 2) & (costs * growth > 1)).any():
                break
            size, smaller = 10 * size, costs
        return size

    def _costs(self, size: int, samples: int) -> np.ndarray:
        """Return the work of so many samples of this size, that of a trace, and the length of the program.

        Each is a share of its limit.
        """
        setting = self._ordinary_setting(size)
        work = samples / self._batch(setting, False) * self._work_of_a_batch(setting, False)
        tracing, equations = 0.01, 1
        with suppress(Exception):  # the search reports a bound that raises
            equations = self._operations(size).equations if self.is_compiled else 1
            if self._evaluator.counts_array:
                tracing = self._evaluator.work_of_tracing(self._ordinary_samples(setting).take(0), setting.terms)
        return np.array([work, tracing, max(equations, 1)]) / [_MOST_WORK, _MOST_WORK, _MOST_EQUATIONS]

    def _batch(self, setting: Setting, as_arrays: bool) -> int:
        return self._evaluator.batch(setting.entries * (as_arrays or self.reads_array))

    def _work_of_a_batch(self, setting: Setting, as_arrays: bool) -> float:
        """Return the nominal seconds that it takes to make one batch of samples, and to evaluate the bound on them."""
        as_arrays |= self.reads_array
        size = int(setting.terms.size)
        if not as_arrays:  # one program costs the same at any size; else the cost is measured at each power of ten
            size = 100 if self._has_one_program else 10 ** round(math.log10(max(size, 10)))
        if (size, as_arrays) not in self._work_of_a_call:
            ordinary = self._ordinary_setting(size)
            sample = self._ordinary_samples(ordinary, as_arrays=as_arrays).take(0)
            self._work_of_a_call[size, as_arrays] = self._evaluator.work(sample, ordinary.terms)
        drawn = self._batch(setting, as_arrays) * setting.entries * as_arrays
        return self._work_of_a_call[size, as_arrays] + _WORK_OF_A_LOSS * drawn

    @cached_property
    def _resolution(self) -> float:
        """The least step by which the bound moves, which shows the tolerance of any search or rounding within it."""
        setting = self._ordinary_setting(self.most_points // (2 if self.bound.points == "blocks" else 1))
        highs = np.rint(0.3 * setting.points + np.geomspace(1, 1e-5 * setting.points, 64))
        samples = self._samples(np.array([0.0, 1.0]), np.stack([setting.points - highs, highs], 1), None)
        with np.errstate(invalid="ignore"):
            steps = abs(np.diff(self._signed(samples, len(highs), setting)))
        return float(steps.min(where=steps > 0, initial=1))

    @cached_property
    def _is_moved_by_shuffling(self) -> bool:
        rng, setting = np.random.default_rng(0), self._ordinary_setting(100)
        shape = 32, setting.points
        arrays = (rng.random(shape) < rng.random((32, 1))) * rng.choice([0.25, 1], shape)
        values = np.array([0, 0.25, 1])
        counts = (arrays[..., None] == values).sum(1)
        in_order, shuffled = (
            self._signed(self._samples(values, counts, each), 32, setting) for each in (np.sort(arrays), arrays)
        )
        return not np.allclose(in_order, shuffled, rtol=1e-5, atol=0)

    def _requests_array(self, setting: Setting) -> bool:
        """Return whether the bound calls `losses.array()` when it is run on NumPy inputs.

        Tracing would tell too, but a trace that fails makes `lowered_apart` clear all of JAX's caches.
        """
        try:
            self._evaluator.in_python(self._ordinary_samples(setting).take(0), setting.terms)
        except Exception as error:
            return isinstance(error, ArrayRequested)
        return False

    def _require_function_of_losses(self, sample: Samples, terms: Terms) -> None:
        """Raise `InputError` if the bound is random, or reads terms that this search cannot supply.

        It is called twice with the same terms, and once with those other terms altered. All three values must be equal.
        """
        altered_terms = terms._replace(decoupling=3.0, norm_bound=3.0, modes=3.0, regressor_energy=3.0)
        altered_terms = altered_terms._replace(
            **{need: 0.5 for need in ("correlation", "mixing_time", "kappa") if need not in self.bound.needs}
        )
        calls, evaluator = (terms, terms, altered_terms), self._evaluator
        try:  # NumPy comes first, since outside a program JAX compiles every operation on its own
            first, again, altered = (evaluator.in_python(jax.tree.map(np.copy, sample), each) for each in calls)
        except Exception:
            if not self.is_compiled:
                raise
            with trial_settings(is_float64=evaluator.is_float64):
                inputs = [jax.tree.map(jnp.asarray, (sample, each)) for each in calls]
                first, again, altered = (evaluator.in_python(*arguments) for arguments in inputs)
        if not np.array_equal(first, again, equal_nan=True):
            raise InputError(f"{self.name} gives another value each time; a bound must be a function of the losses")
        if not np.array_equal(first, altered, equal_nan=True):
            raise needs_a_study(self.name)


def _ordinary_losses(points: int) -> np.ndarray:
    return np.resize([0.25, 0, 1, 0, 0, 0.25, 0, 1, 0.25, 0], points)


def needs_a_study(name: str) -> InputError:
    """Return the error for a bound that cannot be tested on losses alone."""
    return InputError(
        f"{name} needs more than losses, so it is tried through a study: list it in a study file, "
        "add a [search] table of ranges, and run `qbjax falsify STUDY.toml`. If it reads only `correlation`, "
        "`mixing_time` or `kappa`, list that in its `needs`"
    )
