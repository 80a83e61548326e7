"""Builds the objects that a study's tables name: its system, model, quantizer, loss and source of mixing."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from qbjax import losses, models, systems
from qbjax.errors import InputError, PluginError, blaming_plugins, suggestion
from qbjax.mixing import Geometric
from qbjax.models.modules import is_module
from qbjax.quantizers import FLOAT_FORMATS, Quantizer, fixed_point, floating_point
from qbjax.study.adapters.function import adapt_function
from qbjax.study.adapters.loss import UserLoss
from qbjax.study.adapters.modules import SUPPLIED_ARGUMENTS, as_model
from qbjax.study.adapters.quantizer import UserQuantizer
from qbjax.study.spec.mixing_sources import IgnoredMixing, MeasuredMixing, ProvedMixing
from qbjax.study.spec.plugins import Plugins, is_plugin
from qbjax.study.spec.study_file import KEYS
from qbjax.systems.heavy_tails import any_ar1
from qbjax.systems.start import STATIONARY


def _float_format(name: str) -> Callable[[], Quantizer]:
    """Return a factory for this format. Unlike a `partial`, it shows no parameter that a table could set."""
    return lambda: floating_point(name)


# The first kind of each table is its default.
KINDS: dict[str, dict[str, Callable[..., Any]]] = {
    "system": {
        "ar1": any_ar1,
        "independent": systems.Independent,
        "switched-arx": systems.SwitchedARX,
        "arx": systems.ARX,
        "nonlinear-ar": systems.NonlinearAR,
        "markov": systems.MarkovChain,
        "var": systems.VAR,
        "state-space": systems.StateSpace,
        "drifting-ar1": systems.DriftingAR1,
    },
    "model": {"linear": models.Linear, "switched": models.Switched, "network": models.Network},
    "quantizer": {**{name: _float_format(name) for name in FLOAT_FORMATS}, "fixed": fixed_point},
    "loss": {
        "squared": losses.Squared,
        "truncated": losses.Truncated,
        "exceedance": losses.Exceedance,
        "unclipped": losses.Unclipped,
    },
    "mixing": {"geometric": Geometric, "ignore": IgnoredMixing, "proved": ProvedMixing, "measured": MeasuredMixing},
}
_REQUIRED_TYPES: dict[str, Any] = {
    "quantizer": Callable,
    "loss": Callable,
    "mixing": (Callable, ProvedMixing, MeasuredMixing),
}
_TAKE_PLUGINS = ("system", "model", "quantizer", "loss")


def build(table: str, entry: Any, plugins: Plugins, swept_kinds: Iterable[Any] = ()) -> Any:
    """Build the object that one table of a study describes.

    Args:
        table: the table's name, a key of `KINDS`.
        entry: the study's value for it: a mapping with a `kind` and arguments, a bare kind, or the object itself.
        plugins: loads a kind such as "my.py:Name".
        swept_kinds: the kinds that a sweep gives this table. Keys that belong only to another of them are ignored.
    """
    component = _construct(table, entry, plugins, swept_kinds)
    if table == "loss" and not isinstance(component, losses.Loss):
        return UserLoss(component, getattr(component, "maximum", None), {})
    return as_model(component, {}) if table == "model" and _is_bare_module(component) else component


def _construct(table: str, entry: Any, plugins: Plugins, swept_kinds: Iterable[Any]) -> Any:
    """Construct a table's object from its kind and arguments, wrap a function, or pass a finished object through."""
    arguments = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
    kind = arguments.pop("kind", next(iter(KINDS[table])))
    factory = _resolve_kind(table, kind, plugins)
    where = f"[{table}] of kind {getattr(kind, '__name__', kind)!r}"

    factories = [*filter(callable, (_resolve_kind(table, other, plugins) for other in swept_kinds))]
    swept_keys = {key for other in factories for key in inspect.signature(other).parameters}
    if table == "loss" and swept_kinds:
        swept_keys.add("maximum")
    if table == "quantizer" and any(map(_is_users_quantizer, factories)):
        swept_keys.add("bits")
    if table == "quantizer" and _is_users_quantizer(factory):
        return _users_quantizer(where, factory, arguments, swept_keys)

    is_instance = not (isinstance(factory, type) or (isinstance(kind, str) and not is_plugin(kind)))
    if table == "system" and _is_builder(factory):
        is_instance = False
    if table == "system" and is_instance and callable(factory) and not hasattr(factory, "step"):
        remainder = _bind_first(2, where, factory, "(rng, n, …) and return (x, y), or (*, …) and return a simulator")
        return adapt_function(factory, _checked_arguments(where, remainder, arguments, swept_keys))
    if table == "loss" and is_instance and (inspect.isroutine(factory) or "maximum" in arguments) and callable(factory):
        remainder = _bind_first(2, where, factory, "(y, prediction, …) and return a number")
        loss_arguments = _checked_arguments(where, remainder, arguments, swept_keys | {"maximum"})
        loss_arguments = {
            key: value
            for key, value in loss_arguments.items()
            if key != "maximum" or key in inspect.signature(factory).parameters
        }
        return UserLoss(factory, arguments.get("maximum", getattr(factory, "maximum", None)), loss_arguments)
    if is_instance:
        is_object = not isinstance(factory, int | float | list | None)
        if arguments or not is_object or not isinstance(factory, _REQUIRED_TYPES.get(table, object)):
            raise InputError(f"{table} is {entry!r}; give a table whose kind is one of {', '.join(KINDS[table])}")
        return factory

    if table == "model" and _is_bare_module(factory):
        return as_model(factory, _checked_arguments(where, factory, arguments, swept_keys, supplied=SUPPLIED_ARGUMENTS))
    arguments = _checked_arguments(where, factory, arguments, swept_keys)
    try:
        with blaming_plugins():
            component = factory(**arguments)
    except PluginError:
        raise
    except InputError as error:
        raise InputError(f"[{table}] {error}") from None
    if not isinstance(component, _REQUIRED_TYPES.get(table, object)):
        raise InputError(f"{where} is no {table}; give one of {', '.join(KINDS[table])}")
    return component


