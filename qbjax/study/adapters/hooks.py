"""Reading a plug-in's hooks: the one place where they are looked up."""

import difflib
import inspect
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from qbjax.errors import InputError
from qbjax.interfaces import Hook, as_scalar

_LIKENESS = 0.8
_TELLING_LENGTH = 6


@dataclass(frozen=True)
class Hooks:
    """What a plug-in offers. A hook that is None counts as absent."""

    own: Mapping[str, Any]
    inherited: Mapping[str, Any]
    """Stated by a parent class, about methods that the plug-in has replaced: so proved of something else."""
    notes: tuple[str, ...]

    @property
    def stated(self) -> dict[str, Any]:
        return {**self.own, **self.inherited}


def read_hooks(plugin: Any, declared: Mapping[str, Hook]) -> Hooks:
    owner, own, inherited, notes = type(plugin).__name__, dict[str, Any](), dict[str, Any](), []
    for name, hook in declared.items():
        value = getattr(plugin, name, None)
        if value is None:
            notes += [
                f"{owner} has `{typed}`, which qbjax does not read; did you mean {name}?"
                for typed in _near_misses(plugin, name, declared)
            ]
        elif hook.has_form(value):
            found = inherited if replaced_under(plugin, name, hook.rests_on) else own
            found[name] = as_scalar(value)
        elif hook.is_required_form:
            raise InputError(f"{owner}.{name} is {reprlib.repr(value)}; give {hook.form}")
        elif not hook.is_quiet:
            notes.append(
                f"{owner}.{name} is {reprlib.repr(value)}, so it is taken for a parameter: "
                f"this is not {hook.meaning}, which would be {hook.form}."
            )
    return Hooks(own, inherited, tuple(notes))


def replaced_under(plugin: Any, hook: str, methods: Iterable[str]) -> list[str]:
    """Those of `methods` that were other code in a parent class that already had this hook."""
    family = type(plugin).__mro__
    # An attribute of the instance is credited to the constructor that will have set it.
    member = "__init__" if hook in getattr(plugin, "__dict__", {}) else hook
    author = next((cls for cls in family if member in vars(cls)), object)
    if author is object:
        return []
    parents = [cls for cls in family[1:] if author in cls.__mro__]

    def differs(parent: type, method: str) -> bool:
        theirs = inspect.getattr_static(parent, method, None) if method in dir(parent) else None
        return not _is_placeholder(theirs) and theirs is not inspect.getattr_static(family[0], method, None)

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
    """Members that are spelt nearly as an absent hook, and have its form."""
    wanted, hook = name.replace("_", ""), declared[name]
    for typed in () if hook.is_quiet else dir(plugin):
        if typed.startswith("_") or typed in declared:
            continue
        letters = typed.lower().replace("_", "")
        is_near = difflib.SequenceMatcher(None, letters, wanted).ratio() >= _LIKENESS
        if (is_near or (len(wanted) >= _TELLING_LENGTH and wanted in letters)) and hook.has_form(
            getattr(plugin, typed, None)
        ):
            yield typed
