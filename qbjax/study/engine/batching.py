"""How many trials a device takes at once, and how it lays them out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax.arrays import Array, PyTree

MOST_BATCH = 2**20

_CACHED_VALUES = 2**17
_CPU_RECORD_VALUES = 2**26
_CPU_WIDTH = 128
_CPU_BATCH_VALUES = 2**26
_USUAL_MOST_BATCH = 2**15
# Noise, the record, losses and their temporaries, in bytes for each number of a record.
_DEVICE_BYTES_PER_VALUE = 32
# Two batches are in flight on an accelerator, so that it never waits for the host.
_DEVICE_MEMORY_SHARE = 0.35


@dataclass(frozen=True)
class Layout:
    """A batch holds `groups` × `width` trials. The groups run in turn and reuse one set of buffers."""

    groups: int
    width: int
    """Trials simulated side by side."""
    together: int
    """Of those, how many are fitted and bounded side by side."""
    members: int
    """Models of the class that are judged side by side, for the uniform event."""

    @property
    def batch(self) -> int:
        return self.groups * self.width


def choose_layout(
    device: Any, *, values: int, members: int, trials: int, is_stepwise: bool, batch: int | None
) -> Layout:
    """The layout for records of `values` numbers, judged for `members` models each.

    A CPU is fastest on what stays in its cache: one long record at a time, unless it must be simulated
    step by step, which vectorises only across trials. An accelerator takes all that its memory holds.
    """
    widest = batch or min(_power_of_two_within(2 * trials - 1), _USUAL_MOST_BATCH)
    if device.platform == "cpu":
        room = _CACHED_VALUES // values
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        room = int(_DEVICE_MEMORY_SHARE * memory) // (_DEVICE_BYTES_PER_VALUE * values)
    models = min(_power_of_two_within(room), _power_of_two_within(2 * members - 1))
    # Each trial of a uniform study keeps a few numbers for every member.
    together = _power_of_two_within(room * values // max(models * values, members))
    if device.platform != "cpu":
        width = min(together, widest)
        return Layout(-(-(batch or width) // width), width, width, models)

    together = min(together, 256, _power_of_two_within(batch or 256))
    width = together
    if is_stepwise:
        width = max(1, min(_CPU_WIDTH, widest, _CPU_RECORD_VALUES // values) // together) * together
    usual = max(16 * width if is_stepwise else 1, min(_CPU_BATCH_VALUES // (values * members), _USUAL_MOST_BATCH))
    return Layout(-(-(batch or usual) // width), width, together, models)


def map_in_groups(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    items: PyTree,
    count: Array,
    width: int,
    scratch: PyTree = None,
) -> PyTree:
    """Apply `function(group, scratch) -> (results, scratch)` to groups of `width` items, up to item `count`.

    `count` is traced, so a short last batch costs only its own trials and no compilation.
    """
    length = len(jax.tree.leaves(items)[0])
    if length == width:
        return function(items, scratch)[0]
    function = jax.jit(function)  # so that finding its shapes and running it share one trace

    def group(index: Array) -> PyTree:
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, index * width, width), items)

    def run(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        new, scratch = function(group(index), carry[1])
        write = partial(lax.dynamic_update_slice_in_dim, start_index=index * width, axis=0)
        return jax.tree.map(write, carry[0], new), scratch

    shapes = jax.eval_shape(function, group(0), scratch)[0]
    empty = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape[1:]), leaf.dtype), shapes)
    return lax.fori_loop(0, (count + width - 1) // width, run, (empty, scratch))[0]


def padded(items: PyTree, length: int) -> PyTree:
    """Host arrays brought to `length` along their leading axis by repeating the last entry."""
    return jax.tree.map(
        lambda leaf: leaf if len(leaf) == length else leaf[np.arange(length).clip(max=len(leaf) - 1)], items
    )


def _power_of_two_within(limit: int) -> int:
    return 1 << max(0, limit.bit_length() - 1)
