"""Traces a user's `step` once for a whole run, however many programs call it.

A step that calls a solver takes a fifth of a second to trace, and a study calls it in some forty places.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from qbjax._xla.fingerprint import is_traced
from qbjax._xla.programs import Cache
from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.floats import float_attributes, structure, with_floats


class StepTraces:
    """Calls a simulator's `step` under `jax.jit`, which keeps its trace, its batched forms and its lowering.

    An instance must not outlive its run, since a step may read a global that changes before the next.
    """

    def __init__(self) -> None:
        self._jitted = Cache(most=None)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StepTraces, ()  # another process makes its own traces

    def __call__(self, plugin: Any, state: PyTree, noise: PyTree) -> PyTree:
        """Return `plugin.step(state, noise)`. The plug-in's traced floats are arguments, and its others constants."""
        floats = float_attributes(plugin)
        traced = [value for value in floats if is_traced(value)]
        constants = [None if is_traced(value) else value for value in floats]
        key: Any = (
            structure(plugin),
            tuple(value is None or (type(value), np.asarray(value).tobytes()) for value in constants),
        )
        return self._jitted.get(key, lambda: _jitted_step(plugin, constants))(traced, state, noise)


def _jitted_step(plugin: Any, constants: Sequence[Array | None]) -> Callable[..., PyTree]:
    """Return a function of the traced floats, a state and noise. The floats go where `constants` has None."""

    def filled(template: Any, floats: Sequence[Any]) -> Any:
        given = iter(floats)
        return (
            with_floats(template, [next(given) if value is None else value for value in constants])
            if floats
            else template
        )

    # The copy that is kept must hold no tracer, which would outlive its trace.
    kept = filled(plugin, [0.0 for value in constants if value is None])
    return jax.jit(lambda floats, state, noise: filled(kept, floats).step(state, noise))
