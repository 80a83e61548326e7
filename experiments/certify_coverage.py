"""`make certify-coverage`: how often is a certificate wrong, with all the choices that `certify` makes from the data?

Each plant's noise is normal, so the path risk of any predictor is known exactly. Beside each count stands that of the
same bound with K left out. On short records the fit flatters itself, so that one fails, as this study can.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

import qbjax
from qbjax.certification.verification import model_from_document
from qbjax.cli.output import print_table
from qbjax.records.arx import Signals

NOISE_STD, DELTA = 0.1, 0.05


class Plant(NamedTuple):
    """y[t] = mean(y[t−1], y[t−2], u[t−1]) + noise, and u[t] = an independent normal − gain · y[t]."""

    mean: Callable
    gain: float = 0.0


def damped(last, before, u):
    return 1.2 * last - 0.5 * before + 0.5 * u


def unstable(last, before, u):
    return 1.2 * last + 0.5 * u


def saturating(last, before, u):
    return 0.7 * last + np.tanh(u)


PLANTS = {"damped": Plant(damped), "unstable, under feedback": Plant(unstable, 1.4), "saturating": Plant(saturating)}
PLAIN = {"na": [2, 20], "nb": [2, 20]}
DEPLOYED = {"na": [1, 2], "nb": [1, 2], "deploy": True}
PATHS = {
    "plain": (70, PLAIN),
    "--deploy, too many lags": (70, DEPLOYED | {"na": [12, 16], "nb": [12], "tolerance": NOISE_STD}),
    "--deploy --risk 0.3": (1000, DEPLOYED | {"risk": 0.3}),
    "--deploy --holdout 0.5": (400, DEPLOYED | {"holdout": 0.5, "tolerance": NOISE_STD}),
}
"""The rows of a record, and the options. With K = 0 and many misses, the last has the tightest bound."""


def record_of(plant, rows, seed):
    """The output, the input, and the output's mean given the past."""
    reference, noise = np.random.default_rng(seed).standard_normal((2, rows))
    y, u, mean = np.zeros((3, rows))
    for t in range(rows):
        mean[t] = plant.mean(y[t - 1], y[t - 2], u[t - 1]) if t > 1 else 0
        y[t] = mean[t] + NOISE_STD * noise[t]
        u[t] = reference[t] - plant.gain * y[t]
    return y, u, mean


def trial(plant, rows, options, seed):
    """The exact path risk of the certified model, its bound, and that bound if K were 0."""
    y, u, mean = record_of(plant, rows, seed)
    document = qbjax.certify({"y": y, "u": u}, output="y", input="u", delta=DELTA, **options).document
    times, tolerance = np.arange(rows - document["pairs"]["judged"], rows), document["loss"]["tolerance"]
    bias = mean[times] - model_from_document(document).forecasts(Signals(y, u[None]), times)[0]
    risk = (norm.sf(tolerance, bias, NOISE_STD) + norm.cdf(-tolerance, bias, NOISE_STD)).mean()
    seen = document["bounds"][0]["empirical"]
    unpaid = qbjax.evaluate_bound("martingale", n=len(times), bits=0, loss_max=1, delta=DELTA, empirical=seen)
    return risk, document["upper"], unpaid.upper


if __name__ == "__main__":
    records, table = int(sys.argv[1]) if sys.argv[1:] else 500, []
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each core has records of its own
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for (path, (rows, options)), plant in product(PATHS.items(), PLANTS):
            trials = pool.map(partial(trial, PLANTS[plant], rows, options), range(records), chunksize=10)
            risk, upper, unpaid = np.array(list(trials)).T
            means = (f"{values.mean():.3f}" for values in (risk, upper))
            print(f"{path}, {plant}: done", file=sys.stderr)
            table.append([path, plant, rows, *means, (risk > upper).sum(), (risk > unpaid).sum()])
    print(f"Violations in {records} records each, at δ = {DELTA}")
    print_table(["path", "plant", "rows", "mean risk", "mean bound", "violations", "with K left out"], table)
