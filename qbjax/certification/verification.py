"""`verify`, which tests whether a certificate's promise carries over to another record."""

import json
import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from qbjax.arrays import Array
from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.bounds.catalog import WITHOUT_MIXING
from qbjax.certification import wording
from qbjax.certification.certificate import CertificateLike, reading
from qbjax.certification.diagnostics import poor_free_run, saturation
from qbjax.certification.measured import rms_errors
from qbjax.certification.outliers import described, outliers_in, without
from qbjax.certification.settings import Settings
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.running import FloatModel, Orders, Runnable, Series, ends_of_forecasts
from qbjax.errors import InputError, integer, number, suggestion
from qbjax.files import strict_json
from qbjax.losses import Loss
from qbjax.records.options import Column, Reading
from qbjax.records.reader import read_record

CARRIES_OVER, UNDECIDED, CONTRADICTED = "carries over", "undecided", "contradicted"

_STAKES = 2.0 ** np.arange(-10, 6)
"""The values of γ that `lower_limit` tries."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        document: the outcome, the limits on the risk, the RMS errors and the warnings, as the JSON that
            docs/deployment.md describes.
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
    known = [item.name for item in fields(Reading)]
    for name in options.keys() - known:
        raise InputError(f"verify has no option {name!r}; {suggestion(name, known)}")
    with reading(certificate) as document:
        certified = Settings(**document["settings"])
        # In format 1, false stood for the default.
        if document["format_version"] == 1 and not certified.split_at_breaks:
            certified = replace(certified, split_at_breaks=None)
        model, promised = model_of(document), number("upper", document["upper"], least=0)
        loss = certified.loss_at(document["loss"].get("tolerance", 1.0))
        digests = {source["sha256"] for source in document["data"].get("sources", [document["data"]])}
        is_vacuous = document["vacuous"]
    read_options: dict[str, Any] = {name: getattr(certified, name) for name in known} | {"rows": None} | options
    if "missing" not in options:  # a value that the certificate gives for one column follows that column's new name
        former = (str(column).casefold() for column in certified.reading().signals)
        renamed = dict(zip(former, _signals_of(read_options), strict=False))
        entries = (entry.casefold().rpartition("=") for entry in certified.missing)
        read_options["missing"] = [f"{renamed.get(column, column)}{sign}{value}" for column, sign, value in entries]
    columns = Settings(**read_options, na=1, nb=0).reading()
    if len(columns.input) != len(certified.input):
        raise InputError(f"the model's inputs number {len(certified.input)}, and those named {len(columns.input)}")
    data, steps, delta = read_record(record, columns), certified.horizon, certified.delta
    series, rows = Series(data.y, data.inputs), np.flatnonzero(data.ages >= model.orders.start)
    if not len(times := ends_of_forecasts(rows, steps)):
        raise InputError(f"{len(data.y):,} rows are too few for one forecast of this model; check --rows")

    losses = loss(data.y[times], model.forecasts(series, times, steps))
    terms = BOUNDS[WITHOUT_MIXING].terms(n=len(times), bits=0, loss_max=loss.maximum, delta=delta)
    upper = float(BOUNDS[WITHOUT_MIXING](ArrayLosses(losses), terms._replace(horizon=steps)))
    lower = loss.maximum * lower_limit(losses / loss.maximum, steps, delta)
    outcome = CONTRADICTED if lower > promised else CARRIES_OVER if upper <= promised else UNDECIDED
    outliers = [] if certified.fit_outliers else outliers_in(series, rows, model.orders, certified.modes)
    rms, warnings = rms_errors(model, series, without(outliers, series, rows, model.orders, 1)), list(data.notes)
    if outliers:
        named = described(outliers, series, columns.signals, data.where)
        warnings.append(
            f"{named} The RMS errors leave them out, but the outcome counts them unless they are --missing."
        )
    if isinstance(model, IntegerModel):
        warnings += [*saturation(model, series), *poor_free_run(model, rms)]
    if is_vacuous:
        warnings.append("The certificate cannot tell its model from none, so keeping its promise says little.")
    if any(source.sha256 in digests for source in data.sources):
        warnings.append("This is the file that was certified. Rows that the model was fitted on flatter it.")
    report = {
        "outcome": outcome,
        "verdict": _verdict(outcome, promised, [losses.mean(), lower, upper], loss, delta),
        "promised": promised,
        "empirical": losses.mean(),
        "lower": lower,
        "upper": upper,
        "delta": delta,
        "horizon": steps,
        "pairs": len(times),
        "rms": rms,
        "data": data.described(),
        "warnings": warnings,
    }
    return Verification(json.loads(strict_json(report)))


def _signals_of(options: dict[str, Any]) -> list[Column]:
    """Return the output and input columns that `options` name, as one list."""
    return Settings(output=options["output"], input=options["input"], na=1, nb=0).reading().signals


def lower_limit(losses: Array, steps: int, delta: float) -> float:
    """Return a lower confidence limit, at level `delta`, on the path risk of `losses` in [0, 1].

    This is `martingale` with a bet on high losses: ∏(1 + γ·loss)/(1 + γ·c) has mean 1, where c is each loss's
    expectation given the past. With n losses of forecasts H = `steps` ahead, the limit is the largest over the 16
    values of γ of (exp(mean ln(1 + γ·loss) − H·ln(16/δ)/n) − 1)/γ, and at least 0.
    """
    budget = steps * math.log(len(_STAKES) / delta) / len(losses)
    return max(0.0, *(math.expm1(np.log1p(stake * losses).mean() - budget) / stake for stake in _STAKES))


def model_of(document: dict[str, Any]) -> Runnable:
    """Rebuild the certified model from the document of a certificate of any format."""
    settings = Settings(**document["settings"])
    if settings.deploy:
        return IntegerModel.of_document(document)
    na, nb = (integer(name, document["model"][name], least=0) for name in ("na", "nb"))
    weights = [number("a coefficient", value) for value in np.ravel(document["quantized"]["coefficients"]).tolist()]
    size = na + nb * len(settings.input) + settings.intercept
    return FloatModel(Orders(na, nb, settings.delay), np.reshape(weights, (settings.modes, size)))


def _verdict(outcome: str, promised: float, seen: list[float], loss: Loss, delta: float) -> str:
    """Put the outcome in words. `seen` holds the mean loss, the lower limit and the upper limit."""
    limit = wording.shown(wording.rounded_up(min(promised, loss.maximum)), loss)
    mean, lower, upper = (wording.shown(value, loss) for value in seen)
    sure = f"at {100 * (1 - delta):.10g}% confidence"
    conclusions = {
        CARRIES_OVER: f"The promise carries over: along this record the risk is at most {upper}, {sure}.",
        UNDECIDED: f"That settles nothing: along this record the risk may be from {lower} to {upper}.",
        CONTRADICTED: f"The record contradicts the promise: along it the risk is at least {lower}, {sure}.",
    }
    return f"The certificate promises at most {limit}, and this record shows {mean}. {conclusions[outcome]}"
