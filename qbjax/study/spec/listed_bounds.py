"""Resolves an entry of a study's `bounds` to a name and a `Bound`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

from qbjax.bounds import BOUNDS, Bound
from qbjax.bounds.bound import place_of_trial
from qbjax.errors import InputError, choice, instance, suggestion
from qbjax.study.spec.bound_names import as_table, default_name, kind_name
from qbjax.study.spec.plugins import Plugins, is_plugin
from qbjax.study.spec.study_file import KEYS

_FORMS = 'give a name, "my.py:name" or a function (losses, terms) -> upper'


def named_bound(entry: Any, plugins: Plugins, role: str = "an entry of bounds") -> tuple[str, Bound]:
    """Return the name of an entry's row in the results, and its `Bound` with the entry's arguments applied.

    Args:
        entry: a built-in name, "my.py:name", a function or a `Bound`. Or a table that holds one of those as its `kind`,
            that bound's own arguments, and a `name` if the one made from those will not do.
        plugins: loads users' code.
        role: what error messages call the entry.
    """
    arguments = as_table(entry)
    if "kind" not in arguments:
        raise InputError(f'{role} is {entry!r}; a table needs a kind, such as kind = "my.py:occam"')
    kind, stated_name = arguments.pop("kind"), arguments.pop("name", None)
    bound = _resolve_kind(kind, plugins, role)
    _require_arguments(kind_name(kind), bound, arguments, f"{role} is {entry!r}")
    name = default_name(as_table(entry))
    if arguments:
        bound = replace(
            bound, function=update_wrapper(partial(bound.function, **arguments), bound.function, updated=())
        )
    if stated_name is None:
        return name, bound
    if instance("the name of a bound", stated_name, str, "text") in ("", *BOUNDS) and stated_name != name:
        raise InputError(f"{name} may not be named {stated_name!r}; give a name that no built-in bound has")
    return stated_name, bound


def _resolve_kind(kind: Any, plugins: Plugins, role: str) -> Bound:
    """Return the `Bound` for a built-in name, a plug-in's reference or an object."""
    if isinstance(kind, str) and not is_plugin(kind):
        return BOUNDS[choice("an entry of bounds", kind, BOUNDS)]
    candidate = plugins.find(kind) if is_plugin(kind) else kind
    if not callable(candidate):
        raise InputError(f"{role} is {kind!r}; {_FORMS}")
    for name, listed in BOUNDS.items():
        if candidate is listed or candidate is listed.function:
            raise InputError(f"{role} is a built-in bound as an object; give its name, {name!r}")
    return candidate if isinstance(candidate, Bound) else Bound(candidate)


def _require_arguments(name: str, bound: Bound, arguments: Mapping[str, Any], where: str) -> None:
    """Raise `InputError` unless the bound's function takes what a study passes it, and the entry's `arguments`.

    Those must include each further parameter that has no default.
    """
    try:
        signature = inspect.signature(bound.function)
    except ValueError:  # compiled code may have no signature
        return
    position = None if bound.is_claim else place_of_trial(bound.function)
    positional = [None] * (3 if position in (0, 1) else 2)
    by_name = {"trial": None} if position and position > 1 else {}
    try:
        supplied = signature.bind_partial(*positional, **by_name).arguments
    except TypeError:
        raise InputError(f"{where}; {_FORMS}") from None
    free = [p for p in signature.parameters.values() if p.name not in supplied and p.kind is not p.VAR_POSITIONAL]
    free_names = [p.name for p in free if p.kind is not p.VAR_KEYWORD]
    for key in arguments:
        if key in supplied or (key not in free_names and len(free_names) == len(free)):
            remedy = "it is a key of the study, so move it there" if key in KEYS else suggestion(key, free_names)
            raise InputError(f"{name} has no argument {key!r} of its own; {remedy}")
    if missing := [p.name for p in free if p.name in free_names and p.default is p.empty and p.name not in arguments]:
        raise InputError(
            f"{name} needs {' and '.join(missing)}; list it as a table, {{kind = …, {missing[0]} = …}}, or {_FORMS}"
        )
