"""The studies as one would first write them, in NumPy and in JAX."""

import numpy as np
from scipy.signal import lfilter

from experiments.benchmarks import workloads as w


def mean_risks(xp, y, predictions):
    """The full and the spaced empirical risk, for predictions of shape (modes, n)."""
    losses = ((xp.clip(y, -w.CLIP, w.CLIP) - xp.clip(predictions, -w.CLIP, w.CLIP)) ** 2).min(0)
    return xp.stack([losses.mean(), losses[: len(y) // w.SPACING * w.SPACING : w.SPACING].mean()])


def fit_line(xp, series):
    x, y = series[:-1], series[1:]
    return mean_risks(xp, y, ((x * y).sum() / (x * x).sum() * x)[None])


def fit_modes(xp, starts, x, y, reference, rounds=12):
    """Restarts on the first points, the best refined on all, then the three risks. x has shape (4, n)."""

    def alternate(weights, x, y, rounds):
        for _ in range(rounds):
            owner = ((y - weights @ x) ** 2).argmin(-2)
            own = (owner[..., None, None, :] == xp.arange(3)[:, None, None]) * x
            weights = xp.linalg.solve(own @ x.T + 1e-6 * xp.eye(4), (own @ y)[..., None])[..., 0]
        return weights

    head = x[:, : w.RESTART_POINTS], y[: w.RESTART_POINTS]
    found = alternate(starts, *head, rounds)
    weights = alternate(found[((head[1] - found @ head[0]) ** 2).min(1).mean(1).argmin()], x, y, 3)
    return xp.concatenate([mean_risks(xp, y, weights @ x), mean_risks(xp, reference[1], weights @ reference[0])[:1]])


def numpy_ar1():
    def trial(rng):
        return fit_line(np, lfilter([1], [1, -0.5], rng.standard_normal(w.AR1_POINTS + 65))[64:])

    return lambda trials: np.array([trial(np.random.default_rng(seed)) for seed in range(trials)])


def numpy_switched():
    def records(rng, n, count):
        """Side by side, since time cannot be vectorised."""
        states, state = np.empty((n + 257, count, 4)), np.zeros((count, 4))
        for t in range(n + 257):
            u, noise = rng.standard_normal((2, count))
            y = (w.MODES[rng.integers(3, size=count)] * state).sum(1) + w.NOISE_STD * noise
            states[t] = state = np.stack([y, state[:, 0], u, state[:, 2]], 1)
        return [(states[256:-1, trial].T.copy(), states[257:, trial, 0]) for trial in range(count)]

    rng = np.random.default_rng(0)
    (reference,) = records(rng, w.REFERENCE_POINTS, 1)
    return lambda trials: np.array(
        [
            fit_modes(np, rng.uniform(-2, 2, (w.RESTARTS, 3, 4)), x, y, reference)
            for x, y in records(rng, w.SWITCHED_POINTS, trials)
        ]
    )


def plain_jax(name, batch):
    """`vmap` of `scan`, with each trial's noise drawn at once."""
    import jax
    import jax.numpy as jnp

    def scalar_trial(key):
        def step(state, noise):
            y = (0.5 * state if name == "ar1" else 0.8 * jnp.tanh(state)) + noise
            return y, y

        return fit_line(jnp, jax.lax.scan(step, 0.0, jax.random.normal(key, (w.AR1_POINTS + 65,)))[1][64:])

    def switched_record(key, n):
        def step(state, drawn):
            mode, (u, noise) = drawn
            y = jnp.asarray(w.MODES)[mode] @ state + w.NOISE_STD * noise
            return jnp.stack([y, state[0], u, state[2]]), (state, y)

        mode_key, noise_key = jax.random.split(key)
        drawn = jax.random.randint(mode_key, (n + 256,), 0, 3), jax.random.normal(noise_key, (n + 256, 2))
        x, y = jax.lax.scan(step, jnp.zeros(4), drawn)[1]
        return x[256:].T, y[256:]

    def switched_trial(key):
        record_key, start_key = jax.random.split(key)
        starts = jax.random.uniform(start_key, (w.RESTARTS, 3, 4), minval=-2, maxval=2)
        return fit_modes(jnp, starts, *switched_record(record_key, w.SWITCHED_POINTS), reference)

    reference = switched_record(jax.random.key(1), w.REFERENCE_POINTS) if name == "switched" else None
    program = jax.jit(jax.vmap(switched_trial if name == "switched" else scalar_trial))

    def run(trials):
        keys = jax.random.split(jax.random.key(0), (-(-trials // batch), batch))
        with jax.default_matmul_precision("highest"):
            return np.concatenate([program(row) for row in keys])

    return run
