"""The quantized models that a certificate may be about, and what each must pay."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.certification.measured import MOST_FREE_ROWS, rms_of
from qbjax.certification.regression import Pairs
from qbjax.deployment.running import FloatModel, Orders, Runnable
from qbjax.quantizers import Quantizer, fixed_point, floating_point

RANGES = tuple(2.0**power for power in range(-32, 32))
RANGES_WITH_UNITS = tuple(2.0**power for power in range(-64, 64))
"""For an input's coefficients and the intercept, whose size depends on the units of the columns."""

_WORTH_A_REFIT = 1.001
_MOST_FREE_GROWTH = 2**0.5
"""Of the free run's RMS error. The certificate is not on that run, so only gross harm counts."""


class Rounding(NamedTuple):
    """A fit and its rounded form, on the rows of the fit."""

    x: Array
    """(terms, rows), the lags first."""
    y: Array
    fitted: Array
    """(modes, terms)."""
    rounded: Array
    columns_of_inputs: list[list[int]]
    """For each input, the terms that it enters."""
    unit: float = 1.0
    """What 1 in `y` is, in the output's own units."""

    def mse(self, weights: Array) -> float:
        """To the nearest mode."""
        return float(((self.y - weights @ self.x) ** 2).min(0).mean())


@dataclass(frozen=True)
class Candidate(ABC):
    pairs: Pairs
    orders: Orders

    @property
    @abstractmethod
    def model(self) -> Runnable:
        """What runs, and what the bounds are on."""

    @property
    @abstractmethod
    def bits(self) -> int:
        """Of one coefficient."""

    @abstractmethod
    def with_bits(self, bits: int) -> "Candidate":
        """The same fit, in fixed point of this width."""

    @abstractmethod
    def rounding(self) -> Rounding:
        """The model before and after its coefficients were rounded."""

    @abstractmethod
    def harms_to_the_free_run(self) -> Iterator[str]:
        """What these bits have done to it, each as a phrase that follows "they"."""

    @abstractmethod
    def charges(self) -> dict[str, float]:
        """The bits that tell this model from any other of its orders and width."""

    @abstractmethod
    def entries(self) -> dict[str, Any]:
        """Of the certificate: at least `model`, `fit` and `quantized`."""

    def errors(self, times: Array, steps: int) -> Array:
        """To the nearest mode."""
        return abs(self.pairs.record.y[times] - self.model.forecasts(self.pairs.series, times, steps)).min(0)


class _Group(NamedTuple):
    """Coefficients that share one format."""

    columns: slice
    ranges: tuple[float, ...]
    """The list that its range is chosen from."""


@dataclass(frozen=True)
class Rounded(Candidate):
    """Linear modes in fixed or floating point, with predictions in exact arithmetic."""

    fitted: Array
    """(modes, d), unquantized."""
    quantizers: list[Quantizer]
    """One for each regressor."""
    weights: Array

    @property
    def model(self) -> FloatModel:
        return FloatModel(self.orders, self.weights)

    @property
    def bits(self) -> int:
        return int(self.quantizers[0].bits)

    def with_bits(self, bits: int) -> "Rounded":
        return rounded(self.pairs, self.orders, self.fitted, bits)

    def rounding(self) -> Rounding:
        pairs, (na, nb, _) = self.pairs, self.orders
        columns = [list(range(na + nb * place, na + nb * (place + 1))) for place in range(len(pairs.settings.input))]
        return Rounding(pairs.regressors(na, nb), pairs.record.y[pairs.fitted_rows], self.fitted, self.weights, columns)

    def harms_to_the_free_run(self) -> Iterator[str]:
        exact, series, rows = FloatModel(self.orders, self.fitted), self.pairs.series, self.pairs.fitted_rows
        if len(self.fitted) > 1 or not exact.is_stable:
            return
        if not self.model.is_stable:
            yield "make a stable model unstable"
        elif self.orders.nb:
            rows = rows[:MOST_FREE_ROWS]
            before, after = (rms_of(series.y[rows] - model.free_run(series, rows)) for model in (exact, self.model))
            if after > _MOST_FREE_GROWTH * before + 1e-4 * series.y[rows].std():
                yield f"raise the free-running RMS error from {before:.3g} to {after:.3g}"

    def charges(self) -> dict[str, float]:
        settings = self.pairs.settings
        if settings.independent:
            return {"coefficients": 0.0}
        paid = {"coefficients": float(self.fitted.size * self.bits)}
        ranges = sum(math.log2(len(group.ranges)) for group in _groups(self.pairs, self.orders))
        return paid | ({"choice of range": ranges} if settings.bits and settings.range is None else {})

    def entries(self) -> dict[str, Any]:
        pairs, (na, nb, _), kind = self.pairs, self.orders, self.pairs.settings.quantizer

        def described(weights: Array) -> dict[str, Any]:
            return {"coefficients": _by_mode(weights), "mse": self.rounding().mse(weights)}

        # Two's complement multiples of `step`, or the bit patterns of a float format.
        layout: dict[str, Any] = {"kind": kind, "bits": self.bits}
        if kind == "fixed":
            steps = np.array([quantizer.unit for quantizer in self.quantizers])
            step = steps if _groups(pairs, self.orders)[1:] else steps[0]
            layout |= {"range": step * 2.0 ** (self.bits - 1), "step": step}
            integers = np.rint(self.weights / steps).astype(np.int64)
        else:
            integers = self.weights.astype(kind).view(f"uint{self.bits}")
        return {
            "model": {"na": na, "nb": nb, "modes": len(self.weights), "regressors": pairs.names(na, nb)},
            "fit": described(self.fitted),
            "quantized": described(self.weights) | {"integers": _by_mode(integers), "format": layout},
        }


