"""A certificate's promise and its assumptions, in plain words."""

import shlex
from dataclasses import fields
from decimal import ROUND_CEILING, Decimal
from typing import Any

from qbjax.certification.settings import STATIONARY_BOUNDS, Settings
from qbjax.losses import Exceedance, Loss, Squared, Truncated

BASELINE_NAMES = {
    "mean": "predicting the mean",
    "last_output": "repeating the last output",
    "constants": "the best constant for each mode",
}
"""The words for each trivial predictor, by its key in the certificate's `baselines`."""
_IN_INTEGERS = "Predictions are those of the exported C, bit for bit, from signals rounded to the nearest integer."
_EXACT = "Predictions are taken in exact arithmetic from the quantized coefficients; rounding on the device is extra."


def promise(upper: float, loss: Loss, baselines: dict[str, float], settings: Settings) -> list[str]:
    """Return the sentence that is certified, and one that gives the trivial predictors' losses."""
    error = f"{steps_ahead(settings)} error" if settings.modes == 1 else "distance to the nearest mode"
    part = "" if settings.holdout is None else f"the last {100 * settings.holdout:g}% of "
    where = "in the stationary regime" if settings.bound in STATIONARY_BOUNDS else f"on average along {part}this record"
    limit = format_loss(rounded_up(min(upper, loss.maximum)), loss)
    match loss:
        case Exceedance():
            claim = f"The {error} exceeds {loss.tolerance:g} with probability at most {limit}"
        case Truncated():
            claim = f"The mean squared {error}, each capped at {loss.tolerance:g}², is at most {limit}"
        case Squared():
            claim = f"The mean squared {error}, with outputs clipped to ±{loss.clip:g}, is at most {limit}"
    listed = "; ".join(f"{BASELINE_NAMES[name]}, {format_loss(value, loss)}" for name, value in baselines.items())
    return [f"{claim} {where}, at {100 * (1 - settings.delta):.10g}% confidence.", f"Without a model: {listed}."]


def steps_ahead(settings: Settings) -> str:
    return "one-step" if settings.horizon == 1 else f"{settings.horizon}-step"


def on_rms(rms: dict[str, Any]) -> str:
    """Put the `rms` entry of a certificate or a verification in words."""
    if not rms["free_running_rows"]:
        free = "a switched model has no free run"
    else:
        size = "diverges" if rms["free_running"] is None else f"{rms['free_running']:.4g}"
        free = f"free-running {size} over {rms['free_running_rows']:,} rows (measured, not certified)"
    spread = f"The output's standard deviation is {rms['output_std']:.4g}."
    return f"RMS error: one-step {rms['one_step']:.4g}; {free}. {spread}"


def assumptions(settings: Settings, experiments: int) -> list[str]:
    """Return what the certificate rests on, one paragraph for each assumption that these settings make."""
    lines = [
        f"`martingale` assumes nothing about the system. It bounds the expected {steps_ahead(settings)} loss, averaged "
        "over the states that this record visited. It says nothing of other operating conditions, of the future, or of "
        "free-running simulation.",
        "The settings that you gave cost no bits, so they must not have been tuned on this record. "
        "To try several, give a list, which is charged.",
        _IN_INTEGERS if settings.deploy else _EXACT,
    ]
    if settings.horizon > 1:
        lines.append(f"A forecast runs on its own outputs for {settings.horizon} steps, and knows the inputs of each.")
    if settings.spacing is not None:
        lines.append(
            f"The stationary bounds assume a stationary record whose pairs, with their longest regressor window, "
            f"have β({settings.spacing}) ≤ {settings.beta:g}, as you stated. Each bound holds at δ on its own: "
            f"the verdict uses `{settings.bound}`, fixed beforehand."
        )
    if experiments > 1:
        lines.append(
            f"The record is {experiments:,} experiments, in the order given, and no pair spans two of them."
            + (
                " The stationary bounds take them to share one law, and to be independent or in their order in time."
                if settings.spacing is not None
                else ""
            )
        )
    if settings.missing:
        lines.append("The bounds are on the steps at which no signal has a value that you declared missing.")
    if settings.modes > 1:
        lines.append(
            "The switching loss picks the mode after seeing the output. It measures fit, and cannot be had in advance."
        )
    if settings.independent:
        lines.append("You declared the coefficients independent of this record, so they pay no bits.")
    if settings.holdout is not None:
        lines.append(
            f"The bounds use only the last {100 * settings.holdout:g}% of the pairs, held out after the part "
            "used for all fitting and choosing."
        )
    return lines


def command(files: list[str | None], settings: Settings) -> str | None:
    """Return a shell command that gives this certificate again, or None if any of its data came from memory."""
    if not all(files):
        return None
    words = ["qbjax", "certify", *(f"./{file}" if file.startswith("-") else file for file in map(str, files))]
    for item in fields(settings):
        value = getattr(settings, item.name)
        option = "--" + item.name.replace("_", "-")
        if item.name == "input":
            words += [f"{option}={column}" for column in value]
        elif isinstance(value, bool) and value is not item.default:
            words.append(option if value else option.replace("--", "--no-"))
        elif value != item.default and value != ():
            words.append(f"{option}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
    return shlex.join(words)


def rounded_up(value: float) -> float:
    """Round up to three significant digits, since the text must not promise more than the bound does."""
    exact = Decimal(repr(value))
    return float(exact.quantize(Decimal(1).scaleb(exact.adjusted() - 2), ROUND_CEILING))


def format_loss(value: float, loss: Loss) -> str:
    """Format a value of the loss to three digits, as a percentage if it is a probability."""
    return f"{100 * value:.3g}%" if isinstance(loss, Exceedance) else f"{value:.3g}"
