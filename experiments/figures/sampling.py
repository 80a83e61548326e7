"""Figures 1 and 2: the points that Theorems 4 and 5 use, drawn from the bounds' own selections."""

import numpy as np
from matplotlib.figure import Figure

from experiments.figures.common import save_figure
from qbjax.bounds import BOUNDS

N, SPACING = 32, 4


def main():
    times = np.arange(N)
    blocks = times[BOUNDS["slow"].selection(N, SPACING)] // SPACING
    figure, ax = _timeline()
    for block in np.unique(blocks):
        is_even = block % 2
        ax.bar(block * SPACING + 0.6, 0.7, SPACING - 0.2, -0.35, align="edge", color="black" if is_even else "#CCCCCC")
        ax.text((block + 0.5) * SPACING + 0.5, 0.5, f"$B_{block + 1}$", ha="center")
    ax.scatter(times + 1, 0 * times, 12, np.where(blocks % 2, "white", "black"), zorder=3)
    _measure(ax, 0.5, SPACING + 0.5)
    ax.set_title(r"Two intertwined block sequences: $\mathbf{S}_1$ in grey, $\mathbf{S}_2$ in black ($n = 2a\mu$)")
    save_figure("figure1", figure, {"t": times + 1, "block": blocks + 1, "sequence": blocks % 2 + 1})

    is_spaced = np.isin(times, times[BOUNDS["fast"].selection(N, SPACING)])
    figure, ax = _timeline()
    ax.scatter(times + 1, 0 * times, np.where(is_spaced, 50, 12), np.where(is_spaced, "black", "#BBBBBB"))
    for index, time in enumerate(times[is_spaced]):
        ax.text(time + 1, 0.35, "$Z_1$" if index == 0 else f"$Z_{{1+{index if index > 1 else ''}a}}$", ha="center")
    _measure(ax, 1, SPACING + 1)
    ax.set_title(r"Spaced points: one pair in every $a$, $\lfloor n/a \rfloor$ in all")
    save_figure("figure2", figure, {"t": times + 1, "selected": is_spaced})


def _timeline():
    figure = Figure(figsize=(7, 1.7))
    ax = figure.subplots()
    ax.set(xlim=(0, N + 1), ylim=(-1.1, 1), yticks=[], xticks=[1, *range(SPACING, N + 1, SPACING)], xlabel="time $t$")
    ax.spines["left"].set_visible(False)
    return figure, ax


def _measure(ax, start, stop):
    ax.annotate("", (start, -0.55), (stop, -0.55), arrowprops={"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0})
    ax.text((start + stop) / 2, -0.95, f"$a = {SPACING}$", ha="center")
