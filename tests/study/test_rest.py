"""Linear systems with `start = "rest"`: from zero, with no burn-in, at any spectral radius."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, signal, stats

import qbjax
from qbjax import InputError, Study
from qbjax._xla.programs import on_host
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.setup import adapt_system
from qbjax.study.check import check_system
from qbjax.study.engine.stepping import choose_stepping
from qbjax.study.spec.components import with_defaults
from qbjax.study.spec.conditions import resolve_one, setup_to_simulate
from qbjax.study.store.description import describe
from qbjax.study.truth.digits import held_steps
from qbjax.systems import AR1, ARX, VAR, LaplaceAR1, StateSpace, StudentAR1, SwitchedARX
from tests.support import FALSE_ALARM, ROOT, assert_engine_equals_plain, cli, trajectories

slow = pytest.mark.slow

REST = {"start": "rest"}
UNSTABLE = {
    "ar1": {"theta": 1.0},
    "laplace": {"theta": -1.0, "noise": "laplace"},
    "student": {"theta": 1.01, "noise": "student-t"},
    "arx": {"kind": "arx", "coefficients": [1.3, -0.3, 0.5], "nb": 1},
    "switched": {"kind": "switched-arx", "coefficients": [[1.2], [0.9]], "na": 1, "nb": 0, "noise_std": 1},
    "var": {"kind": "var", "matrix": [[0, 1], [-1, 0]]},
    "state-space": {"kind": "state-space", "A": [[1]], "B": [[1]], "C": [[1]]},
}


def ar1_study(theta, **keys):
    return {"n": 200, "trials": 100, "system": {"theta": theta} | REST} | keys


def assert_rate(row, expected):
    assert not row["failed"] and not row["undecided"]
    assert stats.binomtest(row["violations"], row["trials"], expected).pvalue > FALSE_ALARM


def draws(system, n, trial=0):
    """The noise of one record of seed 1, as `trajectories` uses it."""

    def noise(setup):
        return setup.stepped.randomness(stream_key(seed_words(1), Stream.RECORD, np.uint32(trial)), 0, n)[2]

    drawn = on_host().call(noise, setup_to_simulate(system, Study(n=n)).setup)
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), drawn)


@qbjax.Claim
def last_output(trial, terms):
    """y_n is normal with variance Σ θ^2k over k < n, so this fails with probability exactly δ."""
    variance = ((trial.system.theta**2) ** jnp.arange(terms.n)).sum()
    return trial.y[-1] / jnp.sqrt(variance), -jax.scipy.special.ndtri(terms.delta)


@qbjax.Claim
def estimate(trial, terms):
    """When θ explodes, (θ̂ − θ)·‖x‖ tends to a standard normal, so this fails with probability δ."""
    error = abs(trial.fitted[0, 0] - trial.system.theta)
    return error * jnp.linalg.norm(trial.x), -jax.scipy.special.ndtri(terms.delta / 2)


@pytest.mark.parametrize("system", UNSTABLE.values(), ids=UNSTABLE)
def test_an_unstable_system_is_pointed_to_the_key_and_then_has_no_stationary_law(system):
    with pytest.raises(InputError, match=r'not stable.*start = "rest"'):
        resolve_one(Study(n=100, system=system), 0)
    for bound in ("fast", "betting", "gaussian", "holdout"):
        with pytest.raises(InputError, match=r'start = "rest".*(no stationary law|has none)'):
            resolve_one(Study(n=100, system=system | REST, bounds=[bound]), 0)


@pytest.mark.parametrize(
    "system",
    [
        AR1(0.5, **REST),
        LaplaceAR1(**REST),
        StudentAR1(2.0, **REST),
        ARX([0.5], **REST),
        SwitchedARX(transition=np.full((3, 3), 1 / 3), **REST),
        VAR([[0.5]], **REST),
        StateSpace([[2]], [[1]], [[1]], **REST),
    ],
    ids=lambda system: type(system).__name__,
)
def test_from_rest_nothing_of_a_stationary_law_is_stated_and_the_first_x_is_zero(system):
    adapted = adapt_system(system)
    stated = adapted.beta, adapted.proved_beta, adapted.correlation, adapted.decoupling, adapted.has_risk
    assert not any([*stated, adapted.is_stationary, adapted.burn_in, adapted.notes])
    assert adapted.has_conditional_risk == isinstance(system, AR1 | SwitchedARX)
    x = jax.jit(lambda key: adapted.step(*adapted.example_inputs(key))[1][0])(jax.random.key(3))
    assert not np.any(x)


def test_a_subclass_with_noise_of_its_own_gets_no_burn_in():
    class Coins(AR1):
        def noise(self, key, steps):
            return jax.random.rademacher(key, (steps,), float)

    assert adapt_system(Coins(1.0, **REST)).burn_in == 0 < adapt_system(Coins()).burn_in


def test_snr_db_needs_a_law_to_tend_to_and_start_is_checked():
    assert SwitchedARX(**REST).noise_std == SwitchedARX().noise_std
    with pytest.raises(InputError, match=r"snr_db has no stationary law.*give noise_std"):
        ARX([1.0, 1.0], nb=1, snr_db=20, **REST)
    with pytest.raises(InputError, match="start is 'zero'"):
        AR1(start="zero")
    with pytest.raises(InputError, match="no key 'start'"):
        resolve_one(Study(n=100, system={"kind": "independent"} | REST), 0)


def test_a_store_describes_a_stationary_system_as_it_did_before_the_key():
    assert describe(AR1(start="stationary")) == {"theta": 0.5, "noise_std": 1.0, "python": "AR1"}
    assert describe(AR1(**REST)) != describe(AR1())
    released = {"kind": "ar1", "theta": 0.5, "noise_std": 1.0, "noise": "normal", "degrees": None}
    assert with_defaults("system", {}) == with_defaults("system", {"start": "stationary"}) == released
    assert with_defaults("system", REST) == released | REST


@slow
def test_the_last_output_has_its_exact_law_on_both_sides_of_one():
    thetas = [0.5, 0.99, 1, 1.01, -1]
    result = qbjax.run(ar1_study(0, trials=20_000, bounds=[last_output], sweep={"system.theta": thetas}))
    for row in result.rows():
        assert_rate(row, 0.05)
        assert (row["precision"], row["burn_in"]) == ("float32", 0) and row["ci_high"] < 0.06
    assert not any("stationary" in note or "burn-in" in note for note in result.notes())


@pytest.mark.long
def test_the_dickey_fuller_example_has_its_exact_size_and_power():
    def exact_rate(theta, n=500):
        """A rejection is a quadratic form in the noise being positive. Imhof's (1961) integral gives its chance."""
        y = signal.lfilter([1], [1, -theta], np.eye(n), axis=0)
        x = np.vstack([np.zeros(n), y[:-1]])
        form = n * x.T @ (x - y) - 8.1 * x.T @ x
        weights = np.linalg.eigvalsh(form + form.T)

        def integrand(log_u):
            scaled = np.exp(log_u) * weights
            return np.sin(np.arctan(scaled).sum() / 2) * np.exp(-np.log1p(scaled**2).sum() / 4)

        return 0.5 + integrate.quad(integrand, -40, 0, limit=200)[0] / np.pi

    assert exact_rate(1) == pytest.approx(0.05, abs=0.002)
    for row in qbjax.run(ROOT / "examples/unit_root.toml").rows():
        assert_rate(row, exact_rate(row["condition"]["system.theta"]))


