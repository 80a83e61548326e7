"""Finding a column by its name or its index."""

from collections.abc import Callable, Sequence

from qbjax.errors import InputError, suggestion
from qbjax.records.options import Column

MOST_ROWS = 5 * 10**7
MOST_FILE_BYTES = 4 * 10**9


def index_in(column: Column) -> int | None:
    text = str(column).strip()
    return int(text) if text.isascii() and text.isdecimal() else None


def matches(column: Column, names: Sequence[str]) -> list[int]:
    """Where this name stands: as spelt, or else in another letter case, or else at the end of a path."""
    wanted = " ".join(str(column).split())
    spelt = [" ".join(name.split()) for name in names]
    tests: list[Callable[[str], bool]] = [
        lambda name: name == wanted,
        lambda name: name.casefold() == wanted.casefold(),
        lambda name: name.startswith("/") and name.casefold().endswith(f"/{wanted.casefold()}"),
    ]
    return next(filter(None, ([place for place, name in enumerate(spelt) if test(name)] for test in tests)), [])


def find_column(column: Column, names: Sequence[str], count: int) -> int:
    """The index of a column among `count`, of which the first have these names. A name comes before an index."""
    named, index, words = matches(column, names), index_in(column), [name for name in names if name]
    if len(named) > 1:
        if len(options := {names[place]: place for place in named}) > 1:
            raise InputError(f"{column!r} may be {' or '.join(map(repr, options))}; give the whole name")
        raise InputError(f"columns {' and '.join(map(str, named))} are all named {column!r}; give an index from 0")
    if named:
        return named[0]
    if 2 * sum(index_in(name) is not None for name in words) >= len(words) > 0:
        # Were a number an index here, asking for a channel that is absent would give its neighbour.
        raise InputError(f"there is no column {column!r}; the header numbers them, so {suggestion(column, words)}")
    if index is not None and index < count:
        return index
    by_index = f"an index from 0 to {count - 1}"
    if index is not None or not words:
        raise InputError(f"there is no column {column!r}{'' if words else ', and no header of words'}; give {by_index}")
    raise InputError(f"there is no column {column!r}; {suggestion(column, words)}, or {by_index}")


def find_signals(wanted: Sequence[Column], names: Sequence[str], count: int) -> list[int]:
    places = [find_column(column, names, count) for column in wanted]
    if len(set(places)) < len(places):
        raise InputError("one column is named twice among --output and --input; give each once")
    return places


def require_few_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"the record has over {MOST_ROWS:,} rows; save a shorter or a decimated copy")
