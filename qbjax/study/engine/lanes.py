"""Simulates one record in parallel over time, by cutting it into consecutive pieces ("lanes") that run side by side.

Each lane starts from a guess: the state reached by running the last steps of the lane before (the "warm-up") from any
start. Where that lane really ends in the guessed state, the two join exactly. The other lanes run again from where the
one before did end, until all agree. If they do not within a few rounds, the result says so, and the caller must
simulate one step after another.

Each lane must end where the next began: to the last bit, as a rule. A state so wide that some number always rounds the
other way may differ by four times the rounding measured in it. Lanes that are chained may differ by 2⁻¹⁵ of the state's
size, which close poles break. A trial whose lanes do not join is run one step after another, which compiles a second
program and is slow on a GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qbjax._xla.barriers import materialize
from qbjax._xla.batching import buffer_for, in_any_item, side_by_side
from qbjax._xla.platform import is_for_cpu
from qbjax._xla.steps import Step, states_after, written_in_rows
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.random import BLOCK
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.engine.affine import chained_firsts, chained_slack
from qbjax.study.engine.forgetting import Forgetting, gaps_between
from qbjax.study.engine.shared_lags import Lags, SharedLags, Written, lags_of
from qbjax.study.record import Record

_VECTOR = 16
"""On a CPU the number of lanes is rounded up to a multiple of this, to fill its SIMD vectors."""
_MOST_ROUNDS = 6


class Piece(NamedTuple):
    """The result of simulating some consecutive steps of one record."""

    last_state: PyTree
    """The state after the last step. In lanes, that is so only if the piece ends with a whole lane."""
    written: Written
    """The points that were simulated."""
    buffer: PyTree
    """The buffer, which another piece of the same length may write over: clearing a new one is slow."""
    is_joined: Numeric = True
    """Whether each lane began where the one before ended. If not, the points mean nothing."""


class Round(NamedTuple):
    """The carry of the loop that runs all the lanes again until they join."""

    number: Numeric
    """How many rounds have run."""
    is_joined: Numeric
    """Whether every lane began where the one before ended."""
    firsts: PyTree
    """Each lane's first state for the next round."""
    lasts: PyTree
    """Each lane's last state in this round."""
    buffer: PyTree
    """The buffer that holds this round's points."""


class Rows(NamedTuple):
    """What is written of each step of all the lanes. The fields are arguments of `written_in_rows`."""

    step: Step
    start: int = 0
    state_from: Callable[[Array], PyTree] | None = None


