"""Exports that load on first use, so that the commands that need no JAX start at once."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(package: str, submodules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports each exported name when it is asked for.

    `submodules` maps each name to the one in `package` that defines it. A name that maps to itself is that submodule.
    """

    def load(name: str) -> Any:
        if name not in submodules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{submodules[name]}")
        return module if submodules[name] == name else getattr(module, name)

    return load
