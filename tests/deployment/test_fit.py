"""What `--deploy` makes of systems whose truth is known."""

import itertools
import math

import numpy as np
import pytest
from scipy.signal import butter, lfilter

import qbjax
from qbjax.deployment.polynomial import FitData, Polynomial
from qbjax.deployment.search import IntegerSearch, round_weights
from qbjax.deployment.stability import is_stable

U, NOISE = np.random.default_rng(0).standard_normal((2, 6000))


def deploy(y, u=U, **options):
    given = {"output": "y", "input": "u", "deploy": True, "bits": 16, "holdout": 0.3} | options
    return qbjax.certify({"y": y, "u": u}, **given).document


def feedback(document):
    return np.array(document["quantized"]["coefficients"][: document["model"]["na"]])


def test_noise_on_the_output_misleads_least_squares_and_refining_mends_that():
    y = 500 + lfilter([0, 0.02, 0.01], [1, -1.8, 0.83], U) + 0.05 * NOISE
    document = deploy(y, 1000 + 7 * U)
    plain = qbjax.certify({"y": y, "u": U}, output="y", input="u", intercept=True, bits=32, holdout=0.3).document
    assert document["fit"]["method"] == "free run" and feedback(document) == pytest.approx([1.8, -0.83], abs=0.01)
    assert document["rms"]["free_running"] < 1.2 * 0.05 < plain["rms"]["free_running"] / 1.5


@pytest.mark.parametrize("force_stable", [False, True])
def test_a_short_record_is_seldom_refined_where_least_squares_is_right(force_stable):
    """With `force_stable`, refining is always tried, so only its score on unseen rows can turn it down."""
    methods = []
    for seed in range(30):
        u, noise = np.random.default_rng(seed).standard_normal((2, 150))
        y = lfilter([0, 1], [1, -0.95], 0.3 * u + noise)
        methods.append(deploy(y, u, na=3, nb=3, force_stable=force_stable)["fit"]["method"])
    assert methods.count("one step") > 20


def test_it_finds_a_cubic_term_and_adds_none_to_a_linear_system():
    y = np.zeros(6000)
    for t in range(2, 6000):
        y[t] = 1.4 * y[t - 1] - 0.9 * y[t - 2] - 0.3 * y[t - 1] ** 3 + 0.05 * U[t - 1] + 1e-4 * NOISE[t]
    cubic, linear = (deploy(y, degree=degree, holdout=None) for degree in (3, 1))
    assert "y[t-1] * y[t-1] * y[t-1]" in cubic["model"]["regressors"]
    assert cubic["rms"]["one_step"] < 1.1e-4 and cubic["rms"]["free_running"] < linear["rms"]["free_running"] / 20
    terms = len(cubic["model"]["terms"])
    choices = math.log2(6 * math.comb(10 + 20, terms - 5)) + math.log2(72)
    assert cubic["total_bits"] == pytest.approx(terms * (16 + 6) + 2 * (7 + 16) + choices)
    assert len(deploy(lfilter([0, 1], [1, -0.5], U + 0.1 * NOISE), degree=3)["model"]["terms"]) == 5


