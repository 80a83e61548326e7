"""Remark 3.1: more bits lower the true risk, and raise the bounds."""

import pandas as pd
from matplotlib.figure import Figure

import qbjax
from experiments.figures.common import save_figure, study
from qbjax.plots.coverage import label_logarithmically
from qbjax.plots.style import GREY, colour

BITS = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32]
# A range of 3 keeps θ = 0.5 off the grid; a power of two would hold it exactly from 3 bits on.
RANGES = {"ar1": ("AR(1), n = 200,000", 3), "switched": ("Switched ARX, n = 80,000", 4)}


def main():
    figure, numbers = Figure(figsize=(8.4, 3.9)), []
    for ax, (name, (title, size)) in zip(figure.subplots(1, 2), RANGES.items(), strict=True):
        chosen = study(name, trials=100, quantizer={"kind": "fixed", "range": size}, sweep={"quantizer.bits": BITS})
        summary = qbjax.run(chosen).summary().rename(columns={"quantizer.bits": "bits"}).query("bound != 'rademacher'")
        for bound, rows in summary.groupby("bound", sort=False):
            ax.plot("bits", "mean_upper", data=rows, color=colour(bound), label=bound)
            ax.plot("bits", "mean_upper", "o", data=rows.nsmallest(1, "mean_upper"), color=colour(bound), label="_")
        ax.plot("bits", "mean_risk", "k.-", data=rows, label="true risk")
        ax.axhline(rows.baseline_risk.iloc[0], color=GREY, linestyle=":", label="predicting zero")
        ax.set(xscale="log", yscale="log", xlabel="bits a parameter", ylabel="risk", title=f"{title}, range {size}")
        ax.set_xticks([1, 2, 4, 8, 16, 32], labels=["1", "2", "4", "8", "16", "32"])
        ax.tick_params(axis="x", which="minor", bottom=False)
        label_logarithmically(ax.yaxis)
        ax.grid()
        numbers.append(
            summary[["bits", "bound", "spacing", "mean_risk", "mean_upper", "baseline_risk"]].assign(system=name)
        )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.suptitle("Fixed point, δ = 0.05; a dot marks where each bound is least", fontsize=10)
    save_figure("bits", figure, pd.concat(numbers))
