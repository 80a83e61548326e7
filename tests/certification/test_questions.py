"""A horizon, a risk in place of a tolerance, another record; and verdicts that must not mislead."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import binom, norm

import qbjax
from qbjax.certification.verification import lower_limit
from tests.support import cli, cli_json


def record(seed=0, noise_std=0.05, rows=6000):
    u, noise = np.random.default_rng(seed).standard_normal((2, rows))
    return {"y": lfilter([0, 0.5, 0.2], [1, -1.2, 0.5], u) + lfilter([noise_std], [1, -1.2, 0.5], noise), "u": u}


Y, U = record().values()


def certify(data=None, **options):
    return qbjax.certify(data or record(), **{"output": "y", "input": "u"} | options)


def saved(folder, data, name="record.csv"):
    pd.DataFrame(data).to_csv(folder / name, index=False)
    return folder / name, "--output", "y", "--input", "u"


def run_from(weights, start, steps):
    lags = [Y[start - 1], Y[start - 2]]
    for time in range(start, start + steps):
        lags = [np.dot(weights, [*lags[:2], U[time - 1], U[time - 2]]), *lags]
    return np.array(lags[:steps][::-1])


def test_a_horizon_and_the_free_run_equal_a_loop():
    document = certify(horizon=10, holdout=0.5, bits=12, tolerance=0.2).document
    weights = document["quantized"]["coefficients"]
    errors = np.array([Y[start + 9] - run_from(weights, start, 10)[-1] for start in range(3001, 5991)])
    share, rates = (abs(errors) > 0.2).mean(), 0.5 ** np.arange(1, 8)
    upper = ((1 - (1 - rates) ** share * (0.05 / 8) ** (10 / 2990)) / rates).min()
    assert (document["bounds"][0]["empirical"], document["upper"]) == (share, pytest.approx(upper))
    assert document["baselines"]["last_output"] == (abs(Y[3010:] - Y[3000:-10]) > 0.2).mean()
    assert document["verdict"].startswith("The 10-step error") and "along the last 50% of this" in document["verdict"]
    free = np.sqrt(np.mean((Y[3001:] - run_from(weights, 3001, 2999)) ** 2))
    assert document["rms"]["free_running"] == pytest.approx(free, rel=1e-9)
    assert document["rms"]["one_step"] == pytest.approx(0.05, rel=0.06)


def test_a_deployed_models_horizon_has_the_error_of_the_true_one():
    document = certify(horizon=5, deploy=True, bits=16, tolerance=0.15).document
    std = 0.05 * np.linalg.norm(lfilter([1], [1, -1.2, 0.5], np.eye(1, 5)))
    expected = 2 * norm.sf(0.15 / std)
    assert document["bounds"][0]["empirical"] == pytest.approx(expected, abs=5 * np.sqrt(5 * expected / 6000))


def test_a_run_that_diverges_is_no_number():
    document = certify(coefficients=[3, -1, 0.5, 0.2], horizon=1000).document
    assert document["rms"]["free_running"] is None and document["upper"] == 1


@pytest.mark.parametrize("options", [{"holdout": 0.5}, {"bits": 8}, {"deploy": True, "bits": 8, "horizon": 3}])
def test_risk_gives_the_least_tolerance_and_pays_for_it(options):
    document = certify(risk=0.1, **options).document
    tolerance, steps = document["loss"]["tolerance"], options.get("horizon", 1)
    assert document["upper"] <= 0.1 and document["bits_paid"]["choice of tolerance"] == np.log2(21_600)
    below = certify(tolerance=tolerance - 10 ** np.floor(np.log10(tolerance) - 2), **options).document
    if "holdout" not in options:  # whose bits are chosen at the tolerance
        share, rates = below["bounds"][0]["empirical"], 0.5 ** np.arange(1, 8)
        chance = (0.05 / 8 / 2 ** document["total_bits"]) ** (steps / document["pairs"]["judged"])
        assert ((1 - (1 - rates) ** share * chance) / rates).min() > 0.1
    assert 0.05 * norm.isf(0.05) < tolerance < 0.4


def test_holdout_pays_for_that_tolerance_too():
    # With 299 points, the bound is under 4.3% only if none exceeds the tolerance.
    document = certify(risk=0.043, holdout=0.5, spacing=10, beta=0, bound="holdout").document
    assert document["upper"] == pytest.approx(1 - (0.05 / 21_600) ** (1 / 299))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": 1e-4}, "no tolerance can be certified"),
        ({"risk": 0.1, "tolerance": 1}, "asks for the tolerance"),
        ({"risk": 5}, "risk is 5"),
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 1000, "holdout": 0.1}, "too few"),
        ({"horizon": 2, "modes": 2}, "one mode"),
        ({"horizon": 2, "spacing": 9, "beta": 0}, "for one step"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(qbjax.InputError, match=message):
        certify(**options)


@pytest.mark.parametrize("options", [{"bits": 8}, {"deploy": True, "bits": 16, "horizon": 2}])
def test_verify_on_the_same_system_and_on_a_noisier_one(options):
    certificate = certify(tolerance=0.16, **options)
    records = record(1), record(1, rows=30), record(1, noise_std=0.1)
    found = [qbjax.verify(certificate, record) for record in records]
    assert [result.outcome for result in found] == ["carries over", "undecided", "contradicted"]
    assert qbjax.verify(certificate, record()).document["empirical"] == certificate.document["bounds"][0]["empirical"]
    with pytest.raises(qbjax.InputError, match="inputs number 1, and those named 0"):
        qbjax.verify(certificate, record(), input=[])


@pytest.mark.parametrize("steps", [1, 4])
def test_a_true_promise_is_contradicted_less_often_than_delta(steps):
    """One coin for each `steps` losses. Without the horizon's charge, this rate would be over δ."""

    def rate(charged):
        limits = [lower_limit(np.repeat(np.arange(200) < k, steps).astype(float), charged, 0.05) for k in range(201)]
        return binom.pmf(np.arange(201), 200, 0.05)[np.array(limits) > 0.05].sum()

    assert 1e-5 < rate(steps) < 0.05 / 16 * 2 and (steps == 1 or rate(1) > 0.05 / 2)


