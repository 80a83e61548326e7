"""β of the switched system, from above and from below, against what Theorem 5 can afford."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qbjax
from experiments.figures.common import save_figure, study
from qbjax.bounds import BOUNDS
from qbjax.mixing import first_admissible_spacing, histogram_beta
from qbjax.plots.style import GREY, colour
from qbjax.systems import SwitchedARX

N, RECORDS, RECORD_LENGTH = 80_000, 200, 2_000_000
MEASURED = [3, 6, 9, 12, 15, 18, 21, 24]


def lower_limits(spacings, records=RECORDS):
    """β(a) ≥ 2·Cov(|y₀| ≥ 2, |y_{a−2}| ≥ 1.5), since pair a holds y_{a−2}. Gives 2·Cov and its standard error."""
    covariances = []
    for trial in range(records):
        size = qbjax.simulate(study("switched", n=RECORD_LENGTH), trial)["y"].abs().to_numpy()
        earlier, later = size >= 2, size >= 1.5
        chance = np.count_nonzero(earlier) * np.count_nonzero(later) / len(size) ** 2
        covariances.append(
            [np.count_nonzero(earlier[: 2 - a] & later[a - 2 :]) / (len(size) + 2 - a) - chance for a in spacings]
        )
    return 2 * np.mean(covariances, 0), 2 * np.std(covariances, 0, ddof=1) / records**0.5


def main():
    beta, fast = SwitchedARX().beta, BOUNDS["fast"]
    y = qbjax.simulate(study("switched"))["y"]
    table = pd.DataFrame({"spacing": range(3, 76)})
    table["upper"] = table.spacing.map(beta)
    table["most_for_any_delta"] = [1 / (fast.size(N, a) - 1) for a in table.spacing]
    table[["histogram", "noise_floor"]] = [histogram_beta(y, a - 2) for a in table.spacing]
    lower, error = lower_limits(MEASURED)
    table = table.merge(pd.DataFrame({"spacing": MEASURED, "lower": lower, "lower_error": error}), how="left")

    figure = Figure(figsize=(6.8, 4.3))
    ax = figure.subplots()
    ax.plot("spacing", "upper", data=table, color=colour("fast"), label="upper bound: coupling, 99.9% confidence limit")
    ax.errorbar(
        MEASURED,
        lower,
        2 * error,
        fmt="o",
        color=colour("fast-as-printed"),
        label="lower bound: two events, measured, ±2 s.e.",
    )
    ax.plot(
        "spacing",
        "histogram",
        ".",
        data=table,
        color="#999999",
        markersize=3,
        label="histogram estimate from one record",
    )
    ax.plot("spacing", "noise_floor", data=table, color="#999999", linewidth=0.8, label="its noise floor")
    for delta, style, text in ((1, "-", "above: no δ is left"), (0.05, "--", "below: δ = 0.05 is admissible")):
        ax.plot(table.spacing, delta * table.most_for_any_delta, color="black", linestyle=style, linewidth=1)
        ax.annotate(
            text,
            (44 if delta == 1 else 23, delta * (1e-3 if delta == 1 else 1.3e-4)),
            fontsize=8,
            bbox={"color": "white", "pad": 0},
        )
    first = first_admissible_spacing(fast, beta, n=N, delta=0.05)
    for spacing, text in ((21, "Table 2: a = 21"), (first, f"first admissible: a = {first}")):
        ax.axvline(spacing, color=GREY, linestyle=":", linewidth=1)
        ax.annotate(text, (spacing - 0.7, 1.3e-6), ha="right", fontsize=8)
    ax.set(yscale="log", ylim=(1e-6, 1.5), xlabel="spacing $a$", ylabel=r"$\beta(a)$ of the pairs")
    ax.set_title("The switched system's mixing, against what Theorem 5 affords at n = 80,000")
    ax.legend(loc="upper right", frameon=True, edgecolor="white", framealpha=1)
    save_figure("mixing", figure, table)
