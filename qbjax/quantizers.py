"""The fixed-point and floating-point formats of real hardware, and rounding to them.

Rounding scales by powers of two and never casts, since a compiler may drop a cast to a narrow type and back.

**Your own quantizer** is a function `(values, …)` in `jax.numpy`, which a study calls on each array of float
parameters. Its table gives `bits`, from 1 to 20 and not necessarily whole, and its further arguments. It is passed
`bits` if it names that parameter. A class with `__call__` works too, and may hold `bits` as an attribute.

Every bound rests on K, so a study lists the values that the quantizer gives, in float32, before any trial. It refuses
one that gives a parameter over 2^bits values, or that draws from a global generator. So a scale from the array's own
maximum is refused: fix it in the table, or make it a parameter of the model, which K pays for. A trial fails if the
quantizer gives NaN or a value that is not on the list. A parameter *saturates* if it lies outside the listed values,
`event = "uniform"` enumerates them, and `norm_bound` needs 0 among them.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from qbjax.arrays import Array, namespace
from qbjax.errors import InputError, choice, integer, number

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

__all__ = ["FLOAT_FORMATS", "Quantizer", "fixed_point", "floating_point"]

FLOAT_FORMATS = (
    "float32",
    "float16",
    "bfloat16",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
)
"""The names that `floating_point` accepts."""

_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -151, 127
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1))


@dataclass(frozen=True)
class Quantizer:
    """A number format. Call it on an array to round to that format. Build one with `fixed_point` or `floating_point`.

    Fixed and floating point share one description, all in floats, so that one compiled program serves every format.
    With a format for each parameter, the first four attributes are vectors, which meet the last axis of an array.

    Attributes:
        bits: the width of the format, which is what a bound pays for each parameter.
        unit: a value of the format is `unit` times a number that the following fields describe.
        lowest, highest: the range of that number.
        fraction_digits: the most binary digits that it has after its first.
        finest_exponent: it has no digit below 2^`finest_exponent`.
    """

    bits: Any
    unit: Any
    lowest: Any
    highest: Any
    fraction_digits: float
    finest_exponent: float
    _highest_in_float32: Any = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # float32 may round the limit up, as it does 2³¹ − 1, and a saturated value would then lie outside the format.
        nearest = np.asarray(self.highest, np.float32)
        below = np.where(nearest.astype(float) <= self.highest, nearest, np.nextafter(nearest, np.float32(0)))
        object.__setattr__(self, "_highest_in_float32", below.astype(float) if below.ndim else float(below))

    def __call__(self, values: Float[Array, "*shape"], *, toward_zero: bool = False) -> Float[Array, "*shape"]:
        """Round each of `values` to the format, saturating at both ends of its range.

        It rounds to the nearest value, with ties to even, unless `toward_zero` is set. The result holds ordinary
        floats, in the shape of `values`.
        """
        xp = namespace(values, self.unit)
        scaled = xp.asarray(values) / self.unit
        highest = self._highest_in_float32 if scaled.dtype == np.float32 else self.highest
        mantissa, exponent = xp.frexp(xp.clip(scaled, self.lowest, highest))
        mantissa, exponent = 2 * mantissa, exponent - 1

        def power_of_two(exponent: Array) -> Array:
            index = xp.clip(exponent, _LOWEST_EXPONENT, _HIGHEST_EXPONENT) - _LOWEST_EXPONENT
            return xp.asarray(_POWERS_OF_TWO.astype(scaled.dtype))[index.astype(np.int32)]

        # The mantissa is below 2 in size, so with −2 digits kept it already rounds to zero.
        kept_digits = xp.clip(exponent - self.finest_exponent, -2, self.fraction_digits)
        digits = (xp.trunc if toward_zero else xp.round)(mantissa * power_of_two(kept_digits))
        return digits * power_of_two(-kept_digits) * power_of_two(exponent) * self.unit

    def saturates(self, values: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        """Return a boolean array that is true where `values` lie outside the format's range."""
        return (values < self.lowest * self.unit) | (values > self.highest * self.unit)

    def select(self, places: Array | int) -> Self:
        """Return the format of the parameter with this number, or the formats of an array of such numbers.

        >>> fixed_point(bits=[4, 2], range=1).select(1).grid().tolist()
        [-1.0, -0.5, 0.0, 0.5]
        """
        selected = copy.copy(self)  # the constructor cannot take traced numbers
        vars(selected).update({name: value[places] for name, value in vars(self).items() if np.ndim(value)})
        return selected

    def grid(self) -> Float[np.ndarray, "values"]:
        """Return every value of the format, as an ascending vector. There are up to 2^bits, so mind the memory."""
        if np.ndim(self.bits):
            raise InputError("each parameter has a format of its own; ask for that of number i, by select(i).grid()")
        top = math.frexp(max(self.highest, -self.lowest))[1]
        first_binade_end = min(top, int(self.finest_exponent + self.fraction_digits) + 1)
        binades = [np.arange(0.0, 2.0**first_binade_end, 2.0**self.finest_exponent)]
        for exponent in range(first_binade_end, top):
            binades.append(2.0**exponent * np.arange(1.0, 2.0, 2.0**-self.fraction_digits))
        magnitudes = np.concatenate(binades)
        values = np.concatenate([-magnitudes[:0:-1], magnitudes])
        return values[(values >= self.lowest) & (values <= self.highest)] * self.unit


