"""The model that runs on the device, bit for bit. `qbjax.export` states its arithmetic."""

import math
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from qbjax.deployment.running import ArxModel
from qbjax.deployment.scaling import FULL_SCALE, SIGNAL_BITS, Scaling
from qbjax.deployment.stability import is_stable
from qbjax.errors import InputError, integer, number
from qbjax.records.arx import Orders, Signals

GUARD_BITS = 8
"""The accumulator's extra fractional bits: its unit is the output's step over 2⁸."""
EXPONENTS = range(-50, 14)
"""The powers of two that a coefficient's integer may be scaled by."""
LARGEST_WEIGHT = 2**15
MOST_DELAY = 1024

ARITHMETIC = {
    "signal_bits": SIGNAL_BITS,
    "accumulator_bits": 64,
    "guard_bits": GUARD_BITS,
    "rounding": "products round down; their sum rounds to the nearest, and halves up",
    "saturation": FULL_SCALE - 1,
}
"""The description of the arithmetic that a certificate holds, and must match to be loaded as a model."""

Term = tuple[int, ...]
"""The indices of the regressors that a term multiplies together. The empty tuple is the constant."""

_Integers = TypeVar("_Integers", int, np.ndarray)


@dataclass(frozen=True)
class IntegerModel(ArxModel):
    """A model that predicts Σ integer · 2^exponent · term, exactly as its exported C does.

    The signals in that formula are shares of their full scale. `scalings` gives the offset and step of the output
    and then of each input. `integers` and `exponents` have an entry for each of the `terms`.
    """

    scalings: tuple[Scaling, ...]
    terms: tuple[Term, ...]
    integers: tuple[int, ...]
    exponents: tuple[int, ...]

    def __post_init__(self) -> None:
        factors = [factor for factor, _ in self.products]
        largest_sum = sum((abs(factor) * FULL_SCALE >> shift) + 1 for factor, shift in self.products) + 2**GUARD_BITS
        if max(map(abs, factors)) >= 2**31 or largest_sum >= 2**63:
            raise InputError("the coefficients are so large that the accumulator could overflow")

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Rebuild the model from a certificate's document, checking all that goes into C, since anyone can edit it."""
        model, signals, quantized = (document[key] for key in ("model", "signals", "quantized"))
        if document["arithmetic"] != ARITHMETIC:
            raise InputError("its arithmetic is not the one that this qbjax simulates")
        na, nb = (integer(name, model[name], least=0, most=64) for name in ("na", "nb"))
        scalings = tuple(
            Scaling(number("an offset", signal["offset"]), number("a step", signal["step"], above=0))
            for signal in (signals["output"], *signals["inputs"])
        )
        last = na + nb * (len(scalings) - 1) - 1
        return cls(
            Orders(na, nb, integer("delay", document["settings"]["delay"], least=0, most=MOST_DELAY)),
            scalings,
            tuple(tuple(integer("a regressor", i, least=0, most=last) for i in term) for term in model["terms"]),
            tuple(integer("a coefficient", value, least=-(2**31), most=2**31) for value in quantized["integers"]),
            tuple(
                integer("an exponent", value, least=EXPONENTS[0], most=EXPONENTS[-1])
                for value in quantized["exponents"]
            ),
        )

    @property
    def input_count(self) -> int:
        return len(self.scalings) - 1

    @property
    def weights(self) -> np.ndarray:
        """The coefficient of each term, integer · 2^exponent, in float64."""
        return np.ldexp(np.array(self.integers, float), self.exponents)

    @property
    def in_units(self) -> list[float]:
        """The weights for signals in the record's own units, each less its offset."""
        steps = [self.scalings[signal].step for signal, _ in self.orders.lags(self.input_count)]
        scales = [math.prod(FULL_SCALE * steps[index] for index in term) for term in self.terms]
        return list(self.weights * FULL_SCALE * self.scalings[0].step / scales)

    @property
    def feedbacks(self) -> np.ndarray:
        return self.weights[None, : self.orders.na]

    @property
    def is_stable(self) -> bool:
        """Whether the linear terms are stable, tested exactly, since the coefficients are exact.

        With products, this is stability near the offsets.
        """
        return is_stable(self.feedbacks[0])

    @property
    def products(self) -> list[tuple[int, int]]:
        """For each term, the integer that multiplies it and the right shift from there to the accumulator."""
        shifts = [-exponent - GUARD_BITS for _, exponent in zip(self.terms, self.exponents, strict=True)]
        return [
            (mantissa << max(-shift, 0), max(shift, 0)) for mantissa, shift in zip(self.integers, shifts, strict=True)
        ]

    def encode(self, signals: Signals) -> Signals:
        y, *inputs = (
            scaling.integers(values) for scaling, values in zip(self.scalings, signals.as_list(), strict=True)
        )
        return Signals(y, np.array(inputs, np.int64).reshape(signals.inputs.shape))

    def decode(self, values: np.ndarray) -> np.ndarray:
        return self.scalings[0].values(values)

    def predict(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros((1, x.shape[1]), np.int64) + _sum(list(zip(self.terms, self.products, strict=True)), x)
        return np.clip(_rounded(total), 1 - FULL_SCALE, FULL_SCALE - 1)

    def run(self, x: np.ndarray) -> np.ndarray:
        na = self.orders.na
        parts = list(zip(self.terms, self.products, strict=True))
        feedback_parts = [part for part in parts if min(part[0], default=na) < na]
        # Terms with no lag of the output are summed for all times at once. Only the others need the loop.
        driven = np.zeros(x.shape[1], np.int64) + _sum([part for part in parts if part not in feedback_parts], x)
        lags = x[:na, 0].tolist()
        outputs = []
        for total, inputs in zip(driven.tolist(), map(np.ndarray.tolist, x[na:].T), strict=True):
            output = _rounded(total + _sum(feedback_parts, lags + inputs))
            outputs.append(max(1 - FULL_SCALE, min(output, FULL_SCALE - 1)))
            lags = [outputs[-1], *lags][:na]
        return np.array(outputs, np.int64)


def _sum(parts: list[tuple[Term, tuple[int, int]]], x: list[int] | np.ndarray) -> int | np.ndarray:
    """Return the accumulator's sum over `parts`, each a term with its factor and shift.

    The regressors `x` may be a list of Python integers, or an int64 array of shape (regressors, points).
    """
    total: int | np.ndarray = 0
    for term, (factor, shift) in parts:
        value = x[term[0]] if term else FULL_SCALE
        for index in term[1:]:
            value = (value * x[index]) >> (SIGNAL_BITS - 1)
        total = total + (factor * value >> shift)
    return total


def _rounded(total: _Integers) -> _Integers:
    """Drop the accumulator's guard bits, rounding to the nearest, and halves up."""
    return (total + 2 ** (GUARD_BITS - 1)) >> GUARD_BITS
