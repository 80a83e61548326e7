"""Tests whether a precision has the digits for a linear system from rest, whose signals may grow without limit.

The audit cannot settle that alone. It repeats a trial from the same fit, and nothing is finer than its own float64.

In a record whose outputs have the norm ‖y‖ and noise of size σ, least squares finds a coefficient to about σ/‖y‖. Once
the coefficient's last digit is as large as that, a claim on the estimate is judged on rounding. Soon after, the outputs
lose the noise itself. So a precision ε *holds* a record while ε·‖y‖ ≤ σ/16 for each output, in each of 16 runs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.programs import on_host
from qbjax.arrays import Array, PyTree
from qbjax.random import BLOCK, Stream, seed_words, stream_keys
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.truth.problems import Problem, too_few_digits

_RUNS = 16
_MOST_ROUNDING = 1 / 16
"""The largest last digit of a coefficient, as a share of its standard error."""


class HeldSteps(NamedTuple):
    """How many of a record's first steps each precision holds."""

    float32: int
    float64: int


def held_steps(setup: Setup, n: int) -> HeldSteps:
    """Count how many of n steps from rest each precision holds. The runs have a seed of their own."""
    counts = on_host(is_float64=True).call(_count_held, setup, np.int32(n))
    return HeldSteps(*(min(int(count), n) for count in np.asarray(counts)))


def digits_problem(setup: Setup, n: int) -> Problem | None:
    """Return the problem of a system from rest that outgrows the setup's precision within n steps, or else None."""
    if not setup.system.starts_at_rest:
        return None
    held = held_steps(setup, n)
    if held.float64 < n:
        return too_few_digits("float64", held.float64)
    return too_few_digits("float32", held.float32) if held.float32 < n and not setup.is_float64 else None


def _count_held(setup: Setup, n: Array) -> Array:
    """Return the fields of `HeldSteps`, counted over whole blocks of noise. No record is kept."""
    system = setup.stepped
    step = jax.vmap(system.step)
    states, noise_keys = jax.vmap(system.start)(stream_keys(seed_words(0), Stream.RECORD, jnp.arange(_RUNS)))

    # From rest, the first y is the noise alone. An output with no noise of its own is held to the largest.
    _, (_, first_y, _) = step(states, entry(system.block_of_each(noise_keys, jnp.int32(0)), 0))
    variances = (first_y**2).mean(0)
    variances = jnp.where(variances > 0, variances, variances.max())
    limits = (_MOST_ROUNDING / np.array([np.finfo(name).eps for name in HeldSteps._fields], float)) ** 2

    def take_step(carry: PyTree, noise: PyTree) -> tuple[PyTree, Array]:
        states, (_, y, _) = step(carry[0], noise)
        energies = carry[1] + y**2 / variances
        return (states, energies), energies.max() <= limits  # a NaN is not held

    def run_block(carry: PyTree) -> PyTree:
        index, counts, runs = carry
        runs, are_held = lax.scan(take_step, runs, system.block_of_each(noise_keys, index))
        return index + 1, counts + are_held.sum(0), runs

    def goes_on(carry: PyTree) -> Array:
        index, counts, _ = carry
        return (index * BLOCK < n) & (counts[-1] == index * BLOCK)

    return lax.while_loop(goes_on, run_block, (jnp.int32(0), jnp.zeros(2, int), (states, jnp.zeros_like(first_y))))[1]