def fixed_point(bits: int | Sequence[int], range: float | Sequence[float]) -> Quantizer:
    """Return the two's-complement format whose values are k · range / 2^(bits−1), for −2^(bits−1) ≤ k < 2^(bits−1).

    Either argument may be a list, with an entry for each float parameter of a model, and K is then the sum of the bits.
    The parameters are in the order of `jax.tree.leaves`, which sorts a dict's keys, with each array row by row. A
    linear model has a weight for each regressor and then its intercept, for one mode or output after another.

    Args:
        bits: the width, from 1 to 32.
        range: the values run from −range to one step below +range.

    >>> fixed_point(bits=3, range=2)([0.25, 0.75, 9.0]).tolist()
    [0.0, 1.0, 1.5]
    >>> fixed_point(bits=[2, 4], range=1)([0.3, 0.3]).tolist()
    [0.5, 0.25]
    """
    widths = _one_or_each("bits", bits, partial(integer, least=1, most=32))
    ranges = _one_or_each("range", range, partial(number, least=1e-25, most=1e25))
    if np.ndim(ranges):
        if np.ndim(widths) and len(widths) != len(ranges):
            raise InputError(
                f"bits has length {len(widths)} and range {len(ranges)}; give one entry for each parameter"
            )
        widths = widths + np.zeros_like(ranges)
    half = 2.0 ** (widths - 1)
    return Quantizer(widths, ranges / half, -half, half - 1, fraction_digits=32.0, finest_exponent=0.0)


def _one_or_each(name: str, value: Any, checked: Callable[[str, Any], float]) -> Any:
    """Return a checked number as a float, or a list of them as a vector."""
    value = value.tolist() if getattr(value, "ndim", 0) else value
    if isinstance(value, list | tuple) and value:
        return np.array([checked(f"{name}[{place}]", item) for place, item in enumerate(value)], float)
    return float(checked(name, value))


def format_name(value: Any) -> Any:
    """Return the name of a NumPy or JAX type, such as `np.float16` or `jnp.bfloat16`, and anything else as it is."""
    has_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    is_type = isinstance(value, type) and (issubclass(value, np.generic) or has_dtype)
    with suppress(TypeError):  # an abstract type, such as np.floating
        return np.dtype(value).name if is_type or isinstance(value, np.dtype) else value
    return value


def floating_point(name: Any = "float32") -> Quantizer:
    """Return a floating-point format as ml_dtypes defines it, except that it saturates and never overflows.

    Args:
        name: one of `FLOAT_FORMATS`, or its NumPy or JAX type.

    >>> floating_point("float8_e4m3fn")([0.3, 1e6]).tolist()
    [0.3125, 448.0]
    """
    import ml_dtypes

    info = ml_dtypes.finfo(np.dtype(choice("the float format", format_name(name), FLOAT_FORMATS)))
    largest, finest = float(info.max), float(info.minexp - info.nmant)
    return Quantizer(float(info.bits), 1.0, -largest, largest, float(info.nmant), finest)
