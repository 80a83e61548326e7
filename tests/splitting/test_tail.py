"""`qbjax tail`, against exact rates and plain Monte Carlo."""

import itertools
import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qbjax
from qbjax._xla.platform import tracing_for
from qbjax._xla.programs import on_host
from qbjax.bounds import Bound
from qbjax.splitting import scoring
from qbjax.splitting.particles import ParticleShape, random_keys, simulate_particles, simulate_plainly
from qbjax.study.run.schedule import Clock
from qbjax.study.spec.conditions import resolve_one
from tests.shortcuts import trust_simulators
from tests.splitting.exact import CASES, flipping_chain
from tests.support import ROOT, Chaotic, Tanh, cli, cli_json

CRITICAL = stats.t(29).isf(1e-6 / 2)
STUDY = """
n = 30
bounds = ["student.py:claim"]
system = { kind = "independent", theta = 0 }
"""
CLAIM = f"""
from qbjax import Claim
claim = Claim(lambda trial, terms: (abs(trial.y.mean()), {float(CRITICAL)} * trial.y.std(ddof=1) / 30**0.5))
"""


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    """A folder with a study whose rate is 10⁻⁶, and in `out` its tail; and the JSON that the command printed."""
    folder = tmp_path_factory.mktemp("student")
    (folder / "study.toml").write_text(STUDY)
    (folder / "student.py").write_text(CLAIM)
    return folder, cli_json("tail", "study.toml", "--out", "out", cwd=folder)


def on_student(test):
    return pytest.mark.slow(pytest.mark.optimised(test))


@on_student
def test_the_rate_and_the_curve_are_students(student):
    folder, printed = student
    (row,) = printed["rows"]
    assert (row["condition"], row["delta"], row["verdict"], row["reached"]) == ({}, 0.05, "holds", True)
    assert -6.8 < row["log10_low"] < row["log10_rate"] < row["log10_high"] < -5.2
    shares, chances = np.array(row["curve"]).T
    assert abs(chances - np.log10(2 * stats.t(29).sf(shares * CRITICAL))).max() < 0.4
    assert json.loads((folder / "out/tail.json").read_text()) == printed
    assert qbjax.plots.tail_figure(folder / "out").axes[0].lines[0].get_xydata().tolist() == row["curve"]
    assert (folder / "out/tail.pdf").read_bytes().startswith(b"%PDF")


@on_student
def test_the_saved_record_violates_and_replays(student):
    folder, printed = student
    path = folder / "out" / printed["rows"][0]["violation"]
    y = pd.read_csv(path.with_suffix(".csv")).y
    assert stats.ttest_1samp(y, 0).pvalue < 1e-6
    (bound,) = cli_json("replay", "study.toml", "--violation", path, cwd=folder)["bounds"]
    assert bound["outcome"] == "violated" and bound["risk"] == pytest.approx(abs(y.mean()), rel=1e-12)

    (folder / "other.toml").write_text(STUDY.replace("theta = 0", "theta = 0.1"))
    for study, file, cause in [
        ("other.toml", path, "does not give the record"),
        ("study.toml", path.with_suffix(".csv"), "not a .npz file"),
        ("out", path, "is a folder"),
        ("study.toml", "nowhere.npz", "No such file"),
    ]:
        done = cli("replay", study, "--violation", file, cwd=folder)
        assert done.returncode == 2 and cause in done.stderr


@on_student
def test_the_result_follows_from_the_study_and_the_seed(student, monkeypatch):
    folder, printed = student
    monkeypatch.setattr("qbjax.splitting.runner.local_slots", lambda devices: 1)
    (folder / "swept.toml").write_text(f'trials = 7\nstop = "decided"\n{STUDY}\n[sweep]\nseed = [1, 0]')
    result = qbjax.tail(folder / "swept.toml")
    other, same = result.rows()
    assert same["curve"] == printed["rows"][0]["curve"] != other["curve"]
    assert result.summary().seed.tolist() == [1, 0] and "seed = 1" in repr(result)
    assert len(qbjax.plots.tail_figure(result).axes) == 2


@on_student
def test_a_time_limit_keeps_the_levels_so_far_and_an_earlier_runs_files(monkeypatch, tmp_path):
    study, _ = CASES["student-12"]  # at the cut, near 10⁻⁴, some particle would already show a rate of 10⁻⁶
    (deeper,) = qbjax.tail(study, down_to=1e-6).rows()
    (tmp_path / "tail.json").write_text("earlier")
    calls, judge = [], scoring.Scorer.judge
    monkeypatch.setattr(scoring.Scorer, "judge", lambda *given, **options: calls.append(0) or judge(*given, **options))
    monkeypatch.setattr(Clock, "is_over", lambda self: len(calls) > 40)
    result = qbjax.tail(study, max_time=1, out=tmp_path)
    (row,) = result.rows()
    assert not row["complete"] and not row["reached"] and -6 < row["log10_high"] < -2.5
    assert row["curve"] == deeper["curve"][: len(row["curve"])]
    assert json.loads((tmp_path / "tail.json").read_text())["rows"] == result.rows()
    assert (tmp_path / "earlier-1/tail.json").read_text() == "earlier"


