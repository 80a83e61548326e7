"""Lower bounds, bounds that take a mixing time, and bounds that read spaced points or blocks, in a study."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax.bounds import Bound
from qbjax.mixing import chain_mixing_time
from qbjax.study.trial.verdict import OUTCOME_NAMES, judge
from qbjax.systems import MarkovChain
from tests.support import FALSE_ALARM


class Zero:
    """A class of one model, which predicts 0. On outputs of 0 and 1, its loss is the output."""

    total_bits = 0

    def members(self):
        return jnp.zeros(1)

    def predict(self, model, x):
        return model


def on_a_chain(transition, bounds, **keys):
    system = MarkovChain(transition, [0, 1], lagged=False)
    table = {"system": system, "model": Zero(), "loss": {"kind": "truncated", "tolerance": 1}, "event": "uniform"}
    return table | {"bounds": bounds} | keys


COIN, STICKY = [[0.7, 0.3], [0.7, 0.3]], [[0.9, 0.1], [0.1, 0.9]]


def mean_less(losses, terms, width):
    return losses.mean() - width


def lower(width):
    return {"kind": Bound(mean_less, side="lower"), "width": width}


def test_a_lower_bound_is_judged_from_below():
    bounds = np.array([0.4, 0.49, 0.51, 0.6, 0, -np.inf, np.inf, np.nan], np.float32)
    risks = np.array([0.5, 0.5, 0.5, 0.5, 0, 0.5, 0.5, 0.5], np.float32)
    judged = judge(np.float32(0.7), bounds, risks, np.float32(0.01), 1, sign=-1)
    expected = ["covered", "undecided", "undecided", "violated", "covered", "covered", "failed", "failed"]
    assert [OUTCOME_NAMES[outcome] for outcome in judged.outcome] == expected


@pytest.mark.slow
def test_a_lower_bound_fails_as_often_as_the_binomial_says():
    result = qbjax.run(on_a_chain(COIN, [lower(0.125), lower(0.325), lower(np.inf)], n=20, trials=4000))
    narrow, wide, vacuous = result.rows()
    assert [row["verdict"] for row in result.rows()] == ["violated", "holds", "holds"] and narrow["side"] == "lower"
    assert stats.binomtest(narrow["violations"], 4000, stats.binom.sf(8, 20, 0.3)).pvalue > FALSE_ALARM
    # 9 heads is the 95% quantile, give or take one, and lies 0.15 above the risk.
    assert any(wide["tightness"] == pytest.approx(excess / 0.325, rel=1e-4) for excess in (0.15, 0.2))
    assert vacuous["failed"] == 0 and "is a lower bound" in " ".join(result.notes())


@pytest.mark.slow
def test_tail_measures_a_lower_bounds_rate():
    (row,) = qbjax.tail(on_a_chain(COIN, [lower(0.525)], n=20), progress=False).rows()
    assert row["log10_low"] < np.log10(stats.binom.sf(16, 20, 0.3)) < row["log10_high"] < -4


@pytest.mark.parametrize("transition", [STICKY, COIN, [[0.5, 0.5, 0], [0, 0.9, 0.1], [0.02, 0, 0.98]]])
def test_the_mixing_time_is_the_first_at_which_every_start_is_within_a_quarter(transition):
    law = np.linalg.matrix_power(transition, 10**4)[0]
    distances = [abs(np.linalg.matrix_power(transition, steps) - law).sum(1).max() / 2 for steps in range(1, 100)]
    assert chain_mixing_time(transition) == 1 + np.argmax(np.array(distances) <= 0.25)


class Stated(qbjax.systems.AR1):
    mixing_time = 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "steps"),
    [(MarkovChain(STICKY, [0, 1], lagged=False), 4), (MarkovChain(STICKY, [0, 1]), 5), (Stated(0.5), 7)],
)
def test_a_bound_is_told_the_mixing_time(system, steps):
    """½ · 0.8ᵗ first falls to ¼ at t = 4, and a pair of two states takes one step more."""
    told = Bound(lambda losses, terms: terms.mixing_time, needs=["mixing_time"])
    assert qbjax.run({"n": 50, "trials": 2, "system": system, "bounds": [told]}).rows()[0]["mean_upper"] == steps


def test_a_system_without_a_mixing_time_is_refused():
    with pytest.raises(qbjax.InputError, match="a Gaussian autoregression has none"):
        qbjax.run({"n": 50, "bounds": [Bound(partial(mean_less, width=0), needs=["mixing_time"])]})


def weighted(losses, terms):
    """A sum that changes if an entry is missing, added or moved."""
    return losses.array() @ jnp.sqrt(jnp.arange(1, len(losses.array()) + 1))


@pytest.mark.slow
def test_the_array_holds_the_spaced_points_or_the_means_of_the_blocks_at_each_spacing():
    bounds = [{"kind": Bound(weighted, points), "name": points} for points in ("spaced", "blocks", "held-out")]
    study = {
        "n": 205,
        "trials": 3,
        "bounds": bounds,
        "mixing": "ignore",
        "training": 0.2,
        "sweep": {"spacing": [10, 7]},
    }
    result = qbjax.run(study)
    for condition, spacing in enumerate((10, 7)):
        trial = qbjax.replay(study, 2, condition=condition, plain=True)
        x, y = trial.record.to_numpy().T
        losses, held_out = (
            (y.clip(-3, 3) - (weight.item() * x).clip(-3, 3)) ** 2
            for weight in (trial.quantized, trial.covered["held-out"])
        )
        arrays = {
            "spaced": losses[::spacing][: 205 // spacing],
            "blocks": losses[: 205 // (2 * spacing) * 2 * spacing].reshape(-1, spacing).mean(1),
            "held-out": held_out[41 + spacing - 1 :: spacing],
        }
        for name, array in arrays.items():
            expected = array @ np.sqrt(np.arange(1, len(array) + 1))
            assert result.trials(condition)[f"{name}.upper"].iloc[2] == pytest.approx(expected, rel=1e-4)
            assert trial.bounds.set_index("bound").upper[name] == pytest.approx(expected)
