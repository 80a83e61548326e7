"""A simulator as a plain function, around code that knows nothing of JAX."""

from scipy.signal import lfilter


def simulate(rng, n, pole=0.7):
    warm_up = 200  # a function does its own burn-in
    y = lfilter([1], [1, -pole], rng.standard_normal(warm_up + n + 1))[warm_up:]
    return y[:-1, None], y[1:]
