"""Shared by the tests.

A statistical test allows 5 standard errors or a p-value of 10⁻⁶ unless it says otherwise, so a sound product
fails each such assertion about once in a million seeds.
"""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax import Study
from qbjax._xla.programs import on_host
from qbjax._xla.traces import ARE_KEPT
from qbjax.cli import main
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.setup import adapt_system
from qbjax.study.engine.segments import whole_records
from qbjax.study.engine.simulate import Simulator
from qbjax.study.engine.stepping import choose_stepping
from qbjax.study.spec.conditions import setup_to_simulate

ROOT = Path(__file__).parents[1]
SUSPECTS = ROOT / "experiments/studies/suspects"
FALSE_ALARM = 1e-6
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
SMALL = {"n": 2000, "trials": 64, "bounds": ["slow", "fast"]}


def assert_mean(samples, expected, slack=0.0):
    """For independent samples."""
    samples = np.asarray(samples, float)
    assert abs(samples.mean() - expected) <= 5 * samples.std(ddof=1) / len(samples) ** 0.5 + slack


@dataclass
class Tanh:
    """A user's simulator, with no hooks."""

    gain: float = 0.8

    def initial(self, key):
        return jnp.zeros(())

    def noise(self, key, steps):
        return jax.random.normal(key, (steps,))

    def step(self, state, noise):
        y = self.gain * jnp.tanh(state) + noise
        return y, (state[None], y)


class Chaotic(Tanh):
    def initial(self, key):
        return jax.random.uniform(key, (), minval=0.1, maxval=0.9)

    def step(self, state, noise):
        following = 3.9 * state * (1 - state)
        return following, (state[None], following + 0.1 * noise)


@dataclass
class Offset(Tanh):
    """An AR(1) with θ = 0.9 and noise 0.01, around an offset."""

    offset: float = 0.0

    def initial(self, key):
        return jnp.asarray(self.offset)

    def step(self, state, noise):
        y = self.offset + 0.9 * (state - self.offset) + 0.01 * noise
        return y, (state[None], y)

    @classmethod
    def study(cls, offset):
        loss = {"kind": "truncated", "tolerance": 0.1}
        study = {"n": 20_000, "trials": 100, "bounds": ["kl"], "mixing": "ignore", "spacing": 100}
        return study | {"system": cls(offset=offset), "model": {"intercept": True}, "loss": loss}


def disagreements(result):
    """The quantities on which a result's audit disagrees. Something must have been audited."""
    audit = result.audit()
    assert len(audit) or result.summary().failed.any(), result.notes()
    return set(audit.quantity[~audit.agrees.astype(bool)])


def trajectories(system, count, n, stepping=None, warm_up=None):
    """The engine's records of seed 1: x of shape (count, d, n) and y of shape (count, n), in time order.

    A record whose lanes did not join is all NaN.
    """
    setup, d, _ = setup_to_simulate(system, Study(n=n))
    if adapt_system(system).is_affine:
        setup = replace(setup, system=replace(setup.system, is_affine=True))
    if stepping is None:
        stepping, warm_up = choose_stepping(setup, n, d, "cpu")

    def make(setup, warm_up):
        keys = stream_keys(seed_words(1), Stream.RECORD, jnp.arange(count))
        return whole_records(Simulator(setup.system, stepping, warm_up), keys, n)

    records, is_joined = on_host().call(make, setup, warm_up)
    x, y = np.array(records.x, float), np.array(records.y, float)
    x[~np.asarray(is_joined)] = y[~np.asarray(is_joined)] = np.nan
    return x, y


def clipped_loss(y, prediction):
    return (np.clip(y, -3, 3) - np.clip(prediction, -3, 3)) ** 2


def cli(*words, **options):
    """Run the command in this process, where it shares compiled programs. The one option is `cwd`."""
    assert options.keys() <= {"cwd"}
    command = ["qbjax", *map(str, words)]
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        chdir(options.get("cwd", ".")),
        mock.patch.object(sys, "argv", command),
        mock.patch.dict(os.environ),
        mock.patch.object(ARE_KEPT, "set"),  # a trace on disk would outlive the code that a test has patched
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    printed = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    return subprocess.CompletedProcess(command, ending.value.code, *printed)


def cli_json(*words, **options):
    done = cli(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_constant=lambda name: 1 / 0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_engine_equals_plain(study):
    """On the first and the last of five trials.

    The study may hold a `batch` too. That of 1 compiles fastest, for where trials side by side are not the subject.
    """
    study = {
        "n": 5003,
        "trials": 5,
        "bounds": ["slow", "fast", "kl", "betting", "martingale"],
        "reference_points": 6400,
    } | study
    batch = study.pop("batch", None)
    rows = qbjax.run(study, batch=batch).trials()
    for trial in (0, 4):
        plain = qbjax.replay(study, trial, plain=True)
        assert len(plain.bounds) == len(study["bounds"]) and {plain.bounds.upper.dtype, *plain.record.dtypes} == {
            np.dtype(float)
        }
        for bound in plain.bounds.itertuples():
            found = rows.loc[trial, [f"{bound.bound}.{name}" for name in ("empirical", "upper", "risk")]]
            assert found.tolist() == pytest.approx([bound.empirical, bound.upper, bound.risk], rel=1e-4)
            assert rows[f"{bound.bound}.risk_error"][trial] == pytest.approx(bound.risk_error, rel=1e-3)
            assert rows[f"{bound.bound}.outcome"][trial] == bound.outcome