@pytest.mark.slow
def test_the_commands_from_a_record_to_another(tmp_path):
    arguments = *saved(tmp_path, record()), "--deploy", "--bits", 16, "--tolerance", 0.16
    done = cli("certify", *arguments, "--out", tmp_path / "c.json", "--plot", tmp_path / "c.png")
    assert "free-running" in done.stdout and "(measured, not certified)" in done.stdout and not done.stderr
    renamed = dict(zip("ab", record(1).values(), strict=True))
    columns = "--output", "a", "--input", "b"
    assert cli_json("verify", tmp_path / "c.json", saved(tmp_path, renamed)[0], *columns)["outcome"] == "carries over"
    done = cli("verify", tmp_path / "c.json", saved(tmp_path, record(1, noise_std=0.2))[0])
    assert done.returncode == 1 and "contradicts" in done.stdout


def test_require_needs_a_tolerance(tmp_path):
    arguments = *saved(tmp_path, record()), "--require", 0.05
    refused, met, missed = (cli("certify", *arguments, *more) for more in ([], ["--tolerance=1"], ["--tolerance=0.05"]))
    assert [done.returncode for done in (refused, met, missed)] == [2, 0, 1]
    assert "--require needs the --tolerance" in refused.stderr and not refused.stdout


def test_a_second_output_is_refused_and_any_other_repeat_is_named(tmp_path):
    arguments = saved(tmp_path, record())
    twice, overridden = (cli("certify", *arguments, *more) for more in (["--output=u"], ["--bits", 4, "--bits", 8]))
    assert twice.returncode == 2 and "--output is given 2 times" in twice.stderr
    assert overridden.returncode == 0 and "--bits is given 2 times" in overridden.stderr


@pytest.mark.parametrize("options", [{"bits": 6}, {"quantizer": "bfloat16"}])
def test_the_intercept_is_refitted_after_the_slopes(options):
    y, u = Y + 5, U + 3
    document = certify({"y": y, "u": u}, intercept=True, **options).document
    weights = np.array(document["quantized"]["coefficients"])
    left = y[2:] - np.c_[y[1:-1], y[:-2], u[1:-1], u[:-2], np.ones(5998)] @ weights
    assert abs(left.mean()) <= document["quantized"]["format"].get("step", [2.0**-8])[-1] / 2


def test_your_coefficients_are_kept_faithfully_and_not_called_fitted(tmp_path):
    given = [1.19, -0.49, 0.51, 0.2]
    document = certify(coefficients=given, independent=True, tolerance=1).document
    assert document["quantized"]["coefficients"] == pytest.approx(given, abs=1e-3) and document["pairs"]["fitted"] == 0
    assert any("Your coefficients were rounded" in warning for warning in document["warnings"])
    assert certify(coefficients=[1.25, -0.5, 0.5, 0.25]).document["warnings"] == []
    table = cli("certify", *saved(tmp_path, record()), "--coefficients", "1.19,-0.49,0.51,0.2").stdout
    assert " given " in table and " fitted " not in table


def test_a_slow_log_does_not_get_its_last_output_for_a_model():
    power = np.repeat(np.random.default_rng(3).uniform(0, 100, 12), 100)
    heater = {"y": 0.32 * np.round((21 + lfilter([0, 0.003], [1, -0.994], power) + 0.03 * U[:1200]) / 0.32), "u": power}
    document = certify(heater).document
    assert any(document["quantized"]["coefficients"][2:]) and document["baselines"]["last_output"] == 0
    assert document["vacuous"] and "cannot tell the model from repeating the last output" in document["verdict"]
    first = certify(heater, bits=4, na=1, shared_range=True).verdict.partition(". ")[0]
    assert "lose the input 'u'" in first and "make a stable model unstable" in first


def test_a_bound_that_reads_as_100_percent_is_vacuous_and_verify_says_so():
    certificate = certify(record(rows=12), deploy=True, bits=16, tolerance=1e-6)
    assert certificate.document["vacuous"] and "at most 100%" in certificate.verdict
    assert "says little" in " ".join(qbjax.verify(certificate, record(1)).document["warnings"])
