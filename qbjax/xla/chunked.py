"""Carrying a large sample through steps of NumPy's random draws, in float64 and in pieces that fit a cache.

At each step, every sample meets a uniform mode and some normals, drawn in that order from the seed 0.
"""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.xla.batching import power_of_two_within, row_at
from qbjax.xla.programs import Subject, on_host
from qbjax.xla.walls import total

# One call takes a group of samples through a segment of steps, a chunk at a time.
_MOST_IN_GROUP, CHUNK, _SEGMENT = 2**15, 2**10, 24

_Function = Callable[..., PyTree]


class ChunkedSample:
    """`count` samples, each of which holds a few matrices of `size` rows."""

    def __init__(self, subject: Subject, count: int, *, size: int, modes: int, normals: int) -> None:
        self._subject, self._count, self._modes = subject, count, modes
        # A group's size follows from the state's alone, so that nearby systems share their programs.
        self._group = min(max(power_of_two_within(2**19 // size**2), CHUNK), _MOST_IN_GROUP)
        self.groups = -(-count // self._group)
        self.carries: list[PyTree] = []
        """For each group, with its chunks on the leading axis."""
        self._normals, self._used = normals, 0
        self._begins = json.dumps(np.random.default_rng(0).bit_generator.state)

    def leave_normals_out(self) -> None:
        self._begins, self._normals, self._used = self._segment().states[self._used], 0, 0

    def run(self, step: _Function, steps: int, begin: _Function | None = None) -> Iterator[Array]:
        """After each `step(subject, carry, modes, normals) -> (carry, values)`: the values' mean and mean square.

        `begin(subject, carry)` makes the first carry of a chunk from the one that it had.
        """
        while steps:
            if self._used == _SEGMENT:
                self._begins, self._used = self._segment().states[-1], 0
            start, self._used = self._used, min(_SEGMENT, self._used + steps)
            span = np.array([start, self._used])
            call = partial(on_host(is_float64=True).call, _loop, self._subject, span, step=step, begin=begin)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                found = pool.map(partial(_finished, call), self.carries, self._segment().draws)
            self.carries, sums = map(list, zip(*found, strict=True))
            steps, begin = steps - (self._used - start), None
            yield from np.sum(sums, (0, 1))[start : self._used] / self._count

    def _segment(self) -> "_Segment":
        return _draw(self._modes, self._normals, self._count, self._group, self._begins)


def _finished(call: _Function, *arguments: PyTree) -> PyTree:
    return jax.block_until_ready(call(*arguments))


class _Segment(NamedTuple):
    draws: list[tuple[Array, Array, Array]]
    """For each group and chunk: the modes and the normals of each step, and which samples count."""
    states: list[str]
    """Of the generator, before each step and after the last."""


@lru_cache(maxsize=16)
def _draw(modes: int, normals: int, count: int, group: int, state: str) -> _Segment:
    """Nearby systems use the same draws, which take longer to make than to use."""
    rng, states = np.random.default_rng(), [state]
    rng.bit_generator.state = json.loads(state)
    width = -(-count // group) * group
    chosen, noise = np.zeros((_SEGMENT, width), np.uint32), np.zeros((_SEGMENT, normals, width), np.float32)
    for step in range(_SEGMENT):
        chosen[step, :count] = rng.integers(modes, size=count, dtype=np.uint32)
        noise[step, :, :count] = rng.standard_normal((normals, count))
        states.append(json.dumps(rng.bit_generator.state))

    def in_chunks(values: Array) -> Array:
        shape = *values.shape[:-1], width // group, group // CHUNK, CHUNK
        return np.ascontiguousarray(np.moveaxis(values.reshape(shape), (-3, -2), (0, 1)))

    arrays = chosen.astype(np.min_scalar_type(modes)), noise, np.arange(width) < count
    return _Segment(on_host().put(list(zip(*map(in_chunks, arrays), strict=True))), states)


def _loop(
    subject: Subject, span: Array, carries: PyTree, draws: PyTree, *, step: _Function, begin: _Function | None
) -> PyTree:
    def run_chunk(own: PyTree) -> PyTree:
        carry, (modes, normals, is_counted) = own

        def advance(index: Array, state: PyTree) -> PyTree:
            carry, values = step(subject, state[0], *row_at((modes, normals), index))
            if values is None:
                return carry, state[1]
            counted = jnp.where(is_counted, values, 0)
            return carry, jax.lax.dynamic_update_index_in_dim(state[1], counted, index, 0, allow_negative_indices=False)

        first = begin(subject, carry) if begin else carry
        carry, values = jax.lax.fori_loop(span[0], span[1], advance, (first, jnp.zeros((_SEGMENT, CHUNK))))
        return carry, jnp.stack([total(values), total(values, term=jnp.square)], 1)

    return jax.lax.map(run_chunk, (carries, draws))
