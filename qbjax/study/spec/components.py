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
from qbjax.study.adapters.loss import OwnLoss
from qbjax.study.adapters.modules import GIVEN_BY_THE_STUDY, as_model
from qbjax.study.spec.mixing_sources import IgnoredMixing, MeasuredMixing, ProvedMixing
from qbjax.study.spec.plugins import Plugins, is_plugin
from qbjax.study.spec.study_file import KEYS
from qbjax.systems.heavy_tails import any_ar1


def _float_format(name: str) -> Callable[[], Quantizer]:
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
    "quantizer": Quantizer,
    "loss": Callable,
    "mixing": (Callable, ProvedMixing, MeasuredMixing),
}
_TAKE_PLUGINS = ("system", "model", "loss")


def build(table: str, given: Any, plugins: Plugins, rival_kinds: Iterable[Any] = ()) -> Any:
    """Build the object that one table of a study describes.

    Args:
        table: the table's name, a key of `KINDS`.
        given: the study's value for it: a mapping with a `kind` and arguments, a bare kind, or the object itself.
        plugins: loads a kind such as "my.py:Name".
        rival_kinds: the kinds that a sweep gives this table. Keys that belong only to another of them are ignored.
    """
    component = _made(table, given, plugins, rival_kinds)
    if table == "loss" and not isinstance(component, losses.Loss):
        return OwnLoss(component, getattr(component, "maximum", None), {})
    return as_model(component, {}) if table == "model" and _is_bare_module(component) else component


def _made(table: str, given: Any, plugins: Plugins, rival_kinds: Iterable[Any]) -> Any:
    """Construct a table's object from its kind and arguments, wrap a function, or pass a finished object through."""
    arguments = dict(given) if isinstance(given, Mapping) else {"kind": given}
    kind = arguments.pop("kind", next(iter(KINDS[table])))
    maker = _maker(table, kind, plugins)
    where = f"[{table}] of kind {getattr(kind, '__name__', kind)!r}"

    makers = filter(callable, (_maker(table, rival, plugins) for rival in rival_kinds))
    rival_keys = {key for rival in makers for key in inspect.signature(rival).parameters}
    if table == "loss" and rival_kinds:
        rival_keys.add("maximum")

    is_ready_made = not (isinstance(maker, type) or (isinstance(kind, str) and not is_plugin(kind)))
    if table == "system" and is_ready_made and callable(maker) and not hasattr(maker, "step"):
        remaining_signature = _after_two(where, maker, "(rng, n, …) and return (x, y)")
        return adapt_function(maker, _accepted(where, remaining_signature, arguments, rival_keys))
    if table == "loss" and is_ready_made and (inspect.isroutine(maker) or "maximum" in arguments) and callable(maker):
        remaining_signature = _after_two(where, maker, "(y, prediction, …) and return a number")
        loss_arguments = _accepted(where, remaining_signature, arguments, rival_keys | {"maximum"})
        loss_arguments = {
            key: value
            for key, value in loss_arguments.items()
            if key != "maximum" or key in inspect.signature(maker).parameters
        }
        return OwnLoss(maker, arguments.get("maximum", getattr(maker, "maximum", None)), loss_arguments)
    if is_ready_made:
        is_object = not isinstance(maker, int | float | list | None)
        if arguments or not is_object or not isinstance(maker, _REQUIRED_TYPES.get(table, object)):
            raise InputError(f"{table} is {given!r}; give a table whose kind is one of {', '.join(KINDS[table])}")
        return maker

    if table == "model" and _is_bare_module(maker):
        return as_model(maker, _accepted(where, maker, arguments, rival_keys, supplied=GIVEN_BY_THE_STUDY))
    arguments = _accepted(where, maker, arguments, rival_keys)
    try:
        with blaming_plugins():
            component = maker(**arguments)
    except PluginError:
        raise
    except InputError as error:
        raise InputError(f"[{table}] {error}") from None
    if not isinstance(component, _REQUIRED_TYPES.get(table, object)):
        raise InputError(f"{where} is no {table}; give one of {', '.join(KINDS[table])}")
    return component


def with_defaults(table: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the table with its kind, and every default argument of a built-in kind, written out."""
    kind = given.get("kind", next(iter(KINDS[table])))
    maker = KINDS[table].get(kind) if isinstance(kind, str) else None
    parameters = inspect.signature(maker).parameters.values() if maker else ()
    return (
        {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}
        | {"kind": kind}
        | given
    )


def _is_bare_module(thing: Any) -> bool:
    """Whether this is an Equinox module, or a class of them, that predicts by its call and has no `predict`."""
    return is_module(thing) and not hasattr(thing, "predict")


def _after_two(where: str, function: Callable[..., Any], form: str) -> Callable[..., Any]:
    """Bind the two arguments that qbjax passes to a user's function, so that its signature shows only the rest.

    The result is for inspection, and is never called. `where` and `form` word the error if it takes fewer than two.
    """
    try:
        inspect.signature(function).bind_partial(None, None)
    except TypeError:
        raise InputError(f"{where} is a function, so it must take {form}") from None
    return partial(function, None, None)


def _maker(table: str, kind: Any, plugins: Plugins) -> Any:
    """Return what a kind names: a built-in constructor or a plug-in. A kind that is not a string is returned as is."""
    if is_plugin(kind) and table in _TAKE_PLUGINS:
        return plugins.find(kind)
    if not isinstance(kind, str):
        return kind
    if kind not in KINDS[table]:
        plugin = ', or "my.py:Name"' if table in _TAKE_PLUGINS else ""
        raise InputError(f"{table}.kind is {kind!r}; {suggestion(kind, KINDS[table])}{plugin}")
    return KINDS[table][kind]


def _accepted(
    where: str, maker: Callable[..., Any], arguments: dict[str, Any], ignored: set[str], supplied: Collection[str] = ()
) -> dict[str, Any]:
    """Return the arguments to pass to `maker`, and raise `InputError` if one is unknown or missing.

    Args:
        where: names the table in messages.
        maker: the class or function whose signature is checked. If it takes `**kwargs`, no key is unknown or dropped.
        arguments: the keys of the table, besides its kind.
        ignored: keys that are dropped without an error if `maker` does not take them.
        supplied: parameters that qbjax fills in itself.
    """
    try:
        parameters = inspect.signature(maker).parameters.values()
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
