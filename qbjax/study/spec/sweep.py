"""The [sweep] table of a study: its checks, and the combinations of values that it stands for.

An *entry* of the table maps one key to a list of values, or several keys that move together to a list of rows:

    "quantizer.bits" = [4, 8]
    "n, system.theta" = [[100, 0.99], [1000, 0.999]]

A study keeps its entries in that form, so that it can be written back as a file. Other code reads them through this
module, and sees only single keys.
"""

import itertools
import re
import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qbjax.errors import InputError, suggestion
from qbjax.study.spec.bound_names import bound_and_argument

MOST_CONDITIONS = 10**4
_MOST_NESTING = 8
# A comma within parentheses belongs to the name of a bound, such as "my.py:occam(a=1, b=2)".
_SEPARATOR = re.compile(r",(?![^()]*\))")

Sweep = Mapping[str, Sequence[Any]]


def keys_of(entry: str) -> list[str]:
    """Return the keys that an entry names.

    >>> keys_of("n,system.theta , bounds.f(a=1, b=2).c")
    ['n', 'system.theta', 'bounds.f(a=1, b=2).c']
    """
    return [key.strip() for key in _SEPARATOR.split(entry)]


def combinations(sweep: Sweep) -> list[dict[str, Any]]:
    """Return the value of every swept key in each condition. The last entry changes fastest."""
    entries = itertools.starmap(_rows, sweep.items())
    return [{key: row[key] for row in rows for key in row} for rows in itertools.product(*entries)]


def swept_values(sweep: Sweep) -> dict[str, list[Any]]:
    """Map each swept key to its values, whether it moves alone or with others."""
    entries = itertools.starmap(_rows, sweep.items())
    return {key: [row[key] for row in rows] for rows in entries for key in rows[0]}


def with_each_value(sweep: Sweep, keys: Collection[str], change: Callable[[Any], Any]) -> dict[str, list[Any]]:
    """Return the sweep with `change` applied to every value of these keys."""

    def changed(row: dict[str, Any]) -> Any:
        values = [change(value) if key in keys else value for key, value in row.items()]
        return values if len(values) > 1 else values[0]

    return {entry: list(map(changed, _rows(entry, values))) for entry, values in sweep.items()}


def dotted_items(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the items of nested tables under dotted keys, since TOML reads an unquoted quantizer.bits as nested."""
    for key, value in table.items():
        if isinstance(value, Mapping) and prefix.count(".") < _MOST_NESTING:
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def checked_sweep(sweep: Any, study_keys: Collection[str], tables: Collection[str]) -> dict[str, list[Any]]:
    """Check a sweep, and return it with dotted keys, ", " between those that move together, and plain lists.

    `study_keys` may be swept as a whole, and the arguments of `tables` one by one.
    """
    if not isinstance(sweep, Mapping):
        raise InputError(f"sweep is {sweep!r}; give a table of lists, such as n = [20_000, 200_000]")
    checked, seen = {}, set()
    for entry, stated in dotted_items(sweep):
        keys = keys_of(entry)
        for key in keys:
            _require_sweepable(key, study_keys, tables)
            if key in seen:
                raise InputError(f"{key} is swept twice; keep it in one entry of [sweep]")
            seen.add(key)
        if not (values := _as_list(stated, MOST_CONDITIONS)):
            raise InputError(f"sweep.{entry} must be a list of 1 to {MOST_CONDITIONS:,} values")
        checked[", ".join(keys)] = [_checked_row(row, keys) for row in values] if len(keys) > 1 else values
    return checked


def _rows(entry: str, values: Sequence[Any]) -> list[dict[str, Any]]:
    """Return an entry's values as a dict for each row, from key to value."""
    keys = keys_of(entry)
    return [dict(zip(keys, row if len(keys) > 1 else [row], strict=True)) for row in values]


def _require_sweepable(key: str, study_keys: Collection[str], tables: Collection[str]) -> None:
    head, dot, _ = key.partition(".")
    if head == "bounds":
        name, argument = bound_and_argument(key)
        if not name or argument in ("", "kind", "name"):
            raise InputError(
                f'cannot sweep {key!r}; give the name of a bound and one of its own arguments, as in "bounds.mine.'
                'prior". To try several bounds, list them all in bounds'
            )
    elif head not in (tables if dot else study_keys):
        raise InputError(f'cannot sweep {key!r}; {suggestion(head, study_keys)}, or a key such as "loss.clip"')


def _checked_row(row: Any, keys: list[str]) -> list[Any]:
    if len(values := _as_list(row, len(keys))) != len(keys):
        raise InputError(
            f'sweep."{", ".join(keys)}" has the row {reprlib.repr(row)}; give a list of rows, each with one value for '
            f"each of its {len(keys)} keys"
        )
    return values


def _as_list(values: Any, most: int) -> list[Any]:
    """Return a list, a tuple, a range or an array as a list. It is empty for anything else, or over `most` values."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return list(values) if isinstance(values, list | tuple | range) and len(values[: most + 1]) <= most else []
