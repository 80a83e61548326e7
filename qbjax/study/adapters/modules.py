"""Models that are Equinox modules, or whose parameters are. The engine sees only their arrays."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax

from qbjax.arrays import Array, PyTree
from qbjax.models.gradient import started
from qbjax.models.modules import split
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.setup import Setup

GIVEN_BY_THE_STUDY = ("key", "d", "q")
"""To the constructor of a module, if it names them."""


class EquinoxModel(SimpleNamespace):
    """Its members are closures, so its floats are compiled in: traced, they would be taken for weights.

    It takes the `__module__` of what it wraps, whose code a cluster must be sent.
    """


def as_model(module: Any, arguments: Mapping[str, Any]) -> EquinoxModel:
    """A module that maps x to a prediction. A class is made anew in each trial; an object is every trial's start."""

    def init(key: Array, d: int, q: int | None = None) -> PyTree:
        if not isinstance(module, type):
            return module
        offered = zip(GIVEN_BY_THE_STUDY, (key, d, q), strict=True)
        named = inspect.signature(module).parameters
        return module(
            **{name: value for name, value in offered if name in named and value is not None} | dict(arguments)
        )

    return EquinoxModel(init=init, predict=lambda module, x: module(x), __module__=module.__module__)


def with_arrays_alone(setup: Setup, d: int, n: int) -> ModelAdapter:
    """The model as it is, unless its parameters hold modules with more than arrays in them."""
    model, plugin, found = setup.model, setup.model.plugin, []
    if "equinox" not in sys.modules or is_built_in(plugin) or model.fits_by == "numpy":
        return model
    makers: dict[str, Callable[..., PyTree]] = {
        "init": partial(started, plugin, y_shape=setup.y_shape),
        "fit": lambda *given: plugin.fit(*given),
        "fit_shuffled": lambda *given: plugin.fit_shuffled(*given),
        "members": lambda *given: plugin.members(*given),
    }

    def make(key: Array) -> None:
        record = setup.blank_record(d, n)
        pairs = key, record.x.T, record.y.T
        given = {"init": (key, d), "fit": pairs, "fit_shuffled": (*pairs, record.position), "members": ()}
        found.append(split(makers[model.fits_by](*given[model.fits_by]))[1])

    jax.eval_shape(make, jax.random.key(0))
    if not (rebuild := found[0]):
        return model

    def flat(maker: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return lambda *given: split(maker(*given))[0]

    def predict(params: PyTree, x: Array) -> Array:
        return plugin.predict(rebuild(params), x)

    members = {name: flat(maker) for name, maker in makers.items()}
    return replace(
        model, plugin=EquinoxModel(**members, predict=predict, __module__=plugin.__module__), rebuild=rebuild
    )
