"""The candidate of `--deploy`: an integer model, chosen from the training pairs alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from qbjax.certification.candidates import Candidate, Rounding
from qbjax.certification.fidelity import is_precise_enough
from qbjax.certification.outliers import interpolate_outliers
from qbjax.certification.regression import ArxPairs
from qbjax.deployment.fitting import (
    PRODUCT_COUNTS,
    WORTHWHILE,
    ValidatedFit,
    best_fit,
    count_products,
    is_unstable_plant,
)
from qbjax.deployment.integer_model import ARITHMETIC, EXPONENTS, LARGEST_WEIGHT, IntegerModel, Term
from qbjax.deployment.polynomial import FitData, Polynomial, mean_square, term_values
from qbjax.deployment.scaling import CHOICE_BITS, FULL_SCALE, Scaling, choose_scaling
from qbjax.deployment.search import CLOSE, IntegerSearch, IntegerWeights
from qbjax.deployment.stability import is_stable
from qbjax.errors import InputError
from qbjax.records.arx import Orders, Signals, ages_of

MOST_FITTED_ROWS = 2**17

_FAITHFUL = 0.01**2
"""The `IntegerWeights.excess` that fewer bits may add to the user's coefficients: 1% of their RMS error, squared."""


class _FitOfOrders(NamedTuple):
    """The float64 fit of one choice of orders, with the data that it was fitted on."""

    orders: Orders
    data: FitData
    fit: ValidatedFit


@dataclass(frozen=True)
class DeployedCandidate(Candidate):
    """A polynomial ARX model in integer arithmetic, with coefficients of `width` bits.

    `fit` is the float64 model, `data` the scaled data that it was fitted on, and `search` finds integers near it.
    """

    scalings: tuple[Scaling, ...]
    """The offset and step of the output, then of each input."""
    data: FitData
    fit: ValidatedFit
    search: IntegerSearch
    width: int

    @cached_property
    def solution(self) -> IntegerWeights:
        """The integers and exponents that the search finds at this width."""
        return self.search.at(self.width)

    @cached_property
    def model(self) -> IntegerModel:
        integers = tuple(self.solution.integers.tolist())
        exponents = tuple(self.solution.exponents.tolist())
        return IntegerModel(self.orders, self.scalings, self.fit.model.terms, integers, exponents)

    @property
    def bits(self) -> int:
        return self.width

    def with_bits(self, bits: int) -> "DeployedCandidate":
        return replace(self, width=bits)

    def rounding(self) -> Rounding:
        terms, fitted = self.fit.model
        lags_by_input = [set(self.orders.indices_of(signal)) for signal in range(1, len(self.scalings))]
        columns = [[index for index, term in enumerate(terms) if lags.intersection(term)] for lags in lags_by_input]
        x = term_values(terms, self.data.x)
        unit = FULL_SCALE * self.scalings[0].step
        return Rounding(x, self.data.y, fitted[None], self.model.weights[None], columns, unit)

    def harms_to_the_free_run(self) -> Iterator[str]:
        if self.data.runs_freely and self.solution.excess > 1:
            yield f"multiply the error of the free run by about {(1 + self.solution.excess) ** 0.5:.3g}"

    def charges(self) -> dict[str, float]:
        terms = len(self.fit.model.terms)
        offered = count_products(len(self.data.x), self.pairs.settings.degree)
        paid = {
            "coefficients": float(terms * self.width),
            "exponents": terms * math.log2(len(EXPONENTS)),
            "offsets and steps": len(self.scalings) * CHOICE_BITS,
        }
        # The choice is of how many products to add, and then of which.
        ways = len(PRODUCT_COUNTS) * math.comb(offered, terms - len(self.data.linear_terms))
        return paid | ({"choice of products": math.log2(ways)} if offered else {})

    def entries(self) -> dict[str, Any]:
        pairs = self.pairs
        model = self.model
        na, nb, _ = self.orders
        names = pairs.names(self.orders)
        output, *inputs = (scaling._asdict() for scaling in self.scalings)
        rounding = self.rounding()
        fit_mse = rounding.mse(rounding.fitted) * rounding.unit**2
        method = "given" if pairs.settings.coefficients else "free run" if self.fit.is_refined else "one step"
        return {
            "model": {
                "na": na,
                "nb": nb,
                "modes": 1,
                "regressors": [_name(term, names) for term in model.terms],
                "terms": model.terms,
            },
            "fit": {"coefficients": self.fit.model.weights, "mse": fit_mse, "method": method},
            "quantized": {
                "coefficients": model.weights,
                "in_units": model.in_units,
                "mse": mean_square(self.errors(pairs.fitted_rows, 1)),
                "integers": model.integers,
                "exponents": model.exponents,
                "format": {"kind": "scaled", "bits": self.width},
            },
            "signals": {"output": output, "inputs": inputs},
            "arithmetic": ARITHMETIC,
        }


