"""The figure of a sweep over two numbers: a pair of heat maps for each bound.

The left map shows how useful the bound is, and the right one how near it comes to failing.
"""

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
from qbjax.plots.panels import Panel, SummaryRow, note_omissions
from qbjax.plots.scales import number_text
from qbjax.plots.style import literal, text_inches, told_apart, wrapped
from qbjax.study.results.labels import bound_labels
from qbjax.study.results.result import Result

_MOST_PAIRS = 8
_CAPTION = "Grey: inadmissible, withheld or not measured. Boxed: violated."


class _Quantity(NamedTuple):
    """What one column of maps shows. A value above 1 is bad, and is drawn in red.

    Attributes:
        name: the label of the colour bar.
        value: gives the value for a summary row, or None if the row has none.
        norm: maps values to the colour scale, with 1 at its centre.
        ticks: the ticks of the colour bar. Values are clipped to the first and the last for colouring.
    """

    name: str
    value: Callable[[SummaryRow], float | None]
    norm: Normalize
    ticks: Sequence[float]


def draw_maps(result: Result, panels: Sequence[Panel], keys: Sequence[str], inches: float) -> Figure:
    """Draw a pair of maps for each bound of each panel, in a figure that is `inches` wide.

    `keys[0]` is on the x axis and `keys[1]` on the y axis. Pairs beyond `_MOST_PAIRS` are left out, and the title says
    so.
    """
    labels = bound_labels(result.manifest)
    rows = result.rows()
    pairs = [(labels[name], panel.title, bound_rows) for panel in panels for name, bound_rows in panel.rows.items()]
    shown = pairs[:_MOST_PAIRS]
    quantities = _usefulness(rows), _nearness_to_failing(rows)
    x_values, y_values = (sorted({row["condition"][key] for row in rows}) for key in keys)
    width = inches / 2 - 0.45
    height = min(max(0.2 * len(y_values), 0.55), 1.3)
    figure = Figure(figsize=(inches, 1.2 + (height + 0.33 + 0.14 * (len(panels) > 1)) * len(shown)))
    axes = figure.subplots(len(shown), 2, sharex=True, sharey=True, squeeze=False)
    values_fit = width / len(x_values) > 0.26 and height / len(y_values) > 0.13
    names = _shortened_labels([name for name, _, _ in shown], inches - 0.8)
    titles = _shortened_labels([title for _, title, _ in shown], inches - 0.8)
    for (name, title, bound_rows), axes_pair in zip(shown, axes, strict=True):
        cells = {
            (y_values.index(row["condition"][keys[1]]), x_values.index(row["condition"][keys[0]])): row
            for row in bound_rows
        }
        for ax, quantity in zip(axes_pair, quantities, strict=True):
            _draw_map(ax, cells, (len(y_values), len(x_values)), quantity, values_fit)
        heading = "\n".join(filter(None, [names[name], titles[title]]))
        axes_pair[1].annotate(
            heading, (0, 1), (0, 3), axes_pair[0].transAxes, "offset points", fontsize=8, va="bottom"
        ).set_in_layout(False)
        axes_pair[0].set_title(" \n" * heading.count("\n") + " ", fontsize=8, pad=3)  # reserves space for the heading
    label_width = 0.02 + 0.85 * max(text_inches(number_text(value)) for value in x_values)
    if label_width * len(x_values) > width:
        label_width = 0.14
        for ax in axes[-1]:
            ax.tick_params(axis="x", labelrotation=90)
    for axis, values, most_ticks in (
        (axes[0, 0].xaxis, x_values, width / label_width),
        (axes[0, 0].yaxis, y_values, height / 0.14),
    ):
        positions = range(0, len(values), math.ceil(len(values) / most_ticks))
        axis.set_ticks(positions, [number_text(values[position]) for position in positions])
    for column, quantity in zip(axes.T, quantities, strict=True):
        column[-1].set_xlabel(literal(keys[0], width - 0.2))
        bar = figure.colorbar(
            ScalarMappable(quantity.norm, "RdBu_r"), ax=column, location="top", **_colour_bar_options(figure, width)
        )
        bar.set_ticks(list(quantity.ticks), labels=[f"{tick:g}" for tick in quantity.ticks])
        bar.minorticks_off()
        bar.ax.tick_params(labelsize=7)
        bar.set_label(wrapped(quantity.name, width + 0.2), fontsize=8)
    figure.supylabel(literal(keys[1], 0.7 * figure.get_figheight()), fontsize=9)
    if any(row["verdict"] == "violated" or row["tightness"] is None for row in rows):
        figure.supxlabel(_CAPTION, fontsize=7)
    note_omissions(figure, len(shown), len(pairs), "pairs of maps")
    return figure


