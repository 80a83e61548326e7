"""Systems that are not stationary, whether they say so or not."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax.mixing import ar1_beta
from qbjax.study.check import check_system
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import DriftingAR1
from tests.support import Tanh, trajectories


@dataclass
class Moving(Tanh):
    rate: float = 1e-4

    def initial(self, key):
        return jnp.zeros(()), jnp.float32(-1000)  # the record begins after the burn-in

    def step(self, state, noise):
        y = 0.9 * jnp.sin(self.rate * state[1]) * state[0] + 0.5 * noise
        return (y, state[1] + 1), (state[0][None], y)


class Declared(Moving):
    stationary = False


def moving(rng, n):
    y = np.cos(2e-3 * np.arange(n + 1)) + 0.1 * rng.standard_normal(n + 1)
    return np.ones((n, 1)), y[1:]


def declared(rng, n):
    return moving(rng, n)


declared.stationary = False


def variances(thetas, first, noise_std=1.0):
    """Of x at each time."""
    found = [first]
    for theta in thetas[:-1]:
        found.append(theta**2 * found[-1] + noise_std**2)
    return np.array(found)


def test_the_built_in_system_has_its_variances_and_its_beta_holds_at_every_time():
    system, thetas = DriftingAR1(0.3, 0.6, period=50), 0.3 + 0.6 * np.sin(2 * np.pi * np.arange(120) / 50)
    expected = variances(thetas, 1 / (1 - 0.3**2))
    assert abs(trajectories(system, 4000, 120)[0][:, 0].var(0) / expected - 1).max() < 6 * np.sqrt(2 / 4000)
    for lag in (2, 5, 20):
        spans = np.lib.stride_tricks.sliding_window_view(thetas[:-1], lag - 1).prod(1)
        largest = (abs(spans) * np.sqrt(expected[: 1 - lag] / expected[lag - 1 :])).max()
        assert ar1_beta(largest, 1) <= system.beta(lag) == pytest.approx(ar1_beta(0.9, lag - 1))


@pytest.mark.slow
def test_each_bound_meets_the_risk_averaged_over_its_own_times():
    # At this spacing every point finds the same θ, so their average is far from that of the whole record.
    study = {"n": 3000, "trials": 8, "spacing": 100, "system": DriftingAR1(0.1, 0.8, period=100), "mixing": "ignore"}
    result = qbjax.run(study | {"loss": {"clip": 100}})
    assert [(row["bound"], row["target"]) for row in result.rows()] == [
        (name, "time_averaged") for name in ("slow", "fast", "kl", "drift")
    ]
    thetas, row = 0.1 + 0.8 * np.sin(2 * np.pi * np.arange(3000) / 100), result.trials().iloc[3]
    spread = variances(thetas, 1 / 0.99)
    risks = 1 + (thetas - row["parameter.0"]) ** 2 * spread
    assert abs(risks.mean() - risks[::100].mean()) > 0.3
    for name, expected in (("slow", risks.mean()), ("drift", risks[::100].mean())):
        assert row[f"{name}.risk"] == pytest.approx(expected, abs=5 * float(row[f"{name}.risk_error"]))
    # With a clip of 100, the floor on the error is wide. The estimate itself is closer.
    assert [row["slow.risk"], row["kl.risk"]] == pytest.approx([risks.mean(), risks[::100].mean()], rel=0.04)
    assert row["baseline_risk"] == pytest.approx((1 + thetas**2 * spread).mean(), rel=0.05)


@pytest.mark.parametrize(
    "points",
    [
        *(pytest.param(points, marks=pytest.mark.slow) for points in (640, 100_000)),
        *(pytest.param(points, marks=pytest.mark.long) for points in (1_280_000, 4e6)),
    ],
)
@pytest.mark.optimised
def test_an_undeclared_drift_is_inconclusive_whatever_the_reference_sample(points, tmp_path):
    study = {"n": 20_000, "trials": 80, "system": Moving(), "mixing": "ignore", "reference_points": points}
    qbjax.run(study | {"bounds": ["fast", "martingale"]}, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    assert [row["verdict"] for row in result.rows()] == ["inconclusive", "holds"]
    assert any(note.startswith("The system is not stationary, so `fast` is") for note in result.notes())
    assert result.audit().agrees.all()


@pytest.mark.parametrize(
    "points", [pytest.param(64_000, marks=pytest.mark.slow), pytest.param(1_280_000, marks=pytest.mark.long)]
)
@pytest.mark.optimised
def test_once_declared_its_risk_no_longer_follows_the_size_of_the_sample(points):
    study = {"n": 20_000, "trials": 80, "system": Declared(), "mixing": "ignore", "spacing": 50, "bounds": ["drift"]}
    result = qbjax.run(study | {"sweep": {"reference_points": [6400, points]}})
    thetas = 0.9 * np.sin(1e-4 * np.arange(20_000))
    weights = result.trials()["parameter.0"].to_numpy()[:80, None]
    expected = (0.25 + (thetas - weights) ** 2 * variances(thetas, 0.25, 0.5))[:, ::50].mean()
    for row in result.rows():
        assert row["verdict"] == "holds" and row["mean_risk"] == pytest.approx(
            expected, abs=5 * row["risk_error"] + 0.002
        )


@pytest.mark.slow
def test_a_function_and_the_uniform_event():
    study = {"n": 3000, "trials": 80, "mixing": "ignore", "bounds": ["kl"], "reference_points": 6400}
    study |= {"event": "uniform", "quantizer": {"kind": "fixed", "bits": 1, "range": 1}}
    silent, honest = (qbjax.run(study | {"system": system}).rows()[0] for system in (moving, declared))
    assert (silent["verdict"], honest["verdict"], honest["target"]) == ("inconclusive", "holds", "time_averaged")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "failed"),
    [(Moving(), {"no drift"}), (Moving(rate=2e-5), {"no drift"}), (Declared(), set()), (DriftingAR1(), set())],
)
@pytest.mark.optimised
def test_check_sees_the_drift(system, failed):
    problems = {finding.check: finding.problem for finding in check_system(system) if finding.problem}
    assert set(problems) == failed and all("stationary = False" in problem for problem in problems.values())


@pytest.mark.parametrize("name", ["betting", "gaussian", "rademacher", "holdout", "refit", "gap", "kurtosis"])
def test_bounds_that_need_stationarity_say_so(name):
    with pytest.raises(qbjax.InputError, match=r"stationary system alone.*kl, martingale, drift"):
        resolve_one(qbjax.load_study({"n": 100, "system": "drifting-ar1", "bounds": [name]}), 0)


def test_an_unstable_drift_is_refused():
    with pytest.raises(qbjax.InputError, match="not stable"):
        DriftingAR1(theta=-0.2, amplitude=0.8)


@pytest.mark.slow
def test_a_function_whose_drift_is_stretched_over_n():
    def widening(rng, n):
        return np.zeros((n, 1)), rng.standard_normal(n) * np.linspace(0.2, 1.5, n)

    widening.stationary = False
    study = {"n": 2000, "trials": 2, "system": widening, "mixing": "ignore", "spacing": 600, "loss": {"clip": 8}}
    (row,) = qbjax.run(study | {"bounds": ["kl"], "reference_points": 6400}).rows()
    assert row["mean_risk"] == pytest.approx((np.linspace(0.2, 1.5, 2000)[:1800:600] ** 2).mean(), abs=0.1)


def test_a_contraction_that_drifts_gets_no_beta():
    system = type("Settling", (Tanh,), {"lipschitz": 0.8, "stationary": False})()
    with pytest.raises(qbjax.InputError, match="states lipschitz, but is not stationary"):
        qbjax.run({"n": 100, "system": system, "bounds": ["kl"]})
