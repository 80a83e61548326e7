"""The candidate of `--deploy`: an integer model, chosen from the training pairs alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.certification.candidates import Candidate, Rounding
from qbjax.certification.fidelity import is_precise_enough
from qbjax.certification.outliers import mended
from qbjax.certification.regression import Pairs
from qbjax.deployment.fitting import PRODUCT_COUNTS, WORTHWHILE, Fit, best_fit, count_products, is_unstable_plant
from qbjax.deployment.integer_model import ARITHMETIC, EXPONENTS, LARGEST_WEIGHT, IntegerModel, Term
from qbjax.deployment.running import Orders, Series, ages_of
from qbjax.deployment.search import CLOSE, Found, Search
from qbjax.deployment.signals import CHOICE_BITS, ONE, Signal, signal_for
from qbjax.deployment.stability import is_stable
from qbjax.deployment.stretch import Polynomial, Stretch, mean_square, values_of
from qbjax.errors import InputError

MOST_FITTED_ROWS = 2**17

_FAITHFUL = 0.01**2
"""The `Found.excess` that fewer bits may add if the coefficients are the user's: 1% of their RMS error, squared."""


class _Fitted(NamedTuple):
    """The float64 fit of one choice of orders, with the data that it was fitted on."""

    orders: Orders
    stretch: Stretch
    fit: Fit


@dataclass(frozen=True)
class Deployed(Candidate):
    """A polynomial ARX model in integer arithmetic, with coefficients of `width` bits.

    `fit` is the float64 model, `stretch` the scaled data that it was fitted on, and `search` finds integers near it.
    """

    signals: tuple[Signal, ...]
    """The offset and step of the output, then of each input."""
    stretch: Stretch
    fit: Fit
    search: Search
    width: int

    @cached_property
    def found(self) -> Found:
        """The integers and exponents that the search finds at this width."""
        return self.search.at(self.width)

    @cached_property
    def model(self) -> IntegerModel:
        integers, exponents = (tuple(values.tolist()) for values in self.found[:2])
        return IntegerModel(self.orders, self.signals[0], self.signals[1:], self.fit.model.terms, integers, exponents)

    @property
    def bits(self) -> int:
        return self.width

    def with_bits(self, bits: int) -> "Deployed":
        return replace(self, width=bits)

    def rounding(self) -> Rounding:
        (na, nb, _), (terms, fitted), stretch = self.orders, self.fit.model, self.stretch
        lags = [set(range(na + nb * index, na + nb * (index + 1))) for index in range(len(self.signals) - 1)]
        columns = [[index for index, term in enumerate(terms) if input_lags.intersection(term)] for input_lags in lags]
        unit = ONE * self.signals[0].step
        return Rounding(values_of(terms, stretch.x), stretch.y, fitted[None], self.model.weights[None], columns, unit)

    def harms_to_the_free_run(self) -> Iterator[str]:
        if self.stretch.runs_freely and self.found.excess > 1:
            yield f"multiply the error of the free run by about {(1 + self.found.excess) ** 0.5:.3g}"

    def charges(self) -> dict[str, float]:
        terms, offered = len(self.fit.model.terms), count_products(len(self.stretch.x), self.pairs.settings.degree)
        paid = {
            "coefficients": float(terms * self.width),
            "exponents": terms * math.log2(len(EXPONENTS)),
            "offsets and steps": len(self.signals) * CHOICE_BITS,
        }
        # The choice is of how many products to add, and then of which.
        ways = len(PRODUCT_COUNTS) * math.comb(offered, terms - len(self.stretch.linear_terms))
        return paid | ({"choice of products": math.log2(ways)} if offered else {})

    def entries(self) -> dict[str, Any]:
        pairs, model, (na, nb, _) = self.pairs, self.model, self.orders
        names, (output, *inputs) = pairs.names(na, nb), (signal._asdict() for signal in self.signals)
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


