"""Runs the trials of many particles on a device, and turns their judgements into scores."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from qbjax._xla.batching import padded, power_of_two_within
from qbjax._xla.memory import needing_memory
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax.random import seed_words
from qbjax.splitting.particles import ParticleShape, fit_numbers, simulate_particles
from qbjax.splitting.smooth_risks import interpolated
from qbjax.study.adapters.parameters import entry
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.spec.conditions import Condition
from qbjax.study.trial.verdict import FAILED, Judgement, needed_share

_CPU_VALUES, _MOST_VALUES = 2**22, 2**26
"""The numbers, of records and their noise, that a CPU takes at once; and the most that any dispatch holds.

A single record may have more.
"""
_CPU_WIDTHS = 32, 1024
"""The fewest and the most particles that a CPU takes at once. Fewer would not fill its vectors as they step."""


def scores_of(judgement: Judgement) -> np.ndarray:
    """Return the share of its width that the bound needed in each trial, in float64. It is over 1 in a violation.

    A claim's limit may be zero or negative, and the share is then continued so that it still rises toward a violation.
    A failed trial scores +∞: it is never counted as covered, so the search must not move away from it.
    """
    empirical, upper, risk = (np.asarray(values, float) for values in judgement.signed())
    with np.errstate(all="ignore"):
        width = upper - empirical
        without_width = 1 + (risk - upper) / np.where(width < 0, -width, 1)
        scores = np.where(width > 0, needed_share(empirical, upper, risk), without_width)
    return np.where(judgement.outcome == FAILED, np.inf, scores)


class Scorer:
    """Judges particles by the one bound of a condition, in dispatches of a fixed width that share the threads.

    Args:
        condition: the condition, with a single bound.
        device: the JAX device to run on.
        most: the most particles that are judged in one call.
        threads: runs the dispatches.
        check: is called before each dispatch, and raises if the work is to stop.
    """

    def __init__(self, condition: Condition, device: Any, most: int, threads: Executor, check: Callable[[], None]):
        self.condition, self.shape = condition, ParticleShape.of(condition)
        self._threads, self._check = threads, check
        values = _values_of_a_particle(condition, self.shape)
        wanted = int(np.clip(_CPU_VALUES // values, *_CPU_WIDTHS)) if device.platform == "cpu" else most
        self._width = power_of_two_within(min(wanted, most, _MOST_VALUES // values))
        self.evaluator = Evaluator(condition, device, self._width, self._width)
        # The ordinary study that comes first has already measured the witness.
        self._plan = replace(self.evaluator.plan, witnessed_bounds=())

    def judge(self, particles: np.ndarray, *, settles: bool = False) -> Judgement:
        """Return a judgement of shape (particles,). With `settles`, close calls get more precise true values."""
        chunks = [particles[start : start + self._width] for start in range(0, len(particles), self._width)]
        with needing_memory(f"a record of n = {self.condition.n:,} pairs", "n"):
            judgements = list(self._threads.map(partial(self._judge_chunk, settles=settles), chunks))
        return Judgement(*(np.concatenate(parts)[:, 0] for parts in zip(*judgements, strict=True)))

    def _judge_chunk(self, particles: np.ndarray, *, settles: bool) -> Judgement:
        self._check()
        condition, count = self.condition, len(particles)
        filled = padded(particles, self._width)
        records = self.evaluator.context.programs.call(
            simulate_particles, condition.setup, filled, shape=self.shape, keep_states=condition.needs_states
        )
        if settles:
            wanted = entry(jax.device_get(records), slice(count))
            return self.evaluator.settle(fit_numbers(particles), self._plan, wanted).judgement
        return entry(self.evaluator.judge_once(fit_numbers(filled), self._plan, records, interpolated), slice(count))


def _values_of_a_particle(condition: Condition, shape: ParticleShape) -> int:
    """Return about how many numbers the simulation of one particle holds at once."""
    system = condition.setup.stepped

    def one_step() -> Any:
        state, noise = system.example_inputs(fast_key(seed_words(0)))
        return noise, state if condition.needs_states else None

    with trial_settings():
        besides_pair = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(one_step)))
    return condition.n * (condition.setup.pair_size(condition.d) + besides_pair) + shape.burn_in.length * besides_pair
