"""The quantized models that a certificate may be about, and the bits that the bound must pay for each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from qbjax.certification.measured import MOST_FREE_ROWS, root_mean_square
from qbjax.certification.regression import ArxPairs
from qbjax.deployment.running import ArxModel, FloatModel
from qbjax.quantizers import Quantizer, fixed_point, floating_point
from qbjax.records.arx import Orders

RANGES = tuple(2.0**power for power in range(-32, 32))
"""The fixed-point ranges to choose from for the output's lags, or for all coefficients if they share one."""
RANGES_WITH_UNITS = tuple(2.0**power for power in range(-64, 64))
"""The ranges for an input's coefficients and the intercept, whose size depends on the units of the columns."""

_WORTH_A_REFIT = 1.001
"""A refitted intercept is kept only if it divides the mean squared error by more than this."""
_MOST_FREE_GROWTH = 2**0.5
"""The factor by which rounding may raise the free run's RMS error.

The certificate is not on that run, so only gross harm counts.
"""


class Rounding(NamedTuple):
    """A model's coefficients before and after rounding, with the data that they were fitted on."""

    x: np.ndarray
    """The value of each term, of shape (terms, rows), with the lagged signals first."""
    y: np.ndarray
    """The outputs, of shape (rows,)."""
    fitted: np.ndarray
    """The coefficients before rounding, of shape (modes, terms). `rounded` has the same shape."""
    rounded: np.ndarray
    columns_of_inputs: list[list[int]]
    """For each input, the indices of the terms that it enters."""
    unit: float = 1.0
    """The factor that converts `y` to the output's own units."""

    def mse(self, weights: np.ndarray) -> float:
        """Return the one-step mean squared error of `weights`, taking the nearest mode at each row."""
        return float(((self.y - weights @ self.x) ** 2).min(0).mean())


@dataclass(frozen=True)
class Candidate(ABC):
    """A quantized model of given ARX orders, fitted to a record, that `certify` may choose."""

    pairs: ArxPairs
    orders: Orders

    @property
    @abstractmethod
    def model(self) -> ArxModel:
        """The model that makes the predictions, and that the bounds are on."""

    @property
    @abstractmethod
    def bits(self) -> int:
        """The width of one coefficient, in bits."""

    @abstractmethod
    def with_bits(self, bits: int) -> "Candidate":
        """Return the same fit, quantized to fixed point of this width."""

    @abstractmethod
    def rounding(self) -> Rounding:
        """Return the coefficients before and after rounding, with the data of the fit."""

    @abstractmethod
    def harms_to_the_free_run(self) -> Iterator[str]:
        """Yield each harm that rounding does to the free run, as a phrase that follows "they" (the bits)."""

    @abstractmethod
    def charges(self) -> dict[str, float]:
        """Return the bits that tell this model from any other of its orders and width, by what they pay for."""

    @abstractmethod
    def entries(self) -> dict[str, Any]:
        """Return the certificate's entries that describe the model: at least `model`, `fit` and `quantized`."""

    def errors(self, times: np.ndarray, steps: int) -> np.ndarray:
        """Return the absolute error of the forecast `steps` ahead for each of `times`, to the nearest mode."""
        return abs(self.pairs.record.y[times] - self.model.forecasts(self.pairs.signals, times, steps)).min(0)


class _RangeGroup(NamedTuple):
    """Coefficients that share one format."""

    columns: slice
    ranges: tuple[float, ...]
    """The list that the group's range is chosen from."""


@dataclass(frozen=True)
class RoundedCandidate(Candidate):
    """Linear modes in fixed or floating point, with predictions in exact arithmetic."""

    fitted: np.ndarray
    """The unquantized coefficients, of shape (modes, regressors)."""
    quantizers: list[Quantizer]
    """The format of each regressor's coefficient."""
    weights: np.ndarray
    """The quantized coefficients, of shape (modes, regressors)."""

    @property
    def model(self) -> FloatModel:
        return FloatModel(self.orders, self.weights)

    @property
    def bits(self) -> int:
        return int(self.quantizers[0].bits)

    def with_bits(self, bits: int) -> "RoundedCandidate":
        return round_fit(self.pairs, self.orders, self.fitted, bits)

    def rounding(self) -> Rounding:
        pairs = self.pairs
        columns = [self.orders.indices_of(signal) for signal in range(1, len(pairs.settings.columns))]
        y = pairs.record.y[pairs.fitted_rows]
        return Rounding(pairs.regressors(self.orders), y, self.fitted, self.weights, columns)

    def harms_to_the_free_run(self) -> Iterator[str]:
        exact = FloatModel(self.orders, self.fitted)
        signals = self.pairs.signals
        rows = self.pairs.fitted_rows
        if len(self.fitted) > 1 or not exact.is_stable:
            return
        if not self.model.is_stable:
            yield "make a stable model unstable"
        elif self.orders.nb:
            rows = rows[:MOST_FREE_ROWS]
            before, after = (
                root_mean_square(signals.y[rows] - model.free_run(signals, rows)) for model in (exact, self.model)
            )
            if after > _MOST_FREE_GROWTH * before + 1e-4 * signals.y[rows].std():
                yield f"raise the free-running RMS error from {before:.3g} to {after:.3g}"

    def charges(self) -> dict[str, float]:
        settings = self.pairs.settings
        if settings.independent:
            return {"coefficients": 0.0}
        paid = {"coefficients": float(self.fitted.size * self.bits)}
        ranges = sum(math.log2(len(group.ranges)) for group in _groups(self.pairs, self.orders))
        return paid | ({"choice of range": ranges} if settings.bits and settings.range is None else {})

    def entries(self) -> dict[str, Any]:
        pairs = self.pairs
        na, nb, _ = self.orders
        kind = self.pairs.settings.quantizer

        def entry(weights: np.ndarray) -> dict[str, Any]:
            return {"coefficients": _by_mode(weights), "mse": self.rounding().mse(weights)}

        # Two's complement multiples of `step`, or the bit patterns of a float format.
        layout: dict[str, Any] = {"kind": kind, "bits": self.bits}
        if kind == "fixed":
            steps = np.array([quantizer.unit for quantizer in self.quantizers])
            step = steps if len(_groups(pairs, self.orders)) > 1 else steps[0]
            layout |= {"range": step * 2.0 ** (self.bits - 1), "step": step}
            integers = np.rint(self.weights / steps).astype(np.int64)
        else:
            integers = self.weights.astype(kind).view(f"uint{self.bits}")
        return {
            "model": {"na": na, "nb": nb, "modes": len(self.weights), "regressors": pairs.names(self.orders)},
            "fit": entry(self.fitted),
            "quantized": entry(self.weights) | {"integers": _by_mode(integers), "format": layout},
        }


