"""What later releases must keep: the public names, the flags, and the files that users have stored."""

import importlib
import inspect
import json
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
import typer

import qbjax
from qbjax.cli import app
from tests.shortcuts import UNOPTIMISED
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"
MODULES = ["", ".bounds", ".losses", ".mixing", ".models", ".plots", ".quantizers", ".random", ".report", ".systems"]


def parameters(function):
    def described(parameter):
        plain = isinstance(parameter.default, int | float | str | None)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "=…"
        return (
            {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            + parameter.name
            + default
        )

    return [described(p) for p in inspect.signature(function).parameters.values() if not p.name.startswith("_")]


def surface():
    """Each public name with its parameters, where * marks those given by keyword alone, and each command's flags."""
    found = {
        f"qbjax {name}": [p.opts[0] for p in command.params]
        for name, command in typer.main.get_command(app).commands.items()
    }
    for module in (importlib.import_module(f"qbjax{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_opaque = not callable(value) or name in ("InputError", "PluginError", "System", "Model", "Result")
            found[path] = [] if is_opaque else parameters(value)
            methods = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
            found |= {f"{path}.{key}": parameters(method)[1:] for key, method in methods if not key.startswith("_")}
    return found


def test_the_public_surface_is_the_frozen_one():
    """Add to the fixture when you add to the surface. To change or remove anything takes an entry in CHANGELOG.md."""
    assert surface() == json.loads((FIXTURES / "surface.json").read_text(encoding="utf-8"))


def test_every_released_name_takes_its_released_arguments():
    now = surface()
    for name, released in json.loads((FIXTURES / "released/surface.json").read_text(encoding="utf-8")).items():
        assert now[name][: len(released)] == released, name
        assert name.startswith("qbjax ") or all("=" in added for added in now[name][len(released) :]), name


def test_a_stored_result_of_format_1_opens_whole():
    result = qbjax.load_result(FIXTURES / "result_1")
    for row, expected in zip(result.rows(), json.loads((FIXTURES / "result_1.json").read_text()), strict=True):
        assert row["condition"] == expected.pop("condition")
        assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert len(result.trials()) == 40


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("certificate_*.json")), ids=lambda path: path.stem)
def test_a_certificate_of_format_1_opens_verifies_and_is_reproduced_by_the_changelogs_flags(path):
    certificate = qbjax.load_certificate(path)
    assert certificate.document == json.loads(path.read_bytes())
    stored = certificate.document
    former = {"shared_range": stored["settings"]["quantizer"] == "fixed", "split_at_breaks": False}
    again = qbjax.certify(FIXTURES / "record.csv", **stored["settings"] | former)
    assert again.upper == pytest.approx(certificate.upper)
    assert again.document["quantized"]["integers"] == stored["quantized"]["integers"]
    assert again.document["bounds"] == [pytest.approx(entry) for entry in stored["bounds"]]
    assert certificate.verdict.partition(" along")[0].partition(" in the stationary")[0] in again.verdict
    assert path.parent.name != "released" or again.document["assumptions"] == stored["assumptions"]
    checked = qbjax.verify(certificate, FIXTURES / "record.csv", rows=stored["settings"]["rows"]).document
    if not stored["settings"]["holdout"]:
        assert checked["empirical"] == pytest.approx(stored["bounds"][0]["empirical"])


def test_a_deployed_certificate_of_format_1_exports_the_same_c_and_is_verified_run_by_run(tmp_path):
    path, record = FIXTURES / "released_2/deployed.json", pd.read_csv(FIXTURES / "record.csv")
    assert qbjax.export(path, tmp_path / "m")[1].read_text() == (FIXTURES / "released_2/deployed.c").read_text()
    stored = json.loads(path.read_bytes())
    assert qbjax.verify(path, record).document["empirical"] == stored["bounds"][0]["empirical"] > 0
    assert qbjax.verify(path, record.drop(index=200)).document["data"]["experiments"] == 2


@pytest.mark.slow
def test_using_qbjax_changes_no_jax_setting():
    code = "import jax, optax; before = jax.config.values; from qbjax import *; run({'n': 9, 'trials': 1})"
    subprocess.run(
        [sys.executable, "-c", code + "; assert before.items() <= jax.config.values.items()"],
        env=UNOPTIMISED,
        check=True,
    )


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    files = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("qbjax/**/*.*") if path.suffix != ".pyc"}
    assert "qbjax/py.typed" in files and files <= set(zipfile.ZipFile(wheel).namelist())