@pytest.mark.long
def test_products_that_escape_on_other_inputs_are_not_chosen():
    """With no test on larger inputs, two of these thirty models latch at saturation."""

    def saturating(rng, rows):
        u = np.repeat(rng.uniform(-2, 2, rows // 20 + 1), 20)[:rows]
        y = lfilter([0, 0.05], [1, -0.95], u.clip(-1, 1)).clip(-0.6, 0.6)
        return {"u": u, "y": y + 0.01 * rng.standard_normal(rows)}

    for rng in map(np.random.default_rng, [7, *range(10, 39)]):
        options = {"output": "y", "input": "u", "deploy": True, "degree": 3, "bits": 16, "holdout": 0.3}
        rms = qbjax.verify(qbjax.certify(saturating(rng, 1000), **options), saturating(rng, 5000)).document["rms"]
        assert rms["free_running"] < rms["output_std"]


def test_the_search_beats_rounding_on_close_poles():
    numerator, denominator = butter(4, 0.08)
    y = lfilter(numerator, denominator, U) + 0.002 * NOISE
    document = deploy(y, na=4, nb=5, delay=0, bits=10)
    plain = round_weights(np.array(document["fit"]["coefficients"]), 10)
    assert max(map(abs, document["quantized"]["integers"])) < 512
    plain_error = np.std(lfilter(plain[4:9], [1, *-plain[:4]], U) - lfilter(numerator, denominator, U))
    assert document["rms"]["free_running"] < 0.1 * y.std() < plain_error


def test_the_search_finds_what_brute_force_does():
    y = lfilter([0, 0.1], [1, -0.87], U[:400] + 0.05 * NOISE[:400]) / 4
    data = FitData(np.stack([y[:-1], U[:399] / 8]), y[1:], 1, np.arange(399))
    fit = Polynomial(data.linear_terms, np.array([0.87, 0.2, 0.0]))

    def outputs(a, b, c=0.0):
        driven = b * U[:399] / 8 + c
        return np.array([a * y[:-1] + driven, lfilter([1], [1, -a], driven, zi=[a * y[0]])[0]])

    def excess(a, b):
        """With the best constant, which is so small that its own rounding does not matter."""
        scales = ((fitted - y[1:]) ** 2).sum(1, keepdims=True) ** -0.5
        misses, slope = (
            (scales * change).ravel() for change in (outputs(a, b) - fitted, outputs(a, b, 1) - outputs(a, b))
        )
        return misses @ misses - (misses @ slope) ** 2 / (slope @ slope)

    fitted, values = outputs(0.87, 0.2), {k * 2.0**e for k in range(-15, 16) for e in range(-8, -3)}
    least = min(itertools.starmap(excess, itertools.product(values, values)))
    assert IntegerSearch(data, fit).at(5).excess == pytest.approx(least, rel=0.01)


AWKWARD = {
    "an integrator": np.cumsum(np.roll(U, 1) + 0.01 * NOISE),
    "a sine": np.sin(0.1 * np.arange(6000)),
    "a constant": np.full(6000, 7.0),
    "zeros": np.zeros(6000),
    "a far offset": 1e9 + lfilter([0, 1], [1, -0.5], U),
    "tiny units": 1e-15 * lfilter([0, 1], [1, -0.5], U),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(("bits", "degree"), [(16, 1), pytest.param(3, 2, marks=pytest.mark.slow)])
def test_the_model_of_a_plant_that_does_not_grow_is_stable(name, bits, degree):
    document = deploy(AWKWARD[name], bits=bits, degree=degree, holdout=None)
    assert abs(np.roots([1, *-feedback(document)])).max(initial=0) < 1
    assert max(map(abs, document["quantized"]["integers"])) < 2 ** (bits - 1)
    if bits == 16:
        assert document["rms"]["one_step"] <= 0.01 * AWKWARD[name].std()


def under_feedback(pole, reference):
    """y⁺ = pole · y + 0.1 u + noise of 0.01, with a controller that moves the pole to 0.7."""
    y = lfilter([0, 1], [1, -0.7], 0.1 * reference + 0.01 * NOISE)
    return y, reference - (pole - 0.7) / 0.1 * y


@pytest.mark.parametrize("pole", [0.98, 1, 1.01, 1.05, 1.5, -1.2])
@pytest.mark.parametrize("options", [{}, {"bits": None, "na": [1, 2], "nb": [1, 2]}], ids=["given", "chosen"])
def test_a_plant_under_feedback_keeps_its_pole_and_the_sign_of_its_input(pole, options):
    y, u = under_feedback(pole, np.repeat(U[:300], 20))
    document, fitted = deploy(y, u, **{"na": 1, "nb": 1} | options), np.linalg.lstsq(np.c_[y, u][:4199], y[1:4200])[0]
    assert document["quantized"]["in_units"][:2] == pytest.approx(fitted, abs=0.005)
    assert document["rms"]["one_step"] == pytest.approx(0.01, rel=0.08)
    assert document["model"]["stable"] == (abs(pole) <= 1) != ("cannot run freely" in document["verdict"])
    assert (document["rms"]["free_running"] is None) == (abs(pole) > 1)


def test_a_growing_output_and_your_own_unstable_coefficients_keep_their_predictor():
    growing = deploy(lfilter([0, 1], [1, -1.001], U + 0.1 * NOISE), na=1, nb=1, bits=24, holdout=None)
    assert growing["quantized"]["in_units"][:2] == pytest.approx([1.001, 1], abs=0.01)
    assert growing["rms"]["one_step"] == pytest.approx(0.1, rel=0.05) and not growing["model"]["stable"]
    forced = deploy(lfilter([0, 1], [1, -1.001], U), force_stable=True, holdout=None)
    assert abs(np.roots([1, *-feedback(forced)])).max() < 1 and forced["model"]["stable"]
    assert forced["rms"]["free_running"] < forced["rms"]["output_std"]
    given = deploy(*under_feedback(1.05, U), na=1, nb=1, coefficients=[1.05, 0.1])
    assert given["quantized"]["in_units"][:2] == pytest.approx([1.05, 0.1], rel=1e-3)
    assert "cannot run freely" in given["verdict"]


@pytest.mark.slow
def test_one_more_lag_lets_few_bits_hold_an_integrator():
    y = lfilter([0, 1e-4], [1, -1.99, 0.99], U) + 1e-6 * NOISE
    tight, roomy = (deploy(y, na=na, bits=14) for na in (2, 3))
    assert any("14 bits are too few" in warning for warning in tight["warnings"])
    assert roomy["rms"]["free_running"] < 0.1 * y.std() < tight["rms"]["free_running"]


def test_with_enough_bits_an_integrator_runs_freely_as_well_as_least_squares():
    document = deploy(lfilter([0, 0.01], [1, -1], U) + 0.001 * NOISE, bits=32, holdout=None)
    assert document["rms"]["free_running"] < 0.002


def test_a_long_record_is_fitted_where_every_input_moves(monkeypatch):
    monkeypatch.setattr("qbjax.certification.deployed.MOST_FITTED_ROWS", 1500)
    is_early = np.arange(6000) < 3000
    data = {"u": 3 * U * is_early, "v": U * ~is_early}
    data["y"] = lfilter([0, 1], [1, -0.5], data["u"] + data["v"]) + 0.01 * NOISE
    document = qbjax.certify(data, output="y", input=["u", "v"], deploy=True, bits=16).document
    assert document["rms"]["free_running"] < 0.011 and "1,500 consecutive rows" in " ".join(document["warnings"])


def test_an_outlier_and_a_poor_free_run_are_named():
    y = lfilter([0, 1], [1, -0.5], U)
    warnings = deploy(np.where(np.arange(6000) == 77, 1e4, y), fit_outliers=True)["warnings"]
    assert "the output is 10000 at row 77" in " ".join(warnings) and "worse than a constant" in " ".join(warnings)
    assert deploy(y + 0.1 * NOISE)["warnings"] == []


@pytest.mark.parametrize("offset", [0, 1e8])
def test_an_offset_that_takes_the_bits_from_the_noise_is_named(offset):
    document = deploy(offset + lfilter([0, 1], [1, -0.5], U + 1e-6 * NOISE), bits=32)
    is_named = any("offset takes so many" in warning for warning in document["warnings"])
    assert is_named == (document["rms"]["one_step"] > 2e-6) == bool(offset)


def test_stability_is_exact_on_the_circle():
    assert not any(is_stable(np.array(weights)) for weights in ([2.0, -1], [1.75, -0.75], [0.5, -1], [-1.0]))
    assert is_stable(np.array([2 - 2.0**-29, -((1 - 2.0**-30) ** 2) - 2.0**-52]))
    for weights in np.random.default_rng(0).uniform(-1, 1, (200, 3)):
        assert is_stable(weights) == (abs(np.roots([1, *-weights])).max() < 1)


@pytest.mark.slow
def test_every_choice_comes_before_the_held_out_part():
    y = lfilter([0, 0.5], [1, -0.7], U - 0.1 * U**2) + 0.05 * NOISE
    options = {"bits": None, "na": [1, 3], "degree": 2, "holdout": 0.5}
    clean, spoilt = (deploy(output, **options) for output in (y, np.where(np.arange(6000) < 3002, y, 1000 * NOISE)))
    assert all(clean[key] == spoilt[key] for key in ("signals", "model", "quantized", "loss"))
    assert clean["total_bits"] == 0 and clean["model"]["na"] == 1 and clean["quantized"]["format"]["bits"] <= 8
    assert any("saturates" in warning for warning in spoilt["warnings"])


def test_your_own_coefficients_keep_their_predictions():
    y, u = 40 + lfilter([0, 0.5], [1, -0.7], U + 0.1 * NOISE), 300 + 10 * U
    weights = [0.65, 0.05, 40 * 0.35 - 15]
    document = deploy(y, u, na=1, nb=1, intercept=True, coefficients=weights, holdout=None, bits=24)
    errors = y[1:] - np.c_[y[:-1], u[:-1], np.ones(5999)] @ weights
    assert document["fit"]["method"] == "given"
    assert document["rms"]["one_step"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": 2}, "has one mode"),
        ({"range": 2}, "scales each coefficient itself"),
        ({"quantizer": "float16", "bits": None}, "scales each coefficient itself"),
        ({"bits": 1}, "at least 2 bits"),
        ({"delay": 2000}, "1,024 at most"),
        ({"degree": 4}, "degree is 4"),
        ({"degree": 3, "na": 20, "nb": 20}, "2,000 products at most"),
        ({"degree": 2, "deploy": False}, "give --deploy too"),
        ({"y": 1e13 + U}, "subtract its offset"),
        ({"y": 1e30 * U}, "too large to deploy"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(qbjax.InputError, match=message):
        deploy(**{"y": NOISE} | options)
