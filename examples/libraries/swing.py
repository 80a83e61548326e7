"""A gymnax environment: a pendulum under a noisy policy that brakes it."""

import gymnax
import jax
import jax.numpy as jnp

from qbjax.systems import GymnaxEnv


def brake(key, observation):
    return jnp.clip(-0.5 * observation[2:] + jax.random.normal(key, (1,)), -2, 2)


def pendulum(*, gravity=10.0):
    env, params = gymnax.make("Pendulum-v1")
    return GymnaxEnv(env, params.replace(g=gravity), policy=brake)
