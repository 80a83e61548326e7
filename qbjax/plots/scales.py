"""Scales and ticks that figures share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from qbjax.plots.panels import SummaryRow
from qbjax.plots.style import text_inches


def label_logarithmically(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers, and with more ticks in each decade if it spans few decades."""
    low, high = sorted(axis.get_view_interval())
    multiples: tuple[float, ...] = (1,)
    if high < 8 * low:
        multiples = (1, 1.2, 1.5, 2, 3, 4, 5, 7)
    elif high < 300 * low:
        multiples = (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(NullFormatter())


def scale_for_rates(axis: Any, rows: Sequence[SummaryRow]) -> None:
    """Give an axis of violation rates a logarithmic scale, labelled in per cent.

    The scale is linear near zero, so that a rate of zero can be drawn. That part ends at a power of ten, at or below
    every row's δ and the upper end of every row's interval.
    """
    smallest = min((min(row["ci_high"], row["delta"]) for row in rows), default=0.01)
    set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
    set_scale("symlog", linthresh=10 ** math.floor(math.log10(smallest)), linscale=0.5)
    axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")


def thin_out(axis: Any, most: int, inches: float = math.inf) -> None:
    """Keep every k-th major tick, counting back from the last, so that at most `most` remain.

    Fewer are kept if their labels would overlap on an axis that is `inches` long.
    """
    low, high = sorted(axis.get_view_interval())
    ticks = [tick for tick in axis.get_majorticklocs() if low <= tick <= high]

    def labels_fit(chosen: list[float]) -> bool:
        """Return whether the labels of these ticks fit side by side without touching."""
        start, end, *positions = axis.get_transform().transform(np.array([low, high, *chosen]))
        widths = np.array([text_inches(label) + 0.05 for label in axis.get_major_formatter().format_ticks(chosen)])
        return bool((np.diff(positions) / (end - start) * inches >= (widths[1:] + widths[:-1]) / 2).all())

    tick_subsets = (ticks[::-step][::-1] for step in range(max(1, math.ceil(len(ticks) / most)), len(ticks) + 1))
    axis.set_ticks(next(filter(labels_fit, tick_subsets), []))


def number_text(value: float) -> str:
    """Format a number for a tick label, with k for thousands from 10,000 on, and M for millions.

    >>> [number_text(value) for value in (0.25, 2000, 80_000, 1_280_000)]
    ['0.25', '2000', '80k', '1.28M']
    """
    if 1e6 <= abs(value) < 1e9:
        return f"{value / 1e6:g}M"
    if 1e4 <= abs(value) < 1e6:
        return f"{value / 1e3:g}k"
    return f"{value:g}"
