from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax.systems import GymnaxEnv
from tests.libraries.support import NEEDS_GYMNAX
from tests.support import assert_mean

pytestmark = NEEDS_GYMNAX


@pytest.fixture
def gymnax():
    import gymnax

    return gymnax


def rollout(system, n):
    def pairs(start_key, noise_key):
        return jax.lax.scan(system.step, system.initial(start_key), system.noise(noise_key, n))[1]

    return map(np.asarray, jax.jit(pairs)(*jax.random.split(jax.random.key(0))))


def test_every_pair_is_one_step_of_gymnasiums_cart_pole_even_at_an_ending(gymnax):
    from gymnasium.envs.classic_control import CartPoleEnv

    env, params = gymnax.make("CartPole-v1")
    x, y = rollout(GymnaxEnv(env, params.replace(max_steps_in_episode=20)), 1000)
    assert set(map(tuple, x[:, 4:])) == {(0, 1), (1, 0)}
    assert_mean(x[:, 5], 0.5)
    age, endings = 0, set()
    for now, reached, following in zip(x, y, x[1:, :4], strict=False):
        cart = CartPoleEnv()
        cart.state = now[:4]
        expected, _, has_fallen, *_ = cart.step(int(now[5]))
        assert reached == pytest.approx(expected, abs=1e-5)
        if has_fallen or age == 19:
            assert abs(following).max() <= 0.05 < abs(reached).max()
            age, endings = 0, endings | {has_fallen}
        else:
            assert (following == reached).all()
            age += 1
    assert endings == {True, False}


def test_a_random_policy_and_a_users_pair(gymnax):
    def pair(observation, action, reward, _):
        return {"seen": observation, "torque": action}, reward

    env, _ = gymnax.make("Pendulum-v1")
    x, y = rollout(GymnaxEnv(env, policy=lambda key, seen: seen[:1] + jax.random.uniform(key, (1,)), pair=pair), 500)
    cosine, sine, speed, torque = x.T
    assert y == pytest.approx(-(np.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * torque**2), abs=1e-4)
    assert_mean(torque - cosine, 0.5)


def test_nested_discrete_observations_are_one_hot_and_a_hidden_reset_is_refused(gymnax):
    spaces = gymnax.environments.spaces
    seen, reached = {"a": (2, jnp.array([0.5, 7])), "b": 0}, {"a": (1, jnp.array([0.25, 8])), "b": 1}
    space = spaces.Dict({"b": spaces.Discrete(2), "a": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (2,))])})
    info = {"final_observation": reached}
    env = SimpleNamespace(
        default_params=None,
        observation_space=lambda params: space,
        action_space=lambda params: spaces.Discrete(2),
        step=lambda *_: (seen, None, 0.0, True, False, info),
    )
    system = GymnaxEnv(env, policy=lambda key, observation: 1)
    _, (x, y) = system.step((seen, None), jax.random.key(0))
    assert (x.tolist(), y.tolist()) == ([0, 0, 1, 0.5, 7, 1, 0, 0, 1], [0, 1, 0, 0.25, 8, 0, 1])
    info.clear()
    with pytest.raises(qbjax.InputError, match="could span a reset"):
        system.step((seen, None), jax.random.key(0))
    with pytest.raises(qbjax.InputError, match="the first of the two results"):
        GymnaxEnv(gymnax.make("CartPole-v1"))