def deployed(pairs: Pairs) -> Deployed:
    """Scale the signals, fit a model of each listed order, and return the chosen one in integers.

    It has the lowest orders that no others clearly beat, and the fewest listed bits that keep its errors.
    """
    settings, stop = pairs.settings, pairs.rows[pairs.training - 1] + 1
    training_signals = mended(pairs.training_outliers, Series(pairs.record.y[:stop], pairs.record.inputs[:, :stop]))
    signals, times = tuple(map(signal_for, training_signals)), _liveliest(training_signals, pairs.fitted_rows)
    rows = slice(times[0] - pairs.start, times[-1] + 1)
    y, *inputs = (signal.integers(values[rows]) / ONE for signal, values in zip(signals, training_signals, strict=True))
    series, times = Series(y, np.array(inputs)), times - rows.start

    def fitted(orders: Orders) -> _Fitted:
        stretch = Stretch(orders.regressors(series, times), y[times], orders.na, ages_of(times))
        if settings.coefficients:
            stretch = stretch._replace(runs_freely=is_stable(np.array(settings.coefficients[: orders.na])))
            return _Fitted(orders, stretch, _given(pairs, stretch, signals))
        stretch = stretch._replace(runs_freely=settings.force_stable or not is_unstable_plant(stretch))
        return _Fitted(orders, stretch, best_fit(stretch, settings.degree, at_any_cost=settings.force_stable))

    fits = [fitted(pairs.orders(*lags)) for lags in sorted(product(settings.na, settings.nb), key=sum)]
    # Free runs can be compared only if every order has one.
    by_free_run = all(entry.stretch.runs_freely for entry in fits)
    errors = [entry.fit.unseen_error if by_free_run else entry.fit.unseen_one_step_error for entry in fits]
    orders, stretch, fit = next(
        entry for entry, error in zip(fits, errors, strict=True) if error <= WORTHWHILE * min(errors)
    )
    widest = Deployed(pairs, orders, signals, stretch, fit, Search(stretch, fit.model), max(settings.bits))
    # Try the widest first and stop at the first failure, since a search with too few bits takes much longer.
    allowed_excess, chosen = widest.found.excess + (_FAITHFUL if settings.coefficients else CLOSE), widest
    for bits in reversed(settings.bits):
        if (narrower := widest.with_bits(bits)).found.excess > allowed_excess or not is_precise_enough(narrower):
            break
        chosen = narrower
    return chosen


def _liveliest(signals: list[Array], rows: Array) -> Array:
    """Return `rows`; or, if they are too many to fit on, the window of them in which the signals vary most.

    A window is scored by the product of the signals' standard deviations in it.
    """
    length = min(len(rows), MOST_FITTED_ROWS)
    firsts = np.linspace(0, len(rows) - length, 1 + 4 * len(rows) // length).astype(int)
    spreads = [[values[rows[first : first + length]].std() for values in signals] for first in firsts]
    return rows[firsts[np.log(np.maximum(spreads, 1e-300)).sum(1).argmax()] :][:length]


def _given(pairs: Pairs, stretch: Stretch, signals: tuple[Signal, ...]) -> Fit:
    """Convert the user's coefficients into a `Fit` that applies to the centred and scaled signals."""
    settings, (output, *inputs) = pairs.settings, signals
    slopes, intercept = np.split(np.array(settings.coefficients), [len(stretch.x)])
    offsets, steps = np.array([output] * stretch.na + [signal for signal in inputs for _ in range(settings.nb[0])]).T
    constant = (slopes @ offsets + intercept.sum() - output.offset) / (ONE * output.step)
    weights = np.append(slopes * steps / output.step, constant)
    if abs(weights).max() > LARGEST_WEIGHT:
        raise InputError(
            "your coefficients would drive the output far beyond its range in the record; check their units"
        )
    return Fit(Polynomial(stretch.linear_terms, weights), False, 0.0, 0.0)


def _name(term: Term, names: list[str]) -> str:
    """Return a term's name in the certificate, such as `y[t-1] * u[t-2]`, or `1` for the constant."""
    return " * ".join(names[index] for index in term) or "1"
