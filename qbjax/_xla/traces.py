"""Caches traced programs on disk, beside the compiled ones in JAX's persistent cache.

JAX looks a program up by its lowered text, and tracing and lowering take most of a small study's second run. So the
lowered program is stored too. Its file is named by a hash of the program's key in `Programs`, and of all else that a
trace could depend on. What a program gives without any input of the study's may be kept in the same way.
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
from typing import Any, TypeVar, cast

import numpy as np

from qbjax.arrays import PyTree
from qbjax.files import write_atomically

T = TypeVar("T")

ARE_KEPT = threading.Event()
"""Whether traces are cached on disk. Only the command line sets it, since its code cannot be patched between runs."""

_LIBRARIES = ("jax", "jaxlib", "ml_dtypes", "numpy", "optax", "scipy")
_MOST_BYTES = 2**27


def from_trace_cache(
    key: Hashable, function: Callable[..., PyTree], inputs: PyTree, device: Any
) -> Callable[..., PyTree]:
    """Return an equivalent of `function` for these inputs, from the trace that is stored under `key`.

    A missing trace is made and stored.

    If the cache is off, the key has no `lasting_text`, or the trace cannot be exported or written, this returns
    `function` itself, to be traced as usual.
    """
    if _path_for(key):
        with suppress(Exception):
            return _deserialise(*kept((device.platform, key), lambda: _serialise(function, inputs, device)))
    return function


def kept(key: Hashable, make: Callable[[], T]) -> T:
    """Return the value that is stored under `key`, or else `make()`, which is then stored if it can be."""
    path = _path_for(key)
    if not path:
        return make()
    with suppress(Exception):
        return cast(T, pickle.loads(path.read_bytes()))
    value = make()
    with suppress(Exception):
        _store(path, pickle.dumps(value))
    return value


def _path_for(key: Hashable) -> Path | None:
    """Return the file for a key, or None if the cache is off or the key has no `lasting_text`."""
    import jax

    folder = jax.config.values["jax_compilation_cache_dir"]
    if ARE_KEPT.is_set() and folder and Path(folder).is_dir():
        with suppress(Exception):
            name = hashlib.sha256(lasting_text((_environment(), key)).encode()).hexdigest()
            return Path(folder, "qbjax-traces", name)
    return None


def _serialise(function: Callable[..., PyTree], inputs: PyTree, device: Any) -> tuple[bytearray, Any]:
    """Trace `function` and serialise it.

    JAX serialises a function of flat arrays, so the pytree structure of the result is returned beside it.
    """
    import jax

    from qbjax._xla.precisions import exported, lowered_apart

    leaves, input_layout = jax.tree.flatten(inputs)
    output_layouts = []

    def flat_function(*arrays: Any) -> list[Any]:
        outputs, layout = jax.tree.flatten(function(*jax.tree.unflatten(input_layout, arrays)))
        output_layouts.append(layout)
        return outputs

    program = lowered_apart(flat_function, leaves, lambda jitted: exported(jitted, leaves, device))
    return program.serialize(), output_layouts[-1]


def _deserialise(serialised: bytearray, output_layout: Any) -> Callable[..., PyTree]:
    """Turn what `_serialise` gave back into a function of pytrees."""
    import jax

    exported = jax.export.deserialize(serialised)
    return lambda *inputs: output_layout.unflatten(exported.call(*jax.tree.leaves(inputs)))


def _store(path: Path, content: bytes) -> None:
    """Write one file, and delete the oldest ones until the folder is within `_MOST_BYTES`."""
    path.parent.mkdir(0o700, exist_ok=True)
    write_atomically(path, content)
    size = 0
    for entry in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
        size += entry.stat().st_size
        if size > _MOST_BYTES:
            entry.unlink()


def lasting_text(value: Any) -> str:
    """Return a text for `value` that is equal in two processes only if the values are equal.

    A value whose meaning may not outlast the process, such as a user's function or a lambda, raises `TypeError`.
    """
    import jax

    if value is None or isinstance(value, str | bytes | int | float | np.generic | np.dtype | jax.tree_util.PyTreeDef):
        return repr(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(lasting_text, value))})"
    if jax.numpy.issubdtype(getattr(value, "type", np.void), jax.dtypes.prng_key):  # the dtype of a key
        return repr(value)
    if isinstance(value, type | FunctionType):
        is_known = value.__module__.partition(".")[0] in ("qbjax", "builtins") and "<" not in value.__qualname__
        if is_known:
            return f"{value.__module__}.{value.__qualname__}"
    elif dataclasses.is_dataclass(value):
        compared = tuple(getattr(value, field.name) for field in dataclasses.fields(value) if field.compare)
        return lasting_text((type(value), compared))
    raise TypeError(f"{value!r} has no lasting name")


@cache
def _environment() -> str:
    """Describe what else a trace depends on: qbjax's source, the JAX_ variables, and the libraries' versions."""
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py")))))
    settings = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
    return repr((sources.hexdigest(), settings, [importlib.metadata.version(name) for name in _LIBRARIES]))
