"""Copies of a simulator that begin far apart, and then meet the same noise.

Noise is i.i.d. in time, so any sequence of its draws is possible. Holding one draw for a while therefore *pushes* a
copy to a state that the system really has.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.fingerprint import has_loop
from qbjax._xla.programs import on_host
from qbjax._xla.settings import trial_settings
from qbjax._xla.steps import scanned
from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.noise_sample import RUNS, columns_of, draw_noise, run_keys
from qbjax.study.adapters.parameters import count_of, entry, is_key, without_keys
from qbjax.study.adapters.setup import Setup
from qbjax.study.truth.agreement import tested_columns
from qbjax.study.truth.rare_states import first_states, rarest_states

GROUPS = 8
"""The number of groups of copies. Each group has one copy for every run, and the first is the ordinary one.

A *run* is one sequence of noise, which all its copies share from time 0. The ordinary copy starts from `initial` then.
"""
CHUNK = 1024
"""How many steps are handed to the host at once. No copy begins more than this many steps before time 0."""

FRESH, RARE = -1, -2
"""Values of `Starts.draw` for a copy that is not pushed.

A `FRESH` copy meets ordinary noise before time 0, from a first state of its own. A `RARE` copy starts from a rare
state that a long chain has found: see rare_states.py.
"""

_WORK_OF_SEARCHES, _MOST_SEARCHES, _WORK_OF_A_LOOP = 2**24, 64, 64
_MOST_EXTREMES, _DRAWS_OF_KEYS = 128, 256


class Starts(NamedTuple):
    """How each copy comes to time 0. The arrays have the shape (groups, runs)."""

    lead: np.ndarray
    """How many steps the copy takes before time 0."""
    draw: np.ndarray
    """The index of the draw of noise that is held during those steps, or `FRESH`, or `RARE`."""


class Chunk(NamedTuple):
    """What all the copies gave over `CHUNK` steps."""

    points: np.ndarray
    """The tested regressors and then the tested outputs, of shape (steps, groups, runs, columns)."""
    have_merged: bool
    """Whether all the copies of each run have ended in the same state, so that they can never differ again."""


class Copies:
    """Runs groups of copies of a simulator from starts that lie far apart.

    On construction it finds the extreme draws of noise and the rare states that such starts are made from. `draw_count`
    is the number of those draws, a multiple of `RUNS`.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._programs = on_host(is_float64=setup.is_float64)
        work = _work_of_a_step(setup)
        with ThreadPoolExecutor(1) as pool:  # both searches mostly compile, so they can overlap
            rare_states = pool.submit(rarest_states, setup, work)
            self._noise_sample = draw_noise(setup, 0)
            self._draws = self._extreme_draws(work)
        self._rare_states = rare_states.result()
        self.draw_count = count_of(self._draws)

    def run(self, starts: Starts) -> Iterator[Chunk]:
        """Bring each copy to time 0 as `starts` says, and then yield one chunk after another, without end."""
        is_held = starts.draw >= 0
        # Variant 0 is the first state of the run's ordinary copy, which a pushed copy shares.
        variants = np.where(is_held | (starts.lead == 0), 0, starts.lead).astype(np.uint32)
        states = self._programs.call(_first_states, self.setup, variants, starts.draw == RARE, self._rare_states)
        held = jax.tree.map(_rewrapped, entry(self._draws, starts.draw), self._noise_sample)
        pushes = self._programs.put((starts.lead.astype(np.int32), is_held, held))
        steps = count_of(self._noise_sample)
        for first in count(-CHUNK, CHUNK):
            pieces = []
            for time in range(first, first + CHUNK, steps):
                noise = draw_noise(self.setup, time // BLOCK)
                states, points, have_merged = self._programs.call(
                    _advance, self.setup, states, noise, np.int32(time), *pushes
                )
                pieces.append(np.asarray(points))
            if first >= 0:
                yield Chunk(np.concatenate(pieces) if len(pieces) > 1 else pieces[0], bool(have_merged))

    def _extreme_draws(self, work: int) -> PyTree:
        """Return the draws of noise to push with, stacked on a leading axis.

        First come those that hold the least and the greatest value of each number in the noise, among up to millions of
        draws: fewer if a step takes much `work`. Ordinary draws fill up the rest, as keys have no extremes.
        """
        steps = count_of(self._noise_sample)
        columns = sum(array.shape[-1] for array in columns_of(self._noise_sample))
        searches = np.clip(_WORK_OF_SEARCHES // (steps * RUNS * work), 1, _MOST_SEARCHES) if columns else 0
        highest = np.full(2 * columns, -np.inf)  # of each column, and then of its negative
        extremes = _draws_at(self._noise_sample, np.zeros(2 * columns, int))
        for search in range(searches):
            noise = draw_noise(self.setup, search * steps // BLOCK)
            values = np.concatenate(columns_of(noise), -1).reshape(-1, columns).T
            candidates = _draws_at(noise, np.concatenate([values.argmax(1), values.argmin(1)]))
            heights = np.concatenate([values.max(1), -values.min(1).astype(float)])
            is_higher = heights > highest
            highest[is_higher] = heights[is_higher]
            for kept, candidate in zip(jax.tree.leaves(extremes), jax.tree.leaves(candidates), strict=True):
                kept[is_higher] = candidate[is_higher]
        extremes = entry(extremes, np.arange(2 * columns).reshape(2, -1).T.ravel()[:_MOST_EXTREMES])
        has_keys = any(is_key(leaf) or leaf.dtype == np.uint32 for leaf in jax.tree.leaves(self._noise_sample))
        total = _DRAWS_OF_KEYS if has_keys else -(-max(count_of(extremes), 1) // RUNS) * RUNS
        ordinary = _draws_at(self._noise_sample, np.arange(total - count_of(extremes)))
        return jax.tree.map(lambda *parts: np.concatenate(parts), extremes, ordinary)


def _work_of_a_step(setup: Setup) -> int:
    """Estimate the cost of one step: the count of numbers in the state and the noise.

    A step that loops, as solvers and rejection samplers do, counts for more.
    """
    system = setup.stepped

    def inputs() -> tuple[PyTree, PyTree]:
        return system.example_inputs(run_keys()[0])

    with trial_settings():
        numbers = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(inputs)))
        return int(numbers) + _WORK_OF_A_LOOP * has_loop(lambda: system.step(*inputs()))


def _draws_at(noise: PyTree, indices: np.ndarray) -> PyTree:
    """Return the draws at these flat indices into the (steps, runs) axes of `noise`, as NumPy arrays.

    A key is given by its raw words.
    """
    return entry(jax.device_get(without_keys(noise)), np.divmod(indices, RUNS))


def _rewrapped(values: jax.Array, leaf: jax.Array) -> jax.Array:
    """Return `values` as keys of the same kind as `leaf`, if that holds keys, and otherwise as they are."""
    return jax.random.wrap_key_data(values, impl=jax.random.key_impl(leaf)) if is_key(leaf) else values


def _first_states(setup: Setup, variants: Array, is_rare: Array, rare_states: PyTree) -> PyTree:
    """Return each copy's first state, of shape (groups, runs, …): its run's rare state, or one from `initial`."""

    def chosen(usual: jax.Array, rare: jax.Array) -> jax.Array:
        return jnp.where(is_rare.reshape(*is_rare.shape, *[1] * (usual.ndim - 2)), _rewrapped(rare, usual), usual)

    return jax.tree.map(chosen, first_states(setup, variants), rare_states)


def _advance(
    setup: Setup, states: PyTree, noise: PyTree, first_time: Array, lead: Array, is_held: Array, held: PyTree
) -> tuple[PyTree, Array, Array]:
    """Step every copy through `noise`, of shape (steps, runs, …), whose first step is at `first_time`.

    A copy stays as it is until the time −`lead`. Before time 0, one that `is_held` meets its `held` draw in place of
    the noise. Returns the last states, the points of shape (steps, groups, runs, columns), and whether the copies of
    every run have merged.
    """

    def step_one(state: PyTree, noise: PyTree, time: Array, lead: Array, is_held: Array, held: PyTree) -> PyTree:
        noise = jax.tree.map(lambda pushed, fresh: jnp.where(is_held & (time < 0), pushed, fresh), held, noise)
        next_state, (x, y, _) = setup.stepped.step(state, noise)
        next_state = jax.tree.map(lambda new, old: jnp.where(time >= -lead, new, old), next_state, state)
        return next_state, jnp.concatenate(
            [tested_columns(x, is_output=False), tested_columns(y.reshape(-1), is_output=True)]
        )

    def step_all(states: PyTree, noise_and_time: PyTree) -> PyTree:
        over_runs = jax.vmap(step_one, (0, 0, None, 0, 0, 0))
        noise, time = noise_and_time
        return jax.vmap(over_runs, (0, None, None, 0, 0, 0))(states, noise, time, lead, is_held, held)

    states, points = scanned(step_all, states, (noise, first_time + jnp.arange(count_of(noise))))
    have_merged = jnp.array([(leaf == leaf[:1]).all() for leaf in jax.tree.leaves(states)], bool).all()
    return states, points, have_merged
