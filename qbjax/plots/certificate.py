"""The figure of a certificate: the certified forecasts, the free run, and the bound against the number of bits."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qbjax.certification import Certificate
from qbjax.certification.candidates import Candidate
from qbjax.certification.evidence import Evidence
from qbjax.errors import InputError, instance
from qbjax.plots.style import GREY, NARROW, Width, colour, house_style, inches_of, literal

_WINDOW = 300
"""How many samples a close-up of the record shows."""
_WIDTHS = [2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32]
"""The bits per coefficient at which the bound is drawn."""
_DEPLOYED_WIDTHS = [4, 6, 8, 12, 16, 24, 32]
"""The bits per coefficient at which the bound is drawn for a model in integer arithmetic (`--deploy`)."""
_MEASURED: dict[str, Any] = {"color": "#BBBBBB", "label": "measured"}
_ABOVE: dict[str, Any] = {"ncols": 2, "loc": "lower left", "bbox_to_anchor": (0, 1)}
"""Options that put a legend above its axes."""
_SNUG = {"fontsize": 7, "columnspacing": 1, "handlelength": 1.5, "borderaxespad": 0}
"""Options that make a legend compact enough for a narrow figure."""


@house_style()
def certificate_figure(certificate: Certificate, *, width: Width | None = None) -> Figure:
    """Draw a certified model's forecasts and their errors, and its bound against the bits per coefficient.

    If the certificate reports a free run, in which the model is fed its own outputs, that is drawn too, although the
    bound does not cover it.

    Args:
        certificate: what `certify` returned. One from `load_certificate` holds no data to draw, and is refused.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres from 75 to 500; by default, what suits a
            screen.

    Returns:
        A matplotlib `Figure`, which `save_figure` can write.
    """
    instance("certificate", certificate, Certificate, "what certify returned")
    evidence, document = certificate._evidence, certificate.document
    if evidence is None:
        raise InputError("a stored certificate holds no data to draw; run its command again with --plot")
    has_free_run = bool(document["rms"]["free_running_rows"])
    inches = 9 if width is None else inches_of(width)
    rows: Any
    if inches < NARROW:
        heights = {"fit": 1.4, "error": 1.0, "bits": 2.7} | ({"run": 1.4, "end": 1.4} if has_free_run else {})
        figure = Figure(figsize=(inches, sum(heights.values())))
        rows = [[name] for name in heights]
        axes = figure.subplot_mosaic(rows, height_ratios=[height - 0.5 for height in heights.values()])
    else:
        figure = Figure(figsize=(inches, 6.2 if has_free_run else 3.9))
        rows = [["fit", "bits"], ["error", "bits"], ["run", "end"]][: 2 + has_free_run]
        axes = figure.subplot_mosaic(rows, height_ratios=[2, 1, 2][: len(rows)], width_ratios=[5, 4])
    _draw_forecasts(axes["fit"], axes["error"], evidence.candidate, document)
    _draw_bits(axes["bits"], evidence, document)
    axes["bits"].legend(**_ABOVE | _SNUG if inches < NARROW else {})
    if width is None:
        axes["bits"].set_title("The same fit at other word lengths")
    if has_free_run:
        _draw_free_run(axes["run"], axes["end"], evidence.candidate, document)
    return figure


def _draw_forecasts(fit: Axes, error: Axes, candidate: Candidate, document: dict[str, Any]) -> None:
    """Draw measured outputs and their forecasts on `fit`, and the errors and any tolerance on `error`.

    The window is the middle of the samples that the bound is on. For a switched model, each sample is compared with the
    mode whose forecast is nearest.
    """
    pairs = candidate.pairs
    steps = document["horizon"]
    shade = colour(document["bound"])
    times = pairs.judged_times[max(0, len(pairs.judged_times) - _WINDOW) // 2 :][:_WINDOW]
    y = pairs.record.y[times]
    forecasts = candidate.model.forecasts(pairs.signals, times, steps)
    # `y` has shape (times,), and `forecasts` has shape (modes, times).
    nearest = np.take_along_axis(forecasts, abs(y - forecasts).argmin(0)[None], 0)[0]
    is_switched = len(forecasts) > 1
    ahead = "one step" if steps == 1 else f"{steps} steps"
    label = "nearest quantized mode" if is_switched else f"quantized model, {ahead} ahead"
    fit.plot(times, y, linewidth=3, **_MEASURED)
    fit.plot(times, nearest, color=shade, linewidth=1, label=label)
    fit.set(ylabel=literal(pairs.settings.output, 1), xticklabels=[])
    inches = fit.figure.bbox.width / fit.figure.dpi
    fit.legend(**_ABOVE | {"ncols": 2 if inches >= 8 else 1})
    error.plot(times, y - nearest, color=shade, linewidth=0.8)
    error.set(xlabel="sample", ylabel="residual" if is_switched else "error")
    if tolerance := document["loss"].get("tolerance"):
        for level in (-tolerance, tolerance):
            error.axhline(level, color=GREY, linestyle=":", linewidth=1)


def _draw_free_run(whole: Axes, end: Axes, candidate: Candidate, document: dict[str, Any]) -> None:
    """Draw the free run over the measured output: all of it, thinned, on `whole`, and its last samples on `end`."""
    pairs = candidate.pairs
    rms = document["rms"]["free_running"]
    times = pairs.measured_rows[: document["rms"]["free_running_rows"]]
    y = pairs.record.y[times]
    run = candidate.model.free_run(pairs.signals, times)
    margin = 0.3 * (np.ptp(y) or 1)
    run = np.where(abs(run - y.mean()) < 10 * margin, run, np.nan)  # hide values far outside the plot
    for ax, part in ((whole, slice(None, None, 1 + len(times) // 5000)), (end, slice(-_WINDOW, None))):
        ax.plot(times[part], y[part], linewidth=1.5 if ax is whole else 3, **_MEASURED)
        ax.plot(times[part], run[part], color="#0077BB", linewidth=0.6 if ax is whole else 1, label="free run")
        ax.set_xlabel("sample")
    whole.set(ylabel=literal(pairs.settings.output, 1), ylim=(y.min() - margin, y.max() + margin))
    whole.legend(**_ABOVE)
    end.set_title("It diverges" if rms is None else f"RMS error {rms:.3g}: not certified")


def _draw_bits(ax: Axes, evidence: Evidence, document: dict[str, Any]) -> None:
    """Draw the bound and the empirical loss that the same fit would have in fixed point of each number of bits.

    A star marks the certificate itself, and horizontal lines its baselines. A loss of zero is left out, since the axis
    is logarithmic.
    """
    settings = evidence.candidate.pairs.settings
    name = document["bound"]
    bit_widths = sorted({*(_DEPLOYED_WIDTHS if settings.deploy else _WIDTHS), *settings.bits})
    entries = evidence.bounds_against_bits(bit_widths)
    ax.plot(bit_widths, [entry["upper"] for entry in entries], "o-", color=colour(name), label=f"{name} bound")
    empirical = [entry["empirical"] or np.nan for entry in entries]
    ax.plot(bit_widths, empirical, ".--", color=colour(name), linewidth=0.8, label="empirical loss")
    ax.plot(evidence.candidate.bits, document["upper"], "*", color="black", markersize=11, label="this certificate")
    for (baseline, value), style in zip(document["baselines"].items(), ("-", "--", ":"), strict=False):
        ax.axhline(
            value or np.nan, color=GREY, linestyle=style, linewidth=1, label=f"baseline: {baseline.replace('_', ' ')}"
        )
    ax.set(yscale="log", xlabel="bits a coefficient, fixed point", ylabel=f"{document['loss']['kind']} loss")
    ax.grid()
