"""The figure of a study's search: the violation rate over the region that `falsify` searched."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from qbjax.bounds import BOUNDS
from qbjax.errors import InputError, instance
from qbjax.falsification import Falsification
from qbjax.falsification.outcome import RATE_LABEL, plotted_quantity
from qbjax.falsification.region import is_logarithmic
from qbjax.plots.style import GREY, Width, colours, house_style, inches_of, literal, told_apart, wrapped

_COLUMNS = 3

PlottedPoint = dict[str, Any]
"""An entry of `Falsification.points`, which is one bound at one point, with the value to plot added as `height`."""


@house_style()
def search_figure(found: Falsification, *, width: Width | None = None) -> Figure:
    """Draw the violation rate over δ along each range of a study's `search` table.

    With several ranges, a last panel maps the first two. If no trial was violated, the figure shows the share of its
    width that each bound needed instead. Either way, a bound fails above 1.

    Args:
        found: what `falsify` returned for a study. The search of a single bound has no region, and is refused.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres from 75 to 500; by default, what suits a
            screen.

    Returns:
        A matplotlib `Figure`, which `save_figure` can write.
    """
    if not instance("found", found, Falsification, "what falsify returned").ranges:
        raise InputError("found is the search of a bound, which has no region; falsify a study")
    keys = list(found.ranges)
    quantity, values = plotted_quantity(found.points)
    points = [point | {"height": height} for point, height in zip(found.points, values, strict=True)]
    panels = len(keys) + 1 if len(keys) > 1 else 1
    inches = 2.6 + 3.2 * min(panels, _COLUMNS) if width is None else inches_of(width)
    columns = min(panels, _COLUMNS, max(1, int(inches / 3)))
    rows = -(-panels // columns)
    figure = Figure(figsize=(inches, 0.8 + (3.0 if width is None else 2.1) * rows))
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for ax, key in zip(axes, keys, strict=False):
        _draw_profile(ax, found, points, key, quantity)
    if len(keys) > 1:
        _draw_map(axes[-1], found, points, quantity)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(1 + columns, int(inches / 2.8))
    )
    remark = "" if quantity == RATE_LABEL else ", with no violation in any trial"
    figure.suptitle(wrapped(f"{Path(found.subject).name}: {found.verdict}{remark}", 0.8 * inches), fontsize=10)
    return figure


def _draw_profile(ax: Axes, falsification: Falsification, points: list[PlottedPoint], key: str, quantity: str) -> None:
    """Plot each bound's `quantity` against the searched key `key`, with a star at a confirmed counterexample.

    If no other key varies, the points are joined into a curve, and a rate gets its 95% band.
    """
    bounds = falsification.families  # for a study, there is an entry for each bound
    # A user's function that has the name of a built-in bound must not take its colour.
    user_functions = {
        getattr(getattr(entry, "function", entry), "__name__", "") for entry in falsification.study.bounds or ()
    }
    shades = colours(
        {bound.name: bound.name if bound.name in BOUNDS.keys() - user_functions else None for bound in bounds}
    )
    label_inches = max(1.6, ax.figure.bbox.width / ax.figure.dpi / (2 * max(2, len(bounds))) - 0.4)
    names = told_apart(dict(enumerate(bound.name for bound in bounds)), label_inches)
    for bound, name in zip(bounds, names.values(), strict=True):
        bound_points = sorted((p for p in points if p["bound"] == bound.name), key=lambda p: p["condition"][key])
        values = [p["condition"][key] for p in bound_points]
        is_curve = all(len(p["condition"]) == 1 for p in bound_points)
        shade = shades[bound.name]
        # Matplotlib leaves out of the legend any label that starts with an underscore.
        label = f"{name}: {bound.verdict}".lstrip("_")
        ax.plot(
            values,
            [p["height"] for p in bound_points],
            "o-" if is_curve else "o",
            color=shade,
            markersize=3,
            label=label,
            clip_on=False,
        )
        if is_curve and quantity == RATE_LABEL:
            low, high = ([p[end] / p["delta"] for p in bound_points] for end in ("ci_low", "ci_high"))
            ax.fill_between(values, low, high, color=shade, alpha=0.15, linewidth=0)
    worst = falsification.counterexample
    if worst and worst.condition and worst.rate:
        star: dict[str, Any] = {
            "marker": "*",
            "s": 170,
            "facecolor": "gold",
            "edgecolor": "black",
            "zorder": 4,
            "clip_on": False,
        }
        ax.scatter(worst.condition[key], worst.rate / worst.delta, label="confirmed on fresh trials", **star)
    ax.axhline(1, color="black", linestyle="--", linewidth=1, label="above this a bound fails")
    ax.set(
        xlabel=literal(key, 2),
        ylabel=quantity,
        xscale=_scale(falsification, key),
        ylim=(0, None),
        xlim=falsification.ranges[key],
    )
    ax.grid()


def _draw_map(ax: Axes, falsification: Falsification, points: list[PlottedPoint], quantity: str) -> None:
    """Scatter the searched points over the first two ranges, each coloured by the highest `quantity` of any bound."""
    first, second, *_ = falsification.ranges
    points = sorted(points, key=lambda point: point["height"])  # the worst bound of each point is drawn last
    heights = [point["height"] for point in points]
    top = max([2, *heights])
    x_values, y_values = ([point["condition"][key] for point in points] for key in (first, second))
    dots = ax.scatter(
        x_values,
        y_values,
        c=heights,
        cmap="RdBu_r",
        norm=TwoSlopeNorm(1, 0, top),
        s=45,
        edgecolor=GREY,
        linewidth=0.4,
    )
    ax.update_datalim(list(zip(falsification.ranges[first], falsification.ranges[second], strict=True)))
    ax.set(
        xlabel=literal(first, 1.8),
        ylabel=literal(second, 1.5),
        xscale=_scale(falsification, first),
        yscale=_scale(falsification, second),
    )
    ax.figure.colorbar(dots, ax=ax, label=f"highest {quantity}", ticks=[0, 0.5, 1, (1 + top) / 2, top], format="%.3g")


def _scale(falsification: Falsification, key: str) -> str:
    return "log" if is_logarithmic(*falsification.ranges[key]) else "linear"
