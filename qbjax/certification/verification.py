"""`verify`, which tests whether a certificate's promise carries over to another record."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.bounds.catalog import WITHOUT_MIXING
from qbjax.certification import wording
from qbjax.certification.certificate import CertificateLike, check_option_names, open_document
from qbjax.certification.diagnostics import on_poor_free_run, on_saturation
from qbjax.certification.measured import rms_errors
from qbjax.certification.outliers import describe_outliers, outliers_in, times_without
from qbjax.certification.settings import Settings
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.running import ArxModel, FloatModel
from qbjax.errors import InputError, integer, number
from qbjax.files import strict_json
from qbjax.losses import Loss
from qbjax.records.arx import Orders, ends_of_forecasts
from qbjax.records.options import ReadOptions
from qbjax.records.reader import read_record

CARRIES_OVER, UNDECIDED, CONTRADICTED = "carries over", "undecided", "contradicted"

_STAKES = 2.0 ** np.arange(-10, 6)
"""The values of γ that `lower_limit` tries."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        document: the JSON that `--json` prints: the `outcome`, the `lower` and `upper` limits on the risk, the
            `promised` bound, `verdict`, `empirical`, `delta`, `horizon`, `pairs`, `rms`, `data` and `warnings`.
    """

    document: dict[str, Any]

    @property
    def outcome(self) -> str:
        """One of `carries over`, `undecided` and `contradicted`."""
        return str(self.document["outcome"])

    @property
    def verdict(self) -> str:
        """The promise, what this record shows and the conclusion, in plain words."""
        return str(self.document["verdict"])


def verify(certificate: CertificateLike, record: Any, **options: Any) -> Verification:
    """Run a certificate's model on another record, with the certificate's loss, horizon and δ.

    The new record's path risk is bounded from both sides, each at δ. No bits are paid, since the model is fixed. The
    upper limit is `martingale`. For the lower, ∏(1 + γℓ)/(1 + γc) has mean 1 in the same way, at 16 values of γ, where
    c is the expectation of the loss ℓ given the past.

    Args:
        certificate: a `Certificate`, or the path of its file.
        record: a file, a table or a list of them, as `certify` takes.
        options: `output`, `input`, `rows`, and how the file is written. All but `rows` default to the certificate's.

    Returns:
        A `Verification`. Its outcome is `carries over` if the upper limit is within the promised bound, `contradicted`
            if the lower limit is above it, and otherwise `undecided`.
    """
    check_option_names("verify", options, ReadOptions)
    with open_document(certificate) as document:
        certified = Settings(**document["settings"])
        # In format 1, false stood for the default.
        if document["format_version"] == 1 and not certified.split_at_breaks:
            certified = replace(certified, split_at_breaks=None)
        model = model_from_document(document)
        promised = number("upper", document["upper"], least=0)
        loss = certified.loss_at(document["loss"].get("tolerance", 1.0))
        digests = {source["sha256"] for source in document["data"].get("sources", [document["data"]])}
        is_vacuous = document["vacuous"]
    reading = _options_for_reading(certified, options)
    data = read_record(record, reading)
    signals, steps, delta = data.signals, certified.horizon, certified.delta
    rows = np.flatnonzero(data.ages >= model.orders.start)
    times = ends_of_forecasts(rows, steps)
    if not len(times):
        raise InputError(f"{len(data.y):,} rows are too few for one forecast of this model; check --rows")

    losses = np.asarray(loss(data.y[times], model.forecasts(signals, times, steps)))
    terms = BOUNDS[WITHOUT_MIXING].terms(n=len(times), bits=0, loss_max=loss.maximum, delta=delta)
    upper = float(BOUNDS[WITHOUT_MIXING](ArrayLosses(losses), terms._replace(horizon=steps)))
    lower = loss.maximum * lower_limit(losses / loss.maximum, steps, delta)
    outcome = CONTRADICTED if lower > promised else CARRIES_OVER if upper <= promised else UNDECIDED
    outliers = [] if certified.fit_outliers else outliers_in(signals, rows, model.orders, certified.modes)
    rms = rms_errors(model, signals, times_without(outliers, signals, rows, model.orders, 1))
    warnings = list(data.notes)
    if outliers:
        named = describe_outliers(outliers, signals, reading.signals, data.where)
        warnings.append(
            f"{named} The RMS errors leave them out, but the outcome counts them unless they are --missing."
        )
    if isinstance(model, IntegerModel):
        warnings += [*on_saturation(model, signals), *on_poor_free_run(model, rms)]
    if is_vacuous:
        warnings.append("The certificate cannot tell its model from none, so keeping its promise says little.")
    if any(source.sha256 in digests for source in data.sources):
        warnings.append("This is the file that was certified. Rows that the model was fitted on flatter it.")
    report = {
        "outcome": outcome,
        "verdict": _verdict(outcome, promised, loss, delta, losses.mean(), lower, upper),
        "promised": promised,
        "empirical": losses.mean(),
        "lower": lower,
        "upper": upper,
        "delta": delta,
        "horizon": steps,
        "pairs": len(times),
        "rms": rms,
        "data": data.provenance(),
        "warnings": warnings,
    }
    return Verification(json.loads(strict_json(report)))


def _options_for_reading(certified: Settings, overrides: dict[str, Any]) -> ReadOptions:
    """Return how to read the new record: all its rows, as the certified one was read, but for the `overrides`."""
    options: dict[str, Any] = asdict(certified.reading()) | {"rows": None} | overrides
    # `Settings` checks the options and puts them in their usual form. Its orders do not matter here.
    if "missing" not in overrides:  # a value that the certificate gives for one column follows that column's new name
        columns = Settings(output=options["output"], input=options["input"], na=1, nb=0).columns
        renamed = {str(old).casefold(): new for old, new in zip(certified.columns, columns, strict=False)}
        entries = (entry.casefold().rpartition("=") for entry in certified.missing)
        options["missing"] = [f"{renamed.get(column, column)}{sign}{value}" for column, sign, value in entries]
    reading = Settings(**options, na=1, nb=0).reading()
    if len(reading.input) != len(certified.input):
        raise InputError(f"the model's inputs number {len(certified.input)}, and those named {len(reading.input)}")
    return reading


def lower_limit(losses: np.ndarray, steps: int, delta: float) -> float:
    """Return a lower confidence limit, at level `delta`, on the path risk of `losses` in [0, 1].

    This is `martingale` with a bet on high losses: ∏(1 + γ·loss)/(1 + γ·c) has mean 1, where c is each loss's
    expectation given the past. With n losses of forecasts H = `steps` ahead, the limit is the largest over the 16
    values of γ of (exp(mean ln(1 + γ·loss) − H·ln(16/δ)/n) − 1)/γ, and at least 0.
    """
    budget = steps * math.log(len(_STAKES) / delta) / len(losses)
    return max(0.0, *(math.expm1(np.log1p(stake * losses).mean() - budget) / stake for stake in _STAKES))


def model_from_document(document: dict[str, Any]) -> ArxModel:
    """Rebuild the certified model from the document of a certificate of any format."""
    settings = Settings(**document["settings"])
    if settings.deploy:
        return IntegerModel.from_document(document)
    na, nb = (integer(name, document["model"][name], least=0) for name in ("na", "nb"))
    weights = [number("a coefficient", value) for value in np.ravel(document["quantized"]["coefficients"]).tolist()]
    size = na + nb * len(settings.input) + settings.intercept
    return FloatModel(Orders(na, nb, settings.delay), np.reshape(weights, (settings.modes, size)))


def _verdict(
    outcome: str, promised: float, loss: Loss, delta: float, empirical: float, lower: float, upper: float
) -> str:
    """Put the outcome in words, with the new record's mean loss and the limits on its risk."""
    limit = wording.format_loss(wording.rounded_up(min(promised, loss.maximum)), loss)
    mean, least, most = (wording.format_loss(value, loss) for value in (empirical, lower, upper))
    sure = f"at {100 * (1 - delta):.10g}% confidence"
    conclusions = {
        CARRIES_OVER: f"The promise carries over: along this record the risk is at most {most}, {sure}.",
        UNDECIDED: f"That settles nothing: along this record the risk may be from {least} to {most}.",
        CONTRADICTED: f"The record contradicts the promise: along it the risk is at least {least}, {sure}.",
    }
    return f"The certificate promises at most {limit}, and this record shows {mean}. {conclusions[outcome]}"
