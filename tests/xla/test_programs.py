"""Where the programs of the host run when `JAX_PLATFORMS` leaves the CPU out."""

from types import SimpleNamespace

import jax
import pandas as pd
import pytest

import qbjax
from qbjax._xla.programs import on_host


def leave_out_the_cpu(monkeypatch, devices):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices

    monkeypatch.setattr(jax, "local_devices", local_devices)


def test_a_study_is_run_and_audited_on_the_default_device(monkeypatch):
    study = {"n": 200, "trials": 4, "bounds": ["kl"]}
    expected = qbjax.run(study).trials()
    leave_out_the_cpu(monkeypatch, jax.local_devices())
    result = qbjax.run(study)
    pd.testing.assert_frame_equal(result.trials(), expected)
    assert len(result.audit()) and result.audit().agrees.all()


def test_a_tpu_alone_is_refused_with_the_remedy(monkeypatch):
    leave_out_the_cpu(monkeypatch, [SimpleNamespace(platform="tpu")])
    with pytest.raises(qbjax.InputError, match="JAX_PLATFORMS=tpu,cpu"):
        on_host()
