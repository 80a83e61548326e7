"""A piecewise affine system with two outputs. It states a Lipschitz constant, and gets its β from that."""

import jax.numpy as jnp
import numpy as np

import qbjax


class Piecewise:
    """y′ = A y + noise, with one A on each side of y₀ = 0. They share their second column, so the map is continuous."""

    mixing = "exact"  # a continuous map stretches no more than its pieces do

    def __init__(self, left=(-0.6, 0.3), right=(0.7, -0.2), shared=(0.2, 0.6), noise_std=0.5):
        self.pieces = np.array([np.column_stack([own, shared]) for own in (left, right)])
        self.noise_std = noise_std
        self.lipschitz = np.linalg.norm(self.pieces, 2, axis=(1, 2)).max()

    def initial(self, key):
        return jnp.zeros(2)

    def noise(self, key, steps):
        return self.noise_std * qbjax.random.normal(key, (steps, 2))

    def step(self, state, noise):
        y = jnp.where(state[0] < 0, self.pieces[0] @ state, self.pieces[1] @ state) + noise
        return y, (state, y)
