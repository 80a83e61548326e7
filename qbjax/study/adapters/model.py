"""A model and a quantizer together: a finite class, with its size in bits, its fit and its members."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, number
from qbjax.models import gradient_fit
from qbjax.quantizers import Quantizer
from qbjax.random import seed_words
from qbjax.study.adapters.setup import Parts
from qbjax.study.record import Record
from qbjax.xla.sampler import fast_key
from qbjax.xla.walls import materialize

MOST_MEMBERS = 2**20


def losses_of(parts: Parts, params: PyTree, x: Array, y: Array) -> Array:
    """A model's loss at each point of x (d, n) and y (n,)."""
    return parts.loss(y, jax.vmap(partial(parts.model.predict, params), -1, -1)(x))


def fit(parts: Parts, key: Array, record: Record) -> PyTree:
    """The unquantized parameters: by the model's own fit, by descent, or else the best listed member."""
    model, x, y = parts.model, record.x, record.y
    if not getattr(model, "ignores_order", False):
        x, y = record.in_time_order(x), record.in_time_order(y)
    if hasattr(model, "fit"):
        return jax.tree.map(jnp.asarray, model.fit(key, x.T, y))
    if hasattr(model, "init"):
        return gradient_fit(model, key, x.T, y)
    members = jax.tree.map(jnp.asarray, model.members())
    risks = jax.lax.map(lambda params: losses_of(parts, quantize(parts, params), x, y).mean(), members)
    return jax.tree.map(lambda leaf: leaf[jnp.argmin(risks)], members)


def quantize(parts: Parts, params: PyTree) -> PyTree:
    """Round every float. If that leaves the model's ball, shrink onto the ball and round toward zero."""
    rounded = _map_floats(parts.quantizer, params)
    radius = getattr(parts.model, "norm_bound", None)
    if radius is not None:
        shrink = jnp.minimum(1, (1 - 2.0**-20) * radius / _norm(params))
        inside = _map_floats(lambda leaf: parts.quantizer(shrink * leaf, toward_zero=True), params)
        rounded = jax.tree.map(partial(jnp.where, _norm(rounded) <= radius), rounded, inside)
    return materialize(rounded)


def saturated_count(quantizer: Quantizer, params: PyTree) -> Array:
    return sum((quantizer.saturates(leaf).sum() for leaf in _floats(params)), jnp.int32(0))


@dataclass(frozen=True)
class ClassShape:
    """What the bit count needs to know of a model's parameters."""

    params: PyTree
    """One model, as shapes and types."""
    listed: int | None
    """How many members the class lists, if it is fitted by choosing among them or enumerated by them."""

    def total_bits(self, parts: Parts) -> float:
        """K: as the model states it, or log₂ of its list, or the bits of every parameter."""
        stated = getattr(parts.model, "total_bits", None)
        if stated is not None:
            bits = number("the model's total_bits", stated, least=0)
            if self.listed and math.log2(self.listed) > bits + 1e-9:
                raise InputError(
                    f"the model lists {self.listed:,} members, more than total_bits = {bits:g} can tell apart"
                )
            return bits
        if self.listed:
            return math.log2(self.listed)
        leaves = jax.tree.leaves(self.params)
        return sum(
            leaf.size * (parts.quantizer.bits if _is_float(leaf) else 8.0 * leaf.dtype.itemsize) for leaf in leaves
        )


def class_shape(parts: Parts, d: int, n: int, event: str) -> ClassShape:
    """Trace the model on records of this size, and refuse one that breaks the protocol."""
    model, name = parts.model, type(parts.model).__name__
    has_fit = hasattr(model, "fit") or hasattr(model, "init")
    if not hasattr(model, "predict") or not (has_fit or hasattr(model, "members")):
        raise InputError(f"{name} is no model: it needs predict(params, x), and one of fit, init and members")
    listed = None
    if hasattr(model, "members") and (event == "uniform" or not has_fit):
        members = jax.eval_shape(lambda: jax.tree.map(jnp.asarray, model.members()))
        counts = {leaf.shape[:1] for leaf in jax.tree.leaves(members)}
        if len(counts) != 1 or counts & {(), (0,)}:
            raise InputError(f"{name}.members() must give arrays that share a leading axis, one entry for each model")
        listed, params = counts.pop()[0], jax.eval_shape(partial(jax.tree.map, lambda leaf: leaf[0]), members)
    else:
        params = jax.eval_shape(lambda: fit(parts, fast_key(seed_words(0)), Record(jnp.zeros((d, n)), jnp.zeros(n))))
    if not jax.tree.leaves(params):
        raise InputError(f"{name}'s fit gave no parameters; it must return them")
    predicted = jax.eval_shape(model.predict, params, jax.ShapeDtypeStruct((d,), np.float32))
    if not isinstance(predicted, jax.ShapeDtypeStruct) or predicted.ndim > 1:
        raise InputError(f"{name}.predict gives {predicted}; it must give a scalar, or a vector with one value a mode")
    return ClassShape(params, listed)


def require_enumerable(parts: Parts, shape: ClassShape) -> None:
    leaves = jax.tree.leaves(shape.params)
    if not shape.listed and (hasattr(parts.model, "total_bits") or not all(map(_is_float, leaves))):
        raise InputError(
            'event = "uniform" needs members() from a model that states its bits or has integer parameters'
        )
    bits = math.log2(shape.listed) if shape.listed else shape.total_bits(parts)
    if bits > math.log2(MOST_MEMBERS):
        raise InputError(
            f'event = "uniform" would enumerate 2^{bits:g} models, and the limit is 2^{math.log2(MOST_MEMBERS):g}; '
            'use fewer bits or parameters, or event = "fitted"'
        )


def list_members(parts: Parts, shape: ClassShape) -> PyTree:
    """Every model of the class, stacked on a leading axis, on the host."""
    if shape.listed:
        listed = jax.tree.map(lambda leaf: np.asarray(jnp.asarray(leaf)), parts.model.members())
        members = _map_floats(lambda leaf: parts.quantizer(leaf).astype(leaf.dtype), listed)
    else:
        leaves, layout = jax.tree.flatten(shape.params)
        grid, sizes = parts.quantizer.grid().astype(np.float32), [leaf.size for leaf in leaves]
        rows = np.stack(np.meshgrid(*[grid] * sum(sizes), indexing="ij"), -1).reshape(-1, sum(sizes))
        columns = np.split(rows, np.cumsum(sizes)[:-1], 1)
        members = jax.tree.unflatten(
            layout, [c.reshape(-1, *leaf.shape) for c, leaf in zip(columns, leaves, strict=True)]
        )
    radius = getattr(parts.model, "norm_bound", None)
    if radius is None:
        return members
    is_inside = np.asarray(jax.vmap(_norm)(members) <= radius)
    return jax.tree.map(lambda leaf: leaf[is_inside], members)


def _is_float(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def _floats(params: PyTree) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(params) if _is_float(leaf)]


def _map_floats(function: Any, params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: function(leaf) if _is_float(leaf) else leaf, params)


def _norm(params: PyTree) -> Array:
    return jnp.sqrt(sum((leaf**2).sum() for leaf in _floats(params)))