def lane_count(n: int, steps: int) -> int:
    """Return how many lanes are run for n points. On a CPU a few beyond the end cost less than half-filled vectors."""
    lanes = -(-n // steps)
    return min(-(-lanes // _VECTOR) * _VECTOR, 2 * (n // steps)) if is_for_cpu() else lanes


@dataclass(frozen=True)
class Lanes:
    """Simulates a piece of one trial's record in lanes of equal length."""

    system: SteppedSystem
    steps: int
    """The number of steps in each lane, a multiple of `BLOCK`."""
    warm_up: Forgetting
    """The number of steps from which a guess is made, and the gap allowed at a join.

    With no steps, an affine system's first states are computed instead: see affine.py.
    """
    keep_states: bool = False

    def run(self, state: PyTree, noise_key: Array, first_block: Numeric, n: int, buffer: PyTree = None) -> Piece:
        """Simulate n points from `state`, with the noise from block `first_block` on, into `buffer` if given.

        On an accelerator the points must fill whole lanes.
        """
        buffer = self.buffer(state, noise_key, n) if buffer is None else buffer
        lags = self._lags(state, noise_key)
        step = jax.vmap(partial(self._writing_step, lags), out_axes=(0, -1))
        written: Written
        if lags:
            written = SharedLags(buffer, n, self.steps, lags)
            rows = Rows(step, written.lead, lags.state_from(state))
            last = self._write(state, noise_key, first_block, n, rows, buffer)
            written = replace(written, signals=last.buffer).with_lead_from(last.firsts)
            buffer = written.signals
        else:
            last = self._write(state, noise_key, first_block, n, Rows(step), buffer)
            buffer = last.buffer
            x, y, states = entry(buffer, (..., slice(n)))
            written = Record(x, y, states, lane_steps=self.steps)
        return Piece(entry(last.lasts, n // self.steps - 1), written, buffer, last.is_joined)

    def buffer(self, state: PyTree, noise_key: Array, n: int) -> PyTree:
        """Allocate the buffer for n points: x, y and any states, or the signals of a `SharedLags`."""
        lags = self._lags(state, noise_key)
        point = jax.eval_shape(
            lambda noise: entry(self._writing_step(lags, state, noise)[1], (..., None)), self._noise_outline(noise_key)
        )
        lead = SharedLags(point, n, self.steps, lags).lead if lags else 0
        return buffer_for(point, lead + n + self._surplus(n), noise_key)

    def _noise_outline(self, noise_key: Array) -> PyTree:
        return jax.eval_shape(lambda: entry(self.system.block(noise_key, 0), 0))

    def _lags(self, state: PyTree, noise_key: Array) -> Lags | None:
        """Return how the points are read from signals, if those are stored in their place: see shared_lags.py."""
        lags = lags_of(self.system, state, self._noise_outline(noise_key), self.keep_states)
        return lags if lags and self._stores_signals(lags) else None

    def _stores_signals(self, lags: Lags) -> bool:
        return len(lags.sources) < len(lags.point)

    def _surplus(self, n: int) -> int:
        """Return how many points a buffer needs beyond the n that count."""
        return 0

    def _writing_step(self, lags: Lags | None, state: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
        """Take a step, and return the next state and what is stored of its point."""
        following, point = self.system.step(state, noise, self.keep_states)
        return following, lags.signals_of((following, point)) if lags else point

    def _write(
        self, state: PyTree, noise_key: Array, first_block: Numeric, n: int, rows: Rows, buffer: PyTree
    ) -> Round:
        """Run the lanes of n points until they join, writing their `rows` into `buffer`. Return the last round."""
        noise = self._noise(noise_key, first_block, lane_count(n, self.steps))

        def run(states: PyTree, buffer: PyTree) -> tuple[PyTree, PyTree]:
            return written_in_rows(rows.step, states, noise, buffer, rows.start, rows.state_from)

        return self._run_until_joined(state, noise, run, buffer)

    def skip(self, state: PyTree, noise_key: Array, first_block: Numeric, lanes: int) -> tuple[PyTree, Numeric]:
        """Advance `state` through this many lanes without storing points, as a long burn-in does.

        Returns the last state, and whether the lanes joined.
        """
        noise = self._noise(noise_key, first_block, lanes)
        last = self._run_until_joined(state, noise, lambda states, _: (states_after(self._step, states, noise), None))
        return entry(last.lasts, -1), last.is_joined

    @property
    def _step(self) -> Step:
        return jax.vmap(self.system.step)

    def _noise(self, noise_key: Array, first_block: Numeric, lanes: int) -> PyTree:
        """Draw the noise of consecutive lanes from block `first_block` on, with shape (steps, lanes, …)."""
        indices = first_block + jnp.arange(lanes * self.steps // BLOCK).reshape(lanes, -1).T
        blocks = side_by_side(jax.vmap(partial(self.system.block, noise_key), out_axes=1), indices)
        return materialize(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), blocks))

    def _run_until_joined(
        self, state: PyTree, noise: PyTree, run: Callable[..., PyTree], buffer: PyTree = None
    ) -> Round:
        """Run the lanes until each begins where the one before ends, or the rounds run out.

        Return the last round.

        `run(firsts, buffer)` takes every lane from its first state, and returns `(lasts, buffer)`. Chained lanes get a
        single round.
        """
        is_chained = self.system.is_affine and self.warm_up.steps == 0

        def guessed() -> PyTree:
            """Guess each lane's first state, by running the warm-up steps before it from `state`."""
            lanes = jax.tree.leaves(noise)[0].shape[1]
            copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (lanes, *leaf.shape)), state)

            def through_a_lane(index: Numeric, states: PyTree) -> PyTree:
                first = jnp.maximum(-index * self.steps - self.warm_up.steps, 0)
                return _firsts_after(state, states_after(self._step, states, noise, first))

            with jax.named_scope("warm_up"):
                if self.system.is_affine and is_for_cpu():  # its warm-up may reach back over several lanes
                    return lax.fori_loop(-self.warm_up.steps // self.steps, 0, through_a_lane, copies)
                return through_a_lane(-1, copies)

        if self.system.is_affine:
            firsts = lax.cond(
                is_chained, jax.named_scope("chain")(partial(chained_firsts, self._step, state, noise)), guessed
            )
        else:
            firsts = guessed()
        return self._rounds(
            state, firsts, lambda last: (last.firsts, *run(last.firsts, last.buffer)), buffer, is_chained
        )

    def _rounds(
        self,
        state: PyTree,
        guesses: PyTree,
        run: Callable[[Round], PyTree],
        buffer: PyTree,
        is_chained: Numeric = False,
    ) -> Round:
        """Run round after round from the `guesses`. `run` takes the last round, and returns (firsts, lasts, buffer)."""

        def run_round(last: Round) -> Round:
            firsts, lasts, buffer = run(last)
            ends = _firsts_after(state, lasts)
            slack = self.warm_up.slack
            if self.system.is_affine:
                slack = jnp.where(is_chained, chained_slack(lasts), slack)
            is_joined = (gaps_between(firsts, ends) <= slack[:, None]).all(0)
            # Under vmap the loop goes on while any trial needs it. A lane that has joined keeps its first state, so
            # that those further rounds change nothing.
            firsts = where_lane(is_joined, firsts, ends)
            return Round(last.number + 1, is_joined.all(), firsts, lasts, buffer)

        def goes_on(last: Round) -> Array:
            return (last.number < jnp.where(is_chained, 1, _MOST_ROUNDS)) & in_any_item(jnp.logical_not(last.is_joined))

        with jax.named_scope("rounds"):
            return lax.while_loop(goes_on, run_round, Round(0, False, guesses, guesses, buffer))


def where_lane(is_chosen: Array, chosen: PyTree, others: PyTree) -> PyTree:
    """Return the stacked states `others`, with `chosen`, a stack or one state, in the lanes that `is_chosen` marks."""
    return jax.tree.map(
        lambda one, other: jnp.where(is_chosen.reshape(-1, *[1] * (other.ndim - 1)), one, other), chosen, others
    )


def _firsts_after(state: PyTree, lasts: PyTree) -> PyTree:
    """Return each lane's first state if it begins where the one before ended. The first lane begins at `state`."""
    return jax.tree.map(lambda first, ends: jnp.concatenate([first[None], ends[:-1]]), state, lasts)
