"""The paper's theorems on every built-in system, beside a control that each study must convict."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import qbjax
from experiments.figures.common import save_figure
from qbjax.plots.style import colour
from qbjax.study.spec.components import KINDS

N, TRIALS, DELTA = 80_000, 200, 0.05
MATRIX = [[0.5, 0.2], [-0.1, 0.7]]
STICKY = [[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]]
SYSTEMS = {
    "independent pairs": {"kind": "independent"},
    "AR(1)": {"kind": "ar1"},
    "AR(1), Laplace noise": {"kind": "ar1", "noise": "laplace"},
    "AR(1), Student-t noise": {"kind": "ar1", "noise": "student-t"},
    "nonlinear AR": {"kind": "nonlinear-ar"},
    "Markov chain": {"kind": "markov", "transition": STICKY, "values": [-1, 0, 2]},
    "ARX": {"kind": "arx", "coefficients": [1.2, -0.35, 0.5, 0.2], "nb": 2, "noise_std": 0.5},
    "switched ARX": {"kind": "switched-arx"},
    "switched ARX, Markov modes": {"kind": "switched-arx", "transition": STICKY},
    "drifting AR(1)": {"kind": "drifting-ar1"},
    "vector AR, 2 outputs": {"kind": "var", "matrix": MATRIX},
    "state space, 2 outputs": {"kind": "state-space", "A": MATRIX, "B": [1, 0.5], "C": [[1, 0], [0, 1]], "na": 1},
}
# Each with its label, its marker and its place within a system's row.
BOUNDS = {
    "iid": ("Theorem 3", "^", -0.3),
    "rademacher": ("equation (9)", "s", -0.15),
    "slow": ("Theorem 4", "o", 0),
    "fast": ("Theorem 5", "D", 0.15),
    "no_width": ("control: the mean of 100 losses, with no width", "x", 0.3),
}


def no_width(losses, terms):
    """Of few losses, so that it seldom comes too close to the true risk to call."""
    return losses.array()[:100].mean()


def summary_of(name):
    system = SYSTEMS[name]
    has_equation_9 = system["kind"] not in ("var", "state-space", "drifting-ar1")
    applies = {"iid": system["kind"] == "independent", "rademacher": has_equation_9, "slow": True, "fast": True}
    study = {
        "n": N,
        "trials": TRIALS,
        "delta": DELTA,
        "system": system,
        "model": {"kind": "switched" if system["kind"] == "switched-arx" else "linear", "norm_bound": 4},
        "quantizer": {"kind": "fixed", "bits": 8, "range": 4},
        "mixing": "proved",
        "bounds": [*filter(applies.get, BOUNDS), no_width],
    }
    return qbjax.run(study, progress=False).summary().drop(columns="condition").assign(system=name)


def main():
    assert {system["kind"] for system in SYSTEMS.values()} == set(KINDS["system"])
    with ThreadPoolExecutor(2) as pool:  # nearly all the time is compiling
        numbers = pd.concat(pool.map(summary_of, SYSTEMS))
    numbers["place"] = numbers.system.map(list(SYSTEMS).index)

    figure = Figure(figsize=(8.6, 6))
    rates, shares = figure.subplots(1, 2, sharey=True)
    for bound, (label, marker, offset) in BOUNDS.items():
        rows, look = numbers[numbers.bound == bound], {"color": colour(bound), "marker": marker, "linestyle": ""}
        errors = [rows.rate - rows.ci_low, rows.ci_high - rows.rate]
        rates.errorbar(rows.rate, rows.place + offset, xerr=errors, label=label, linewidth=1, markersize=3.5, **look)
        if bound != "no_width":
            shares.plot(rows.tightness, rows.place + offset, **look)
    for ax, limit in ((rates, DELTA), (shares, 1)):
        ax.axvline(limit, color="black", linestyle="--", linewidth=1)
        ax.set_yticks([place + 0.5 for place in range(len(SYSTEMS))], minor=True)
        ax.grid(axis="x")
        ax.grid(axis="y", which="minor")
        ax.tick_params(axis="y", which="both", left=False)
    rates.set_yticks(range(len(SYSTEMS)), SYSTEMS)
    rates.set(ylim=(len(SYSTEMS) - 0.5, -0.5), xlabel="violation rate with 95% interval; dashed: δ")
    rates.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    shares.set(xscale="log", xlabel="share of its width that a theorem needed")
    figure.legend(loc="outside lower center", ncols=len(BOUNDS))
    figure.suptitle(f"Every built-in system, with a proved β: n = {N:,}, 8 bits, {TRIALS} trials each", fontsize=10)
    save_figure("systems", figure, numbers.drop(columns="place"))
