"""Conditions that have the same records run together, and come out as they do alone."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax._xla.programs import Programs
from qbjax.bounds import Bound
from qbjax.study.engine import evaluator, sharing
from qbjax.study.spec.conditions import resolve
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.study_file import sweep_points
from qbjax.study.targets import stationary
from tests.support import Tanh

pytestmark = pytest.mark.slow


def scaled(losses, terms, factor=1.0):
    return losses.mean() + factor * terms.log_term / terms.size


class Rounding:
    """A fit that reads the quantizer, so conditions with other bits cannot share it."""

    def fit(self, key, x, y, quantizer):
        return quantizer(jnp.linalg.lstsq(x, y)[0] / 3) * 3

    def predict(self, weights, x):
        return x @ weights


BITS = {"quantizer.bits": [2, 3]}
STUDIES = {
    "delta and bits": {"bounds": ["fast", "holdout"], "n": 5000, "sweep": {"delta": [0.3, 0.01, 1e-4]} | BITS},
    "an argument": {"bounds": [scaled], "sweep": {"bounds.scaled.factor": [0.0, 9.0], "delta": [0.1, 0.2]}},
    "classes of two sizes": {"bounds": [scaled, "martingale"], "event": "uniform", "sweep": BITS},
    "a fit that reads the bits": {"bounds": ["fast"], "model": Rounding(), "sweep": BITS},
    "close calls on the path": {
        "bounds": [Bound(scaled, target="path"), "holdout"],
        "system": Tanh(),
        "mixing": "ignore",
        "sweep": {"delta": [0.1, 0.2, 0.3]},
    },
    "close calls": {"bounds": [scaled], "system": Tanh(), "reference_points": 640, "sweep": {"delta": [0.1, 0.2]}},
}


@pytest.mark.parametrize("name", STUDIES)
def test_each_condition_comes_out_as_it_does_alone(name, monkeypatch):
    study = qbjax.Study(
        **{"n": 300, "trials": 40, "quantizer": {"kind": "fixed", "bits": 8, "range": 2}} | STUDIES[name]
    )
    together = qbjax.run(study, batch=16)
    monkeypatch.setattr("qbjax.study.run.dispatch.MOST_SIBLINGS", 1)
    alone = qbjax.run(study, batch=16)
    pd.testing.assert_frame_equal(together.trials(), alone.trials(), rtol=1e-5)
    assert [row["verdict"] for row in together.rows()] == [row["verdict"] for row in alone.rows()]
    assert len(together.audit()) >= len(sweep_points(study)) and together.audit().agrees.all()


def test_a_record_is_simulated_once_for_all_its_siblings_and_a_store_gains_one(tmp_path):
    lengths = []

    def simulate(rng, n):
        lengths.append(n)
        return np.ones((n, 1)), rng.standard_normal(n)

    def records_for(deltas, **options):
        lengths.clear()
        table = {"n": 77, "trials": 200, "system": simulate, "bounds": ["fast"], "mixing": "ignore"}
        return qbjax.run(table | {"sweep": {"delta": deltas}}, **options).trials(), lengths.count(77)

    swept, records = records_for([0.05, 0.1, 0.2])
    assert 200 <= records < 1.1 * records_for([0.05])[1]
    records_for([0.05], out=tmp_path, trials=50)
    pd.testing.assert_frame_equal(records_for([0.05, 0.1, 0.2], out=tmp_path)[0], swept, check_like=True, rtol=1e-5)


def test_only_conditions_with_the_same_records_are_kin():
    sweep = {"system.theta": [0.1, 0.2], "n": [50, 60], "delta": [0.1, 0.2], "spacing": [9, 10]} | BITS
    study = qbjax.Study(bounds=["fast"], quantizer={"kind": "fixed", "range": 2}, sweep=sweep)
    keys = [sharing.kinship(condition) for condition in resolve(study, Plugins(study.folder))]
    assert pd.factorize(pd.Series(keys))[0].tolist() == np.repeat(range(4), 8).tolist()


def test_a_sample_too_large_to_keep_in_memory_is_still_simulated_once(monkeypatch):
    study = {"n": 300, "trials": 48, "bounds": [scaled], "system": Tanh(), "reference_points": 640}
    expected, pieces, stretches = qbjax.run(study, batch=16).trials(), [], stationary.SampledRisks._stretches
    monkeypatch.setattr(stationary, "_MOST_KEPT_VALUES", 1)
    monkeypatch.setattr(
        stationary.SampledRisks, "_stretches", lambda *given: pieces.append(given[1]) or stretches(*given)
    )
    pd.testing.assert_frame_equal(qbjax.run(study, batch=16).trials(), expected)
    assert len(pieces) == len(set(pieces)) > 1


def test_close_calls_in_a_wide_group_are_run_again_in_narrow_ones(monkeypatch):
    study = {"n": 300, "trials": 48, "bounds": [Bound(scaled, target="path")], "system": Tanh()}
    expected, widths, call = qbjax.run(study).trials(), [], Programs.call

    def noting_widths(self, *arguments, **static):
        widths.extend([static["plan"].layout.width] if "plan" in static else [])
        return call(self, *arguments, **static)

    monkeypatch.setattr(Programs, "call", noting_widths)
    monkeypatch.setattr(evaluator, "cpu_layout", lambda load, **_: evaluator.Layout(1, 512, 512, 1))
    pd.testing.assert_frame_equal(qbjax.run(study, batch=48).trials(), expected, rtol=1e-4)
    assert widths[0] == 512 and set(widths[1:]) == {32}
