"""The finite class that a model and a quantizer define together: its size in bits, and the list of its members."""

import math
from dataclasses import dataclass

import jax
import numpy as np

from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.study.adapters.parameters import count_floats, entry, is_float, norm
from qbjax.study.adapters.quantizer import AnyQuantizer, map_formats
from qbjax.study.adapters.setup import Setup

MOST_MEMBERS = 2**20


@dataclass(frozen=True)
class ClassShape:
    """The shapes of a model's parameters, and what else is needed to count the bits of its class."""

    params: PyTree
    """The parameters of one model, as a pytree of `jax.ShapeDtypeStruct`."""
    listed: int | None = None
    """How many models `members()` lists, if the fit chooses among them or the uniform event enumerates them."""
    modes: int = 1
    """How many predictions a user's model makes for each y."""

    @property
    def blank(self) -> PyTree:
        """The parameters of a model that is all zeros."""
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.params)


def total_bits(setup: Setup, shape: ClassShape) -> float:
    """Return K, the number of bits that identify one model of the class.

    It is the model's stated `total_bits`; or else log₂ of the number of its listed members; or else the sum of the
    quantizer's bits over the float parameters, plus the width of each other parameter.
    """
    stated = setup.model.total_bits
    if stated is not None:
        if shape.listed and math.log2(shape.listed) > stated + 1e-9:
            raise InputError(
                f"the model lists {shape.listed:,} members, more than total_bits = {stated:g} can tell apart"
            )
        return stated
    if shape.listed:
        return math.log2(shape.listed)
    others = sum(8 * leaf.dtype.itemsize * leaf.size for leaf in jax.tree.leaves(shape.params) if not is_float(leaf))
    return float(np.broadcast_to(setup.quantizer.bits, count_floats(shape.params)).sum() + others)


def require_enumerable(setup: Setup, shape: ClassShape) -> None:
    """Raise `InputError` unless the class can be listed, and is small enough, for the uniform event."""
    leaves = jax.tree.leaves(shape.params)
    if not shape.listed and (setup.model.total_bits is not None or not all(map(is_float, leaves))):
        raise InputError(
            'event = "uniform" needs members() from a model that states its bits or has integer parameters'
        )
    bits = math.log2(shape.listed) if shape.listed else total_bits(setup, shape)
    if bits > math.log2(MOST_MEMBERS):
        raise InputError(
            f'event = "uniform" would enumerate 2^{bits:g} models, and the limit is 2^{math.log2(MOST_MEMBERS):g}; '
            'use fewer bits or parameters, or event = "fitted"'
        )


def list_members(setup: Setup, shape: ClassShape) -> PyTree:
    """Return every quantized model of the class as NumPy arrays, stacked on a leading axis.

    These are the models that the plug-in lists, or else every combination of the quantizer's values. Those outside the
    model's `norm_bound` are left out.
    """

    def quantize_each(rounding: AnyQuantizer, _: Array, stack: Array) -> np.ndarray:
        if not setup.levels:
            return np.asarray(rounding(stack), stack.dtype)
        rounded = np.asarray(jax.vmap(rounding)(stack), stack.dtype)  # a user's function sees one model at a time
        if np.isnan(rounded).any():
            raise InputError(
                f"for one of {setup.model.name}.members(), the quantizer gives NaN or a value that it was not found to "
                "have; make it round every number to one of a fixed set"
            )
        return rounded

    if shape.listed:
        with trial_settings():
            listed = jax.tree.map(np.asarray, setup.model.members())
            rounded = map_formats(quantize_each, setup.rounding, entry(listed, 0), listed)
        members = jax.tree.map(lambda floats, stack: floats if is_float(stack) else stack, rounded, listed)
    else:
        leaves, treedef = jax.tree.flatten(shape.params)
        sizes = [leaf.size for leaf in leaves]
        grids = [setup.rounding.select(place).grid().astype(np.float32) for place in range(sum(sizes))]
        rows = np.stack(np.meshgrid(*grids, indexing="ij"), -1).reshape(-1, sum(sizes))
        columns = np.split(rows, np.cumsum(sizes)[:-1], 1)
        members = jax.tree.unflatten(
            treedef, [column.reshape(-1, *leaf.shape) for column, leaf in zip(columns, leaves, strict=True)]
        )
    if setup.model.norm_bound is None:
        return members
    with trial_settings():
        return entry(members, np.asarray(jax.vmap(norm)(members) <= setup.model.norm_bound))
