"""The choices made from the data, and the bits that they cost.

Each comes from a list fixed beforehand, in absolute units. A union over the list pays for the choice,
whatever rule then makes it: log₂ of its length is added to K.
"""

import math
from itertools import product

import numpy as np

from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.bounds.catalog import WITHOUT_MIXING
from qbjax.certification.candidates import Candidate, RoundedCandidate, round_fit
from qbjax.certification.deployed import fit_deployed
from qbjax.certification.fidelity import is_precise_enough
from qbjax.certification.regression import ArxPairs, fit_modes
from qbjax.deployment.running import FloatModel
from qbjax.losses import Loss
from qbjax.records.arx import Orders

TOLERANCES = tuple(float(f"{digit}e{power}") for power in range(-12, 12) for digit in (1, 2, 5))
"""The tolerances to choose from when the user gives none."""
FINE_TOLERANCES = range(900 * 24)
"""The indices of the tolerances for `--risk`: every value of three digits from 10⁻¹² up to 10¹²."""

_TOLERATED_SHARE = 0.01
"""The share of the training errors that may exceed a chosen tolerance."""
_FAITHFUL = 0.01
"""Rounding may move the predictions of the user's coefficients by this share of their RMS error."""


def fine_tolerance(number: int) -> float:
    """Return the tolerance that an index of `FINE_TOLERANCES` stands for.

    >>> fine_tolerance(0), fine_tolerance(900 * 12 + 134)
    (1e-12, 2.34)
    """
    return float(f"{100 + number % 900}e{number // 900 - 14}")


def charges(candidate: Candidate) -> dict[str, float]:
    """Return the bits of K, by what they pay for, of a bound on the same data that the model was chosen on."""
    settings = candidate.pairs.settings
    list_lengths = {
        "choice of orders": len(settings.na) * len(settings.nb),
        "choice of bits": len(settings.bits),
        "choice of tolerance": len(TOLERANCES) if settings.chooses_tolerance and settings.risk is None else 1,
    }
    return candidate.charges() | {name: math.log2(length) for name, length in list_lengths.items() if length > 1}


def choose(pairs: ArxPairs) -> tuple[Candidate, Loss]:
    """Choose the quantized model and the loss, from the training pairs alone."""
    if pairs.settings.deploy:
        candidate = fit_deployed(pairs)
        return candidate, _loss_for(pairs, [candidate.errors(pairs.training_times, pairs.settings.horizon)])
    return _best_rounded(pairs)


def _best_rounded(pairs: ArxPairs) -> tuple[RoundedCandidate, Loss]:
    """Return the model with the least bound, and the loss. Each listed order has the fewest bits that keep its fit."""
    settings, times = pairs.settings, pairs.training_times
    y = pairs.record.y[times]
    candidates = [_narrowest(pairs, pairs.orders(*lags)) for lags in product(settings.na, settings.nb)]
    predictions = [candidate.model.forecasts(pairs.signals, times, settings.horizon) for candidate in candidates]
    loss = _loss_for(pairs, [abs(y - predicted).min(0) for predicted in predictions])
    trivial = min(loss(y, np.full_like(y, y.mean())).mean(), loss(y, pairs.last_output(times)).mean())

    def rank(index: int) -> tuple[bool, float]:
        """Return a candidate's sort key: whether a trivial predictor beats it, and then its bound.

        The bound alone would not do, since a loose one favours few coefficients however badly they predict.
        """
        losses = loss(y, predictions[index])
        bound = BOUNDS[WITHOUT_MIXING]
        bits = charges(candidates[index])
        terms = bound.terms(n=pairs.training, bits=sum(bits.values()), loss_max=loss.maximum, delta=settings.delta)
        upper = float(bound(ArrayLosses(losses), terms._replace(horizon=settings.horizon)))
        return bool(losses.mean() > trivial), upper

    best = min(range(len(candidates)), key=rank) if len(candidates) > 1 else 0
    return candidates[best], loss


def _narrowest(pairs: ArxPairs, orders: Orders) -> RoundedCandidate:
    """Fit these orders, and round to the fewest listed bits that do the fit no harm, or else to the most."""
    settings = pairs.settings
    if settings.coefficients is None:
        fitted = fit_modes(pairs.regressors(orders), pairs.record.y[pairs.fitted_rows], settings.modes)
    else:
        fitted = np.reshape(settings.coefficients, (settings.modes, -1))
    for bits in settings.bits or [None]:
        candidate = round_fit(pairs, orders, fitted, bits)
        if is_precise_enough(candidate) and (settings.coefficients is None or _is_faithful(candidate)):
            break
    return candidate


def _loss_for(pairs: ArxPairs, errors: list[np.ndarray]) -> Loss:
    """Return the loss, at the least listed tolerance that the best candidate seldom exceeds if the user gave none.

    `errors` holds the absolute errors of each candidate.
    """
    error = min(np.quantile(sizes, 1 - (pairs.settings.risk or _TOLERATED_SHARE)) for sizes in errors)
    return pairs.settings.loss_at(next((tolerance for tolerance in TOLERANCES if tolerance >= error), TOLERANCES[-1]))


def _is_faithful(candidate: RoundedCandidate) -> bool:
    """Whether the rounded model predicts as the user's coefficients do, to a small share of their error.

    It must also be stable if they are, and unstable if they are not.
    """
    times = candidate.pairs.training_times
    signals = candidate.pairs.signals
    exact = FloatModel(candidate.orders, candidate.fitted)
    unrounded = exact.forecasts(signals, times)
    change = (candidate.model.forecasts(signals, times) - unrounded) ** 2
    error = ((signals.y[times] - unrounded) ** 2).min(0)
    return bool(change.mean() <= _FAITHFUL**2 * error.mean()) and candidate.model.is_stable == exact.is_stable
