"""The processes that `qbjax falsify` tries, as simulators for a study.

y is 0, and x holds an error for each model. Model j predicts x[j], so its loss is x[j]². The models' losses are
independent copies of one process.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qbjax.mixing import chain_beta, chain_correlation, chain_mixing_time

Step = tuple[Any, tuple[Array, Array]]
"""What a simulator's `step` returns: its next state, and the pair (x, y)."""
Predict = Callable[[Array], Array]
Loss = Callable[[Array, Array], Array]


class Readers:
    """A class of 2^total_bits models, of which the first `models` are simulated. Model j predicts x[j]."""

    def __init__(self, models: int, total_bits: int) -> None:
        self.models, self.total_bits = models, total_bits

    def members(self) -> Array:
        return jnp.arange(self.models)

    def predict(self, model: Array, x: Array) -> Array:
        return x[model]


class Finite:
    """Independent losses that take the `values` with the probabilities `law`."""

    independent, burn_in, mixing = True, 0, "exact"

    def __init__(self, values: Sequence[float], law: Sequence[float], models: int) -> None:
        self.values, self.law, self.models = np.array(values, float), np.array(law, float), models

    def initial(self, key: Array) -> Array:
        return jnp.zeros(())

    def noise(self, key: Array, steps: int) -> Array:
        return jax.random.uniform(key, (steps, self.models))

    def step(self, state: Array, noise: Array) -> Step:
        return state, _pair(jnp.asarray(self.values)[_pick(self.law, noise)])

    def beta(self, lag: int) -> float:
        return 0.0

    def risk(self, predict: Predict, loss: Loss) -> Array:
        return _risk_of_model(jnp.full(self.models, (self.law * self.values).sum()), predict, loss)

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        return self.risk(predict, loss)


class Skewed:
    """Independent losses, each usual + (rare − usual) · U^power for a uniform U."""

    independent, burn_in, mixing = True, 0, "exact"

    def __init__(self, usual: float, rare: float, power: float, models: int) -> None:
        self.usual, self.rare, self.power, self.models = float(usual), float(rare), float(power), models

    initial, noise, beta = Finite.initial, Finite.noise, Finite.beta
    conditional_risk = Finite.conditional_risk

    def step(self, state: Array, noise: Array) -> Step:
        return state, _pair(self.usual + (self.rare - self.usual) * (1 - noise) ** self.power)

    def risk(self, predict: Predict, loss: Loss) -> Array:
        return _risk_of_model(
            jnp.full(self.models, self.usual + (self.rare - self.usual) / (self.power + 1)), predict, loss
        )


