"""Events whose chance is known exactly, each as a study of one claim, with the log₁₀ of that chance."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from qbjax import Claim

NORMAL = {"kind": "independent", "theta": 0.0}


def student(delta, n=100):
    """Student's interval misses the mean with a chance of exactly δ."""
    critical = stats.t(n - 1).isf(delta / 2)

    def interval(trial, terms):
        return abs(trial.y.mean()), critical * trial.y.std(ddof=1) / n**0.5

    return {"n": n, "system": NORMAL, "bounds": [Claim(interval)]}, np.log10(delta)


def small_squares(level, n=1000):
    """The mean of n squared normals is under the level."""

    def squares(trial, terms):
        return level, (trial.y**2).mean()

    return {"n": n, "system": NORMAL, "bounds": [Claim(squares)]}, np.log10(stats.chi2(n).cdf(level * n))


def _rarely_high(transition, most, n):
    """A chain of two states, started in its stationary law, is high in at most so many of n steps."""

    def count(trial, terms):
        return most + 1.5, trial.y.sum() + 1

    # The law of the state and of the count so far, step by step.
    transition = np.array(transition)
    law = np.zeros((2, most + 1))
    law[:, 0] = transition[[1, 0], [0, 1]] / transition[[1, 0], [0, 1]].sum()
    for _ in range(n):
        low, high = transition.T @ law
        law = np.array([low, np.r_[0, high[:-1]]])
    system = {"kind": "markov", "transition": transition.tolist(), "values": [0, 1], "lagged": False}
    return {"n": n, "system": system, "bounds": [Claim(count)]}, np.log10(law.sum())


class Flipping:
    """The sticky chain, written so that one step's noise turns over all the states that follow."""

    burn_in = 0

    def __init__(self, flip):
        self.flip = flip

    def initial(self, key):
        return jax.random.bernoulli(key).astype(float)

    def noise(self, key, steps):
        return jax.random.uniform(key, (steps,))

    def step(self, state, noise):
        following = jnp.where(noise < self.flip, 1 - state, state)
        return following, (jnp.ones(1), following)


def few_heads(most, n=1000, bias=0.05):
    return _rarely_high([[1 - bias, bias]] * 2, most, n)


def sticky_chain(most, n=2000, flip=0.01):
    return _rarely_high([[1 - flip, flip], [flip, 1 - flip]], most, n)


def flipping_chain(most, n=2000, flip=0.01):
    study, exact = sticky_chain(most, n, flip)
    return study | {"system": Flipping(flip)}, exact


CASES = {
    "student-6": student(1e-6),
    "student-12": student(1e-12),
    "student-30": student(1e-30),
    "squares-0.8": small_squares(0.8),
    "squares-0.6": small_squares(0.6),
    "squares-0.4": small_squares(0.4),
    "coins-15": few_heads(15),
    "coins-0": few_heads(0),
    "sticky-200": sticky_chain(200),
    "sticky-40": sticky_chain(40),
    "flipping-200": flipping_chain(200),
    "flipping-40": flipping_chain(40),
}
