"""Has a CPU compile a whole function, with its loops, into one kernel.

XLA otherwise makes a kernel of each fused operation, and its runtime interprets the loops around them. Within one
kernel a step of a loop costs nanoseconds. It also compiles sooner.

XLA does this by itself for very small loops, by marking them as a "small call". The same mark is set here. Should a
release ignore it, the function is compiled as any other.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from qbjax._xla.barriers import MOST_IN_A_KERNEL, barrier, totals_in_one_kernel
from qbjax._xla.operations import equations_of
from qbjax._xla.platform import is_for_cpu, is_in_one_kernel, tracing_one_kernel
from qbjax.arrays import Array, PyTree

VECTORISES_SUMS = jax.__version_info__ < (0, 12)
"""Whether such a kernel may reorder a sum, which vectorising it needs. Later releases of JAX do not let it."""

_SUPPORTED = (
    {"abs", "add", "ceil", "clamp", "div", "floor", "integer_pow", "max", "min", "mul", "neg", "rem", "round", "sign"}
    | {"cos", "erf", "exp", "expm1", "log", "log1p", "logistic", "pow", "rsqrt", "sin", "sqrt", "square", "sub", "tanh"}
    | {"and", "eq", "ge", "gt", "is_finite", "le", "lt", "ne", "not", "or", "select_n", "xor", "stop_gradient"}
    | {"bitcast_convert_type", "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "iota", "reshape"}
    | {"dynamic_slice", "dynamic_update_slice", "gather", "slice", "split", "squeeze", "stack", "transpose", "unstack"}
    | {"custom_jvp_call", "custom_vmap_call", "jit", "scan", "while"}
    | {"reduce", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"}
)
"""The primitives that such a kernel is known to hold. Others, such as a scatter or a barrier, abort the process."""
_TYPES = {"bool", "float32", "float64", "int32", "int64", "uint32", "uint64"}
_SHORT_BLOCK, _LONG_BLOCK, _MANY_BLOCKS = 256, 2048, 32


def fits_one_kernel(function: Callable[..., PyTree], *arguments: PyTree) -> bool:
    """Return whether `function(*arguments)` is for a CPU, and does nothing that one kernel cannot."""
    return _traced_for_one_kernel(function, arguments) is not None


def in_one_kernel(function: Callable[..., PyTree], *buffers: PyTree) -> PyTree:
    """Return `function(*buffers)`, from one kernel if it `fits_one_kernel`. Barriers within it are left out.

    The function must write into each of the `buffers` and return it. It closes over its other inputs.
    """
    traced = _traced_for_one_kernel(function, buffers)
    return _as_one_kernel(*traced, buffers) if traced else function(*buffers)


def summed_in_place(sums: Callable[[], PyTree]) -> PyTree:
    """Return `sums()`, which takes views of some long arrays and sums over them, without storing those views.

    Within a loop, XLA would find that the views never change, and store them before the loop, even if it never runs.
    """
    traced = _traced_for_one_kernel(sums, ()) if VECTORISES_SUMS else None
    if traced:
        return _as_one_kernel(*traced, ())
    # Behind one barrier, the arrays seem to change whenever any other input does.
    program, shapes = jax.make_jaxpr(lambda: sums(), return_shape=True)()
    results = _run(program, barrier(list(map(jnp.asarray, program.consts))))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def sums_in_one_pass(terms: Callable[..., list[Array]], *columns: PyTree) -> Array:
    """Return the sum of each vector of `terms(*columns)`, stacked. The points are on the last axis of each leaf.

    One loop of a CPU reads the points and takes dozens of sums, and stores no term. It sums a block of points at a
    time, which float32 needs to stay accurate.
    """
    points = jax.tree.leaves(columns)[0].shape[-1]
    # Long blocks are quicker, and their rounding averages out only if there are many.
    longest = min(points, max(_SHORT_BLOCK, min(points // _MANY_BLOCKS, _LONG_BLOCK)))
    # A length that divides the points saves compiling the terms again for the remainder.
    length = next((each for each in range(longest, longest // 2, -1) if points % each == 0), longest)
    whole = points - points % length

    def sums_of_blocks() -> Array:
        def between(start: int, stop: int) -> Array:
            shape = -1, min(length, stop - start)
            cut = jax.tree.map(lambda leaf: leaf[..., start:stop].reshape(*leaf.shape[:-1], *shape), columns)
            blocks = jax.vmap(terms, -2)(*cut)
            groups = (blocks[first : first + MOST_IN_A_KERNEL] for first in range(0, len(blocks), MOST_IN_A_KERNEL))
            return jnp.stack([sums for group in groups for sums in totals_in_one_kernel(group)])

        return jnp.concatenate([between(*ends) for ends in ((0, whole), (whole, points)) if ends[0] < ends[1]], 1)

    return in_one_kernel(sums_of_blocks).sum(1)


def _as_one_kernel(program: Any, shapes: PyTree, buffers: PyTree) -> PyTree:
    """Run a jaxpr from `_traced_for_one_kernel` on the `buffers`."""

    @jax.jit
    def kernel(constants: list[Array], leaves: list[Array]) -> tuple[list[Array], Array]:
        # The calls within it would inherit the mark, and then could not be fused.
        with set_xla_metadata(xla_cpu_small_call="false", inlineable="true"):
            results = _run(program, constants, *leaves)
            # An input that nothing reads aborts the process, and XLA may simplify its only reader away.
            return results, jnp.array([leaf[(0,) * leaf.ndim] for leaf in constants], jnp.float32)

    inputs = barrier(jax.tree.map(jnp.asarray, (list(program.consts), jax.tree.leaves(buffers))))
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        results_and_reads = kernel(*inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), barrier(results_and_reads)[0])


def _run(program: Any, constants: list[Array], *arguments: Array) -> list[Array]:
    """Run a jaxpr with these values in place of the ones that it closed over."""
    return jax.core.eval_jaxpr(getattr(program, "jaxpr", program), constants, *arguments)


def _traced_for_one_kernel(function: Callable[..., PyTree], arguments: PyTree) -> tuple[Any, PyTree] | None:
    """Return the function's jaxpr and the shapes of its results, or None if one kernel cannot hold it."""
    if not is_for_cpu() or is_in_one_kernel():
        return None
    with tracing_one_kernel():
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    equations = list(equations_of(program))
    arrays = [*program.consts, *program.in_avals, *(variable.aval for each in equations for variable in each.outvars)]
    has_plain_arrays = all(str(array.dtype) in _TYPES and array.size for array in arrays)
    return (program, shapes) if has_plain_arrays and {each.primitive.name for each in equations} <= _SUPPORTED else None
