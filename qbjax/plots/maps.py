"""For each bound, two maps over two swept numbers: how useful it is, and how near it comes to failing."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, TwoSlopeNorm
from matplotlib.figure import Figure

from qbjax.bounds.bound import CLAIM
from qbjax.plots.panels import Panel, Row, own_up_to_cut
from qbjax.plots.scales import number_text
from qbjax.plots.style import literal, text_inches, told_apart, wrapped
from qbjax.study.results.labels import bound_labels
from qbjax.study.results.result import Result

_MOST_PAIRS = 8
_KEY = "Grey: inadmissible, withheld or not measured. Boxed: violated."


class _Quantity(NamedTuple):
    """Above 1 is bad, and red."""

    name: str
    of: Callable[[Row], float | None]
    norm: Normalize
    ticks: Sequence[float]


def draw_maps(result: Result, panels: Sequence[Panel], keys: Sequence[str], inches: float) -> Figure:
    labels, rows = bound_labels(result.manifest), result.rows()
    pairs = [(labels[name], panel.title, own) for panel in panels for name, own in panel.rows.items()]
    shown, quantities = pairs[:_MOST_PAIRS], (_usefulness(rows), _danger(rows))
    across, up = (sorted({row["condition"][key] for row in rows}) for key in keys)
    width, height = inches / 2 - 0.45, min(max(0.2 * len(up), 0.55), 1.3)
    figure = Figure(figsize=(inches, 1.2 + (height + 0.33 + 0.14 * (len(panels) > 1)) * len(shown)))
    axes = figure.subplots(len(shown), 2, sharex=True, sharey=True, squeeze=False)
    has_room = width / len(across) > 0.26 and height / len(up) > 0.13
    names, titles = (_short(texts, inches - 0.8) for texts in list(zip(*shown, strict=True))[:2])
    for (name, title, own), pair in zip(shown, axes, strict=True):
        cells = {(up.index(row["condition"][keys[1]]), across.index(row["condition"][keys[0]])): row for row in own}
        for ax, quantity in zip(pair, quantities, strict=True):
            _draw_map(ax, cells, (len(up), len(across)), quantity, has_room)
        heading = "\n".join(filter(None, [names[name], titles[title]]))
        pair[1].annotate(
            heading, (0, 1), (0, 3), pair[0].transAxes, "offset points", fontsize=8, va="bottom"
        ).set_in_layout(False)
        pair[0].set_title(" \n" * heading.count("\n") + " ", fontsize=8, pad=3)  # keeps room for the heading
    label_width = 0.02 + 0.85 * max(text_inches(number_text(value)) for value in across)
    if label_width * len(across) > width:
        label_width = 0.14
        for ax in axes[-1]:
            ax.tick_params(axis="x", labelrotation=90)
    for axis, values, most in ((axes[0, 0].xaxis, across, width / label_width), (axes[0, 0].yaxis, up, height / 0.14)):
        places = range(0, len(values), math.ceil(len(values) / most))
        axis.set_ticks(places, [number_text(values[place]) for place in places])
    for column, quantity in zip(axes.T, quantities, strict=True):
        column[-1].set_xlabel(literal(keys[0], width - 0.2))
        bar = figure.colorbar(ScalarMappable(quantity.norm, "RdBu_r"), ax=column, location="top", **_bar(figure, width))
        bar.set_ticks(list(quantity.ticks), labels=[f"{tick:g}" for tick in quantity.ticks])
        bar.minorticks_off()
        bar.ax.tick_params(labelsize=7)
        bar.set_label(wrapped(quantity.name, width + 0.2), fontsize=8)
    figure.supylabel(literal(keys[1], 0.7 * figure.get_figheight()), fontsize=9)
    if any(row["verdict"] == "violated" or row["tightness"] is None for row in rows):
        figure.supxlabel(_KEY, fontsize=7)
    own_up_to_cut(figure, len(shown), len(pairs), "pairs of maps")
    return figure


def _short(texts: Sequence[str], inches: float) -> dict[str, str]:
    distinct = dict(enumerate(dict.fromkeys(texts)))
    return dict(zip(distinct.values(), told_apart(distinct, inches).values(), strict=True))


def _bar(figure: Figure, width: float) -> dict[str, Any]:
    """Of the same thickness, however tall the figure."""
    share = 0.08 / figure.get_figheight()
    return {"aspect": width / 0.08, "fraction": 3 * share, "pad": 2 * share, "extend": "max"}


def _usefulness(rows: Sequence[Row]) -> _Quantity:
    def ratio(row: Row) -> float | None:
        is_comparable = row["mean_upper"] is not None and row["target"] != CLAIM and row["baseline_risk"]
        return row["mean_upper"] / row["baseline_risk"] if is_comparable else None

    farthest = max((max(own, 1 / own) for own in map(ratio, rows) if own and 0 < own < math.inf), default=1)
    top = next((limit for limit in (2, 5, 10, 20, 50) if limit >= farthest), 100)
    return _Quantity("mean bound / risk of predicting zero", ratio, LogNorm(1 / top, top, clip=True), (1 / top, 1, top))


def _danger(rows: Sequence[Row]) -> _Quantity:
    """With no violation anywhere, rates would show nothing."""
    if not any(row["violations"] for row in rows):
        return _Quantity("tightness; no trial violated", lambda row: row["tightness"], Normalize(0, 2), (0, 1, 2))
    top = max(2, *(math.ceil(row["rate"] / row["delta"]) for row in rows if row["trials"]))
    return _Quantity("violation rate / δ", _rate_over_delta, TwoSlopeNorm(1, 0, top), (0, 1, top))


def _rate_over_delta(row: Row) -> float | None:
    says_nothing = (row["ci_low"], row["ci_high"]) == (0, 1)
    return None if says_nothing else row["rate"] / row["delta"]


def _draw_map(
    ax: Axes, cells: dict[tuple[int, int], Row], shape: tuple[int, int], quantity: _Quantity, has_room: bool
) -> None:
    values, shades = np.full(shape, np.nan), matplotlib.colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    for (line, column), row in cells.items():
        if row["trials"] and (value := quantity.of(row)) is not None:
            values[line, column] = np.clip(value, quantity.ticks[0], quantity.ticks[-1])
            if has_room:
                ink = "white" if abs(quantity.norm(values[line, column]) - 0.5) > 0.3 else "black"
                ax.text(column, line, _cell_text(value), ha="center", va="center", fontsize=6.5, color=ink)
        if row["verdict"] == "violated":
            corners = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) / 2
            ax.plot(column + corners[0], line + corners[1], color="black", linewidth=1 if has_room else 0.4)
    edges = (np.arange(size + 1) - 0.5 for size in reversed(shape))
    ax.pcolormesh(*edges, np.ma.masked_invalid(values), cmap=shades, norm=quantity.norm)
    ax.set(xlim=(-0.5, shape[1] - 0.5), ylim=(-0.5, shape[0] - 0.5))
    ax.tick_params(labelsize=7, length=0)
    ax.spines[:].set_visible(False)


def _cell_text(value: float) -> str:
    if 0 < value < 0.005:
        return "≪1"
    return "∞" if value == math.inf else f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}" if value < 1000 else "≫1"
