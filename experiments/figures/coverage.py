"""The violation rate of each bound on the three systems, at the paper's n."""

import qbjax
from experiments.figures.common import save_figure, study
from qbjax.plots import coverage_figure

BOUNDS = {
    "independent": ("Independent pairs", ["iid", "slow", "fast", "kl", "betting"]),
    "ar1": ("AR(1)", ["slow", "fast", "fast-as-printed", "kl", "betting", "gaussian", "martingale"]),
    "switched": (
        "Switched ARX, β from the coupling bound",
        ["rademacher", "slow", "fast", "kl", "betting", "martingale"],
    ),
}


def main():
    for name, (title, bounds) in BOUNDS.items():
        chosen = study(name, trials=2000, bounds=bounds)
        result = qbjax.run(chosen)
        heading = f"{title}: n = {chosen.n:,}, float32, δ = {chosen.delta}, event: the fitted model violates"
        save_figure(f"coverage_{name}", coverage_figure(result, heading), result.summary())
