"""The figure of a coverage study: violation rates against δ, and bounds against the true risk."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qbjax.bounds.bound import CLAIM
from qbjax.errors import instance
from qbjax.plots.panels import SummaryRow
from qbjax.plots.scales import label_logarithmically, scale_for_rates, thin_out
from qbjax.plots.style import (
    GREY,
    NARROW,
    Width,
    colour,
    colours,
    house_style,
    inches_of,
    text_inches,
    told_apart,
    wrapped,
)
from qbjax.study.results.labels import (
    bound_labels,
    built_in_kinds,
    conditions_of_rows,
    labels_of_rows,
)
from qbjax.study.results.result import Result
from qbjax.study.trial.verdict import is_weak, verdict_text

MOST_ROWS = 60
_WEAK = "weak: half the width would pass too; try qbjax falsify"
_BLANK = {"facecolor": "white", "linewidth": 0, "pad": 1}
"""A white box behind a heading, which hides the lines that it crosses."""

ColourOf = Callable[[str], str]
"""A function from a bound's name to its colour."""


@house_style()
def coverage_figure(result: Result, title: str = "", *, width: Width | None = None) -> Figure:
    """Draw a line for each condition and bound of a study that has trials, up to the first 60.

    The left panel shows the violation rate with its 95% interval, against δ. The right panel shows the mean bound,
    beside the true risk and the risk of predicting zero.

    Args:
        result: what `run` or `load_result` returned.
        title: the text above the figure.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres from 75 to 500; by default, what suits a
            screen.

    Returns:
        A matplotlib `Figure`, which `save_figure` can write.
    """
    manifest = instance("result", result, Result, "what run or load_result returned").manifest
    names = bound_labels(manifest)
    shades = colours(built_in_kinds(manifest))
    inches = None if width is None else inches_of(width)
    labelled = zip(result.rows(), conditions_of_rows(manifest), labels_of_rows(manifest), strict=True)
    measured = [(row, number, label) for row, number, label in labelled if row["trials"]]
    shown = measured[:MOST_ROWS]
    labels = told_apart({number: label for _, number, label in shown}, inches - 0.3 if inches else 2.7)
    short_names = told_apart(dict(enumerate(names.values())), min(0.27 * inches, 1.5) if inches else 1.8)
    names = dict(zip(names, short_names.values(), strict=True))
    # The layouts need two more keys: "where", the label of the condition, and "name", that of the bound.
    rows = [row | {"where": labels[number], "name": _bound_label(names[row["bound"]], row)} for row, number, _ in shown]
    figure = Figure()
    if inches is None:
        _lay_out_for_a_screen(figure, rows, shades.__getitem__)
    else:
        _lay_out_for_print(figure, rows, shades.__getitem__, inches)
    omission_note = f"The first {MOST_ROWS} of {len(measured):,} rows" if len(measured) > MOST_ROWS else ""
    figure.suptitle(wrapped(". ".join(filter(None, [title, omission_note])), 0.8 * figure.get_figwidth()), fontsize=10)
    return figure


def _lay_out_for_a_screen(figure: Figure, rows: Sequence[SummaryRow], colour_of: ColourOf) -> None:
    """Size the figure to fit its labels, and draw both panels with the condition and the bound named on each line."""
    labels = [" · ".join(filter(None, [row["where"], row["name"]])) for row in rows]
    figure.set_size_inches(7.9 + 1.15 * max(map(text_inches, labels), default=0), 1.6 + 0.3 * len(rows))
    rates, risks = figure.subplots(1, 2, sharey=True)
    draw_rates(rates, rows, labels, colour_of)
    _mark_risks(risks, rows, colour_of)
    for position, row in enumerate(rows):
        if row["mean_upper"] is not None:
            _write_beside(risks, position, f"{row['mean_upper']:.3g}")


def _lay_out_for_print(figure: Figure, rows: Sequence[SummaryRow], colour_of: ColourOf, inches: float) -> None:
    """Draw both panels in a figure that is `inches` wide.

    To save width, a condition's label is a heading above its rows, and is not repeated beside each. A figure narrower
    than `NARROW` also leaves out the counts and verdicts.
    """
    lines: list[SummaryRow | None] = []  # None leaves a line free for a heading
    headings: dict[int, str] = {}
    for condition_label, condition_rows in groupby(rows, lambda row: row["where"]):
        if condition_label:
            headings[len(lines)] = condition_label
            lines.append(None)
        lines += condition_rows
    figure.set_size_inches(inches, 1.1 + 0.17 * len(lines))
    rates, risks = figure.subplots(1, 2, sharey=True)
    _mark_rates(rates, lines, colour_of)
    _mark_risks(risks, lines, colour_of)
    positions = [position for position, row in enumerate(lines) if row]
    names = [row["name"] for row in rows]
    rates.set_yticks(positions, names)
    left_caption = rates.get_xlabel()
    if any(map(is_weak, rows)):
        left_caption += "; open: holds (weak)"
    right_caption = risks.get_xlabel().replace("\n", "; ")
    figure.supxlabel(wrapped(f"Left: {left_caption}. Right: {right_caption}.", inches, 5), fontsize=7)
    rates.set_xlabel("violation rate", fontsize=8)
    risks.set_xlabel("means", fontsize=8)
    for position, text in headings.items():
        style: dict[str, Any] = {"va": "center", "fontsize": 8, "style": "italic", "bbox": _BLANK}
        risks.annotate(text, (0.01, position), xycoords=(figure.transFigure, "data"), **style).set_in_layout(False)
    if inches >= NARROW:
        for position, row in zip(positions, rows, strict=True):
            _write_beside(rates, position, _outcome(row))
    panel_inches = (inches - max(map(text_inches, names), default=0) - (0.5 if inches < NARROW else 2)) / 2
    for ax in (rates, risks):
        ax.tick_params(labelsize=8, left=False)
        ax.spines["left"].set_visible(False)
        thin_out(ax.xaxis, 3 if inches < NARROW else 5, panel_inches)


