"""Everything that is tested of a simulator before its trials run. Studies and `qbjax check` share it."""

import math
from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np

from qbjax._xla.programs import Cache
from qbjax._xla.traces import kept
from qbjax.study.adapters.floats import float_bytes, is_built_in
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.noise_sample import draw_noise, fault_of_noise
from qbjax.study.adapters.parameters import without_keys
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.system import SystemAdapter
from qbjax.study.adapters.validation import Validated
from qbjax.study.truth.copies import Copies
from qbjax.study.truth.far_starts import diagnose_from_far_starts
from qbjax.study.truth.function_runs import diagnose_function, randomness_problem
from qbjax.study.truth.problems import RANDOMNESS, SAME_RECORD, Diagnosis, Problem, not_random

_SHORT_TEST_STEPS = 2**14
"""How many steps are run where only the memory is wanted. A stretch of the reference sample is seldom longer."""
_NEGLIGIBLE_BETA = 1e-6
_LAGS_OF_BETA = [2**power for power in range(10, 18)]
_CACHE = Cache()


def needs_runs(system: SystemAdapter) -> bool:
    """Whether the simulator must be tested by running it, which is so for a user's.

    The built-in systems start in their stationary law, have a proved burn-in, or are meant to start at rest.
    """
    return not (system.has_states and is_built_in(system.plugin))


def diagnose(validated: Validated, *, trusts_start: bool) -> Diagnosis:
    """Test that a user's simulator is random and reaches one stationary law, and measure how soon it does.

    The result follows from the simulator alone, and not from the study's seed. That of a class is cached, and a
    command keeps it on disk with the programs.

    Args:
        validated: the validated setup whose system is to be tested.
        trusts_start: the simulator gives an exact risk, which says what its law is. Far starts then matter only if its
            own start is seen not to be stationary. The trials' own records test that risk.
    """
    setup, system = validated.setup, validated.setup.system
    if isinstance(system, FunctionSystem):
        problem = randomness_problem(system)
        return diagnose_function(system) if system.needs_one_law and not problem else Diagnosis(problem=problem)
    if system.traces_differ:
        detail = (
            "initial, noise or step has randomness that ignores the key, such as NumPy's, and compiling freezes it; "
            "draw everything from the key, in noise or initial"
        )
        return Diagnosis(problem=not_random(detail))
    floats = float_bytes(system.plugin)
    key = setup.identity, floats, system.burn_in, system.is_stationary, setup.is_float64, trusts_start
    return _CACHE.get(key, lambda: kept((diagnose, key), lambda: _diagnose_class(validated, trusts_start)))


def with_stated_memory(diagnosis: Diagnosis, system: SystemAdapter) -> Diagnosis:
    """Return `diagnosis` with the memory that the system's own mixing coefficient β implies, if that is far longer.

    The test may have missed the cause of so long a memory, since no push need have reached it.
    """
    if system.beta is None or system.mixing == "estimated" or system.noise_kurtosis:  # a linear system has no regimes
        return diagnosis
    with suppress(Exception):  # a β that fails is named where a bound needs it
        lag = next((lag for lag in _LAGS_OF_BETA if system.beta(lag) <= _NEGLIGIBLE_BETA), math.inf)
        memory = lag / -math.log(_NEGLIGIBLE_BETA)
        if lag > _LAGS_OF_BETA[0] and memory > 4 * diagnosis.memory:
            return replace(diagnosis, memory=memory, far_points=None)
    return diagnosis


def needs_longer_burn_in(system: SystemAdapter, diagnosis: Diagnosis) -> bool:
    """Whether the measured burn-in is over 10% longer than the system's own, and no problem was found.

    The measured burn-in is a power of two with a margin in it, so 1,000 steps do for 1,024.
    """
    return not diagnosis.problem and diagnosis.burn_in > 1.1 * system.burn_in


def note_on_burn_in(system: SystemAdapter, steps: int) -> str:
    if not system.has_states:
        return (
            f"The function may not start in its stationary law, so the first {steps:,} pairs of each call are dropped. "
            "If its start is meant, give it `stationary = False`."
        )
    return (
        f"{system.name} may not forget its start within its burn-in of {system.burn_in:,} steps, so {steps:,} are "
        "used. If its start is meant, give it `stationary = False`."
    )


def _diagnose_class(validated: Validated, trusts_start: bool) -> Diagnosis:
    """Test a simulator that is a class: first its noise, and then how it forgets far starts.

    A short test is enough if the system is declared not stationary, or if its start is trusted and settles within its
    burn-in.
    """
    system = validated.setup.system
    if system.episode:
        return Diagnosis(problem=_problem_of_episodes(validated.setup))
    copies = Copies(validated.setup)
    if fault := fault_of_noise(draw_noise(validated.setup, 0)):
        return Diagnosis(problem=not_random(fault))
    if trusts_start or not system.is_stationary:
        short_test = diagnose_from_far_starts(copies, validated.d, _SHORT_TEST_STEPS)
        if short_test.problem and short_test.problem.check == RANDOMNESS:
            return short_test
        if not system.is_stationary or short_test.transient <= system.burn_in:
            return Diagnosis(memory=short_test.memory, far_points=short_test.far_points)
    return diagnose_from_far_starts(copies, validated.d)


def _problem_of_episodes(setup: Setup) -> Problem | None:
    """Test that episodes are random and independent, which is all that they need to be."""
    # With episodes of one step, the sample holds as many first states as draws of noise.
    one_step = replace(setup, system=replace(setup.system, episode=1), identity=(setup.identity, "one step"))
    drawn = draw_noise(one_step, 0)
    if fault := fault_of_noise(drawn.noise):
        return not_random(fault)
    leaves = map(np.asarray, jax.tree.leaves(without_keys(drawn)))
    return SAME_RECORD if all((leaf == leaf[:, :1]).all() for leaf in leaves) else None