def _shortened_labels(texts: Sequence[str], inches: float) -> dict[str, str]:
    """Map each distinct text to a version that is cut to `inches` and still differs from the others."""
    distinct = dict(enumerate(dict.fromkeys(texts)))
    return dict(zip(distinct.values(), told_apart(distinct, inches).values(), strict=True))


def _colour_bar_options(figure: Figure, width: float) -> dict[str, Any]:
    """Return options that give the colour bar of a map `width` inches wide the same thickness in any figure."""
    share = 0.08 / figure.get_figheight()
    return {"aspect": width / 0.08, "fraction": 3 * share, "pad": 2 * share, "extend": "max"}


def _usefulness(rows: Sequence[SummaryRow]) -> _Quantity:
    """Return the quantity of the left maps: the mean bound divided by the risk of predicting zero.

    Its colour scale is logarithmic and symmetric about 1, and reaches a factor of 100 at most.
    """

    def ratio(row: SummaryRow) -> float | None:
        is_comparable = row["mean_upper"] is not None and row["target"] != CLAIM and row["side"] == "upper"
        return row["mean_upper"] / row["baseline_risk"] if is_comparable and row["baseline_risk"] else None

    farthest = max((max(value, 1 / value) for value in map(ratio, rows) if value and 0 < value < math.inf), default=1)
    top = next((limit for limit in (2, 5, 10, 20, 50) if limit >= farthest), 100)
    return _Quantity("mean bound / risk of predicting zero", ratio, LogNorm(1 / top, top, clip=True), (1 / top, 1, top))


def _nearness_to_failing(rows: Sequence[SummaryRow]) -> _Quantity:
    """Return the quantity of the right maps: the violation rate divided by δ.

    With no violation anywhere, rates would show nothing, so it is then the tightness: the share of its width that a
    bound needed.
    """
    if not any(row["violations"] for row in rows):
        return _Quantity("tightness; no trial violated", lambda row: row["tightness"], Normalize(0, 2), (0, 1, 2))
    top = max(2, *(math.ceil(row["rate"] / row["delta"]) for row in rows if row["trials"]))
    return _Quantity("violation rate / δ", _rate_over_delta, TwoSlopeNorm(1, 0, top), (0, 1, top))


def _rate_over_delta(row: SummaryRow) -> float | None:
    """Return a row's violation rate divided by δ, or None if its interval is all of [0, 1], as when it is withheld."""
    says_nothing = (row["ci_low"], row["ci_high"]) == (0, 1)
    return None if says_nothing else row["rate"] / row["delta"]


def _draw_map(
    ax: Axes, cells: dict[tuple[int, int], SummaryRow], shape: tuple[int, int], quantity: _Quantity, values_fit: bool
) -> None:
    """Draw one heat map. A cell with no value is grey, and one whose verdict is "violated" is boxed.

    Args:
        cells: the summary row at each (y index, x index).
        shape: the numbers of y values and of x values.
        values_fit: whether the cells are large enough to have their values written in them.
    """
    values = np.full(shape, np.nan)
    colour_map = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    for (y_index, x_index), row in cells.items():
        value = quantity.value(row) if row["trials"] else None
        if value is not None:
            values[y_index, x_index] = np.clip(value, quantity.ticks[0], quantity.ticks[-1])
            if values_fit:
                text_colour = "white" if abs(quantity.norm(values[y_index, x_index]) - 0.5) > 0.3 else "black"
                ax.text(x_index, y_index, _cell_text(value), ha="center", va="center", fontsize=6.5, color=text_colour)
        if row["verdict"] == "violated":
            corners = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) / 2
            ax.plot(x_index + corners[0], y_index + corners[1], color="black", linewidth=1 if values_fit else 0.4)
    edges = (np.arange(size + 1) - 0.5 for size in reversed(shape))
    ax.pcolormesh(*edges, np.ma.masked_invalid(values), cmap=colour_map, norm=quantity.norm)
    ax.set(xlim=(-0.5, shape[1] - 0.5), ylim=(-0.5, shape[0] - 0.5))
    ax.tick_params(labelsize=7, length=0)
    ax.spines[:].set_visible(False)


def _cell_text(value: float) -> str:
    """Format a value in the few characters that fit a cell."""
    if 0 < value < 0.005:
        return "≪1"
    if value == math.inf:
        return "∞"
    if abs(value) < 10:
        return f"{value:.2f}"
    return f"{value:.3g}" if value < 1000 else "≫1"
