"""Tests a simulator by itself, for `qbjax check`.

This only reports what it finds. Every study runs the same tests, and then mends the fault or withholds its verdict.
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array
from qbjax.errors import InputError
from qbjax.losses import Squared, Truncated, for_outputs
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.affinity import require_affine
from qbjax.study.adapters.contraction import refutation
from qbjax.study.adapters.episodes import in_episodes
from qbjax.study.adapters.setup import Setup, adapt_system
from qbjax.study.adapters.system import SystemAdapter
from qbjax.study.engine.segments import whole_records
from qbjax.study.engine.simulate import Simulator
from qbjax.study.engine.stepping import Stepping
from qbjax.study.record import Record
from qbjax.study.spec.conditions import setup_to_simulate
from qbjax.study.spec.study_file import Study
from qbjax.study.trial import simulation
from qbjax.study.truth.diagnosis import diagnose, needs_longer_burn_in, note_on_burn_in
from qbjax.study.truth.digits import held_steps
from qbjax.study.truth.problems import BASINS, DRIFT, FINITE, GROWTH, RANDOMNESS, Diagnosis, not_finite

_TRAJECTORIES = 512
_STEPS = 4000
_STANDARD_ERRORS = 5


class CheckResult(NamedTuple):
    """The result of one named check."""

    check: str
    problem: str | None
    """What is wrong, or None if the check passed."""


def check_system(plugin: Any, notes: list[str] | None = None, episode: int | None = None) -> list[CheckResult]:
    """Run the checks on a simulator, stopping after a failure on which the remaining checks depend.

    Args:
        plugin: an object that follows the `System` protocol, or a simulator that is already adapted.
        notes: a list that receives a note on what a study would mend by itself: a burn-in that it would lengthen.
        episode: the length of the episodes in which it will run, if any. It then needs no stationary law.

    Returns:
        The results, in the order of the checks.
    """
    results = []
    check = "shapes and tracing"  # the check under way, which an `InputError` is charged to
    try:
        with trial_settings():
            system = in_episodes(adapt_system(plugin), episode) if episode else adapt_system(plugin)
            validated = setup_to_simulate(system, Study(n=_STEPS))
            setup, d, _ = validated
            if system.is_affine:
                require_affine(setup)
            results.append(CheckResult(check, None))
            check = RANDOMNESS
            diagnosis = diagnose(validated, trusts_start=system.has_risk)
            if diagnosis.problem:
                return [*results, CheckResult(diagnosis.problem.check, diagnosis.problem.detail)]
            passed = (RANDOMNESS, GROWTH, DRIFT, BASINS) if system.needs_one_law else (RANDOMNESS,)
            results += [CheckResult(name, None) for name in passed]
            if system.needs_one_law:
                results.append(CheckResult("stationary start", _short_burn_in(system, diagnosis)))
            if needs_longer_burn_in(system, diagnosis) and notes is not None:
                notes.append(note_on_burn_in(system, diagnosis.burn_in))

            check = FINITE
            steps = max(64, min(_STEPS, 8 * _STEPS // d))
            if system.starts_at_rest:  # it may be meant to explode
                steps = held_steps(setup, steps).float32
            records = _ensemble(setup, steps, system.has_conditional_risk)
            results.append(CheckResult(check, _non_finite(records)))
            if any(result.problem for result in results):
                return results
            if system.lipschitz is not None:
                check = "Lipschitz constant"
                results.append(CheckResult(check, refutation(setup)))
            if system.has_risk or system.has_conditional_risk:
                check = "exact risks"
                results.append(CheckResult(check, _wrong_risks(system, records)))
    except InputError as error:
        results.append(CheckResult(check, str(error)))
    return results


def _short_burn_in(system: SystemAdapter, diagnosis: Diagnosis) -> str | None:
    """Return a message if the burn-in is too short, or None.

    That is a fault only where a simulator written as a class plainly starts its records too early. A study is more
    careful, and lengthens the burn-in to have a margin besides.
    """
    is_start_remembered = diagnosis.transient and max(diagnosis.transient / 2, diagnosis.memory) >= system.burn_in
    if not (system.has_states and is_start_remembered and needs_longer_burn_in(system, diagnosis)):
        return None
    return f"a burn-in of {system.burn_in:,} steps is too short to forget its start; give it {diagnosis.burn_in:,}"


def _ensemble(setup: Setup, steps: int, keep_states: bool) -> Record:
    """Simulate many independent records, stacked on a leading axis. A function's have only half of `steps` pairs."""
    if not setup.system.has_states:
        return simulation.simulate_each(setup, 0, Stream.RECORD, range(_TRAJECTORIES), steps // 2)
    return cast(Record, jax.device_get(on_host().call(_trajectories, setup, steps=steps, keep_states=keep_states)))


def _trajectories(setup: Setup, *, steps: int, keep_states: bool) -> Record:
    keys = stream_keys(seed_words(0), Stream.RECORD, jnp.arange(_TRAJECTORIES))
    stepping = Stepping(None, has_burn_in=True)
    return whole_records(Simulator(setup.stepped, stepping, keep_states=keep_states), keys, steps)[0]


def _non_finite(records: Record) -> str | None:
    """Return a message if any of the stacked records is not finite, or None. In a study, each is a failed trial."""
    count = len(records.y)
    diverged = sum(not Record(x, y).is_finite() for x, y in zip(records.x, records.y, strict=True))
    return not_finite(diverged, count).detail if diverged else None


def _wrong_risks(system: SystemAdapter, records: Record) -> str | None:
    """Return a message if an exact-risk hook disagrees with the simulated risk of a simple model, or None.

    The model predicts a multiple of the first regressor. A study tests the hooks with its own model.
    """
    level = 2 * float(records.y.std()) or 1.0
    y_shape = records.y.shape[1:-1]
    loss = for_outputs(Squared(level), *y_shape) if y_shape else Truncated(level)
    gain = 0.5 * records.y.std() / (records.x[:, 0].std() or 1)

    def predict(x: Array) -> Array:
        return jnp.full(y_shape, gain * x[0])

    y = np.moveaxis(np.asarray(records.y), 0, -2)
    observed = np.asarray(loss(y, np.broadcast_to(gain * records.x[:, 0], y.shape)), float).mean(1)
    stated = {}
    if system.has_risk:
        stated["risk"] = np.asarray(system.plugin.risk(predict, loss))
    if system.has_conditional_risk:
        risks_along_record = jax.vmap(lambda state: system.plugin.conditional_risk(state, predict, loss), -1)
        stated["conditional_risk"] = np.asarray(jax.jit(jax.vmap(risks_along_record))(records.states), float).mean(1)
    for name, values in stated.items():
        gaps = values - observed
        if not abs(gaps.mean()) <= _STANDARD_ERRORS * gaps.std() / len(gaps) ** 0.5 + 1e-5 * loss.maximum:
            return f"{name} gives {np.mean(values):.5g} for a model whose simulated risk is {observed.mean():.5g}"
    return None
