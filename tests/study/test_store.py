import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import filelock
import pandas as pd
import pytest

import qbjax
from tests.support import ENVIRONMENT, SMALL, contents


def run(folder=None, **options):
    return qbjax.run(SMALL, out=folder, batch=8, **options)


def test_more_trials_add_only_the_new_ones(tmp_path, computed):
    run(tmp_path, trials=21)
    extended = run(tmp_path)
    assert sorted(trial for _, _, trial in computed) == list(range(64))
    pd.testing.assert_frame_equal(extended.trials(), run().trials(), check_exact=True)
    assert qbjax.load_result(tmp_path).rows() == extended.rows()
    assert len(pd.read_parquet(tmp_path / "trials")) == 64
    assert run(tmp_path, trials=10).rows()[0]["trials"] == 10
    assert qbjax.load_result(tmp_path).rows()[0]["trials"] == 64
    assert qbjax.replay(tmp_path, 9).bounds.upper[1] == pytest.approx(extended.trials()["fast.upper"][9], rel=1e-5)


def test_overlapping_parts_count_each_trial_once(tmp_path):
    run(tmp_path / "a", trials=5)
    run(tmp_path / "b")
    shutil.copytree(tmp_path / "a/trials", tmp_path / "b/trials", dirs_exist_ok=True)
    assert qbjax.load_result(tmp_path / "b").trials().trial.tolist() == list(range(64))


def test_a_damaged_part_is_named_and_recomputed(tmp_path, computed):
    expected = run(tmp_path).rows()
    part = sorted(tmp_path.glob("trials/*"))[2]
    content = bytearray(part.read_bytes())
    content[200] ^= 1
    part.write_bytes(content)
    partial = qbjax.load_result(tmp_path)
    assert part.name in partial.notes()[0] and partial.rows()[0]["trials"] == 56
    computed.clear()
    mended = run(tmp_path)
    assert (
        part.name in mended.notes()[0]
        and mended.rows() == expected
        and sorted(trial for _, _, trial in computed) == list(range(16, 24))
    )


def test_another_study_or_writer_is_refused_and_nothing_changes(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    for changes in ({"seed": 1}, {"system": {"theta": 0.6}}, {"delta": 0.1}):
        with pytest.raises(qbjax.InputError, match=f"differs in {next(iter(changes))}"):
            qbjax.run(SMALL | changes, out=tmp_path)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(qbjax.InputError, match="another run is writing"):
        run(tmp_path, trials=99)
    assert contents(tmp_path) == before


def test_python_objects_that_differ_are_different_studies(tmp_path):
    def study(offset):
        return {"n": 100, "trials": 2, "bounds": [lambda losses, terms: losses.mean() + offset]}

    assert qbjax.run(study(1.0), out=tmp_path).rows() == qbjax.run(study(1.0), out=tmp_path).rows()
    with pytest.raises(qbjax.InputError, match="differs in bounds"):
        qbjax.run(study(2.0), out=tmp_path)


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    buffer, fsync = iter(range(4)), os.fsync

    def filling(descriptor):
        if next(buffer, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", filling)
        run(tmp_path)
    assert qbjax.load_result(tmp_path).rows()[0]["trials"] == 24
    assert run(tmp_path).rows() == run().rows()


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
@pytest.mark.optimised
def test_a_stopped_command_resumes(tmp_path, sent):
    study, out = tmp_path / "study.toml", tmp_path / "out"
    study.write_text('n = 2000\ntrials = 1_000_000\nbounds = ["slow", "fast"]')
    # A test run in the background passes on an ignored SIGINT, so put the usual handler back.
    code = "import signal, qbjax.cli; signal.signal(signal.SIGINT, signal.default_int_handler); qbjax.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", code, "coverage", study, "--out", out, "--batch=8"], env=ENVIRONMENT
    ) as process:
        while process.poll() is None and len(list(out.glob("trials/c*"))) < 3:
            time.sleep(0.02)
        process.send_signal(sent)
    assert process.returncode == (-9 if sent == signal.SIGKILL else 130)
    trials = int(qbjax.load_result(out).trials().trial.max()) + 30
    pd.testing.assert_frame_equal(
        qbjax.run(study, trials=trials, out=out, batch=8).trials(), run(trials=trials).trials()
    )


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 99}, "newer qbjax"), ({"conditions": []}, "damaged")]
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    run(tmp_path, trials=8)
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(qbjax.InputError, match=message):
        qbjax.load_result(tmp_path)