def rounded(pairs: Pairs, orders: Orders, fitted: Array, bits: int | None) -> Rounded:
    """In fixed point of so many bits, or with None in the float format of the settings."""
    held = fitted
    while True:
        quantizers = _formats_holding(held, pairs, orders, bits)
        wanted = _with_its_intercept(pairs, orders, fitted, _quantized(fitted, quantizers))
        # A refitted intercept may need a wider range, and if the slopes share that, it rounds them anew.
        if _formats_holding(held := np.vstack([held, wanted]), pairs, orders, bits) == quantizers:
            return Rounded(pairs, orders, fitted, quantizers, _quantized(wanted, quantizers))


def _groups(pairs: Pairs, orders: Orders) -> list[_Group]:
    """The lags of one column share a range, so no column's units can crowd out another's coefficients."""
    settings = pairs.settings
    ends = list(accumulate([orders.na, *[orders.nb] * len(settings.input), int(settings.intercept)], initial=0))
    if settings.has_one_range:
        return [_Group(slice(0, ends[-1]), (settings.range,) if settings.range else RANGES)]
    lists = [RANGES, *[RANGES_WITH_UNITS] * (len(ends) - 2)]
    return [_Group(slice(*span), own) for span, own in zip(pairwise(ends), lists, strict=True) if span[0] < span[1]]


def _formats_holding(weights: Array, pairs: Pairs, orders: Orders, bits: int | None) -> list[Quantizer]:
    """For each regressor, the format with the smallest listed range that holds all the coefficients of its group."""
    if bits is None:
        return [floating_point(pairs.settings.quantizer)] * weights.shape[1]
    quantizers = []
    for columns, ranges in _groups(pairs, orders):
        own = weights[:, columns]
        options = (fixed_point(bits, size) for size in ranges if size >= abs(own).max())
        # One bit has no positive value, so every range saturates a positive coefficient.
        holding = (quantizer for quantizer in options if bits == 1 or not quantizer.saturates(own).any())
        quantizers += [next(holding, fixed_point(bits, ranges[-1]))] * own.shape[1]
    return quantizers


def _quantized(weights: Array, quantizers: list[Quantizer]) -> Array:
    columns = [quantizer(column) for quantizer, column in zip(quantizers, weights.T, strict=True)]
    return np.column_stack(columns) + 0.0  # no −0


def _with_its_intercept(pairs: Pairs, orders: Orders, fitted: Array, quantized: Array) -> Array:
    """Refitted after the slopes are rounded, if that matters: their error times the signals' means is a bias."""
    if not pairs.settings.intercept or pairs.settings.coefficients is not None:
        return fitted
    times = pairs.training_times

    def errors(weights: Array) -> Array:
        return pairs.record.y[times] - FloatModel(orders, weights).forecasts(pairs.series, times)

    modes, before, refitted = abs(errors(fitted)).argmin(0), errors(quantized), quantized.copy()
    refitted[:, -1] += [own[modes == mode].mean() if mode in modes else 0 for mode, own in enumerate(before)]
    return refitted if _WORTH_A_REFIT * (errors(refitted) ** 2).min(0).mean() < (before**2).min(0).mean() else fitted


def _by_mode(rows: Array) -> Array:
    return rows[0] if len(rows) == 1 else rows
