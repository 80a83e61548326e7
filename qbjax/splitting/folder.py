"""The folder that `tail` writes to: tail.json, and the files of each violation."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock

from qbjax.errors import InputError
from qbjax.files import strict_json, write_atomically
from qbjax.splitting.result import Tail

_OF_A_RUN = ("tail.json", "tail.pdf", "tail.svg", "violation-*-*.npz", "violation-*-*.csv")


@contextmanager
def claimed(folder: Path) -> Iterator[list[str]]:
    """Lock the folder, and move an earlier run's files into a subfolder. Yields a note on that, if there were any."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / ".tail.lock", timeout=0):
            notes = []
            if earlier := [path for pattern in _OF_A_RUN for path in folder.glob(pattern)]:
                aside = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
                aside.mkdir()
                for path in earlier:
                    path.rename(aside / path.name)
                notes.append(f"The files of an earlier run were moved to {aside}.")
            yield notes
    except filelock.Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or give another --out") from None


def violation_name(condition: int, bound: int) -> str:
    """Return the name of a violation's file. It holds the bound's number, since a user's name may be any text."""
    return f"violation-{condition}-{bound}.npz"


def as_document(result: Tail) -> dict[str, object]:
    """Return what tail.json holds, and `--json` prints."""
    return {"rows": result.rows(), "notes": result.notes(), "manifest": result.manifest}


def write_summary(folder: Path, result: Tail) -> None:
    write_atomically(folder / "tail.json", strict_json(as_document(result)).encode())
