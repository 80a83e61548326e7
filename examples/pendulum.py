"""A simulator as a JAX class: a damped pendulum pushed by a random torque."""

import jax
import jax.numpy as jnp

import qbjax


class Pendulum:
    burn_in = 500

    def __init__(self, damping=0.5, dt=0.1):
        self.damping, self.dt = damping, dt

    def initial(self, key):
        return {"angle": 0.0, "speed": 0.0}

    def noise(self, key, steps):
        torque_key, sensor_key = jax.random.split(key)
        return jax.random.uniform(torque_key, (steps,), minval=-1, maxval=1), qbjax.random.normal(sensor_key, (steps,))

    def step(self, state, noise):
        torque, sensor = noise
        speed = state["speed"] + self.dt * (torque - jnp.sin(state["angle"]) - self.damping * state["speed"])
        x = jnp.stack([state["angle"], state["speed"], torque])
        return {"angle": state["angle"] + self.dt * speed, "speed": speed}, (x, speed + 0.01 * sensor)
