"""The work of oscillator.toml in plain JAX, with no checks: each fit's empirical risk and its path risk."""

import jax
import jax.numpy as jnp
from oscillator import Oscillator

N, BURN_IN, TRIALS, REDRAWS = 1000, 1000, 20, 4
system = Oscillator()


def risks(key):
    record_key, redraw_key = jax.random.split(key)
    pairs = jax.lax.scan(system.step, system.initial(key), system.noise(record_key, BURN_IN + N))[1]
    x, y = (part[BURN_IN:] for part in pairs)
    weights = jnp.round(64 * jnp.linalg.solve(x.T @ x, x.T @ y)) / 64

    def mean_loss(x, y):
        return jnp.minimum((y - x @ weights) ** 2, 0.25).mean()

    redrawn = jax.vmap(system.step)(jnp.repeat(x, REDRAWS, 0), system.noise(redraw_key, REDRAWS * N))[1]
    return jnp.stack([mean_loss(x, y), mean_loss(*redrawn)])


print(jax.jit(jax.vmap(risks))(jax.random.split(jax.random.key(0), TRIALS)).mean(0))
