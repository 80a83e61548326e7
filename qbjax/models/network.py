"""A small neural network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from qbjax.arrays import Array, PyTree
from qbjax.errors import integer, number
from qbjax.interfaces import Position
from qbjax.models.gradient import fit_by_descent, optimizer_from
from qbjax.models.pairs import HeldPairs, Pairs

if TYPE_CHECKING:
    from jaxtyping import Float, PRNGKeyArray


@dataclass(frozen=True, kw_only=True)
class Network:
    """A network with one hidden layer of tanh units, fitted as by `gradient_fit`. It suits data of about unit size.

    For a vector y, its q outputs come from the one hidden layer.

    Attributes:
        hidden: the number of hidden units.
        steps: the number of optimiser steps.
        optimizer: the name of an optax optimiser, or any optax transformation.
        learning_rate: the first rate of a named optimiser, which then decays along a cosine.
    """

    hidden: int = 8
    steps: int = 500
    optimizer: Any = "adam"
    learning_rate: float = 0.05
    ignores_order: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name, most in (("hidden", 4096), ("steps", 10**6)):
            object.__setattr__(self, name, integer(name, getattr(self, name), least=1, most=most))
        number("learning_rate", self.learning_rate, above=0)
        optimizer_from(self.optimizer, self.learning_rate)  # raises if it is not an optimiser

    def init(self, key: PRNGKeyArray, d: int, q: int | None = None) -> PyTree:
        """Return a dict of random weights and zero biases, for d regressors and q outputs; a scalar y if q is None."""
        hidden_key, output_key = jax.random.split(key)
        y_shape = () if q is None else (q,)
        return {
            "hidden_weights": jax.random.normal(hidden_key, (self.hidden, d)) / d**0.5,
            "hidden_bias": jnp.zeros(self.hidden),
            "output_weights": jax.random.normal(output_key, (*y_shape, self.hidden)) / self.hidden,
            "output_bias": jnp.zeros(y_shape),
        }

    def predict(self, params: PyTree, x: Float[Array, "d"]) -> Float[Array, "*q"]:
        """Return the prediction for x of shape (d,): a scalar, or of shape (q,)."""
        hidden = jnp.tanh(params["hidden_weights"] @ x + params["hidden_bias"])
        return params["output_weights"] @ hidden + params["output_bias"]

    def fit(self, key: PRNGKeyArray, x: Float[Array, "n d"], y: Float[Array, "n *q"]) -> PyTree:
        """Return the parameters fitted to x of shape (n, d) and y of shape (n,) or (n, q)."""
        return self.fit_shuffled(key, x, y, lambda times: times)

    def fit_shuffled(
        self, key: PRNGKeyArray, x: Float[Array, "n d"], y: Float[Array, "n *q"], position: Position
    ) -> PyTree:
        """Fit as `fit` does, to pairs that are out of time order. `position` maps times to their rows."""
        return self._fit_in_passes(key, HeldPairs(x.T, y.T, position))

    def _fit_in_passes(self, key: PRNGKeyArray, pairs: Pairs) -> PyTree:
        """Do the work of `fit` on `Pairs`, so that the record need not be held in memory."""
        optimizer = optimizer_from(self.optimizer, self.learning_rate)
        if isinstance(self.optimizer, str):
            decay = optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, self.steps))
            optimizer = optax.chain(optimizer, decay)
        return fit_by_descent(self, key, pairs, optimizer, self.steps)
