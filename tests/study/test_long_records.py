"""Records in segments, kept or simulated again, held to the plain trial and to the same study in one piece."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.bounds import BOUNDS, Bound
from qbjax.study.engine import kernel, segments, stepping
from tests.shortcuts import trust_simulators
from tests.study.test_lanes import Walk
from tests.support import ENVIRONMENT, Offset, Tanh, assert_engine_equals_plain


def cut_short(monkeypatch, *, is_kept):
    """Into segments of 8,192 points."""
    monkeypatch.setattr(stepping, "_CPU", stepping._CPU._replace(segment_points=8192))
    monkeypatch.setattr(stepping, "_MOST_STEPWISE_VALUES", 0)
    if not is_kept:
        monkeypatch.setattr(segments, "_MOST_KEPT_BYTES", 0)
        monkeypatch.setattr(kernel, "run_batch", partial(kernel.run_batch))  # a new function is compiled anew


class Differencing:
    """A user's own fit, which needs the pairs in order."""

    def fit(self, key, x, y):
        return (x[:-1, 0] @ y[1:]) / (x[:, 0] @ x[:, 0])

    def predict(self, params, x):
        return params * x[0]


def by_position(losses, terms):
    return losses.array()[9000] + losses.array()[-1]


def spaced_squares(losses, terms):
    return losses.mean(lambda loss: loss**2)


USERS = {"system": Tanh(), "mixing": "ignore"}
STUDIES = {
    "every bound": {"bounds": [*BOUNDS, by_position], "model": {"norm_bound": 1}, "kappa": 3},
    "a long training part": {"bounds": ["holdout", "refit"], "training": 0.9},
    "a horizon": {"bounds": ["martingale"], "horizon": 3},
    "points further apart than segments": {"spacing": 9001, "bounds": ["slow", Bound(spaced_squares, points="spaced")]},
    "redrawn steps": USERS | {"bounds": ["martingale"]},
    "no lanes": {"system": Walk(), "mixing": "ignore", "bounds": ["betting"]},
    "uniform": {"event": "uniform", "quantizer": {"kind": "fixed", "bits": 2, "range": 1}, "bounds": ["betting"]},
    "a user's fit": {"model": Differencing(), "bounds": ["fast"]},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        *((name, True) for name in STUDIES if name != "points further apart than segments"),
        *((name, False) for name in ("every bound", "no lanes", "points further apart than segments")),
    ],
)
def test_segments_equal_the_plain_trial(monkeypatch, name, is_kept):
    cut_short(monkeypatch, is_kept=is_kept)
    trust_simulators(monkeypatch)  # testing the simulator is not the subject
    batch = None if is_kept and name in ("every bound", "no lanes") else 1
    assert_engine_equals_plain(STUDIES[name] | {"n": 37_003, "batch": batch})


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {"system": "switched-arx", "model": "switched", "mixing": "ignore"},
        USERS | {"model": {"kind": "network", "hidden": 2, "steps": 20}},
        Offset.study(100.0),
    ],
    ids=["switched", "network", "collinear"],
)
def test_a_fit_in_passes_is_the_fit_of_the_whole_record(monkeypatch, study):
    study = study | {"n": 70_003, "trials": 2, "bounds": ["kl"], "reference_points": 640}
    whole = qbjax.run(study, batch=1).trials()
    cut_short(monkeypatch, is_kept=False)
    in_passes = qbjax.run(study, batch=1).trials()
    # That error rests on the model's loss at far starts, which magnifies the rounding of its parameters.
    pd.testing.assert_series_equal(in_passes.pop("kl.risk_error"), whole.pop("kl.risk_error"), rtol=1e-2)
    pd.testing.assert_frame_equal(in_passes, whole, rtol=1e-3)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_hundred_million_points_take_under_two_gigabytes():
    """`ru_maxrss` would not do: a process inherits it from the one that starts it."""
    code = """
import os, qbjax
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
rows = qbjax.run({"n": 10**8, "trials": 2}).trials()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(*rows["betting.empirical"], *rows["parameter.0"])
"""
    done = subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True, capture_output=True, text=True)
    peak, *found = map(float, done.stdout.split())
    assert peak * 1024 < 2e9
    # Five standard errors: of a mean of 4·10⁶ spaced losses, and of a slope.
    assert (abs(np.array(found) - np.repeat([0.98354578, 0.5], 2)) < np.repeat([4e-3, 4.4e-4], 2)).all()
