"""Records of independent episodes: their law, their exact control, and what is refused."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax import InputError
from tests.support import FALSE_ALARM, Tanh, assert_engine_equals_plain, assert_mean, cli

EXCEEDANCE = {"kind": "exceedance", "tolerance": 0.5}


class Zero:
    """The class of one model, for which K = 0."""

    def members(self):
        return jnp.zeros((1, 1))

    def predict(self, params, x):
        return params[0]


class HeldCoin:
    """`initial` tosses a coin, which is then held. One long run of it never mixes."""

    burn_in = 0

    def initial(self, key):
        return jax.random.bernoulli(key, 0.02).astype(float)

    def noise(self, key, steps):
        return jnp.zeros(steps)

    def step(self, state, noise):
        return state, (state[None], state)

    def risk(self, predict, loss):
        return sum(chance * loss(y, predict(jnp.full(1, y))) for y, chance in ((0.0, 0.98), (1.0, 0.02)))


@dataclass
class Walk(Tanh):
    """A random walk from zero. Its state is its last y, so one long run would store each number once."""

    def step(self, state, noise):
        y = state + noise
        return y, (state[None], y)


def walk(rng, n):
    y = rng.standard_normal(n).cumsum()
    return np.append(0, y[:-1])[:, None], y


def mean_and_size(losses, terms):
    return losses.mean() + terms.size


@pytest.mark.slow
def test_kl_fails_on_held_coins_only_if_no_episode_shows_one():
    trials = 20_000
    study = {"n": 1500, "episode": 10, "trials": trials, "system": HeldCoin(), "model": Zero(), "loss": EXCEEDANCE}
    result = qbjax.run(study | {"bounds": ["kl", "iid", "martingale"]})
    rows = result.rows()
    assert {(row["target"], row["mixing"], row["burn_in"], row["undecided"]) for row in rows} == {
        ("episode", "none", 0, 0)
    }
    assert stats.binomtest(rows[0]["violations"], trials, 0.98**150).pvalue > FALSE_ALARM
    table = result.trials()
    assert ((table["kl.outcome"] == "violated") == (table["kl.empirical"] == 0)).all()
    assert (table["iid.upper"] - table["iid.empirical"]).to_numpy() == pytest.approx((np.log(20) / 150) ** 0.5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("system", [Walk(), walk], ids=["class", "function"])
def test_a_random_walk_has_the_risk_of_its_first_steps(system):
    episode, n = 7, 700
    study = {"n": n, "episode": episode, "trials": 100, "system": system, "model": Zero(), "reference_points": 12_000}
    study |= {"loss": {"kind": "exceedance", "tolerance": 2}, "bounds": ["kl", mean_and_size], "mixing": "measured"}
    result = qbjax.run(study)
    kl, sized = result.rows()
    exact = (2 * stats.norm.sf(2 / np.sqrt(np.arange(1, episode + 1)))).mean()
    assert kl["verdict"] == "holds" and abs(kl["mean_risk"] - exact) < 5 * kl["risk_error"] < 0.05
    assert_mean(result.trials()["kl.empirical"], exact)
    assert sized["mean_upper"] - sized["mean_empirical"] == pytest.approx(n / episode)
    assert any("[mixing] table is not used" in note for note in result.notes())

    record = qbjax.simulate(study, 3)
    x, y = (record[name].to_numpy().reshape(-1, episode) for name in ("x0", "y"))
    assert not x[:, 0].any() and (x[:, 1:] == y[:, :-1]).all() and len(np.unique(y[:, 0])) == len(y)
    assert (abs(y) > 2).mean() == pytest.approx(result.trials()["kl.empirical"][3])


@pytest.mark.slow
def test_the_engine_equals_the_plain_trial_in_lanes_and_with_a_training_part():
    study = {"n": 4550, "episode": 50, "training": 0.3, "bounds": ["slow", "betting", "holdout"], "batch": 1}
    study |= {"system": {"kind": "nonlinear-ar", "gain": 0.9}, "spacing": 2}
    assert_engine_equals_plain(study)

    del study["batch"]
    trial = qbjax.replay(study, 0, plain=True)
    x, y = trial.record.to_numpy().T
    first = 27 * 50  # 30% of 91 episodes
    slope = x[:first] @ y[:first] / (x[:first] @ x[:first])
    means = ((y.clip(-3, 3) - (slope * x).clip(-3, 3)) ** 2).reshape(-1, 50).mean(1)
    assert trial.bounds.empirical[2] == pytest.approx(means[28::2].mean(), 1e-6)


@pytest.mark.slow
def test_episodes_that_are_all_the_same_get_no_verdict():
    class Fixed(Walk):
        def noise(self, key, steps):
            return jnp.ones(steps)

    def seeds_itself(rng, n):
        return walk(np.random.default_rng(0), n)

    for system in (Fixed(), seeds_itself):
        result = qbjax.run({"n": 40, "episode": 4, "trials": 1, "system": system, "bounds": ["iid"]})
        assert any("every trial gives the same record" in note for note in result.notes())
        assert result.rows()[0]["ci_high"] == 1


@pytest.mark.slow
def test_check_asks_no_stationary_law_of_episodes(tmp_path):
    path = tmp_path / "walk.toml"
    path.write_text(f'n = 700\nepisode = 7\nbounds = ["iid"]\nreference_points = 64\nsystem = "{__file__}:walk"')
    done = cli("check", path)
    assert done.returncode == 0 and "drift" not in done.stdout and "mixing" not in done.stderr


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"n": 1005}, "no multiple of episode = 10; n counts pairs, so try n = 1_000"),
        ({"sweep": {"episode": [10, 30]}}, "no multiple of episode = 30"),
        ({"episode": 0}, "episode is 0"),
        ({"episode": 2.5}, "episode is 2.5"),
        ({"horizon": 2}, "would run into the next episode"),
        ({"bounds": ["gaussian"]}, "law of single pairs"),
        ({"bounds": ["rademacher"], "model": {"norm_bound": 1}}, "law of single pairs"),
        ({"episode": 1000}, "`slow` needs more episodes"),
        ({"episode": 500, "bounds": ["holdout"]}, "of 2 episodes leaves no episode to fit on"),
        ({"episode": None, "bounds": [qbjax.bounds.Bound(mean_and_size, target="episode")]}, "the key episode"),
    ],
)
def test_what_episodes_cannot_do_is_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        qbjax.run({"n": 1000, "episode": 10, "trials": 1} | keys)
