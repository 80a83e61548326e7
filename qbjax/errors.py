"""The error that bad input raises, and the checks of single values that raise it."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Input that qbjax cannot use. The message names the cause and the remedy."""


def number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    below: float = math.inf,
    least: float = -math.inf,
    most: float = math.inf,
) -> float:
    """`value` as a finite float; `above` and `below` are strict limits, `least` and `most` are not."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and above < value < below and least <= value <= most:
        return float(value)
    limits = {"above": above, "at least": least, "below": below, "at most": most}
    wanted = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if math.isfinite(limit))
    raise InputError(f"{name} is {value!r}; give a finite number {wanted}".rstrip())


def integer(name: str, value: Any, *, least: int, most: int = 2**63 - 1) -> int:
    """`value` as an int within the limits. A whole float, such as 2e5, counts."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_whole and not isinstance(value, bool) and least <= value <= most:
        return int(value)
    raise InputError(f"{name} is {value!r}; give a whole number from {least:,} to {most:,}")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    raise InputError(f"{name} is {value!r}; give true or false")


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} is {value!r}; {suggestion(value, options)}")


def suggestion(typed: object, options: Collection[str]) -> str:
    """The remedy for a name that is not among `options`."""
    close = difflib.get_close_matches(str(typed).lower(), options, n=1)
    listed = f"choose from {', '.join(options)}" if options else "there is none to choose from"
    return f"did you mean {close[0]!r}? ({listed})" if close else listed
