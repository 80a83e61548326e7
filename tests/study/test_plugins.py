import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from tests.support import ROOT, SMALL

WRAPPER = "from helper import SCALE\ndef simulate(rng, n):\n    return rng.random((n, 1)), SCALE + 0 * rng.random(n)\n"


# Most of the claims are meant to fail somewhere, and the tests of claims hold each to its own rates.
CLAIMS = ("conformal", "pac_bayes", "self_normalised", "sign_perturbed", "t_interval", "unit_root")
# These are large studies. test_mixing_sources.py and test_claims.py run the first three's plug-ins on shorter records.
LARGE = ("feedback", "occam", "piecewise", "quantization_aware")
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.long] * (path.stem in LARGE))
    for path in sorted(ROOT.glob("examples/*.toml"))
    if path.stem not in CLAIMS
]


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES)
def test_examples_run_and_hold(path):
    rows = qbjax.run(path).rows()
    assert all(row["verdict"] == "holds" and row["mean_risk"] < row["baseline_risk"] for row in rows)


def test_an_error_shows_the_users_file_and_line(tmp_path):
    (tmp_path / "mine.py").write_text("def bound(losses, terms):\n    return losses.mean() + typo\n")
    with pytest.raises(qbjax.PluginError, match=r"mine\.py, line 2, in bound: NameError"):
        qbjax.run(qbjax.Study(n=100, bounds=["mine.py:bound"], folder=tmp_path))


def test_a_neighbouring_module_is_reloaded_and_guards_the_store(tmp_path):
    (tmp_path / "sim.py").write_text(WRAPPER)
    study = qbjax.Study(n=50, trials=4, system="sim.py:simulate", mixing="ignore", bounds=["iid"], folder=tmp_path)
    (tmp_path / "helper.py").write_text("SCALE = 1")
    assert qbjax.run(study, out=tmp_path / "out").rows()[0]["baseline_risk"] == 1
    (tmp_path / "helper.py").write_text("SCALE = 2.0")
    assert qbjax.run(study).rows()[0]["baseline_risk"] == 4
    with pytest.raises(qbjax.InputError, match=r"the source of helper\.py"):
        qbjax.run(study, out=tmp_path / "out")
    (tmp_path / "sim.py").write_text("raise SystemExit")
    assert qbjax.load_result(tmp_path / "out").rows()[0]["trials"] == 4
    with pytest.raises(qbjax.InputError, match="never run code"):
        qbjax.replay(tmp_path / "out", 0)


@pytest.mark.slow
def test_users_fits_and_bounds_see_time_order():
    class LastRatio:
        def fit(self, key, x, y):
            return {"shifted": abs(x[1:, 0] - y[:-1]).max(), "last": y[-1]}

        def predict(self, params, x):
            return 0 * x[0]

    def first_loss(losses, terms):
        return losses.array()[1]

    study = SMALL | {"n": 5003, "trials": 1, "model": LastRatio(), "bounds": [first_loss]}
    trial = qbjax.replay(study, 0)
    assert trial.fitted["shifted"] < 1e-5 and trial.fitted["last"] == pytest.approx(trial.record.y.iloc[-1], abs=1e-5)
    assert trial.bounds.upper[0] == pytest.approx(np.clip(trial.record.y[1], -3, 3) ** 2, rel=1e-4)


@pytest.mark.slow
def test_a_changed_global_is_seen_by_the_next_run():
    level = {"value": 1.0}

    def constant(losses, terms):
        return jnp.asarray(level["value"])

    uppers = []
    for level["value"] in (5.0, 7.0):
        uppers.append(qbjax.run({"n": 100, "trials": 2, "bounds": [constant]}).rows()[0]["mean_upper"])
    assert uppers == [5, 7]


@pytest.mark.slow
def test_a_swept_float_that_sizes_the_class_is_charged_for_each_value():
    class Grid:
        def __init__(self, step):
            self.step = step

        def members(self):
            return np.arange(-1, 1, self.step)

        def predict(self, weight, x):
            return weight * x[0]

    study = {"n": 100, "trials": 2, "bounds": ["iid"], "model": Grid, "sweep": {"model.step": [0.5, 0.125]}}
    assert qbjax.run(study).summary().total_bits.tolist() == [2, 4]


@pytest.mark.slow
def test_callbacks_are_not_mistaken_for_each_other():
    def bound_at(level):
        return lambda losses, terms: jax.pure_callback(
            lambda _: np.float32(level), losses.mean(), losses.mean(), vmap_method="sequential"
        )

    assert [
        qbjax.run({"n": 100, "trials": 2, "bounds": [bound_at(level)]}).rows()[0]["mean_upper"] for level in (5, 7)
    ] == [5, 7]
