"""A Gymnasium environment: a cart that is mostly pushed the way its pole is falling."""

import gymnasium

from qbjax.systems import gymnasium_pairs


def simulate(rng, n, exploration=0.5):
    def policy(rng, observation):
        return rng.integers(2) if rng.random() < exploration else int(observation[3] > 0)

    with gymnasium.make("CartPole-v1") as env:
        return gymnasium_pairs(rng, n, env, policy=policy)
