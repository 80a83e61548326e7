"""Everything about a run except its rows, as plain JSON: enough to summarise it without running any code."""

import hashlib
import inspect
import platform
from collections.abc import Mapping
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from qbjax.study.design.spec import KEYS, TABLES, Study
from qbjax.version import __version__

if TYPE_CHECKING:
    from qbjax.study.design.conditions import Condition

FORMAT_VERSION = 1

Manifest = dict[str, Any]

_MOST_LISTED = 256
_MOST_DEPTH = 12


def make_manifest(
    study: Study, conditions: list["Condition"], plugin_hashes: dict[str, str], devices: list[str]
) -> Manifest:
    tables = {key: {"kind": value} for key in TABLES if isinstance(value := getattr(study, key), str)}
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy", "pandas", "pyarrow")}
    return {
        "format_version": FORMAT_VERSION,
        "study": describe({key: getattr(study, key) for key in KEYS} | tables),
        "seed": study.seed,
        "plugin_hashes": plugin_hashes,
        "conditions": [_condition_entry(condition) for condition in conditions],
        "runs": [
            {"versions": {"qbjax": __version__, "python": platform.python_version(), **versions}, "devices": devices}
        ],
    }


def differences(stored: Manifest, wanted: Manifest) -> list[str]:
    """The keys that make these two different studies. The number of trials is not one."""
    keys = [key for key in KEYS if key != "trials" and stored["study"].get(key) != wanted["study"][key]]
    if not keys and list(stored["study"]["sweep"]) != list(wanted["study"]["sweep"]):
        keys.append("the order of the sweep")
    old, new = stored["plugin_hashes"], wanted["plugin_hashes"]
    keys += [f"the source of {name}" for name in sorted(old.keys() & new.keys()) if old[name] != new[name]]
    if not keys and _spacings(stored) != _spacings(wanted):
        keys.append("the bounds or spacings that it resolves to")
    return keys


def describe(value: Any, depth: int = 0) -> Any:
    """JSON that differs when the value does. A Python object is given by its name, source and attributes."""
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
    if inspect.isfunction(value):
        state = dict(inspect.getclosurevars(value).nonlocals) | {"defaults": value.__defaults__}
    return deeper(state) | description


def _source_of(code: Any) -> bytes:
    """The bytecode and constants of a function, or of a class's methods: notebooks keep no source file."""
    if inspect.isclass(code):
        members = [item for base in code.__mro__[:-1] for name, item in vars(base).items() if name != "__firstlineno__"]
        return b"".join(_source_of(item) for item in members if not inspect.isclass(item))
    code = getattr(code, "__code__", code)
    if inspect.iscode(code):
        return code.co_code + repr(code.co_names).encode() + b"".join(map(_source_of, code.co_consts))
    return repr(code).encode() if isinstance(code, int | float | tuple) and " at 0x" not in repr(code) else b""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _spacings(manifest: Manifest) -> list[list[tuple[str, int]]]:
    return [
        [(entry["bound"], entry["spacing"]) for entry in condition["bounds"]] for condition in manifest["conditions"]
    ]


def _condition_entry(condition: "Condition") -> dict[str, Any]:
    return {
        "values": describe(condition.label),
        "n": condition.n,
        "delta": condition.delta,
        "event": condition.event,
        "total_bits": condition.total_bits,
        "loss_max": condition.setup.loss.maximum,
        "notes": list(condition.notes),
        "bounds": [
            {
                "bound": planned.name,
                "target": planned.bound.target,
                "spacing": planned.terms.spacing if planned.bound.needs_mixing else None,
                "mixing": planned.mixing,
                "first_admissible_spacing": planned.first_admissible_spacing,
            }
            for planned in condition.bounds
        ],
    }