def with_defaults(table: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Return the table with its kind, and every default argument of a built-in kind, written out."""
    kind = entry.get("kind", next(iter(KINDS[table])))
    factory = KINDS[table].get(kind) if isinstance(kind, str) else None
    parameters = inspect.signature(factory).parameters.values() if factory else ()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    written_out = defaults | {"kind": kind} | entry
    if factory and written_out.get("start") == STATIONARY:  # older stores have checksums without this default
        del written_out["start"]
    return written_out


def _is_builder(candidate: Any) -> bool:
    """Whether this is a function that returns a simulator. Unlike `simulate(rng, n)`, it takes only keywords."""
    return inspect.isfunction(candidate) and all(
        p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) for p in inspect.signature(candidate).parameters.values()
    )


def _is_bare_module(candidate: Any) -> bool:
    """Whether this is an Equinox module, or a class of them, that predicts by its call and has no `predict`."""
    return is_module(candidate) and not hasattr(candidate, "predict")


def _is_users_quantizer(factory: Any) -> bool:
    """Whether a quantizer's kind is a user's function, class or object. A subclass of `Quantizer` is a user's."""
    is_built_in = factory is Quantizer or type(factory) is Quantizer
    return callable(factory) and not is_built_in and all(factory is not kind for kind in KINDS["quantizer"].values())


def _users_quantizer(where: str, factory: Any, arguments: dict[str, Any], ignored: set[str]) -> UserQuantizer:
    """Wrap a user's quantizer. The table's keys go to its constructor if it is a class, and else to each call."""
    form = "(values, …) and return them rounded"
    taker = factory if isinstance(factory, type) else _bind_first(1, where, factory, form)
    passed = _checked_arguments(where, taker, arguments, ignored | {"bits"})
    named_bits = inspect.signature(taker).parameters.get("bits")
    passed = {key: value for key, value in passed.items() if key != "bits" or named_bits}
    if isinstance(factory, type):
        with blaming_plugins():
            factory, passed = factory(**passed), {}
        if not callable(factory):
            raise InputError(f"{where} is no quantizer; give it a method __call__(values) that returns them rounded")
        _checked_arguments(f"the call of {where}", _bind_first(1, where, factory, form), {}, set())
    bits = arguments.get("bits", getattr(factory, "bits", named_bits and named_bits.default))
    return UserQuantizer(factory, bits, passed)


def _bind_first(count: int, where: str, function: Callable[..., Any], form: str) -> Callable[..., Any]:
    """Bind the `count` arguments that qbjax passes to a user's function, so that its signature shows only the rest.

    The result is for inspection, and is never called. `where` and `form` word the error if it takes fewer.
    """
    try:
        inspect.signature(function).bind_partial(*[None] * count)
    except (TypeError, ValueError):
        raise InputError(f"{where} is a function, so it must take {form}") from None
    return partial(function, *[None] * count)


def _resolve_kind(table: str, kind: Any, plugins: Plugins) -> Any:
    """Return what a kind names: a built-in constructor or a plug-in. A kind that is not a string is returned as is."""
    if is_plugin(kind) and table in _TAKE_PLUGINS:
        return plugins.find(kind)
    if not isinstance(kind, str):
        return kind
    if kind not in KINDS[table]:
        plugin = ', or "my.py:Name"' if table in _TAKE_PLUGINS else ""
        raise InputError(f"{table}.kind is {kind!r}; {suggestion(kind, KINDS[table])}{plugin}")
    return KINDS[table][kind]


def _checked_arguments(
    where: str,
    factory: Callable[..., Any],
    arguments: dict[str, Any],
    ignored: set[str],
    supplied: Collection[str] = (),
) -> dict[str, Any]:
    """Return the arguments to pass to `factory`, and raise `InputError` if one is unknown or missing.

    Args:
        where: names the table in messages.
        factory: the class or function whose signature is checked. If it takes `**kwargs`, no key is unknown or dropped.
        arguments: the keys of the table, besides its kind.
        ignored: keys that are dropped without an error if `factory` does not take them.
        supplied: parameters that qbjax fills in itself.
    """
    try:
        parameters = inspect.signature(factory).parameters.values()
    except ValueError:
        raise InputError(f"{where} is one of Python's own types; give a kind's name, or a class of yours") from None
    named = {
        p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in supplied
    }
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for key in arguments:
            if key not in named and key not in ignored:
                remedy = "move it above the first [table]" if key in KEYS else suggestion(key, ["kind", *named])
                raise InputError(f"{where} has no key {key!r}; {remedy}")
        arguments = {key: value for key, value in arguments.items() if key in named}
    if missing := [name for name, p in named.items() if p.default is p.empty and name not in arguments]:
        raise InputError(f"{where} needs {' and '.join(missing)}; add {'them' if missing[1:] else 'it'} there")
    return arguments
