"""Writing a study file and copies of its plug-ins into a folder, without overwriting anything of a user's."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qbjax.errors import InputError
from qbjax.files import write_atomically
from qbjax.study.spec.plugins import is_plugin
from qbjax.study.spec.source import SourceFile
from qbjax.study.spec.study_file import as_toml
from qbjax.text import printable

STUDY_FILE = "study.toml"
REGION_FILES = "search.png", "search.csv"
_STAMP = b"# qbjax falsify may replace these files for as long as they keep their hashes: "


class Export:
    """The writer of `falsify --out`. It is built before a search, so that it refuses at once what it could not write.

    The study file ends with a *stamp*: a comment that holds the hash of each file written. A later search may replace a
    file whose hash is still in the stamp, since no user has edited it.
    """

    def __init__(
        self,
        folder: Path,
        table: Mapping[str, Any],
        sources: Mapping[str, SourceFile],
        extra_files: Mapping[str, bytes],
        redrawn: Sequence[str] = (),
    ) -> None:
        """Collect the files to copy, and raise `InputError` if they cannot be written safely.

        Args:
            table: what is known of the study so far.
            sources: the study's plug-in files, by name.
            extra_files: the contents of any further files to write, by name.
            redrawn: the names of files that the caller will write itself.
        """
        self._folder = folder
        self._files = dict(extra_files)
        self._redrawn = redrawn
        self._original_paths: set[str] = set()
        try:
            as_toml(self._relocated(table))
        except TypeError:
            raise InputError(
                'out needs code to be named as "my.py:name", since a file cannot hold an object; '
                "or leave it out, and run the result's `study`"
            ) from None
        for name, source in sources.items():
            copy = Path(name).name if name in self._original_paths else name
            if not copy.endswith(".py"):
                continue
            if self._files.get(copy, source.content) != source.content:
                raise InputError(f"two plug-in files would both be copied to {folder / copy}; rename one")
            self._files[copy] = source.content
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; give a folder for --out")
        self._require_nothing_lost()

    def write(self, table: Mapping[str, Any], heading: list[str]) -> None:
        """Write `table` as the study file, under a comment of the paragraphs in `heading`, and copy the plug-ins."""
        self._require_nothing_lost()
        comment = [f"# {printable(line)}" for paragraph in heading for line in textwrap.wrap(paragraph, 118)]
        body = "\n".join([*comment, as_toml(self._relocated(table)), ""]).encode()
        stamp = _STAMP + b" ".join(map(_hash, [body, *self._files.values()])) + b"\n"
        for name, content in (self._files | {STUDY_FILE: body + stamp}).items():
            path = self._folder / name
            if not (path.exists() and path.read_bytes() == content):  # the copy's path may be the original's
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content)

    def _require_nothing_lost(self) -> None:
        """Raise `InputError` if writing would replace a file that a user wrote or edited."""
        paths = {name: self._folder / name for name in (STUDY_FILE, *self._files)}
        existing = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
        if not existing.get(STUDY_FILE):  # an earlier search's drawings lie beside its study file
            existing |= {name: b"" for name in self._redrawn if (self._folder / name).exists()}
        body, _, rest = existing.get(STUDY_FILE, b"").partition(_STAMP)
        hashes, _, appended = rest.partition(b"\n")
        for name, content in existing.items():
            is_unedited = _hash(body + appended if name == STUDY_FILE else content) in hashes.split()
            if not is_unedited and content != self._files.get(name):
                raise InputError(f"{self._folder / name} would be overwritten; give another --out")

    def _relocated(self, value: Any) -> Any:
        """Return `value` with each "folder/my.py:name" changed to "my.py:name", the name of the file's copy.

        The original paths are added to `_original_paths`.
        """
        if isinstance(value, Mapping):
            return {key: self._relocated(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._relocated, value))
        if not is_plugin(value):
            return value
        path, _, name = value.rpartition(":")
        if not path.endswith(".py"):
            return value
        self._original_paths.add(path)
        return f"{Path(path).name}:{name}"


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:8].encode()
