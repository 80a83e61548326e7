"""A model of one's own. With no `fit` method, it is fitted by gradient descent from `init`."""

import jax.numpy as jnp


class Saturating:
    def init(self, key, d):
        return {"gain": 1.0, "weights": jnp.full(d, 0.5)}

    def predict(self, params, x):
        return params["gain"] * jnp.tanh(params["weights"] @ x)
