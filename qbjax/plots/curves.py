"""The figure of a sweep over one number: curves of the bounds, the true risk and the violation rates against it."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from qbjax.bounds.bound import CLAIM
from qbjax.plots.panels import Panel, SummaryRow, note_omissions
from qbjax.plots.scales import label_logarithmically, number_text, scale_for_rates, thin_out
from qbjax.plots.style import GREY, colours, literal, told_apart
from qbjax.study.results.labels import bound_labels, built_in_kinds
from qbjax.study.results.result import Result
from qbjax.study.results.summary import has_quantile, sound_values

_MOST_PANELS = 6
_MOST_PANEL_ROWS = 3
_MOST_BOUNDS = 14
_MOST_METRICS = 4
_MOST_MARKED = 16
"""The number of points on a curve from which its markers are thinned."""
_PAGE_INCHES = 8.6
"""The greatest height of the figure, so that it fits a page."""
_OUTSIDE_THE_BAND = 0.025
"""The share of the trials that lies beyond each edge of a shaded band."""
_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_LINES: dict[str, dict[str, Any]] = {
    "true risk": {"color": "black"},
    "predicting zero": {"color": GREY, "linestyle": ":"},
    "δ": {"color": "black", "linestyle": "--", "linewidth": 1},
}
_OTHER_RISK: dict[str, Any] = {"linestyle": "-.", "linewidth": 0.9}
"""The line style of a bound's true risk, where that differs from the one that most bounds share."""
_INADMISSIBLE: dict[str, Any] = {"marker": "x", "linestyle": "", "markersize": 4}

Legend = dict[str, Artist]
"""Legend entries: the artist that stands for each label."""


class _Curve(NamedTuple):
    """The data and the style of one bound's curve in one panel.

    Attributes:
        x: the swept values in increasing order, of shape (points,).
        rows: the summary row at each of them.
        bands: for "upper" and "risk", the limits of the central 95% of the trials, of shape (2, points). They are NaN
            where there are too few trials to show them, or the mean is withheld.
        style: matplotlib's options for the colour and the markers.
    """

    x: np.ndarray
    rows: list[SummaryRow]
    bands: dict[str, np.ndarray]
    style: dict[str, Any]

    def values(self, field: str) -> np.ndarray:
        """Return a field of the rows, of shape (points,), with NaN where it is unmeasured or not finite."""
        values = np.array([row[field] if row["trials"] or field == "delta" else None for row in self.rows], float)
        return np.where(np.isfinite(values), values, np.nan)


