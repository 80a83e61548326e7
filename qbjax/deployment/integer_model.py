"""The model that runs on the device, bit for bit. docs/deployment.md states its arithmetic."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.running import Orders, Runnable, Series
from qbjax.deployment.signals import ONE, SIGNAL_BITS, Signal
from qbjax.deployment.stability import is_stable
from qbjax.errors import InputError, integer, number

GUARD_BITS = 8
"""The accumulator counts in steps of the output over 2⁸."""
EXPONENTS = range(-50, 14)
LARGEST_WEIGHT = 2**15
MOST_DELAY = 1024

ARITHMETIC = {
    "signal_bits": SIGNAL_BITS,
    "accumulator_bits": 64,
    "guard_bits": GUARD_BITS,
    "rounding": "products round down; their sum rounds to the nearest, and halves up",
    "saturation": ONE - 1,
}

Term = tuple[int, ...]
"""The regressors that it multiplies together. With none, it is the constant."""


@dataclass(frozen=True)
class IntegerModel(Runnable):
    """Σ integer · 2^exponent · term, on signals that are shares of their full scale."""

    output: Signal
    inputs: tuple[Signal, ...]
    terms: tuple[Term, ...]
    integers: tuple[int, ...]
    exponents: tuple[int, ...]

    def __post_init__(self) -> None:
        factors = [factor for factor, _ in self.products]
        largest_sum = sum((abs(factor) * ONE >> shift) + 1 for factor, shift in self.products) + 2**GUARD_BITS
        if max(map(abs, factors)) >= 2**31 or largest_sum >= 2**63:
            raise InputError("the coefficients are so large that the accumulator could overflow")

    @classmethod
    def of_document(cls, document: dict[str, Any]) -> Self:
        """Checks all that goes into C, since a certificate is a text file."""
        model, signals, quantized = (document[key] for key in ("model", "signals", "quantized"))
        if document["arithmetic"] != ARITHMETIC:
            raise InputError("its arithmetic is not the one that this qbjax simulates")
        na, nb = (integer(name, model[name], least=0, most=64) for name in ("na", "nb"))
        output, *inputs = (
            Signal(number("an offset", own["offset"]), number("a step", own["step"], above=0))
            for own in (signals["output"], *signals["inputs"])
        )
        last = na + nb * len(inputs) - 1
        return cls(
            Orders(na, nb, integer("delay", document["settings"]["delay"], least=0, most=MOST_DELAY)),
            output,
            tuple(inputs),
            tuple(tuple(integer("a regressor", i, least=0, most=last) for i in term) for term in model["terms"]),
            tuple(integer("a coefficient", own, least=-(2**31), most=2**31) for own in quantized["integers"]),
            tuple(
                integer("an exponent", own, least=EXPONENTS[0], most=EXPONENTS[-1]) for own in quantized["exponents"]
            ),
        )

    @property
    def weights(self) -> Array:
        return np.ldexp(np.array(self.integers, float), self.exponents)

    @property
    def in_units(self) -> list[float]:
        """The weights for signals in the record's own units, each less its offset."""
        lags = [self.output] * self.orders.na + [own for own in self.inputs for _ in range(self.orders.nb)]
        scales = [math.prod(ONE * lags[index].step for index in term) for term in self.terms]
        return list(self.weights * ONE * self.output.step / scales)

    @property
    def feedbacks(self) -> Array:
        return self.weights[None, : self.orders.na]

    @property
    def is_stable(self) -> bool:
        """Exactly, since the coefficients are. With products, this is stability near the offsets."""
        return is_stable(self.feedbacks[0])

    @property
    def products(self) -> list[tuple[int, int]]:
        """For each term: what multiplies it, and how far down that product is shifted into the accumulator."""
        shifts = [-exponent - GUARD_BITS for _, exponent in zip(self.terms, self.exponents, strict=True)]
        return [(own << max(-shift, 0), max(shift, 0)) for own, shift in zip(self.integers, shifts, strict=True)]

    def coded(self, series: Series) -> Series:
        inputs = [signal.integers(u) for signal, u in zip(self.inputs, series.inputs, strict=True)]
        return Series(self.output.integers(series.y), np.array(inputs, np.int64).reshape(series.inputs.shape))

    def decoded(self, values: Array) -> Array:
        return self.output.values(values)

    def predict(self, x: Array) -> Array:
        total = np.zeros((1, x.shape[1]), np.int64) + _sum(list(zip(self.terms, self.products, strict=True)), x)
        return np.clip(_rounded(total), 1 - ONE, ONE - 1)

    def run(self, x: Array) -> Array:
        na, parts = self.orders.na, list(zip(self.terms, self.products, strict=True))
        fed = [part for part in parts if min(part[0], default=na) < na]
        driven = np.zeros(x.shape[1], np.int64) + _sum([part for part in parts if part not in fed], x)
        lags, outputs = x[:na, 0].tolist(), []
        for total, inputs in zip(driven.tolist(), map(np.ndarray.tolist, x[na:].T), strict=True):
            outputs.append(max(1 - ONE, min(_rounded(total + _sum(fed, lags + inputs)), ONE - 1)))
            lags = [outputs[-1], *lags][:na]
        return np.array(outputs, np.int64)


def _sum(parts: list[tuple[Term, tuple[int, int]]], x: Array) -> Array:
    """On Python's integers or NumPy's."""
    total = 0
    for term, (factor, shift) in parts:
        value = x[term[0]] if term else ONE
        for index in term[1:]:
            value = value * x[index] >> SIGNAL_BITS - 1
        total = total + (factor * value >> shift)
    return total


def _rounded(total: Array) -> Array:
    return total + 2 ** (GUARD_BITS - 1) >> GUARD_BITS
