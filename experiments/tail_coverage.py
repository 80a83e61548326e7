"""`make tail-coverage`: how often the interval of `qbjax.tail` holds an exact rate, over many seeds.

Give the number of seeds, and then any names of cases.
"""

import sys
import time

import numpy as np

import qbjax
from tests.splitting.exact import CASES


def main(seeds="20", *names):
    print("case | exact | mean estimate | its deviation | covered | too low | too high | withheld | seconds each")
    for name in names or CASES:
        study, exact = CASES[name]
        began = time.perf_counter()
        rows = [qbjax.tail(study, seed=seed, down_to=10 ** (exact - 3)).rows()[0] for seed in range(int(seeds))]
        given = [row for row in rows if row["log10_rate"] is not None]
        rates = np.array([row["log10_rate"] for row in given] or [np.nan])
        # A row whose rate is withheld still has limits, and they count too.
        too_low = sum(row["log10_high"] < exact for row in rows)
        too_high = sum(row["log10_low"] is not None and row["log10_low"] > exact for row in rows)
        counts = len(rows) - too_low - too_high, too_low, too_high, len(rows) - len(given)
        figures = (f"{value:.2f}" for value in (exact, rates.mean(), rates.std()))
        print(name, *figures, *counts, f"{(time.perf_counter() - began) / len(rows):.1f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
