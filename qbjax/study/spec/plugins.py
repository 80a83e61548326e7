"""Loads users' code by name: "my_sim.py:Name" or "package.module:Name"."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from qbjax.errors import InputError, PluginError, blaming_plugins, suggestion
from qbjax.study.spec.source import SourceFile


def is_plugin(kind: Any) -> bool:
    """Whether a kind is a reference to a user's code, such as "my.py:Name"."""
    return isinstance(kind, str) and ":" in kind


def names_code(value: Any) -> bool:
    """Whether a study, as a manifest describes it, names a plug-in or holds a Python object."""
    if isinstance(value, dict):
        return "python" in value or names_code(list(value.values()))
    return any(map(names_code, value)) if isinstance(value, list) else is_plugin(value)


@dataclass
class Plugins:
    """Loads the plug-ins of one study, each once, and keeps their source files. Use it in a `with` statement.

    A plug-in may import its neighbours, the modules in its folder, as it runs. So that folder is on `sys.path` until
    the statement ends. Afterwards the folder is gone from `sys.path`, and the plug-in and its neighbours from
    `sys.modules`. So an edit takes effect in the next study, two folders may use one module name, and a cluster is sent
    their code.
    """

    folder: Path
    """The study's folder, to which the paths of plug-ins are relative."""
    _sources: dict[str, SourceFile] = field(default_factory=dict)
    _modules: dict[str, ModuleType] = field(default_factory=dict)
    _plugin_folders: list[Path] = field(default_factory=list)
    """The folders that hold the loaded plug-ins."""
    _added_paths: list[str] = field(default_factory=list)
    _earlier_modules: set[str] = field(default_factory=lambda: set(sys.modules))
    """The names in `sys.modules` that are known not to be a plug-in's neighbours."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._unload_neighbours()
        for entry in self._added_paths:
            if entry in sys.path:
                sys.path.remove(entry)
            sys.path_importer_cache.pop(entry, None)

    @property
    def sources(self) -> dict[str, SourceFile]:
        """The source files of the plug-ins, and of the neighbours that they have imported so far, by name."""
        for name, module in self._neighbours():
            if name not in self._sources:
                self._keep_source(name, module)
        return self._sources

    def find(self, reference: str) -> Any:
        """Return the object that "my.py:Name" or "package.module:Name" names, loading its module if need be."""
        location, _, name = reference.rpartition(":")
        if location not in self._modules:
            self._modules[location] = self._load(location)
        members = vars(self._modules[location])
        if name not in members:
            defined = [key for key, value in members.items() if callable(value) and not key.startswith("_")]
            raise InputError(f"{location} defines no {name!r}; {suggestion(name, defined)}")
        return members[name]

    def _load(self, location: str) -> ModuleType:
        """Run the file or import the module that `location` names, with its folder first on `sys.path` meanwhile."""
        path = self.folder / location
        is_file = location.endswith(".py")
        if is_file and not path.is_file():
            raise InputError(f"there is no plug-in file {path}; its path is relative to the study file")
        directory = (path.parent if is_file else self.folder).resolve()
        earlier_path = list(sys.path)
        self._plugin_folders.append(directory)
        sys.path.insert(0, str(directory))
        importlib.invalidate_caches()
        try:
            with blaming_plugins():
                module = _run_file(path) if is_file else importlib.import_module(location)
        except SyntaxError as error:
            raise PluginError(f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}") from error
        except (ImportError, ValueError, TypeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"cannot import {location!r} ({error}); write file.py:Name or package.module:Name"
            ) from None
        finally:
            sys.path.remove(str(directory))
            if str(directory) not in sys.path:
                sys.path.append(str(directory))  # last, where it hides no library
            self._added_paths += [entry for entry in sys.path if entry not in earlier_path]
            self._unload_neighbours()
        self._keep_source(location, module)
        return module

    def _neighbours(self) -> Iterator[tuple[str, ModuleType]]:
        """Yield the relative path and the module of each import from a plug-in's folder, libraries aside."""
        if not self._plugin_folders:
            return
        for name in sys.modules.keys() - self._earlier_modules:
            module = sys.modules[name]
            source = Path(getattr(module, "__file__", None) or "").resolve()
            package = name.partition(".")[0]
            is_library = "site-packages" in source.parts or package == "qbjax" or package in sys.stdlib_module_names
            folder = next(filter(source.is_relative_to, reversed(self._plugin_folders)), None)
            if source.suffix == ".py" and folder and not is_library:
                yield source.relative_to(folder).as_posix(), module
            else:
                self._earlier_modules.add(name)

    def _unload_neighbours(self) -> None:
        """Keep the source of each imported neighbour, and remove it from `sys.modules`."""
        for name, module in list(self._neighbours()):
            self._keep_source(name, module)
            sys.modules.pop(module.__name__, None)

    def _keep_source(self, name: str, module: ModuleType) -> None:
        if source := getattr(module, "__file__", None):
            self._sources[name] = SourceFile(Path(source).read_bytes(), is_python=source.endswith(".py"))


def _run_file(path: Path) -> ModuleType:
    """Execute a Python file as a new module."""
    module = ModuleType(f"plugin_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    # Compiled afresh: cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module
