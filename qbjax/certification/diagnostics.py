"""Warnings about what would make a certificate mislead. They change no number."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import fdtrc

from qbjax.certification.candidates import Candidate, RoundedCandidate
from qbjax.certification.deployed import DeployedCandidate
from qbjax.certification.outliers import describe_outliers, interpolate_outliers
from qbjax.certification.regression import ArxPairs
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.polynomial import mean_square
from qbjax.deployment.running import ArxModel
from qbjax.deployment.scaling import FULL_SCALE
from qbjax.deployment.stability import pole_radius
from qbjax.mixing import histogram_beta
from qbjax.models.least_squares import least_squares
from qbjax.records.arx import Signals, with_intercept

_SEGMENTS = 8
_BLOCKS = 6
"""The test for drift cuts the record into `_SEGMENTS` segments, each of this many blocks."""
_OUTLYING = 50
"""A value is named if it is this many times as far from the median as the 99% quantile of those distances."""
_FALSE_ALARM = 1e-4
"""The significance level of the test for drift."""
_REPEAT_CORRELATION = 0.97
_PERIOD_POINTS = 2**22
_OFFSET_POINTS = 2**17
_SIGNIFICANT = 25
"""The least fall in the sum of squared errors, in mean squared errors, for which an intercept is advised."""


def warnings_for(candidate: Candidate, rms: dict[str, Any]) -> Iterator[str]:
    """Yield the warnings about the record and the model that the verdict does not hold.

    `rms` is the certificate's entry of that name. The tests are heuristics, so their silence proves nothing.
    """
    settings = candidate.pairs.settings
    record = candidate.pairs.record
    na, nb, _ = candidate.orders
    names = ["the output", *(f"input {name!r}" for name in settings.input)]
    # Outliers have been named already, and would pass for drift or for excitation.
    by_name = dict(zip(names, interpolate_outliers(candidate.pairs.outliers, record.signals), strict=True))
    if np.ptp(record.y) == 0:
        yield "The output is constant, so the record says nothing about the system."
    if short_experiments := record.experiments - np.count_nonzero(record.ages == candidate.pairs.start):
        yield f"{short_experiments:,} of the {record.experiments:,} experiments are too short to give a pair."
    yield from _on_drift(by_name["the output"])
    for name, values in by_name.items():
        distances = abs(values - np.median(values))
        if distances.max() > _OUTLYING * np.quantile(distances, 0.99, method="lower") > 0:
            row = int(distances.argmax())
            yield f"An outlier can ruin the fit: {name} is {values[row]:g} at {record.where(row)}."
    for name, values in by_name.items():
        if period := _period(values):
            yield (
                f"The record is periodic: {name} repeats every {period:,} samples. Repeats bring no new operating "
                "conditions, and a periodic signal does not mix."
            )
            break
    for name, values in list(by_name.items())[1:]:
        if nb and not _excites(values, na + nb):
            yield f"The {name} does not excite a model of this order, which may then fail on other inputs."
    if isinstance(candidate, RoundedCandidate):
        yield from _on_rounding(candidate)
        yield from _on_missing_intercept(candidate)
    if isinstance(candidate, DeployedCandidate):
        yield from _on_deployment(candidate)
        yield from on_poor_free_run(candidate.model, rms)
    if settings.spacing is not None and settings.beta is not None:
        yield from _on_stated_mixing(record.y, settings.spacing, settings.beta, max(settings.na), max(settings.nb))


def on_outliers(pairs: ArxPairs) -> Iterator[str]:
    """Yield a caution, if the record has outliers, that names them and says how to declare or to fit them."""
    if not pairs.outliers:
        return
    columns = pairs.settings.columns
    # Each code is given with its column, since the same value may be a true reading in another.
    codes = [
        f"{columns[outlier.signal]}={outlier.code!r}".removesuffix(".0")
        for outlier in pairs.outliers
        if outlier.code is not None
    ]
    declared = f"give --missing {shlex.quote(','.join(codes))}" if codes else "name them by --missing"
    named = describe_outliers(pairs.outliers, pairs.signals, columns, pairs.record.where)
    yield (
        f"{named} The fit and the RMS errors leave them out, but the bound counts the errors that they cause. "
        f"If they stand for no reading, {declared}; if they are real, give --fit-outliers."
    )


def on_instability(model: ArxModel) -> Iterator[str]:
    """Yield a warning that gives the modulus of the largest pole, if the model is unstable."""
    if not model.is_stable:
        radii = [pole_radius(feedback) for feedback in model.feedbacks]
        which = "The model" if len(radii) == 1 else f"Mode {np.argmax(radii)} of the model"
        yield (
            f"{which} has a pole of modulus {max(radii):.6g}, so it is unstable in simulation: "
            "it predicts from measured outputs, and cannot run freely."
        )


def _on_drift(y: np.ndarray) -> Iterator[str]:
    """Warn if the mean or the spread differs much between eighths of the record, and by more than within them."""
    length = len(y) // (_SEGMENTS * _BLOCKS)
    if length < 4 or np.ptp(y) == 0:
        return
    blocks = y[: length * _SEGMENTS * _BLOCKS].reshape(_SEGMENTS, _BLOCKS, length)
    means = blocks.mean((1, 2))
    spreads = blocks.std((1, 2))
    consequence = "The record is not stationary, and other periods may do worse than this bound."
    if np.ptp(means) > 0.5 * y.std() and _means_differ(blocks.mean(2)):
        yield (
            f"The output's mean drifts, from {means.min():.3g} to {means.max():.3g} over eighths of the record. "
            + consequence
        )
    if spreads.max() > 1.5 * spreads.min() and _means_differ(blocks.std(2)):
        yield (
            f"The output's variance drifts: its standard deviation runs from {spreads.min():.3g} to "
            f"{spreads.max():.3g} over eighths of the record. {consequence}"
        )


def _means_differ(groups: np.ndarray) -> bool:
    """Whether the rows of `groups`, of shape (segments, blocks), differ in mean, by one-way analysis of variance."""
    between = _BLOCKS * groups.mean(1).var(ddof=1)
    within = groups.var(1, ddof=1).mean()
    return bool(within == 0 or fdtrc(_SEGMENTS - 1, _SEGMENTS * (_BLOCKS - 1), between / within) < _FALSE_ALARM)


def _period(values: np.ndarray) -> int | None:
    """Return the period of a signal in samples, or None if it does not repeat.

    That is the first peak at which its autocorrelation, having fallen below 0.5, comes back to nearly 1.
    """
    centred = values[-_PERIOD_POINTS:] - values[-_PERIOD_POINTS:].mean()
    count = len(centred)
    energy = np.cumsum(centred**2)
    if count < 32 or energy[-1] == 0:
        return None
    size = fft.next_fast_len(2 * count, real=True)
    products = fft.irfft(abs(fft.rfft(centred, size)) ** 2, size)[1 : count // 2 + 1]
    lags = np.arange(1, len(products) + 1)
    overlap = energy[count - 1 - lags] + energy[-1] - energy[lags - 1]
    correlation = 2 * products / np.maximum(overlap, 1e-12 * energy[-1])
    is_back = (correlation > _REPEAT_CORRELATION) & (np.minimum.accumulate(correlation) < 0.5)
    # A lightly damped resonance also comes back after one cycle, but not after many.
    if not is_back[count // 5 :].any():
        return None
    first = int(is_back.argmax())
    peak = first + int(np.append(is_back[first:], False).argmin())
    return first + int(correlation[first:peak].argmax()) + 1


def _excites(u: np.ndarray, order: int) -> bool:
    """Whether the input is persistently exciting: its windows of `order` samples span every direction."""
    changes = np.count_nonzero(np.diff(u))
    if changes < order:
        return bool(changes)  # a step holds every frequency, and the sample of windows below might miss it
    windows = np.lib.stride_tricks.sliding_window_view(u - u.mean(), order)
    windows = windows[:: 1 + len(windows) // 200_003]
    variances = np.linalg.eigvalsh(windows.T @ windows)
    return bool(variances[0] > 1e-9 * variances[-1])


def _on_rounding(candidate: RoundedCandidate) -> Iterator[str]:
    """Warn if the user's own coefficients were changed by rounding, and if any coefficient saturates."""
    settings = candidate.pairs.settings
    change = abs(candidate.weights - candidate.fitted).max()
    if settings.coefficients is not None and change:
        finer = "more --bits" if settings.bits else "--quantizer float32"
        yield (
            f"Your coefficients were rounded to {candidate.bits} bits, which moved one by {change:.3g}. "
            "The certificate is for the rounded ones."
            + (f" To move them less, give {finer}." if candidate.bits < 32 else "")
        )
    columns = zip(candidate.pairs.names(candidate.orders), candidate.quantizers, candidate.fitted.T, strict=True)
    if saturated := [name for name, quantizer, column in columns if quantizer.saturates(column).any()]:
        # Advice names only flags that go with those that were given.
        has_wider_float = not settings.bits and candidate.bits < 32
        rescale = "Rescale the signals" + (", or give --quantizer float32" if has_wider_float else "")
        yield (
            f"Coefficients saturated at the quantizer's range: {', '.join(saturated)}. "
            f"{'Widen --range' if settings.range else rescale}."
        )


