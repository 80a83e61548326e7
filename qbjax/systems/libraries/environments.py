"""Reinforcement-learning environments under a policy: gymnax's, in JAX, and Gymnasium's, on the host."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, instance
from qbjax.systems.libraries import flat_pair, library

Pair: TypeAlias = Callable[[PyTree, PyTree, Any, PyTree], tuple[PyTree, PyTree]]
"""Maps a transition, (observation, action, reward, next_observation), to (x, y)."""

_PAIR = "a function (observation, action, reward, next_observation) that returns (x, y)"


class GymnaxEnv:
    """An environment of [gymnax](https://github.com/RobertTLange/gymnax) under a policy. Each transition is a pair.

    By default x is the observation and then the action, and y is the next observation. They are flattened, and values
    of a `Discrete` space become one-hot vectors.

    No pair spans a reset. When the environment terminates or is truncated, y is its final observation, and the next
    pair starts from the reset. That also holds within a study's `episode`, which is a fixed number of steps. Without
    `episode`, a time limit that is always reached makes the process periodic, so that it has no stationary law.

    The policy and the environment draw from keys as they step, so in float64 a trial takes another course, of the same
    law. It needs the extra `gymnax`.

    Args:
        env, params: as `gymnax.make` returns them. The floats of `params`, by default the environment's own, are
            traced, so another value compiles nothing.
        policy: a function from a JAX key and an observation to an action. By default it samples the action space.
        pair: a function from (observation, action, reward, next_observation), as the environment has them, to (x, y):
            two pytrees that are then flattened.
    """

    def __init__(
        self,
        env: Any,
        params: Any = None,
        *,
        policy: Callable[[jax.Array, PyTree], PyTree] | None = None,
        pair: Pair | None = None,
    ) -> None:
        library("gymnax")
        if not hasattr(env, "default_params"):  # gymnax's wrappers share no base class with its environments
            raise InputError(f"env is a {type(env).__name__}; give the first of the two results of gymnax.make")
        self.env, self.params = env, env.default_params if params is None else params
        self.policy = instance("policy", policy, Callable | None, "a function (key, observation)")
        self.pair = instance("pair", pair, Callable | None, _PAIR)

    def initial(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """Reset the environment, and return its observation and its state."""
        return self.env.reset(key, self.params)

    def noise(self, key: jax.Array, steps: int) -> jax.Array:
        """Return a key for each step."""
        return jax.random.split(key, steps)

    def step(self, state: tuple[PyTree, PyTree], noise: jax.Array) -> tuple[PyTree, tuple[Array, Array]]:
        """Take one action, and return the next observation and state, and the pair (x, y)."""
        observation, env_state = state
        policy_key, env_key = jax.random.split(noise)
        actions = self.env.action_space(self.params)
        action = self.policy(policy_key, observation) if self.policy else actions.sample(policy_key)
        following, env_state, reward, *_, info = self.env.step(env_key, env_state, action, self.params)
        if "final_observation" not in info:
            raise InputError(
                'the environment gives no info["final_observation"], so a pair could span a reset; '
                "use gymnax 1.1 or later, and wrappers that pass it on"
            )
        reached = info["final_observation"]  # after an ending, `following` already belongs to the next episode
        if self.pair:
            pair = self.pair(observation, action, reward, reached)
        else:
            observations = self.env.observation_space(self.params)
            pair = [_encoded(observations, observation), _encoded(actions, action)], _encoded(observations, reached)
        return (following, env_state), flat_pair(pair, jnp)


def _encoded(space: Any, value: PyTree) -> PyTree:
    """Replace the discrete parts of a value of a gymnax space by one-hot vectors."""
    spaces = library("gymnax").environments.spaces
    if isinstance(space, spaces.Discrete):
        return jax.nn.one_hot(value, space.n)
    if isinstance(space, spaces.Tuple):
        return [_encoded(*part) for part in zip(space.spaces, value, strict=True)]
    if isinstance(space, spaces.Dict):
        named = value if isinstance(value, Mapping) else vars(value)
        return {name: _encoded(part, named[name]) for name, part in space.spaces.items()}
    return value


def gymnasium_pairs(
    rng: np.random.Generator,
    n: int,
    env: Any,
    *,
    policy: Callable[[np.random.Generator, Any], Any] | None = None,
    pair: Pair | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Reset an environment of [Gymnasium](https://gymnasium.farama.org), and run it for n steps under a policy.

    This is a simulator as a function. Call it from one of your own, or name it in a study file:
    `system = { kind = "qbjax.systems:gymnasium_pairs", env = "CartPole-v1" }`. The environment and its action space are
    seeded from `rng`. As in `GymnaxEnv`, no pair spans a reset. It needs the extra `gymnasium`.

    Args:
        rng: the trial's generator.
        n: the number of steps.
        env: a `gymnasium.Env`, or the id of one. If it remembers anything across a reset, as a wrapper that normalises
            does, make a new one for each call.
        policy: a function from `rng` and an observation to an action. By default it samples the action space.
        pair: a function from (observation, action, reward, next_observation), as the environment has them, to (x, y):
            two pytrees that are then flattened. By default x is the observation and then the action, and y is the next
            observation, each as `gymnasium.spaces.flatten` gives it.

    Returns:
        x of shape (n, d), and y of shape (n, q), or (n,) if it is one number.
    """
    gymnasium = library("gymnasium")
    if isinstance(env, str):
        try:
            made = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise InputError(f"Gymnasium cannot make {env!r}: {error}") from None
        with made:
            return gymnasium_pairs(rng, n, made, policy=policy, pair=pair)
    instance("env", env, gymnasium.Env, "one Gymnasium environment, not a vector of them, or its id")
    instance("policy", policy, Callable | None, "a function (rng, observation)")
    pair_of = instance("pair", pair, Callable | None, _PAIR) or _default_pair(env)

    env_seed, action_seed = rng.integers(2**63, size=2).tolist()
    env.action_space.seed(action_seed)  # `reset` leaves this generator as it is
    observation, _ = env.reset(seed=env_seed)
    pairs = []
    for _ in range(n):
        observation = deepcopy(observation)  # an environment may write the next one into the same array
        action = policy(rng, observation) if policy else env.action_space.sample()
        reached, reward, terminated, truncated, _ = env.step(action)
        pairs.append(flat_pair(pair_of(observation, action, reward, reached), np))
        observation = env.reset()[0] if terminated or truncated else reached
    return np.array([x for x, _ in pairs]), np.array([y for _, y in pairs])


def _default_pair(env: Any) -> Pair:
    """Return the function that maps a transition of a Gymnasium environment to its flattened values."""
    flatten, observations, actions = library("gymnasium").spaces.flatten, env.observation_space, env.action_space
    for space in (observations, actions):
        if not space.is_np_flattenable:
            raise InputError(f"the values of {space} are no vectors of one length; give pair, {_PAIR}")

    def pair(observation: Any, action: Any, reward: float, reached: Any) -> tuple[PyTree, PyTree]:
        return [flatten(observations, observation), flatten(actions, action)], flatten(observations, reached)

    return pair
