"""A folder of results: manifest.json, and trials/ with a Parquet file, a *part*, for each batch.

A part is never rewritten. It belongs to a *series* of the manifest: one condition, and the bounds that were
measured together. Its name holds the series, its trial numbers and a checksum of its bytes and of the series,
so the listing alone says what is done, and a part that is damaged or from elsewhere is noticed.
"""

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qbjax.errors import InputError
from qbjax.files import sole_writer, strict_json, write_atomically
from qbjax.study.spec.effort import Effort
from qbjax.study.store.formats import identity, require_unhashed_keys, upgraded
from qbjax.study.store.manifest import FORMAT_VERSION, Manifest
from qbjax.study.trial.findings import WITNESS_FIELDS, Finding
from qbjax.study.trial.verdict import STATUS_NAMES, Status

_PART = re.compile(r"c(\d+)-t(\d+)-(\d+)-([0-9a-f]{16})\.parquet")
_SHARED_COLUMN = re.compile(r"(?!condition$)[^.]+|parameter\.\d+")
"""Matches the columns that belong to no bound."""
_AUDIT = b"qbjax.audit"


@dataclass(frozen=True)
class Part:
    """One Parquet file of a store, with the number of its series and the trials that it holds."""

    path: Path
    series: int
    trials: range


@dataclass(frozen=True)
class Store:
    """A folder of results, with its manifest in today's format."""

    folder: Path
    manifest: Manifest

    def parts(self) -> tuple[list[Part], list[Path]]:
        """Check every part against its checksum. Returns the sound parts, in order, and the damaged ones' paths."""
        sound, damaged = [], []
        for path in sorted(self.folder.joinpath("trials").glob("[!.]*.parquet")):
            name = _PART.fullmatch(path.name)
            if name is None or int(name[1]) >= len(self.manifest["series"]):
                damaged.append(path)
                continue
            part = Part(path, int(name[1]), range(int(name[2]), int(name[3]) + 1))
            if self._name(part.series, part.trials, path.read_bytes()) == path.name:
                sound.append(part)
            else:
                damaged.append(path)
        return sound, damaged

    def of_conditions(self, parts: Iterable[Part], wanted: Sequence[tuple[int, dict[str, Any]]]) -> list[list[Part]]:
        """Return a list of parts for each wanted condition, in the order of their series and trials.

        Args:
            wanted: each condition's number in the store, and its entry in a manifest. Only the parts that ran at that
                entry's effort are returned.
        """
        by_condition: dict[Any, list[Part]] = defaultdict(list)
        for part in sorted(parts, key=lambda part: (part.series, part.trials.start)):
            series = self.manifest["series"][part.series]
            by_condition[series["condition"], Effort(**series["effort"])].append(part)
        return [by_condition[number, Effort(**entry["effort"])] for number, entry in wanted]

    def set_aside(self, path: Path) -> None:
        """Move a damaged part to where no reader takes it for data."""
        self.folder.joinpath("damaged").mkdir(exist_ok=True)
        path.replace(self.folder / "damaged" / path.name)

    def add(self, series: int, trials: range, rows: pd.DataFrame, findings: Sequence[Finding]) -> Part:
        """Write the rows of these trials atomically as a new part, with their findings in its metadata."""
        table, file = pa.Table.from_pandas(numbered(rows, series), preserve_index=False), io.BytesIO()
        if findings:
            audit = strict_json([finding._asdict() for finding in findings])
            table = table.replace_schema_metadata(table.schema.metadata | {_AUDIT: audit})
        pq.write_table(table, file)
        content = file.getvalue()
        path = self.folder / "trials" / self._name(series, trials, content)
        write_atomically(path, content)
        return Part(path, series, trials)

    def _name(self, series: int, trials: range, content: bytes) -> str:
        """Return a part's file name: its series, its first and last trials, and a checksum with the series' salt."""
        stem, salt = f"c{series:04d}-t{trials.start:09d}-{trials.stop - 1:09d}", self.manifest["series"][series]["salt"]
        return f"{stem}-{hashlib.sha256((salt + stem).encode() + content).hexdigest()[:16]}.parquet"


def numbered(rows: pd.DataFrame, condition: int) -> pd.DataFrame:
    """Return `rows` with a first column `condition` that holds this number. An empty frame is left as it is."""
    column = pd.DataFrame({"condition": pd.Series(condition, rows.index, "int32")})
    return pd.concat([column, rows], axis=1) if len(rows) else rows


