"""The names of the entries of a study's `bounds`, and how a swept key such as "bounds.mine.prior" finds its entry.

No plug-in is loaded here, so a sweep can be expanded before any of a user's code runs.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from qbjax.bounds import Bound
from qbjax.errors import InputError, suggestion

BOUND_PREFIX = "bounds."
_LONGEST_VALUE = 24


def as_table(entry: Any) -> dict[str, Any]:
    """Return an entry of `bounds` as a new table, whether it was one or a bare kind."""
    return dict(entry) if isinstance(entry, Mapping) else {"kind": entry}


def kind_name(kind: Any) -> str:
    """Return what a kind is called: its text, such as "kl" or "my.py:occam", or else the name of its function."""
    if isinstance(kind, str):
        return kind
    return getattr(kind.function if isinstance(kind, Bound) else kind, "__name__", "custom")


def default_name(table: Mapping[str, Any], hidden: Collection[str] = ()) -> str:
    """Return the name of an entry that states none: its kind, and its arguments but for the `hidden` ones.

    >>> default_name({"kind": "my.py:occam", "zero": 0.8, "scale": 2.0}, hidden=["zero"])
    'my.py:occam(scale=2)'
    """
    shown = sorted(table.keys() - {"kind", "name", *hidden}, key=str)
    arguments = ", ".join(f"{key}={_label(table[key])}" for key in shown)
    return kind_name(table.get("kind")) + (f"({arguments})" if shown else "")


def bound_and_argument(key: str) -> tuple[str, str]:
    """Split a swept key into a bound's name, which may hold dots, and its argument.

    >>> bound_and_argument("bounds.my.py:occam.zero")
    ('my.py:occam', 'zero')
    """
    name, _, argument = key.removeprefix(BOUND_PREFIX).rpartition(".")
    return name, argument


def swept_entries(bounds: Sequence[Any] | None, label: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """Return the entries of `bounds` whose arguments a condition's swept values set, by their places in the list.

    Each states its name, which leaves out the swept arguments, so that a bound has the same name in every condition.
    """
    tables = list(map(as_table, bounds or ()))
    swept: dict[int, dict[str, Any]] = {}
    for key in (key for key in label if key.startswith(BOUND_PREFIX)):
        name, argument = bound_and_argument(key)
        arguments = swept.setdefault(_place_of(name, tables, key), {})
        if argument in arguments:
            raise InputError(f"{key} is swept twice, under two names of its bound; keep one")
        arguments[argument] = label[key]
    return {
        place: tables[place] | arguments | {"name": _row_name(tables[place], hidden=arguments)}
        for place, arguments in swept.items()
    }


def _row_name(table: Mapping[str, Any], hidden: Collection[str] = ()) -> Any:
    return default_name(table, hidden) if table.get("name") is None else table["name"]


def _place_of(name: str, tables: Sequence[Mapping[str, Any]], key: str) -> int:
    """Return the place of the entry whose row has this name, or else of the only one of this kind."""
    names = [str(_row_name(table)) for table in tables]
    if name in names:
        return names.index(name)
    places = [place for place, table in enumerate(tables) if kind_name(table.get("kind")) == name]
    if len(places) == 1:
        return places[0]
    problem = f"{len(places)} bounds are of the kind {name!r}" if places else f"no listed bound is named {name!r}"
    raise InputError(f"cannot sweep {key!r}, as {problem}; {suggestion(name, names) if names else 'add it to bounds'}")


def _label(value: Any) -> str:
    """Return an argument's value as it appears in the bound's name: its JSON, or a short hash if that is long."""

    def jsonable(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else getattr(other, "__name__", type(other).__name__)

    text = json.dumps(value, default=jsonable)
    text = text.removesuffix(".0") if isinstance(value, float) else text  # a file may say 1 for 1.0
    return text if len(text) <= _LONGEST_VALUE else f"#{hashlib.sha256(text.encode()).hexdigest()[:6]}"
