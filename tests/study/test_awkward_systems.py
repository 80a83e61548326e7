"""Systems far from the paper's two, where float32 and the tuned path could be silently wrong."""

import numpy as np
import pytest
from scipy import signal

import qbjax
from qbjax._xla.programs import on_host
from qbjax.random import Stream
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.trial.simulation import simulate
from qbjax.systems import AR1, ARX
from tests.support import Offset, assert_mean, disagreements

TRIPLE_POLE, DOUBLE_POLE = [2.91, -2.8227, 0.912673], [1.998, -0.998001]
BUTTERWORTH = [-signal.butter(*design)[1][1:] for design in ((4, 0.02), (6, 0.05), (8, 0.1))]


def on_eight_lags(coefficients, **changes):
    """The same system with zeros for its further lags, so that all these studies share their programs."""
    system = {"kind": "arx", "coefficients": np.pad(coefficients, (0, 8 - len(coefficients)))}
    loss = {"kind": "truncated", "tolerance": 30}
    return {"n": 20_000, "trials": 40, "bounds": ["kl"], "system": system, "loss": loss} | changes


def variance(coefficients):
    response = signal.lfilter([1], np.r_[1, -np.array(coefficients)], np.eye(1, 60_000)[0])
    return response @ response


@pytest.mark.slow
@pytest.mark.parametrize("coefficients", [TRIPLE_POLE, DOUBLE_POLE, [2.85, -2.7075, 0.857375], *BUTTERWORTH])
@pytest.mark.optimised
def test_close_poles_are_simulated_and_fitted_to_the_noise(coefficients):
    """Least squares leaves the noise's variance, 1. The reference sample knows that to 0.0045."""
    result = qbjax.run(on_eight_lags(coefficients, trials=100))
    (row,) = result.rows()
    assert (row["verdict"], row["failed"], disagreements(result)) == ("holds", 0, set())
    assert row["mean_risk"] == pytest.approx(1, abs=0.025)
    assert_mean(result.trials()["kl.empirical"], 1, slack=0.005)


@pytest.mark.slow
def test_the_variance_is_right_on_both_sides_of_where_lanes_begin():
    assert variance(TRIPLE_POLE) ** 0.5 == pytest.approx(2799, abs=0.5)
    for n in (4000, 4096):
        study = {"n": n, "trials": 200, "system": ARX(TRIPLE_POLE), "model": Zero(), "loss": {"clip": 1e6}}
        rows = qbjax.run(study | {"bounds": ["iid"], "reference_points": 64}).trials()
        assert_mean(rows["iid.empirical"], 2799.06**2)


class Zero:
    def members(self):
        return np.zeros(1)

    def predict(self, params, x):
        return params


@pytest.mark.slow
@pytest.mark.optimised
def test_a_burn_in_that_lanes_cannot_join_is_run_step_by_step():
    condition = resolve_one(qbjax.load_study(on_eight_lags(DOUBLE_POLE)), 0)
    stretches = Evaluator(condition, on_host().device, 1, None).context.records(Stream.REFERENCE, np.arange(64), 1563)
    plain = simulate(condition.setup, 0, Stream.REFERENCE, 5, 1563, is_float64=True)
    np.testing.assert_allclose(stretches.y[5], plain.y, atol=0.01 * variance(DOUBLE_POLE) ** 0.5)


@pytest.mark.parametrize("system", [ARX(DOUBLE_POLE), AR1(0.999999)], ids=["double pole", "ar1"])
def test_digits_that_float32_drops_from_a_coefficient_still_count(system):
    """Without them, the two records would differ by 2% and by 0.3% of their size."""
    setup = resolve_one(qbjax.Study(n=10**6, system=system, bounds=["iid"]), 0).setup
    rounded, precise = (simulate(setup, 0, Stream.RECORD, 0, 10**6, is_float64=wide).y for wide in (False, True))
    assert (rounded - precise).std() < 2e-3 * np.sqrt(np.mean(precise**2)) / (1 + 9 * isinstance(system, AR1))


@pytest.mark.slow
def test_a_slope_is_found_beside_a_large_offset():
    result = qbjax.run(Offset.study(100.0))
    assert_mean(result.trials()["parameter.0"], 0.9, slack=4 / 20_000)
    assert result.rows()[0]["mean_risk"] == pytest.approx(1e-4, rel=0.025) and not disagreements(result)


@pytest.mark.slow
def test_a_tolerance_far_below_the_noise_convicts_no_theorem():
    study = {"n": 20_000, "trials": 200, "loss": {"kind": "truncated", "tolerance": 1}}
    result = qbjax.run(study | {"sweep": {"loss.tolerance": [1e-3, 1e-5, 1e-7, 1e-9]}})
    summary = result.summary()
    assert set(summary.verdict) == {"holds"} and not summary[["violations", "undecided", "failed"]].any(axis=None)
    assert summary.mean_risk[0] == pytest.approx(0.99947e-6, rel=5e-6)
    rows = result.trials()
    assert (rows["kl.risk"] <= (rows["loss.tolerance"] ** 2).astype(np.float32)).all()


@pytest.mark.parametrize(
    ("system", "risk"), [({"noise_std": 1e5}, 12.0), ({"noise_std": 1e6}, 12.0), ({"theta": 0.999999}, 0.003085)]
)
def test_the_exact_risk_with_a_clip_far_below_the_signal(system, risk):
    """Where y and its prediction are always clipped, they differ in sign a third of the time: 36/3."""
    theta = system.get("theta", 0.5)
    assert AR1(**system).risk(lambda x: theta * x[0], qbjax.losses.Squared(3)) == pytest.approx(risk, rel=1e-4)
