"""Episodes: a record that is made of independent runs of the simulator, each of the same length and from its start.

Whatever a simulator does within an episode, the episodes' mean losses are i.i.d. in [0, M]. So a bound sees those means
in place of the pairs' losses, and nothing is assumed about mixing or about a stationary law.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qbjax.arrays import Array, Numeric, PyTree
from qbjax.errors import InputError
from qbjax.random import Stream, stream_generator
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.function import COLUMNS_VARY, FunctionSystem
from qbjax.study.adapters.global_generators import seeded_like
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.system import SteppedSystem, SystemAdapter, uncorrelated
from qbjax.study.record import Record


class EpisodeNoise(NamedTuple):
    """What a step of an `EpisodicSystem` takes as its noise.

    The restarts travel here, and not as a counter in the state, which would keep time from running in parallel.
    """

    noise: PyTree
    """The simulator's own noise."""
    is_first: Array
    """Whether an episode begins with this step."""
    first_state: PyTree
    """The state from which it then begins."""


@dataclass(frozen=True, kw_only=True)
class EpisodicSystem(SteppedSystem):
    """A simulator that is a class, started afresh from `initial` at every multiple of `episode` steps."""

    episode: int

    def noise_from(self, key: Array, time: Numeric, steps: int) -> EpisodeNoise:
        noise_key, starts_key = jax.random.split(key)
        # Only as many first states are drawn as there can be episodes that begin within these steps.
        first_states = jax.vmap(self.first_state)(jax.random.split(starts_key, -(-steps // self.episode)))
        offsets = jnp.arange(steps)
        is_first = (time + offsets) % self.episode == 0
        return EpisodeNoise(self.noise(noise_key, steps), is_first, entry(first_states, offsets // self.episode))

    def step(self, state: PyTree, noise: EpisodeNoise, keep_state: bool = False) -> tuple[PyTree, PyTree]:
        state = jax.tree.map(lambda first, old: jnp.where(noise.is_first, first, old), noise.first_state, state)
        return super().step(state, noise.noise, keep_state)


@dataclass(frozen=True, kw_only=True)
class EpisodicFunction(FunctionSystem):
    """A simulator that is a function, called once for each episode."""

    episode: int

    def record(self, seed: int, stream: Stream, index: int, n: int, dtype: DTypeLike = np.float32) -> Record:
        rng = stream_generator(seed, stream, index)
        with seeded_like(rng):
            episodes = [self._pairs(rng, self.episode, dtype) for _ in range(0, n, self.episode)]
        if len({(x.shape, y.shape) for x, y in episodes}) > 1:
            raise InputError(COLUMNS_VARY)
        x, y = (np.concatenate(parts)[:n] for parts in zip(*episodes, strict=True))
        return Record(x.T, y.T)


def in_episodes(system: SystemAdapter, steps: int) -> SystemAdapter:
    """Return the system run in episodes of so many steps.

    All that it states of its mixing and of its risks is about one long run, and is dropped.
    """
    shared: dict[str, Any] = {
        "name": system.name,
        "episode": steps,
        "correlation": uncorrelated,
        "mixing_time": 1,
        "provenance": "exact",
        "provenances": {"independence": "exact"},
    }
    if isinstance(system, FunctionSystem):
        return EpisodicFunction(simulate=system.simulate, arguments=system.arguments, **shared)
    # A built-in system starts at zero or from a normal law, so κ bounds the loss at each time. By Minkowski's
    # inequality it then bounds their mean too.
    kurtosis = system.noise_kurtosis if is_built_in(system.plugin) else None
    return EpisodicSystem(plugin=system.plugin, noise_kurtosis=kurtosis, starts_at_rest=system.starts_at_rest, **shared)
