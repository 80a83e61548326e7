"""Handles running out of memory, which XLA reports in several ways, and on a CPU sometimes by hanging or aborting."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from qbjax.errors import InputError

_WORTH_ASKING = 2**26
"""The number of bytes above which an allocation is tried first. It is also the margin added to that attempt."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error is Python's or XLA's report that memory ran out."""
    is_from_xla = isinstance(error, RuntimeError | ValueError) and not isinstance(error, InputError)
    mentions_memory = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError) or (is_from_xla and mentions_memory)


def require_host_memory(size: int) -> None:
    """Raise `MemoryError` if `size` bytes cannot be allocated on the host.

    Call it before XLA asks for them. NumPy touches none of the bytes, and fails cleanly where XLA may not.
    """
    if size > _WORTH_ASKING:
        np.empty(size + _WORTH_ASKING, np.uint8)


@contextmanager
def needing_memory(what: str, setting: str) -> Iterator[None]:
    """Turn running out of memory into an `InputError`, which says that `what` does not fit and to lower `setting`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{what} does not fit in memory; lower {setting}") from error
