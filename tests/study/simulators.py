"""Simulators of the kinds that people write: ordinary ones, and ones that are slow, sticky, periodic or buggy."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter


class Normal:
    def initial(self, key):
        return 0.0

    def noise(self, key, steps):
        return jax.random.normal(key, (steps,))


@dataclass
class AR(Normal):
    """Of standard deviation `scale` around `offset`, once it has forgotten `start`, which is in those units."""

    theta: float = 0.5
    scale: float = 1.0
    start: float = 0.0
    offset: float = 0.0

    def initial(self, key):
        return self.offset + self.scale * self.start

    def step(self, state, noise):
        y = self.offset + self.theta * (state - self.offset) + self.scale * jnp.sqrt(1 - self.theta**2) * noise
        return y, (state[None], y)


@dataclass
class Explosive(Normal):
    theta: float = 1.04
    burn_in, stationary = 0, False

    def step(self, state, noise):
        y = self.theta * state + noise
        return y, (state[None], y)


class Walk(Normal):
    def step(self, state, noise):
        return state + noise, (state[None], state + noise)


@dataclass
class Wells(Normal):
    """Euler steps in a double well, from the right-hand one. By default a stay lasts 10⁸ steps."""

    heat: float = 0.17

    def initial(self, key):
        return 1.0

    def step(self, state, noise):
        y = state + 0.3 * (state - state**3) + self.heat * 0.3**0.5 * noise
        return y, (state[None], y)


@dataclass
class Faulty:
    """Its output is 2 too high for a `share` of the time. A fault begins with a uniform draw just above `trigger`."""

    share: float = 0.022
    leave: float = 1e-4
    trigger: float = 0.0

    def initial(self, key):
        return False

    def noise(self, key, steps):
        first, second = jax.random.split(key)
        return jax.random.uniform(first, (steps,)), jax.random.normal(second, (steps,))

    def step(self, is_faulty, noise):
        enters = (noise[0] >= self.trigger) & (noise[0] - self.trigger < self.leave * self.share / (1 - self.share))
        is_faulty = jnp.where(is_faulty, noise[0] >= self.leave, enters)
        return is_faulty, (jnp.ones(1), 0.1 * noise[1] + 2.0 * is_faulty)


@dataclass
class Episodes(Normal):
    """A random walk that is put back to 0 every `length` steps. With `phases` = `length` it is stationary."""

    length: float = 20.0
    phases: float = 1.0

    def initial(self, key):
        return 0.0, jax.random.randint(key, (), 0, jnp.int32(self.phases))

    def step(self, state, noise):
        z, time = state
        is_over = time + 1 == self.length
        return (jnp.where(is_over, 0, z + noise), jnp.where(is_over, 0, time + 1)), (z[None], z + noise)


@dataclass
class Pendulum(Normal):
    torque: float = 0.5
    damping: float = 0.5

    def initial(self, key):
        return 0.0, 0.0

    def step(self, state, noise):
        angle, speed = state
        following = speed + 0.1 * (self.torque * noise - jnp.sin(angle) - self.damping * speed)
        return (angle + 0.1 * following, following), (jnp.stack([angle, speed]), following)


@dataclass
class Carrying(Normal):
    """An AR(1) whose state also carries a count of its steps, a gain and a key.

    Each run draws its gain within `spread` of 0.5, and keeps it: with a spread it is stationary, and not ergodic. The
    share `from_key` of its noise is drawn from the key.
    """

    spread: float = 0.0
    from_key: float = 0.0

    def initial(self, key):
        key, used = jax.random.split(key)
        return 0.0, 0, 0.5 + self.spread * jax.random.uniform(used, minval=-1), key

    def step(self, state, noise):
        last, count, gain, key = state
        key, used = jax.random.split(key)
        y = gain * last + (1 - self.from_key) * noise + self.from_key * jax.random.normal(used)
        return (y, count + 1, gain, key), (last[None], y)


class Queue:
    """Poisson counts, drawn in `step`. Each is Poisson(1 + last / 2), so their mean is 2 and their variance 8/3."""

    def initial(self, key):
        return 0

    def noise(self, key, steps):
        return jax.random.split(key, steps)

    def step(self, state, key):
        y = jax.random.poisson(key, 1 + state / 2)
        return y, (jnp.array([state]), y)


class ForFloat32(Normal):
    """Resets as gymnax's environments do, by a `select` that refuses a float64 beside its float32."""

    def step(self, state, noise):
        y = 0.5 * state + noise
        return jax.lax.select(abs(y) > 3, jnp.float32(0), y), (state[None], y)


def filtered(rng, n, theta=0.5, start=0.0):
    """An AR(1) of variance 1, with no burn-in."""
    y = lfilter([1], [1, -theta], np.r_[start, np.sqrt(1 - theta**2) * rng.normal(size=n)])
    return y[:-1, None], y[1:]
