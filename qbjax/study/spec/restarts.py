"""Measures how much of δ dependence costs, by coupling each record to restarted copies of its simulator.

A copy starts from a fresh burn-in one spacing before each spaced time, and is then fed the record's own noise. The
copies' pairs are independent. So if they equal the record's, bit for bit, its spaced pairs are too. The cost is an
upper confidence limit on the chance that some copy differs.

No two copies use the same noise for their pairs, which is why those are independent, as are the odd blocks, and the
even ones. A record *fails* if a copy's pair or block differs from its own by as little as one bit. A bound for
independent points then holds with δ − η, where η is the Clopper-Pearson upper limit on the chance of failing.

In a state of many numbers, some number always rounds the other way, and copies never become equal. Those are compared
*within a tolerance*, in float64. A record then fails if any number of a copy's pair, or of its state, is further from
its own than 2⁻¹⁶ of that number's spread (see tolerance.py). A copy's last step, one spacing after its first pair,
must be within 2⁻⁴⁰, and so must every step in a study that runs in float64. An offset, or a step that computes in
float32, raises these shares to 64 roundings, but never above 2⁻¹⁴. The row's note gives the share.

**Measured:** η, for this simulator, its `initial`, its burn-in and this n. **Proved from that:** except with chance η,
the spaced pairs or blocks equal independent ones, or lie within the tolerance of them. So with δ − η, a bound holds for
the losses at those nearby points. **Not proved, with a tolerance:** that β is small, or that those losses are the
record's own. A Lipschitz loss may differ by its constant times the tolerance, and one that jumps may differ at a point
that close to the jump. Nothing is charged for either, as nothing is for rounding. That float32 trials follow the
float64 simulator is left to the audit.

There are enough records that η ≤ δ/4 if none fails bit for bit: about 1,000 at δ = 0.05, and more as 1/δ. `spacing =
"auto"` takes the first of 1, 2, 3, 4, 5, 6, 8, 10, 13, … with η < δ/2, passing over any whose burn-ins take over 10¹⁰
steps. It tries them all bit for bit before it tries the tolerance, except that a state of 8 floats or more tries the
tolerance up to 100 before anything wider. A given spacing takes the place of those up to it, and of that 100 if it is
wider. It is `inadmissible` unless it is the first to pass, with η < δ, and the row then names the one that was.
`confidence` is split over all those spacings and both comparisons.

The measurement takes records · n · (3 + `burn_in`/spacing) steps on the CPU, once in a process, under its own seed.
"""

import itertools
import math
import os
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import betaincinv

from qbjax._xla.barriers import materialize
from qbjax._xla.programs import Cache, on_host
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax._xla.steps import states_after
from qbjax.arrays import Array, PyTree
from qbjax.bounds import Bound
from qbjax.errors import InputError
from qbjax.mixing.spacing import held_out_spacing_error
from qbjax.random import BLOCK, Stream, seed_words, stream_keys
from qbjax.study.adapters.floats import float_bytes
from qbjax.study.adapters.noise_sample import NOISE_HAS_MEMORY, noise_has_memory
from qbjax.study.adapters.parameters import entry, float_leaves, without_keys
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.system import SteppedSystem
from qbjax.study.spec.mixing_sources import Spacing
from qbjax.study.spec.tolerance import Tolerance, epsilon_of_step, tolerance_from

MOST_STEPS = 10**11
"""The most steps of the simulator that measuring one spacing may take."""

