"""Tracks the files that users' code reads.

A store of results keeps their hashes, so that it never mixes trials that were run on different data.

Python's audit events tell of each file that is opened, under any name and by any library that goes through Python. An
audit hook changes no behaviour, but cannot be removed. So it is added only once a study with plug-ins is stored, and
does nothing outside of one.
"""

import hashlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from qbjax.errors import LIBRARIES

_SYSTEM_FOLDERS = (
    "/proc",
    "/sys",
    "/dev",
    "/etc",
    "/usr/share",
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)
"""Folders of the operating system and of Python, whose files are not counted as a plug-in's data."""
_WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND
_WATCHING: list["Reads"] = []


class Reads:
    """The files that users' code has opened so far, each with the hash that it had when `digests` first listed it."""

    def __init__(self, folder: Path, out: Path) -> None:
        """Start with no files.

        Files within the study's `folder` are named relative to it, so that the folder can move. The store's own files
        in `out` are ignored.
        """
        self._folder, self._out = folder.resolve(), out.resolve()
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._digests: dict[str, tuple[str, str] | None] = {}

    def note(self, path: str, *, is_written: bool = False) -> None:
        (self._written if is_written else self._read).add(os.path.abspath(path))

    def note_if_file(self, text: str | Path) -> None:
        """Count a string from a plug-in as a file that is read, if it names one from the study's or the current folder.

        Libraries such as those for HDF5 and Parquet open files without Python's help, so no audit event tells of them.
        """
        for path in filter(os.path.isfile, (self._folder / text, text)):
            self.note(os.fspath(path))

    def digests(self) -> dict[str, str | None]:
        """Return the SHA-256 of each file that was read, by name. One that is also written, such as a log, has None."""
        for path in self._read.copy() - self._digests.keys():
            self._digests[path] = self._named_digest(Path(path))
        return {named[0]: None if path in self._written else named[1] for path, named in self._digests.items() if named}

    def _named_digest(self, path: Path) -> tuple[str, str] | None:
        """Return a file's name and hash, or None if it is unreadable, Python code, the store's or the system's."""
        path = path.parent.resolve() / path.name  # a link keeps its own name, since it may later point elsewhere
        is_within = path.is_relative_to(self._folder)
        is_in_store = path.is_relative_to(self._out) and (path.name == "manifest.json" or path.parent.name == "trials")
        if is_in_store or path.suffix in (".py", ".pyc") or any(map(path.is_relative_to, _SYSTEM_FOLDERS)):
            return None
        digest = file_digest(path)
        return ((path.relative_to(self._folder) if is_within else path).as_posix(), digest) if digest else None


@contextmanager
def watching(reads: Reads) -> Iterator[None]:
    """Tell `reads` of the files that users' code opens meanwhile, in any thread."""
    _add_hook()
    _WATCHING.append(reads)
    try:
        yield
    finally:
        _WATCHING.remove(reads)


def file_digest(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal, or "" if the path is not a file that can be read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


@cache
def _add_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass on to the active `Reads` each file that a plug-in opens. This is the audit hook."""
    if _WATCHING and event == "open" and not isinstance(arguments[0], int) and _is_called_by_a_plugin():
        for reads in _WATCHING:
            reads.note(os.fsdecode(arguments[0]), is_written=bool(arguments[2] & _WRITE_FLAGS))


def _is_called_by_a_plugin() -> bool:
    """Whether users' code lies on the call stack between this call and qbjax.

    What a library reads while it is being imported does not count.
    """
    has_passed_user = False
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "qbjax" or (package == "importlib" and not has_passed_user):
            return has_passed_user
        has_passed_user |= package not in LIBRARIES and "site-packages" not in frame.f_code.co_filename
    return False