@on_student
def test_ctrl_c_leaves_the_levels_so_far_on_the_disk(student, monkeypatch, tmp_path):
    calls, judge = itertools.count(), scoring.Scorer.judge

    def interrupted(self, *arguments, **options):
        if next(calls) == 30:
            raise KeyboardInterrupt
        return judge(self, *arguments, **options)

    monkeypatch.setattr(scoring.Scorer, "judge", interrupted)
    with pytest.raises(KeyboardInterrupt):
        qbjax.tail(student[0] / "study.toml", out=tmp_path)
    (row,) = json.loads((tmp_path / "tail.json").read_text())["rows"]
    assert not row["complete"] and row["curve"][-1][1] < -2


@on_student
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_violation_that_float64_does_not_confirm_is_withheld_or_measured_again(student, monkeypatch, precision):
    judge_chunk = scoring.Scorer._judge_chunk

    def inflated(self, particles, *, settles):
        judgement = judge_chunk(self, particles, settles=settles)
        is_wrong = (judgement.risk > 0.8 * judgement.upper) & (not self.condition.setup.is_float64)
        return judgement._replace(risk=judgement.risk * (1 + is_wrong), outcome=judgement.outcome | 2 * is_wrong)

    monkeypatch.setattr(scoring.Scorer, "_judge_chunk", inflated)
    (student[0] / "precision.toml").write_text(f'precision = "{precision}"{STUDY}')
    result = qbjax.tail(student[0] / "precision.toml")
    (row,) = result.rows()
    if precision == "auto":
        assert row["precision"] == "float64" and row["log10_rate"] == pytest.approx(-6, abs=0.4)
    else:
        assert (row["verdict"], row["reached"], result.violations) == ("inconclusive", False, {})
        assert any("The audit disagrees" in note for note in result.notes())


def narrow(losses, terms):
    return losses.mean() + 0.5


@pytest.mark.slow
@pytest.mark.optimised
def test_a_users_simulator_has_the_rates_of_plain_monte_carlo(monkeypatch):
    """Its stationary risk comes from a reference sample, and its path risk from redrawn steps."""
    trust_simulators(monkeypatch)
    system = Tanh()
    system.burn_in = 21
    bounds = [narrow, {"kind": Bound(narrow, target="path"), "name": "path"}]
    study = {"n": 40, "system": system, "bounds": bounds, "reference_points": 6400, "quantizer": "bfloat16"}
    trials = qbjax.run(study, trials=40_000).trials()
    for row in qbjax.tail(study).rows():
        count = (trials[f"{row['bound']}.risk"] > trials[f"{row['bound']}.upper"]).sum()
        assert 50 < count < 4000 and row["log10_rate"] == pytest.approx(np.log10(count / 40_000), abs=0.3)


@pytest.mark.long
def test_the_uniform_event_has_its_exact_rate():
    """The exact rate is that of test_controls.py, which trials cannot reach."""
    (row,) = qbjax.tail(ROOT / "experiments/studies/controls/2_as_proved.toml").rows()
    assert row["log10_rate"] == pytest.approx(np.log10(6.7e-9), abs=0.5)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_sticky_chain_is_inconclusive_and_says_why(monkeypatch):
    trust_simulators(monkeypatch)
    study, exact = flipping_chain(0, n=600, flip=0.03)
    result = qbjax.tail(study)
    (row,) = result.rows()
    assert (row["verdict"], row["log10_rate"]) == ("inconclusive", None) and row["log10_high"] > exact
    assert any("The moves do not mix" in note for note in result.notes())


class Mean:
    """A learner in NumPy."""

    def fit(self, rng, x, y):
        return y.mean(keepdims=True)

    def predict(self, params, x):
        return params[0]


@pytest.mark.long
def test_a_learner_in_numpy_is_steered():
    claim = qbjax.Claim(lambda trial, terms: (trial.fitted[0], stats.norm.isf(1e-4) / 20**0.5))
    study = {"n": 20, "system": {"kind": "independent", "theta": 0}, "model": Mean(), "bounds": [claim]}
    assert qbjax.tail(study).rows()[0]["log10_rate"] == pytest.approx(-4, abs=0.4)


@pytest.mark.long
@pytest.mark.parametrize("name", ["student-30", "squares-0.4", "coins-0"])
def test_far_rates(name):
    study, exact = CASES[name]
    assert qbjax.tail(study, down_to=1e-80).rows()[0]["log10_rate"] == pytest.approx(exact, abs=0.9)


class Keyed(Tanh):
    """Its noise is a key for each step."""

    burn_in = 50

    def noise(self, key, steps):
        return jax.random.split(key, steps)

    def step(self, state, noise):
        return super().step(state, jax.random.normal(noise, (), jnp.float32))