def draw_curves(result: Result, panels: Sequence[Panel], keys: Sequence[str], inches: float) -> Figure:
    """Draw a sweep against the one key in `keys`, in a figure that is `inches` wide.

    Each panel has the mean bounds and risks above, then any metrics of claims, and the violation rates below. Panels,
    bounds and metrics beyond the limits are left out, and the title says so.
    """
    most_columns = max(1, int(inches / 2.2))
    (key,) = keys
    all_metrics = list(dict.fromkeys(name for row in result.rows() for name in row["metrics"]))
    metrics = all_metrics[:_MOST_METRICS]
    heights = [2.2, *[1.3] * len(metrics), 1]
    most_panel_rows = 2 * _MOST_PANEL_ROWS // len(heights)
    shown = panels[: min(_MOST_PANELS, most_panel_rows * most_columns)]
    labels = bound_labels(result.manifest)
    shades = list(colours(built_in_kinds(result.manifest)).items())[:_MOST_BOUNDS]
    styles: dict[str, dict[str, Any]] = {
        name: {"color": shade, "marker": mark} for (name, shade), mark in zip(shades, cycle("osD^vP*"))
    }
    columns = min(len(shown), most_columns)
    legend_columns = max(2, int(inches / 1.6))
    panel_rows = -(-len(shown) // columns)
    figure = Figure()
    grid = figure.add_gridspec(len(heights) * panel_rows, columns, height_ratios=heights * panel_rows)
    extra_legend: Legend = {}
    panel_curves = [_curves(result, panel, key, styles) for panel in shown]
    means = [
        curve.values(field) for curves in panel_curves for curve in curves for field in ("mean_upper", "mean_risk")
    ]
    is_logarithmic = _span_a_wide_range(means)
    titles = told_apart(dict(enumerate(panel.title for panel in shown)), inches / columns - 0.6, lines=3)
    for index, curves in enumerate(panel_curves):
        panel_row, column = divmod(index, columns)
        top = len(heights) * panel_row
        risks = figure.add_subplot(grid[top, column])
        *of_metrics, rates = (
            figure.add_subplot(grid[top + row, column], sharex=risks) for row in range(1, len(heights))
        )
        for ax, name in zip(of_metrics, metrics, strict=True):
            _draw_metric(ax, curves, name)
            ax.set_ylabel("" if column else literal(name, 1.0))
        extra_legend |= _draw_risks(risks, curves, is_logarithmic) | _draw_rates(rates, curves)
        _lay_out_x(rates, sorted({x for curve in curves for x in curve.x}), inches / columns)
        risks.set_title(titles[index], fontsize=8)
        risks.tick_params(labelbottom=False)
        rates.set_xlabel(literal(key, inches / columns - 0.9))
        if not column:
            risks.set_ylabel("mean over the trials")
            rates.set_ylabel("violation rate")
    names = told_apart(dict(enumerate(map(labels.__getitem__, styles))), inches / legend_columns - 0.55).values()
    handles = [*(Line2D([], [], markersize=3.5, **style) for style in styles.values()), *extra_legend.values()]
    figure.legend(handles, [*names, *extra_legend], loc="outside lower center", ncols=legend_columns, columnspacing=1)
    figure.set_size_inches(
        inches,
        min((3.1 + 1.2 * len(metrics)) * panel_rows + 0.17 * -(-len(handles) // legend_columns) + 0.15, _PAGE_INCHES),
    )
    note_omissions(figure, len(metrics), len(all_metrics), "metrics")
    note_omissions(figure, len(styles), len(labels), "bounds")
    note_omissions(figure, len(shown), len(panels), "panels")
    return figure


def _curves(result: Result, panel: Panel, key: str, styles: dict[str, dict[str, Any]]) -> list[_Curve]:
    """Return a panel's curves against `key`, one for each of its bounds that has a style in `styles`."""
    condition_numbers = {row["number"] for rows in panel.rows.values() for row in rows}
    limits = {number: _central_ranges(result, number) for number in condition_numbers}
    no_band = np.full(2, np.nan)

    def band(row: SummaryRow, field: str) -> np.ndarray:
        is_withheld = row[f"mean_{field}"] is None
        return no_band if is_withheld else limits[row["number"]].get(f"{row['bound']}.{field}", no_band)

    curves = []
    for name, rows in panel.rows.items():
        if name in styles:
            bands = {field: np.array([band(row, field) for row in rows]).T for field in ("upper", "risk")}
            style = styles[name] | {"markersize": 3.5, "markevery": 1 + len(rows) // _MOST_MARKED}
            curves.append(_Curve(np.array([row["condition"][key] for row in rows], float), rows, bands, style))
    return curves


def _central_ranges(result: Result, condition: int) -> dict[str, np.ndarray]:
    """Return the 2.5% and 97.5% quantiles of each bound and its true risk over the trials of one condition.

    The keys are columns of `Result.trials`, such as "kl.upper" and "kl.risk". Failed trials are left out, and so is a
    bound with too few of the others to show these quantiles.
    """
    trials = result.trials(condition)
    levels = _OUTSIDE_THE_BAND, 1 - _OUTSIDE_THE_BAND
    ranges = {}
    for name in (column.removesuffix(".outcome") for column in trials if column.endswith(".outcome")):
        for field in ("upper", "risk"):
            values = sound_values(trials, name, field)
            if has_quantile(len(values), _OUTSIDE_THE_BAND):
                ranges[f"{name}.{field}"] = np.quantile(values, levels, method="nearest")
    return ranges


def _draw_risks(ax: Axes, curves: Sequence[_Curve], is_logarithmic: bool) -> Legend:
    """Draw each bound's mean and the true risks, with their bands, and return the legend entries that they need.

    The risk that most bounds are judged against is black. A bound with another risk draws it in its own colour.
    """
    risk_curves = [
        curve for curve in curves if curve.rows[0]["target"] != CLAIM and np.isfinite(curve.values("mean_risk")).any()
    ]
    risk_curves.sort(key=lambda curve: curve.rows[0]["target"] != "stationary")  # the stationary risk wins a tie

    def shared_with_others(curve: _Curve) -> int:
        return sum(_shared_points(curve, other) for other in risk_curves if other is not curve)

    common = max(risk_curves, key=shared_with_others, default=None)
    legend: Legend = {}
    if common:
        for name, field in (("true risk", "mean_risk"), ("predicting zero", "baseline_risk")):
            (legend[name],) = ax.plot(common.x, common.values(field), zorder=3, **_LINES[name])
        ax.fill_between(common.x, *common.bands["risk"], color="black", **_BAND)
    for curve in curves:
        shade = curve.style["color"]
        ax.plot(curve.x, curve.values("mean_upper"), linewidth=1.1, **curve.style)
        ax.fill_between(curve.x, *curve.bands["upper"], color=shade, **_BAND)
        if (_shared_points(curve, common) if common else 0) < np.isfinite(curve.values("mean_risk")).sum():
            ax.plot(curve.x, curve.values("mean_risk"), color=shade, **_OTHER_RISK)
            ax.fill_between(curve.x, *curve.bands["risk"], color=shade, **_BAND)
            label = "a claim's value" if curve.rows[0]["target"] == CLAIM else "a bound's own risk"
            legend[label] = Line2D([], [], color=GREY, **_OTHER_RISK)
    if is_logarithmic and any(np.isfinite(curve.values("mean_risk")).any() for curve in curves):
        ax.set_yscale("log")
        label_logarithmically(ax.yaxis)
    ax.grid()
    if any(np.isfinite(curve.bands["upper"]).any() for curve in curves):
        legend["95% of the trials"] = Patch(color="black", **_BAND)
    return legend


def _draw_metric(ax: Axes, curves: Sequence[_Curve], name: str) -> None:
    """Draw the mean of one metric, with its 95% interval, for each claim that has it."""
    all_means = [np.zeros(0)]
    for curve in curves:
        means, errors = (
            np.array([row["metrics"].get(name, {}).get(field) for row in curve.rows], float)
            for field in ("mean", "error")
        )
        if np.isfinite(means).any():
            ax.errorbar(curve.x, means, 1.96 * errors, linewidth=1.1, capsize=1.5, **curve.style)
            all_means.append(means)
    if _span_a_wide_range(all_means):
        ax.set_yscale("log")
        label_logarithmically(ax.yaxis)
    ax.tick_params(labelbottom=False)
    ax.grid()


def _span_a_wide_range(means: Sequence[np.ndarray]) -> bool:
    """Return whether these values suit a logarithmic axis: positive, and spanning a factor above 5."""
    drawn = np.concatenate(means)
    drawn = drawn[np.isfinite(drawn)]
    return bool(drawn.size and 0 < 5 * drawn.min() < drawn.max())


def _shared_points(curve: _Curve, other: _Curve) -> int:
    """Count the swept values at which the mean true risks of two curves agree to within 1%."""
    risks = dict(zip(other.x, other.values("mean_risk"), strict=True))
    return int(np.isclose(curve.values("mean_risk"), [risks.get(x, np.nan) for x in curve.x], rtol=0.01, atol=0).sum())


def _draw_rates(ax: Axes, curves: Sequence[_Curve]) -> Legend:
    """Draw δ and each bound's violation rates with their intervals, and return the legend entries that they need.

    A cross marks each swept value at which a bound is inadmissible, because its spacing leaves no δ.
    """
    legend: Legend = {}
    for index, curve in enumerate(curves):
        rate = curve.values("rate")
        errors = [rate - curve.values("ci_low"), curve.values("ci_high") - rate]
        # Equal rates are common, so each bound's marker is smaller than the last. Moving it aside would misstate its x.
        size = 1 + min(0.45, 1.2 / len(curves)) * (len(curves) - 1 - index)
        style: dict[str, Any] = curve.style | {
            "markersize": 3 * size,
            "elinewidth": 0.7 * size**2,
            "capsize": 1.5 * size,
        }
        ax.errorbar(curve.x, rate, errors, linewidth=0.9, clip_on=False, **style)
        inadmissible_x = [x for x, row in zip(curve.x, curve.rows, strict=True) if row["verdict"] == "inadmissible"]
        if inadmissible_x:
            heights = [0.95 - 0.5 * index / len(curves)] * len(inadmissible_x)
            ax.plot(
                inadmissible_x, heights, color=curve.style["color"], transform=ax.get_xaxis_transform(), **_INADMISSIBLE
            )
            legend["inadmissible"] = Line2D([], [], color=GREY, **_INADMISSIBLE)
    longest = max(curves, key=lambda curve: len(curve.x))
    is_delta_swept = np.array_equal(longest.x, longest.values("delta"))
    # If δ is the swept number, its line is curved, since the two axes have different scales. So it needs more points.
    x = np.geomspace(longest.x.min(), longest.x.max(), 100) if is_delta_swept else longest.x
    ax.plot(x, x if is_delta_swept else longest.values("delta"), **_LINES["δ"])
    scale_for_rates(ax.yaxis, [row for curve in curves for row in curve.rows if row["trials"]])
    ax.set_ylim(0, 1)
    thin_out(ax.yaxis, 5)
    ax.grid()
    return {"δ; bars: 95% CI": Line2D([], [], **_LINES["δ"])} | legend


def _lay_out_x(ax: Axes, values: Sequence[float], inches: float) -> None:
    """Choose the scale and the ticks of the x axis for the sorted swept `values`, in a panel `inches` wide.

    The axis is logarithmic if the values span a factor of 4 or more and that spreads them more evenly. The ticks are at
    the values themselves if those are far enough apart.
    """

    def evenness(places: np.ndarray) -> float:
        """Return the smallest gap between sorted positions, as a share of their whole range."""
        return float(np.diff(places).min() / np.ptp(places)) if len(places) > 1 else 1

    most_ticks = int(2 * inches)
    linear = evenness(np.array(values))
    logarithmic = evenness(np.log(values)) if 0 < 4 * values[0] <= values[-1] else 0
    if logarithmic > linear:
        ax.set_xscale("log")
        label_logarithmically(ax.xaxis)
    if max(linear, logarithmic) * most_ticks >= 1:
        ax.set_xticks(values)
        ax.set_xticks([], minor=True)
    ax.xaxis.set_major_formatter(lambda value, _: number_text(value))
    thin_out(ax.xaxis, most_ticks + 1, inches - 0.7)