_SPACINGS = sorted({round(2 ** (third / 3)) for third in range(81)})
"""The spacings that `auto` tries, each about a quarter wider than the one before."""
_MANY_FLOATS, _LONGEST_WAIT = 8, 100
"""Copies of so many floats may become equal by luck, long after they came close. So long a wait is not worth it."""
_SAMPLED_COPY = 2**30
"""The number of the copies from which the tolerance is set. No record reaches it, so they are independent of all."""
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
    tolerance: float = 0.0
    """The share of each number's spread by which a copy could differ, or 0 if it had to be equal."""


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

        For "auto" it is the first that leaves half of δ. A given spacing that leaves no δ is marked as inadmissible,
        with the first wider one that "auto" would take. If there is none, the bound is left with a single point, or is
        refused if it is held out.
        """
        given = requested if isinstance(requested, int) else 0
        if given and not bound.mixing_cost(self.n, given, 1.0):
            return Spacing(given, 0.0)
        attempts = (pair for pair in self._attempts(given) if pair[0] == given or bound.size(self.n, pair[0]) > 1)
        found = next(filter(None, (self._if_affordable(bound, given, *attempt) for attempt in attempts)), None)
        if found and found.steps == given:
            return found
        found = found or self._one_point(bound)
        return Spacing(given, 0.0, found.steps) if given else found

    def survey(self, given: int = 0) -> list[MeasuredSpacing]:
        """Return the last measurement at each spacing, from the `given` one, if any, up to the one that is taken."""
        measurements = {}
        for spacing, is_exact in self._attempts(given):
            measurements[spacing] = self.measure(spacing, self._most_cost(spacing, given), is_exact=is_exact)
            if measurements[spacing].failures is not None:
                return [row for row in measurements.values() if row.spacing <= spacing]
        return list(measurements.values())

    def measure(self, spacing: int, most_cost: float, *, is_exact: bool = True) -> MeasuredSpacing:
        """Measure the cost η at this spacing, giving up once it reaches `most_cost`. The result is cached.

        Copies are compared bit for bit if `is_exact`, and otherwise within the tolerance.
        """
        if (steps := self._steps(spacing)) > MOST_STEPS:
            raise InputError(
                f"measuring the mixing at spacing {spacing:,} would take {steps:.1e} steps of the simulator, and the "
                f"limit is {MOST_STEPS:.0e}; lower n or its burn_in, or raise δ or the spacing"
            )
        key = self._system_key, self.n, self.follows_training, self.delta, self.confidence, spacing, most_cost, is_exact
        return _MEASURED.get(key, partial(self._run_coupling, spacing, most_cost, is_exact))

    def _attempts(self, given: int) -> list[tuple[int, bool]]:
        """Return the spacings to try, in order, each with whether copies must be equal. `given` is 0 for "auto".

        Beside the given one, they are wider than it and at most n/2. Close spacings are passed over where their many
        burn-ins would take minutes.
        """
        affordable = max(_USUAL_STEPS, 2 * self._steps(self.n))
        fitting = (spacing for spacing in _SPACINGS if max(given, self.closest) < spacing <= self.n // 2)
        spacings = [given] * bool(given) + [spacing for spacing in fitting if self._steps(spacing) <= affordable]
        floats = _MEASURED.get(self.setup.identity, partial(_floats_in_state, self.setup.stepped))
        wait = max(given, _LONGEST_WAIT) if floats >= _MANY_FLOATS else 0
        comparisons = (True, False) if self._most_spacings else (True,)
        attempts = itertools.product(spacings, comparisons)
        return sorted(attempts, key=lambda attempt: (attempt[0] > wait, not attempt[1]))

    def _most_cost(self, spacing: int, given: int) -> float:
        return self.delta if spacing == given else self.delta / 2

    def _one_point(self, bound: Bound) -> Spacing:
        if bound.is_held_out:
            raise held_out_spacing_error(self.n)
        note = (
            f"Restarted copies of {self.setup.system.name} did not merge with its records at any spacing, even within "
            "rounding, so a bound is left with one point. It never forgets its start, or not within n steps. A step "
            "counter or a key in its state has that effect too."
        )
        return Spacing(bound.widest_spacing(self.n), 0.0, note=note)

    def _if_affordable(self, bound: Bound, given: int, spacing: int, is_exact: bool) -> Spacing | None:
        """Return the spacing with its measured cost, or None if that cost is too high.

        η is the probability of one event for the whole record, so the bound is charged exactly η. It is expressed as
        the β that would cost the bound as much.
        """
        couplings = bound.mixing_cost(self.n, spacing, 1.0)
        if not couplings:
            return Spacing(spacing, 0.0)
        measurement = self.measure(spacing, self._most_cost(spacing, given), is_exact=is_exact)
        if measurement.failures is None:
            return None
        margin = "" if is_exact else f" by over {measurement.tolerance:.2g} of a coordinate's spread, in float64,"
        note = (
            f"Mixing was measured, not proved: at spacing {spacing:,}, a restarted copy differed{margin} in "
            f"{measurement.failures:,} of {measurement.records:,} records. That takes {measurement.cost:.2g} from δ, "
            f"with confidence {self.confidence:g}."
        )
        if not is_exact:
            note += (
                " It follows that the points lie that close to independent ones, and not that they are independent: "
                "what so small a change does to a loss is not charged."
            )
        return Spacing(spacing, measurement.cost / couplings, note=note)

    @property
    def _system_key(self) -> Hashable:
        setup = self.setup
        return setup.identity, float_bytes(setup.system.plugin), setup.system.burn_in, setup.is_float64

    @property
    def _most_spacings(self) -> int:
        """The most spacings that one search tries, if n > 1. A given one displaces spacing 1, so it adds none."""
        return sum(spacing <= self.n // 2 for spacing in _SPACINGS)

    def _error_chance(self, is_exact: bool) -> float:
        """Return the chance that one measurement is wrong.

        1 − confidence is cut into equal parts: one for each exact comparison, and one that all the others share.
        """
        part = (1 - self.confidence) / (1 + self._most_spacings)
        return part if is_exact else part / self._most_spacings

    @property
    def _records(self) -> int:
        """The number of records to simulate: enough that, if none fails, η is at most δ/4, or δ/2 with a tolerance."""
        return math.ceil(-math.log(self._error_chance(True)) / (self.delta / 4) / _SIDE_BY_SIDE) * _SIDE_BY_SIDE

    def _steps(self, spacing: int) -> float:
        """Return the simulator steps that measuring this spacing takes: three trajectories, and the burn-ins."""
        return float(self._records * self.n * (3 + self.setup.system.burn_in / spacing))

    def _tolerance(self) -> Tolerance:
        def from_a_sample() -> Tolerance:
            sample, epsilon = on_host(is_float64=True).call(_sample, self.setup)
            return tolerance_from(sample, float(epsilon), is_float64=self.setup.is_float64)

        return _MEASURED.get(self._system_key, from_a_sample)

    def _run_coupling(self, spacing: int, most_cost: float, is_exact: bool) -> MeasuredSpacing:
        """Run the coupling on groups of records in threads, and count the failures after each span of blocks."""
        if noise_has_memory(self.setup):
            raise InputError(f"the mixing of {self.setup.system.name} cannot be measured: its {NOISE_HAS_MEMORY}")
        records = self._records
        steps = self.n + self.follows_training
        blocks = -(-steps // BLOCK)
        most_blocks = max(1, int(_STEPS_OF_A_CALL * blocks * records / _SIDE_BY_SIDE / self._steps(spacing)))
        groups = np.arange(records, dtype=np.uint32).reshape(-1, _SIDE_BY_SIDE)
        host = on_host(is_float64=self.setup.is_float64 or not is_exact)
        tolerance = None if is_exact else self._tolerance()
        stopped = MeasuredSpacing(spacing, records, None, 1.0, float(tolerance.share) if tolerance else 0.0)

        def advance(span: tuple[int, ...], group: Array, coupling: _CoupledRuns | None) -> _CoupledRuns:
            coupling = coupling or host.call(_begin, self.setup, group)
            arguments = group, coupling, np.array(span, np.int32), tolerance
            return jax.block_until_ready(host.call(_advance, self.setup, *arguments))

        def result(couplings: list[Any]) -> MeasuredSpacing:
            failures = sum(int(np.sum(coupling.has_failed)) for coupling in couplings)
            cost = 1.0
            if failures < records:
                cost = float(betaincinv(failures + 1, records - failures, 1 - self._error_chance(is_exact)))
            return stopped._replace(failures=failures, cost=cost) if cost < most_cost else stopped

        # Most spacings are far too close, which the first copy of one group shows. Its failures are among the whole
        # run's, so stopping here changes no result.
        first_steps = min(steps, 2 * spacing)
        if result([advance((0, -(-first_steps // BLOCK), spacing, first_steps), groups[0], None)]) is stopped:
            return stopped
        couplings: list[_CoupledRuns | None] = [None] * len(groups)
        first_block = 0
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while first_block < blocks:
                # Short calls at first, since a spacing that is a little too close shows soon.
                end_block = min(blocks, first_block + min(first_block + 1, most_blocks))
                span = first_block, end_block, spacing, steps
                couplings = list(pool.map(partial(advance, span), groups, couplings))
                first_block = end_block
                if result(couplings) is stopped:
                    return stopped
        return result(couplings)


class _CoupledRuns(NamedTuple):
    """The state of the coupling for a group of records."""

    states: PyTree
    """Leaves of shape (3, records, …): the record's state, the compared copy, and the next copy, catching up."""
    has_failed: Array
    """Whether a compared copy has differed from the record, of shape (records,)."""


