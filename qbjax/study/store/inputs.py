"""What a condition's plug-ins take from outside their source: attributes, globals, the environment and named files.

A store keeps a hash of each such input, and refuses to resume if one has changed. Each input has a name for people.
After a `|`, a name may list the library versions under which its hash holds, so that it is compared only under those.

A plug-in's files are those that it opens through Python, and those that a text in its code names. A file that it also
writes, such as a log, is left out, and so is a variable that holds neither a number nor a path. To see the opened
files, qbjax adds an audit hook, which Python cannot remove, and which does nothing outside a stored study. Resuming
also repeats a stored trial. A change escapes only if none of these shows it, as one in a database may.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np
import pandas as pd

from qbjax.errors import LIBRARIES
from qbjax.random import Stream
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.tracing import constants_of_system
from qbjax.study.spec.conditions import Condition
from qbjax.study.spec.reads import Reads
from qbjax.study.truth.diagnosis import needs_runs
from qbjax.study.truth.problems import RANDOMNESS
from qbjax.version import __version__

_MOST_DEPTH = 8
_RUNS, _STEPS = 16, 1000

Named = tuple[str, Any]
"""A value, after the name by which a message calls it."""


def inputs_of(condition: Condition, reads: Reads) -> dict[str, str]:
    """Return the hash of each input of the condition's plug-ins, by name.

    Any string among them that names a file is reported to `reads`.
    """
    before = _digests(_values(condition))
    other_digests = {} if condition.problem and condition.problem.check == RANDOMNESS else _simulator_digests(condition)
    values = _values(condition)
    for name, value in values:
        for text in (leaf for leaf in _leaves(value) if isinstance(leaf, str | Path)):
            reads.note_if_file(text)
            if name.startswith("the text") and text in os.environ:
                other_digests |= _variable_digests(str(text), reads)
    # A value that running the simulator has changed, such as a buffer, is no input.
    return dict(before.items() & _digests(values).items()) | other_digests


def _simulator_digests(condition: Condition) -> dict[str, str]:
    """Hash what a user's simulator does with its inputs, wherever they came from.

    For a function, that is the sums of a few short records. For a class, it is the constants in its trace.
    """
    system = condition.setup.system
    if isinstance(system, FunctionSystem):
        records = [system.record(0, Stream.DIAGNOSIS, run, _STEPS) for run in range(_RUNS)]
        # Sums to five digits, which the last bits of another machine's libraries do not move.
        sums = [
            f"{abs(np.concatenate(part, -1).astype(float)).sum():.4e}"
            for part in zip(*((r.x, r.y) for r in records), strict=True)
        ]
        return {f"the records that its simulator gives|{np.__version__}": _digest([np.array(sums, float)])}
    if not needs_runs(system):
        return {}
    name = f"a number that {system.name} computes with|{__version__}, {jax.__version__}"
    return {name: _digest(constants_of_system(condition.setup.stepped))}


def _variable_digests(name: str, reads: Reads) -> dict[str, str]:
    """Hash the environment variable `name` if it holds a number, and report it to `reads` if it names a file.

    No other text is hashed, since a password could be found from its hash by search.
    """
    text = os.environ[name]
    reads.note_if_file(text)
    with suppress(ValueError):
        return {f"the environment variable {name}": _digest([np.array(float(text))])}
    return {}


def _values(condition: Condition) -> list[Named]:
    """Return every value that the condition's plug-ins and bounds hold or name, each with a name."""
    setup = condition.setup
    seen: set[int] = set()
    roots = [*setup.objects, *(planned.bound.function for planned in condition.bounds)]
    arguments: list[Named] = []
    if isinstance(setup.system, FunctionSystem):
        roots.append(setup.system.simulate)
        arguments = [(f"the argument {key}", value) for key, value in setup.system.arguments.items()]
    return [*arguments, *(named for root in roots for named in _reachable_values(root, seen, 0))]


