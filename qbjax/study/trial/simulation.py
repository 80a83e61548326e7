"""The plain simulation: draw a trial's noise, then take one step after another, on the host."""

from collections.abc import Callable, Iterable
from functools import partial

import jax
import numpy as np
from jax import lax

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.parameters import stacked
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.xla.programs import on_host
from qbjax.xla.walls import as_among_many


def simulate(
    setup: Setup, seed: int, stream: Stream, index: int, n: int, *, keep_states: bool = False, is_float64: bool = False
) -> Record:
    """n pairs, as NumPy arrays. The draws are the same in either precision."""
    if isinstance(setup.system, FunctionSystem):
        record = setup.system.record(seed, stream, index, n)
        return Record(record.x.astype(float), record.y.astype(float)) if is_float64 else record
    address = seed_words(seed), np.uint32(stream), np.uint32(index)
    drawn = jax.device_get(on_host().call(_draw, setup, *address, burn_in=setup.system.burn_in, n=n))
    x, y, states = on_host(is_float64=is_float64).call(_run, setup, *drawn, keep_states=keep_states)
    return Record(*jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), 0, -1), (x, y, states)))


def simulate_each(setup: Setup, seed: int, stream: Stream, indices: Iterable[int], n: int, **options: bool) -> Record:
    """A record for each index, stacked on a leading axis."""
    records = [simulate(setup, seed, stream, index, n, **options) for index in indices]
    if len({len(record.x) for record in records}) > 1:
        raise InputError("the simulator returned x with different numbers of columns; keep d fixed")
    return Record(*stacked([(record.x, record.y, record.states) for record in records]))


def _draw(setup: Setup, seed: Array, stream: Array, index: Array, *, burn_in: int, n: int) -> PyTree:
    return setup.stepped.randomness(stream_key(seed, stream, index), burn_in, n)


def _run(setup: Setup, state: PyTree, burn_in_noise: PyTree, noise: PyTree, *, keep_states: bool) -> PyTree:
    step: Callable[..., PyTree] = partial(setup.stepped.step, keep_state=keep_states)
    if not is_built_in(setup.system.plugin):  # ours forget their rounding, and are far quicker without this
        step = as_among_many(step)
    state, _ = lax.scan(step, state, burn_in_noise)
    return lax.scan(step, state, noise)[1]
