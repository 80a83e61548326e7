"""Runs that meet Ctrl-C, too little memory or bad arguments lose nothing, and say what to do."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax import InputError
from qbjax.study.engine.evaluator import Evaluator
from tests.support import ENVIRONMENT, ROOT, SMALL

# A test run in the background passes on an ignored SIGINT, so put the usual handler back.
COMMAND = "import signal, qbjax.cli; signal.signal(signal.SIGINT, signal.default_int_handler); qbjax.cli.main()"
SLOW = """
import pathlib, time
from qbjax.random import Stream
def simulate(rng, n):
    if n == 1500:
        time.sleep(0.05)
        with pathlib.Path("calls").open("a") as calls:
            calls.write("t" if rng.bit_generator.seed_seq.spawn_key[0] == Stream.RECORD else ".")  # a trial, or a check
    return rng.random((n, 1)), rng.random(n)
"""


@pytest.mark.slow
def test_ctrl_c_keeps_what_a_slow_simulator_has_done(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "calls").touch()
    (tmp_path / "study.toml").write_text('n = 1500\nsystem = "slow.py:simulate"\nmixing = "ignore"\nbounds = ["iid"]')
    words = [sys.executable, "-c", COMMAND, "coverage", "study.toml", "--out", "out"]
    with subprocess.Popen(words, env=ENVIRONMENT, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and (before := (tmp_path / "calls").read_text()).count("t") < 60:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    stored = qbjax.load_result(tmp_path / "out").rows()[0]["trials"]
    assert process.returncode == 130 and f"stored {stored} of its 1,000 trials" in said
    assert stored >= before.count("t") - 25
    assert (tmp_path / "calls").stat().st_size < len(before) + 40  # 40 calls take 2 s


TWELVE_LAGS = f'[system]\nkind = "arx"\ncoefficients = {[0.05] * 12}'


@pytest.mark.parametrize(
    ("command", "keys", "setting"),
    [("coverage", "n = 500\nreference_points = 1e8", "reference_points"), ("simulate", "n = 7e7", "n")],
)
@pytest.mark.slow
def test_a_memory_cap_names_the_setting_to_lower(tmp_path, command, keys, setting):
    (tmp_path / "study.toml").write_text(f'{keys}\ntrials = 2\nbounds = ["iid"]\n{TWELVE_LAGS}')
    capped = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2); {COMMAND}"
    words = [sys.executable, "-c", capped, command, tmp_path / "study.toml"]
    done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 2 and done.stderr.endswith(f"does not fit in memory; lower {setting}\n")


@pytest.mark.slow
def test_a_uniform_study_that_runs_out_of_memory_judges_fewer_models_at_once(monkeypatch):
    study = {"n": 200, "trials": 3, "event": "uniform", "quantizer": {"kind": "fixed", "bits": 3, "range": 1}}
    study |= {"bounds": ["iid"]}
    expected, settle = qbjax.run(study).trials(), Evaluator.settle

    def cramped(self, trials, plan, **options):
        if plan.layout.members > 2:
            raise ValueError("RESOURCE_EXHAUSTED: as JAX raises it after a program's first call")
        return settle(self, trials, plan, **options)

    monkeypatch.setattr(Evaluator, "settle", cramped)
    pd.testing.assert_frame_equal(qbjax.run(study).trials(), expected, rtol=1e-5)


def test_a_lock_that_outlives_its_run_says_how_to_clear_it(tmp_path, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    with pytest.raises(InputError, match=f"delete {tmp_path / '.lock'}"):
        qbjax.run(SMALL, out=tmp_path)
    (tmp_path / ".lock").unlink()
    assert qbjax.run(SMALL, out=tmp_path).rows()[0]["trials"] == 64


def test_a_manifest_with_any_key_missing_or_of_another_type_is_refused(tmp_path):
    whole = qbjax.run(SMALL, out=tmp_path).manifest
    damaged = [{key: whole[key] for key in whole.keys() - {lost}} for lost in whole]
    damaged += [whole | {key: value} for key in whole for value in (None, "text", [{}])]
    for manifest in [*damaged, whole | {"study": whole["study"] | {"trials": "many"}}, []]:
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        with pytest.raises(InputError, match="damaged or was edited"):
            qbjax.load_result(tmp_path)


def test_a_result_outlives_a_change_of_folder_and_pickles_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [qbjax.run(SMALL, out="relative"), qbjax.load_result(Path("relative")), qbjax.run(SMALL)]
    monkeypatch.chdir(ROOT)
    pickles, expected = list(map(pickle.dumps, results)), results[-1]
    shutil.rmtree(tmp_path / "relative")
    for again in map(pickle.loads, pickles):
        assert again.rows() == expected.rows() and again.audit().equals(expected.audit())
        pd.testing.assert_frame_equal(again.trials(), expected.trials())


def test_a_numpy_or_jax_type_is_a_quantizer(tmp_path):
    expected = qbjax.run(SMALL | {"quantizer": "float16"}, out=tmp_path).rows()
    for kind in (np.float16, jnp.float16, np.dtype("float16"), {"kind": np.float16}):
        assert qbjax.run(SMALL | {"quantizer": kind}, out=tmp_path).rows() == expected
    swept = qbjax.run(SMALL | {"sweep": {"quantizer": [jnp.bfloat16, jnp.float8_e5m2]}}).summary()
    assert swept.total_bits.tolist() == [16, 16, 8, 8] and swept.quantizer[0] == "bfloat16"


RECORD = ROOT / "tests/fixtures/record.csv"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("study", lambda: qbjax.run(None)),
        ("study", lambda: qbjax.replay(5, 0)),
        ("out", lambda: qbjax.run(SMALL, out=5)),
        ("scheduler", lambda: qbjax.run(SMALL, scheduler=8786)),
        ("progress", lambda: qbjax.run(SMALL, progress=np.arange(3))),
        ("folder", lambda: qbjax.load_result(None)),
        ("folder", lambda: qbjax.Study(n=100, folder=5)),
        ("spacing", lambda: qbjax.run(SMALL | {"spacing": np.arange(3)})),
        ("float64", lambda: qbjax.run(SMALL | {"quantizer": np.float64})),
        ("loss", lambda: qbjax.run(SMALL | {"loss": np.float64})),
        ("system", lambda: qbjax.run(SMALL | {"system": dict})),
        ("bounds", lambda: qbjax.run(SMALL | {"bounds": [lambda losses: 1.0]})),
        ("needs", lambda: qbjax.bounds.Bound(max, needs=5)),
        ("theta", lambda: qbjax.mixing.ar1_beta("0.5", 2)),
        ("transition", lambda: qbjax.mixing.chain_beta([[1], [0.5, 0.5]], 2)),
        ("input", lambda: qbjax.certify(RECORD, output=0, input=1.5)),
        ("delimiter", lambda: qbjax.certify(RECORD, output=0, delimiter=5)),
        ("path", lambda: qbjax.load_certificate(None)),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(name, call):
    with pytest.raises(InputError, match=name):
        call()
