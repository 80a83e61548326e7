import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest

import qbjax
from qbjax.certification.wording import rounded_up
from qbjax.losses import Exceedance
from tests.support import FALSE_ALARM

U, NOISE = np.random.default_rng(0).standard_normal((2, 6000))
Y = lfilter([0, 0.5, 0.2], [1, -1.2, 0.5], U) + lfilter([0.05], [1, -1.2, 0.5], NOISE)
X = np.c_[Y[1:-1], Y[:-2], U[1:-1], U[:-2]]
GIVEN = {"bits": 8, "range": 2, "tolerance": 0.15}


def certify(y=Y, u=U, **options):
    return qbjax.certify({"y": y, "u": u}, **{"output": "y", "input": "u"} | options).document


def test_the_whole_pass_equals_plain_numpy():
    document, fitted = certify(**GIVEN), np.linalg.lstsq(X, Y[2:])[0]
    assert document["fit"]["coefficients"] == pytest.approx(fitted, rel=1e-10)
    assert document["fit"]["mse"] == pytest.approx(((Y[2:] - X @ fitted) ** 2).mean())
    assert document["quantized"]["integers"] == np.round(64 * fitted).tolist()
    share = (abs(Y[2:] - X @ np.round(64 * fitted) / 64) > 0.15).mean()
    rates = 0.5 ** np.arange(1, 8)
    upper = ((1 - (1 - rates) ** share * (0.05 / 8 / 2**32) ** (1 / 5998)) / rates).min()
    (entry,) = document["bounds"]
    assert (entry["bound"], entry["empirical"], entry["upper"]) == ("martingale", share, pytest.approx(upper))
    assert document["baselines"]["last_output"] == (abs(np.diff(Y)[1:]) > 0.15).mean()
    assert document["warnings"] == [] and not document["vacuous"] and "exceeds 0.15" in document["verdict"]


def test_an_ill_conditioned_record_keeps_its_digits():
    u = np.cumsum(U)
    y = lfilter([0, 1e-7, 3e-7], [1, -1.9958, 0.9958], u)
    assert certify(y, u, bits=32)["fit"]["coefficients"] == pytest.approx([1.9958, -0.9958, 1e-7, 3e-7], rel=1e-6)


def test_delay_intercept_and_several_inputs():
    y = 3 + 2 * np.roll(U, 4) - np.roll(NOISE, 5)
    document = qbjax.certify(np.c_[y, U, NOISE], output=0, input=[1, 2], na=0, nb=2, delay=4, intercept=True).document
    assert document["fit"]["coefficients"] == pytest.approx([2, 0, 0, -1, 3], abs=1e-9)


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        (GIVEN, 32),
        ({"bits": 8, "tolerance": 0.1}, 32 + 6 + 7),
        ({"bits": 8, "tolerance": 0.1, "intercept": True}, 40 + 6 + 7 + 7),
        ({"bits": 8, "tolerance": 0.1, "shared_range": True}, 32 + 6),
        ({"bits": 8, "range": 2}, 32 + np.log2(72)),
        (GIVEN | {"bits": [2, 8], "na": [1, 2]}, 32 + 2),
        (GIVEN | {"coefficients": [1.2, -0.5, 0.5, 0.2]}, 32),
        (GIVEN | {"coefficients": [1.2, -0.5, 0.5, 0.2], "independent": True}, 0),
        (GIVEN | {"coefficients": [1.2, -0.5, 0.5, 0.2], "holdout": 0.5}, 32),
        ({"holdout": 0.5}, 0),
        ({"quantizer": "float16", "clip": 1}, 64),
    ],
)
def test_every_choice_is_charged(options, bits):
    assert certify(**options)["total_bits"] == pytest.approx(bits)


def test_a_held_out_part_is_unseen_and_pays_for_its_gap():
    spoilt = np.where(np.arange(6000) < 3001, Y, 100 * NOISE)
    options = {"holdout": 0.5, "spacing": 10, "beta": 1e-4}
    clean, other = certify(**options), certify(spoilt, **options)
    assert (clean["quantized"], clean["loss"]) == (other["quantized"], other["loss"])
    fast = clean["bounds"][2]
    scale = np.log(1 / (0.05 - 298 * 1e-4)) / 298
    assert fast["upper"] == pytest.approx(fast["empirical"] + (2 * scale * fast["empirical"]) ** 0.5 + 4 * scale)


