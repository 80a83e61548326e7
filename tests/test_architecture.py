"""The rules of docs/architecture.md that the layers of `make lint` do not check."""

import ast
import re
import shutil
import subprocess
import sys

import pytest

import qbjax
from qbjax.interfaces import MODEL_HOOKS, SYSTEM_HOOKS
from tests.shortcuts import UNOPTIMISED
from tests.support import ROOT

NEW_BOUND = """
def hoeffding(losses: Losses, terms: Terms) -> Array:
    return losses.mean() + terms.loss_max * (terms.log_term / (2 * terms.size)) ** 0.5

LISTED["hoeffding"] = ListedBound(hoeffding, "spaced", target="first_loss")
"""
NEW_TARGET = """
from qbjax.study.targets import RecordTarget

class FirstLoss(RecordTarget):
    note = "`{bound}` meets the first loss."

    def along(self, setup, params, record, key, enlargements):
        return setup.losses(params, record)[0], 0.0

TARGET = FirstLoss()
"""
USE_BOTH = """
import numpy as np, qbjax
study = {"n": 500, "trials": 2, "bounds": ["hoeffding", "iid"]}
result, trial = qbjax.run(study), qbjax.replay(study, 1, plain=True)
x, y = trial.record.iloc[0]
expected = (np.clip(y, -3, 3) - trial.quantized.item() * x) ** 2
assert np.allclose([result.trials()["hoeffding.risk"][1], trial.bounds.risk[0]], expected, 1e-4)
assert result.rows()[0]["target"] == "first_loss" and result.notes()[0] == "`hoeffding` meets the first loss."
numbers = {"n": 50, "bits": 0, "loss_max": 1, "empirical": 0, "delta": np.exp(-1), "spacing": 1, "beta": 0}
assert np.isclose(qbjax.evaluate_bound("hoeffding", **numbers).upper, 0.1)
"""


def sources(*, outside, under="qbjax"):
    paths = [path for path in (ROOT / under).rglob("*.py") if not path.is_relative_to(ROOT / under / outside)]
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def files_with(pattern, files):
    return [name for name, text in files.items() if re.search(pattern, text, re.MULTILINE)]


def test_what_leans_on_xla_stays_in_one_folder():
    pattern = r"optimization_barrier|jax\.(extend|core|custom_batching)|xla_[a-z]+_|\.eqns|make_jaxpr|lax\.empty"
    assert files_with(pattern, sources(outside="_xla")) == []


def test_nothing_private_of_jaxs_is_used():
    assert files_with(r"\bjax(lib)?\._[a-z]", sources(outside="nowhere")) == []


def test_no_bound_is_named_outside_its_package():
    def texts(source):
        return {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}

    named = {name: texts(text) & set(qbjax.bounds.BOUNDS) for name, text in sources(outside="bounds").items()}
    options_of_certify = {"qbjax/certification/settings.py": {"holdout"}}
    assert {name: found for name, found in named.items() if found} == options_of_certify


def test_hooks_are_looked_up_in_one_place():
    pattern = rf"""(has|get)attr\((?!optimizer)[^()]*["']({"|".join(SYSTEM_HOOKS | MODEL_HOOKS)})["']"""
    assert files_with(pattern, sources(outside="study/adapters/hooks.py")) == []


def test_tests_import_no_experiment():
    assert files_with(r"^\s*(from|import) experiments", sources(under="tests", outside="fixtures")) == []


@pytest.mark.slow
def test_a_new_bound_and_a_new_target_each_touch_one_file(tmp_path):
    package = shutil.copytree(ROOT / "qbjax", tmp_path / "qbjax")
    with (package / "bounds/tight.py").open("a") as file:
        file.write(NEW_BOUND)
    (package / "study/targets/first_loss.py").write_text(NEW_TARGET)
    subprocess.run(
        [sys.executable, "-c", USE_BOTH], cwd=tmp_path, env=UNOPTIMISED | {"PYTHONPATH": str(tmp_path)}, check=True
    )


def test_a_users_bound_may_state_needs_and_a_wrong_target_is_named():
    def run(**declared):
        bound = qbjax.bounds.Bound(lambda losses, terms: losses.mean() + terms.norm_bound, **declared)
        return qbjax.run({"n": 100, "bounds": [bound]})

    with pytest.raises(qbjax.InputError, match="add norm_bound"):
        run(needs=["norm_bound"])
    with pytest.raises(qbjax.InputError, match="did you mean 'path'"):
        run(target="paths")
    with pytest.raises(qbjax.InputError, match="did you mean 'independence'"):
        run(needs=["independent"])
