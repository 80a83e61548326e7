"""A store grows with its study, and a run stops on time."""

import time
from dataclasses import replace
from typing import NamedTuple

import jax
import pandas as pd
import pytest

import qbjax
from qbjax.study.run.schedule import Clock
from tests.shortcuts import trust_simulators
from tests.support import SMALL, Tanh, cli, cli_json, contents

PLUGIN = """
import jax.numpy as jnp

WIDTH = 0.1


def narrow(losses, terms):
    return losses.mean() + jnp.abs(WIDTH)
"""


def run(folder=None, **changes):
    return qbjax.run(SMALL | {"trials": 16} | changes, out=folder, batch=8)


def assert_same(found, fresh):
    pd.testing.assert_frame_equal(found.trials(), fresh.trials(), rtol=1e-6)
    pd.testing.assert_frame_equal(found.summary(), fresh.summary(), rtol=1e-5)
    assert found.notes() == fresh.notes()


@pytest.mark.slow
@pytest.mark.optimised
def test_a_new_bound_and_a_new_value_compute_only_what_is_missing(tmp_path, computed):
    before = run(tmp_path, bounds=["fast"], sweep={"system.theta": [0.4, 0.5]}).trials()
    parts = contents(tmp_path / "trials")
    computed.clear()
    larger = {"bounds": ["slow", "fast"], "sweep": {"system.theta": [0.3, 0.4, 0.5]}, "trials": 20}
    extended = run(tmp_path, **larger)
    of_a_new_value = [(2000, ("slow", "fast"), trial) for trial in range(20)]
    of_an_old_value = [(2000, ("slow",), trial) for trial in range(16)] + of_a_new_value[16:]
    assert sorted(computed) == sorted(of_a_new_value + 2 * of_an_old_value)
    assert parts.items() <= contents(tmp_path / "trials").items()
    kept = extended.trials().query("`system.theta` > 0.3 and trial < 16").reset_index(drop=True)
    pd.testing.assert_frame_equal(kept[before.columns[1:]], before.iloc[:, 1:], check_exact=True)
    fresh = run(**larger)
    assert_same(extended, fresh)
    assert_same(qbjax.load_result(tmp_path), fresh)
    assert qbjax.replay(tmp_path, 3, condition=1).bounds.upper[1] == pytest.approx(before["fast.upper"][3], rel=1e-5)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_default_that_becomes_a_sweep_is_kept(tmp_path, computed):
    run(tmp_path)
    computed.clear()
    larger = {"sweep": {"system.theta": [0.2, 0.5], "loss.clip": [3]}}
    extended = run(tmp_path, **larger)
    assert len(computed) == 16
    assert_same(extended, run(**larger))


@pytest.mark.slow
@pytest.mark.optimised
def test_a_smaller_study_is_a_view_and_loses_nothing(tmp_path, computed):
    whole = run(tmp_path, sweep={"delta": [0.1, 0.05]})
    computed.clear()
    view = run(tmp_path, bounds=["fast"])
    assert not computed and qbjax.load_result(tmp_path).rows() == whole.rows()
    assert_same(view, run(bounds=["fast"]))
    run(tmp_path, bounds=["fast"], trials=20)
    stored = qbjax.load_result(tmp_path)
    assert [row["trials"] for row in stored.rows()] == [16, 16, 16, 20] and "Only 16 of 20" in stored.notes()[0]
    assert_same(run(tmp_path, sweep={"delta": [0.1, 0.05]}, trials=20), run(sweep={"delta": [0.1, 0.05]}, trials=20))


def test_a_study_that_adds_and_drops_is_refused(tmp_path):
    run(tmp_path, sweep={"delta": [0.1, 0.05]})
    before = contents(tmp_path)
    for changes, key in (({"sweep": {"delta": [0.05, 0.2]}}, "delta"), ({"bounds": ["fast", "kl"]}, "delta, bounds")):
        with pytest.raises(qbjax.InputError, match=f"differs in {key}. To extend it, keep all"):
            run(tmp_path, **changes)
    assert contents(tmp_path) == before


def test_a_damaged_part_of_an_added_bound_is_recomputed_alone(tmp_path, computed):
    run(tmp_path, bounds=["fast"])
    whole = run(tmp_path).rows()
    min(tmp_path.glob("trials/c0001*")).write_bytes(b"")
    assert [row["trials"] for row in qbjax.load_result(tmp_path).rows()] == [8, 16]
    computed.clear()
    assert run(tmp_path).rows() == whole and computed == [(2000, ("slow",), trial) for trial in range(8)]


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        ('"""About this file."""\n# a comment\n' + PLUGIN.replace("0.1", "0.10  # why").replace("\n", "\r\n"), True),
        (PLUGIN.replace("terms):", 'terms):\n    """Too narrow."""\n'), True),
        (PLUGIN + "import math\ndef other(losses, terms):\n    return math.pi\n", True),
        (PLUGIN.replace("0.1", "0.1000001"), False),
        (PLUGIN.replace("(WIDTH)", "(WIDTH) + 1e-9"), False),
        (PLUGIN + "WIDTH = 0.1000001\n", False),
        (PLUGIN + "globals()['WIDTH'] = 0.1000001\n", False),
    ],
    ids=["comments", "docstring", "new function", "constant", "body", "redefinition", "statement"],
)
def test_only_an_edit_of_the_code_makes_a_new_study(tmp_path, edited, is_same):
    (tmp_path / "my.py").write_text(PLUGIN)
    study = qbjax.Study(n=100, trials=4, bounds=["my.py:narrow"], folder=tmp_path)
    first = qbjax.run(study, out=tmp_path / "out")
    (tmp_path / "my.py").write_bytes(edited.encode())
    if is_same:
        assert qbjax.run(study, out=tmp_path / "out").rows() == first.rows()
    else:
        with pytest.raises(qbjax.InputError, match=r"differs in the source of my\.py"):
            qbjax.run(study, out=tmp_path / "out")


