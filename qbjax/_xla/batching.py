"""Helpers that run one function over many items, in fixed shapes and in buffers that are reused."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from qbjax._xla.platform import is_for_cpu
from qbjax.arrays import Array, Numeric, PyTree


def map_in_groups(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    items: PyTree,
    count: Numeric,
    width: int,
    scratch: PyTree = None,
) -> PyTree:
    """Apply `function` to one group of `width` items after another, and return the results for all items.

    Args:
        function: maps `(group, scratch)` to `(results, scratch)`. A group and its results have a leading axis of
            `width`.
        items: a pytree whose leading axis is a multiple of `width`.
        count: how many items are wanted. Later groups are skipped, and their results are zeros. It is traced, so a
            short last batch costs only its own trials and no compilation.
        width: the number of items in a group.
        scratch: buffers that each call hands to the next, to write over.
    """
    length = len(jax.tree.leaves(items)[0])
    if length == width:
        return function(items, scratch)[0]
    function = jax.jit(function)  # so that finding its shapes and running it share one trace

    def group(index: Numeric) -> PyTree:
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, index * width, width), items)

    def run(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        all_results, scratch = carry
        results, scratch = function(group(index), scratch)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=index * width, axis=0)
        return jax.tree.map(write, all_results, results), scratch

    shapes = jax.eval_shape(function, group(0), scratch)[0]
    empty = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape[1:]), leaf.dtype), shapes)
    return lax.fori_loop(0, (count + width - 1) // width, run, (empty, scratch))[0]


def padded(items: PyTree, length: int) -> PyTree:
    """Pad NumPy arrays to `length` along their leading axis, by repeating the last entry."""
    return jax.tree.map(
        lambda leaf: leaf if len(leaf) == length else leaf[np.arange(length).clip(max=len(leaf) - 1)], items
    )


def side_by_side(function: Callable[..., PyTree], *items: PyTree) -> PyTree:
    """Map `function` over the leading axis of `items` with `vmap`.

    A single item is not batched, which keeps its loops and slices simple.
    """
    if len(jax.tree.leaves(items)[0]) > 1:
        return jax.vmap(function)(*items)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], items)))


def map_few(function: Callable[[Array], Array], items: Array) -> list[Array]:
    """Apply `function` to a few items: on a CPU in a loop, which compiles it once.

    An accelerator gets a copy for each item, since it would have to store the results of a loop.
    """
    return list(lax.map(function, items) if is_for_cpu() else map(function, items))


def row_at(rows: PyTree, index: Numeric) -> PyTree:
    """Return `leaf[index]` for each leaf. The index may be traced, and must not be negative."""
    take = partial(lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(take, rows)


def with_row_at(rows: PyTree, row: PyTree, index: Numeric) -> PyTree:
    """Return `rows` with `row` in the place that `row_at` would read."""
    put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False)
    return jax.tree.map(put, rows, row)


def buffer_for(like: PyTree, points: int, key: Array | None = None) -> PyTree:
    """Return uninitialised buffers shaped as `like`, but with `points` entries on the last axis.

    Under `vmap` over `key`, the buffers of all items are allocated as one. Without that, one item's would be copied to
    the others, which is a pass through memory.
    """

    def empty(shape: tuple[int, ...], dtype: np.dtype, words: Numeric) -> Array:
        allocate = custom_vmap(lambda _: lax.empty(shape, dtype))
        allocate.def_vmap(lambda size, _, words: (empty((size, *shape), dtype, words[0]), True))
        return cast(Array, allocate(words))

    words = np.uint32(0) if key is None else jax.random.key_data(key)
    return jax.tree.map(lambda leaf: empty((*leaf.shape[:-1], points), leaf.dtype, words), like)


def write_points(stored: PyTree, new: PyTree, *starts: Numeric) -> PyTree:
    """Return `stored` with `new` written over it, from the positions `starts` on the last axis or axes."""
    return jax.tree.map(lambda whole, piece: _write(whole, piece, starts), stored, new)


@custom_vmap
def _write(whole: Array, piece: Array, starts: tuple[Numeric, ...]) -> Array:
    corner = [jnp.int32(start) for start in (*[0] * (whole.ndim - len(starts)), *starts)]
    return lax.dynamic_update_slice(whole, piece, corner, allow_negative_indices=False)


@_write.def_vmap
def _write_batched(
    size: int, is_batched: list[Any], whole: Array, piece: Array, starts: tuple[Numeric, ...]
) -> tuple[Array, bool]:
    """Batch `_write` as one slice update, for items that share their `starts`.

    JAX's own rule makes a scatter, which checks its bounds at every element.
    """
    assert not any(is_batched[2])
    whole, piece = (
        array if has_batch_axis else lax.broadcast(array, (size,))
        for array, has_batch_axis in zip((whole, piece), is_batched, strict=False)
    )
    return _write(whole, piece, starts), True


@custom_vmap
def in_any_item(flag: Array) -> Array:
    """Under `vmap`, return one unbatched flag: whether `flag` is set for any item. Outside it, return `flag`.

    Use it as the condition of a loop or a branch. With a condition for each item, the loop or branch would copy all
    that it carries.
    """
    return flag


@in_any_item.def_vmap
def _in_any_item_batched(size: int, is_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_item(flags.any()), False


def power_of_two_within(limit: int) -> int:
    """Return the largest power of two that is at most `limit`, or 1 if `limit` is 0."""
    return 1 << max(0, limit.bit_length() - 1)
