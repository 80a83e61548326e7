"""Measures how much of δ dependence costs, by coupling each record to restarted copies of its simulator.

A copy starts from a fresh burn-in one spacing before each spaced time, and is then fed the record's own noise. The
copies' pairs are independent. So if they equal the record's, bit for bit, its spaced pairs are too. The cost is an
upper confidence limit on the chance that some copy differs.

No two copies use the same noise for their pairs, which is why those are independent, as are the odd blocks, and the
even ones. A record *fails* if a copy's pair or block differs from its own by as little as one bit. A bound for
independent points then holds with δ − η, where η is the Clopper-Pearson upper limit on the chance of failing.

There are enough records that η ≤ δ/4 if none fails: about 1,000 at δ = 0.05, and more as 1/δ. `spacing = "auto"` takes
the first of 1, 2, 3, 4, 5, 6, 8, 10, 13, … with η < δ/2, passing over any whose burn-ins take over 10¹⁰ steps. A given
spacing is `inadmissible` unless η < δ, and the row then names the first wider one that `auto` would take. `confidence`
is split over all those spacings.

The measurement takes records · n · (3 + `burn_in`/spacing) steps on the CPU, once in a process, under its own seed.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import betaincinv

from qbjax._xla.barriers import materialize
from qbjax._xla.programs import Cache, on_host
from qbjax._xla.steps import states_after
from qbjax.arrays import Array, PyTree
from qbjax.bounds import Bound
from qbjax.errors import InputError
from qbjax.mixing.spacing import held_out_spacing_error
from qbjax.random import BLOCK, Stream, seed_words, stream_keys
from qbjax.study.adapters.floats import float_bytes
from qbjax.study.adapters.noise_sample import NOISE_HAS_MEMORY, noise_has_memory
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.spec.mixing_sources import Spacing

MOST_STEPS = 10**11
"""The most steps of the simulator that measuring one spacing may take."""

_SPACINGS = sorted({round(2 ** (third / 3)) for third in range(81)})
"""The spacings that `auto` tries, each about a quarter wider than the one before."""
_USUAL_STEPS = 10**10
_STEPS_OF_A_CALL = 2**26
_SIDE_BY_SIDE = 256
_MEASURED = Cache(most=4096)


class MeasuredSpacing(NamedTuple):
    """The result of running the coupling at one spacing, on so many records."""

    spacing: int
    records: int
    failures: int | None
    """The number of records in which some copy differed, or None if so many did that the measurement stopped."""
    cost: float
    """η, the Clopper-Pearson upper limit on the probability that a record fails."""


@dataclass(frozen=True)
class Restarts:
    """Measures the cost of dependence in records of n pairs, and finds a spacing that a bound can afford.

    The result is the same on every run, since it has a seed of its own and runs on the host.
    """

    setup: Setup
    n: int
    delta: float
    confidence: float
    follows_training: bool = False
    """Whether the n pairs follow a training part. Time 0 then stands for the last pair of that part."""
    closest: float = 0
    """`auto` tries only spacings that are wider than this."""

    def spacing(self, bound: Bound, requested: int | str) -> Spacing:
        """Return the bound's spacing with its measured cost.

        For "auto" it is the first of `candidate_spacings` that leaves half of δ. A given spacing that leaves no δ is
        marked as inadmissible, with the first wider one that "auto" would take.
        """
        if isinstance(requested, int):
            if affordable := self._if_affordable(bound, requested, self.delta):
                return affordable
            return Spacing(requested, 0.0, self._first_affordable(bound, above=requested).steps)
        return self._first_affordable(bound, above=0)

    def measure(self, spacing: int, most_cost: float) -> MeasuredSpacing:
        """Measure the cost η at this spacing, giving up once it reaches `most_cost`. The result is cached."""
        if (steps := self._steps(spacing)) > MOST_STEPS:
            raise InputError(
                f"measuring the mixing at spacing {spacing:,} would take {steps:.1e} steps of the simulator, and the "
                f"limit is {MOST_STEPS:.0e}; lower n or its burn_in, or raise δ or the spacing"
            )
        floats = float_bytes(self.setup.system.plugin)
        system = self.setup.identity, floats, self.setup.system.burn_in, self.setup.is_float64
        key = system, self.n, self.follows_training, self.delta, self.confidence, spacing, most_cost
        return _MEASURED.get(key, partial(self._run_coupling, spacing, most_cost))

    def candidate_spacings(self, above: int = 0) -> Iterator[int]:
        """Yield the spacings to try, in rising order, that are wider than `above` and at most n/2.

        Close spacings are passed over where their many burn-ins would take minutes.
        """
        affordable = max(_USUAL_STEPS, 2 * self._steps(self.n))
        fitting = (spacing for spacing in _SPACINGS if max(above, self.closest) < spacing <= self.n // 2)
        return (spacing for spacing in fitting if self._steps(spacing) <= affordable)

    def _first_affordable(self, bound: Bound, above: int) -> Spacing:
        """Return the first spacing wider than `above` whose cost is under δ/2.

        If there is none, the bound is left with a single point, or is refused if it is held out.
        """
        widest = bound.widest_spacing(self.n)
        for spacing in self.candidate_spacings(above):
            if bound.size(self.n, spacing) > 1 and (affordable := self._if_affordable(bound, spacing, self.delta / 2)):
                return affordable
        if bound.is_held_out:
            raise held_out_spacing_error(self.n)
        note = (
            f"Restarted copies of {self.setup.system.name} did not merge with its records at any spacing, so a bound "
            "is left with one point. It never forgets its start to the last bit, or not within n steps."
        )
        return Spacing(widest, 0.0, note=note)

    def _if_affordable(self, bound: Bound, spacing: int, most_cost: float) -> Spacing | None:
        """Return the spacing with its measured cost, or None if that cost reaches `most_cost`.

        η is the probability of one event for the whole record, so the bound is charged exactly η. It is expressed as
        the β that would cost the bound as much.
        """
        couplings = bound.mixing_cost(self.n, spacing, 1.0)
        if not couplings:
            return Spacing(spacing, 0.0)
        measurement = self.measure(spacing, most_cost)
        if measurement.failures is None:
            return None
        note = (
            f"Mixing was measured, not proved: at spacing {spacing:,}, a restarted copy differed in "
            f"{measurement.failures:,} of {measurement.records:,} records. That takes {measurement.cost:.2g} from δ, "
            f"with confidence {self.confidence:g}."
        )
        return Spacing(spacing, measurement.cost / couplings, note=note)

    @property
    def _error_chance(self) -> float:
        """The chance that one measurement is wrong: 1 − confidence, split over all spacings that may be tried."""
        return (1 - self.confidence) / (1 + sum(spacing <= self.n // 2 for spacing in _SPACINGS))

    @property
    def _records(self) -> int:
        """The number of records to simulate: enough that, if none fails, η is at most a quarter of δ."""
        return math.ceil(-math.log(self._error_chance) / (self.delta / 4) / _SIDE_BY_SIDE) * _SIDE_BY_SIDE

    def _steps(self, spacing: int) -> float:
        """Return the simulator steps that measuring this spacing takes: three trajectories, and the burn-ins."""
        return float(self._records * self.n * (3 + self.setup.system.burn_in / spacing))

    def _run_coupling(self, spacing: int, most_cost: float) -> MeasuredSpacing:
        """Run the coupling on groups of records in threads, and count the failures after each span of blocks."""
        if noise_has_memory(self.setup):
            raise InputError(f"the mixing of {self.setup.system.name} cannot be measured: its {NOISE_HAS_MEMORY}")
        records = self._records
        steps = self.n + self.follows_training
        blocks = -(-steps // BLOCK)
        most_blocks = max(1, int(_STEPS_OF_A_CALL * blocks * records / _SIDE_BY_SIDE / self._steps(spacing)))
        groups = np.arange(records, dtype=np.uint32).reshape(-1, _SIDE_BY_SIDE)
        host = on_host(is_float64=self.setup.is_float64)
        couplings = [host.call(_begin, self.setup, group) for group in groups]

        def advance(span: Array, group: Array, coupling: _CoupledRuns) -> _CoupledRuns:
            return jax.block_until_ready(host.call(_advance, self.setup, group, coupling, span))

        first_block = 0
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while first_block < blocks:
                # Short calls at first, since a spacing that is too close shows at once.
                end_block = min(blocks, first_block + min(first_block + 1, most_blocks))
                span = np.array([first_block, end_block, spacing, steps], np.int32)
                couplings = list(pool.map(partial(advance, span), groups, couplings))
                first_block = end_block
                failures = sum(int(np.sum(coupling.has_failed)) for coupling in couplings)
                cost = 1.0
                if failures < records:
                    cost = float(betaincinv(failures + 1, records - failures, 1 - self._error_chance))
                if cost >= most_cost:
                    return MeasuredSpacing(spacing, records, None, 1.0)
        return MeasuredSpacing(spacing, records, failures, cost)


class _CoupledRuns(NamedTuple):
    """The state of the coupling for a group of records."""

    states: PyTree
    """Leaves of shape (3, records, …): the record's state, the compared copy, and the next copy, catching up."""
    has_failed: Array
    """Whether a compared copy's pair has differed from the record's, of shape (records,)."""


