"""Adapts models that are Equinox modules, or whose parameters are, so that the engine sees only their arrays."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax

from qbjax.arrays import Array, PyTree
from qbjax.models.gradient import initial_params
from qbjax.models.modules import split
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.setup import Setup

SUPPLIED_ARGUMENTS = ("key", "d", "q")
"""The arguments that a study passes to a module's constructor, if the constructor names them."""


class EquinoxModel(SimpleNamespace):
    """A model plug-in made of closures over an Equinox module, or over a model whose parameters are modules.

    Floats inside closures are compiled in as constants. If they were traced, they would be mistaken for weights. The
    object takes the `__module__` of what it wraps, since a cluster must be sent that module's code.
    """


def as_model(module: Any, arguments: Mapping[str, Any]) -> EquinoxModel:
    """Turn an Equinox module that maps x to a prediction into a model that is fitted by gradient descent.

    A class is constructed anew in each trial, with `arguments`. An instance is the starting point of every trial.
    """

    def init(key: Array, d: int, q: int | None = None) -> PyTree:
        if not isinstance(module, type):
            return module
        offered = zip(SUPPLIED_ARGUMENTS, (key, d, q), strict=True)
        parameters = inspect.signature(module).parameters
        return module(
            **{name: value for name, value in offered if name in parameters and value is not None} | dict(arguments)
        )

    return EquinoxModel(init=init, predict=lambda module, x: module(x), __module__=module.__module__)


def with_array_parameters(setup: Setup, d: int, n: int) -> ModelAdapter:
    """Return the setup's model, wrapped if need be so that its parameters are arrays alone.

    Parameters that hold Equinox modules with functions or settings in them cannot pass through a compiled program. The
    wrapper's parameters are a list of their arrays, and its `predict` rebuilds the modules.
    """
    model, plugin = setup.model, setup.model.plugin
    rebuilders = []
    if "equinox" not in sys.modules or is_built_in(plugin) or model.fits_by == "numpy":
        return model
    constructors: dict[str, Callable[..., PyTree]] = {
        "init": partial(initial_params, plugin, y_shape=setup.y_shape),
        "fit": lambda *arguments, **options: plugin.fit(*arguments, **options),
        "fit_shuffled": lambda *arguments, **options: plugin.fit_shuffled(*arguments, **options),
        "members": lambda *arguments: plugin.members(*arguments),
    }

    def trace(key: Array) -> None:
        """Make parameters once, under tracing, to learn how to rebuild them from their arrays."""
        record = setup.blank_record(d, n)
        pairs = key, record.x.T, record.y.T
        arguments_of = {"init": (key, d), "fit": pairs, "fit_shuffled": (*pairs, record.position), "members": ()}
        params = constructors[model.fits_by](*arguments_of[model.fits_by], **model.fit_options(setup.quantizer))
        rebuilders.append(split(params)[1])

    jax.eval_shape(trace, jax.random.key(0))
    (rebuild,) = rebuilders
    if not rebuild:
        return model

    def flat(constructor: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return lambda *arguments, **options: split(constructor(*arguments, **options))[0]

    def predict(params: PyTree, x: Array) -> Array:
        return plugin.predict(rebuild(params), x)

    methods = {name: flat(constructor) for name, constructor in constructors.items()}
    return replace(
        model, plugin=EquinoxModel(**methods, predict=predict, __module__=plugin.__module__), rebuild=rebuild
    )