@slow
def test_lanes_and_segments_follow_numpy_where_nothing_is_forgotten():
    for n, thetas in ((5003, (1.0, -1.0, 1.001, 0.5)), (400_003, (1.0,))):
        noise = draws(AR1(**REST), n)
        for theta in thetas:
            system = AR1(theta, **REST)
            (x,), (y,) = trajectories(system, 1, n)
            expected = signal.lfilter([1], [1, -float(np.float32(theta))], noise)
            assert x[0, 0] == 0 and abs(y - expected).max() < 2e-5 * abs(expected).max()
            assert abs(y - theta * x[0] - noise).max() < 1e-3 and abs(x[0, 1:] - y[:-1]).max() < 1e-2
    stepping, warm_up = choose_stepping(resolve_one(Study(**ar1_study(1.0, n=n)), 0).setup, n, 1, "cpu")
    assert stepping.lane_steps and stepping.cuts and warm_up.steps == 0


@slow
@pytest.mark.parametrize(
    "system", [UNSTABLE["arx"], pytest.param(UNSTABLE["var"], marks=pytest.mark.long)], ids=["arx", "var"]
)
def test_the_engine_equals_the_plain_trial(system):
    loss = {"kind": "truncated", "tolerance": 2}
    assert_engine_equals_plain({"system": system | REST, "loss": loss, "bounds": ["martingale"], "batch": 1})


