"""gap, kurtosis, drift and the horizon, against test vectors and a root finder."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import brentq

from qbjax.bounds import BOUNDS, ArrayLosses, WorstCaseLosses, betting, drift, gap, kurtosis, martingale
from qbjax.mixing import best_spacing, chain_correlation, first_admissible_spacing
from qbjax.mixing.spacing import best_lag

LOSSES = np.tile([0, 1, 4, 0.25], 2500)


def terms_for(n=10_000, bits=8, **known):
    return BOUNDS["martingale"].terms(n=n, bits=bits, loss_max=36, delta=0.05)._replace(**known)


def gap_by_bracketing(losses, rho, budget):
    def root(rate):
        def excess(u):
            return (np.log1p(-rate * losses) - np.log1p(-rate * (rho * losses + (1 - rho) * u))).mean() - budget

        top = 36 * (1 - 1e-13)
        return brentq(excess, 0, top, xtol=1e-13) if rate * losses.max() < 1 and excess(top) > 0 else 36

    return min(root(2.0**-j / 36) for j in range(8))


def test_the_test_vectors():
    assert gap(ArrayLosses(LOSSES), terms_for(spacing=3, correlation=0.5)) == pytest.approx(1.58990972, abs=1e-8)
    assert gap(ArrayLosses(LOSSES), terms_for()) == pytest.approx(1.38710648, abs=1e-8)
    assert martingale(ArrayLosses(LOSSES), terms_for(horizon=5)) == pytest.approx(1.53383503, abs=1e-8)


samples = st.lists(st.floats(0, 35.9) | st.sampled_from([0.0, 36.0]), min_size=1, max_size=8).map(np.array)
correlations = st.sampled_from(np.float32([0, 1e-6, 0.3, 0.9, 0.999, 0.99999]).tolist())  # as a study gives them
compiled_gap = jax.jit(lambda losses, terms: gap(ArrayLosses(losses), terms))


@given(samples, correlations, st.sampled_from([3, 100, 10**4, 10**8]), st.sampled_from([0, 32]))
@example(np.array([5.0]), float(np.float32(0.999)), 10**4, 0)  # equal losses, where the start is the root itself
@example(np.array([35.9, 0, 0, 0]), float(np.float32(0.99999)), 10**8, 0)  # rounding hides the best γ
def test_gap_equals_a_root_finder_in_both_precisions(values, rho, n, bits):
    losses, terms = np.resize(values, 8), terms_for(n, bits, correlation=rho)
    expected = gap_by_bracketing(losses, rho, (bits * np.log(2) + np.log(160)) / n)
    found = gap(ArrayLosses(losses), terms)
    assert expected - 1e-9 <= found <= expected + 36 * 2.0**-20
    assert float(compiled_gap(losses, terms)) == pytest.approx(expected, rel=2e-5, abs=1e-5 * 36 * (losses.max() > 1))
    assert found <= gap(WorstCaseLosses(min(36, losses.mean()), 36), terms) + 36 * 2.0**-20


def test_kurtosis_and_where_it_gives_up():
    log_term = 8 * np.log(2) + np.log(20)
    expected = 1.3125 / (1 - np.sqrt(12 * log_term / 10_000))
    assert kurtosis(ArrayLosses(LOSSES), terms_for(kappa=6, loss_max=np.inf)) == pytest.approx(expected, rel=1e-12)
    assert kurtosis(ArrayLosses(0 * LOSSES), terms_for(int(12 * log_term), kappa=6)) == np.inf


def test_drift_pays_for_its_grid():
    rates, log_term = 0.5 ** np.arange(8) / 36, 8 * np.log(2) + np.log(8 / 0.05)
    expected = min((1 - np.exp(np.log(1 - rate * LOSSES).mean() - log_term / 10_000)) / rate for rate in rates)
    assert drift(ArrayLosses(LOSSES), terms_for()) == pytest.approx(expected, rel=1e-10)
    assert betting(ArrayLosses(LOSSES), terms_for()) < expected


@pytest.mark.parametrize("name", ["holdout", "refit"])
def test_a_held_out_bound_pays_for_every_point_and_for_no_bit(name):
    terms = BOUNDS[name].terms(n=1005, bits=64, loss_max=1, delta=0.05, spacing=10, beta=1e-4)
    assert (terms.size, terms.complexity, terms.delta) == (100, 0, pytest.approx(0.04))
    assert range(1005)[BOUNDS[name].selection(1005, 10)] == range(9, 1000, 10)
    assert first_admissible_spacing(BOUNDS[name], lambda lag: 0.5**lag, n=7, delta=0.05) == 5
    with pytest.raises(ValueError, match="far enough from the training part"):
        best_spacing(BOUNDS[name], lambda lag: 0.5**lag, n=4, bits=0, delta=0.05)


def test_the_maximal_correlation_of_a_chain_by_alternating_conditional_means():
    transition = np.array([[0.1, 0.8, 0.1, 0], [0.2, 0.1, 0.7, 0], [0.6, 0.1, 0.3, 0], [0.3, 0.3, 0.3, 0.1]])
    law = np.linalg.matrix_power(transition, 1000)[0, :3]
    for lag in (1, 3):
        joint, score = law[:, None] * np.linalg.matrix_power(transition, lag)[:3, :3], np.array([1.0, -2, 0.5])
        for _ in range(5000):
            score = (score - law @ score) / np.sqrt(law @ (score - law @ score) ** 2)
            before = joint @ score / law
            score = before @ joint / law
        assert chain_correlation(transition, lag) == pytest.approx(np.sqrt(law @ before**2), rel=1e-9)
    assert chain_correlation(transition, 0) == 1


@pytest.mark.parametrize("rate", [0, 0.5, 0.8, 0.999])
def test_the_best_lag_by_brute_force(rate):
    lags = np.arange(1, 5000)
    assert best_lag(lambda lag: rate ** (lag - 1), 10**6) == lags[((1 - rate ** (lags - 1.0)) / lags).argmax()]


def test_gap_needs_its_ln_8():
    """A chain rests at a loss of 0.504, and seldom makes an excursion: through 1 and 0, or through 1 three times.

    With no excursion it fails at γ = 1, and with one short one at γ = 2⁻⁶. Together those are likelier than δ.
    """
    n, leaves, is_long, confidence = 10_000, 4e-8, 0.04, 1.66e-5
    rest, losses = [1 - leaves, leaves, 0, 0, 0], np.array([0.504, 1, 0, 1, 1])
    transition = np.array([rest, [0, 0, 1 - is_long, is_long, 0], rest, [0, 0, 0, 0, 1], rest])
    law = np.linalg.matrix_power(transition, 8)[0]
    terms = terms_for(n, bits=0, loss_max=1.0, spacing=2, correlation=chain_correlation(transition, 2))
    records = np.full(n, losses[0]), np.r_[1, 0, np.full(n - 2, losses[0])]
    chances = law[0] * (1 - leaves) ** (n - 3) * np.array([(1 - leaves) ** 2, (n - 2) * leaves * (1 - is_long)])

    def rate(confidence):
        return chances @ [
            gap(ArrayLosses(record), terms._replace(confidence=confidence)) < law @ losses for record in records
        ]

    assert rate(confidence) < np.exp(-confidence) < rate(confidence - np.log(8))
