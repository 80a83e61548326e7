"""Table 1, printed and recomputed."""

import pandas as pd

import qbjax
from experiments.figures.common import markdown, save_table, study
from experiments.figures.figure3 import fitted_losses
from qbjax.bounds import BOUNDS
from qbjax.mixing import ar1_beta, first_admissible_spacing
from qbjax.systems import AR1

N, DELTA = 199_999, 0.05
# Spacing: the empirical risk, confidence interval and total as the paper prints them.
PRINTED = {
    "slow": {17: (0.9823, 3.312, 4.355), 21: (0.9823, 3.701, 4.683), 25: (0.9823, 4.036, 5.018), 30: (0.9823, 4.421, 5.403), 40: (0.9823, 5.105, 6.088)},
    "fast": {17: (0.9869, 0.630, 1.691), 21: (0.9650, 0.729, 1.766), 25: (0.9862, 0.834, 1.902), 30: (0.9820, 0.954, 2.031), 40: (0.9679, 1.183, 2.270)},
}  # fmt: skip


def recompute():
    losses, beta, rows = fitted_losses(qbjax.simulate(study("ar1", n=N))), AR1().beta, []
    for name, source in (("slow", "slow"), ("fast", "fast"), ("fast-as-printed", "fast")):
        for spacing, (empirical, interval, total) in PRINTED[source].items():
            setting = {"n": N, "bits": 32, "loss_max": 36, "delta": DELTA, "spacing": spacing}
            bound = BOUNDS[name]
            ours = losses[bound.selection(N, spacing)].mean()
            is_admissible = bound.mixing_cost(N, spacing, beta(spacing)) < DELTA
            rows.append(
                {
                    "bound": name,
                    "spacing": spacing,
                    "size": bound.size(N, spacing),
                    "printed_empirical": empirical,
                    "printed_interval": interval,
                    "printed_total": total,
                    "width": qbjax.evaluate_bound(name, empirical=empirical, beta=0, **setting).width,
                    "simulated_empirical": ours,
                    "simulated_total": qbjax.evaluate_bound(name, empirical=ours, beta=beta, **setting).upper
                    if is_admissible
                    else None,
                }
            )
    return pd.DataFrame(rows)


def main():
    table, fast, beta = recompute(), BOUNDS["fast"], AR1().beta
    header = [
        "bound",
        "a",
        "μ or m",
        "printed L̂",
        "printed interval",
        "printed total",
        "recomputed width",
        "recomputed total",
        "our L̂",
        "our total",
    ]
    rows = [
        [
            f"`{r.bound}`", r.spacing, r.size, f"{r.printed_empirical:.4f}", f"{r.printed_interval:.3f}",
            f"{r.printed_total:.3f}", f"{r.width:.3f}", f"{r.printed_empirical + r.width:.3f}",
            f"{r.simulated_empirical:.4f}", "inadmissible" if pd.isna(r.simulated_total) else f"{r.simulated_total:.3f}",
        ]
        for r in table.itertuples()
    ]  # fmt: skip
    over_interval = (table.width / table.printed_interval - 1).abs().groupby(table.bound)
    over_total = (table.width / (table.printed_total - table.printed_empirical) - 1).abs().groupby(table.bound)
    text = f"""
# Table 1: the slow and fast bounds on the AR(1) example

n = 199,999 pairs, which gives the paper's μ and m; K = 32, M = 36, δ = 0.05. The *recomputed* columns put the
paper's own empirical risks into the formulas, with β = 0. *Our* columns use one new record and the β of the pairs.

{markdown(header, rows)}

## Why they differ

- `slow`: the formula gives widths {over_interval.min()["slow"]:.1%} to {over_interval.max()["slow"]:.1%} above the printed ones. We did not find the cause.
- The printed interval of Theorem 5 does not add up to its total. The interval is within {over_interval.max()["fast-as-printed"]:.1%} of the theorem
  as printed, which lacks brackets around its log term. The total, less L̂, is within {over_total.max()["fast"]:.1%} of the theorem as proved.
- a = 17 is admissible with the β of the outputs, which takes {fast.mixing_cost(N, 17, ar1_beta(0.5, 17)):.4f} of δ. A pair also holds the previous
  output, and the β of the pairs takes {fast.mixing_cost(N, 17, beta(17)):.4f}. The first admissible spacing is {first_admissible_spacing(fast, beta, n=N, delta=DELTA)}.
- Our empirical risks come from another record. Their sampling error is about {(2 / N) ** 0.5:.3f} on all points and {(2 / 9523) ** 0.5:.3f} on those at a = 21.
"""
    save_table("table1", text, table)
