"""Figure 3: the bounds against n, on the first n pairs of one AR(1) record."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qbjax
from experiments.figures.common import save_figure, study
from qbjax.bounds import BOUNDS, ArrayLosses
from qbjax.losses import Squared
from qbjax.mixing import best_spacing
from qbjax.models import Linear
from qbjax.plots.coverage import label_logarithmically
from qbjax.plots.style import GREY, colour
from qbjax.systems import AR1

LABELS = {
    "slow": "slow (Theorem 4)",
    "fast": "fast (Theorem 5)",
    "kl": "kl",
    "betting": "betting",
    "gaussian": "gaussian",
}


def fitted_losses(record):
    x, y = record[["x0"]].to_numpy(float), record["y"].to_numpy(float)
    return Squared(3)(y, np.float32(Linear().fit(None, x, y)) @ x.T)


def main():
    system, record, rows = AR1(), qbjax.simulate(study("ar1", n=2_000_000)), []
    for n in np.geomspace(2_000, len(record), 22).round().astype(int).tolist():
        losses = fitted_losses(record[:n])
        for name in LABELS:
            bound = BOUNDS[name]
            spacing = best_spacing(bound, system.beta, n=n, bits=32, delta=0.05) if bound.needs_mixing else 1
            terms = bound.terms(n=n, bits=32, loss_max=36, delta=0.05, spacing=spacing, beta=system.beta(spacing))
            upper = bound(
                ArrayLosses(losses[bound.selection(n, spacing)]), terms._replace(decoupling=system.decoupling)
            )
            rows.append({"n": n, "bound": name, "spacing": spacing, "upper": float(upper)})

    table, figure = pd.DataFrame(rows), Figure(figsize=(6.2, 3.9))
    ax = figure.subplots()
    for name, label in LABELS.items():
        is_paper = name in ("slow", "fast")
        line = {"color": colour(name), "linewidth": 2 if is_paper else 1.1}
        ax.plot(
            "n",
            "upper",
            data=table[table.bound == name],
            label=label if is_paper else f"{label} (beyond the paper)",
            **line,
        )
    for weight, style, label in ((0.0, ":", "risk of predicting zero"), (0.5, "--", "risk of the true θ")):
        ax.axhline(
            system.risk(lambda x, w=weight: w * x[0], Squared(3)), color=GREY, linestyle=style, linewidth=1, label=label
        )
    ax.set(xscale="log", yscale="log", xlabel="pairs $n$", ylabel="upper bound on the risk")
    ax.set_title("AR(1), θ = 0.5, 32 bits, δ = 0.05, each at its best admissible spacing")
    label_logarithmically(ax.yaxis)
    ax.grid()
    ax.legend()
    save_figure("figure3", figure, table)
