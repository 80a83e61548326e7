"""The adapter for simulators that are written as a plain function, with no JAX in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from qbjax.arrays import Array
from qbjax.errors import InputError
from qbjax.interfaces import DEFAULT_BURN_IN, SYSTEM_HOOKS
from qbjax.random import Stream, stream_generator
from qbjax.study.adapters.global_generators import seeded_like
from qbjax.study.adapters.hooks import read_hooks
from qbjax.study.adapters.system import SystemAdapter
from qbjax.study.record import Record

COLUMNS_VARY = "the simulator returned x or y with different numbers of columns; keep d and q the same in every call"


@dataclass(frozen=True, kw_only=True)
class FunctionSystem(SystemAdapter):
    """A simulator that is a function, and runs on the host.

    `simulate(rng, n, **arguments)` takes a NumPy generator. It returns x, of shape (n, d), and y, of shape (n,) or
    (n, q).
    """

    simulate: Callable[..., tuple[Array, Array]]
    arguments: Mapping[str, Any]
    name: str = "a simulator given as a function"

    def record(self, seed: int, stream: Stream, index: int, n: int, dtype: DTypeLike = np.float32) -> Record:
        """Simulate record number `index` of a random stream: n pairs, after a burn-in that is dropped."""
        # The runs of a reference sample are short, so any transient at their start would weigh heavily.
        dropped = max(self.burn_in, DEFAULT_BURN_IN if stream == Stream.REFERENCE else 0)
        rng = stream_generator(seed, stream, index)
        with seeded_like(rng):
            x, y = self._pairs(rng, dropped + n, dtype)
        return Record(x[dropped:].T, y[dropped:].T)

    def _pairs(self, rng: np.random.Generator, n: int, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
        """Call the user's function for n pairs, and refuse a result of the wrong form.

        The pairs are on the first axis.
        """
        name = getattr(self.simulate, "__name__", "simulate")
        requirement = (
            f"{name} must return (x, y) with shapes (n, d) and (n,), or (n, q) for a vector y, here for n = {n}"
        )
        returned = self.simulate(rng, n, **self.arguments)
        try:
            with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, and fails its trial
                x, y = (np.array(part, dtype) for part in returned)
        except (TypeError, ValueError):
            raise InputError(f"{requirement}; it returned a {type(returned).__name__} that is no such pair") from None
        if x.ndim != 2 or len(x) != n or not x.size or y.ndim not in (1, 2) or len(y) != n or not y.size:
            raise InputError(f"{requirement}; it returned shapes {x.shape} and {y.shape}")
        return x, y


def adapt_function(simulate: Callable[..., tuple[Array, Array]], arguments: Mapping[str, Any]) -> FunctionSystem:
    """Wrap a simulator that is a function. The only hook that it can have is the attribute `stationary`."""
    stated = read_hooks(simulate, {"stationary": SYSTEM_HOOKS["stationary"]}).stated
    return FunctionSystem(simulate=simulate, arguments=arguments, is_stationary=bool(stated.get("stationary", True)))
