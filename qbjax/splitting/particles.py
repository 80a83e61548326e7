"""Particles: all the randomness of one trial, in a form that can be drawn again a little at a time.

A particle is a list of random keys, each two uint32. The first is for the simulator's `initial`, and the second picks
the key of the fit. Each of the others draws the noise of one *cell*: a few consecutive steps of the burn-in or of the
record. A record of up to 512 pairs has a cell for each step. A longer one has longer cells, so a particle never takes
more than 6 kB.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.programs import on_host
from qbjax._xla.sampler import fast_key
from qbjax._xla.steps import TURN, scanned, states_after
from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.trial.simulation import Draws, simulate_from

_INITIAL, _FIT, _FIRST_CELL = range(3)
_MOST_RECORD_CELLS, _MOST_BURN_IN_CELLS = 512, 128


class Cells(NamedTuple):
    """How some steps are cut into a `number` of cells of one `length`. The cells may hold a few steps too many."""

    number: int
    length: int

    @classmethod
    def covering(cls, steps: int, most: int, multiple: int = 1) -> "Cells":
        """Return at most `most` cells that cover so many steps, as short as they can be in whole multiples."""
        length = max(1, -(-steps // (most * multiple))) * multiple
        return cls(-(-steps // length), length)


class ParticleShape(NamedTuple):
    """The cells of a condition's burn-in, and those of its record of n pairs."""

    burn_in: Cells
    record: Cells
    n: int

    @classmethod
    def of(cls, condition: Condition) -> "ParticleShape":
        burn_in = Cells.covering(int(condition.setup.system.burn_in), _MOST_BURN_IN_CELLS, TURN)
        return cls(burn_in, Cells.covering(condition.n, _MOST_RECORD_CELLS), condition.n)

    @property
    def keys(self) -> int:
        """The number of keys in a particle."""
        return _FIRST_CELL + self.burn_in.number + self.record.number


def random_keys(generator: np.random.Generator, *shape: int) -> np.ndarray:
    """Draw independent keys, as uint32 of shape (*shape, 2)."""
    return generator.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def fit_numbers(particles: np.ndarray) -> np.ndarray:
    """Return for each particle the number of the trial whose key its fit takes."""
    return particles[..., _FIT, 0]


def simulate_particles(setup: Setup, particles: Array, *, shape: ParticleShape, keep_states: bool) -> Record:
    """Simulate the records of particles of shape (particles, keys, 2), side by side. Return them stacked."""
    system = setup.stepped
    states = jax.vmap(lambda words: system.first_state(fast_key(words)))(particles[:, _INITIAL])
    burn_in_keys, record_keys = jnp.split(particles[:, _FIRST_CELL:].swapaxes(0, 1), [shape.burn_in.number])

    # The burn-in is drawn a cell at a time, since it may be far longer than the record.
    def through_cell(index: Array, states: PyTree) -> PyTree:
        noise = _noise(setup, burn_in_keys[index][None], shape.burn_in.length)
        skipped = _surplus(setup, shape) - index * shape.burn_in.length
        return states_after(jax.vmap(system.step), states, noise, jnp.maximum(skipped, 0))

    if shape.burn_in.number:
        states = lax.fori_loop(0, shape.burn_in.number, through_cell, states)
    noise = entry(_noise(setup, record_keys, shape.record.length), slice(shape.n))
    points = scanned(jax.vmap(partial(system.step, keep_state=keep_states)), states, noise)[1]
    return Record(*jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), points))


def simulate_plainly(condition: Condition, particle: np.ndarray, *, is_float64: bool) -> Record:
    """Simulate the record of one particle, of shape (keys, 2), as the plain trial would."""
    draws = jax.device_get(on_host().call(_draws, condition.setup, particle, shape=ParticleShape.of(condition)))
    return simulate_from(condition.setup, draws, keep_states=condition.needs_states, is_float64=is_float64)


def _draws(setup: Setup, particle: Array, *, shape: ParticleShape) -> Draws:
    burn_in_keys, record_keys = jnp.split(particle[_FIRST_CELL:, None], [shape.burn_in.number])
    noise = entry(_noise(setup, record_keys, shape.record.length), (slice(shape.n), 0))
    burn_in_noise = entry(noise, slice(0))
    if shape.burn_in.number:
        burn_in_noise = entry(_noise(setup, burn_in_keys, shape.burn_in.length), (slice(None), 0))
    return Draws(setup.stepped.first_state(fast_key(particle[_INITIAL])), burn_in_noise, noise, _surplus(setup, shape))


def _noise(setup: Setup, keys: Array, length: int) -> PyTree:
    """Return the noise of cells of this length, from keys of shape (cells, particles, 2), as (steps, particles, …)."""
    cells, particles = keys.shape[:2]
    times = length * (jnp.arange(cells * particles) // particles)  # only episodes use them, and those have no burn-in

    def noise_of_cell(words: Array, time: Array) -> PyTree:
        return setup.stepped.noise_from(fast_key(words), time, length)

    noise = jax.vmap(noise_of_cell)(materialize(keys.reshape(-1, 2)), times)

    def in_time_order(leaf: Array) -> Array:
        by_cell = leaf.reshape(cells, particles, *leaf.shape[1:]).swapaxes(1, 2)
        return by_cell.reshape(cells * length, particles, *leaf.shape[2:])

    return materialize(jax.tree.map(in_time_order, noise))


def _surplus(setup: Setup, shape: ParticleShape) -> Array:
    """Return how many steps at the start of the first cell come before the burn-in, and are skipped."""
    return shape.burn_in.number * shape.burn_in.length - setup.system.burn_in
