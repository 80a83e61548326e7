"""Works out in advance what a function computes from constants alone, and leaves out the branches that it never takes.

A solver such as diffrax's spends most of its code on its clock, and has checks whose failing branch is a host callback.
XLA would compile the clock anew in every program, and JAX keeps no program with a callback on disk. With fixed times,
neither the clock nor the checks depend on the state.

This is constant folding, and changes no meaning: a callback that may be reached stays where it is.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from qbjax._xla.fingerprint import is_traced
from qbjax._xla.operations import has_callback
from qbjax._xla.scalars import evaluated
from qbjax.arrays import PyTree

_MOST_EQUATIONS = 100_000
"""Loops are followed only until so many equations have been looked at."""
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""For each primitive that only calls a jaxpr, the parameter which holds that."""


@dataclass(frozen=True)
class _Known:
    """A scalar that is known in advance, with the places of the given arguments that it follows from."""

    value: Any
    sources: frozenset[int] = frozenset()


@dataclass
class Folder:
    """Calls a function, some of whose scalar arguments are known, and traces only what needs one of the others."""

    deciding: list[frozenset[int]] = field(default_factory=list)
    """For each choice that was made among branches with a callback, the known arguments that it follows from."""
    _equations_left: int = _MOST_EQUATIONS

    def call(self, function: Callable[..., PyTree], arguments: PyTree, known: Mapping[int, float]) -> PyTree:
        """Return `function(*arguments)`. `known` has the values of some leaves of the arguments, by their place."""
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        inputs = jax.tree.leaves(arguments)
        for place, value in known.items():
            inputs[place] = _Known(traced.in_avals[place].dtype.type(value), frozenset([place]))
        results = self._run(traced, inputs, is_tracing=True)
        return jax.tree.unflatten(jax.tree.structure(shapes), [jnp.asarray(_plain(result)) for result in results])

    def _run(self, traced: Any, inputs: Sequence[Any], is_tracing: bool) -> list[Any]:
        """Return a jaxpr's results. Unless `is_tracing`, nothing is traced, and only `_Known` ones mean anything."""
        jaxpr = getattr(traced, "jaxpr", traced)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True):
            values[variable] = _known_if_scalar(variable.aval, constant)

        def read(variable: Any) -> Any:
            return _known_if_scalar(variable.aval, variable.val) if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(read, equation.invars)), is_tracing)
            values.update(zip(equation.outvars, results, strict=True))
        self._equations_left -= len(jaxpr.eqns)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[Any], is_tracing: bool) -> list[Any]:
        """Return the results of one equation, as `_run` does."""
        name, params = equation.primitive.name, equation.params
        may_call_back = is_tracing and has_callback(equation)
        # Any other call stays whole, and so keeps its rule for derivatives.
        if name == "jit" or (name in _CALLS and may_call_back):
            return self._run(params[_CALLS[name]], inputs, is_tracing)
        if name in ("cond", "select_n") and isinstance(inputs[0], _Known):
            index, *operands = inputs
            if may_call_back:
                self.deciding.append(index.sources)
            if name == "select_n":
                return _following([operands[int(index.value)]], index.sources)
            return _following(self._run(params["branches"][int(index.value)], operands, is_tracing), index.sources)

        known = self._known_results(equation, inputs) or [None] * len(equation.outvars)
        if not is_tracing or (_are_known(known) and not (may_call_back or equation.effects)):
            return known
        with equation.ctx.manager:
            results = equation.primitive.bind(*map(_plain, inputs), **equation.primitive.get_bind_params(params))
        pairs = zip(known, results if equation.primitive.multiple_results else [results], strict=True)
        return [value if isinstance(value, _Known) else result for value, result in pairs]

    def _known_results(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        """Return an equation's results, of which only the `_Known` ones mean anything; or None if none is known."""
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._run(params[_CALLS[name]], inputs, is_tracing=False)
        if name == "while":
            return self._last_carry(params, inputs)
        value = evaluated(equation, list(map(_plain, inputs))) if _are_known(inputs) else None
        return None if value is None else _following([_Known(value)], *(given.sources for given in inputs))

    def _last_carry(self, params: dict[str, Any], inputs: list[Any]) -> list[Any] | None:
        """Follow a `while` loop to its end, or return None if it is not known where that is."""
        for_test, for_both = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry, sources = inputs[for_both:], frozenset[int]()
        while self._equations_left > 0:
            (goes_on,) = self._run(params["cond_jaxpr"], inputs[:for_test] + carry, is_tracing=False)
            if not isinstance(goes_on, _Known):
                break
            sources |= goes_on.sources
            if not goes_on.value:
                return _following(carry, sources)
            carry = self._run(params["body_jaxpr"], inputs[for_test:for_both] + carry, is_tracing=False)
        return None


def _known_if_scalar(aval: Any, constant: Any) -> Any:
    is_scalar = isinstance(aval.dtype, np.dtype) and not aval.ndim and not is_traced(constant)
    return _Known(aval.dtype.type(constant)) if is_scalar else constant


def _following(values: list[Any], *sources: frozenset[int]) -> list[Any]:
    """Return the values, with these further sources for the known ones."""
    return [_Known(each.value, each.sources.union(*sources)) if isinstance(each, _Known) else each for each in values]


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, _Known) else value


def _are_known(values: list[Any]) -> bool:
    return all(isinstance(value, _Known) for value in values)
