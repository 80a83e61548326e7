import hashlib
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.report import write_report
from tests.support import ENVIRONMENT, SMALL, cli, cli_json

BOUND = "bound fast --n 199999 --bits 32 --params 1 --loss-max 36 --delta 0.05 --spacing 21"
BOUND += " --beta 3.0356e-7 --empirical 0.965"
ROW_KEYS = """condition bound event target spacing delta trials failed undecided violations rate ci_low ci_high verdict
    tightness mean_empirical mean_upper mean_risk baseline_risk mixing"""


def test_bound_and_plan():
    found = cli_json(*BOUND.split())
    assert (found["upper"], found["width"]) == pytest.approx((1.775695348, 0.810695348))
    plan = ["plan", "iid", "--bits=8", "--loss-max=1", "--empirical=0.05"]
    assert cli_json(*plan, "--target=0.1")["n"] == np.ceil(np.log(256 / 0.05) / 0.05**2)
    assert "cannot be reached" in cli(*plan, "--target=0.01").stdout


def test_the_commands_that_need_no_jax_do_not_load_it():
    code = f"""
import sys, qbjax.cli
qbjax.cli.app({BOUND.split()}, standalone_mode=False)
assert not {{"jax", "pandas", "scipy"}} & sys.modules.keys()
qbjax.certify([float(t % 7) for t in range(99)], output=0)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (BOUND.replace("0.05", "2"), "delta is 2.0"),
        (BOUND.replace("3.0356e-7", "0.1"), "inadmissible"),
        ("coverage missing.toml", "cannot read"),
        ("report .", "no manifest.json"),
        ("certify missing.csv --output y", "cannot read"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, words, message):
    done = cli(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and message in done.stderr


def test_a_process_exits_2_with_one_line_too(tmp_path):
    words = [sys.executable, "-m", "qbjax", "report", tmp_path]
    done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and "no manifest.json" in done.stderr


@pytest.mark.slow
def test_from_init_to_report(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    assert cli("init", cwd=tmp_path).returncode == 2
    with (tmp_path / "my_sim.py").open("a") as file:
        file.write("print('a chatty plug-in')\n")
    rows = cli_json("coverage", "study.toml", "--trials=80", "--seed=3", "--out=out", cwd=tmp_path)["rows"]
    assert rows[0].keys() >= set(ROW_KEYS.split()) and {(row["trials"], row["verdict"]) for row in rows} == {
        (80, "holds")
    }
    assert cli_json("report", "out", cwd=tmp_path)["rows"] == rows
    assert pd.read_csv(tmp_path / "out/summary.csv").mean_upper.tolist() == pytest.approx(
        [row["mean_upper"] for row in rows]
    )
    spacings = {entry["bound"]: entry["best"] for entry in cli_json("mixing", "study.toml", cwd=tmp_path)["spacings"]}
    assert all(spacings[row["bound"]] == row["spacing"] for row in rows)
    assert cli("simulate", "study.toml", "--n=500", "--out=record.csv", cwd=tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "record.csv").shape == (500, 2)
    assert cli_json("mixing", "record.csv", "--output=y", "--lag=1", cwd=tmp_path)["beta"][0]["beta"] > 0.1
    failed = cli("check", "my_sim.py:Tanh", "--arg", "gain=nan", cwd=tmp_path)
    assert failed.returncode == 2 and "non-finite" in failed.stdout


def test_users_text_stays_text_in_every_report_file(tmp_path):
    def bound(losses, terms):
        return losses.mean() + 1

    bound.__name__ = r"=<script>$x_{1$ & \input 5%"
    page, table, latex = (path.read_text() for path in write_report(qbjax.run(SMALL | {"bounds": [bound]}), tmp_path))
    assert (
        "<script" not in page
        and "=&lt;script&gt;" in page
        and "http" not in page.replace(page.split("base64,")[1].split('"')[0], "")
    )
    assert ",'=<script>" in table
    assert r"=\textless{}script\textgreater{}\$x\_\{1\$ \& \textbackslash{}input 5\%" in latex


def test_a_certificate_reproduces_itself_and_gates_a_pipeline(tmp_path):
    record = tmp_path / "it's a record.csv"
    pd.DataFrame(np.random.default_rng(0).standard_normal((500, 2)), columns=["$u", "y;"]).to_csv(record, index=False)
    words = ["certify", record, "--output", "y;", "--input", "$u", "--bits", "4,8", "--rows", "5:", "--intercept"]
    done = cli(*words, "--out=c.json", "--plot=c.png", "--require=0.001", "--tolerance=2", cwd=tmp_path)
    document = json.loads((tmp_path / "c.json").read_text())
    assert done.returncode == 1 and "above the required" in done.stderr and (tmp_path / "c.png").stat().st_size > 10_000
    assert document["data"]["sha256"] == hashlib.sha256(record.read_bytes()).hexdigest()
    assert cli_json(*shlex.split(document["command"])[1:]) == document
    assert [cli(*words, "--require=0.9", *more).returncode for more in ([], ["--tolerance=5"])] == [2, 0]
    assert qbjax.certify(record, **document["settings"]).document == document
    assert cli(*words, "--out", record).returncode == 2
