"""The errors that bad input raises, and the functions that validate single values.

Each validator takes `name`, which is what its message calls the value, and then the value. It returns the value,
converted if need be, or raises `InputError`.
"""

import difflib
import math
import reprlib
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

_MOST_LISTED = 60
"""The most options that an error message lists."""
LIBRARIES = {"qbjax", "jax", "jaxlib", "optax", "numpy", "scipy", *sys.stdlib_module_names}
"""The top-level packages whose code is never taken for a user's own."""


class InputError(ValueError):
    """Raised for input that qbjax cannot use. The message names the cause and the remedy."""


def number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    below: float = math.inf,
    least: float = -math.inf,
    most: float = math.inf,
) -> float:
    """Return `value` as a finite float. `above` and `below` are strict limits; `least` and `most` are inclusive."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and above < value < below and least <= value <= most:
        return float(value)
    limits = {"above": above, "at least": least, "below": below, "at most": most}
    wanted = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if math.isfinite(limit))
    raise InputError(f"{name} is {value!r}; give a finite number {wanted}".rstrip())


def integer(name: str, value: Any, *, least: int, most: int = 2**63 - 1) -> int:
    """Return `value` as an int from `least` to `most`, inclusive. A whole float, such as 2e5, is accepted."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_whole and not isinstance(value, bool) and least <= value <= most:
        return int(value)
    raise InputError(f"{name} is {value!r}; give a whole number from {least:,} to {most:,}")


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is a bool. Anything else is refused, even 0 or 1."""
    if isinstance(value, bool):
        return value
    raise InputError(f"{name} is {value!r}; give true or false")


def truth(name: str, value: Any) -> bool:
    """Return `bool(value)`. Unlike `flag`, it refuses only what has no truth value, such as an array of two numbers."""
    try:
        return bool(value)
    except ValueError:
        return flag(name, value)


def instance(name: str, value: Any, kind: Any, wanted: str) -> Any:
    """Return `value` if it is an instance of `kind`. `wanted` describes that type in the error message."""
    if isinstance(value, kind):
        return value
    raise InputError(f"{name} is {reprlib.repr(value)}; give {wanted}")


def floats(name: str, value: Any) -> "np.ndarray":
    """Return `value` as a float64 NumPy array."""
    import numpy as np

    try:
        return np.asarray(value, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {reprlib.repr(value)}; give numbers, in rows of equal length") from None


def path_of(name: str, value: Any) -> Path:
    """Return `value` as an absolute path, so that it stays valid if the working directory changes."""
    if isinstance(value, str | PathLike) and "\0" not in str(value):
        return Path(value).absolute()
    raise InputError(f"{name} is {value!r}; give a path")


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value` if it is one of `options`. Otherwise the error suggests the closest option."""
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} is {value!r}; {suggestion(value, options)}")


def suggestion(typed: object, options: Collection[str]) -> str:
    """Return advice for a name that is not among `options`: the closest one, if any is close, and a list of them."""
    by_lower_case = {option.lower(): option for option in options}
    close = difflib.get_close_matches(str(typed).lower(), by_lower_case, n=1)
    shown = list(options)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED:] = ["…"]
    listed = f"choose from {', '.join(shown)}" if options else "there is none to choose from"
    return f"did you mean {by_lower_case[close[0]]!r}? ({listed})" if close else listed


class InadmissibleError(InputError):
    """Raised when a bound cannot be used at this n: it would have no points, or mixing would use up all of δ."""


class PluginError(InputError):
    """Raised when a user's own code fails. The message gives its file and line, and `__cause__` the whole traceback."""


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """Turn an exception that passed through users' code into a `PluginError` that says where.

    An `InputError`, a `MemoryError` and an exception that passed through `LIBRARIES` alone are raised as they are.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        user_frames = [
            # Code that was sent to a cluster loses its file name, but its module keeps it.
            (frame.f_globals.get("__file__") or frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "qbjax").partition(".")[0] not in LIBRARIES
        ]
        if not user_frames:
            raise
        # Blame the innermost frame outside site-packages or, if all are installed code, the outermost.
        uninstalled = [user_frame for user_frame in user_frames if "site-packages" not in user_frame[0]]
        file, line, function = uninstalled[-1] if uninstalled else user_frames[0]
        kind = type(error).__name__
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, ModuleNotFoundError) and error.name in ("control", "diffrax", "gymnasium", "gymnax"):
            cause += f"; install qbjax with its extra [{error.name}]"
        if "Tracer" in kind or "Concretization" in kind:
            cause += " JAX cannot trace this: use jax.numpy, and jnp.where in place of `if`."
            if any(frame.f_code.co_name == "fit" for frame, _ in traceback.walk_tb(error.__traceback__)):
                cause += " If the fit is written in NumPy, name its first parameter rng."
        raise PluginError(f"{file}, line {line}, in {function}: {kind}: {cause}") from error