def _on_missing_intercept(candidate: RoundedCandidate) -> Iterator[str]:
    """Warn if the model has no intercept, and one would clearly lower its one-step error."""
    settings = candidate.pairs.settings
    rounding = candidate.rounding()
    if settings.intercept or settings.modes > 1 or settings.coefficients is not None:
        return
    x, y = (values[..., :: 1 + len(rounding.y) // _OFFSET_POINTS] for values in (rounding.x, rounding.y))
    error, error_with_intercept = (mean_square(y - least_squares(rows, y) @ rows) for rows in (x, with_intercept(x)))
    if error > error_with_intercept * (1 + max(0.01, _SIGNIFICANT / len(y))) + 1e-16 * y.var():
        yield (
            "The signals have an offset that this model lacks, which biases it: --intercept would take the one-step "
            f"RMS error from {error**0.5:.3g} to {error_with_intercept**0.5:.3g}."
        )


def _on_deployment(candidate: DeployedCandidate) -> Iterator[str]:
    """Yield the warnings that apply only to an integer model."""
    if candidate.pairs.settings.coefficients is not None:
        yield f"Your coefficients were rescaled and moved to integers of {candidate.bits} bits. Those are certified."
    if len(candidate.data.y) < len(candidate.pairs.fitted_rows):
        yield f"The model was fitted on {len(candidate.data.y):,} consecutive rows, where the signals vary most."
    rounding = candidate.rounding()
    if rounding.mse(rounding.fitted) * FULL_SCALE**2 < 4 and 0 < np.ptp(rounding.y) < 1 / 16:
        yield "The output's offset takes so many of its 28 bits that their rounding sets the error; subtract it."
    yield from on_saturation(candidate.model, candidate.pairs.signals)


def on_poor_free_run(model: IntegerModel, rms: dict[str, Any]) -> Iterator[str]:
    """Warn if a stable model with inputs does worse in a free run than a constant would."""
    if model.orders.nb and model.is_stable and rms["free_running"] > rms["output_std"] > 0:
        escapes = (
            " A model with products can escape to saturation; lower --degree." if max(map(len, model.terms)) > 1 else ""
        )
        yield f"Running freely on this record, the model does worse than a constant.{escapes}"


def on_saturation(model: IntegerModel, signals: Signals) -> Iterator[str]:
    """Warn if any signal of `signals` lies beyond the range of the model's integers."""
    scaled = zip(model.scalings, signals.as_list(), strict=True)
    is_saturated = np.any([scaling.unsaturated(values) != scaling.integers(values) for scaling, values in scaled], 0)
    if count := is_saturated.sum():
        yield f"A signal lies beyond the model's range in {count:,} of the rows, and saturates as on the device."


def _on_stated_mixing(y: np.ndarray, spacing: int, beta: float, na: int, nb: int) -> Iterator[str]:
    """Warn if the model's lags, or an estimate of β from the output `y`, contradict the stated β at `spacing`."""
    if (spacing <= na or spacing < nb) and beta < 1:
        yield (
            f"The model's order contradicts the stated β = {beta:g}: pairs {spacing} apart share a measured value. "
            "Do not rely on the stationary bounds; widen --spacing beyond the lags."
        )
        return
    # Pairs one spacing apart hold outputs that are closer by the model's order.
    lag = max(1, spacing - na)
    if len(y) < 4 * spacing + 2:
        return
    binned = histogram_beta(y, lag, bins=4)
    # If the stated β is true, dependence inflates the estimator's noise by at most about √spacing.
    if binned.beta > beta + 3 * binned.noise_floor * spacing**0.5:
        yield (
            f"The record contradicts the stated β = {beta:g}: outputs {lag:,} apart show β of about {binned.beta:.2g}. "
            "Do not rely on the stationary bounds; widen --spacing."
        )
