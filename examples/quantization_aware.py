"""Rounding after training against quantization-aware training, for a linear model of a few bits.

The regressors are past outputs, and are strongly correlated. Rounding each weight by itself lets the errors add up.
Training through the quantizer lets one weight make up for the error of another.
"""

import jax.numpy as jnp

from qbjax.models import gradient_fit


class RoundedAfter:
    """With no `fit`, it is trained by descent from `init`, and the study rounds the result."""

    def init(self, key, d):
        return jnp.zeros(d)

    def predict(self, weights, x):
        return weights @ x


class Aware(RoundedAfter):
    """The same descent, on the error of the rounded weights. The derivative of `quantizer` is taken to be 1."""

    def fit(self, key, x, y, quantizer):
        return gradient_fit(self, key, x, y, quantizer=quantizer)