class Chain:
    """In state s of a Markov chain with the stationary `law`, the loss is values[1] with probability heads[s].

    `lag` independent chains take turns, so a loss depends only on those a multiple of `lag` steps away. The
    simulator's state is a `queue` of their states, of shape (lag, models), with the chain that moves next in front.
    """

    burn_in, mixing = 0, "exact"

    def __init__(
        self,
        values: Sequence[float],
        transition: Sequence[Sequence[float]],
        law: Sequence[float],
        heads: Sequence[float],
        lag: int,
        models: int,
    ) -> None:
        self.values, self.transition, self.heads = (np.array(each, float) for each in (values, transition, heads))
        self.law, self.lag, self.models = np.array(law, float), lag, models

    def initial(self, key: Array) -> Array:
        return _pick(self.law, jax.random.uniform(key, (self.lag, self.models)))

    def noise(self, key: Array, steps: int) -> Array:
        return jax.random.uniform(key, (steps, 2, self.models))

    def step(self, queue: Array, noise: Array) -> Step:
        state = _pick(jnp.asarray(self.transition)[queue[0]], noise[0])
        losses = jnp.where(noise[1] < jnp.asarray(self.heads)[state], self.values[1], self.values[0])
        return jnp.concatenate([queue[1:], state[None]]), _pair(losses)

    def beta(self, lag: int) -> float:
        """Return β at this lag. It is exact for one chain, and for several it is the sum, which is an upper bound."""
        return min(1.0, self.lag * self.models * chain_beta(self.transition, -(-lag // self.lag)))

    def maximal_correlation(self, lag: int) -> float:
        return chain_correlation(self.transition, lag // self.lag)

    def mixing_time(self) -> int:
        """Return the mixing time. It is exact for one chain, and for several it is an upper bound."""
        return self.lag * chain_mixing_time(self.transition, 0.25 / (self.lag * self.models))

    def risk(self, predict: Predict, loss: Loss) -> Array:
        return _risk_of_model(jnp.full(self.models, self._mean_loss(self.law)), predict, loss)

    def conditional_risk(self, queue: Array, predict: Predict, loss: Loss) -> Array:
        return _risk_of_model(self._mean_loss(jnp.asarray(self.transition)[queue[0]]), predict, loss)

    def _mean_loss(self, law: Array | np.ndarray) -> Array:
        return self.values[0] + (law * self.heads).sum(-1) * (self.values[1] - self.values[0])


class Stopping:
    """values[1] with probability `heads`, until k of them have come in stops[k] steps or more; and else values[0]."""

    burn_in = 0

    def __init__(self, values: Sequence[float], heads: float, stops: Sequence[int], models: int) -> None:
        self.values, self.heads, self.models = np.array(values, float), float(heads), models
        self.stops = np.array([*stops, 2**31 - 1], np.int32)

    noise = Finite.noise

    def initial(self, key: Array) -> tuple[Array, Array]:
        """Return the state at the start. It counts each model's tosses and heads so far."""
        return jnp.zeros(self.models, jnp.int32), jnp.zeros(self.models, jnp.int32)

    def step(self, state: tuple[Array, Array], noise: Array) -> Step:
        goes_on = self._goes_on(*state)
        is_high = goes_on & (noise < self.heads)
        return (state[0] + goes_on, state[1] + is_high), _pair(jnp.where(is_high, self.values[1], self.values[0]))

    def risk(self, predict: Predict, loss: Loss) -> Array:
        """Return the stationary risk, which is that of losses that have stopped."""
        return _risk_of_model(jnp.full(self.models, self.values[0]), predict, loss)

    def conditional_risk(self, state: tuple[Array, Array], predict: Predict, loss: Loss) -> Array:
        heads = self.heads * self._goes_on(*state)
        return _risk_of_model(self.values[0] + heads * (self.values[1] - self.values[0]), predict, loss)

    def _goes_on(self, tosses: Array, heads: Array) -> Array:
        return tosses < jnp.asarray(self.stops)[jnp.minimum(heads, len(self.stops) - 1)]


class Drifting:
    """Independent losses: values[1] with probability heads[0] before the time `change`, and heads[1] from then on."""

    independent, stationary, burn_in, mixing = True, False, 0, "exact"

    def __init__(self, values: Sequence[float], heads: Sequence[float], change: int, models: int) -> None:
        self.values, self.heads = np.array(values, float), np.array(heads, float)
        self.change, self.models = change, models

    noise, beta = Finite.noise, Finite.beta

    def initial(self, key: Array) -> Array:
        return jnp.int32(0)

    def step(self, time: Array, noise: Array) -> Step:
        return time + 1, _pair(jnp.where(noise < self._heads_at(time), self.values[1], self.values[0]))

    def conditional_risk(self, time: Array, predict: Predict, loss: Loss) -> Array:
        mean = self.values[0] + self._heads_at(time) * (self.values[1] - self.values[0])
        return _risk_of_model(jnp.full(self.models, mean), predict, loss)

    def _heads_at(self, time: Array) -> Array:
        return jnp.where(time < self.change, self.heads[0], self.heads[1])


class Held:
    """A loss of values[1] with probability `heads`, drawn at the times steps − 1, 2 · steps − 1, … and held between."""

    stationary, burn_in = False, 0

    def __init__(self, values: Sequence[float], heads: float, steps: int, models: int) -> None:
        self.values, self.heads, self.steps, self.models = np.array(values, float), float(heads), steps, models

    noise = Finite.noise

    def initial(self, key: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.zeros(self.models)

    def step(self, state: tuple[Array, Array], noise: Array) -> Step:
        phase = (state[0] + 1) % self.steps
        losses = jnp.where(phase == 0, jnp.where(noise < self.heads, self.values[1], self.values[0]), state[1])
        return (phase, losses), _pair(losses)

    def forecast_risk(self, state: tuple[Array, Array], predict: Predict, loss: Loss, steps: int) -> Array:
        """Return the risk of a forecast. It is right only if the horizon is at least as long as a loss is held."""
        mean = self.values[0] + self.heads * (self.values[1] - self.values[0])
        return _risk_of_model(jnp.full(self.models, mean), predict, loss)


def _pick(law: Array | np.ndarray, uniform: Array) -> Array:
    """Turn uniform draws into indices that have the probabilities on the last axis of `law`."""
    return (uniform[..., None] >= jnp.cumsum(law, -1)[..., :-1]).sum(-1)


def _pair(losses: Array) -> tuple[Array, Array]:
    """Return the (x, y) on which each model has its entry of `losses` as its squared error."""
    return jnp.sqrt(losses), jnp.zeros(())


def _risk_of_model(means: Array, predict: Predict, loss: Loss) -> Array:
    """Pick, from the mean losses of all the models, that of the model behind `predict`."""
    x, y = _pair(means)
    return loss(y, predict(x))
