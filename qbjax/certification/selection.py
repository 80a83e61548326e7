"""The choices made from the data, and the bits that they cost.

Each comes from a list fixed beforehand, in absolute units. A union over the list pays for the choice,
whatever rule then makes it: log₂ of its length is added to K.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from qbjax.arrays import Array
from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.bounds.catalog import WITHOUT_MIXING
from qbjax.certification.regression import Pairs, fit
from qbjax.certification.settings import Settings
from qbjax.losses import Loss
from qbjax.quantizers import Quantizer, fixed_point, floating_point

RANGES = tuple(2.0**power for power in range(-32, 32))
TOLERANCES = tuple(float(f"{digit}e{power}") for power in range(-12, 12) for digit in (1, 2, 5))

_TOLERATED_SHARE = 0.01
_CHOICE_POINTS = 2**18


@dataclass(frozen=True)
class Candidate:
    na: int
    nb: int
    fitted: Array
    """(modes, d), unquantized."""
    quantizer: Quantizer

    @property
    def weights(self) -> Array:
        return self.quantizer(self.fitted) + 0.0  # no −0


def quantized(na: int, nb: int, fitted: Array, bits: int | None, settings: Settings) -> Candidate:
    """At the user's range, or else the smallest listed one that holds every coefficient."""
    if bits is None:
        return Candidate(na, nb, fitted, floating_point(settings.quantizer))
    options = (
        fixed_point(bits, size)
        for size in ([settings.range] if settings.range else RANGES)
        if size >= abs(fitted).max()
    )
    widest = fixed_point(bits, settings.range or RANGES[-1])
    return Candidate(na, nb, fitted, next((q for q in options if bits == 1 or not q.saturates(fitted).any()), widest))


def charges(candidate: Candidate, settings: Settings) -> dict[str, float]:
    """The bits of K, by what they pay for, if the bound is taken on the data that the model was chosen on."""
    is_fixed_before = settings.independent
    lists = {
        "choice of orders": len(settings.na) * len(settings.nb),
        "choice of bits": len(settings.bits),
        "choice of range": len(RANGES) if settings.bits and settings.range is None and not is_fixed_before else 1,
        "choice of tolerance": len(TOLERANCES) if settings.tolerance is None and settings.clip is None else 1,
    }
    paid = {"coefficients": 0.0 if is_fixed_before else candidate.fitted.size * candidate.quantizer.bits}
    return paid | {name: math.log2(length) for name, length in lists.items() if length > 1}


def choose(pairs: Pairs) -> tuple[Candidate, Loss]:
    """The model and the loss, from the training pairs alone."""
    settings, training = pairs.settings, pairs.training
    # Any rule is valid, so a long record is judged on a sample of its pairs.
    sample = np.arange(training)
    if training > _CHOICE_POINTS:
        sample = np.sort(np.random.default_rng(0).integers(training, size=_CHOICE_POINTS))
    y, candidates, predictions = pairs.y[sample], [], []
    for na, nb in product(settings.na, settings.nb):
        regressors = pairs.regressors(na, nb)
        if settings.coefficients is None:
            fitted = fit(regressors[:, :training], pairs.y[:training], settings.modes)
        else:
            fitted = np.reshape(settings.coefficients, (settings.modes, -1))
        for bits in settings.bits or [None]:
            candidates.append(quantized(na, nb, fitted, bits, settings))
            predictions.append(candidates[-1].weights @ regressors[:, sample])

    error = min(np.quantile(abs(y - predicted).min(0), 1 - _TOLERATED_SHARE) for predicted in predictions)
    loss = settings.loss_at(next((tolerance for tolerance in TOLERANCES if tolerance >= error), TOLERANCES[-1]))
    trivial = min(loss(y, np.full_like(y, y.mean())).mean(), loss(y, pairs.last_output[sample]).mean())

    def rank(index: int) -> tuple[bool, float]:
        """By the bound. A loose bound favours few bits, so first ask to beat the trivial predictors."""
        losses, bound = loss(y, predictions[index]), BOUNDS[WITHOUT_MIXING]
        bits = sum(charges(candidates[index], settings).values())
        terms = bound.terms(n=training, bits=bits, loss_max=loss.maximum, delta=settings.delta)
        return bool(losses.mean() > trivial), float(bound(ArrayLosses(losses), terms))

    return candidates[min(range(len(candidates)), key=rank) if candidates[1:] else 0], loss