def _begin(setup: Setup, records: Array) -> _CoupledRuns:
    """Return the coupling at time 0 for the records of these numbers, with both copies equal to the record."""
    states = _burnt_in(setup.stepped, records, 0)
    return _CoupledRuns(jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), states), jnp.zeros(len(records), bool))


def _advance(
    setup: Setup, records: Array, coupling: _CoupledRuns, span: Array, tolerance: Tolerance | None
) -> _CoupledRuns:
    """Step the coupling through some blocks of noise. `span` is (first block, end block, spacing a, record length).

    Copy j starts at time (j − 1)a + 1, and is compared with the record from ja to (j + 1)a − 1. Comparing at all those
    times serves bounds on blocks too, as well as those on spaced points. With no `tolerance`, pairs must be equal.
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
        if tolerance:
            differs = tolerance.is_exceeded((states, x, y), is_last=(time + 1) % spacing == 0)
        else:
            differs = jnp.logical_or(*((part[0] != part[1]).reshape(len(records), -1).any(1) for part in (x, y)))
        return _CoupledRuns(states, coupling.has_failed | (is_in_record & differs)), None

    def run_block(block: Array, coupling: _CoupledRuns) -> _CoupledRuns:
        times = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.int32)
        return states_after(coupled_step, coupling, (system.block_of_each(noise_keys, block), times))

    return lax.fori_loop(first_block, end_block, run_block, coupling)


def _sample(setup: Setup) -> tuple[PyTree, float]:
    """Return independent draws of (state, x, y), and the machine epsilon of the step.

    They are taken a block after the burn-in, which may be too short to spread the states out.
    """
    system = setup.stepped
    states, noise_keys = _starts(system, jnp.arange(_SIDE_BY_SIDE, dtype=jnp.uint32), _SAMPLED_COPY)
    inputs = system.burnt_in(states, noise_keys, last_block=1), entry(system.block_of_each(noise_keys, jnp.int32(1)), 0)
    states, (x, y, _) = jax.vmap(system.step)(*inputs)
    return without_keys((states, x, y)), epsilon_of_step(system, *entry(inputs, 0))


def _floats_in_state(system: SteppedSystem) -> int:
    with trial_settings():
        state = jax.eval_shape(lambda: system.first_state(fast_key(seed_words(0))))
    return sum(leaf.size for leaf in float_leaves(state))


def _starts(system: SteppedSystem, records: Array, copy: Array | int) -> tuple[PyTree, Array]:
    """Return the first states and the noise keys of copy number `copy` of each record. Copy 0 is the record itself."""
    keys = stream_keys(seed_words(0), Stream.RESTART, records)
    return jax.vmap(lambda key: system.start(jax.random.fold_in(key, copy)))(keys)


def _burnt_in(system: SteppedSystem, records: Array, copy: Array | int) -> PyTree:
    return system.burnt_in(*_starts(system, records, copy))
