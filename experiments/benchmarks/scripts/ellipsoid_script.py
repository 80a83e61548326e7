"""The work of ellipsoid.toml in plain JAX, with no checks."""

import jax
import jax.numpy as jnp
import numpy as np

N, BURN_IN, TRIALS = 25, 1000, 10_000


def statistic(key, pole):
    def step(previous, draws):
        following = pole * previous + draws.sum()
        return following, jnp.stack([previous, draws[0], following])

    rows = jax.lax.scan(step, 0.0, jax.random.normal(key, (BURN_IN + N, 2)))[1][BURN_IN:]
    x, y = rows[:, :2], rows[:, 2]
    weights = jnp.linalg.solve(x.T @ x, x.T @ y)
    return ((x @ (weights - jnp.array([pole, 1.0]))) ** 2).sum() * (N - 2) / ((y - x @ weights) ** 2).sum()


statistics = jax.jit(jax.vmap(statistic, (0, None)))
limits = -2 * np.log([0.001, 0.01, 0.05, 0.1, 0.2])
for pole in (0.5, 0.9, 0.99):
    print(pole, (np.asarray(statistics(jax.random.split(jax.random.key(0), TRIALS), pole))[:, None] > limits).mean(0))