def _begin(setup: Setup, records: Array) -> _CoupledRuns:
    """Return the coupling at time 0 for the records of these numbers, with both copies equal to the record."""
    states = _burnt_in(setup.stepped, records, 0)
    return _CoupledRuns(jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), states), jnp.zeros(len(records), bool))


def _advance(setup: Setup, records: Array, coupling: _CoupledRuns, span: Array) -> _CoupledRuns:
    """Step the coupling through some blocks of noise. `span` is (first block, end block, spacing a, record length).

    Copy j starts at time (j − 1)a + 1, and is compared with the record from ja to (j + 1)a − 1. Comparing at all those
    times serves bounds on blocks too, as well as those on spaced points.
    """
    system = setup.stepped
    first_block, end_block, spacing, n = span
    noise_keys = _starts(system, records, 0)[1]
    step = jax.vmap(jax.vmap(system.step), (0, None))

    def restart(states: PyTree, time: Array) -> PyTree:
        fresh = _burnt_in(system, records, (time - 1) // spacing + 1)
        return jax.tree.map(lambda all_three, new: all_three.at[2].set(new), states, fresh)

    def hand_over(states: PyTree, time: Array) -> PyTree:
        return jax.tree.map(lambda all_three: all_three.at[1].set(all_three[2]), states)

    def keep(states: PyTree, time: Array) -> PyTree:
        return states

    def coupled_step(coupling: _CoupledRuns, noise_and_time: PyTree) -> tuple[_CoupledRuns, None]:
        noise, time = noise_and_time
        is_in_record = time < n  # the last block may run past the record's end
        must_restart = is_in_record & (time > 0) & ((time - 1) % spacing == 0)
        states = lax.cond(must_restart, restart, keep, coupling.states, time)
        states = lax.cond(time % spacing == 0, hand_over, keep, states, time)
        # Without this barrier XLA may take the step twice: once for the states, and once for the comparison.
        states, (x, y, _) = materialize(step(states, noise))
        x_differs, y_differs = ((part[0] != part[1]).reshape(len(records), -1).any(1) for part in (x, y))
        return _CoupledRuns(states, coupling.has_failed | (is_in_record & (x_differs | y_differs))), None

    def run_block(block: Array, coupling: _CoupledRuns) -> _CoupledRuns:
        times = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.int32)
        return states_after(coupled_step, coupling, (system.block_of_each(noise_keys, block), times))

    return lax.fori_loop(first_block, end_block, run_block, coupling)


def _starts(system: SteppedSystem, records: Array, copy: Array | int) -> tuple[PyTree, Array]:
    """Return the first states and the noise keys of copy number `copy` of each record. Copy 0 is the record itself."""
    keys = stream_keys(seed_words(0), Stream.RESTART, records)
    return jax.vmap(lambda key: system.start(jax.random.fold_in(key, copy)))(keys)


def _burnt_in(system: SteppedSystem, records: Array, copy: Array | int) -> PyTree:
    return system.burnt_in(*_starts(system, records, copy))
