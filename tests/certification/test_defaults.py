"""With no flags, the model is the right one, and the verdict says what an engineer needs. NumPy gives the fits."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import qbjax
from tests.support import cli, cli_json

U, V, NOISE = np.random.default_rng(0).standard_normal((3, 2000))
Y = lfilter([0, 0.5, 0.2], [1, -1.2, 0.45], U) + lfilter([0.02], [1, -1.2, 0.45], NOISE)
ROWS = np.arange(2000)


def certify(y=Y, u=U, **options):
    return qbjax.certify({"y": y, "u": u, "v": options.pop("v", V)}, **{"output": "y", "input": "u"} | options).document


def least_squares(y, u):
    """Of ARX(2, 2) with an intercept, on the pairs that hold no NaN."""
    pairs = np.c_[y[1:-1], y[:-2], u[1:-1], u[:-2], np.ones(len(y) - 2), y[2:]]
    pairs = pairs[~np.isnan(pairs).any(1)]
    return np.linalg.lstsq(pairs[:, :-1], pairs[:, -1])[0]


PLANTS = {
    "damped": ([0, 0.5, 0.2], [1, -1.2, 0.45], 0.02),
    "slow, with a weak input": ([0, 0.003], [1, -0.999], 0.01),
    "oversampled": ([0, 1e-4, 1e-4], [1, -1.99, 0.9901], 1e-6),
    "noisy": ([0, 0.3], [1, -0.5], 1),
}


@pytest.mark.parametrize("deploy", [False, True])
@pytest.mark.parametrize("units", [(1, 1), (1e-6, 1e7), (3e5, 1e-9)])
@pytest.mark.parametrize("plant", PLANTS)
def test_the_default_bits_keep_the_fit_in_any_units(plant, units, deploy):
    numerator, denominator, noise_std = PLANTS[plant]
    y, u = units[0] * (lfilter(numerator, denominator, U) + lfilter([noise_std], denominator, NOISE)), units[1] * U
    x = np.c_[y[1:-1] / units[0], y[:-2] / units[0], U[1:-1], U[:-2]]
    least = np.mean((y[2:] - x @ np.linalg.lstsq(x, y[2:])[0]) ** 2)
    document = certify(y, u, deploy=deploy)
    assert document["rms"]["one_step"] ** 2 <= 1.05 * least and any(document["quantized"]["coefficients"][2:4])
    assert document["model"]["stable"] and "too few" not in document["verdict"]


def test_each_input_has_a_scale_of_its_own_and_its_units_change_nothing_else():
    y = lfilter([0, 1], [1, -0.7], 0.2 * U + 0.3 * V + 0.01 * NOISE)
    same, apart = (certify(y, U / k, v=V * k, input=["u", "v"], na=1, nb=1, bits=16) for k in (1, 2**20))
    assert apart["rms"]["one_step"] == pytest.approx(0.01, rel=0.05)
    assert (apart["quantized"]["integers"], apart["upper"]) == (same["quantized"]["integers"], same["upper"])
    quantized = apart["quantized"]
    assert np.multiply(quantized["integers"], quantized["format"]["step"]).tolist() == quantized["coefficients"]


@pytest.mark.parametrize("options", [{}, {"deploy": True}, {"range": 2}])
def test_too_few_bits_are_named_first_with_how_many_would_do(options):
    document = certify(bits=4, **options)
    found = re.match(
        r"4 bits are too few.*?one-step RMS error from (\S+) to (\S+?)[,;] .*?(\d+) bits would do", document["verdict"]
    )
    assert ". " not in found[0] and float(found[2]) == pytest.approx(document["rms"]["one_step"], rel=0.01)
    enough = certify(bits=int(found[3]), **options)
    assert enough["quantized"]["mse"] <= 1.05 * enough["fit"]["mse"] and enough["warnings"] == []
    assert options.get("deploy") or "too few" in certify(bits=int(found[3]) - 1, **options)["verdict"]


def test_an_input_that_does_not_matter_may_round_to_zero():
    document = certify(input=["u", "v"], bits=10, range=2)
    assert document["quantized"]["integers"][4:] == [0, 0] and document["warnings"] == []


def closed_loop(controller, dither=0.0, rows=2000):
    """y⁺ = 0.9 y + 0.1 u + noise, with u = dither − controller(y)."""
    noise = np.random.default_rng(1).standard_normal(rows)
    y = lfilter([0, 0.1], [1, 0.1 * controller[0] - 0.9, 0.1 * controller[1]], dither + noise)
    return y, dither - lfilter(controller, 1, y)


@pytest.mark.parametrize("deploy", [False, True])
@pytest.mark.parametrize(
    ("y", "u", "options"),
    [
        (*closed_loop([1, 0]), {"na": 1, "nb": 1}),
        (*np.round(closed_loop([1.37, 0]), 2), {"na": 1, "nb": 1}),
        (*np.round(closed_loop([0.8, 0], rows=50_000), 2), {"na": 1, "nb": 1}),
        (*closed_loop([3, -2]), {"nb": 1}),
        (*np.add(closed_loop([2, 0]), [[50], [7]]), {"intercept": True}),
    ],
    ids=["proportional", "rounded", "rounded and long", "with a derivative", "around a set point"],
)
def test_pure_feedback_does_not_determine_the_coefficients(y, u, options, deploy):
    document = certify(y, u, deploy=deploy, **options)
    assert {"y[t-1]", "u[t-1]"} <= set(document["fit"]["undetermined"])
    assert re.match(r"The coefficients .* not determined.* feedback.* this loop alone.* dither", document["verdict"])


def test_the_advised_dither_determines_them():
    document = certify(*closed_loop([1, 0], dither=0.5 * np.sign(U)), na=1, nb=1)
    assert document["fit"]["coefficients"] == pytest.approx([0.9, 0.1], abs=0.05) and document["warnings"] == []


@pytest.mark.parametrize(
    ("options", "undetermined", "cause"),
    [
        ({"v": 3 * U, "input": ["u", "v"], "nb": 1}, ["u[t-1]", "v[t-1]"], "inputs 'u' and 'v' move together"),
        ({"v": 0 * V + 2, "input": ["u", "v"], "nb": 1}, ["v[t-1]"], "input 'v' varies too little"),
    ],
)
def test_other_causes_are_not_called_feedback(options, undetermined, cause):
    document = certify(**options)
    assert document["fit"]["undetermined"] == undetermined and cause in document["verdict"]


CODES = {
    "twice in the output": ({50: -127, 120: -127}, {}),
    "once": ({700: -127}, {}),
    "two codes, one of them lasting": (dict.fromkeys(range(300, 400), -127) | {0: 85, 900: 85}, {}),
    "in the input": ({}, {50: 65535, 120: 65535}),
    "in both at once": ({50: -9999, 120: -9999}, {50: -9999, 120: -9999}),
}


@pytest.mark.parametrize("deploy", [False, True])
@pytest.mark.parametrize("name", CODES)
def test_a_sensors_codes_are_named_and_not_fitted_but_the_bound_counts_them(name, deploy):
    y, u = 22 + Y, U.copy()
    for signal, codes in zip((y, u), CODES[name], strict=True):
        signal[list(codes)] = list(codes.values())
    is_sound = (y == 22 + Y) & (u == U)
    document = certify(y, u, intercept=True, deploy=deploy, bits=20, tolerance=0.1)
    slopes = document["quantized"]["in_units"] if deploy else document["fit"]["coefficients"]
    expected = least_squares(np.where(y == 22 + Y, y, np.nan), np.where(u == U, u, np.nan))
    assert slopes[:4] == pytest.approx(expected[:4], abs=1e-4 if deploy else 1e-9)
    assert document["rms"]["one_step"] == pytest.approx(0.02, rel=0.05)
    assert sum(outlier["count"] for outlier in document["outliers"]) == sum(map(len, CODES[name]))
    assert f"at row {min([*CODES[name][0], *CODES[name][1]])} from 0" in document["verdict"]
    assert document["pairs"]["judged"] == 1998 and document["bounds"][0]["empirical"] >= (~is_sound).sum() / 2000


def test_the_advice_on_codes_is_followed_at_the_command_line(tmp_path):
    y = np.where(np.isin(ROWS, [50, 120]), -127, 22 + Y)
    pd.DataFrame({"u": U, "y": y}).to_csv(tmp_path / "log.csv", index=False)
    words = "certify", "log.csv", "--output=y", "--input=u", "--intercept", "--tolerance=0.1"
    first_line = (text := cli(*words, "--out=c.json", cwd=tmp_path).stdout).partition("\n")[0]
    assert re.search(r"'y' is -127 at line 52 .*, line 122 ", first_line)
    declared = cli_json(*words, *re.search(r"--missing y=-127", text)[0].split(), "--no-split-at-breaks", cwd=tmp_path)
    assert (declared["pairs"]["judged"], declared["bounds"][0]["empirical"], declared["outliers"]) == (1992, 0, [])
    assert cli_json(*shlex.split(declared["command"])[1:], cwd=tmp_path) == declared
    assert "line 122" in qbjax.verify(tmp_path / "c.json", tmp_path / "log.csv").document["warnings"][0]
    fitted = certify(y, intercept=True, fit_outliers=True)["fit"]["coefficients"]
    assert fitted == pytest.approx(least_squares(y, U), rel=1e-8)


HEATER = np.repeat(U[:20] > 0, 100).astype(float)
OVEN = 20 + lfilter([0, 3], [1, -0.99], HEATER + 0.02 * NOISE)


@pytest.mark.parametrize(
    "faults",
    [
        {700: -127},
        {300: 85, 1210: 85, 1211: 85},
        {300: 0, 302: 0, 1500: 0},
        dict.fromkeys(range(1520, 2000), -127),
        {row: 500 + row for row in range(30, 2000, 90)},
    ],
    ids=["once", "within the range", "with a sound sample between", "dead at the end", "many spikes"],
)
def test_faults_are_found_by_their_jumps_where_the_range_is_wide(faults):
    y = OVEN.copy()
    y[list(faults)] = list(faults.values())
    document = certify(y, HEATER, intercept=True)
    assert sum(outlier["count"] for outlier in document["outliers"]) == len(faults)
    assert document["fit"]["coefficients"] == pytest.approx(
        least_squares(np.where(y == OVEN, y, np.nan), HEATER), abs=1e-7
    )


def test_a_value_that_is_missing_in_one_column_may_be_true_in_another():
    data = {"y": np.where(ROWS % 700 == 350, 0, OVEN), "u": HEATER}
    certificate = qbjax.certify(data, output="y", input="u", intercept=True, missing="Y=0")
    assert certificate.document["pairs"]["judged"] == 2000 - 3 - 4 * 2
    renamed = qbjax.verify(certificate, {"a": data["y"], "b": HEATER}, output="a", input="b")
    assert renamed.document["pairs"] == certificate.document["pairs"]["judged"]
    for missing, message in (("z=0", "a column of missing is 'z'"), ("none", "missing holds 'none'")):
        with pytest.raises(qbjax.InputError, match=message):
            certify(missing=missing)


@pytest.mark.parametrize("pole", [0.3, 0.6, -0.7])
def test_the_shocks_of_heavy_tailed_noise_are_fitted(pole):
    y = lfilter([1], [1, -pole], 0.5 * np.roll(U, 1) + np.random.default_rng(2).standard_t(1.5, 2000))
    document = certify(y, intercept=True)
    assert document["outliers"] == [] and document["fit"]["coefficients"] == pytest.approx(least_squares(y, U))


def test_a_response_after_a_dead_time_that_the_model_lacks_is_no_fault():
    pulses = 1.0 * (ROWS % 200 < 20)
    assert certify(np.where(np.roll(pulses, 6), 1023, 15 + 4 * NOISE), pulses)["outliers"] == []


def test_a_step_test_raises_no_false_alarm_and_is_not_told_to_hold_out_its_flat_end():
    step = 1.0 * (ROWS[:400] >= 20)
    document = certify(lfilter([0, 0.1], [1, -0.9], step + 0.002 * NOISE[:400]), step, tolerance=0.001)
    assert document["remedy"] not in (None, "held-out part") and not document["fit"]["undetermined"]
    assert not any("excite" in warning for warning in document["warnings"])


def test_an_offset_without_an_intercept_is_named():
    assert "--intercept would take" in " ".join(certify(Y + 293)["warnings"])


IMPULSES = 5.0 * (ROWS % 400 == 100)


@pytest.mark.parametrize(
    ("u", "pole"),
    [(IMPULSES, 0.8), (np.where(IMPULSES, 5, 0.05 * U), 0.8), (np.where(ROWS < 200, 0, 50 + U), 0.5), (IMPULSES, 0)],
    ids=["impulses", "impulses over a dither", "switched off at first", "a response that repeats exactly"],
)
def test_rare_values_that_the_plant_feels_are_fitted(u, pole):
    y = lfilter([0, 1], [1, -pole], u + 0.02 * NOISE * (u != 5))
    document = certify(y, u, na=1, nb=1)
    assert document["outliers"] == [] and document["fit"]["coefficients"] == pytest.approx([pole, 1], abs=0.01)


def test_codes_in_the_held_out_part_change_nothing_that_is_fitted():
    y = np.where(ROWS == 50, -127, Y)
    clean, spoilt = (certify(output, holdout=0.5) for output in (y, np.where((ROWS > 1001) & (ROWS % 2 == 0), -127, y)))
    assert (clean["quantized"], clean["loss"]) == (spoilt["quantized"], spoilt["loss"])


def test_runs_in_one_file_are_split_unless_that_is_refused():
    frame = pd.DataFrame({"time": ROWS[:120] % 60, "u": np.r_[U[:60], U[900:960]], "y": np.r_[Y[:60], Y[900:960]]})
    split, whole = (
        qbjax.certify(frame, output="y", input="u", intercept=True, **flags).document
        for flags in ({}, {"split_at_breaks": False})
    )
    y, u = (np.insert(frame[name].to_numpy(), 60, np.nan) for name in "yu")
    assert split["fit"]["coefficients"] == pytest.approx(least_squares(y, u), rel=1e-9)
    assert whole["fit"]["coefficients"] == pytest.approx(least_squares(*frame[["y", "u"]].to_numpy().T), rel=1e-9)


def advised(document, pattern):
    return [float(text.replace(",", "")) for text in re.search(pattern, document["verdict"]).groups()]


def test_a_good_model_with_a_wide_bound_is_called_so_and_a_held_out_part_helps_as_said():
    document = certify(Y[:300], U[:300], na=4, nb=4, bits=32, tolerance=0.08)
    error, rival = advised(document, r"predicts well: its one-step RMS error is (\S+), against (\S+) for repeating")
    assert [error, rival] == pytest.approx([0.02, np.sqrt(np.mean(np.diff(Y[3:300]) ** 2))], rel=0.1)
    assert "certificate is weak" in document["verdict"] and "vacuous" not in document["verdict"]
    share, percent = advised(document, r"--holdout (\S+) pays no bits for the model, and would allow about (\S+)%")
    followed = certify(Y[:300], U[:300], na=4, nb=4, bits=32, tolerance=0.08, holdout=share)
    assert document["remedy"] == "held-out part" and followed["upper"] == pytest.approx(percent / 100, rel=0.1)


def test_the_advised_rows_make_the_certificate_strong():
    document = certify(Y[:100], U[:100], holdout=0.5, tolerance=0.1)
    rows, percent = advised(document, r"more data: \S+ times as much, (\S+) rows, would allow about (\S+)%")
    followed = certify(Y[: int(rows)], U[: int(rows)], holdout=0.5, tolerance=0.1)
    assert document["remedy"] == "data" and followed["upper"] == pytest.approx(percent / 100, rel=0.1)
    assert followed["remedy"] is None and "certificate is strong" in followed["verdict"]


@pytest.mark.parametrize("question", [{"tolerance": 50}, {"tolerance": 1e-5}, {"clip": 100}], ids=str)
def test_a_question_that_no_model_could_win_gets_another_tolerance(question):
    document = certify(**question)
    assert document["vacuous"] and document["remedy"] == "tolerance" and "predicts well" in document["verdict"]
    assert not certify(tolerance=advised(document, r"tolerance[^:]*: at (\S+) ")[0])["vacuous"]


@pytest.mark.parametrize("rows", [40, 2000])
def test_a_model_of_noise_is_not_praised(rows):
    document = certify(NOISE[:rows], U[:rows], na=4, nb=4)
    assert document["remedy"] == "model" and "no better than a trivial one" in document["verdict"]