def _reachable_values(holder: Any, seen: set[int], depth: int) -> Iterator[Named]:
    """Yield the values that a piece of users' code holds or names, and those of the code that it calls.

    `seen` holds the ids of the objects that have been visited, and is updated.
    """
    if id(holder) in seen or depth > _MOST_DEPTH:
        return
    seen.add(id(holder))
    holder = getattr(holder, "__func__", holder)
    named: list[Named] = []
    parts: list[Any] = []
    if isinstance(holder, partial):
        named = [(f"the argument {key}", value) for key, value in holder.keywords.items()]
        parts = [holder.func, *holder.args]
    elif isinstance(holder, FunctionType):
        named = list(_function_values(holder)) if _is_user_module(holder.__globals__) else []
    elif isinstance(holder, type):
        for base in holder.__mro__[:-1]:
            if _is_user_module(vars(sys.modules.get(base.__module__, base))):
                named += [
                    (f"{base.__name__}.{key}", value)
                    for key, value in vars(base).items()
                    if key[:2] != "__" or callable(value)
                ]
    elif not isinstance(holder, ModuleType) and hasattr(holder, "__dict__"):
        parts = [type(holder), *vars(holder).values()]
        if type(holder).__module__.partition(".")[0] not in (*LIBRARIES, "pandas"):
            named = [(f"{type(holder).__name__}.{key}", value) for key, value in vars(holder).items()]
    yield from named
    for part in (*parts, *(value for _, value in named)):
        yield from _reachable_values(part, seen, depth + 1)


def _function_values(function: FunctionType) -> Iterator[Named]:
    """Yield a function's string constants, defaults and closure, and the globals that it names.

    Globals of a user's module that the function names, as in `config.gain`, are among them.
    """
    names, texts = set[str](), list[str]()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        texts += [value for value in code.co_consts if isinstance(value, str)]
        codes += [value for value in code.co_consts if isinstance(value, CodeType)]
    yield f"the texts in {function.__name__}", texts
    yield f"a default of {function.__qualname__}", (function.__defaults__, function.__kwdefaults__)
    yield from (
        (f"{key} in {function.__name__}", value) for key, value in inspect.getclosurevars(function).nonlocals.items()
    )
    namespaces = [function.__globals__]
    namespaces += [
        vars(v)
        for k, v in namespaces[0].items()
        if k in names and isinstance(v, ModuleType) and _is_user_module(vars(v))
    ]
    for namespace in namespaces:
        where = Path(namespace.get("__file__") or "the script").name
        yield from ((f"{name} in {where}", namespace[name]) for name in sorted(names & namespace.keys()))


def _is_user_module(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are those of a user's module, and not of qbjax or an installed library."""
    package = str(namespace.get("__name__", "")).partition(".")[0]
    return package not in LIBRARIES and "site-packages" not in str(namespace.get("__file__"))


def _digests(values: Iterable[Named]) -> dict[str, str]:
    """Return a hash for each name whose value holds floats or arrays.

    A bare integer is left out, since it is as often a counter as a setting.
    """
    numbers: dict[str, list[np.ndarray]] = {}
    for name, value in values:
        for leaf in _leaves(value):
            if isinstance(leaf, pd.DataFrame):
                leaf = leaf.select_dtypes("number")
            if isinstance(leaf, float | np.ndarray | np.floating | jax.Array | pd.DataFrame | pd.Series):
                with suppress(TypeError, ValueError):  # it holds keys or texts
                    array = np.asarray(leaf, float)
                    numbers.setdefault(name, []).append(array)
    return {name: _digest(arrays) for name, arrays in numbers.items()}


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the items within nested dicts, lists and tuples, down to `_MOST_DEPTH`."""
    if not isinstance(value, dict | list | tuple):
        yield value
    elif depth < _MOST_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, depth + 1)


def _digest(arrays: Iterable[np.ndarray]) -> str:
    """Hash arrays rounded to 24 bits, so that another machine's different last bits give the same hash."""
    digest = hashlib.sha256()
    for array in arrays:
        # Only the mantissa is rounded: a plain cast to float32 would lose values outside its range.
        fractions, exponents = np.frexp(np.stack([array.real, array.imag]).astype(float))
        digest.update(np.ldexp(fractions.astype(np.float32).astype(float), exponents).tobytes())
    return digest.hexdigest()[:16]
