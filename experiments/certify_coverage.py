"""A coverage study of `certify` as a whole, with its choices of order, bits, range and tolerance.

The records are so short that the fit flatters itself: the study convicts the same bound with K left out.
"""

import numpy as np
from scipy.signal import lfilter

import qbjax
from qbjax.losses import Exceedance

ROWS, NOISE_STD = 70, 0.1
SETTINGS = {"output": "y", "input": "u", "na": [2, 20], "nb": [2, 20], "bits": [3, 6]}


def violations(trials, rows=ROWS, **settings):
    counts = {"as certified": 0, "without K": 0}
    for seed in range(trials):
        u, noise = np.random.default_rng(seed).standard_normal((2, rows))
        y = lfilter([0, 0.5], [1, -0.7], u) + lfilter([NOISE_STD], [1, -0.7], noise)
        document = qbjax.certify({"y": y, "u": u}, **SETTINGS | settings).document
        times, model = np.arange(rows - document["pairs"]["judged"], rows), document["model"]
        lags = [y[times - lag] for lag in range(1, model["na"] + 1)] + [
            u[times - lag] for lag in range(1, model["nb"] + 1)
        ]
        predicted = np.array(document["quantized"]["coefficients"]) @ lags
        loss = Exceedance(document["loss"]["tolerance"])
        path_risk = loss.gaussian_mean(0.7 * y[times - 1] + 0.5 * u[times - 1], NOISE_STD, predicted).mean()
        unpaid = qbjax.evaluate_bound(
            "martingale", n=len(times), bits=0, loss_max=1, empirical=document["bounds"][0]["empirical"]
        )
        counts["as certified"] += int(path_risk > document["upper"])
        counts["without K"] += int(path_risk > unpaid.upper)
    return counts


if __name__ == "__main__":
    for title, options in (
        ("70 rows", {}),
        ("2,000 rows", {"rows": 2000}),
        ("2,000 rows, half held out", {"rows": 2000, "holdout": 0.5}),
    ):
        print(f"{title}: violations in 2,000 records at δ = 0.05: {violations(2000, **options)}")
