"""A study finds its own faults, says so, and raises no false alarm."""

import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax.bounds import Bound
from qbjax.cli.check import check
from qbjax.cli.studies import report
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.trial.verdict import OUTCOME_NAMES, judge
from qbjax.systems import AR1
from tests.support import SMALL, Chaotic, Offset, Tanh, disagreements

SMALL = SMALL | {"precision": "float32"}


def just_the_mean(losses, terms):
    return losses.mean()


def with_fault(monkeypatch, change):
    """`change(row, trials)` edits what the engine gives."""
    settle = Evaluator.settle

    def faulty(self, trials, plan, **options):
        row = settle(self, trials, plan, **options)
        row = row._replace(judgement=jax.tree.map(np.array, row.judgement))
        change(row, trials)
        judgement = judge(*row.judgement[:4], 36)
        return row._replace(judgement=judgement, first_judgement=judgement)

    monkeypatch.setattr(Evaluator, "settle", faulty)


def test_a_sound_study_is_audited_and_says_nothing():
    result = qbjax.run(SMALL, trials=100)
    audit = result.audit()
    assert audit.agrees.all() and set(audit.trial) == {0, 1}
    assert [note[:14] for note in result.notes()] == ["`holds (weak)`", "The event is t", "Where no trial"]
    assert "qbjax tail" in result.notes()[-1]
    (upper,) = audit.query("trial == 1 and bound == 'fast' and quantity == 'upper'").itertuples()
    assert upper.engine == result.trials()["fast.upper"][1] != upper.plain
    assert upper.plain == pytest.approx(qbjax.replay(SMALL, 1, plain=True).bounds.upper[1], rel=1e-6)


@pytest.mark.parametrize("quantity", ["empirical", "upper", "risk"])
def test_a_number_that_is_two_percent_off_makes_its_row_inconclusive(monkeypatch, quantity):
    def inflate(row, trials):
        getattr(row.judgement, quantity)[:, 1] *= 1.02

    with_fault(monkeypatch, inflate)
    result = qbjax.run(SMALL, trials=100)
    assert [row["verdict"] for row in result.rows()] == ["holds", "inconclusive"]
    assert disagreements(result) == {quantity} and "`fast` is inconclusive: in trial 0" in result.notes()[-1]


def test_a_fit_that_is_not_least_squares_is_noticed(monkeypatch):
    with_fault(monkeypatch, lambda row, trials: np.add(row.fitted, 0.2, out=row.fitted))
    result = qbjax.run(SMALL, trials=100)
    assert "fit" in disagreements(result) and set(result.summary().verdict) == {"inconclusive"}


