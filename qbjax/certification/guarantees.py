"""The bounds of a chosen model on the judged pairs, and the trivial predictors that it is compared with."""

import bisect
import math
from typing import Any

import numpy as np

from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.bounds.catalog import AFTER_TRAINING
from qbjax.certification.candidates import Candidate
from qbjax.certification.regression import ArxPairs
from qbjax.certification.selection import FINE_TOLERANCES, charges, fine_tolerance
from qbjax.certification.settings import PATH_BOUNDS, STATIONARY_BOUNDS, Settings
from qbjax.certification.wording import rounded_up
from qbjax.errors import InputError
from qbjax.losses import Exceedance, Loss


def bits_paid(candidate: Candidate) -> dict[str, float]:
    """Return the bits that make up the bound's K, by what they pay for.

    A bound on a held-out part pays nothing for what was fixed before that part. The tolerance of `--risk` is always
    paid for, since it is chosen on the same pairs that the bound is on.
    """
    settings = candidate.pairs.settings
    paid = {"coefficients": 0.0} if settings.has_unseen_holdout else charges(candidate)
    return paid | ({} if settings.risk is None else {"choice of tolerance": math.log2(len(FINE_TOLERANCES))})


def losses_of_errors(loss: Exceedance, errors: np.ndarray) -> np.ndarray:
    """Return the loss of each forecast, given its absolute error."""
    return np.asarray(loss(errors, np.zeros(())))


def least_tolerance(errors: np.ndarray, bits: float, settings: Settings) -> Loss:
    """Return the exceedance loss at the least listed tolerance whose bound is at most `settings.risk`.

    `errors` holds the absolute error of each judged forecast, and `bits` is K. Raises if no tolerance will do.
    """

    def upper(number: int) -> float:
        loss = Exceedance(fine_tolerance(number))
        return float(bound_entry(str(settings.bound), losses_of_errors(loss, errors), loss, bits, settings)["upper"])

    assert settings.risk is not None
    risk = settings.risk
    least = upper(FINE_TOLERANCES[-1])
    if least > risk:
        raise InputError(
            f"no tolerance can be certified at risk = {risk:g}: with {len(errors):,} forecasts and K = {bits:.0f}, "
            f"the bound is at least {rounded_up(least):g}. Raise --risk, or use more rows, fewer bits or --holdout"
        )
    return Exceedance(
        fine_tolerance(bisect.bisect_left(FINE_TOLERANCES, True, key=lambda number: upper(number) <= risk))
    )


def bound_names(settings: Settings) -> list[str]:
    """Return the names of the bounds that apply under these settings, all of which the certificate lists."""
    names = [*PATH_BOUNDS, *(STATIONARY_BOUNDS if settings.spacing else ())]
    return [name for name in names if name != AFTER_TRAINING or settings.has_unseen_holdout]


def bound_entry(
    name: str, losses: np.ndarray, loss: Loss, bits: float, settings: Settings, scale: float = 1
) -> dict[str, Any]:
    """Compute one bound, and return it as an entry of the certificate's `bounds`.

    If the spacing leaves no δ, `upper` is None and `reason` says why. For the verdict's own bound that is an error.

    Args:
        name: a key of `BOUNDS`.
        losses: the loss of each judged forecast, in order of time.
        loss: the loss function, whose maximum is M.
        bits: K, all the bits that the bound pays for.
        settings: gives δ, the horizon, and any stated mixing or held-out part.
        scale: act as if there were so many times the losses. The result is then for advice, and is no bound.
    """
    bound = BOUNDS[name]
    delta = settings.delta
    spacing, beta = (settings.spacing or 1, settings.beta or 0.0) if bound.needs_mixing else (1, 0.0)
    entry = {
        "bound": name,
        "target": bound.target,
        "empirical": None,
        "upper": None,
        "spacing": spacing if bound.needs_mixing else None,
    }
    is_held_out = bound.needs_mixing and settings.holdout is not None
    # Leave a gap of one spacing after the training part. A held-out bound leaves that gap itself.
    losses = losses[spacing:] if is_held_out and not bound.is_held_out else losses
    try:
        terms = bound.terms(
            n=len(losses),
            bits=bits,
            loss_max=loss.maximum,
            delta=delta,
            spacing=spacing,
            beta=beta,
            after_training=is_held_out,
        )
    except InputError as error:
        if name == settings.bound:
            raise
        return entry | {"reason": str(error)}
    # `terms` charges a held-out bound no bits, yet `--risk` picks its tolerance on the points that test it.
    terms = terms._replace(horizon=settings.horizon, complexity=bits * math.log(2), size=scale * terms.size)
    sample = ArrayLosses(losses[bound.selection(len(losses), spacing)])
    return entry | {
        "empirical": float(sample.mean()),
        "upper": float(bound(sample, terms)),
    }


def baseline_losses(pairs: ArxPairs, loss: Loss, part: slice = slice(None)) -> dict[str, float]:
    """Return the mean loss of each trivial predictor, by name, on the judged forecasts or on a `part` of them."""
    times = pairs.judged_times[part]
    return {
        name: float(loss(pairs.record.y[times], forecasts).mean())
        for name, forecasts in trivial_forecasts(pairs, times).items()
    }


def trivial_forecasts(pairs: ArxPairs, times: np.ndarray) -> dict[str, np.ndarray]:
    """Return the forecasts of each predictor that needs no model, by name, each of shape (modes, times)."""
    training_y = pairs.record.y[pairs.fitted_rows]
    forecasts = {"mean": training_y.mean(keepdims=True)[:, None], "last_output": pairs.last_output(times)[None]}
    if pairs.settings.modes > 1:
        forecasts["constants"] = best_constants(training_y, pairs.settings.modes)[:, None]
    return {name: np.broadcast_to(values, (len(values), len(times))) for name, values in forecasts.items()}


def best_constants(y: np.ndarray, count: int) -> np.ndarray:
    """Return `count` constants that are near `y` in mean square, by Lloyd's algorithm.

    They are the fair baseline under a switching loss, which also picks its mode after seeing y.
    """
    ordered = np.sort(y)
    sums = np.concatenate([[0], np.cumsum(ordered)])
    levels = np.quantile(ordered, (np.arange(count) + 0.5) / count)
    for _ in range(200):
        edges = np.concatenate([[0], np.searchsorted(ordered, (levels[1:] + levels[:-1]) / 2), [len(y)]])
        sizes = np.diff(edges)
        levels = np.where(sizes > 0, np.diff(sums[edges]) / np.maximum(sizes, 1), levels)
    return levels
