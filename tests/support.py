"""Shared by the tests.

A statistical test allows 5 standard errors or a p-value of 10⁻⁶ unless it says otherwise, so a sound product
fails each such assertion about once in a million seeds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.workloads import Tanh as Tanh
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.engine.simulate import simulate

ROOT = Path(__file__).parents[1]
FALSE_ALARM = 1e-6
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
SMALL = {"n": 2000, "trials": 64, "bounds": ["slow", "fast"]}


def assert_mean(samples, expected, slack=0.0):
    """For independent samples."""
    samples = np.asarray(samples, float)
    assert abs(samples.mean() - expected) <= 5 * samples.std(ddof=1) / len(samples) ** 0.5 + slack


def trajectories(system, count, n):
    """x of shape (count, d, n) and y of shape (count, n), in time order."""

    def make():
        records = simulate(system, stream_keys(seed_words(1), Stream.RECORD, jnp.arange(count)), n)
        return records.in_time_order(records.x), records.in_time_order(records.y)

    return [np.asarray(part, float) for part in jax.jit(make)()]


def clipped_loss(y, prediction):
    return (np.clip(y, -3, 3) - np.clip(prediction, -3, 3)) ** 2


def cli(*words, **options):
    command = [sys.executable, "-m", "qbjax", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)


def cli_json(*words, **options):
    done = cli(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_constant=lambda name: 1 / 0)
