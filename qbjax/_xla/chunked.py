"""Runs a large Monte Carlo sample through many random steps, in float64 and in chunks that fit a CPU's cache.

At each step, every sample gets a uniformly chosen mode and some standard normals. NumPy draws them in that order, from
the seed 0. mixing/switching.py uses this to simulate the β of a switched system.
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

from qbjax._xla.barriers import total
from qbjax._xla.batching import power_of_two_within, row_at, with_row_at
from qbjax._xla.programs import Subject, on_host
from qbjax.arrays import Array, PyTree

# One compiled call takes a group of samples through up to _SEGMENT steps, CHUNK samples at a time.
_MOST_IN_GROUP, CHUNK, _SEGMENT = 2**15, 2**10, 24

_Callback = Callable[..., PyTree]


class ChunkedSample:
    """The state of `count` samples, and their position in the sequence of random draws.

    Args:
        subject: the object that is passed to each step. Its numbers are arguments of the compiled program.
        count: the number of samples.
        size: the number of rows of the few matrices that each sample holds, which sets the size of a group.
        modes: the number of modes to choose among at each step.
        normals: the number of normals that each sample gets at each step.
    """

    def __init__(self, subject: Subject, count: int, *, size: int, modes: int, normals: int) -> None:
        self._subject, self._count, self._modes = subject, count, modes
        # A group's size follows from the state's alone, so that nearby systems share their programs.
        self._group = min(max(power_of_two_within(2**19 // size**2), CHUNK), _MOST_IN_GROUP)
        self.groups = -(-count // self._group)
        self.carries: list[PyTree] = []
        """The state of each group, with its chunks on the leading axis. The caller sets it before the first `run`."""
        self._normals = normals
        # `_rng_state` is the generator's state at the start of the current segment, of which `_used` steps are taken.
        self._used = 0
        self._rng_state = json.dumps(np.random.default_rng(0).bit_generator.state)

    def leave_normals_out(self) -> None:
        """Draw only modes from now on, going on from the generator's present state."""
        self._rng_state = self._segment().states[self._used]
        self._normals = self._used = 0

    def run(self, step: _Callback, steps: int, begin: _Callback | None = None) -> Iterator[np.ndarray]:
        """Advance all samples, and yield for each step the mean and the mean square of its values, as shape (2,).

        Args:
            step: maps `(subject, carry, modes, normals)` to `(carry, values)` for one chunk. `modes` and `values` have
                shape (CHUNK,), and `normals` (normals, CHUNK). Values of None count as zeros.
            steps: how many steps to take.
            begin: if given, `begin(subject, carry)` makes a chunk's first carry from the one that it had.
        """
        while steps:
            if self._used == _SEGMENT:
                self._rng_state = self._segment().states[-1]
                self._used = 0
            start = self._used
            self._used = min(_SEGMENT, start + steps)
            span = np.array([start, self._used])
            call = partial(on_host(is_float64=True).call, _run_segment, self._subject, span, step=step, begin=begin)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                results = pool.map(partial(_call_and_wait, call), self.carries, self._segment().draws)
            self.carries, sums = map(list, zip(*results, strict=True))
            steps -= self._used - start
            begin = None
            yield from np.sum(sums, (0, 1))[start : self._used] / self._count

    def _segment(self) -> "_Segment":
        return _draw(self._modes, self._normals, self._count, self._group, self._rng_state)


def _call_and_wait(call: _Callback, *arguments: PyTree) -> PyTree:
    """Make the call and wait for its result, so that a thread has one computation running at a time."""
    return jax.block_until_ready(call(*arguments))


class _Segment(NamedTuple):
    """The random draws for `_SEGMENT` consecutive steps."""

    draws: list[tuple[Array, Array, Array]]
    """For each group: the modes, the normals, and a mask of the samples that are not padding.

    Their shapes are (chunks, steps, CHUNK), (chunks, steps, normals, CHUNK) and (chunks, CHUNK).
    """
    states: list[str]
    """The generator's state as JSON, before each step and after the last."""


@lru_cache(maxsize=16)
def _draw(modes: int, normals: int, count: int, group: int, state: str) -> _Segment:
    """Draw one segment, starting from the generator state `state`.

    The result is cached: nearby systems use the same draws, which take longer to make than to use.
    """
    states = [state]
    rng = np.random.default_rng()
    rng.bit_generator.state = json.loads(state)
    width = -(-count // group) * group
    chosen, noise = np.zeros((_SEGMENT, width), np.uint32), np.zeros((_SEGMENT, normals, width), np.float32)
    for step in range(_SEGMENT):
        chosen[step, :count] = rng.integers(modes, size=count, dtype=np.uint32)
        noise[step, :, :count] = rng.standard_normal((normals, count))
        states.append(json.dumps(rng.bit_generator.state))

    def in_chunks(values: np.ndarray) -> np.ndarray:
        shape = *values.shape[:-1], width // group, group // CHUNK, CHUNK
        return np.ascontiguousarray(np.moveaxis(values.reshape(shape), (-3, -2), (0, 1)))

    arrays = chosen.astype(np.min_scalar_type(modes)), noise, np.arange(width) < count
    return _Segment(on_host().put(list(zip(*map(in_chunks, arrays), strict=True))), states)


def _run_segment(
    subject: Subject, span: Array, carries: PyTree, draws: PyTree, *, step: _Callback, begin: _Callback | None
) -> PyTree:
    """Take each chunk of one group through the steps from `span[0]` up to `span[1]` of a segment.

    Returns the new carries, and the sums of each step's values and of their squares, of shape (chunks, _SEGMENT, 2).
    """

    def run_chunk(chunk: PyTree) -> PyTree:
        carry, (modes, normals, is_counted) = chunk

        def advance(index: Array, state: PyTree) -> PyTree:
            carry, history = state
            carry, values = step(subject, carry, *row_at((modes, normals), index))
            if values is None:
                return carry, history
            counted = jnp.where(is_counted, values, 0)
            return carry, with_row_at(history, counted, index)

        first = begin(subject, carry) if begin else carry
        carry, values = jax.lax.fori_loop(span[0], span[1], advance, (first, jnp.zeros((_SEGMENT, CHUNK))))
        return carry, jnp.stack([total(values), total(values, term=jnp.square)], 1)

    return jax.lax.map(run_chunk, (carries, draws))