KINDS = {
    "switched": {"system": "switched-arx", "model": {"kind": "switched", "restarts": 2}, "bounds": ["iid"]},
    "vectors": {"system": {"kind": "var", "matrix": [[0.5, 0.2], [-0.1, 0.7]]}, "bounds": ["gap"]},
    "network": {"system": "nonlinear-ar", "model": {"kind": "network", "hidden": 2, "steps": 20}, "bounds": ["iid"]},
    "drift": {"system": {"kind": "drifting-ar1", "period": 500}, "bounds": ["drift"]},
    "horizon": {"horizon": 3, "bounds": ["martingale"]},
    "keys": {"system": Keyed(), "bounds": ["martingale"]},
    "chaos": {"system": Chaotic(), "bounds": ["iid"]},
    "float64": {"precision": "float64", "bounds": ["refit"], "training": 0.3},
}


@pytest.mark.long
@pytest.mark.parametrize("name", KINDS)
def test_the_curve_starts_as_ordinary_trials_do_for_every_kind_of_study(name):
    study = {"n": 200, "reference_points": 6400, "training": 0.3} | KINDS[name]
    (row,), (ordinary,) = qbjax.tail(study, down_to=1e-3).rows(), qbjax.run(study).rows()
    assert row["verdict"] == "holds" and row["log10_high"] <= -3
    # A thousand trials give the chance of exceeding their own 95% quantile to within 14% of itself.
    assert np.interp(ordinary["tightness"], *np.array(row["curve"]).T) == pytest.approx(np.log10(0.05), abs=0.35)


class ScaledBySteps(Tanh):
    burn_in = 0

    def noise(self, key, steps):
        return jax.random.normal(key, (steps,)) / steps**0.5


@pytest.mark.slow
def test_noise_whose_law_depends_on_its_length_is_not_steered(monkeypatch):
    trust_simulators(monkeypatch)
    claim = qbjax.Claim(lambda trial, terms: (trial.y.std(), 0.5))
    result = qbjax.tail({"n": 40, "system": ScaledBySteps(), "bounds": [claim], "reference_points": 640})
    assert result.rows()[0]["verdict"] == "inconclusive" and "cannot be steered" in " ".join(result.notes())


@pytest.mark.slow
def test_a_doubt_of_the_ordinary_study_withholds_the_rate():
    def nothing(key, steps):
        return jnp.sin(jnp.arange(steps) ** 2)

    system = type("IgnoresItsKey", (Tanh,), {"noise": staticmethod(nothing)})()
    result = qbjax.tail({"n": 40, "system": system, "bounds": ["iid"], "reference_points": 640})
    (row,) = result.rows()
    assert (row["verdict"], row["log10_high"], row["curve"]) == ("inconclusive", 0, [])
    assert "not independent draws" in " ".join(result.notes())


class Counting(Chaotic):
    """Its x counts the steps, and its y is chaotic."""

    burn_in = 1030

    def initial(self, key):
        return super().initial(key), jnp.zeros(())

    def step(self, state, noise):
        following, (_, y) = super().step(state[0], noise)
        return (following, state[1] + 1), (jnp.stack([state[1], noise]), y)


@pytest.mark.slow
@pytest.mark.optimised
def test_particles_in_long_cells_give_the_plain_record_after_the_exact_burn_in(monkeypatch):
    trust_simulators(monkeypatch)
    condition = resolve_one(qbjax.load_study({"n": 5003, "system": Counting(), "bounds": ["iid"]}), 0)
    shape = ParticleShape.of(condition)
    particles = random_keys(np.random.default_rng(0), 4, shape.keys)
    records = on_host().call(simulate_particles, condition.setup, particles, shape=shape, keep_states=False)
    plain = simulate_plainly(condition, particles[3], is_float64=False)
    np.testing.assert_array_equal(plain.x[0], 1030 + np.arange(5003))
    np.testing.assert_allclose(np.vstack([records.x[3], records.y[3]]), np.vstack([plain.x, plain.y]), atol=1e-6)
    with tracing_for("gpu"):
        for_a_gpu = jax.jit(partial(simulate_particles, condition.setup, shape=shape, keep_states=False))(particles)
    np.testing.assert_allclose(for_a_gpu.x, records.x, atol=1e-6)
    assert stats.kstest(plain.x[1], "norm").pvalue > 1e-6 and len(set(plain.x[1])) > 4990
    assert ParticleShape.of(resolve_one(qbjax.load_study({"n": 10**8}), 0)).keys <= 514


def test_what_cannot_be_steered_is_refused_with_the_reason():
    def simulate(rng, n):
        return rng.random((n, 1)), rng.random(n)

    with pytest.raises(qbjax.InputError, match=r"cannot steer.*as a class"):
        qbjax.tail({"n": 100, "system": simulate})


@pytest.mark.parametrize("down_to", [0, 1, -1e-3, 1e-101, "deep", float("nan")])
def test_a_bad_depth_is_refused(down_to):
    with pytest.raises(qbjax.InputError, match="down_to"):
        qbjax.tail({"n": 100}, down_to=down_to)
