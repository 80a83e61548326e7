"""Runs a bound on made-up samples, compiled or call by call, and says how much work that takes.

Work is counted in *nominal seconds*, from what the bound does and never from a clock. So it is the same on any machine,
however busy, and is within a small factor of the time that one core takes.
"""

import math
import sys
import tracemalloc
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.batching import padded
from qbjax._xla.counted import on_counts
from qbjax._xla.operations import Operations, operations_of
from qbjax._xla.programs import Cache, on_host
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, Numeric, namespace
from qbjax.bounds import ArrayLosses, Bound, Losses, Terms
from qbjax.falsification.setting import LONGEST_STUDY
from qbjax.study.adapters.bound import ArrayRequested, BoundAdapter

BATCH = 256
"""The samples in one compiled call. Fewer are padded to this, so that their number causes no new compilation."""
LONGEST_ARRAY, BATCH_OF_LONG_ARRAYS = 10**4, 8
"""Arrays of over twice that length come so many at a time, and in few families."""

# The nominal seconds of a compiled call and of an addition in it; and of a call in Python, a line, and a byte it holds.
_COMPILED_CALL, _ADDITION = 3e-4, 5e-10
_PYTHON_CALL, _LINE, _BYTE = 3e-5, 4e-7, 3e-9


class Samples(NamedTuple):
    """Samples of losses on the scale of M, with one in each row. They come as counts, as arrays, or as both."""

    values: Array | None = None
    counts: Array | None = None
    """How often each of `values` occurs. With a few values, 10¹² points cost no more than ten."""
    array: Array | None = None
    """What `losses.array()` gives. Without counts, it is every loss that the bound uses."""

    @property
    def entries(self) -> int:
        return 0 if self.array is None else self.array.shape[-1]

    def take(self, rows: int | slice) -> "Samples":
        return Samples(*(None if part is None else part[rows] for part in self))

    def scaled(self, factor: float) -> "Samples":
        """Return the samples with every loss multiplied by `factor`."""
        values, array = (None if part is None else part * factor for part in (self.values, self.array))
        return Samples(values, self.counts, array)


@dataclass(frozen=True)
class _CountedLosses(Losses):
    """The `Losses` of one sample that has counts."""

    sample: Any

    def mean(self, function: Callable[[Array], Array] | None = None) -> Array:
        values, counts, _ = self.sample
        summands = function(values) if function else values
        return (counts * namespace(summands).where(counts > 0, summands, 0)).sum(-1) / counts.sum()

    def array(self) -> Array:
        if self.sample.array is None:
            raise ArrayRequested("it calls losses.array() on some samples and not on others")
        return self.sample.array


