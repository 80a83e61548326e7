"""Finite Markov chains, whose mixing and risks are exact."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array
from qbjax.errors import InputError, flag, number
from qbjax.interfaces import Predict
from qbjax.losses import Loss
from qbjax.mixing.coefficients import chain_beta, chain_correlation, chain_mixing_time, stationary_law
from qbjax.systems.chain_steps import pick_state, transition_edges, uniform_for


class MarkovChain:
    """A finite Markov chain, started in its stationary law, whose output y_t is the value of its state.

    Its β, maximal correlation, mixing time and risks are all exact. x has shape (1,), and y is a scalar.

    Args:
        transition: of shape (states, states). Row i is the law of the state that follows i.
        values: the output in each state, of shape (states,).
        lagged: x_t is y_{t−1} if true, and the constant 1 if false.
    """

    burn_in = 0
    mixing = "exact"

    def __init__(self, transition: Sequence[Sequence[float]], values: Sequence[float], lagged: bool = True) -> None:
        try:
            self.transition = np.array(transition, float)
            self.values = np.array([number("a value", value) for value in values])
        except (TypeError, ValueError) as error:
            raise InputError(f"transition must be a matrix and values a list of numbers: {error}") from None
        self.law = stationary_law(self.transition)
        if len(self.values) != len(self.law):
            raise InputError(f"values has {len(self.values)} entries; give one for each of the {len(self.law)} states")
        self.lagged = flag("lagged", lagged)
        self._edges, self._first_edges = transition_edges(self.transition, self.law)

    def initial(self, key: jax.Array) -> Array:
        """Draw the index of a state from the stationary law."""
        return pick_state(self._first_edges, uniform_for(self._edges, key, ()))

    def noise(self, key: jax.Array, steps: int) -> Array:
        """Draw the uniform number from which `step` picks each state."""
        return uniform_for(self._edges, key, (steps,))

    def step(self, state: Array, noise: Array) -> tuple[Array, tuple[Array, Array]]:
        """Return the next state and the pair (x, y), given one step's noise."""
        next_state = pick_state(jnp.asarray(self._edges)[state], noise)
        return next_state, (self._regressor(state), jnp.asarray(self.values)[next_state])

    def beta(self, lag: int) -> float:
        """Return the exact β(lag) of the pairs."""
        # A lagged pair holds the previous state too, so pairs are one step closer than their states.
        return chain_beta(self.transition, lag - self.lagged)

    def maximal_correlation(self, lag: int) -> float:
        """Return the exact maximal correlation of the states behind two pairs that are `lag` steps apart."""
        return chain_correlation(self.transition, lag - self.lagged)

    def mixing_time(self) -> int:
        """Return the exact mixing time, at total variation ¼, of the states behind a pair."""
        return chain_mixing_time(self.transition) + self.lagged

    def conditional_risk(self, state: Array, predict: Predict, loss: Loss) -> Array:
        """Return the expected loss of `predict` on the step that follows `state`."""
        losses = jax.vmap(loss, (0, None))(self.values, predict(self._regressor(state)))
        return (jnp.asarray(self.transition)[state] * losses).sum()

    def risk(self, predict: Predict, loss: Loss) -> Array:
        """Return the stationary risk of `predict`, as a sum over the states."""
        by_state = jax.vmap(lambda state: self.conditional_risk(state, predict, loss))(jnp.arange(len(self.law)))
        return (self.law * by_state).sum()

    def _regressor(self, state: Array) -> Array:
        return jnp.asarray(self.values)[state][None] if self.lagged else jnp.ones(1)