def read_rows(parts: Sequence[Part], bounds: Sequence[str], trials: int) -> pd.DataFrame:
    """Read the rows of the trials below `trials`, each once, from the parts of one condition in order.

    Where several series hold the same value, the earliest gives it. A bound that lacks a trial has NaN there.
    """
    frames = [_read_series(list(group), trials) for _, group in groupby(parts, lambda part: part.series)]
    frames = [frame.set_index("trial") for frame in frames if len(frame)]
    if not frames:
        return pd.DataFrame()
    names = list(dict.fromkeys(name for frame in frames for name in frame))
    shared = [name for name in frames[0] if _SHARED_COLUMN.fullmatch(name)]
    # A bound's metrics are stored with its judgement. Its witness is missing from the parts of earlier formats.
    own = [name for name in names if name not in shared and name.rpartition(".")[2] not in WITNESS_FIELDS]
    judged = [[name for name in own if name.rpartition(".")[0] == bound] for bound in bounds]
    witnessed = [[f"{bound}.{field}" for field in WITNESS_FIELDS] for bound in bounds]
    groups = []
    for columns in filter(None, [*judged, *witnessed, shared]):
        if holders := [frame[columns] for frame in frames if columns[0] in frame]:
            groups.append(holders[0] if len(holders) == 1 else _first_of_each(pd.concat(holders)))
    return pd.concat(groups, axis=1).sort_index().reset_index()


def read_findings(parts: Sequence[Part]) -> list[Finding]:
    """Read the findings of the parts' trials.

    A part keeps them in its metadata, so that neither rows nor their audit are ever on the disk without the other.
    """
    audits = (json.loads(pq.read_schema(part.path).metadata.get(_AUDIT, "[]")) for part in parts)
    return [Finding(**finding) for audit in audits for finding in audit]


def _first_of_each(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows.index.duplicated()]


def _read_series(parts: list[Part], trials: int) -> pd.DataFrame:
    """Read the trials below `trials` from the parts of one series, in order. Where parts overlap, the first counts."""
    tables, reached = [], 0
    for part in parts:
        start, stop = max(part.trials.start, reached), min(part.trials.stop, trials)
        if start < stop:
            tables.append(pq.ParquetFile(part.path).read().slice(start - part.trials.start, stop - start))
            reached = stop
    if not tables:
        return pd.DataFrame()
    # Parts of format 2 lack the columns of the second estimate, and of the status.
    rows = pa.concat_tables(tables, promote_options="default").to_pandas(split_blocks=True)
    for name in [column.removesuffix(".outcome") for column in rows if column.endswith(".outcome")]:
        status = rows.get(f"{name}.status", pd.Series(None, rows.index)).astype(pd.CategoricalDtype(STATUS_NAMES))
        rows[f"{name}.status"] = status.mask(rows[f"{name}.outcome"] != "failed", STATUS_NAMES[Status.OK])
    return rows


def holds_store(folder: Path) -> bool:
    return folder.joinpath("manifest.json").is_file()


def open_store(folder: Path) -> Store:
    """Read and check a store's manifest. Raises `InputError` if it is missing, damaged or from a newer qbjax."""
    path = folder / "manifest.json"
    if not holds_store(folder):
        raise InputError(
            f"{folder} holds no results: it has no manifest.json. Give the --out folder of `qbjax coverage`"
        )
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in format {manifest['format_version']}, from a newer qbjax; upgrade to open it"
            )
        if manifest["id"] != identity(manifest):
            raise ValueError("its content does not match its id")
        require_unhashed_keys(manifest)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged or was edited ({cause}); restore it, or run into a new folder") from None
    return Store(folder, upgraded(manifest))


@contextmanager
def locked(folder: Path) -> Iterator[Store | None]:
    """Lock the folder against other writers, and yield the store in it, or None if there is none yet."""
    with sole_writer(folder / ".lock"):
        if not holds_store(folder) and any(folder.glob("trials/*")):
            raise InputError(f"{folder} has files in trials/ but no manifest.json; restore it, or give another --out")
        yield open_store(folder) if holds_store(folder) else None


def begin_writing(folder: Path, manifest: Manifest) -> Store:
    """Write the manifest, delete any half-written parts, and return the store, ready for new parts.

    The manifest goes first, so that no part is ever on the disk without its series.
    """
    manifest = manifest | {"format_version": FORMAT_VERSION}
    manifest["id"] = identity(manifest)
    write_atomically(folder / "manifest.json", strict_json(manifest).encode())
    folder.joinpath("trials").mkdir(exist_ok=True)
    for draft in folder.glob("trials/.*.draft"):
        draft.unlink()
    return Store(folder, manifest)
