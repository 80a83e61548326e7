"""The figure of `tail`: the chance that a trial needs more than a given share of each bound's width."""

from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from qbjax.errors import instance
from qbjax.plots.panels import note_omissions
from qbjax.plots.style import GREY, NARROW, Width, colours, house_style, inches_of, literal, wrapped
from qbjax.splitting.folder import read_summary
from qbjax.splitting.result import Tail
from qbjax.study.results.labels import bound_labels, built_in_kinds, condition_labels

_MOST_PANELS = 6
_FAR_FROM_VIOLATION = 0.1
"""If a curve ends below this share, the shares get a log scale, or it would lie along the axis."""


@house_style()
def tail_figure(result: Tail | str | PathLike[str], *, width: Width = "column") -> Figure:
    """Draw each bound's curve, with a panel for each of the first six conditions.

    A bound is violated to the right of the share 1, and its δ is the dashed line. So a curve that crosses 1 below that
    line holds. The rate at the crossing has its 95% interval, and a cross ends a curve whose runs came to disagree.

    Args:
        result: what `qbjax.tail` returned, or the folder that it wrote to.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres.

    Returns:
        A matplotlib `Figure`, for `save_figure`.
    """
    instance("result", result, Tail | str | PathLike, "what qbjax.tail returns, or its folder")
    result = result if isinstance(result, Tail) else read_summary(Path(result))
    manifest, inches, rows = result.manifest, inches_of(width), iter(result.rows())
    panels = [list(islice(rows, len(condition["bounds"]))) for condition in manifest["conditions"][:_MOST_PANELS]]
    shades, labels = colours(built_in_kinds(manifest)), bound_labels(manifest)
    columns, legend_columns = (1, 3) if inches < NARROW else (min(2, len(panels)), 4)
    lines = -(-len(panels) // columns)

    height = lines * (2.4 if inches < NARROW or columns > 1 else 3.4) + 0.2 * -(-len(labels) // legend_columns)
    figure, handles = Figure(figsize=(inches, height + 0.2)), {}
    for place, (panel, title) in enumerate(zip(panels, condition_labels(manifest), strict=False)):
        ax = figure.add_subplot(lines, columns, place + 1, title=wrapped(title, inches / columns - 0.7, 2))
        for row in panel:
            if row["curve"]:
                handles[row["bound"]] = _draw_curve(ax, row, shades[row["bound"]])
        _draw_frame(ax, panel)
    if handles:
        names = [literal(labels[name], inches / min(legend_columns, len(handles)) - 0.42) for name in handles]
        style: dict[str, Any] = {"handlelength": 1.2, "columnspacing": 1, "handletextpad": 0.5}
        figure.legend(handles.values(), names, loc="outside lower center", ncols=legend_columns, **style)
    note_omissions(figure, len(panels), len(manifest["conditions"]), "conditions")
    return figure


def _draw_curve(ax: Axes, row: dict[str, Any], shade: str) -> Any:
    """Draw one row's curve, and return its line for the legend."""
    shares, chances = np.array(row["curve"]).T
    (line,) = ax.plot(shares, chances, color=shade, marker="." if len(shares) < 4 else None)
    if (rate := row["log10_rate"]) is not None:
        errors = [[rate - min(row["log10_low"] or rate, rate)], [row["log10_high"] - rate]]
        ax.errorbar(1, rate, errors, marker="o", markersize=3.5, color=shade, capsize=2)
    elif row["verdict"] == "inconclusive":
        ax.plot(shares[-1], chances[-1], "x", color=shade)
    return line


def _draw_frame(ax: Axes, rows: list[dict[str, Any]]) -> None:
    """Mark δ and the share 1, and choose the scales and the labels."""
    delta, ends = rows[0]["delta"], [row["curve"][-1][0] for row in rows if row["curve"]]
    ax.axhline(np.log10(delta), color=GREY, linestyle="--", linewidth=1)
    ax.axvline(1, color=GREY, linewidth=1)
    where = {"xycoords": ("axes fraction", "data"), "xytext": (3, -3), "textcoords": "offset points", "va": "top"}
    ax.annotate(f"δ = {delta:g}", (0, np.log10(delta)), color=GREY, fontsize=8, **where)  # type: ignore[arg-type]
    if not ends:
        ax.text(0.5, 0.5, "No curve was measured.", transform=ax.transAxes, ha="center", color=GREY)
    elif 0 < min(ends) < _FAR_FROM_VIOLATION:
        ax.set_xscale("log", nonpositive="mask")
        ax.set_xlim(min(ends) / 30, 1.3 * max(1, *ends))
        ax.xaxis.set_major_locator(LogLocator(numticks=6))
        ax.xaxis.set_major_formatter("{x:g}")
    else:  # a negative share, of a trial whose risk is under its empirical risk, is of little interest
        ax.set_xlim(left=max(ax.get_xlim()[0], min(0, *ends) - 0.1 * max(1, *ends)))
    ax.set_ylim(min(ax.get_ylim()[0], np.log10(delta) - 1), 0)
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:g}}}$" if power else "1")
    is_claim = all(row["target"] == "claim" for row in rows)
    ax.set(
        xlabel="value / limit" if is_claim else "share of the bound's width", ylabel="chance that a trial needs more"
    )
    ax.grid()
