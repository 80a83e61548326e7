"""Shared by the tests.

A statistical test allows 5 standard errors or a p-value of 10⁻⁶ unless it says otherwise, so a sound product
fails each such assertion about once in a million seeds.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from qbjax import Study
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.setup import adapt_system
from qbjax.study.design.conditions import setup_to_simulate
from qbjax.study.engine.simulate import choose_stepping, simulate, trimmed
from qbjax.xla.programs import on_host

ROOT = Path(__file__).parents[1]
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


def trajectories(system, count, n, stepping=None):
    """The engine's records of seed 1: x of shape (count, d, n) and y of shape (count, n), in time order."""
    stepping = stepping or choose_stepping(adapt_system(system), n)

    def make(setup):
        keys = stream_keys(seed_words(1), Stream.RECORD, jnp.arange(count))
        return trimmed(simulate(setup.system, keys, n, stepping), n).ordered()

    records = on_host().call(make, setup_to_simulate(system, Study(n=n)).setup)
    return np.asarray(records.x, float), np.asarray(records.y, float)


def clipped_loss(y, prediction):
    return (np.clip(y, -3, 3) - np.clip(prediction, -3, 3)) ** 2


def cli(*words, **options):
    command = [sys.executable, "-m", "qbjax", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)


def cli_json(*words, **options):
    done = cli(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_constant=lambda name: 1 / 0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
