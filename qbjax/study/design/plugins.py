"""Loading users' code by name: "my_sim.py:Name" or "package.module:Name"."""

import importlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from qbjax.errors import InputError, PluginError, blaming_plugins, suggestion
from qbjax.study.design.source import Source


def is_plugin(kind: Any) -> bool:
    return isinstance(kind, str) and ":" in kind


@dataclass
class Plugins:
    """The plug-ins of one study, each run once, with every source file of theirs.

    A plug-in and the modules beside it that it imports are kept out of `sys.modules`. So an edit takes
    effect in the next study, two folders may use one module name, and a cluster is sent their code.
    """

    folder: Path
    sources: dict[str, Source] = field(default_factory=dict)
    _modules: dict[str, ModuleType] = field(default_factory=dict)

    def find(self, reference: str) -> Any:
        home, _, name = reference.rpartition(":")
        if home not in self._modules:
            self._modules[home] = self._load(home)
        members = vars(self._modules[home])
        if name not in members:
            defined = [key for key, value in members.items() if callable(value) and not key.startswith("_")]
            raise InputError(f"{home} defines no {name!r}; {suggestion(name, defined)}")
        return members[name]

    def _load(self, home: str) -> ModuleType:
        path = self.folder / home
        is_file = home.endswith(".py")
        if is_file and not path.is_file():
            raise InputError(f"there is no plug-in file {path}; its path is relative to the study file")
        beside, known = (path.parent if is_file else self.folder).resolve(), set(sys.modules)
        if str(beside) not in sys.path:
            sys.path.append(str(beside))  # for good: a plug-in may import its neighbours as it runs
        sys.path.insert(0, str(beside))
        importlib.invalidate_caches()
        try:
            with blaming_plugins():
                module = _run_file(path) if is_file else importlib.import_module(home)
        except SyntaxError as error:
            raise PluginError(f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}") from error
        except (ImportError, ValueError, TypeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"cannot import {home!r} ({error}); write file.py:Name or package.module:Name") from None
        finally:
            sys.path.remove(str(beside))
            for name in sys.modules.keys() - known:
                source = Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
                is_library = "site-packages" in source.parts or name.partition(".")[0] == "qbjax"
                if source.suffix == ".py" and source.is_relative_to(beside) and not is_library:
                    self._remember(source.relative_to(beside).as_posix(), sys.modules.pop(name))
        self._remember(home, module)
        return module

    def _remember(self, name: str, module: ModuleType) -> None:
        if source := getattr(module, "__file__", None):
            self.sources[name] = Source(Path(source).read_bytes(), is_python=source.endswith(".py"))


def _run_file(path: Path) -> ModuleType:
    module = ModuleType(f"plugin_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    # Compiled afresh: cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module
