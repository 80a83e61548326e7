"""The command keeps compiled programs in a private folder, and a kept one never stands in for other code."""

import stat
import subprocess
import sys
from dataclasses import dataclass

import pytest

from qbjax._xla.traces import lasting_text
from qbjax.study.adapters.floats import structure
from qbjax.systems import AR1
from tests.shortcuts import UNOPTIMISED
from tests.support import cli


@pytest.fixture
def command(tmp_path):
    cli("init", tmp_path)
    (tmp_path / "study.toml").write_text('n = 50\n[system]\nkind = "my_sim.py:Tanh"', encoding="utf-8")
    environment = {name: value for name, value in UNOPTIMISED.items() if not name.startswith("JAX_")}

    def run(*words, **settings):
        settings = environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")} | settings
        words = [sys.executable, "-m", "qbjax", *words]
        return subprocess.run(words, cwd=tmp_path, env=settings, check=True, capture_output=True, text=True)

    return run


def record(command, folder, *flags):
    done = command("simulate", "study.toml", "--out=record.csv", *flags)
    return (folder / "record.csv").read_text(encoding="utf-8"), done.stderr


@pytest.mark.slow
def test_a_second_run_adds_nothing_and_an_edit_or_a_damaged_entry_does_no_harm(command, tmp_path):
    folder = tmp_path / "cache/qbjax"
    first, _ = record(command, tmp_path)
    programs, traces = (set(folder.glob(pattern)) for pattern in ("*-cache", "qbjax-traces/*"))
    entries = programs | traces
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert programs and traces and record(command, tmp_path)[0] == first
    assert {*folder.glob("*-cache"), *folder.glob("qbjax-traces/*")} == entries

    for path in entries:
        path.write_bytes(path.read_bytes()[:40])
    assert record(command, tmp_path)[0] == first

    simulator = tmp_path / "my_sim.py"
    simulator.write_text(simulator.read_text(encoding="utf-8").replace("jnp.tanh", "jnp.sin"), encoding="utf-8")
    assert first != record(command, tmp_path)[0] == record(command, tmp_path, "--no-cache")[0]


@pytest.mark.slow
def test_the_flag_and_a_folder_that_others_can_reach_turn_it_off(command, tmp_path):
    (tmp_path / "study.toml").write_text("n = 50", encoding="utf-8")
    record(command, tmp_path, "--no-cache")
    assert not (tmp_path / "cache").exists()
    (folder := tmp_path / "cache/qbjax").mkdir(parents=True)
    folder.chmod(0o777)
    assert "open to others" in record(command, tmp_path)[1] and not list(folder.iterdir())


@pytest.mark.slow
def test_a_kept_study_gives_the_same_answer(command, tmp_path):
    study = 'n = 5000\ntrials = 8\nsystem = "nonlinear-ar"\nbounds = ["fast"]\n[model]\nintercept = true'
    (tmp_path / "study.toml").write_text(study, encoding="utf-8")
    first, second = (command("coverage", "study.toml", "--json").stdout for _ in range(2))
    assert first == second and "mean_upper" in first


def test_what_means_something_in_one_process_alone_has_no_lasting_name():
    @dataclass(frozen=True)
    class Local:
        pass

    held = AR1()
    vars(held)["extra"] = object()
    assert lasting_text(structure(AR1(0.1))) == lasting_text(structure(AR1(0.2)))
    for value in (lambda: 0, Local(), cli, structure(held)):
        with pytest.raises(TypeError, match="no lasting name"):
            lasting_text(value)
