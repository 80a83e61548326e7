from dataclasses import dataclass

import diffrax
import jax
import jax.numpy as jnp


@dataclass
class Oscillator:
    """Van der Pol's oscillator, with white noise on its velocity. Each step is two of Heun's."""

    damping: float = 1.0
    noise_level: float = 0.5
    interval: float = 0.2

    def initial(self, key):
        return jnp.array([2.0, 0.0])

    def noise(self, key, steps):
        return jax.random.split(key, steps)

    def step(self, state, key):
        def drift(time, point, _):
            position, velocity = point
            return jnp.stack([velocity, self.damping * (1 - position**2) * velocity - position])

        def diffusion(time, point, _):
            return jnp.array([0.0, self.noise_level])

        noise = diffrax.ControlTerm(diffusion, diffrax.UnsafeBrownianPath((), key))
        equation, times = diffrax.MultiTerm(diffrax.ODETerm(drift), noise), (0.0, self.interval, self.interval / 2)
        (following,) = diffrax.diffeqsolve(equation, diffrax.Heun(), *times, state, adjoint=diffrax.ForwardMode()).ys
        return following, (state, following[1])
