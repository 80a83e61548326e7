"""Adapts a user's quantizer, holds it to the values that K pays for, and hands the study's quantizer to a fit."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, PyTree, namespace
from qbjax.errors import InputError, number
from qbjax.interfaces import as_scalar
from qbjax.models.modules import split
from qbjax.quantizers import Quantizer
from qbjax.study.adapters.floats import floats_of, with_floats
from qbjax.study.adapters.parameters import count_floats, map_numbered

MOST_BITS = 20
"""The most bits of a user's quantizer, all of whose values are listed."""
ROUNDING = 2.0**-21
"""The share of a number that a few operations in float32 may lose."""
_LEVEL_SHARE = 2.0**-16
"""The share of a level by which two compilations of one function, such as a power, may differ."""


class UserQuantizer:
    """A user's quantizer `function(values, **arguments)`, where `function` may be a callable object.

    The floats among the arguments and the object's attributes are arguments of the compiled program.
    """

    def __init__(self, function: Callable[..., Array], bits: Any, arguments: Mapping[str, Any]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        if bits is None:
            raise InputError(f"the quantizer {self.name} states no bits; give its table that key, such as bits = 4")
        bits = as_scalar(bits)
        if number(f"bits of the quantizer {self.name}", bits, least=1) > MOST_BITS:
            raise InputError(
                f"the quantizer {self.name} has bits = {bits}, too many for its values to be listed and so for K to be "
                f"checked; give at most {MOST_BITS}, or use a built-in kind"
            )
        self.bits = int(bits) if isinstance(bits, Integral) else float(bits)
        self._arguments = dict(arguments)
        self.__module__ = getattr(function, "__module__", "")
        self._floats = [] if inspect.isroutine(function) else floats_of(function)
        self._with_floats = partial(with_floats, function)

    @property
    def function(self) -> Any:
        return self._with_floats(self._floats)

    def __call__(self, values: Array) -> jax.Array:
        rounded = self.function(jnp.asarray(values, float), **self._arguments)
        if (shape := getattr(rounded, "shape", None)) != jnp.shape(values):
            returned = f"a {type(rounded).__name__}" if shape is None else f"the shape {shape}"
            raise InputError(
                f"the quantizer {self.name} must return an array in the shape of its argument; "
                f"for {jnp.shape(values)} it returned {returned}"
            )
        return jnp.asarray(rounded, float)

    def select(self, places: Array) -> Self:
        """Return itself: unlike a built-in quantizer with lists, it is one function for every parameter."""
        return self


class Levels(NamedTuple):
    """The values, or *levels*, that a user's quantizer may give each parameter. levels.py finds them."""

    table: Array
    """Sets of levels, one to a row, each ascending and filled to a power of two by repeating its last."""
    rows: Array
    """For each float parameter, the row that holds its levels."""


@dataclass(frozen=True)
class CheckedQuantizer:
    """A user's quantizer that is held to its `Levels`, with the methods of a `Quantizer` that a study uses.

    The levels are fixed before any record is drawn, and number at most 2^bits. Since nothing else is ever returned,
    K is true whatever the user's function does.
    """

    quantizer: UserQuantizer
    levels: Levels

    def __call__(self, values: Array, *, toward_zero: bool = False) -> jax.Array:
        """Return the level that the user's function gives for each value, or NaN, which fails the trial, if it is none.

        With `toward_zero` it is the next level toward zero, and the function is not asked.
        """
        if toward_zero:
            below, above = self._around(values)
            return jnp.where((values < 0) & (below < values), above, below)
        rounded = self.quantizer(values)
        below, above = self._around(rounded)
        nearest = jnp.where(rounded - below <= above - rounded, below, above)
        # The second term is for a function that ends in `values + stop_gradient(rounded - values)`.
        allowed = _LEVEL_SHARE * jnp.maximum(abs(below), abs(above)) + ROUNDING * jnp.abs(values)
        return jnp.where(abs(rounded - nearest) <= allowed, nearest, jnp.nan)

    def select(self, places: Array) -> "CheckedQuantizer":
        return CheckedQuantizer(self.quantizer, self.levels._replace(rows=self.levels.rows[places]))

    def saturates(self, values: Array) -> Array:
        table, rows = self.levels
        return (values < table[rows, 0]) | (values > table[rows, -1])

    def grid(self) -> np.ndarray:
        return np.unique(self.levels.table[self.levels.rows])

    def _around(self, values: Array) -> tuple[jax.Array, jax.Array]:
        """Return the last level that is at most each value, or else the first of all, and the level after it."""
        table, rows = jnp.asarray(self.levels.table), self.levels.rows
        length = table.shape[1]

        # A binary search. `jnp.searchsorted` would need a copy of its row for each parameter.
        def halve(step: jax.Array, place: jax.Array) -> jax.Array:
            further = place + (length // 2 >> step).astype(place.dtype)
            return jnp.where(table[rows, further] <= values, further, place)

        place = lax.fori_loop(0, length.bit_length() - 1, halve, jnp.zeros(jnp.shape(values), jnp.int32))
        return table[rows, place], table[rows, jnp.minimum(place + 1, length - 1)]


AnyQuantizer = Quantizer | UserQuantizer | CheckedQuantizer


def map_formats(function: Callable[..., Array], quantizer: AnyQuantizer, params: PyTree, *others: PyTree) -> PyTree:
    """Replace each float leaf of `params` by `function(its own quantizer, leaf, the same leaf of each of others)`."""
    if isinstance(quantizer, Quantizer):
        require_length(quantizer, count_floats(params))
    return map_numbered(lambda places, *leaves: function(quantizer.select(places), *leaves), params, *others)


def apply(quantizer: AnyQuantizer, params: PyTree, **options: bool) -> PyTree:
    """Round every float parameter."""
    return map_formats(lambda rounding, leaf: rounding(leaf, **options), quantizer, params)


def require_length(quantizer: Quantizer, count: int) -> None:
    """Raise `InputError` if the quantizer was made from lists that do not have one entry for each of `count` floats."""
    if np.ndim(quantizer.bits) and np.size(quantizer.bits) != count:
        raise InputError(
            f"[quantizer] has lists of length {np.size(quantizer.bits):,}, but the count of float parameters is "
            f"{count:,}; give one entry for each, in the order of jax.tree.leaves with each array row by row"
        )


class QuantizerOfFit:
    """The study's quantizer, as a fit with a parameter named `quantizer` gets it. `qbjax.Model` describes its use.

    A user's function is not yet held to its levels here, since those depend on the shapes that the fit returns.
    """

    def __init__(self, quantizer: Quantizer | UserQuantizer, *, is_on_host: bool = False) -> None:
        self._quantizer, self._is_on_host = quantizer, is_on_host
        self.bits = quantizer.bits

    def __call__(self, params: PyTree, *, straight_through: bool = True, **options: bool) -> PyTree:
        arrays, rebuild = split(params)
        arrays = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf), arrays)

        def rounded(rounding: Callable[..., Array], leaf: Array) -> Array:
            if self._is_on_host:
                with trial_settings():
                    return np.array(rounding(leaf, **options), leaf.dtype)
            if not straight_through:
                return rounding(leaf, **options)
            # The difference is exactly 0, so the value is the rounded one to its last bit, and the derivative is 1.
            constant = lax.stop_gradient(leaf)
            return rounding(constant, **options) + (leaf - constant)

        quantized = map_formats(rounded, self._quantizer, arrays)
        return rebuild(quantized) if rebuild else quantized

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(getattr(self._quantizer, "function", self._quantizer), name)
