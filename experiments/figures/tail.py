"""How far below δ the true violation rates lie, on the paper's AR(1)."""

import qbjax
from experiments.figures.common import save_figure, study

N = 500
BOUNDS = ["iid", "slow", "fast", "betting", "gaussian", "martingale"]


def main():
    result = qbjax.tail(study("ar1", n=N, bounds=BOUNDS))
    figure = qbjax.plots.tail_figure(result, width="page")
    figure.suptitle(f"AR(1), n = {N}, 32 bits. Theorems 3, 4 and 5 are iid, slow and fast", fontsize=10)
    columns = "bound", "verdict", "log10_rate", "log10_high"
    numbers = [
        {key: row[key] for key in columns} | {"share": share, "log10_chance": chance}
        for row in result.rows()
        for share, chance in row["curve"]
    ]
    save_figure("tail", figure, numbers)
