"""A condition whose verdict float32 cannot carry moves to float64 by itself."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.study.run.workers import LocalWorkers
from tests.shortcuts import trust_simulators
from tests.study.simulators import Explosive, ForFloat32
from tests.support import SMALL, Offset, Tanh, disagreements

slow = pytest.mark.slow


@qbjax.Claim
def self_normalised(trial, terms):
    """True for |θ| ≤ 1.1 (Abbasi-Yadkori, Pál and Szepesvári, 2011)."""
    x, y = trial.x[:, 0], trial.y
    energy = x @ x + 1
    limit = (jnp.sqrt(jnp.log(energy) + 2 * terms.confidence) + 1.1) / jnp.sqrt(energy)
    return abs(x @ y / energy - trial.system.theta), limit


EXPLOSIVE = {"n": 400, "trials": 100, "system": {"kind": Explosive}, "bounds": [self_normalised]}
EXPLOSIVE["reference_points"] = 640  # a claim reads no reference sample, and float64 makes one slowly


@slow
@pytest.mark.optimised
def test_a_true_theorem_holds_on_an_explosive_system_and_a_store_goes_on_in_float64(tmp_path, computed):
    study = EXPLOSIVE | {"sweep": {"system.theta": [1.0, 1.04, 1.06]}}
    summary = qbjax.run(study, out=tmp_path).summary()
    assert set(summary.verdict) == {"holds"} and summary.precision.tolist() == ["float32", "float64", "float64"]
    pd.testing.assert_frame_equal(qbjax.load_result(tmp_path).summary(), summary)

    computed.clear()
    extended = qbjax.run(study, trials=110, out=tmp_path)
    assert {trial for *_, trial in computed} == {0, *range(100, 110)}  # the first is repeated, to compare
    pd.testing.assert_frame_equal(extended.trials(), qbjax.run(study, trials=110).trials(), rtol=1e-5)


@slow
@pytest.mark.optimised
def test_held_to_float32_or_on_a_device_with_no_float64_it_is_inconclusive(monkeypatch):
    held = qbjax.run(EXPLOSIVE | {"precision": "float32"})
    monkeypatch.setattr(LocalWorkers, "devices", lambda self: ["TPU v5e"])
    for result in (held, qbjax.run(EXPLOSIVE)):
        assert [result.rows()[0][key] for key in ("verdict", "precision")] == ["inconclusive", "float32"]
        assert "a device that has float64" in result.notes()[-1]
    with pytest.raises(qbjax.InputError, match="TPU has no float64"):
        qbjax.run(EXPLOSIVE | {"precision": "float64"})


@slow
@pytest.mark.optimised
def test_a_signal_that_float64_cannot_hold_either_is_withheld():
    result = qbjax.run(EXPLOSIVE | {"system": Explosive(1.1)})
    assert [result.rows()[0][key] for key in ("verdict", "precision")] == ["inconclusive", "float64"]


@slow
@pytest.mark.optimised
def test_float64_finds_the_risk_beside_a_large_offset():
    """With the true coefficients, the error is the noise alone."""

    class Known:
        def members(self):
            return jnp.zeros((1, 1))

        def predict(self, params, x):
            return 1e6 + 0.9 * (x[0] - 1e6) + params[0]

    result = qbjax.run(Offset.study(1e6) | {"n": 2000, "model": Known()})
    (row,) = result.rows()
    assert (row["verdict"], row["precision"]) == ("holds", "float64") and not disagreements(result)
    assert row["mean_risk"] == pytest.approx(1e-4, abs=5 * row["risk_error"])


@pytest.mark.parametrize("system", ["ar1", pytest.param("switched-arx", marks=slow)])
def test_a_study_in_float64_equals_the_plain_trial(system):
    study = SMALL | {"system": system, "trials": 3, "precision": "float64", "bounds": ["fast", "martingale"]}
    study |= {"reference_points": 6400}
    row, plain = qbjax.run(study).trials().iloc[2], qbjax.replay(study, 2, plain=True)
    for bound in plain.bounds.itertuples():
        found = [row[f"{bound.bound}.{name}"] for name in ("empirical", "upper", "risk")]
        assert found == pytest.approx([bound.empirical, bound.upper, bound.risk], rel=1e-9)


@pytest.mark.slow
def test_results_on_opposite_sides_of_a_bound_never_agree():
    @qbjax.Claim
    def by_a_hair(trial, terms):
        """Its value is 1e-4 over its limit in float32, and as far under it in float64."""
        return 1 + (1e-4 if trial.y.dtype == np.float32 else -1e-4) + 0 * trial.y.mean(), 1.0

    study = {"n": 100, "trials": 100, "bounds": [by_a_hair]}
    held = qbjax.run(study | {"precision": "float32"})
    assert disagreements(held) == {"margin"} and held.rows()[0]["verdict"] == "inconclusive"
    assert qbjax.run(study).rows()[0]["verdict"] == "holds"


@slow
def test_a_simulator_that_is_written_for_float32_passes_the_audit():
    result = qbjax.run(SMALL | {"system": ForFloat32(), "mixing": "ignore", "trials": 100})
    assert set(result.summary().verdict) == {"holds"} and set(result.summary().precision) == {"float32"}
    assert not disagreements(result) and not any("audit" in note for note in result.notes())


@slow
@pytest.mark.parametrize("place", ["step", "loss", "bound"])
def test_an_edit_that_only_float64_can_see_is_seen_by_the_next_run(place, monkeypatch):
    """In float32, both values of the gain are 1."""
    trust_simulators(monkeypatch)
    gains = {"step": 1.0, "loss": 1.0, "bound": 1.0}

    def excess(name, like):
        return 2.0**30 * (gains[name] * jnp.ones_like(like) - 1)

    class Level(Tanh):
        def step(self, state, noise):
            return state, (jnp.zeros(1), excess("step", state))

    class Shifted(qbjax.losses.Loss):
        maximum = 9.0

        def __call__(self, y, prediction):
            return y + excess("loss", y)

    def shifted(losses, terms):
        return losses.mean() + excess("bound", losses.mean())

    study = {"n": 16, "trials": 1, "system": Level(), "loss": Shifted(), "bounds": [shifted], "mixing": "ignore"}
    study |= {"precision": "float64", "reference_points": 640}
    uppers = [qbjax.run(study).trials()["shifted.upper"][0] for gains[place] in (1.0, 1 + 2.0**-30)]
    assert uppers == [0, 1]
