"""A feedback loop: a first-order plant under PI control, whose actuator saturates. Nobody has proved its β."""

import jax
import jax.numpy as jnp

import qbjax


class Loop:
    """The model identifies the plant from inside the loop: x is its output and its input, and y its next output."""

    burn_in = 256

    def __init__(self, pole=0.9, proportional=0.6, integral=0.15, limit=0.5):
        self.pole, self.proportional, self.integral, self.limit = pole, proportional, integral, limit

    def initial(self, key):
        return {"output": 0.0, "sum": 0.0}

    def noise(self, key, steps):
        setpoint_key, disturbance_key = jax.random.split(key)
        return qbjax.random.normal(setpoint_key, (steps,)), 0.2 * qbjax.random.normal(disturbance_key, (steps,))

    def step(self, state, noise):
        setpoint, disturbance = noise
        error = setpoint - state["output"]
        wanted = self.proportional * error + state["sum"]
        u = jnp.clip(wanted, -self.limit, self.limit)
        y = self.pole * state["output"] + u + disturbance
        unwound = state["sum"] + self.integral * error + 0.5 * (u - wanted)
        return {"output": y, "sum": unwound}, (jnp.stack([state["output"], u]), y)
