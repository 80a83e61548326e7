"""Keeps the trace of a user's `step` for a whole run, however many programs call it.

A step that calls a solver takes a fifth of a second to trace, and a study calls it in some forty places.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from qbjax._xla.fingerprint import is_traced
from qbjax._xla.folding import Folder
from qbjax._xla.operations import calls_back
from qbjax._xla.programs import Cache
from qbjax.arrays import Array, PyTree
from qbjax.study.adapters.floats import float_attributes, structure, with_floats

FixedFloats = tuple[tuple[int, float], ...]
"""The values of some of a plug-in's scalar floats, each with its place among the `float_attributes`."""


class StepTraces:
    """Calls a simulator's `step` under `jax.jit`, which keeps its trace, its batched forms and its lowering.

    An instance must not outlive its run, since a step may read a global that changes before the next.
    """

    def __init__(self) -> None:
        self._jitted = Cache(most=None)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StepTraces, ()  # another process makes its own traces

    def __call__(self, plugin: Any, state: PyTree, noise: PyTree, fixed: FixedFloats | None = None) -> PyTree:
        """Return `plugin.step(state, noise)`. The plug-in's traced floats are arguments, and its others constants.

        With `fixed`, from `deciding_floats`, whatever follows from those and from constants is worked out in advance.
        """
        step, traced = self._step_and_traced_floats(plugin)
        if fixed is not None:
            step = self._jitted.get((step, fixed), partial(_folded, step, _by_place_among(traced, fixed)))
        return step(list(traced.values()), state, noise)

    def deciding_floats(
        self, plugin: Any, state: PyTree, noise: PyTree, values: Sequence[np.ndarray]
    ) -> FixedFloats | None:
        """Return the floats that decide whether the step calls back to the host, as the times of a solver do.

        `values` are those of all the plug-in's floats. The result is None if no such choice can be made in advance.
        """
        step, traced = self._step_and_traced_floats(plugin)
        inputs = list(traced.values()), state, noise
        if not calls_back(step, *inputs):
            return None
        scalars = tuple((place, float(values[place])) for place in traced if not values[place].ndim)
        folder = Folder()
        folder.call(step, inputs, _by_place_among(traced, scalars))
        places = {list(traced)[source] for sources in folder.deciding for source in sources}
        return tuple(scalar for scalar in scalars if scalar[0] in places) if folder.deciding else None

    def _step_and_traced_floats(self, plugin: Any) -> tuple[Callable[..., PyTree], dict[int, Array]]:
        """Return what `_jitted_step` does, and the plug-in's traced floats by their place among all its floats."""
        floats = float_attributes(plugin)
        constants = [None if is_traced(value) else value for value in floats]
        key: Any = (
            structure(plugin),
            tuple(value is None or (type(value), np.asarray(value).tobytes()) for value in constants),
        )
        traced = {place: value for place, value in enumerate(floats) if is_traced(value)}
        return self._jitted.get(key, lambda: _jitted_step(plugin, constants)), traced


def _by_place_among(traced: dict[int, Array], fixed: FixedFloats) -> dict[int, float]:
    """Return the values of those fixed floats that are traced, by their place among the traced ones."""
    return {list(traced).index(place): value for place, value in fixed if place in traced}


def _folded(step: Callable[..., PyTree], known: dict[int, float]) -> Callable[..., PyTree]:
    return jax.jit(lambda *inputs: Folder().call(step, inputs, known))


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
