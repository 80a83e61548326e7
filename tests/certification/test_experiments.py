"""Several experiments under one certificate, and warnings whose advice works."""

import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import qbjax
from qbjax.plots import certificate_figure
from tests.support import cli, cli_json


def experiment(seed, rows, noise_std=0.02):
    """Each starts far from where the last one ended."""
    u, noise = np.random.default_rng(seed).standard_normal((2, rows))
    kick = 5 * (-1) ** seed * (np.arange(rows) == 0)
    y = lfilter([0, 0.5], [1, -1.2, 0.5], u) + lfilter([1], [1, -1.2, 0.5], noise_std * noise + kick)
    return pd.DataFrame({"time": np.arange(rows) / 10, "u": u, "y": y})


PARTS = [experiment(seed, rows) for seed, rows in enumerate([150, 2, 90, 200])]
MODEL = {"output": "y", "input": "u", "na": 2, "nb": 1, "bits": 12, "tolerance": 0.1}


def pairs(parts):
    rows = [
        [y[t - 1], y[t - 2], u[t - 1], y[t]]
        for _, u, y in (part.to_numpy().T for part in parts)
        for t in range(2, len(y))
    ]
    return np.array(rows)[:, :3], np.array(rows)[:, 3]


def run_from(weights, part, start, steps):
    y = list(part.y[:start])
    for time in range(start, start + steps):
        y.append(np.dot(weights, [y[-1], y[-2], part.u[time - 1]]))
    return np.array(y[start:])


@pytest.mark.parametrize("holdout", [None, 0.6])
def test_no_pair_spans_a_break(holdout):
    document, (x, y) = qbjax.certify(PARTS, holdout=holdout, **MODEL).document, pairs(PARTS)
    fitted = round(len(y) * (1 - (holdout or 0)))
    judged = slice(fitted if holdout else 0, None)
    assert document["fit"]["coefficients"] == pytest.approx(np.linalg.lstsq(x[:fitted], y[:fitted])[0], rel=1e-10)
    assert document["pairs"] == {"fitted": fitted, "judged": len(y[judged])}
    assert document["rms"]["one_step"] == pytest.approx(
        np.mean((y - x @ document["quantized"]["coefficients"])[judged] ** 2) ** 0.5
    )
    assert document["baselines"]["last_output"] == (abs(y - x[:, 0]) > 0.1)[judged].mean()
    assert "1 of the 4 experiments are too short to give a pair." in document["warnings"]


def test_forecasts_and_free_runs_start_afresh_in_each():
    certificate = qbjax.certify(PARTS, horizon=5, **MODEL | {"tolerance": 0.03})
    document, weights = certificate.document, certificate.document["quantized"]["coefficients"]
    ahead = [part.y[t + 4] - run_from(weights, part, t, 5)[-1] for part in PARTS for t in range(2, len(part) - 4)]
    free = np.concatenate([part.y[2:] - run_from(weights, part, 2, len(part) - 2) for part in PARTS])
    assert document["pairs"]["judged"] == len(ahead)
    assert document["bounds"][0]["empirical"] == (np.abs(ahead) > 0.03).mean() > 0.1
    assert document["rms"]["free_running"] == pytest.approx(np.mean(free**2) ** 0.5)
    assert qbjax.verify(certificate, PARTS[::-1]).document["empirical"] == document["bounds"][0]["empirical"]
    assert certificate_figure(certificate).axes


def test_a_deployed_model_is_refined_on_each_experiments_own_run():
    """Noise on the output biases least squares. A run that went on across the breaks would be biased by each start."""
    noise = 0.15 * np.random.default_rng(9).standard_normal((40, 50)) * (np.arange(50) > 1)
    parts = [(part := experiment(seed, 50, 0)).assign(y=part.y + noise[seed]) for seed in range(40)]
    document = qbjax.certify(parts, deploy=True, **MODEL | {"bits": 16}).document
    assert document["fit"]["method"] == "free run"
    assert document["quantized"]["coefficients"][:2] == pytest.approx([1.2, -0.5], abs=0.02)
    assert document["rms"]["free_running"] == pytest.approx(0.15, rel=0.1)


def test_files_a_split_file_and_the_certificates_command_agree(tmp_path):
    names = [f"run {place}.csv" for place in range(len(PARTS))]
    for name, part in zip([*names, "all.csv"], [*PARTS, pd.concat(PARTS)], strict=True):
        part.to_csv(tmp_path / name, index=False)
    flags = [f"--{key}={value}" for key, value in MODEL.items()]
    several = cli_json("certify", *names, *flags, "--out=model.json", cwd=tmp_path)
    split = qbjax.certify(tmp_path / "all.csv", **MODEL).document
    assert several["fit"] == split["fit"] and several["bounds"] == split["bounds"]
    assert several["data"]["experiments"] == split["data"]["experiments"] == 4
    assert cli_json(*shlex.split(several["command"])[1:], cwd=tmp_path) == several
    assert "was certified" in cli("verify", "model.json", names[2], names[0], cwd=tmp_path).stderr
    assert "is the input file" in cli("certify", *names, *flags, "--out", names[3], cwd=tmp_path).stderr


DATA = PARTS[3]
TINY, HUGE = DATA.assign(u=DATA.u * 1e9), DATA.assign(u=DATA.u * 1e-6)


@pytest.mark.parametrize(
    ("data", "given", "warning", "advice", "followed"),
    [
        (HUGE, {"quantizer": "float16"}, "saturated", "give --quantizer float32", {"quantizer": "float32"}),
        (DATA, {"range": 1}, "saturated", "Widen --range", {"range": 2}),
        (TINY, {"quantizer": "float16"}, "lose the input 'u'", "leave out --quantizer", {}),
        (TINY, {"range": 2, "bits": 16}, "lose the input 'u'", "leave out --range", {"bits": 16}),
        (TINY, {"shared_range": True}, "too few", "leave out --shared-range", {}),
    ],
)
def test_a_warnings_advice_is_taken_and_ends_it(data, given, warning, advice, followed):
    def warnings(options):
        found = qbjax.certify(data, output="y", input="u", na=2, nb=1, **options).document["warnings"]
        return [text for text in found if warning in text]

    assert advice in warnings(given)[0] and not warnings(followed)