@pytest.mark.slow
@pytest.mark.optimised
def test_false_convictions_late_in_a_study_are_audited_and_the_store_remembers(monkeypatch, tmp_path, capsys):
    def convict(row, trials):
        row.judgement.upper[trials >= 70, 1] = 0

    with_fault(monkeypatch, convict)
    qbjax.run(SMALL, trials=100, batch=8, out=tmp_path)
    monkeypatch.undo()
    for result in (qbjax.load_result(tmp_path), qbjax.run(SMALL, trials=108, batch=8, out=tmp_path)):
        assert (result.rows()[1]["violations"], result.rows()[1]["verdict"]) == (30, "inconclusive")
        assert {70, 71} <= set(result.audit().query("not agrees").trial)
    assert not disagreements(qbjax.run(SMALL, trials=64, batch=8, out=tmp_path))
    report(tmp_path, as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert printed["rows"][1]["verdict"] == "inconclusive" and not all(found["agrees"] for found in printed["audit"])
    assert "The audit disagrees" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("offset", [1e5, 1e6, 1e8])
@pytest.mark.optimised
def test_a_signal_that_float32_cannot_hold_is_reported(offset):
    result = qbjax.run(Offset.study(offset) | {"n": 2000, "spacing": 10, "precision": "float32"})
    assert result.rows()[0]["verdict"] == "inconclusive"
    assert "float32 has too few digits" in result.notes()[-1]


@pytest.mark.slow
@pytest.mark.optimised
def test_so_is_one_that_overflows_and_check_says_it_too(tmp_path, capsys):
    def huge(rng, n):
        return rng.random((n, 1)), 1e39 * rng.random(n)

    study = {"n": 200, "trials": 4, "system": huge, "mixing": "ignore", "bounds": ["iid"], "reference_points": 640}
    assert "in float64" in qbjax.run(study | {"precision": "float32"}).notes()[-1]
    (tmp_path / "study.toml").write_text(
        'n = 2000\nbounds = ["iid"]\nloss = {kind = "truncated", tolerance = 0.1}\nmodel = {intercept = true}\n'
        'system = {kind = "tests.support:Offset", offset = 1e5}\nprecision = "float32"'
    )
    with pytest.raises(qbjax.InputError, match="failed 1 of the checks"):
        check(str(tmp_path / "study.toml"))
    assert "float32 has too few digits" in capsys.readouterr().out


@pytest.mark.slow
def test_so_is_one_from_a_function():
    def simulate(rng, n, offset):
        x = rng.standard_normal((n, 1))
        return x, offset + x[:, 0] + 0.1 * rng.standard_normal(n)

    study = {"n": 2000, "trials": 100, "system": simulate, "mixing": "ignore", "bounds": ["kl"]}
    study |= {"model": {"intercept": True}, "loss": {"kind": "truncated", "tolerance": 1}, "reference_points": 6400}
    study |= {"sweep": {"system.offset": [1e3, 4e6]}}
    assert qbjax.run(study | {"precision": "float32"}).summary().verdict.tolist() == ["holds", "inconclusive"]
    assert qbjax.run(study).summary().precision.tolist() == ["float32", "float64"]


class DrawsAsItSteps(Tanh):
    def noise(self, key, steps):
        return jax.random.split(key, steps)

    def step(self, state, key):
        return super().step(state, jax.random.normal(key))


@pytest.mark.parametrize("system", [Chaotic(), DrawsAsItSteps()], ids=["chaos", "key"])
@pytest.mark.slow
@pytest.mark.optimised
def test_a_record_that_takes_another_course_in_float64_is_no_fault(system):
    study = {"n": 2000, "trials": 100, "system": system, "mixing": "ignore", "reference_points": 6400, "spacing": 20}
    result = qbjax.run(study | {"bounds": ["kl", Bound(just_the_mean, target="path")], "sweep": {"seed": [0, 1, 2]}})
    assert set(result.summary().precision) == {"float32"}
    assert "record" in set(result.audit().quantity) and not disagreements(result)
    spaced = result.summary().query("bound == 'kl'")
    assert set(spaced.verdict) == {"holds"} and spaced.mean_risk.notna().all()


def test_the_uniform_event_audits_the_model_that_convicts():
    study = {"event": "uniform", "quantizer": {"kind": "fixed", "bits": 2, "range": 1}, "bounds": [just_the_mean]}
    result = qbjax.run(SMALL | study)
    assert result.rows()[0]["verdict"] == "violated" and not disagreements(result)
    assert "margin" in set(result.audit().quantity)


@pytest.mark.slow
def test_a_plugin_for_float32_alone_is_audited_and_a_numpy_constant_serves_both():
    weights = np.array([0.5, -0.2])
    weighted = jax.jit(lambda state: (weights * state).sum())

    @dataclass
    class Narrow(Tanh):
        is_narrow: bool = False

        def step(self, state, noise):
            y = weighted(state) + noise
            return jax.lax.add(y, np.float32(0)) if self.is_narrow else y, (state[None], y)

    study = {"n": 200, "trials": 100, "bounds": ["iid"], "reference_points": 640}
    either, narrow = (qbjax.run(study | {"system": Narrow(is_narrow=choice)}) for choice in (False, True))
    assert len(either.audit()) and not disagreements(either) and either.rows() == narrow.rows()
    assert len(narrow.audit()) and not disagreements(narrow) and narrow.notes() == either.notes()
    assert jax.jit(lambda x: x * weights)(jnp.ones(2)).dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize("stated", [-0.01, 36.1])
def test_a_risk_outside_the_losss_range_fails_its_trial(stated):
    @dataclass(frozen=True)
    class Misstated(AR1):
        stated: float = 0.0

        def risk(self, predict, loss):
            return self.stated

    result = qbjax.run({"n": 200, "trials": 8, "bounds": ["iid"], "system": Misstated(stated=stated)})
    assert result.rows()[0]["failed"] == 8 and "8 trials have a risk outside [0, M = 36]" in result.notes()[0]


def test_rounding_alone_convicts_nothing():
    def outcome(upper, risk, loss_max):
        return OUTCOME_NAMES[judge(*np.float32([[0], [upper], [risk], [0]]), loss_max).outcome[0]]

    assert outcome(0.3, 0.3 * (1 + 3e-7), 1) == "undecided"
    assert outcome(0.3, 0.3 * (1 + 1e-5), 1) == "violated"
    assert outcome(1 - 1e-7, 1 + 2e-7, 1) == "covered"