@dataclass(eq=False)
class Evaluator:
    """One way to run a bound: compiled or in Python, and in float64 or in float32.

    With `counts_array`, a sample's counts stand in for `losses.array()`, as _xla/counted.py explains.
    """

    bound: Bound
    is_compiled: bool
    is_float64: bool
    counts_array: bool = False
    _compile_errors: dict[Hashable, Exception | None] = field(default_factory=dict)
    _operations: Cache = field(default_factory=Cache)

    def batch(self, entries: int) -> int:
        """Return the most samples that `on_batch` takes. `entries` is the length of their arrays, or else 0."""
        return batch_of_arrays(entries) if self.is_compiled else 1

    def on_batch(self, samples: Samples, terms: Terms) -> np.ndarray | float:
        """Return the bound's value on each of up to `batch` samples."""
        if not self.is_compiled:
            return self.in_python(samples.take(0), terms)
        inputs = padded(samples, self.batch(samples.entries)), *_pack_terms(terms)
        length = self._counted_length(samples.take(0))
        self._require_compiled(inputs, length)
        values = on_host(is_float64=self.is_float64).call(_evaluate_batch, self, *inputs, length=length)
        return np.asarray(values)[: len(jax.tree.leaves(samples)[0])]

    def in_python(self, sample: Samples, terms: Terms) -> float:
        """Return the bound's value on one sample, outside any compiled program."""
        with trial_settings(is_float64=self.is_float64), np.errstate(all="ignore"):
            return float(self.on_sample(sample, terms))

    def on_sample(self, sample: Any, terms: Terms, length: int | None = None) -> Numeric:
        """Return the bound's value on one sample, which may be traced. `length` is that of an array to be counted."""
        adapter = BoundAdapter(self.bound, None, is_built_in=False)
        if length:
            return on_counts(lambda array: adapter(ArrayLosses(array), terms), sample.values, sample.counts, length)
        return adapter(ArrayLosses(sample.array) if sample.counts is None else _CountedLosses(sample), terms)

    def operations(self, sample: Samples, terms: Terms) -> Operations:
        """Count what a bound that compiles does on one sample. It is traced once for each shape of sample."""
        shapes = *map(np.shape, sample), self._counted_length(sample)  # type: ignore[arg-type]
        return self._operations.get(shapes, lambda: self._traced_afresh(sample, terms))

    def work_of_tracing(self, sample: Samples, terms: Terms) -> float:
        """Return the nominal seconds of one trace. They grow with the sample if the bound builds arrays in NumPy."""
        self.operations(sample, terms)  # the first trace fills JAX's caches
        return _work_in_python(lambda: self._traced_afresh(sample, terms))

    def work(self, sample: Samples, terms: Terms) -> float:
        """Return the nominal seconds of one call of `on_batch`, on samples like this one."""
        with suppress(Exception):  # the search reports a bound that raises
            if self.is_compiled:
                return (
                    _COMPILED_CALL + self.batch(sample.entries) * _ADDITION * self.operations(sample, terms).additions
                )
            self.in_python(sample, terms)  # the first call may import and fill caches
            return _work_in_python(lambda: self.in_python(sample, terms))
        return _COMPILED_CALL

    def _counted_length(self, sample: Samples) -> int | None:
        """Return the length of the array for which this sample's counts stand in, or None if they do not."""
        return int(sample.counts.sum()) if self.counts_array and sample.counts is not None else None

    def _traced_afresh(self, sample: Samples, terms: Terms) -> Operations:
        scalars = Terms(*(term for part in _pack_terms(terms) for term in part))
        with trial_settings(is_float64=self.is_float64):
            return operations_of(partial(self.on_sample, length=self._counted_length(sample)), sample, scalars)

    def _require_compiled(self, inputs: tuple[Any, ...], length: int | None) -> None:
        """Compile the bound for the types of these inputs, or raise the error that this gave the first time.

        Without this memory, a bound that fails at one length would be traced again for every case of that length.
        """
        key = length, *((array.shape, array.dtype) for array in jax.tree.leaves(inputs))
        if key not in self._compile_errors:
            self._compile_errors[key] = None
            try:
                on_host(is_float64=self.is_float64).compile(_evaluate_batch, self, *inputs, length=length)
            except Exception as compile_error:
                self._compile_errors[key] = compile_error
        error = self._compile_errors[key]
        if error is not None:
            raise error

    # These three are the `Subject` protocol of _xla/programs.py. A bound has no parameters to pass to its program.
    @property
    def identity(self) -> Hashable:
        return self

    def numbers(self) -> tuple[()]:
        return ()

    def with_numbers(self, numbers: tuple[()]) -> Self:
        return self


def batch_of_arrays(entries: int) -> int:
    """Return how many samples are held at once, if the array of each has so many entries."""
    return BATCH if entries <= 2 * LONGEST_ARRAY else BATCH_OF_LONG_ARRAYS


def _pack_terms(terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Pack the terms into one array of counts and one of floats.

    Each argument of a compiled program costs a transfer, and a search makes thousands of small calls. The counts of a
    long record are floats too, since a bound's n³ would overflow an integer.
    """
    return np.array(terms[:3], np.int64 if terms.n <= LONGEST_STUDY else float), np.array(terms[3:], float)


def _evaluate_batch(
    evaluator: Evaluator, samples: Samples, counts: jax.Array, floats: jax.Array, *, length: int | None
) -> jax.Array:
    """Evaluate the bound on each sample, with the terms from `_pack_terms`. This is compiled."""
    terms = Terms(*counts, *floats)

    def value(sample: Samples) -> jax.Array:
        return jnp.asarray(evaluator.on_sample(sample, terms, length), float)

    return jax.vmap(value)(samples) if evaluator.is_float64 else jax.lax.map(value, samples)


def _work_in_python(call: Callable[[], object]) -> float:
    """Make a call, and return its nominal seconds, from the lines that it ran and the most memory that it held."""
    lines, outer_tracer, was_tracing = 0, sys.gettrace(), tracemalloc.is_tracing()

    def count(*_: object) -> Any:
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    sys.settrace(count)
    try:
        call()
        held = tracemalloc.get_traced_memory()[1] - before
    finally:
        sys.settrace(outer_tracer)
        if not was_tracing:
            tracemalloc.stop()
    # Python's own allocations vary a little from run to run, which rounding hides.
    return float(2 ** round(math.log2(_PYTHON_CALL + _LINE * lines + _BYTE * (held >> 16 << 16))))
