"""A folder of results: manifest.json, and trials/ with a Parquet file for each batch.

A part's name holds its condition, its trial numbers and a checksum of its bytes and of the study, so the
listing alone says what is done, and a part that is damaged or from elsewhere is noticed.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qbjax.errors import InputError
from qbjax.files import strict_json, write_atomically
from qbjax.study.results.manifest import FORMAT_VERSION, Manifest, differences

_PART = re.compile(r"c(\d+)-t(\d+)-(\d+)-([0-9a-f]{16})\.parquet")


@dataclass(frozen=True)
class Part:
    path: Path
    condition: int
    trials: range


@dataclass(frozen=True)
class Store:
    folder: Path
    manifest: Manifest

    def parts(self) -> tuple[list[Part], list[Path]]:
        """The sound parts, in order, and the paths of the damaged ones."""
        sound, damaged = [], []
        for path in sorted(self.folder.joinpath("trials").glob("[!.]*.parquet")):
            name = _PART.fullmatch(path.name)
            if name is None:
                damaged.append(path)
                continue
            part = Part(path, int(name[1]), range(int(name[2]), int(name[3]) + 1))
            if self._name(part.condition, part.trials, path.read_bytes()) == path.name:
                sound.append(part)
            else:
                damaged.append(path)
        return sound, damaged

    def set_aside(self, path: Path) -> None:
        """Move a damaged part to where no reader takes it for data."""
        self.folder.joinpath("damaged").mkdir(exist_ok=True)
        path.replace(self.folder / "damaged" / path.name)

    def add(self, condition: int, trials: range, rows: pd.DataFrame) -> Part:
        content = rows.to_parquet(index=False)
        path = self.folder / "trials" / self._name(condition, trials, content)
        write_atomically(path, content)
        return Part(path, condition, trials)

    def _name(self, condition: int, trials: range, content: bytes) -> str:
        stem = f"c{condition:04d}-t{trials.start:09d}-{trials.stop - 1:09d}"
        return f"{stem}-{hashlib.sha256((self.manifest['id'] + stem).encode() + content).hexdigest()[:16]}.parquet"


def read_rows(parts: list[Part], trials: int) -> pd.DataFrame:
    """The rows of trials below `trials`, each once, from parts of one condition in order."""
    tables, reached = [], 0
    for part in parts:
        start, stop = max(part.trials.start, reached), min(part.trials.stop, trials)
        if start < stop:
            tables.append(pq.ParquetFile(part.path).read().slice(start - part.trials.start, stop - start))
            reached = stop
    return pa.concat_tables(tables).to_pandas(split_blocks=True) if tables else pd.DataFrame()


def open_store(folder: Path) -> Store:
    path = folder / "manifest.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no results: it has no manifest.json. Give the folder that --out named")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in format {manifest['format_version']}, from a newer qbjax; upgrade to open it"
            )
        if manifest["id"] != _identity(manifest):
            raise ValueError("its content does not match its id")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was edited ({error}); restore it, or run into a new folder") from None
    return Store(folder, manifest)


@contextmanager
def writing_to(folder: Path, wanted: Manifest, verify: Callable[[Store], None]) -> Iterator[Store]:
    """The store for this study, new or resumed, held against other writers. The lock dies with its process.

    `verify` sees an existing store before anything in it changes, and may refuse it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or give another --out") from None
    try:
        if folder.joinpath("manifest.json").exists():
            manifest = _resumed(existing := open_store(folder), wanted)
            verify(existing)
        elif any(folder.glob("trials/*")):
            raise InputError(f"{folder} has files in trials/ but no manifest.json; restore it, or give another --out")
        else:
            manifest = wanted | {"id": _identity(wanted)}
        write_atomically(folder / "manifest.json", strict_json(manifest).encode())
        folder.joinpath("trials").mkdir(exist_ok=True)
        for draft in folder.glob("trials/.*.draft"):
            draft.unlink()
        yield Store(folder, manifest)
    finally:
        lock.release()


def _resumed(store: Store, wanted: Manifest) -> Manifest:
    stored = store.manifest
    if changed := differences(stored, wanted):
        raise InputError(
            f"{store.folder} holds a different study, which differs in {', '.join(changed)}; give another --out"
        )
    study = stored["study"] | {"trials": max(stored["study"]["trials"], wanted["study"]["trials"])}
    return stored | {
        "study": study,
        "runs": stored["runs"] + [run for run in wanted["runs"] if run not in stored["runs"]],
    }


def _identity(manifest: Manifest) -> str:
    """A hash of all that stays fixed over a store's life."""
    fixed = [manifest["study"] | {"trials": None}, manifest["plugin_hashes"], manifest["conditions"]]
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()
