"""Keeping traces on disk, beside the programs in JAX's persistent cache.

JAX looks a program up by its lowered text, and getting that far takes most of a small study's second run. So the
text is stored too, under the key by which a process knows the program, and all else that a trace could depend on.
"""

import dataclasses
import hashlib
import importlib.metadata
import os
import pickle
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from qbjax.arrays import PyTree
from qbjax.files import write_atomically

ARE_KEPT = threading.Event()
"""Set by the command line, whose code cannot be patched between runs."""

_LIBRARIES = ("jax", "jaxlib", "ml_dtypes", "numpy", "optax", "scipy")
_MOST_BYTES = 2**27


def remembered(key: Hashable, function: Callable[..., PyTree], inputs: PyTree, device: Any) -> Callable[..., PyTree]:
    """`function` for these inputs, as it was traced before. What cannot be named, read or written is traced anew."""
    import jax

    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (ARE_KEPT.is_set() and folder and Path(folder).is_dir()):
        return function
    with suppress(Exception):
        name = hashlib.sha256(lasting_text((_surroundings(), device.platform, key)).encode()).hexdigest()
        path = Path(folder, "qbjax-traces", name)
        with suppress(Exception):
            return _restored(path.read_bytes())
        _store(path, stored := _exported(function, inputs, device))
        return _restored(stored)
    return function


def _exported(function: Callable[..., PyTree], inputs: PyTree, device: Any) -> bytes:
    """JAX serialises a function of arrays. The pytrees around them are pickled beside it."""
    import jax

    from qbjax.xla.precisions import exported, lowered_apart

    leaves, input_layout = jax.tree.flatten(inputs)
    output_layouts = []

    def of_arrays(*arrays: Any) -> list[Any]:
        outputs, layout = jax.tree.flatten(function(*jax.tree.unflatten(input_layout, arrays)))
        output_layouts.append(layout)
        return outputs

    program = lowered_apart(of_arrays, leaves, lambda jitted: exported(jitted, leaves, device))
    return pickle.dumps((program.serialize(), output_layouts[-1]))


def _restored(stored: bytes) -> Callable[..., PyTree]:
    import jax

    serialised, output_layout = pickle.loads(stored)
    exported = jax.export.deserialize(serialised)
    return lambda *inputs: output_layout.unflatten(exported.call(*jax.tree.leaves(inputs)))


def _store(path: Path, content: bytes) -> None:
    """Write one trace, and delete the oldest if there are too many."""
    path.parent.mkdir(0o700, exist_ok=True)
    write_atomically(path, content)
    size = 0
    for entry in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
        if (size := size + entry.stat().st_size) > _MOST_BYTES:
            entry.unlink()


def lasting_text(value: Any) -> str:
    """Equal in two processes only for equal values. Anything whose meaning may not outlast one is a `TypeError`."""
    import jax

    if value is None or isinstance(value, str | bytes | int | float | np.generic | np.dtype | jax.tree_util.PyTreeDef):
        return repr(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(lasting_text, value))})"
    if isinstance(value, type | FunctionType):
        is_known = value.__module__.partition(".")[0] in ("qbjax", "builtins") and "<" not in value.__qualname__
        if is_known:
            return f"{value.__module__}.{value.__qualname__}"
    elif dataclasses.is_dataclass(value):
        compared = tuple(getattr(value, field.name) for field in dataclasses.fields(value) if field.compare)
        return lasting_text((type(value), compared))
    raise TypeError(f"{value!r} has no lasting name")


@cache
def _surroundings() -> str:
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py")))))
    settings = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
    return repr((sources.hexdigest(), settings, [importlib.metadata.version(name) for name in _LIBRARIES]))