def fit_deployed(pairs: ArxPairs) -> DeployedCandidate:
    """Scale the signals, fit a model of each listed order, and return the chosen one in integers.

    It has the lowest orders that no others clearly beat, and the fewest listed bits that keep its errors.
    """
    settings = pairs.settings
    training_signals = interpolate_outliers(
        pairs.training_outliers, pairs.signals.before(pairs.rows[pairs.training - 1] + 1)
    )
    scalings = tuple(map(choose_scaling, training_signals))
    times = _most_varied_window(training_signals, pairs.fitted_rows)
    rows = slice(times[0] - pairs.start, times[-1] + 1)
    y, *inputs = (
        scaling.integers(values[rows]) / FULL_SCALE for scaling, values in zip(scalings, training_signals, strict=True)
    )
    scaled = Signals(y, np.array(inputs))
    times = times - rows.start

    def fit_orders(orders: Orders) -> _FitOfOrders:
        data = FitData(orders.regressors(scaled, times), y[times], orders.na, ages_of(times))
        if settings.coefficients:
            data = data._replace(runs_freely=is_stable(np.array(settings.coefficients[: orders.na])))
            return _FitOfOrders(orders, data, _rescale_coefficients(settings.coefficients, orders, data, scalings))
        data = data._replace(runs_freely=settings.force_stable or not is_unstable_plant(data))
        return _FitOfOrders(orders, data, best_fit(data, settings.degree, at_any_cost=settings.force_stable))

    fits = [fit_orders(pairs.orders(*lags)) for lags in sorted(product(settings.na, settings.nb), key=sum)]
    # Free runs can be compared only if every order has one.
    by_free_run = all(entry.data.runs_freely for entry in fits)
    errors = [entry.fit.unseen_error if by_free_run else entry.fit.unseen_one_step_error for entry in fits]
    orders, data, fit = next(
        entry for entry, error in zip(fits, errors, strict=True) if error <= WORTHWHILE * min(errors)
    )
    # Try the widest first and stop at the first failure, since a search with too few bits takes much longer.
    chosen = DeployedCandidate(pairs, orders, scalings, data, fit, IntegerSearch(data, fit.model), max(settings.bits))
    allowed_excess = chosen.solution.excess + (_FAITHFUL if settings.coefficients else CLOSE)
    for bits in reversed(settings.bits):
        narrower = chosen.with_bits(bits)
        if narrower.solution.excess > allowed_excess or not is_precise_enough(narrower):
            break
        chosen = narrower
    return chosen


def _most_varied_window(signals: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Return `rows`; or, if they are too many to fit on, the window of them in which the signals vary most.

    A window is scored by the product of the signals' standard deviations in it.
    """
    length = min(len(rows), MOST_FITTED_ROWS)
    firsts = np.linspace(0, len(rows) - length, 1 + 4 * len(rows) // length).astype(int)
    spreads = [[values[rows[first : first + length]].std() for values in signals] for first in firsts]
    first = firsts[np.log(np.maximum(spreads, 1e-300)).sum(1).argmax()]
    return rows[first : first + length]


def _rescale_coefficients(
    coefficients: Sequence[float], orders: Orders, data: FitData, scalings: tuple[Scaling, ...]
) -> ValidatedFit:
    """Convert the user's coefficients into a `ValidatedFit` that applies to the centred and scaled signals."""
    output = scalings[0]
    slopes, intercept = np.split(np.array(coefficients), [len(data.x)])
    offsets, steps = np.array([scalings[signal] for signal, _ in orders.lags(len(scalings) - 1)]).T
    constant = (slopes @ offsets + intercept.sum() - output.offset) / (FULL_SCALE * output.step)
    weights = np.append(slopes * steps / output.step, constant)
    if abs(weights).max() > LARGEST_WEIGHT:
        raise InputError(
            "your coefficients would drive the output far beyond its range in the record; check their units"
        )
    return ValidatedFit(
        Polynomial(data.linear_terms, weights), is_refined=False, unseen_error=0.0, unseen_one_step_error=0.0
    )


def _name(term: Term, names: list[str]) -> str:
    """Return a term's name in the certificate, such as `y[t-1] * u[t-2]`, or `1` for the constant."""
    return " * ".join(names[index] for index in term) or "1"
