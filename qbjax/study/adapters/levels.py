"""Finds the values that a user's quantizer gives, and refuses it if they are more than its bits pay for.

Every bound rests on K, the bits of the class. So the quantizer is tried on numbers from all over float32's range, and
wherever two neighbours give different values, the interval between them is halved until it holds no other number. That
finds every value of a quantizer that is monotone and rounds each number by itself. Any other quantizer may have values
that the search misses, and a trial that meets one of those fails: see `CheckedQuantizer`.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.fingerprint import constants_of
from qbjax._xla.programs import Cache, on_host
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.study.adapters.floats import float_bytes
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.parameters import count_floats, float_leaves, map_numbered
from qbjax.study.adapters.quantizer import ROUNDING, Levels, UserQuantizer, apply, require_length
from qbjax.study.adapters.setup import Setup

_NUMBERS_PER_CALL = 2**12
_FIRST_CODES = np.arange(-0x7F000000, 0x7F000001, 2**19)
"""The numbers that the search starts from, as `_decoded` reads them: 16 in each binade from −2¹²⁷ to 2¹²⁷, and 0."""
_MOST_SHOWN = 9
_CACHE = Cache(most=16)

Rounding = Callable[[np.ndarray], np.ndarray]
"""Maps a vector of numbers to what the quantizer makes of them. Where that is not finite, it gives NaN."""


def with_checked_quantizer(setup: Setup, shape: ClassShape) -> tuple[Setup, list[str]]:
    """Check a validated setup's quantizer against its parameters. Returns the setup with its `levels`, and notes."""
    quantizer, count = setup.quantizer, count_floats(shape.params)
    if not isinstance(quantizer, UserQuantizer):
        require_length(quantizer, count)
        return setup, []
    if not count:
        return setup, []
    levels = _CACHE.get((setup.identity, float_bytes(quantizer), quantizer.bits), _Search(setup, shape).levels)
    if setup.model.norm_bound is not None and not (levels.table == 0).any(1).all():
        raise InputError(
            f"norm_bound keeps a model in its ball by rounding toward 0, which is no value of the quantizer "
            f"{quantizer.name}; give it that value, or leave norm_bound out"
        )
    most = max(len(np.unique(row)) for row in levels.table)
    note = (
        f"The quantizer {quantizer.name} was found to give a parameter one of {most:,} values. A trial in which it "
        "gives NaN or any other value fails, as if its fit were not finite."
    )
    return replace(setup, levels=levels), [note]