def draw_rates(ax: Axes, rows: Sequence[SummaryRow], labels: Sequence[str], colour_of: ColourOf = colour) -> None:
    """Draw each summary row's violation rate with its 95% interval and its δ, and write its count and verdict.

    `labels` name the rows on the y axis, and `colour_of` gives the colour of a bound from its name.
    """
    _mark_rates(ax, rows, colour_of)
    for position, row in enumerate(rows):
        _write_beside(ax, position, _outcome(row))
    ax.set_yticks(range(len(rows)), labels)
    if any(map(is_weak, rows)):
        ax.set_xlabel(f"{ax.get_xlabel()}\n{_WEAK}")


def _mark_rates(ax: Axes, lines: Sequence[SummaryRow | None], colour_of: ColourOf) -> None:
    """Plot each row's violation rate, interval and δ, from the top down. None leaves its line empty.

    The marker is hollow if the verdict is "holds (weak)".
    """
    rows = {position: row for position, row in enumerate(lines) if row}
    for position, row in rows.items():
        shade, rate = colour_of(row["bound"]), row["rate"]
        face = "white" if is_weak(row) else shade
        errors = [[rate - row["ci_low"]], [row["ci_high"] - rate]]
        ax.errorbar(rate, position, xerr=errors, fmt="o", color=shade, mfc=face, capsize=3, clip_on=False)
        ax.plot([row["delta"]] * 2, [position - 0.5, position + 0.5], color="black", linestyle="--", linewidth=1)
    scale_for_rates(ax.xaxis, list(rows.values()))
    ax.set(xlim=(0, 1), ylim=(max(len(lines), 1) - 0.5, -0.5), xlabel="violation rate with 95% interval; dashed: δ")
    ax.grid(axis="x")


def _mark_risks(ax: Axes, lines: Sequence[SummaryRow | None], colour_of: ColourOf) -> None:
    """Plot each row's mean bound, true risk and risk of predicting zero. None leaves its line empty.

    The axis is logarithmic, unless no bound is positive and finite, or a claim's mean limit or value is not positive.
    """
    rows = {position: row for position, row in enumerate(lines) if row and row["mean_upper"] is not None}
    for position, row in rows.items():
        shade, span = colour_of(row["bound"]), [position - 0.5, position + 0.5]
        ax.plot(row["mean_upper"], position, "D", color=shade, clip_on=False, in_layout=False)
        if row["mean_risk"] is not None:
            ax.plot([row["mean_risk"], row["mean_upper"]], [position] * 2, color=shade, linewidth=1, alpha=0.5)
            ax.plot([row["mean_risk"]] * 2, span, color="black", linewidth=1)
        if row["baseline_risk"] is not None:
            ax.plot([row["baseline_risk"]] * 2, span, color=GREY, linestyle=":", linewidth=1.3)
    claims = [row for row in rows.values() if row["target"] == CLAIM]
    unclipped = [row for row in rows.values() if row["target"] == CLAIM or row["side"] == "lower"]
    is_signed = any(min(row["mean_risk"] or 0, row["mean_upper"]) <= 0 for row in unclipped)
    if any(0 < row["mean_upper"] < math.inf for row in rows.values()) and not is_signed:
        ax.set_xscale("log")
        label_logarithmically(ax.xaxis)
    captions = []
    if len(claims) < len(rows):
        captions.append("mean bound; solid: true risk; dotted: predicting zero")
    if claims:
        captions.append("a claim's mean limit; solid: its mean value")
    ax.set_xlabel("\n".join(captions))
    ax.tick_params(left=False)
    ax.grid(axis="x")


def _write_beside(ax: Axes, place: int, text: str) -> None:
    """Write `text` just to the right of the axes, on the line at y = `place`."""
    ax.annotate(text, (1.01, place), xycoords=("axes fraction", "data"), va="center", fontsize=8)


def _outcome(row: SummaryRow) -> str:
    """Return a row's violations, trials and verdict as text, such as "3 / 1,000 holds"."""
    return f"{row['violations']:,} / {row['trials']:,}  {verdict_text(row)}"


def _bound_label(label: str, row: SummaryRow) -> str:
    """Return a bound's label with its spacing, if any, and with its target if that is not the stationary risk."""
    details = [f"a = {row['spacing']}"] if row["spacing"] else []
    if row["side"] == "lower":
        details.append("lower bound")
    if row["target"] == CLAIM:
        details.append(CLAIM)
    elif row["target"] != "stationary":
        details.append(f"{row['target']} risk".replace("_", "-"))
    return f"{label} ({', '.join(details)})" if details else label
