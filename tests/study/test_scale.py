import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pandas as pd
import pytest

import qbjax
from qbjax._xla.settings import _CPU_OPTIONS
from tests.shortcuts import UNOPTIMISED
from tests.support import ENVIRONMENT, ROOT, SMALL

SEVERAL_DEVICES = """
import sys, qbjax
from qbjax.study.engine.evaluator import Evaluator
used, rows = set(), Evaluator.rows
Evaluator.rows = lambda self, *rest: (used.add(self.context.programs.device), rows(self, *rest))[1]
qbjax.run({"n": 2000, "trials": 64, "bounds": ["slow", "fast"]}, batch=8, out=sys.argv[1])
assert len(used) == 3, used
"""
OWN_PARTS = """
import numpy as np

def loss(y, prediction):
    return abs(y - prediction).clip(max=1)

class Learner:
    def fit(self, rng, x, y):
        return np.linalg.lstsq(x, y)[0]

    def predict(self, params, x):
        return params @ x
"""


@pytest.mark.slow
def test_all_local_devices_are_used_and_give_the_same_trials(tmp_path):
    subprocess.run(
        [sys.executable, "-c", SEVERAL_DEVICES, tmp_path], env=UNOPTIMISED | {"JAX_NUM_CPU_DEVICES": "3"}, check=True
    )
    stored = qbjax.load_result(tmp_path)
    assert len(stored.manifest["runs"][0]["devices"]) == 3
    pd.testing.assert_frame_equal(stored.trials(), qbjax.run(SMALL, batch=8).trials(), rtol=1e-5)


@pytest.fixture
def cluster(request, tmp_path):
    """A client, and worker processes that share no folder with the study: one, unless a test asks for more."""
    count = getattr(request, "param", 1)

    def compile_with(options):
        from qbjax._xla import settings

        settings._CPU_OPTIONS.update(options)

    local = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with distributed.LocalCluster(n_workers=0, **local) as scheduler:
        words = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            scheduler.scheduler_address,
            "--host=127.0.0.1",
            "--nthreads=1",
        ]
        words += ["--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen(words, cwd=tmp_path, env=ENVIRONMENT) for _ in range(count)]
        try:
            with distributed.Client(scheduler, set_as_default=False) as client:
                client.wait_for_workers(count, timeout=120)
                client.run(compile_with, _CPU_OPTIONS)  # so they find this process's programs in the cache on disk
                yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [2], indirect=True)
def test_a_cluster_gets_the_source_and_survives_a_killed_worker(tmp_path, cluster):
    client, workers = cluster
    folder, out = tmp_path / "study", tmp_path / "out"
    folder.mkdir()
    shutil.copy(ROOT / "qbjax/cli/templates/my_sim.py", folder / "base.py")
    (folder / "sim.py").write_text("import base\nclass Mine(base.Tanh):\n    burn_in = 100\n")
    study = qbjax.Study(n=2000, trials=1200, bounds=["fast"], system="sim.py:Mine", folder=folder)
    expected = qbjax.run(study, batch=8).trials()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(qbjax.run, study, batch=8, out=out, scheduler=client.scheduler.address)
        while not running.done() and not any(out.glob("trials/c*")):
            time.sleep(0.005)
        workers[0].kill()
        assert not running.done(), running.result()
        pd.testing.assert_frame_equal(running.result(timeout=300).trials(), expected, rtol=1e-5)

    (folder / "sim.py").write_text("def broken(losses, terms):\n    return 1 / 0\n")
    with pytest.raises(qbjax.PluginError, match=r"sim\.py, line 2"):
        qbjax.run(qbjax.Study(n=100, bounds=["sim.py:broken"], folder=folder), scheduler=client)


@pytest.mark.slow
def test_a_cluster_runs_claims_and_users_own_parts(tmp_path, cluster):
    (folder := tmp_path / "study").mkdir()
    shutil.copy(ROOT / "examples/t_interval.py", folder)
    (folder / "mine.py").write_text(OWN_PARTS)
    for model in (
        "mine.py:Learner",
        {"kind": "equinox.nn:MLP", "in_size": 1, "out_size": 1, "width_size": 2, "depth": 1},
    ):
        parts = {"model": model, "loss": {"kind": "mine.py:loss", "maximum": 1}, "mixing": "measured"}
        study = qbjax.Study(n=500, trials=16, bounds=["kl", "t_interval.py:claim"], folder=folder, **parts)
        expected, found = (qbjax.run(study, batch=8, scheduler=where).trials() for where in (None, cluster[0]))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


@pytest.mark.slow
def test_paused_workers_are_reported_and_the_client_leaves_gpus_alone(tmp_path, cluster, monkeypatch, capsys):
    client, _ = cluster
    study = tmp_path / "study.toml"
    study.write_text('n = 2000\nbounds = ["slow", "fast"]\ntrials = 64')
    # This client would fail at its first array if it tried the accelerator that its environment names.
    words = [sys.executable, "-m", "qbjax", "coverage", study, "--scheduler", client.scheduler.address]
    subprocess.run(words, env=ENVIRONMENT | {"JAX_PLATFORMS": "cuda"}, check=True)

    # A worker keeps a study's state from one run to the next, and must audit each.
    assert all(set(qbjax.run(study, scheduler=client).audit().trial) >= {0, 1} for _ in range(3))

    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    client.run(pause)
    while any(worker["status"] == "running" for worker in client.scheduler_info()["workers"].values()):
        time.sleep(0.05)
    monkeypatch.setattr("qbjax.study.run.cluster._POLL_SECONDS", 0.1)
    monkeypatch.setattr("qbjax.study.run.cluster._PAUSED_SECONDS", 1)
    with pytest.raises(qbjax.InputError, match="--memory-limit 0"):
        qbjax.run(study, scheduler=client)
    assert "has paused at its memory limit" in capsys.readouterr().err
