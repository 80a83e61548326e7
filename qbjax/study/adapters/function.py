"""Simulators written as a plain function, with no JAX in them."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qbjax.arrays import Array
from qbjax.errors import InputError, blaming_plugins
from qbjax.random import Stream
from qbjax.study.record import Record

# Existing simulators often keep global state, so only one call runs at a time in a process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class FunctionSystem:
    """`simulate(rng, n, **arguments) -> (x of shape (n, d), y of shape (n,))`, run on the host."""

    simulate: Callable[..., tuple[Array, Array]]
    arguments: Mapping[str, Any]

    def pairs(self, seed: int, stream: Stream, index: int, n: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), int(index))))
        name = getattr(self.simulate, "__name__", "simulate")
        wanted = f"{name} must return (x, y) with shapes (n, d) and (n,), here for n = {n}"
        with _ONE_AT_A_TIME, blaming_plugins():
            returned = self.simulate(rng, n, **self.arguments)
            try:
                with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, and fails its trial
                    x, y = (np.array(part, np.float32) for part in returned)
            except (TypeError, ValueError):
                raise InputError(f"{wanted}; it returned a {type(returned).__name__} that is no such pair") from None
        if x.ndim != 2 or len(x) != n or not x.size or y.shape != (n,):
            raise InputError(f"{wanted}; it returned shapes {x.shape} and {y.shape}")
        return x, y

    def records(self, seed: int, stream: Stream, indices: Iterable[int], n: int, burn_in: int = 0) -> Record:
        """A record for each index, stacked on a leading axis."""
        xs, ys = zip(*(self.pairs(seed, stream, index, burn_in + n) for index in indices), strict=True)
        if len({x.shape for x in xs}) > 1:
            raise InputError("the simulator returned x with different numbers of columns; keep d fixed")
        return Record(np.stack([x[burn_in:].T for x in xs]), np.stack([y[burn_in:] for y in ys]))
