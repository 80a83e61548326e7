"""The folder that `tail` writes to: tail.json, and the files of each violation."""

import json
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path

from qbjax.errors import InputError
from qbjax.files import sole_writer, strict_json, write_atomically
from qbjax.splitting.result import Tail

_FILES_OF_A_RUN = ("tail.json", "tail.pdf", "tail.svg", "violation-*-*.npz", "violation-*-*.csv")


def locked(folder: Path) -> AbstractContextManager[None]:
    """Make the folder if need be, and lock it against another run of `tail`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    return sole_writer(folder / ".tail.lock")


def move_earlier_run_aside(folder: Path) -> list[str]:
    """Move an earlier run's files into a new subfolder. Return a note on that, if there were any."""
    earlier = [path for pattern in _FILES_OF_A_RUN for path in folder.glob(pattern)]
    if not earlier:
        return []
    aside = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
    aside.mkdir()
    for path in earlier:
        path.rename(aside / path.name)
    return [f"The files of an earlier run were moved to {aside}."]


def violation_name(condition: int, bound: int) -> str:
    """Return the name of a violation's file. It holds the bound's number, since a user's name may be any text."""
    return f"violation-{condition}-{bound}.npz"


def as_document(result: Tail) -> dict[str, object]:
    """Return what tail.json holds, and `--json` prints."""
    return {"rows": result.rows(), "notes": result.notes(), "manifest": result.manifest}


def write_summary(folder: Path, result: Tail) -> None:
    write_atomically(folder / "tail.json", strict_json(as_document(result)).encode())


def read_summary(folder: Path) -> Tail:
    """Return the rows and notes that `write_summary` wrote, without the violations' trials."""
    try:
        document = json.loads((folder / "tail.json").read_bytes())
        return Tail(document["manifest"], {}, document["rows"], document["notes"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no tail.json that `qbjax tail --out` wrote: {error}") from None