def test_stationary_bounds_need_an_admissible_statement():
    assert [entry["bound"] for entry in certify(spacing=30, beta=1e-6)["bounds"]] == [
        "martingale",
        "slow",
        "fast",
        "kl",
        "betting",
    ]
    for options, message in (
        ({"spacing": 30, "beta": 0.01}, "inadmissible"),
        ({"spacing": 30}, "both"),
        ({"bound": "kl"}, "state the mixing"),
    ):
        with pytest.raises(qbjax.InputError, match=message):
            certify(**options)


def test_a_loose_bound_is_vacuous_and_does_not_choose_a_useless_model():
    document = certify(clip=100, bits="1,2,8")
    assert document["vacuous"] and "is weak" in document["verdict"] and document["quantized"]["format"]["bits"] == 8


def test_a_switched_fit_finds_the_modes_and_is_not_called_a_prediction():
    y = np.where(np.random.default_rng(1).random(6000) < 0.5, 2, -1) * np.roll(U, 1) + 0.01 * NOISE
    document = certify(y, na=0, nb=1, modes=2, bits=8)
    assert sorted(np.ravel(document["fit"]["coefficients"])) == pytest.approx([-1, 2], abs=2e-3)
    assert "error" not in document["verdict"] and "constants" in document["baselines"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y + np.linspace(0, 5, 6000)}, "mean drifts"),
        ({"y": Y * np.linspace(0.2, 2, 6000)}, "variance drifts"),
        ({"y": np.tile(Y[:1500], 4) + 0.01 * NOISE}, "repeats every 1,500"),
        ({"u": np.ones(6000)}, "does not excite"),
        ({"u": np.sin(0.3 * np.arange(6000))}, "does not excite"),
        ({"spacing": 2, "beta": 0}, "share a measured value"),
        ({"range": 1}, "saturated"),
        ({"coefficients": [1.5, -0.4, 0, 0], "bits": 8}, "unstable in simulation"),
        ({"y": lfilter([1], [1, -0.95], NOISE), "spacing": 5, "beta": 1e-6}, "contradicts the stated β"),
    ],
)
def test_warnings(options, message):
    assert any(message in warning for warning in certify(**options)["warnings"])


def test_text_never_rounds_a_bound_down():
    assert [rounded_up(value) for value in (0.012301, 0.5, 9.996)] == [0.0124, 0.5, 10]


@pytest.mark.long
def test_the_procedure_covers_and_would_be_convicted_without_its_bits():
    """On 70 rows the fit flatters itself. The path risk is exact, from the Gaussian noise."""
    choices = {"na": [2, 20], "nb": [2, 20], "bits": [3, 6]}
    above_certified = above_unpaid = 0
    for seed in range(200):
        u, noise = np.random.default_rng(seed).standard_normal((2, 70))
        y = lfilter([0, 0.5], [1, -0.7], u) + 0.1 * lfilter([1], [1, -0.7], noise)
        found = qbjax.certify({"y": y, "u": u}, output="y", input="u", **choices).document
        weights, na, n = found["quantized"]["coefficients"], found["model"]["na"], found["pairs"]["judged"]
        predicted = lfilter([0, *weights[:na]], 1, y) + lfilter([0, *weights[na:]], 1, u)
        risk = Exceedance(found["loss"]["tolerance"]).gaussian_mean(y - 0.1 * noise, 0.1, predicted)[-n:].mean()
        unpaid = qbjax.evaluate_bound("martingale", n=n, bits=0, loss_max=1, empirical=found["bounds"][0]["empirical"])
        above_certified += int(risk > found["upper"])
        above_unpaid += int(risk > unpaid.upper)
    assert binomtest(above_certified, 200, 0.05, "greater").pvalue > FALSE_ALARM
    assert binomtest(above_unpaid, 200, 0.05, "greater").pvalue < FALSE_ALARM
