"""A true risk rests on a stationary law. Every study tests it, mends what it can, and withholds a verdict otherwise."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import qbjax
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.truth import diagnosis
from qbjax.study.truth.agreement import means_differ
from qbjax.study.truth.problems import Diagnosis
from tests.study import simulators
from tests.study.simulators import AR, Carrying, Episodes, Faulty, Pendulum, Wells, filtered
from tests.support import Tanh
from tests.verdicts.judging import Zero

# The test of a simulator takes some 3·10⁷ steps, and the slow tests share programs with the quick ones.
pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
EXCEEDS_1 = {"n": 1000, "trials": 100, "model": Zero(), "mixing": "ignore"}
EXCEEDS_1["loss"] = {"kind": "exceedance", "tolerance": 1}


def hoeffding(losses, terms):
    """False on dependent data."""
    return losses.mean() + terms.loss_max * jnp.sqrt(terms.confidence / (2 * terms.size))


def twice(losses, terms):
    return 2 * losses.mean()


def resolved(system):
    return resolve_one(qbjax.load_study({"n": 1000, "system": system, "mixing": "ignore", "bounds": ["kl"]}), 0)


def assert_risk(row, expected):
    assert abs(row["mean_risk"] - expected) <= 5 * row["risk_error"] < expected


@pytest.mark.parametrize("theta", [pytest.param(0.999, marks=slow), pytest.param(0.9999, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", [filtered, AR], ids=["function", "class"])
def test_a_slow_system_gets_the_burn_in_that_it_needs(kind, theta):
    result = qbjax.run(EXCEEDS_1 | {"system": {"kind": kind, "theta": theta}, "bounds": [hoeffding]})
    (row,) = result.rows()
    assert row["verdict"] == "violated" and theta ** (2 * row["burn_in"]) < 1e-4
    assert_risk(row, 2 * norm.sf(1))
    assert any(f"{row['burn_in']:,}" in note for note in result.notes())


def test_a_function_that_starts_from_zero_has_its_start_dropped():
    study = {"n": 10, "trials": 400, "system": {"kind": filtered, "theta": 0.95}, "bounds": [hoeffding]}
    result = qbjax.run(EXCEEDS_1 | study)
    losses = result.trials()["hoeffding.empirical"]
    assert abs(losses.mean() - 2 * norm.sf(1)) < 5 * losses.sem() and result.rows()[0]["burn_in"] >= 100


@slow
def test_a_rare_regime_that_lasts_is_found_whatever_draw_leads_to_it():
    """Nine records in ten miss it, and so have a bound of 0.0194 on a risk of 0.08."""
    (row,) = qbjax.run(EXCEEDS_1 | {"n": 4000, "system": Faulty(0.08, trigger=0.5), "bounds": [hoeffding]}).rows()
    assert row["verdict"] == "violated" and row["burn_in"] > 5e4
    assert_risk(row, 0.08)


@slow
def test_a_regime_too_rare_to_weigh_leaves_the_verdict_open_and_says_why():
    """The risk is 0.022, and most trials have a bound of 0.0194."""
    result = qbjax.run(EXCEEDS_1 | {"n": 4000, "system": Faulty(), "bounds": [hoeffding]})
    (row,) = result.rows()
    assert row["verdict"] == "violated" or (row["verdict"] == "inconclusive" and "rare regime" in repr(result))
    assert abs(row["mean_risk"] - 0.022) < 5 * row["risk_error"] < 0.022


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (Wells(), "several basins"),
        (Episodes(), "repeats every 20 steps"),
        pytest.param(Tanh(5.0), "several basins", marks=slow),
        pytest.param(Episodes(2.0), "repeats every 2 steps", marks=slow),
        pytest.param(Episodes(1000.0), "drifts or is periodic", marks=slow),
        pytest.param(simulators.Walk(), "still growing", marks=slow),
        (lambda rng, n: (np.ones((n, 1)), np.arange(n) % 7 + rng.normal(size=n)), "repeats every 7 steps"),
        pytest.param(lambda rng, n: (np.ones((n, 1)), rng.normal(size=n).cumsum()), "stationary", marks=slow),
    ],
)
def test_a_law_that_is_out_of_reach_is_named_with_a_remedy(system, cause):
    problem = resolved(system).problem
    assert cause in problem.detail and "stationary = False" in problem.detail


@slow
def test_it_withholds_the_stationary_risk_and_measured_mixing_but_not_the_path_risk(tmp_path):
    study = {"system": Wells(), "mixing": "measured", "bounds": ["kl", "martingale"]}
    qbjax.run(EXCEEDS_1 | study, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    spaced, along = result.rows()
    assert (spaced["verdict"], along["verdict"]) == ("inconclusive", "holds")
    assert [spaced[key] for key in ("mean_risk", "tightness", "ci_low", "ci_high")] == [None, None, 0, 1]
    assert "`kl` is inconclusive" in result.notes()[-1] and "measured, not proved" not in repr(result)
    qbjax.report.write_report(result, tmp_path)
    assert "several basins" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "system",
    [
        AR(0.0),
        AR(0.99),
        AR(-0.999),
        AR(scale=1e-12),
        AR(scale=1e12),
        AR(0.9, start=1e6),
        AR(0.9, offset=1e4),
        *(
            pytest.param(system, marks=slow)
            for system in (
                Pendulum(),
                Pendulum(0.3, 0.05),
                Wells(0.5),
                Episodes(phases=20.0),
                Carrying(),
                Carrying(spread=0.3),
                Carrying(from_key=1.0),
            )
        ),
    ],
    ids=lambda system: type(system).__name__,
)
def test_an_ordinary_simulator_gets_its_verdict(system):
    tolerance = getattr(system, "scale", 1.0)
    study = {"system": system, "bounds": ["kl"], "spacing": 10}
    result = qbjax.run(EXCEEDS_1 | study | {"loss": {"kind": "exceedance", "tolerance": tolerance}})
    (row,) = result.rows()
    assert row["mean_risk"] is not None and not any("inconclusive" in note for note in result.notes())
    if isinstance(system, AR) and not system.offset:
        assert_risk(row, 2 * norm.sf(1))


@slow
def test_the_records_catch_what_the_far_starts_have_missed(monkeypatch):
    monkeypatch.setattr(diagnosis, "diagnose_from_far_starts", lambda *_: Diagnosis())
    monkeypatch.setattr(diagnosis, "_CACHE", diagnosis.Cache())
    # Every spaced point is an episode's first, whose loss is far below the mean.
    result = qbjax.run(EXCEEDS_1 | {"system": Episodes(), "bounds": ["kl"], "spacing": 20})
    assert result.rows()[0]["verdict"] == "inconclusive" and "records contradict" in result.notes()[-1]


@slow
def test_an_exact_risk_that_the_records_contradict_is_replaced():
    class Misstated(AR):
        def risk(self, predict, loss):
            return 0.01

    result = qbjax.run(EXCEEDS_1 | {"system": Misstated(), "bounds": [twice]})
    assert_risk(result.rows()[0], 2 * norm.sf(1))
    assert "without any exact risk" in repr(result)


@dataclass
class Heavy(AR):
    degrees: float = 2.1

    def noise(self, key, steps):
        # Bailey's polar method for Student's t, which has no loop to compile, as jax.random.t has.
        radial, turn = jax.random.uniform(key, (2, steps))
        return jnp.sqrt(self.degrees * ((1 - radial) ** (-2 / self.degrees) - 1)) * jnp.cos(2 * jnp.pi * turn)


@slow
@pytest.mark.parametrize(("degrees", "verdicts"), [(2.1, {"inconclusive"}), (8.0, {"holds"})])
def test_a_users_heavy_tail_under_an_unclipped_loss_is_withheld(degrees, verdicts):
    result = qbjax.run(
        {"n": 2000, "trials": 100, "system": Heavy(degrees=degrees), "loss": "unclipped", "bounds": [twice]}
    )
    assert set(result.summary().verdict) == verdicts and ("heavy tail" in repr(result)) == (degrees < 3)


STATIONARY_DIFFERENCES = {
    "white": lambda rng, shape: rng.normal(size=shape),
    "rare": lambda rng, shape: rng.poisson(0.01, shape) - rng.poisson(0.01, shape),
    "frozen": lambda rng, shape: rng.choice([-1, 0, 1], (shape[0], 1, shape[2])) + np.zeros(shape),
    "waves": lambda rng, shape: np.sin(rng.uniform(0, 2 * np.pi, (shape[0], 1, 1)) + np.arange(shape[1])[:, None]),
}


@pytest.mark.parametrize("kind", STATIONARY_DIFFERENCES)
def test_runs_of_one_law_raise_no_alarm_and_a_shift_does(kind):
    rng = np.random.default_rng(0)
    samples = [STATIONARY_DIFFERENCES[kind](rng, (64, 16, 3)) for _ in range(300)]
    assert not any(map(means_differ, samples)) and all(means_differ(sample + 1.5) for sample in samples)
