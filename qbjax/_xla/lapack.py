"""Keeps `jnp.linalg` under `vmap` from deadlocking a CPU.

jaxlib splits a batch of factorisations over XLA's thread pool, and waits for the pieces on a thread of that pool. When
as many batches run at once as there are cores, every thread waits and none works. A single matrix is never split, so
each batch becomes a loop over its matrices, which gives the same numbers.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import jaxpr_as_fun

from qbjax.arrays import Array, PyTree

_NOT_LAPACK = ("cholesky_update_p", "lu_pivots_to_permutation_p", "symmetric_product_p")
_CALL_LAPACK = {value for name, value in vars(lax.linalg).items() if name.endswith("_p") and name not in _NOT_LAPACK}


def one_matrix_at_a_time(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Return an equivalent of `function` that gives LAPACK no batch of matrices, however deep in its loops."""

    def rewritten(*arguments: PyTree) -> PyTree:
        traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        flat_results = jaxpr_as_fun(_with_loops(traced))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(results), flat_results)

    return rewritten


def has_batch_for_lapack(traced: Any) -> bool:
    """Return whether a jaxpr, or one nested in it, gives LAPACK a batch of matrices."""
    return any(
        _batch_axes(equation) or any(map(has_batch_for_lapack, filter(_is_jaxpr, jax.tree.leaves(equation.params))))
        for equation in traced.eqns
    )


def _is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def _batch_axes(equation: Any) -> int:
    """Return how many leading axes of a LAPACK call's operands are a batch. For any other equation it is 0."""
    return max(operand.aval.ndim for operand in equation.invars) - 2 if equation.primitive in _CALL_LAPACK else 0


def _with_loops(traced: Any) -> Any:
    """Return a jaxpr with a loop in place of each batched LAPACK call. Any other value is returned as it is."""
    if not (_is_jaxpr(traced) and has_batch_for_lapack(traced)):
        return traced
    jaxpr = getattr(traced, "jaxpr", traced)
    if jaxpr is not traced:
        return traced.replace(jaxpr=_with_loops(jaxpr))
    return jaxpr.replace(
        eqns=[
            _as_loop(equation)
            if _batch_axes(equation)
            else equation.replace(params=jax.tree.map(_with_loops, equation.params))
            for equation in jaxpr.eqns
        ]
    )


def _as_loop(equation: Any) -> Any:
    """Return an equation with the same operands and results, which calls the primitive on each matrix in turn."""

    def looped(operands: tuple[Array, ...], axes: int = _batch_axes(equation)) -> PyTree:
        if not axes:
            return equation.primitive.bind(*operands, **equation.params)
        return lax.map(lambda inner: looped(inner, axes - 1), operands)

    # Under `jit` the whole loop is a single equation.
    (call,) = jax.make_jaxpr(jax.jit(looped))(tuple(operand.aval for operand in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