def round_fit(pairs: ArxPairs, orders: Orders, fitted: np.ndarray, bits: int | None) -> RoundedCandidate:
    """Quantize `fitted`, of shape (modes, regressors), and refit its intercept if that helps.

    The format is fixed point of `bits` bits, or the float format of the settings if `bits` is None.
    """
    must_fit = fitted
    while True:
        quantizers = _formats_holding(must_fit, pairs, orders, bits)
        refitted = _refit_intercept(pairs, orders, fitted, _quantized(fitted, quantizers))
        # A refitted intercept may need a wider range, and if the slopes share that, it rounds them anew.
        must_fit = np.vstack([must_fit, refitted])
        if _formats_holding(must_fit, pairs, orders, bits) == quantizers:
            return RoundedCandidate(pairs, orders, fitted, quantizers, _quantized(refitted, quantizers))


def _groups(pairs: ArxPairs, orders: Orders) -> list[_RangeGroup]:
    """Split the coefficients into the groups that share a fixed-point range.

    By default each signal's lags form a group, and so does the intercept, so that no column's units can crowd out
    another's coefficients.
    """
    settings = pairs.settings
    ends = list(accumulate([orders.na, *[orders.nb] * len(settings.input), int(settings.intercept)], initial=0))
    if settings.has_one_range:
        return [_RangeGroup(slice(0, ends[-1]), (settings.range,) if settings.range else RANGES)]
    range_lists = [RANGES, *[RANGES_WITH_UNITS] * (len(ends) - 2)]
    return [
        _RangeGroup(slice(*span), ranges)
        for span, ranges in zip(pairwise(ends), range_lists, strict=True)
        if span[0] < span[1]
    ]


def _formats_holding(weights: np.ndarray, pairs: ArxPairs, orders: Orders, bits: int | None) -> list[Quantizer]:
    """Return for each regressor the format with the smallest listed range that holds all its group's coefficients."""
    if bits is None:
        return [floating_point(pairs.settings.quantizer)] * weights.shape[1]
    quantizers = []
    for columns, ranges in _groups(pairs, orders):
        coefficients = weights[:, columns]
        options = (fixed_point(bits, size) for size in ranges if size >= abs(coefficients).max())
        # One bit has no positive value, so every range saturates a positive coefficient.
        holding = (quantizer for quantizer in options if bits == 1 or not quantizer.saturates(coefficients).any())
        quantizers += [next(holding, fixed_point(bits, ranges[-1]))] * coefficients.shape[1]
    return quantizers


def _quantized(weights: np.ndarray, quantizers: list[Quantizer]) -> np.ndarray:
    """Round each column of `weights`, of shape (modes, regressors), with its own quantizer."""
    columns = [np.asarray(quantizer(column)) for quantizer, column in zip(quantizers, weights.T, strict=True)]
    return np.column_stack(columns) + 0.0  # adding 0 turns −0 into 0


def _refit_intercept(pairs: ArxPairs, orders: Orders, fitted: np.ndarray, quantized: np.ndarray) -> np.ndarray:
    """Return the quantized slopes with a refitted intercept, or `fitted` unchanged if that would not help.

    The slopes' rounding errors, times the signals' means, are a bias that the intercept can cancel.
    """
    if not pairs.settings.intercept or pairs.settings.coefficients is not None:
        return fitted
    times = pairs.training_times

    def errors(weights: np.ndarray) -> np.ndarray:
        return pairs.record.y[times] - FloatModel(orders, weights).forecasts(pairs.signals, times)

    modes = abs(errors(fitted)).argmin(0)
    before = errors(quantized)
    refitted = quantized.copy()
    refitted[:, -1] += [
        residuals[modes == mode].mean() if mode in modes else 0 for mode, residuals in enumerate(before)
    ]
    return refitted if _WORTH_A_REFIT * (errors(refitted) ** 2).min(0).mean() < (before**2).min(0).mean() else fitted


def _by_mode(rows: np.ndarray) -> np.ndarray:
    """Drop the leading axis of modes if there is only one, as the certificate does."""
    return rows[0] if len(rows) == 1 else rows
