import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import qbjax
from qbjax.systems import gymnasium_pairs


class Counter(gymnasium.Env):
    """Counts up by its action, in one array that it overwrites, and terminates at 3."""

    observation_space = spaces.Dict(count=spaces.Box(0, 9, (1,)), parity=spaces.Discrete(2))
    action_space = spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"count": np.zeros(1, np.float32), "parity": 0}
        return self.seen, {}

    def step(self, action):
        self.seen["count"] += action
        self.seen["parity"] = int(self.seen["count"][0] % 2)
        return self.seen, 10.0 * action, self.seen["count"][0] >= 3, False, {}


def pairs(env, n, seed=0, **options):
    return gymnasium_pairs(np.random.default_rng(seed), n, env, **options)


def test_no_pair_spans_a_termination_or_a_truncation():
    x, y = pairs(Counter(), 3, policy=lambda rng, seen: 2)
    assert x.tolist() == [[0, 1, 0, 0, 1], [2, 1, 0, 0, 1], [0, 1, 0, 0, 1]]
    assert y.tolist() == [[2, 1, 0], [4, 1, 0], [2, 1, 0]]

    def pair(seen, action, reward, reached):
        return (seen["count"], action, reward), reached["count"]

    x, y = pairs(gymnasium.wrappers.TimeLimit(Counter(), 2), 3, policy=lambda rng, seen: 1, pair=pair)
    assert (x.tolist(), y.tolist()) == ([[0, 1, 10], [1, 1, 10], [0, 1, 10]], [1, 2, 1])


def test_every_pair_is_a_step_of_the_environment():
    x, y = pairs("CartPole-v1", 200)
    cart = gymnasium.make("CartPole-v1").unwrapped
    for now, reached in zip(x, y, strict=True):
        cart.reset()
        cart.state = now[:4]
        assert reached == pytest.approx(cart.step(int(now[5]))[0], abs=1e-5)
    assert (x[1:, :4] != y[:-1]).any(1).sum() >= 2


def test_the_start_and_the_actions_follow_from_rng_alone():
    env = gymnasium.make("CartPole-v1")
    first, other, again = (pairs(env, 100, seed)[0] for seed in (0, 1, 0))
    assert (first == again).all() and (first == pairs("CartPole-v1", 100)[0]).all()
    assert (first[0, :4] != other[0, :4]).all() and (first[:, 4] != other[:, 4]).any()


def test_bad_input():
    ragged = Counter()
    ragged.observation_space = spaces.Sequence(spaces.Discrete(2))
    for env, options, message in [
        ("CartPol-v1", {}, "cannot make 'CartPol-v1'"),
        (gymnasium.make_vec("CartPole-v1", 2), {}, "not a vector of them"),
        (ragged, {}, "give pair"),
        (Counter(), {"policy": "random"}, "give a function"),
        (Counter(), {"pair": lambda *_: 1.0}, r"must return \(x, y\)"),
    ]:
        with pytest.raises(qbjax.InputError, match=message):
            pairs(env, 1, **options)
