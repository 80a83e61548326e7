"""A bound of one's own: the empirical Bernstein inequality (Maurer and Pontil, 2009) on the spaced points."""

import jax.numpy as jnp

from qbjax.bounds import Bound


def empirical_bernstein(losses, terms):
    mean, size = losses.mean(), terms.size
    variance = losses.mean(lambda loss: (loss - mean) ** 2) * size / (size - 1)
    log_term = terms.log_term + jnp.log(2)  # K ln 2 + ln(2/δ), with δ already reduced for mixing
    return mean + jnp.sqrt(2 * variance * log_term / size) + 7 * terms.loss_max * log_term / (3 * (size - 1))


spaced = Bound(empirical_bernstein, points="spaced")
