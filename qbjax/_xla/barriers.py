"""Optimisation barriers and related helpers, which steer how XLA fuses operations.

The helpers that accept NumPy arrays do the plain thing on them, and do not import JAX.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from qbjax.arrays import Array, Numeric, PyTree, State, namespace

AnyArray = TypeVar("AnyArray", bound=Array)

MOST_IN_A_KERNEL = 64
"""The largest number of sums that are taken in one reduction."""


def materialize(values: PyTree) -> PyTree:
    """Return the values behind a barrier on a CPU, so that they are computed once and stored.

    Without it, the CPU's compiler recomputes a cheap value in every loop that reads it.

    An accelerator gets no barrier, since its compiler weighs recomputing against the traffic to memory.
    """
    return barrier(values) if is_traced_for_cpu(values) else values


def materialize_together(*arrays: AnyArray) -> tuple[AnyArray, ...]:
    """`materialize` several arrays of one shape in a single loop.

    With a loop for each, a CPU would compute what they share once for each.

    The only CPU loop with several results is a reduction. So this reduces two copies of each array's bits with OR,
    which changes nothing and costs nothing.
    """
    if not is_traced_for_cpu(arrays) or is_traced_in_one_kernel(arrays):
        return arrays
    from jax import custom_jvp, lax

    @custom_jvp
    def unchanged(*arrays: AnyArray) -> tuple[AnyArray, ...]:
        twice = [lax.broadcast(array.view(f"uint{8 * array.itemsize}"), (2,)) for array in arrays]
        zeros = [np.zeros((), bits.dtype) for bits in twice]
        once = barrier(lax.reduce(twice, zeros, lambda ones, others: list(map(lax.bitwise_or, ones, others)), (0,)))
        return tuple(bits.view(array.dtype) for bits, array in zip(once, arrays, strict=True))

    unchanged.defjvp(lambda arrays, tangents: (unchanged(*arrays), tangents))  # bits have no derivative
    return unchanged(*arrays)


def barrier(values: PyTree) -> PyTree:
    """Return the values behind an optimisation barrier, on any device. NumPy arrays are returned as they are."""
    if _is_numpy(values) or is_traced_in_one_kernel(values):
        return values
    from jax import lax

    return lax.optimization_barrier(values)


def only_if(is_needed: Array, change: Callable[[State], State], state: State) -> State:
    """Return `change(state)` if `is_needed`, and otherwise `state`.

    It is a loop of zero or one iterations, so unlike `lax.cond` under `vmap`, it costs nothing if no item needs it.
    """
    if _is_numpy(state):
        return change(state) if is_needed else state
    import jax

    with jax.named_scope("only_if"):
        # Without the barrier, XLA would move the work out of the loop, and so always do it.
        return jax.lax.fori_loop(0, is_needed.astype(np.int32), lambda _, state: barrier(change(state)), state)


def clipped(values: Array, limit: Numeric) -> Array:
    """Clip the values to ±limit, keeping a NaN.

    A CPU gets two comparisons, since it spends several instructions on `clip`. An accelerator gets `clip`, since it
    would not fuse the comparisons, but store their input.
    """
    xp = namespace(values, limit)
    if not is_traced_for_cpu(values):
        return xp.clip(values, -limit, limit)
    values = xp.where(values < -limit, -limit, values)
    return xp.where(values > limit, limit, values)


def total(*columns: Array, term: Callable[..., Array] = lambda values: values) -> Array:
    """Return `term(*columns).sum(-1)`, for arrays that hold the points on their last axis.

    XLA's CPU reduction is not vectorised, so on a CPU eight slices are first added elementwise, in the loop that
    computes the term. That also makes it a blocked sum, as an accelerator's own is, which float32 needs to stay
    accurate.
    """
    points = columns[0].shape[-1]
    length = points // 8
    if length < 32 or not is_traced_for_cpu(columns):
        return term(*columns).sum(-1)

    def slice_terms(start: int, stop: int) -> Array:
        return term(*(column[..., start:stop] for column in columns))

    folded = materialize(sum(slice_terms(start, start + length) for start in range(0, 8 * length, length)))
    main_sum = total(folded) if length > 2**11 else folded.sum(-1)
    return main_sum + slice_terms(8 * length, points).sum(-1) if points % 8 else main_sum


def totals_in_one_kernel(terms: list[Array]) -> list[Array]:
    """Return the sum of each of several arrays of one shape over its last axis, from a single reduction.

    With a reduction for each, an accelerator would store whatever their terms have in common.
    """
    from jax import custom_jvp, lax

    @custom_jvp
    def totals(*terms: Array) -> list[Array]:
        zeros = [np.zeros((), term.dtype) for term in terms]
        return list(
            lax.reduce(list(terms), zeros, lambda sums, more: list(map(lax.add, sums, more)), (terms[0].ndim - 1,))
        )

    # JAX's own rule fails on some releases if one term does not depend on the variable.
    totals.defjvp(lambda terms, tangents: (totals(*terms), [tangent.sum(-1) for tangent in tangents]))
    return totals(*terms)


def as_among_many(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Wrap a function of one item so that it rounds as it does in a batch: under `vmap`, and behind a barrier.

    Fused in another way, XLA may merge other products into their sums, and a chaotic system magnifies that last bit.
    """
    import jax

    def on_one_item(*arguments: PyTree) -> PyTree:
        batch = jax.vmap(function)(*jax.tree.map(lambda leaf: leaf[None], arguments))
        return jax.tree.map(lambda leaf: leaf[0], materialize(batch))

    return on_one_item


def is_traced_in_one_kernel(values: PyTree) -> bool:
    """Return whether the values are JAX's, and the code being traced is for one kernel, which can hold no barrier."""
    if _is_numpy(values):
        return False
    from qbjax._xla.platform import is_in_one_kernel

    return is_in_one_kernel()


def _is_numpy(values: PyTree) -> bool:
    jax = sys.modules.get("jax")
    return jax is None or namespace(*jax.tree.leaves(values)) is np


def is_traced_for_cpu(values: PyTree) -> bool:
    """Return whether the values are JAX's, not NumPy's, and the code being traced is for a CPU."""
    if _is_numpy(values):
        return False
    from qbjax._xla.platform import is_for_cpu

    return is_for_cpu()
