"""The figure of a study's search: the violation rate over the region that `falsify` searched."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from qbjax.bounds import BOUNDS
from qbjax.errors import InputError, instance
from qbjax.falsification import Falsification
from qbjax.falsification.outcome import RATE, heights
from qbjax.falsification.region import is_logarithmic
from qbjax.plots.style import GREY, Width, colours, house_style, inches_of, literal, told_apart, wrapped

_COLUMNS = 3

Point = dict[str, Any]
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
    keys, (quantity, values) = list(found.ranges), heights(found.points)
    points = [point | {"height": height} for point, height in zip(found.points, values, strict=True)]
    panels = len(keys) + (len(keys) > 1)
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
    remark = "" if quantity == RATE else ", with no violation in any trial"
    figure.suptitle(wrapped(f"{Path(found.subject).name}: {found.verdict}{remark}", 0.8 * inches), fontsize=10)
    return figure


def _draw_profile(ax: Axes, found: Falsification, points: list[Point], key: str, quantity: str) -> None:
    """Plot each bound's `quantity` against the searched key `key`, with a star at a confirmed counterexample.

    If no other key varies, the points are joined into a curve, and a rate gets its 95% band.
    """
    # For a study, `found.families` has an entry for each bound. A user's function that has the name of a built-in bound
    # must not take its colour.
    user_functions = {getattr(getattr(entry, "function", entry), "__name__", "") for entry in found.study.bounds or ()}
    shades = colours(
        {bound.name: bound.name if bound.name in BOUNDS.keys() - user_functions else None for bound in found.families}
    )
    label_inches = max(1.6, ax.figure.bbox.width / ax.figure.dpi / (2 * max(2, len(found.families))) - 0.4)
    names = told_apart(dict(enumerate(bound.name for bound in found.families)), label_inches)
    for family, name in zip(found.families, names.values(), strict=True):
        bound_points = sorted((p for p in points if p["bound"] == family.name), key=lambda p: p["condition"][key])
        values, is_curve = (
            [p["condition"][key] for p in bound_points],
            all(len(p["condition"]) == 1 for p in bound_points),
        )
        # Matplotlib leaves out of the legend any label that starts with an underscore.
        shade, label = shades[family.name], f"{name}: {family.verdict}".lstrip("_")
        ax.plot(
            values,
            [p["height"] for p in bound_points],
            "o-" if is_curve else "o",
            color=shade,
            markersize=3,
            label=label,
            clip_on=False,
        )
        if is_curve and quantity == RATE:
            low, high = ([p[end] / p["delta"] for p in bound_points] for end in ("ci_low", "ci_high"))
            ax.fill_between(values, low, high, color=shade, alpha=0.15, linewidth=0)
    if (worst := found.counterexample) and worst.condition and worst.rate:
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
    ax.set(xlabel=literal(key, 2), ylabel=quantity, xscale=_scale(found, key), ylim=(0, None), xlim=found.ranges[key])
    ax.grid()


def _draw_map(ax: Axes, found: Falsification, points: list[Point], quantity: str) -> None:
    """Scatter the searched points over the first two ranges, each coloured by the highest `quantity` of any bound."""
    first, second, *_ = found.ranges
    points = sorted(points, key=lambda point: point["height"])  # the worst bound of each point is drawn last
    point_heights, top = [point["height"] for point in points], max([2, *(point["height"] for point in points)])
    x_values, y_values = ([point["condition"][key] for point in points] for key in (first, second))
    dots = ax.scatter(
        x_values,
        y_values,
        c=point_heights,
        cmap="RdBu_r",
        norm=TwoSlopeNorm(1, 0, top),
        s=45,
        edgecolor=GREY,
        linewidth=0.4,
    )
    ax.update_datalim(list(zip(found.ranges[first], found.ranges[second], strict=True)))
    ax.set(
        xlabel=literal(first, 1.8),
        ylabel=literal(second, 1.5),
        xscale=_scale(found, first),
        yscale=_scale(found, second),
    )
    ax.figure.colorbar(dots, ax=ax, label=f"highest {quantity}", ticks=[0, 0.5, 1, (1 + top) / 2, top], format="%.3g")


def _scale(found: Falsification, key: str) -> str:
    return "log" if is_logarithmic(*found.ranges[key]) else "linear"