@pytest.mark.parametrize("theta", [1.1, -1.5, 1e6])
def test_the_steps_that_a_precision_holds_follow_the_growth(theta):
    """‖y‖ is about |z|·θ^(t+1)/(θ² − 1), and the largest |z| of 16 over their root mean square is within a factor 4."""
    held = held_steps(setup_to_simulate(AR1(theta, 1e-3, **REST), Study(n=1000)).setup, 1000)
    for name, steps in held._asdict().items():
        expected = np.log((theta**2 - 1) / (16 * float(np.finfo(name).eps))) / np.log(abs(theta)) - 1
        assert abs(steps - expected) <= 1 + np.log(4) / np.log(abs(theta))


@slow
def test_an_explosive_estimate_is_judged_in_float64_or_not_at_all(tmp_path):
    """At θ = 1.05 the state reaches 10⁹, and at 1.25 it reaches 10³⁹. Both precisions would find θ̂ = θ at times."""
    study = ar1_study(0, n=400, trials=600, delta=0.5, bounds=[estimate], reference_points=640)
    study["sweep"] = {"system.theta": [1.05, 1.25]}
    result = qbjax.run(study, out=tmp_path)
    held, lost = result.rows()
    assert_rate(held, 0.5)
    assert held["precision"] == "float64" and held["ci_low"] > 0.35
    assert (lost["verdict"], lost["ci_low"], lost["ci_high"]) == ("inconclusive", 0, 1)
    assert sum("outgrow the digits of float64" in note for note in result.notes()) == 1
    assert qbjax.run(study, out=tmp_path).rows() == result.rows()

    expected = signal.lfilter([1], [1, -1.05], draws(AR1(**REST), 400))
    for record in (qbjax.simulate(study, seed=1), qbjax.replay(study, 0, seed=1).record):
        assert record.y.to_numpy() == pytest.approx(expected, rel=1e-9, abs=1e-9)

    pinned = qbjax.run(study | {"precision": "float32", "sweep": {"system.theta": [1.05]}})
    assert pinned.rows()[0]["verdict"] == "inconclusive" and "outgrow the digits of float32" in pinned.notes()[-1]


@slow
def test_the_default_is_the_path_risk_and_the_commands_say_why(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('n = 200\ntrials = 100\nsystem = { theta = 1.01, start = "rest" }')
    result = qbjax.run(path)
    assert [(row["bound"], row["verdict"], row["risk_error"]) for row in result.rows()] == [("martingale", "holds", 0)]
    assert 'start = "rest"' in result.notes()[0]
    refused = cli("mixing", path)
    assert refused.returncode == 2 and "no stationary law" in refused.stderr
    assert not any(finding.problem for finding in check_system(AR1(1.1, **REST)))


def test_episodes_from_rest_need_digits_for_one_episode_only():
    """At θ = 1.25 the state grows tenfold in 10 steps, so 20 steps suit float32, 100 float64, and 400 neither."""
    conditions = [resolve_one(Study(**ar1_study(1.25, n=800, episode=steps)), 0) for steps in (20, 100, 400)]
    assert [each.problem and each.problem.headline[-7:] for each in conditions] == [None, "float32", "float64"]
    assert "kl" in [planned.name for planned in conditions[0].bounds]
