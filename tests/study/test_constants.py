"""ρ for gap and κ for kurtosis: where they come from, and what a study makes of them."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

import qbjax
from qbjax.losses import Unclipped
from qbjax.report import write_report
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import AR1, ARX, VAR, NonlinearAR, StateSpace
from tests.support import Tanh, assert_mean, trajectories

MATRIX = [[0.5, 0.2], [-0.1, 0.7]]


def planned(**study):
    return resolve_one(qbjax.load_study({"n": 2000} | study), 0).bounds[0]


@dataclass
class Stating(Tanh):
    def maximal_correlation(self, lag):
        return 0.9 ** (lag - 1)


class Contracting(Tanh):
    lipschitz = 0.8


@pytest.mark.parametrize(
    ("system", "lag", "rho", "provenance"),
    [
        ("independent", 1, 0, "exact"),
        ("ar1", 2, 0.5, "exact"),
        ({"kind": "arx", "coefficients": [-0.5]}, 2, 0.5, "exact"),
        ("nonlinear-ar", 4, 0.8**3, "exact"),
        ({"kind": "markov", "transition": [[0.9, 0.1], [0.3, 0.7]], "values": [0, 1]}, 3, 0.36, "exact"),
        (Contracting(), 4, 0.8**3, "assumed"),
        (Stating(), 5, 0.9**4, "assumed"),
    ],
)
def test_gap_takes_the_best_lag(system, lag, rho, provenance):
    found = planned(system=system, bounds=["gap"])
    assert (found.terms.spacing, found.terms.correlation, found.mixing) == (lag, pytest.approx(rho), provenance)


@pytest.mark.long
@pytest.mark.parametrize(
    ("system", "is_reached"),
    [
        (VAR(MATRIX), True),
        (ARX([1.2, -0.35, 0.5, 0.2], nb=2), False),
        (StateSpace(MATRIX, [1, 0.5], [1, 0]), False),
        (NonlinearAR(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_no_simulated_pairs_are_more_correlated_than_rho(system, is_reached):
    x, y = trajectories(system, 64, 8000)
    pairs = np.concatenate([x, y.reshape(64, -1, 8000)], 1).swapaxes(1, 2)
    for lag in (3, 6):
        early, late = (np.linalg.qr(own.reshape(-1, own.shape[-1]))[0] for own in (pairs[:, :-lag], pairs[:, lag:]))
        seen, rho = np.linalg.norm(early.T @ late, 2), system.maximal_correlation(lag)
        assert (rho - 0.015 if is_reached else 0.01) < seen < rho + 0.015


@pytest.mark.long
def test_gap_on_the_nonlinear_ar():
    (row,) = qbjax.run({"n": 80_000, "trials": 64, "system": "nonlinear-ar", "bounds": ["gap"]}).rows()
    assert row["total_bits"] == 32 and row["mean_upper"] - row["mean_empirical"] == pytest.approx(0.14, abs=0.005)


def test_rho_is_rounded_up_for_float32():
    rho = planned(system={"theta": 0.99999}, bounds=["gap"], spacing=2).terms.correlation
    assert 0.99999 < rho == float(np.float32(rho)) < 0.99999 + 1e-7


def test_a_lag_with_no_gap_is_inadmissible():
    (row,) = qbjax.run({"n": 100, "bounds": ["gap"], "spacing": 1}).rows()
    assert (row["verdict"], row["first_admissible_spacing"]) == ("inadmissible", 2)


@pytest.mark.parametrize(
    ("system", "kappa"),
    [("ar1", 3), ({"noise": "laplace"}, 6), ({"noise": "student-t", "degrees": 7}, 5), (VAR(MATRIX), 3)],
)
def test_kappa_of_a_linear_model_on_a_linear_system(system, kappa):
    found = planned(system=system, loss="unclipped", model={"intercept": True})
    assert (found.name, found.terms.kappa, found.mixing) == ("kurtosis", kappa, "exact")


@pytest.mark.long
def test_no_linear_models_loss_is_heavier_than_kappa():
    x, y = trajectories(qbjax.systems.LaplaceAR1(), 256, 4000)
    for weight, offset in ((0.5, 0), (0, 0), (-2, 0), (0.5, 1)):
        losses, risk = (y - weight * x[:, 0] - offset) ** 2, 1 + (0.5 - weight) ** 2 / 0.75 + offset**2
        assert_mean(losses.mean(1), risk)
        squares = (losses**2).mean(1)
        assert squares.mean() - 5 * squares.std() / 16 < 6 * risk**2
    assert_mean(((y - 0.5 * x[:, 0]) ** 4).mean(1), 6)


def test_the_unclipped_loss_has_its_closed_forms():
    modes = np.array([-1.0, 0.2, 30.0])
    expected = quad(lambda y: ((y - modes) ** 2).min() * norm.pdf(y, 0.5, 7), -90, 90, points=[-0.4, 15.1])[0]
    assert Unclipped().gaussian_mean(0.5, 7.0, modes) == pytest.approx(expected, rel=1e-8)
    assert float(AR1().risk(lambda x: -20 * x, Unclipped())) == pytest.approx(1 + 20.5**2 / 0.75, rel=1e-5)


@pytest.mark.slow
def test_a_study_of_an_unbounded_loss_is_stored_and_reported(tmp_path):
    study = {"trials": 64, "system": {"noise_std": 100}, "loss": "unclipped", "sweep": {"n": [500, 20_000]}}
    qbjax.run(study, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    short, long = result.rows()
    share = math.sqrt(6 * (32 * math.log(2) + math.log(20)) / (20_000 // long["spacing"]))
    assert long["mean_upper"] == pytest.approx(long["mean_empirical"] / (1 - share), rel=0.01)
    assert (long["mean_risk"], long["baseline_risk"]) == pytest.approx((1e4, 4e4 / 3), rel=1e-3)
    assert short["mean_upper"] == math.inf and short["violations"] == short["failed"] == 0
    assert result.audit().agrees.all() and any("needs the loss to have a maximum" in note for note in result.notes())
    assert all(path.stat().st_size for path in write_report(result, tmp_path))


@pytest.mark.slow
def test_a_users_own_unbounded_loss_with_a_sampled_risk():
    def loss(y, prediction, below):
        return jnp.where(y > prediction, 1, -below) * (y - prediction)

    def run(below):
        study = {"n": 4000, "trials": 8, "bounds": ["kurtosis"], "kappa": 2}
        return qbjax.run(study | {"loss": {"kind": loss, "below": below, "maximum": math.inf}}).rows()[0]

    row = run(below=1.0)
    assert row["mean_risk"] == pytest.approx(math.sqrt(2 / math.pi), abs=5 * row["risk_error"])
    assert row["mixing"] == "assumed" and 0 < row["risk_error"] < 0.01
    assert run(below=-1.0)["failed"] == 8  # a loss may not be negative


@pytest.mark.parametrize("name", sorted(qbjax.bounds.BOUNDS.keys() - {"kurtosis"}))
def test_bounds_that_need_a_maximum_say_so(name):
    with pytest.raises(qbjax.InputError, match=r"does not apply: it needs the loss to have a maximum M.*kurtosis"):
        planned(loss="unclipped", bounds=[name])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"bounds": ["gap"], "system": "switched-arx"}, "needs the maximal correlation"),
        ({"bounds": ["gap"], "system": Tanh()}, r"maximal_correlation\(k\)"),
        ({"bounds": ["gap"], "system": {"kind": "nonlinear-ar", "gain": 1.5}}, "no spectral gap"),
        ({"bounds": ["gap"], "system": type("Other", (AR1,), {"step": Tanh.step, "gain": 2})()}, "needs the maximal"),
        ({"bounds": ["kurtosis"]}, "key kappa"),
        ({"loss": "unclipped", "system": {"noise": "student-t", "degrees": 4}}, "finite fourth moment"),
        ({"loss": "unclipped", "system": "nonlinear-ar"}, "key kappa"),
        ({"loss": "unclipped", "model": "switched"}, "key kappa"),
        ({"loss": "unclipped", "horizon": 2}, "no built-in bound holds with a horizon and an unbounded loss"),
        ({"loss": {"clip": math.inf}}, 'the kind "unclipped"'),
        ({"kappa": 0.5}, "kappa is 0.5"),
    ],
)
def test_bad_input(study, message):
    with pytest.raises(qbjax.InputError, match=message):
        planned(**study)