class _Search:
    """The search for the levels of one setup's quantizer, which runs it in float32 on arrays of the model's shapes."""

    def __init__(self, setup: Setup, shape: ClassShape) -> None:
        assert isinstance(setup.quantizer, UserQuantizer)
        self._setup, self._quantizer, self._blank = setup, setup.quantizer, shape.blank
        self._count = count_floats(shape.params)
        self._models_per_call = -(-_NUMBERS_PER_CALL // self._count)
        self._allowed = math.floor(2**self._quantizer.bits * (1 + 1e-9))
        self._rng = np.random.default_rng(0)

    def levels(self) -> Levels:
        """Return the levels of every parameter, or raise `InputError`."""
        self._require_repeatable()
        groups = self._groups(np.arange(self._count))
        length = 1 << (max(len(values) for _, values in groups) - 1).bit_length()
        table = np.stack([np.pad(values, (0, length - len(values)), "edge") for _, values in groups])
        return Levels(table, np.repeat(np.arange(len(groups), dtype=np.int32), [len(places) for places, _ in groups]))

    def _require_repeatable(self) -> None:
        """Refuse a quantizer that draws from a global generator, whether as it is traced or in a callback."""
        models = self._random_models()
        traces = [constants_of(lambda: apply(self._quantizer, self._blank)) for _ in range(2)]
        first, second = ([array.tobytes() for array in (*constants, self._run(models))] for constants in traces)
        if first != second:
            raise InputError(
                f"the quantizer {self._quantizer.name} changes from one call to the next, as it does if it draws from "
                "a global generator, so results would not follow from the seed; round at random in the model's fit, "
                "which has a key"
            )

    def _groups(self, places: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split these parameters into runs that can share one set of levels, and return each run with its levels.

        As a rule there is one run. A quantizer with a scale for each parameter needs a run for each.
        """
        # Searching on past the allowed count lets a refusal give the exact one where it is near.
        values = _values_of(lambda numbers: self._rounded(numbers, places), self._random(4096), 2 * self._allowed + 1)
        if 0 < len(values) <= self._allowed:
            return [(places, values)]
        if len(places) == 1:
            raise InputError(self._refusal(places, values))
        return [group for half in np.array_split(places, 2) for group in self._groups(half)]

    def _refusal(self, place: np.ndarray, values: np.ndarray) -> str:
        """Return the message for one parameter that has too many values, or none, with the likely cause."""
        name, bits, count = f"the quantizer {self._quantizer.name}", self._quantizer.bits, len(values)
        if not count:
            return f"{name} gives no finite value for any number; check its arguments"
        is_complete = count <= 2 * self._allowed + 1
        found = f"{count:,} values" if is_complete else f"over {2 * self._allowed:,} values"
        if is_complete and count <= _MOST_SHOWN:
            found += f" ({', '.join(f'{value:g}' for value in values)})"

        numbers = self._random(256)
        large, larger = abs(self._rounded(np.array([[2.0**30, -(2.0**30)], [2.0**40, -(2.0**40)]]), place))
        rescale = "fix the scale in its table, or make it a parameter of the model, which K pays for"
        # The other parameters are drawn anew in each call.
        if not np.array_equal(self._rounded(numbers, place), self._rounded(numbers, place), equal_nan=True):
            cause = f"Its values depend on the rest of the array, as with a scale from the array's maximum; {rescale}"
        elif (larger > 2 * large).any():
            cause = f"Its values grow without end. Round and clip them; if they follow the array's own scale, {rescale}"
        elif is_complete:
            cause = f"Drop {count - self._allowed:,}, or give bits = {math.ceil(100 * math.log2(count)) / 100:g}"
        else:
            cause = "Round more coarsely, small numbers too, or raise bits"
        return (
            f"{name} gives {found} for parameter {place[0]}, but bits = {bits:g} pays for {self._allowed:,}, "
            f"so K would be false. {cause}"
        )

    def _rounded(self, numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Quantize each number as one of the parameters at `places`, in models whose other parameters are random."""
        per_call, results = self._models_per_call * len(places), []
        for start in range(0, numbers.size, per_call):
            models = self._random_models()
            models[:, places] = np.resize(numbers.ravel()[start : start + per_call], (len(models), len(places)))
            results.append(self._run(models)[:, places].ravel())
        return np.concatenate(results)[: numbers.size].reshape(numbers.shape)

    def _run(self, models: np.ndarray) -> np.ndarray:
        return np.asarray(on_host().call(_quantize_each, self._setup, self._blank, models))

    def _random_models(self) -> np.ndarray:
        return self._random(self._models_per_call * self._count).reshape(-1, self._count)

    def _random(self, size: int) -> np.ndarray:
        """Return normal numbers whose scale rises from 10⁻³ to 10³, so that neighbours are as a fit might give."""
        return (self._rng.standard_normal(size) * np.logspace(-3, 3, size)).astype(np.float32)


def _quantize_each(setup: Setup, blank: PyTree, models: Array) -> Array:
    """Quantize each row of `models` as the float parameters of a model shaped as `blank`."""

    @jax.vmap
    def quantized(row: Array) -> jax.Array:
        params = map_numbered(lambda places, _: row[places], blank)
        return jnp.concatenate([leaf.ravel() for leaf in float_leaves(apply(setup.quantizer, params))])

    # `values + stop_gradient(rounded - values)` misses a level by the rounding error of `values`, and would seem to
    # have countless levels. Applied once more, it gives the level itself.
    once = quantized(models)
    twice = quantized(once)
    settled = jnp.where(abs(twice - once) <= ROUNDING * jnp.maximum(jnp.abs(models), abs(once)), twice, once)
    return jnp.where(jnp.isfinite(settled), settled, jnp.nan)


def _values_of(rounding: Rounding, ordinary: np.ndarray, most: int) -> np.ndarray:
    """Return the distinct values of `rounding`, ascending, or some of them once they are more than `most`.

    It is tried on the `ordinary` numbers, and on all of float32 by bisection.
    """
    outputs = rounding(_decoded(_FIRST_CODES))
    values = _distinct(outputs, rounding(ordinary))
    # Each column is an interval: its two ends, and what they are rounded to.
    ends, rounded = np.stack([_FIRST_CODES[:-1], _FIRST_CODES[1:]]), np.stack([outputs[:-1], outputs[1:]])
    while len(values) <= most:
        is_open = (ends[1] - ends[0] > 1) & ~np.isclose(rounded[0], rounded[1], rtol=ROUNDING, atol=0, equal_nan=True)
        # A quantizer that is not monotone could double the intervals in every round.
        kept = np.flatnonzero(is_open)[: most + len(_FIRST_CODES)]
        if not kept.size:
            break
        (low, high), (at_low, at_high) = ends[:, kept], rounded[:, kept]
        middle = (low + high) // 2
        at_middle = rounding(_decoded(middle))
        values = _distinct(values, at_middle)
        ends = np.block([[low, middle], [middle, high]])
        rounded = np.block([[at_low, at_middle], [at_middle, at_high]])
    return values


def _decoded(codes: np.ndarray) -> np.ndarray:
    """Return the float32 whose sign is the code's, and whose other bits are its size. So the order is kept."""
    sizes = abs(codes).astype(np.uint32).view(np.float32)
    # XLA takes subnormal numbers for zero in some operations and not in others.
    return np.where(sizes < np.finfo(np.float32).tiny, 0, np.copysign(sizes, codes)).astype(np.float32)


def _distinct(*parts: np.ndarray) -> np.ndarray:
    """Return the numbers in `parts`, ascending, without NaN and without those that differ only by rounding."""
    values = np.unique(np.concatenate(parts)) + 0  # adding turns −0 into 0
    values = values[~np.isnan(values)]
    return values[np.diff(values.astype(float), prepend=-np.inf) > ROUNDING * abs(values)]
