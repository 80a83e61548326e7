"""Measured records, from files or from memory: the output and the inputs of one experiment or several."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qbjax.errors import InputError
from qbjax.records.array_files import ARRAY_ENDINGS, load_arrays
from qbjax.records.array_reader import is_table, read_arrays
from qbjax.records.arx import Signals
from qbjax.records.columns import MOST_FILE_BYTES, require_few_rows
from qbjax.records.experiments import Experiments, experiments_in
from qbjax.records.joining import differences, overlap_in
from qbjax.records.options import ReadOptions
from qbjax.records.table import Table
from qbjax.records.text_reader import read_text
from qbjax.records.workbook import WORKBOOK_ENDINGS, read_workbook


class Source(NamedTuple):
    """Where some data came from: a file's path, or None for data in memory, and a hash."""

    file: str | None
    sha256: str
    """The hash of the file, or of the float64 values if they came from memory."""


@dataclass(frozen=True)
class MeasuredRecord:
    """The signals of one experiment or several, joined end to end, with their sources and the reader's warnings."""

    y: np.ndarray
    """The output, of shape (rows,)."""
    inputs: np.ndarray
    """The inputs, of shape (inputs, rows)."""
    ages: np.ndarray
    """For each row, how many rows of its own experiment come before it."""
    rows_read: int
    """The number of data rows in the sources, before any were selected or left out."""
    sources: list[Source]
    notes: list[str]
    where: Callable[[int], str] = field(compare=False)
    """Gives the file and the line of a row, in words."""

    @property
    def signals(self) -> Signals:
        return Signals(self.y, self.inputs)

    @property
    def experiments(self) -> int:
        return int(np.count_nonzero(self.ages == 0))

    def provenance(self) -> dict[str, Any]:
        """Return a certificate's `data` entry. With several sources, its hash is the hash of their hashes."""
        joined = Source(None, hashlib.sha256("".join(source.sha256 for source in self.sources).encode()).hexdigest())
        whole = self.sources[0] if len(self.sources) == 1 else joined
        return whole._asdict() | {
            "sources": [source._asdict() for source in self.sources],
            "experiments": self.experiments,
        }


class _LoadedSource(NamedTuple):
    """One source once it is read: its name in messages, its number of data rows, and its experiments."""

    name: str
    source: Source
    rows: int
    experiments: Experiments


def read_record(record: Any, reading: ReadOptions) -> MeasuredRecord:
    """Read a record, split it into experiments, and refuse it if any of them repeats another.

    Args:
        record: a path, a table, a dict of vectors or a matrix with a row for each sample; or a list of these.
        reading: which columns and rows to take, and how the files are written.
    """
    is_list = isinstance(record, list | tuple) and len(record) > 0 and all(map(_is_source, record))
    sources = record if is_list else [record]
    parts: list[_LoadedSource] = []
    for index, source in enumerate(sources):
        part = _read(source, f"table {index} from 0" if len(sources) > 1 else "", reading)
        parts.append(part)
        require_few_rows(sum(part.rows for part in parts))
        for earlier in parts[:-1]:
            if np.array_equal(earlier.experiments.values, part.experiments.values):
                raise InputError(
                    f"{earlier.name} and {part.name} hold the same samples, which count once; leave one out"
                )
    values = np.hstack([part.experiments.values for part in parts])
    ages = np.concatenate([part.experiments.ages for part in parts])
    if overlap := overlap_in(values, ages):
        first, second = (_place_of(row, parts) for row in (overlap.row, overlap.copy))
        raise InputError(
            f"the {overlap.length:,} samples from {first} come again from {second}, and may count only once; "
            "delete one copy"
        )
    notes = [(f"{part.name}: " if len(parts) > 1 else "") + note for part in parts for note in part.experiments.notes]
    return MeasuredRecord(
        values[0],
        values[1:],
        ages,
        sum(part.rows for part in parts),
        [part.source for part in parts],
        [*notes, *differences([part.name for part in parts], [part.experiments for part in parts])],
        lambda row: _place_of(row, parts),
    )


def _is_source(item: Any) -> bool:
    """Whether an item of a list is a whole source of data, as against one row or column of a matrix."""
    return isinstance(item, str | PathLike | Mapping) or is_table(item)


def _read(source: Any, name_in_memory: str, reading: ReadOptions) -> _LoadedSource:
    """Read one file or table. Messages call it `name_in_memory` if it is not a file."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        name = str(path)
        with _naming(name), path.open("rb") as file:
            table = _table_in(path, reading)
            origin = Source(name, hashlib.file_digest(file, "sha256").hexdigest())
    else:
        name = name_in_memory
        with _naming(name):
            table = read_arrays(source, reading)
        origin = Source(None, hashlib.sha256(table.values.data).hexdigest())
    with _naming(name):
        return _LoadedSource(name, origin, table.values.shape[1], experiments_in(table, reading))


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Put the source's name before any `InputError` from the block, and turn an `OSError` into one."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}" if name else str(error)) from None


def _table_in(path: Path, reading: ReadOptions) -> Table:
    """Read a file with the reader that its ending calls for, which by default is that of text."""
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError(f"it is over {MOST_FILE_BYTES:,} bytes; save a shorter or a decimated copy")
    if path.suffix.lower() in ARRAY_ENDINGS:
        return read_arrays(load_arrays(path, reading), reading)
    return (read_workbook if path.suffix.lower() in WORKBOOK_ENDINGS else read_text)(path, reading)


def _place_of(row: int, parts: list[_LoadedSource]) -> str:
    """Return the words that locate a row of the joined record: its line, and its source if there are several."""
    for part in parts:
        if row < len(part.experiments.ages):
            break
        row -= len(part.experiments.ages)
    return part.experiments.where(row) + (f" of {part.name}" if len(parts) > 1 else "")
