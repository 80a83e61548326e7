"""Which bounds a condition gets, at which spacing, and with how much of δ left."""

import math
from dataclasses import dataclass
from typing import Any

from qbjax.bounds import BOUNDS, Bound, Terms
from qbjax.errors import InputError, blaming_plugins, choice, number
from qbjax.losses import Squared
from qbjax.mixing import best_spacing, first_admissible_spacing
from qbjax.mixing.spacing import Beta
from qbjax.models.linear import LinearModes
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.setup import Parts
from qbjax.study.design.plugins import Plugins, is_plugin
from qbjax.study.design.spec import Study

_HOW_TO_GIVE_BETA = 'add a [mixing] table (kind = "geometric", scale, rate; or kind = "ignore" to assume β = 0)'


@dataclass(frozen=True)
class PlannedBound:
    name: str
    bound: Bound
    terms: Terms
    """If the spacing is inadmissible these ignore mixing, and what they give is thrown away."""
    mixing: str
    """Where β comes from: exact, estimated, assumed or none."""
    first_admissible_spacing: int | None = None
    """Set only if the study's own spacing leaves no δ."""

    @property
    def is_admissible(self) -> bool:
        return self.first_admissible_spacing is None


def beta_of(system: Any, stated: Beta | None) -> tuple[Beta | None, str]:
    """β(k) of the pairs, and its standing. A study's [mixing] table overrides what the system knows."""
    source = stated or getattr(system, "beta", None)
    if source is None:
        return None, "none"
    standing = "assumed" if stated else getattr(system, "mixing", "assumed")

    def beta(lag: int) -> float:
        with blaming_plugins():
            value = source(lag)
        return min(1.0, number(f"beta({lag})", value.item() if hasattr(value, "item") else value, least=0))

    return beta, choice("the system's mixing", standing, ("exact", "estimated", "assumed"))


def missing_beta(system: Any) -> str:
    if isinstance(system, FunctionSystem):
        return f"a simulator given as a function says nothing of its mixing β; {_HOW_TO_GIVE_BETA}"
    name = type(system).__name__
    return f"{name} says nothing of its mixing β; give it a method beta(k), or {_HOW_TO_GIVE_BETA}"


def plan_bounds(
    study: Study, parts: Parts, bits: float, beta: Beta | None, standing: str, plugins: Plugins
) -> tuple[tuple[PlannedBound, ...], tuple[str, ...]]:
    """The bounds, and the notes that the user should see about them."""
    system, notes = parts.system, []
    if beta is None and isinstance(system, FunctionSystem):
        raise InputError(missing_beta(system))
    is_independent = getattr(system, "independent", False)
    requested = study.bounds
    if requested is None and beta is None:
        requested = ["martingale"]
        notes.append(f"Only `martingale`, on the path risk, applies: {missing_beta(system)}.")
    elif requested is None:
        requested = [name for name in BOUNDS if name not in ("fast-as-printed", "martingale")]
        requested = [name for name in requested if not _obstacle(name, parts) and (name != "iid" or is_independent)]

    planned: dict[str, PlannedBound] = {}
    for entry in requested:
        name, bound = _named(entry, plugins)
        if name in planned:
            raise InputError(f"bounds lists {name!r} twice; name each bound once")
        if obstacle := _obstacle(entry, parts):
            raise InputError(f"bounds lists {name!r}, which {obstacle}")
        if bound.target == "path" and isinstance(system, FunctionSystem):
            raise InputError(f"bounds lists {name!r}, but a function has no path risk; write the simulator as a class")
        if bound.needs_mixing and beta is None:
            raise InputError(f"bounds lists {name!r}, but {missing_beta(system)}")
        mixing = standing if bound.needs_mixing else "none"
        if entry == "iid":
            mixing = "exact" if is_independent else "assumed"
        planned[name] = _plan(name, bound, study, parts, bits, beta if bound.needs_mixing else None, mixing)
    return tuple(planned.values()), tuple(notes)


def _plan(
    name: str, bound: Bound, study: Study, parts: Parts, bits: float, beta: Beta | None, mixing: str
) -> PlannedBound:
    assert study.n is not None
    n, delta = study.n, study.delta
    spacing, coefficient, first = 1, 0.0, None
    if beta is not None:
        given = study.spacing
        spacing = given if isinstance(given, int) else best_spacing(bound, beta, n=n, bits=bits, delta=delta)
        coefficient = beta(spacing)
        if bound.mixing_cost(n, spacing, coefficient) >= delta:
            coefficient, first = 0.0, first_admissible_spacing(bound, beta, n=n, delta=delta)
    terms = bound.terms(n=n, bits=bits, loss_max=parts.loss.maximum, delta=delta, spacing=spacing, beta=coefficient)
    terms = terms._replace(
        decoupling=getattr(parts.system, "decoupling", math.nan),
        norm_bound=getattr(parts.model, "norm_bound", None) or math.nan,
        modes=getattr(parts.model, "modes", math.nan),
    )
    return PlannedBound(name, bound, terms, mixing, first)


def _named(entry: Any, plugins: Plugins) -> tuple[str, Bound]:
    if isinstance(entry, str) and not is_plugin(entry):
        return entry, BOUNDS[choice("an entry of bounds", entry, BOUNDS)]
    found = plugins.find(entry) if is_plugin(entry) else entry
    if not callable(found):
        raise InputError(f'bounds lists {entry!r}; give a name, "my.py:name" or a function (losses, terms) -> upper')
    for name, bound in BOUNDS.items():
        if found is bound or found is bound.function:
            raise InputError(f"bounds lists a built-in bound as an object; give its name, {name!r}")
    bound = found if isinstance(found, Bound) else Bound(found)
    return entry if is_plugin(entry) else getattr(bound.function, "__name__", "custom"), bound


def _obstacle(name: Any, parts: Parts) -> str | None:
    """Why a built-in bound does not apply."""
    if name == "gaussian" and not hasattr(parts.system, "decoupling"):
        return 'holds for the Gaussian AR(1) alone; use the system kind "ar1", or drop it'
    if name == "rademacher":
        if not (isinstance(parts.model, LinearModes) and isinstance(parts.loss, Squared)):
            return "needs a linear or switched model and the squared loss"
        if parts.model.norm_bound is None:
            return "needs Λ; add norm_bound to [model]"
    return None
