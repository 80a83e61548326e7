"""Table 2, printed and recomputed, with mixing ignored as the paper has it."""

import numpy as np
import pandas as pd

import qbjax
from experiments.figures.common import markdown, save_table, study
from qbjax.bounds import BOUNDS, WorstCaseLosses, fast_split, rademacher_split, slow_split
from qbjax.systems import SwitchedARX

TRIALS = 500
PRINTED = {"rademacher": (23.48, 27.77), "slow": (19.06, 19.23), "fast": (10.23, 10.41)}


def recompute(trials=TRIALS):
    model = {"kind": "switched", "norm_bound": float(np.linalg.norm(SwitchedARX().coefficients))}
    rows = qbjax.run(
        study(
            "switched",
            delta=0.01,
            spacing=21,
            mixing="ignore",
            model=model,
            trials=trials,
            bounds=list(PRINTED),
            reference_points=1000,
        )
    ).trials()
    table = []
    for name, printed in PRINTED.items():
        terms = BOUNDS[name].terms(n=80_000, bits=384, loss_max=36, delta=0.01, spacing=21)
        empirical = rows[f"{name}.empirical"].to_numpy(float)
        width = rows[f"{name}.upper"].to_numpy(float) - empirical
        mixing_free = {
            "rademacher": width - rademacher_split(terms)[1],
            "slow": slow_split(terms)[0],
            "fast": fast_split(WorstCaseLosses(empirical, 36), terms)[0],
        }[name]
        table.append([name, *printed, np.mean(mixing_free), width.mean(), width.std()])
    return pd.DataFrame(
        table, columns=["bound", "printed_mixing_free", "printed_full", "mixing_free", "full", "standard_deviation"]
    )


def main():
    table = recompute()
    header = ["bound", "printed mixing-free", "recomputed", "printed full", "recomputed", "standard deviation"]
    rows = [
        [
            f"`{r.bound}`",
            r.printed_mixing_free,
            f"{r.mixing_free:.3f}",
            r.printed_full,
            f"{r.full:.3f}",
            f"{r.standard_deviation:.3f}",
        ]
        for r in table.itertuples()
    ]
    first = table.iloc[0]
    text = f"""
# Table 2: the widths of three bounds on the switched example

n = 80,000, a = 21, K = 384, M = 36, and δ = 0.01 **with mixing ignored**. Recomputed values are means over {TRIALS} records.

{markdown(header, rows)}

## Why they differ, and what it takes to match

- The Rademacher term depends on the record. The printed one lies {abs(first.printed_mixing_free - first.mixing_free) / first.standard_deviation:.1f} standard deviations from the mean.
- The full widths of `slow` and `fast` are under one unit of the last printed digit lower. For `fast` that is within
  the effect of the record's empirical risk; for `slow` we did not find the cause.
- The values match only if the system is simulated and fitted unclipped, and y and the prediction are clipped inside the loss.
- Λ is the norm of the true modes. A free fit often exceeds it slightly, so here each fit is held inside that ball.
- The paper sets δ′ = δ″ = δ‴ = 0.01 outright. At a = 21 no δ leaves that much: see [mixing.png](mixing.png), and
  [table2_admissible.md](table2_admissible.md) for the table at spacings that do.
"""
    save_table("table2", text, table)
