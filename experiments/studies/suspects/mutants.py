"""Damages true bounds mechanically, as mutation testing does a program. `make mutation` tries them."""

import ast
import copy
import inspect
import math
import runpy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import jax
import numpy as np

from qbjax.bounds import BOUNDS, ArrayLosses, Bound

_TEXTBOOK = Path(__file__).with_name("true.py")
ORIGINALS = {name: bound for name, bound in BOUNDS.items() if name != "fast-as-printed"} | {
    name: bound for name, bound in runpy.run_path(str(_TEXTBOOK)).items() if isinstance(bound, Bound)
}
_SEARCHES = ("kl", "betting", "holdout", "refit", "gap", "clopper_pearson", "predictable_bernstein")
"""These search or bet, so a number in their code is a setting of the method, and no constant of the theorem."""
_DROPPED_LOG = 1e-9  # at 0, some bounds give no number, and would be broken for that alone

_DAMAGE_TO_TERMS = {
    "without the union": lambda terms: {"complexity": 0.0},
    "without ln 1/δ": lambda terms: {"confidence": _DROPPED_LOG},
    "with half of A": lambda terms: {"complexity": terms.complexity / 2, "confidence": terms.confidence / 2},
    "with n for the effective n": lambda terms: {"size": terms.n, "spacing": 1},
    "as if the losses were independent": lambda terms: (
        dict.fromkeys(("decoupling", "horizon", "mixing_time"), 1.0) | {"correlation": 0.0}
    ),
    "with half of κ": lambda terms: {"kappa": terms.kappa / 2},
}


def mutants_of(name):
    """Return the damaged copies of one of `ORIGINALS`, by a description of the damage.

    A copy is kept if it is narrower on some ordinary sample and wider on none, and differs from each copy before it.
    One with no width at all would be too easy, and is left out.
    """
    bound = ORIGINALS[name]
    functions = {damage: partial(_with_terms, bound.function, change) for damage, change in _DAMAGE_TO_TERMS.items()}
    if name == "gap":
        functions["without ln 8"] = partial(
            _with_terms, bound.function, lambda t: {"confidence": t.confidence - math.log(8)}
        )
    if name not in _SEARCHES:
        functions |= dict(_edited_in_source(bound.function))
    original = _ordinary_values(bound, bound.function)
    mutants, seen = {}, [original, _ordinary_values(bound, lambda losses, terms: losses.mean())]
    for damage, function in functions.items():
        values = _ordinary_values(bound, function)
        is_new = not any(np.allclose(values, other, rtol=1e-7, atol=0) for other in seen)
        if is_new and (values <= original + 1e-12).all():
            mutants[damage] = replace(bound, function=function)
            seen.append(values)
    if bound.needs_mixing:
        mutants["without the cost of mixing"] = replace(bound, couplings=0)
    return mutants


def _with_terms(function, change, losses, terms):
    return function(losses, terms._replace(**change(terms)))


def _ordinary_values(bound, function):
    """Return the function's values, negated for a lower bound, on a few samples, with every term in play."""
    constants = dict.fromkeys(("decoupling", "norm_bound", "regressor_energy", "mixing_time", "kappa"), 3.0)
    constants |= {"correlation": 0.5, "horizon": 2.0 if "horizon" in bound.allows else 1.0}
    values = []
    for losses, bits in product(([0, 0.25, 1, 0, 0, 1, 0], [0.0] * 49 + [0.5]), (0, 4)):
        terms = bound.terms(n=6000, bits=bits, loss_max=1.0, delta=0.05, spacing=3)._replace(**constants)
        used = np.resize(losses, 6000)[bound.selection(6000, 3)]
        with jax.enable_x64(), np.errstate(all="ignore"):
            values.append(float(function(ArrayLosses(used, bound.block_length(3)), terms)))
    return bound.sign * np.array(values)


def _edited_in_source(function):
    """Yield copies of a function, with descriptions, that have one number halved or doubled, or one addend dropped.

    The edit may be in a function of the same file that it calls.
    """
    module = ast.parse(Path(inspect.getfile(function)).read_text(encoding="utf-8"))
    definitions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    called = [function.__name__]
    for name in called:
        names = (node.id for node in ast.walk(ast.Module(definitions[name].body, [])) if isinstance(node, ast.Name))
        called += [other for other in dict.fromkeys(names) if other in definitions and other not in called]
    code = ast.Module([definitions[name] for name in called], [])
    for definition in code.body:
        definition.decorator_list, definition.returns = [], None
    for place, parent in enumerate(ast.walk(code)):
        for field, child in ast.iter_fields(parent):
            for damage, new in _edits(parent, field, child):
                edited = copy.deepcopy(code)
                setattr(list(ast.walk(edited))[place], field, new)
                namespace = dict(function.__globals__)
                exec(compile(ast.fix_missing_locations(edited), "<mutant>", "exec"), namespace)
                yield damage, namespace[function.__name__]


def _edits(parent, field, child):
    """Yield each description and replacement for one child of a node. Only factors and addends are edited."""
    if not isinstance(parent, ast.BinOp | ast.Return | ast.Assign):
        return
    is_product = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mult | ast.Div)
    if is_product and isinstance(child, ast.Constant):
        for number in (child.value / 2, child.value * 2):
            yield f"with {number:g} for {child.value:g} in `{ast.unparse(parent)}`", ast.Constant(number)
    if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add) and field == "right":
        yield f"without `{ast.unparse(child)}`", ast.Constant(0.0)
