"""A diffrax SDE: a Van der Pol oscillator whose speed is shaken by a Brownian motion."""

import diffrax
import jax.numpy as jnp

from qbjax.systems import DiffraxSDE


def terms(brownian):
    drift = diffrax.ODETerm(lambda t, z, args: jnp.stack([z[1], args["mu"] * (1 - z[0] ** 2) * z[1] - z[0]]))
    diffusion = diffrax.ControlTerm(lambda t, z, args: jnp.stack([0.0, args["sigma"]]), brownian)
    return diffrax.MultiTerm(drift, diffusion)


def van_der_pol(*, mu=1.0, sigma=0.5):
    start = jnp.array([2.0, 0.0])
    return DiffraxSDE(terms, diffrax.ShARK(), start, dt=0.2, substeps=2, args={"mu": mu, "sigma": sigma})
