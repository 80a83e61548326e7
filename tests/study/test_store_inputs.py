"""A store never mixes two experiments: a change in anything that a plug-in reads is refused, and named."""

import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.study.spec.study_file import as_toml
from tests.shortcuts import trust_simulators
from tests.study.simulators import AR
from tests.support import cli, contents

STUDY = {"n": 50, "trials": 4, "mixing": "ignore", "bounds": ["iid"], "reference_points": 640}

# The level matters in one record of a million, so repeating a stored trial cannot show that it has changed.
SIMULATOR = """
import os
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
{at_import}

def simulate(rng, n):
    return rng.normal(size=(n, 1)), rng.normal(size=n) + {level} * (rng.random() < 1e-6)
"""
WRITERS = {
    "txt": lambda path, value: path.write_text(str(value)),
    "npy": np.save,
    "parquet": lambda path, value: pd.DataFrame({"level": [value]}).to_parquet(path),
}


def assert_refused(study, out, change, name):
    assert qbjax.run(study, out=out).rows()[0]["trials"] == 4
    assert qbjax.run(study, trials=6, out=out).rows()[0]["trials"] == 6
    change()
    before = contents(out)
    for trials in (6, 8):
        with pytest.raises(qbjax.InputError, match=f"different study.*{name}"):
            qbjax.run(study, trials=trials, out=out)
    assert contents(out) == before


def study_in(folder, level, at_import=""):
    (folder / "sim.py").write_text(SIMULATOR.format(level=level, at_import=at_import))
    return qbjax.Study(**STUDY, system="sim.py:simulate", folder=folder)


@pytest.mark.parametrize(
    ("suffix", "at_import", "level"),
    [
        ("txt", "LEVEL = float((HERE / 'level.txt').read_text())", "LEVEL"),
        ("txt", "", "np.loadtxt(HERE / ('level' + '.txt'))"),
        ("npy", "", "np.load(HERE / 'level.npy')"),
        ("parquet", "LEVEL = pd.read_parquet(HERE / 'level.parquet').level[0]", "LEVEL"),
    ],
)
def test_a_changed_data_file(tmp_path, suffix, at_import, level):
    path, write = tmp_path / f"level.{suffix}", WRITERS[suffix]
    write(path, 1.0)
    assert_refused(study_in(tmp_path, level, at_import), tmp_path / "out", lambda: write(path, 2.0), path.name)


def test_a_changed_environment_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_LEVEL", "1")
    study = study_in(tmp_path, "float(os.environ['FAULT_LEVEL'])")
    assert_refused(study, tmp_path / "out", lambda: monkeypatch.setenv("FAULT_LEVEL", "2"), "FAULT_LEVEL")


@pytest.mark.slow
def test_a_changed_array_that_a_class_closes_over(tmp_path, monkeypatch):
    trust_simulators(monkeypatch)
    levels = np.ones(1)

    class Spiky(AR):
        def step(self, state, noise):
            return super().step(state, noise + (levels * (noise > 5)).sum())

    assert_refused(STUDY | {"system": Spiky()}, tmp_path, lambda: levels.fill(2), "levels")


def test_a_log_that_the_plugin_writes_is_no_input_and_the_folder_may_move(tmp_path):
    (first := tmp_path / "first").mkdir()
    (first / "level.txt").write_text("1")
    at_import = "with open(HERE / 'log.txt', 'a+') as log: log.write('loaded')"
    qbjax.run(study_in(first, "np.loadtxt(HERE / 'level.txt')", at_import), out=first / "out")
    moved = first.rename(tmp_path / "moved")
    study = qbjax.Study(**STUDY, system="sim.py:simulate", folder=moved)
    assert qbjax.run(study, trials=6, out=moved / "out").rows()[0]["trials"] == 6


@pytest.mark.slow
@pytest.mark.optimised
def test_the_command_exits_2_and_names_the_file(tmp_path):
    study_in(tmp_path, "np.loadtxt('level.txt')")
    (tmp_path / "study.toml").write_text(as_toml(STUDY | {"system": "sim.py:simulate"}))
    for level, status in (("1", 0), ("2", 2)):
        (tmp_path / "level.txt").write_text(level)
        done = cli("coverage", "study.toml", "--out", "out", cwd=tmp_path)
        assert done.returncode == status, done.stderr
    assert "the file level.txt" in done.stderr
