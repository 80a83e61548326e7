"""A study's values as JSON, Python objects among them, so that two studies can be compared."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from qbjax.bounds.bound import Bound, ListedBound

_MOST_LISTED = 256
_MOST_DEPTH = 12
# A bound's other fields, such as `needs`, may decide whether it runs but not what it gives, so they are not described.
_DEFINING_FIELDS = {"function", "points", "target", "couplings", "auto_cost"}
_DESCRIPTIVE_FIELDS = {item.name for item in fields(ListedBound)} - _DEFINING_FIELDS


def describe(value: Any, depth: int = 0) -> Any:
    """Return a form of `value` that JSON can hold, and that differs when the value does.

    A Python object is given by its name, a hash of its code unless that is qbjax's, and its public attributes. A
    function is given with its closure and defaults, and a large array by its hash.
    """
    deeper = partial(describe, depth=depth + 1)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return (
            deeper(array.tolist())
            if array.size <= _MOST_LISTED
            else {"python": "array", "sha256": _hash(array.tobytes())}
        )
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return {str(key): deeper(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [deeper(item) for item in value]
    if isinstance(value, partial):
        return {"python": "partial", "of": deeper([value.func, value.args, value.keywords])}
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    code = value if is_code else type(value)
    description = {"python": code.__qualname__}
    if depth > _MOST_DEPTH or inspect.ismodule(value):
        return description
    if not is_code and not hasattr(value, "__dict__"):
        return description | {"value": str(value).partition(" at 0x")[0]}
    if not (code.__module__ or "").startswith("qbjax."):
        description["sha256"] = _hash(_source_of(code))
    state = {} if is_code else {k: v for k, v in vars(value).items() if not k.startswith("_")}
    if isinstance(value, Bound):
        state = {key: item for key, item in state.items() if key not in _DESCRIPTIVE_FIELDS}
        description["python"] = "Bound" if code is ListedBound else code.__qualname__
    if inspect.isfunction(value):
        state = dict(inspect.getclosurevars(value).nonlocals) | {"defaults": value.__defaults__}
    return deeper(state) | description


def _source_of(code: Any) -> bytes:
    """Return the bytecode and constants of a function, or of a class's methods, as bytes to hash.

    The source text is not used, since notebooks keep no source file.
    """
    if inspect.isclass(code):
        members = [item for base in code.__mro__[:-1] for name, item in vars(base).items() if name != "__firstlineno__"]
        return b"".join(_source_of(item) for item in members if not inspect.isclass(item))
    code = getattr(code, "__code__", code)
    if inspect.iscode(code):
        return code.co_code + repr(code.co_names).encode() + b"".join(map(_source_of, code.co_consts))
    return repr(code).encode() if isinstance(code, int | float | tuple) and " at 0x" not in repr(code) else b""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
