"""Table 2 again, at spacings that the mixing admits, beside predictors that need no model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qbjax
from experiments.figures.common import markdown, save_figure, save_table, study
from qbjax.certification.guarantees import best_constants
from qbjax.losses import Squared
from qbjax.plots.coverage import label_logarithmically
from qbjax.plots.style import GREY, colour

TRIALS = 500
FORMATS = {"float32": "float32", "fixed": "8 bits, range 4"}


def trivial_risks():
    """Of predicting zero, and of the best three constants, on a long record."""
    y = qbjax.simulate(study("switched", n=10_000_000))["y"].to_numpy(float)
    levels = best_constants(y.clip(-3, 3), 3)
    return Squared(3)(y, 0 * y).mean(), Squared(3)(y, levels[:, None] + 0 * y).mean()


def main():
    chosen = study(
        "switched", trials=TRIALS, quantizer={"bits": 8, "range": 4}, sweep={"quantizer.kind": list(FORMATS)}
    )
    summary = qbjax.run(chosen).summary()
    zero, constants = trivial_risks()
    table = pd.DataFrame(
        {
            "format": summary["quantizer.kind"].map(FORMATS),
            **summary[["bound", "spacing", "mean_risk", "mean_upper", "violations"]],
        }
    )

    figure = Figure(figsize=(7.4, 2.8))
    for ax, (name, rows) in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), table.groupby("format", sort=False), strict=True
    ):
        ax.barh(rows.bound, rows.mean_upper, 0.6, color=rows.bound.map(colour))
        for place, upper in enumerate(rows.mean_upper):
            ax.text(0.94 * upper, place, f"{upper:.2f}", color="white", fontsize=8, ha="right", va="center")
        ax.axvline(zero, color=GREY, linestyle=":", label=f"predicting zero, {zero:.2f}", zorder=0)
        ax.axvline(
            constants, color="black", linestyle="--", linewidth=1, label=f"best three constants, {constants:.2f}"
        )
        ax.set(
            xscale="log",
            xlim=(0.2, 70),
            ylim=(len(rows) - 0.5, -0.5),
            xlabel="mean upper bound",
            title=f"{name}: true risk {np.mean(rows.mean_risk):.4f}",
        )
        label_logarithmically(ax.xaxis)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    numbers = table.assign(predicting_zero=zero, best_constants=constants)
    save_figure("table2_admissible", figure, numbers)

    rows = [
        [r.format, f"`{r.bound}`", r.spacing, f"{r.mean_risk:.4f}", f"{r.mean_upper:.3f}", r.violations]
        for r in table.itertuples()
    ]
    best = table.loc[table.mean_upper.idxmin()]
    text = f"""
# Table 2 at admissible spacings

n = 80,000 and δ = 0.05, with β from the coupling bound, each bound at its best spacing, and Λ = 3.5. Means over {TRIALS} records.

{markdown(["format", "bound", "a", "true risk", "upper bound", "violations"], rows)}

Predicting zero has risk {zero:.2f}, and the best three constants {constants:.2f}. The best bound here, `{best.bound}` at {best.mean_upper:.2f},
{"beats" if best.mean_upper < zero else "does not beat"} the former and {"beats" if best.mean_upper < constants else "does not beat"} the latter. The constants are the fair rival, because the switching loss picks
its mode after seeing the output.
"""
    save_table("table2_admissible", text, numbers)
