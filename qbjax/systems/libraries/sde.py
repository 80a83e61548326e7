"""A stochastic differential equation of diffrax, sampled at regular times."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from qbjax import random
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, instance, integer, number
from qbjax.systems.libraries import flat_pair, library


class DiffraxSDE:
    """A stochastic differential equation of [diffrax](https://docs.kidger.site/diffrax/), sampled every `dt`.

    Each sample is what `diffrax.diffeqsolve` would reach from the one before, in `substeps` equal steps. The Brownian
    increments, and the Lévy areas that the solver needs, are drawn in `noise`. So `tail` steers them, and a trial has
    the same ones in float32 and in float64. Risks are those of the discretised process, whose error qbjax cannot see.

    To state a hook of `System`, such as `burn_in` or `beta`, set it on the object or in a subclass. It needs the extra
    `diffrax`.

    Args:
        terms: a function from a Brownian motion to the equation's terms, such as
            `lambda brownian: MultiTerm(ODETerm(drift), ControlTerm(diffusion, brownian))`. Terms that depend on t or on
            another path are refused: make time a coordinate of the state.
        solver: an Itô or a Stratonovich solver, such as `diffrax.Euler()` or `diffrax.ShARK()`.
        y0: the first state, as any pytree, or a function that draws it from a JAX key.
        dt: the time between two samples.
        args: passed to the vector fields. Its floats are traced, so another value compiles nothing.
        brownian_shape: the shape of the Brownian motion, or a pytree of `jax.ShapeDtypeStruct`.
        substeps: the solver's steps from one sample to the next.
        pair: a function from a state and the next to (x, y), two pytrees that are then flattened. By default x is the
            state and y the next.
    """

    def __init__(
        self,
        terms: Callable[[Any], Any],
        solver: Any,
        y0: PyTree,
        dt: float,
        *,
        args: PyTree = None,
        brownian_shape: PyTree = (),
        substeps: int = 1,
        pair: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]] | None = None,
    ) -> None:
        diffrax = library("diffrax")
        # A wrapped solver, such as HalfSolver, asks for the Brownian motion over parts of a step.
        is_for_sdes = isinstance(solver, (diffrax.AbstractItoSolver, diffrax.AbstractStratonovichSolver))
        if not is_for_sdes or isinstance(solver, diffrax.AbstractWrappedSolver):
            raise InputError(
                f"solver is a {type(solver).__name__}; give an Itô or a Stratonovich solver that wraps no other, "
                "such as diffrax.Euler() or diffrax.Heun()"
            )
        self.terms = instance("terms", terms, Callable, "a function from a Brownian motion to diffrax's terms")
        self.solver, self.y0, self.args = solver, y0, args
        self.dt = number("dt", dt, above=0)
        self.substeps = integer("substeps", substeps, least=1, most=10_000)
        self.pair = instance("pair", pair, Callable | None, "a function (state, next_state) that returns (x, y)")
        is_plain_shape = isinstance(brownian_shape, tuple) and all(isinstance(size, int) for size in brownian_shape)
        self.brownian_shape = jax.ShapeDtypeStruct(brownian_shape, jnp.float32) if is_plain_shape else brownian_shape
        for leaf in jax.tree.leaves(self.brownian_shape) or [None]:
            instance("brownian_shape", leaf, jax.ShapeDtypeStruct, "a tuple, or a pytree of jax.ShapeDtypeStruct")
        jax.eval_shape(self._require_autonomous)

    def initial(self, key: jax.Array) -> PyTree:
        """Return `y0`, or draw it if it is a function."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), self.y0(key) if callable(self.y0) else self.y0)

    def noise(self, key: jax.Array, steps: int) -> jax.Array:
        """Draw standard normals of shape (steps, substeps, the increment and its Lévy areas, Brownian coordinates)."""
        from qbjax.systems.libraries.brownian import parts_needed

        size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.brownian_shape))
        return random.normal(key, (steps, self.substeps, parts_needed(self.solver), size))

    def step(self, state: PyTree, noise: jax.Array) -> tuple[PyTree, tuple[Array, Array]]:
        """Solve the equation up to the next sample, and return that state and the pair (x, y)."""
        # The equation is autonomous, so every step may start at time 0, and the state needs no clock.
        start, end = jnp.zeros((), float), jnp.asarray(self.dt / self.substeps, float)

        def substep(carry: PyTree, normals: jax.Array) -> tuple[PyTree, None]:
            terms = self.terms(self._brownian(normals))
            y, _, _, solver_state, _ = self.solver.step(terms, start, end, carry[0], self.args, carry[1], False)
            return (y, solver_state), None

        solver_state = self.solver.init(self.terms(self._brownian(noise[0])), start, end, state, self.args)
        (next_state, _), _ = lax.scan(substep, (state, solver_state), noise)
        return next_state, flat_pair(self.pair(state, next_state) if self.pair else (state, next_state), jnp)

    def _brownian(self, normals: jax.Array) -> Any:
        """Scale the standard normals of one substep into its Brownian motion."""
        from qbjax.systems.libraries.brownian import VARIANCES, DrawnStep

        length = jnp.asarray(self.dt / self.substeps, float)
        _, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), self.brownian_shape))
        parts = [unravel(row * jnp.sqrt(variance * length)) for row, variance in zip(normals, VARIANCES, strict=False)]
        return DrawnStep(parts, length)

    def _require_autonomous(self) -> None:
        """Refuse terms that depend on time or on a path of their own, since `step` would repeat its first interval."""
        diffrax, key = library("diffrax"), jax.random.key(0)
        brownian, state = self._brownian(self.noise(key, 1)[0, 0]), self.initial(key)
        terms = instance("what terms returns", self.terms(brownian), diffrax.AbstractTerm, "a diffrax.MultiTerm")
        for node in jax.tree.leaves(terms, is_leaf=lambda node: isinstance(node, diffrax.AbstractPath)):
            if isinstance(node, diffrax.AbstractPath) and not isinstance(node, type(brownian)):
                raise InputError(
                    f"terms holds a {type(node).__name__}, which every step would repeat; "
                    "drive the equation only by the Brownian motion that terms is given"
                )

        def vector_fields(t: jax.Array) -> PyTree:
            return [leaf for leaf in jax.tree.leaves(terms.vf(t, state, self.args)) if isinstance(leaf, jax.Array)]

        vector_fields(jnp.zeros(()))  # an error in the user's own code is raised here, as it is
        try:
            jax.vmap(vector_fields, out_axes=None)(jnp.zeros(2))  # this fails if any result is computed from t
        except ValueError:
            raise InputError(
                "the equation depends on t, but qbjax keeps no clock; make time a coordinate of the state, with drift 1"
            ) from None
