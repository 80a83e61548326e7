"""Reads a plug-in's hooks, which are its optional members such as `beta` or `risk`.

`qbjax.interfaces` declares them, and this is the one place where they are looked up.
"""

import difflib
import inspect
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from qbjax.errors import InputError
from qbjax.interfaces import Hook, as_scalar
from qbjax.systems.start import starts_at_rest

_LEAST_SIMILARITY = 0.8
"""The similarity ratio from which a member's name is taken for a misspelt hook."""
_DISTINCTIVE_LENGTH = 6
"""A hook's name of at least this many letters is also recognised inside a longer name."""


@dataclass(frozen=True)
class Hooks:
    """The hooks that a plug-in offers, by name. A hook that is None counts as absent."""

    trusted: Mapping[str, Any]
    """The hooks that describe the plug-in's code as it is."""
    inherited: Mapping[str, Any]
    """Hooks that a parent class stated about methods which the plug-in has overridden, so they may be false of it."""
    notes: tuple[str, ...]
    """Messages for the user, on misspelt hooks and on members that have a hook's name but not its form."""

    @property
    def stated(self) -> dict[str, Any]:
        return {**self.trusted, **self.inherited}


def read_hooks(plugin: Any, declared: Mapping[str, Hook]) -> Hooks:
    """Look up each declared hook on the plug-in.

    A member with a hook's name but another form is taken for the user's own parameter, or raises `InputError` if the
    hook `is_required_form`.
    """
    owner = type(plugin).__name__
    trusted: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    notes = []
    for name, hook in declared.items():
        value = getattr(plugin, name, None)
        if value is None:
            notes += [
                f"{owner} has `{misspelt}`, which qbjax does not read; did you mean {name}?"
                for misspelt in _near_misses(plugin, name, declared)
            ]
        elif hook.has_form(value):
            destination = inherited if overridden_since(plugin, name, hook.rests_on) else trusted
            destination[name] = as_scalar(value)
        elif hook.is_required_form:
            raise InputError(f"{owner}.{name} is {reprlib.repr(value)}; give {hook.form}")
        elif not hook.is_quiet:
            notes.append(
                f"{owner}.{name} is {reprlib.repr(value)}, so it is taken for a parameter: "
                f"this is not {hook.meaning}, which would be {hook.form}."
            )
    return Hooks(trusted, inherited, tuple(notes))


def overridden_since(plugin: Any, hook: str, methods: Iterable[str]) -> list[str]:
    """Return those of `methods` that the plug-in has overridden since a parent class stated this hook."""
    mro = type(plugin).__mro__
    # An attribute of the instance is credited to the constructor that will have set it.
    member = "__init__" if hook in getattr(plugin, "__dict__", {}) else hook
    declaring_class = next((cls for cls in mro if member in vars(cls)), object)
    if declaring_class is object or (hook == "burn_in" and starts_at_rest(plugin)):  # no step needs one from rest
        return []
    parents = [cls for cls in mro[1:] if declaring_class in cls.__mro__]

    def differs(parent: type, method: str) -> bool:
        parent_method = inspect.getattr_static(parent, method, None) if method in dir(parent) else None
        return not _is_placeholder(parent_method) and parent_method is not inspect.getattr_static(mro[0], method, None)

    return [method for method in methods if any(differs(parent, method) for parent in parents)]


def _is_placeholder(method: Any) -> bool:
    """Whether a base class leaves this method to its subclasses, so that its hooks speak for them.

    It does if the method is absent or abstract, or raises `NotImplementedError` before it looks at any argument.
    """
    if (
        method is None
        or getattr(method, "__module__", None) == Hook.__module__
        or hasattr(method, "__isabstractmethod__")
    ):
        return True
    try:
        method(*(_Untouchable() for _ in inspect.signature(method).parameters))
    except Exception as error:
        return isinstance(error, NotImplementedError)
    return False


class _Untouchable:
    """An argument that stops any code which looks at it, even through `isinstance`."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise LookupError(name)


def _near_misses(plugin: Any, name: str, declared: Mapping[str, Hook]) -> Iterator[str]:
    """Yield the names of members that are spelt nearly as the absent hook `name`, and have its form."""
    hook = declared[name]
    if hook.is_quiet:
        return
    hook_letters = name.replace("_", "")
    for member in dir(plugin):
        if member.startswith("_") or member in declared:
            continue
        letters = member.lower().replace("_", "")
        is_similar = difflib.SequenceMatcher(None, letters, hook_letters).ratio() >= _LEAST_SIMILARITY
        contains_name = len(hook_letters) >= _DISTINCTIVE_LENGTH and hook_letters in letters
        if (is_similar or contains_name) and hook.has_form(getattr(plugin, member, None)):
            yield member


def require_arguments(plugin: Any, method: str, *arguments: str) -> None:
    """Refuse a plug-in whose method has too few parameters for these positional arguments."""
    try:
        inspect.signature(getattr(plugin, method)).bind_partial(*arguments)
    except TypeError:
        raise InputError(f"{type(plugin).__name__}.{method} must take (self, {', '.join(arguments)})") from None
    except ValueError:  # compiled code may have no signature
        pass
