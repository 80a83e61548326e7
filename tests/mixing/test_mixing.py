import decimal
import json
import math
from itertools import accumulate

import numpy as np
import pytest
from scipy import signal

import qbjax
from qbjax import InputError
from qbjax.bounds import BOUNDS
from qbjax.mixing import Geometric, ar1_beta, best_spacing, chain_beta, first_admissible_spacing, histogram_beta
from qbjax.systems import AR1, ARX, MarkovChain, NonlinearAR, SwitchedARX
from tests.support import ROOT, trajectories

RELEASED = json.loads((ROOT / "tests/fixtures/released/beta.json").read_text())
LAGS = (1, 2, 5, 10, 17)
EXACT_AR1 = (0.184608, 0.0828325, 0.00995582, 3.10850e-4, 2.42851e-6)


def test_ar1_upper_end():
    upper = [0.227766, 0.0931716, 0.0101301, 3.11025e-4, 2.42852e-6]
    assert [ar1_beta(-0.5, lag) for lag in LAGS] == pytest.approx(upper, rel=5e-6)
    assert [AR1().beta(lag + 1) for lag in LAGS] == pytest.approx(upper, rel=5e-6)
    assert AR1(theta=0).beta(1) == 1


def test_chains_are_exact_far_below_rounding_error():
    for lag in (1, 7, 200):
        assert chain_beta([[0.5, 0.5], [1, 0]], lag) == pytest.approx(4 / 9 * 2.0**-lag, rel=1e-9, abs=0)
    sticky = [[0.99, 0.01], [0.01, 0.99]]
    assert MarkovChain(sticky, [0, 1], lagged=False).beta(250) == pytest.approx(0.98**250 / 2)
    assert MarkovChain(sticky, [0, 1]).beta(251) == pytest.approx(0.98**250 / 2)
    with pytest.raises(InputError, match="never mixes"):
        chain_beta([[0, 1], [1, 0]], 1)


def test_coupling_bound_of_one_mode_is_above_the_truth_and_near_it():
    ratios = np.array([ARX([0.5]).beta(lag + 1) for lag in LAGS]) / EXACT_AR1
    assert ((ratios > 1) & (ratios < 1.8)).all()


def test_coupling_bound_of_the_papers_system():
    beta = SwitchedARX().beta
    ratios = np.array([beta(lag + 1) for lag in (10, 20, 40, 60)]) / [0.147, 0.0238, 7.5e-4, 2.4e-5]
    assert ((ratios > 0.98) & (ratios < 1.4)).all()
    assert (np.diff([beta(lag) for lag in range(1, 300)]) <= 0).all()
    assert 59 <= first_admissible_spacing(BOUNDS["fast"], beta, n=80_000, delta=0.05) <= 62


@pytest.mark.parametrize("case", RELEASED, ids=lambda case: str(case["system"])[:30])
def test_simulated_coupling_gives_the_released_numbers(case):
    """Stored spacings rest on them. The release found them in plain NumPy, with whole Gramians."""
    beta = SwitchedARX(**case["system"]).beta
    assert [beta(lag) for lag in case["lags"]] == pytest.approx(case["beta"], rel=1e-6, abs=0)


@pytest.mark.long
def test_table_2s_spacing_is_inadmissible_by_measurement():
    """Pair 21 holds y₁₉, so β(21) is at least twice the covariance of any event of y₀ with any of y₁₉."""
    study = {"n": 2_000_000, "system": "switched-arx"}
    sizes = (qbjax.simulate(study, trial).y.abs().to_numpy() for trial in range(100))
    limits = [2 * (((y[:-19] >= 2) & (y[19:] >= 1.5)).mean() - (y >= 2).mean() * (y >= 1.5).mean()) for y in sizes]
    lower, error = np.mean(limits), np.std(limits, ddof=1) / 10
    assert abs(lower - 2 * 2.77e-4) < 5 * np.hypot(error, 1.2e-5)
    assert 3808 * (lower - 3 * error) > 0.05


def test_table_1s_first_row_is_inadmissible():
    assert BOUNDS["fast"].mixing_cost(199_999, 17, AR1().beta(17)) == pytest.approx(0.0571, abs=1e-4)
    assert first_admissible_spacing(BOUNDS["fast"], AR1().beta, n=199_999, delta=0.05) == 18


@pytest.mark.parametrize("rate", [0, 0.5, 0.97, 0.9999])
def test_spacings_equal_brute_force(rate):
    beta, n = Geometric(1, rate), 3000
    left = {a: 0.05 - (n // a - 1) * beta(a) for a in range(1, n + 1)}
    costs = {a: (3 * np.log(2) - np.log(delta)) / (n // a) for a, delta in left.items() if delta > 0}
    assert first_admissible_spacing(BOUNDS["kl"], beta, n=n, delta=0.05) == min(costs)
    assert costs[best_spacing(BOUNDS["kl"], beta, n=n, bits=3, delta=0.05)] == pytest.approx(min(costs.values()))


def test_histogram_finds_a_chains_beta_and_its_own_floor():
    y = trajectories(MarkovChain([[0.5, 0.5], [1, 0]], [0, 1]), 1, 200_000)[1][0]
    assert histogram_beta(y, 2).beta == pytest.approx(1 / 9, abs=0.008)
    white = histogram_beta(np.random.default_rng(0).standard_normal(100_000), 3, bins=6, window=2)
    assert white.beta == pytest.approx(white.noise_floor, rel=0.15)


@pytest.mark.parametrize("gain", [0.8, 2.0])
def test_nonlinear_beta_is_above_what_a_record_shows(gain):
    y = trajectories(NonlinearAR(gain), 1, 200_000)[1][0]
    for lag in (1, 3):
        assert histogram_beta(y, lag).beta < NonlinearAR(gain).beta(lag + 1) < 1


@pytest.mark.parametrize(("cutoff", "lag"), [(0.1, 30), (0.1, 300), (0.05, 100)])
def test_beta_of_a_sharp_filter_equals_the_formula_in_exact_arithmetic(cutoff, lag):
    coefficients = -signal.butter(8, cutoff)[1][1:]
    with decimal.localcontext(prec=80):
        matrix = np.vectorize(decimal.Decimal)(np.vstack([coefficients, np.eye(7, 8)]))
        responses = np.array(list(accumulate(range(4000), lambda s, _: matrix @ s, initial=matrix[1] * 1)))
        # With Σ_k = N Nᵀ from the first k responses, the rest give the memory: tr(Σ_k⁻¹ R Rᵀ), by Gram-Schmidt.
        rows = list(responses.T)
        for i in range(8):
            rows[i] = rows[i] / (rows[i][:lag] @ rows[i][:lag]).sqrt()
            rows[i + 1 :] = [row - (row[:lag] @ rows[i][:lag]) * rows[i] for row in rows[i + 1 :]]
        memory = float(sum(row[lag:] @ row[lag:] for row in rows))
    assert qbjax.systems.ARX(coefficients).beta(lag + 1) == pytest.approx(math.erf(memory**0.5 / 2), rel=1e-4)
