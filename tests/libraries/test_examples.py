import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import qbjax
from qbjax.study.spec.conditions import system_of
from qbjax.study.spec.plugins import Plugins
from qbjax.systems import DiffraxSDE, GymnaxEnv, from_control, gymnasium_pairs
from tests.libraries.support import NEEDS_GYMNAX
from tests.support import ENVIRONMENT, ROOT

EXAMPLES = ROOT / "examples/libraries"
STUDIES = {"diffrax": "oscillator", "gymnax": "swing", "gymnasium": "cart_pole", "control": "spring"}
EACH_STUDY = pytest.mark.parametrize(
    "path",
    [
        pytest.param(EXAMPLES / f"{name}.toml", id=name, marks=NEEDS_GYMNAX if library == "gymnax" else ())
        for library, name in STUDIES.items()
    ],
)


@pytest.mark.long
@EACH_STUDY
def test_an_example_holds(path):
    rows = qbjax.run(path).rows()
    assert all(row["verdict"] == "holds" and row["mean_risk"] < row["baseline_risk"] for row in rows)


@pytest.mark.slow
@EACH_STUDY
def test_an_example_makes_records_that_a_linear_model_can_learn(path):
    record = qbjax.simulate(replace(qbjax.load_study(path), n=1000))
    x, y = record.filter(like="x").to_numpy(), record.filter(like="y").to_numpy()
    assert len(record) == 1000 and 0 < (y - x @ np.linalg.lstsq(x, y)[0]).var() < 0.2 * y.var()


def test_a_function_of_keywords_builds_the_system_of_each_condition():
    with Plugins(EXAMPLES) as plugins:
        systems = [system_of(qbjax.load_study(EXAMPLES / "spring.toml"), plugins, index) for index in (0, 1)]
    # The poles' product is exp(−2 · damping · dt).
    assert [np.linalg.det(system.A) for system in systems] == pytest.approx(np.exp([-0.2, -0.7]))


def test_importing_qbjax_imports_none_of_the_libraries():
    code = f"import sys, qbjax.systems; assert not sys.modules.keys() & {set(STUDIES)}"
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)


@pytest.mark.parametrize(
    ("library", "glue", "arguments"),
    [
        ("diffrax", DiffraxSDE, 4),
        ("gymnax", GymnaxEnv, 1),
        ("gymnasium", gymnasium_pairs, 3),
        ("control", from_control, 1),
    ],
)
def test_a_missing_library_is_named_with_its_extra(library, glue, arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(qbjax.InputError, match=rf"its extra \[{library}\]"):
        glue(*[None] * arguments)
    with pytest.raises(qbjax.InputError, match=rf"its extra \[{library}\]"):
        qbjax.simulate({"n": 10, "system": f"{EXAMPLES / STUDIES[library]}.py:any"})
