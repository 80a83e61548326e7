"""The `--no-cache` option, whose callback sets up JAX's persistent compilation cache before JAX is imported.

Whoever can write to the cache's folder can run code as this user, so the default folder must be private.
"""

import os
from pathlib import Path
from typing import Annotated

import typer

from qbjax.cli.output import tell

_MOST_BYTES = 2**30
"""The size limit of the default cache."""


def _set_up_cache(no_cache: bool) -> None:
    """Turn the cache off if `--no-cache` was given, and on otherwise. Typer calls this in both cases.

    A folder named by `JAX_COMPILATION_CACHE_DIR` is used as it is. Otherwise the cache goes in a private folder, and if
    there can be none, the command goes on without a cache.
    """
    if no_cache:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        return
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        try:
            folder = _private_folder()
        except (OSError, RuntimeError) as error:
            tell(f"note: compiled programs are not kept: {error}")
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    from qbjax._xla.traces import ARE_KEPT

    # Store traces beside the compiled programs, so that a second run need not trace them again either.
    ARE_KEPT.set()


def _private_folder() -> Path:
    """Return the default cache folder, creating it if need be. Raises `PermissionError` if it is open to others."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "qbjax").absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{folder} is open to others; make it yours alone, with mode 700")
    return folder


NoCache = Annotated[
    bool, typer.Option("--no-cache", callback=_set_up_cache, help="Neither read nor keep compiled programs on disk.")
]
