"""Writing result files so that a crash never leaves one half written."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from qbjax.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, which holds either its old content or all of the new if that fails."""
    with atomically(path) as file:
        file.write(content)


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary binary file beside `path`, and rename it to `path` when the block ends without an error.

    After a crash or on a full disk, `path` holds either its old content or all of the new.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # Name the file that was asked for, not the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(lock_file: Path) -> Iterator[None]:
    """Make the folder of `lock_file` if need be, and hold that lock. Raises `InputError` if another run holds it."""
    import filelock  # most commands lock nothing, and need not wait for this

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another run is writing to {lock_file.parent}; wait for it, or give another --out. If that run was "
            f"killed, this file system has kept its lock: delete {lock_file}, and run again"
        ) from None
    try:
        yield
    finally:
        lock.release()


def strict_json(document: Any) -> str:
    """Return `document` as JSON that any parser reads: NaN and the infinities become null."""
    return json.dumps(_json_ready(document), indent=2, allow_nan=False)


def _json_ready(value: Any) -> Any:
    """Convert NumPy and JAX values to Python's own, recursively, and replace non-finite floats by None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def apart_from(source: Path, out: Path) -> Path:
    """Return `out`, or raise `InputError` if it is the same file as `source`, which writing would destroy."""
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"{out} is the input file, and would be overwritten; give another name")
    return out
