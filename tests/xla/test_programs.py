"""What programs take as arguments, and where those of the host run when `JAX_PLATFORMS` leaves the CPU out."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax._xla.programs import on_host
from qbjax.study.spec.conditions import setup_to_simulate
from qbjax.systems import AR1


@pytest.mark.parametrize("is_float64", [False, True])
def test_numbers_from_numpy_or_from_the_other_precision_arrive_in_the_programs_own(is_float64):
    setup, third = setup_to_simulate(AR1(), qbjax.Study(n=10)).setup, np.array([1 / 3])
    given = [third, 1 / 3, on_host(is_float64=True).put(third), np.float32(0.5)]
    results = jax.device_get(on_host(is_float64=is_float64).call(lambda _, values: values, setup, given))
    dtype = np.float64 if is_float64 else np.float32
    assert [(result.dtype, result.item()) for result in results] == [(dtype, dtype(x)) for x in (*[1 / 3] * 3, 0.5)]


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
