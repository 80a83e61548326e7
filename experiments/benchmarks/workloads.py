"""The studies that are timed, and the constants that the rivals share with them."""

from dataclasses import dataclass

import numpy as np

AR1_POINTS, SWITCHED_POINTS, REFERENCE_POINTS = 200_000, 80_000, 100_000
SPACING, CLIP, RESTARTS, RESTART_POINTS = 21, 3.0, 10, 2_000
MODES = np.array([[-0.4, 0.25, -0.15, 0.08], [1.55, -0.58, -2.10, 0.96], [1.00, -0.24, -0.65, 0.30]])
NOISE_STD = 0.0071345926**0.5

MATRIX = np.array([[0.5, 0.2, -0.1, 0.1], [-0.1, 0.6, 0.2, -0.1], [0.1, -0.2, 0.4, 0.2], [0.2, 0.1, -0.1, 0.3]])


@dataclass
class Tanh:
    """A user's simulator, with no hooks. It draws its normals as the starter does."""

    gain: float = 0.8

    def initial(self, key):
        import jax.numpy as jnp

        return jnp.zeros(())

    def noise(self, key, steps):
        import qbjax

        return qbjax.random.normal(key, (steps,))

    def step(self, state, noise):
        import jax.numpy as jnp

        y = self.gain * jnp.tanh(state) + noise
        return y, (state[None], y)


class Chaotic(Tanh):
    """It never forgets its start, so it gets no lanes."""

    def initial(self, key):
        import jax

        return jax.random.uniform(key, (), minval=0.1, maxval=0.9)

    def step(self, state, noise):
        following = 3.9 * state * (1 - state)
        return following, (state[None], following + 0.1 * noise)


_SHARED = {"bounds": ["slow", "fast"], "spacing": SPACING, "reference_points": REFERENCE_POINTS}
STUDIES = {
    "ar1": {"n": AR1_POINTS, "model": {"norm_bound": 1}, **_SHARED},
    "switched": {
        "n": SWITCHED_POINTS,
        "system": "switched-arx",
        "model": {"kind": "switched", "restarts": RESTARTS, "norm_bound": 4},
        "mixing": "ignore",
        **_SHARED,
    },
    "var": {"n": AR1_POINTS, "system": {"kind": "var", "matrix": MATRIX}, "mixing": "ignore", **_SHARED},
    "tanh": {"n": AR1_POINTS, "system": Tanh(), "mixing": "ignore", **_SHARED},
}
CHECKED = {"n": 20_000, "bounds": ["slow", "betting", "martingale"]}
"""What `make check-device` changes in each study, so that it is short and has every kind of bound."""


def qbjax_trials(name, **changes):
    """Like every rival: a function from a number of trials to their full and spaced empirical risks."""
    import qbjax

    def run(trials):
        result = qbjax.run(STUDIES[name] | changes, trials=trials, progress=False)
        result.summary()
        return result.trials()[["slow.empirical", "fast.empirical"]].to_numpy()

    return run
