"""Finding a column by its name or its index."""

from collections.abc import Callable, Sequence

from qbjax.errors import InputError, suggestion
from qbjax.records.options import Column

MOST_ROWS = 5 * 10**7
MOST_FILE_BYTES = 4 * 10**9


def index_in(column: Column) -> int | None:
    """Return the index that `column` spells, or None if it is not a whole number from 0."""
    text = str(column).strip()
    return int(text) if text.isascii() and text.isdecimal() else None


def matches(column: Column, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that match `column`, by the first test that any passes.

    The tests are: as spelt, in another letter case, and as the end of a path.
    """
    wanted = " ".join(str(column).split())
    spelt = [" ".join(name.split()) for name in names]
    tests: list[Callable[[str], bool]] = [
        lambda name: name == wanted,
        lambda name: name.casefold() == wanted.casefold(),
        lambda name: name.startswith("/") and name.casefold().endswith(f"/{wanted.casefold()}"),
    ]
    for test in tests:
        if indices := [index for index, name in enumerate(spelt) if test(name)]:
            return indices
    return []


def find_column(column: Column, names: Sequence[str], count: int) -> int:
    """Return the index of `column` among `count` columns, of which the first have these names.

    A match by name comes before a reading as an index. Raises, with advice, if it is absent or ambiguous.
    """
    named = matches(column, names)
    index = index_in(column)
    words = [name for name in names if name]
    if len(named) > 1:
        options = dict.fromkeys(names[position] for position in named)
        if len(options) > 1:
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
    """Return the index of each wanted column, as `find_column` does. Raises if two are the same column."""
    indices = [find_column(column, names, count) for column in wanted]
    if len(set(indices)) < len(indices):
        raise InputError("one column is named twice among --output and --input; give each once")
    return indices


def require_few_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"the record has over {MOST_ROWS:,} rows; save a shorter or a decimated copy")