def test_a_bound_added_to_a_plug_in_file_extends_the_store_and_then_binds_it(tmp_path):
    (tmp_path / "my.py").write_text(PLUGIN)
    study = qbjax.Study(n=100, trials=4, bounds=["my.py:narrow"], folder=tmp_path)
    qbjax.run(study, out=tmp_path / "out")
    (tmp_path / "my.py").write_text(PLUGIN + "def wide(losses, terms):\n    return 9.0\n")
    larger = replace(study, bounds=["my.py:narrow", "my.py:wide"])
    assert_same(qbjax.run(larger, out=tmp_path / "out"), qbjax.run(larger))
    (tmp_path / "my.py").write_text(PLUGIN + "def wide(losses, terms):\n    return 9.000001\n")
    with pytest.raises(qbjax.InputError, match="the source of"):
        qbjax.run(larger, out=tmp_path / "out")


@pytest.mark.slow
@pytest.mark.optimised
def test_a_time_limit_stops_with_a_summary_and_a_store_that_resumes(tmp_path):
    study, out = tmp_path / "study.toml", tmp_path / "out"
    study.write_text('n = 2000\ntrials = 10_000_000\nbounds = ["slow", "fast"]')
    found = cli_json("coverage", study, "--out", out, "--max-time", "1s")
    done = found["rows"][0]["trials"]
    assert 0 < done < 10**7 and "time limit of 1 s" in found["notes"][0] and "run the study again" in found["notes"][1]
    assert_same(qbjax.run(study, trials=done + 50, out=out), qbjax.run(study, trials=done + 50))
    refused = cli("coverage", study, "--max-time", "soon")
    assert refused.returncode == 2 and "such as 2h" in refused.stderr


@pytest.mark.slow
def test_a_slow_simulator_is_not_given_a_long_batch():
    def slow(rng, n):
        time.sleep(0.2 * (n == 1500))
        return rng.random((n, 1)), rng.random(n)

    study = {"n": 1500, "trials": 1000, "system": slow, "mixing": "ignore", "bounds": ["iid"], "reference_points": 64}
    result = qbjax.run(study | {"sweep": {"seed": [0, 1]}}, max_time=0.001)
    assert [row["trials"] for row in result.rows()] == [1, 0] and "only --out can resume" in result.notes()[1]


@pytest.mark.parametrize(("text", "seconds"), [("2h", 7200), ("1h30m", 5400), ("90 min", 5400), ("1.5", 1.5), (3, 3)])
def test_times(text, seconds):
    assert Clock(text).limit == seconds


@pytest.mark.parametrize("text", ["", "0", "-5s", "2h30", "nan", "1e3", "2,5", True, 0])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(qbjax.InputError, match="max_time"):
        Clock(text)


@pytest.mark.slow
def test_rounding_that_chaos_magnifies_is_no_new_study(tmp_path, monkeypatch):
    # The nudge stands for another machine's rounding, so it must pass for no input, and must reach the record.
    nudge = {"by": 0.0, "spared": -1.0}
    monkeypatch.setattr("qbjax.study.run.writers.inputs_of", lambda *_: {})
    trust_simulators(monkeypatch)

    class Logistic(Tanh):
        burn_in = 0

        def initial(self, key):
            start = jax.random.uniform(key, minval=0.1, maxval=0.9)
            return start + nudge["by"] * (abs(start - nudge["spared"]) > 1e-6)

        def step(self, state, noise):
            return 3.9 * state * (1 - state), (state[None], state + noise / 10)

    study = {"n": 200, "trials": 8, "system": Logistic(), "bounds": ["iid"], "reference_points": 640}
    first = qbjax.run(study, out=tmp_path)
    nudge.update(by=1e-7, spared=float(qbjax.simulate(study, 5).x0[0]))
    is_same = qbjax.run(study).trials()["iid.empirical"] == first.trials()["iid.empirical"]
    assert is_same[5] and not is_same[0] and qbjax.run(study, out=tmp_path).rows() == first.rows()
    nudge.update(by=0.01, spared=-1.0)
    with pytest.raises(qbjax.InputError, match="comes out otherwise"):
        qbjax.run(study, out=tmp_path)


@pytest.mark.slow
def test_a_named_tuple_is_a_system_like_any_other(tmp_path, monkeypatch):
    class Mine(NamedTuple):
        gain: float
        initial, noise, step = Tanh.initial, Tanh.noise, Tanh.step

    study = {"n": 100, "trials": 2, "bounds": ["iid"], "reference_points": 640}
    assert qbjax.run(study | {"system": Mine(0.5)}, out=tmp_path).rows()[0]["trials"] == 2
    trust_simulators(monkeypatch)
    with pytest.raises(qbjax.InputError, match="differs in system"):
        qbjax.run(study | {"system": Mine(0.6)}, out=tmp_path)
