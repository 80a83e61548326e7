"""The quick checks that every simulator passes before a study starts."""

from typing import Any

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import PyTree
from qbjax.errors import InputError
from qbjax.interfaces import burn_in_of
from qbjax.random import Stream, seed_words
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.engine.simulate import draw, first_state
from qbjax.xla.sampler import fast_key

_PROBE_STEPS = 7


def regressor_count(system: Any, n: int) -> int:
    """d, once the shapes of the protocol are found to be right."""
    if isinstance(system, FunctionSystem):
        return int(system.pairs(0, Stream.RECORD, 0, min(n, 1000))[0].shape[1])
    name = type(system).__name__
    for method in ("initial", "noise", "step"):
        if not callable(getattr(system, method, None)):
            raise InputError(f"{name} has no method {method}; a simulator needs initial, noise and step")
    burn_in_of(system)

    key = jax.eval_shape(fast_key, seed_words(0))
    noise = jax.eval_shape(lambda key: draw(system.noise, key, _PROBE_STEPS), key)
    if not jax.tree.leaves(noise) or any(leaf.shape[:1] != (_PROBE_STEPS,) for leaf in jax.tree.leaves(noise)):
        raise InputError(
            f"{name}.noise(key, {_PROBE_STEPS}) has shapes {_shapes(noise)}; "
            "every array in it needs a leading axis of length `steps`"
        )
    state = jax.eval_shape(lambda key: draw(system.initial, key), key)
    returned = jax.eval_shape(lambda s, noise: system.step(s, jax.tree.map(lambda v: v[0], noise)), state, noise)
    match returned:
        case (following, (jax.ShapeDtypeStruct(shape=(d,)), jax.ShapeDtypeStruct(shape=()))) if d:
            if _shapes(following) != _shapes(state):
                raise InputError(
                    f"{name}.step turns a state of shape {_shapes(state)} into one of shape {_shapes(following)}; "
                    "it must keep the structure and shapes that initial gives"
                )
            return int(d)
    raise InputError(
        f"{name}.step returns shapes {_shapes(returned)}; "
        "it must return (state, (x, y)) with x of shape (d,) and a scalar y"
    )


def require_affine(system: Any) -> None:
    """Refuse a false `affine = True`, which would silently join the lanes of a record at wrong states."""

    def next_states(key: Any) -> PyTree:
        start, unravel = jax.flatten_util.ravel_pytree(first_state(system, key))
        if not jnp.issubdtype(start.dtype, jnp.floating):
            raise InputError(f"{type(system).__name__} says affine = True, so its state must be floating point")

        def compare(noise: PyTree, point: Any) -> PyTree:
            def advance(state: Any) -> Any:
                return jax.flatten_util.ravel_pytree(system.step(unravel(state), noise)[0])[0]

            offset, change = jax.jvp(advance, (jnp.zeros_like(point),), (point,))
            return advance(point), offset, change

        points = jax.random.normal(key, (64, len(start))) * jnp.logspace(-2, 4, 64)[:, None]
        return jax.vmap(compare)(draw(system.noise, key, 64), points)

    true, offset, change = map(np.asarray, jax.jit(next_states)(fast_key(seed_words(0))))
    size = (abs(offset) + abs(change)).max(1, keepdims=True)
    if not (abs(true - offset - change) <= 1e-3 * size).all():
        raise InputError(
            f"{type(system).__name__} says affine = True, but its next state is not an affine function "
            "of its state; remove that line"
        )


def _shapes(tree: PyTree) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, tree))
