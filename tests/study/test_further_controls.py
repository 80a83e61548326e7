"""The further bounds on systems so small that their violation probability is a finite sum, done here in SciPy."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import rel_entr

import qbjax
from tests.support import ROOT

CONTROLS = ROOT / "experiments/studies/controls/further"
GRID = 0.5 ** np.arange(8)[:, None]


def kl_fails(points, risk, delta):
    """For independent losses of 0 or M, on which holdout is Chernoff's bound."""
    shares = np.arange(points + 1) / points
    divergence = rel_entr(shares, risk) + rel_entr(1 - shares, 1 - risk)
    is_violated = (shares < risk) & (points * divergence > -np.log(delta))
    return stats.binom.pmf(np.arange(points + 1), points, risk)[is_violated].sum()


def wealth_exceeds(n, risk, log_term, rho=0.0):
    """For each count of losses of M among n: whether some bettor of the grid ends above e^log_term."""
    highs = np.arange(n + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        on_low, on_high = (np.log((1 - GRID * v) / (1 - GRID * (rho * v + (1 - rho) * risk))) for v in (0, 1))
        return (np.where(highs > 0, highs * on_high, 0) + (n - highs) * on_low > log_term).any(0)


def of_gap(n=2000, flip=0.01):
    masses = np.zeros((2, n + 1))  # by state and count
    masses[:, 0] = 0.5
    for _ in range(n):
        masses = (1 - flip) * masses + flip * masses[::-1]
        masses[1] = np.roll(masses[1], 1)
    fails = wealth_exceeds(n, 0.5, np.log(2 * 8 / 0.5), rho=1 - 2 * flip)
    return masses.sum(0)[fails | fails[::-1]].sum()


def of_drift():
    masses = np.convolve(*(stats.binom.pmf(np.arange(21), 20, heads) for heads in (0.05, 0.45)))
    return masses[wealth_exceeds(40, 0.25, np.log(8 / 0.5))].sum()


EXACT = {
    "holdout": lambda: kl_fails(200, 0.0155, 0.05),
    # By the first y. From -0.9 the envelope is far above the risk. A record with no large y has probability 3e-5.
    "refit": lambda: 0.88 * kl_fails(200, 0.12, 0.05) + 0.05 * kl_fails(200, 0.95, 0.05),
    "gap": of_gap,
    "kurtosis": lambda: stats.chi2.cdf(1000 * (1 - np.sqrt(2 * 3 * np.log(2) / 1000)), 1000),
    "drift": of_drift,
    "horizon": lambda: (1 - 0.0251) ** 200,
}


def test_the_published_probabilities_are_the_exact_ones():
    published = tomllib.loads((CONTROLS.parents[1] / "further_rates.toml").read_text(encoding="utf-8"))
    assert published == pytest.approx({name: exact() for name, exact in EXACT.items()}, rel=1e-4)
    assert published["horizon"] == 0.0061946 and {path.stem for path in CONTROLS.iterdir()} == set(EXACT)


def run(name, **changes):
    return qbjax.run(replace(qbjax.load_study(CONTROLS / f"{name}.toml"), **changes))


def assert_follows_its_exact_law(name, result):
    """Of the first bound. It raises a false alarm once in 10⁵."""
    row = result.rows()[0]
    assert row["failed"] == row["undecided"] == 0 and row["verdict"] != "violated"
    assert stats.binomtest(row["violations"], row["trials"], EXACT[name]()).pvalue > 1e-5, row
    assert result.audit().agrees.all()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("drift", marks=pytest.mark.slow),
        *(
            pytest.param(name, marks=[pytest.mark.slow, pytest.mark.optimised])
            for name in ("gap", "kurtosis", "horizon")
        ),
        pytest.param("holdout", marks=pytest.mark.long),
    ],
)
def test_each_follows_its_exact_law(name):
    assert_follows_its_exact_law(name, run(name))


@pytest.mark.slow
def test_refit_follows_its_exact_law_and_is_convicted_without_its_envelope():
    result = run("refit", bounds=["refit", "holdout"])
    assert_follows_its_exact_law("refit", result)
    trials = result.trials()
    assert (trials["refit.risk"] > trials["holdout.upper"]).mean() > 0.5


@pytest.mark.slow
@pytest.mark.optimised
def test_holdout_follows_its_exact_law_and_is_convicted_on_the_training_part():
    def on_training(losses, terms, trial):
        return qbjax.bounds.holdout(qbjax.bounds.ArrayLosses(trial.losses()[:200]), terms)

    result = run("holdout", bounds=["holdout", qbjax.bounds.Bound(on_training, "held-out")], trials=2000)
    assert_follows_its_exact_law("holdout", result)
    # It fails whenever one of the 64 coins shows no 1 there.
    assert stats.binomtest(result.rows()[1]["violations"], 2000, 1 - (1 - 0.9845**200) ** 64).pvalue > 1e-6
