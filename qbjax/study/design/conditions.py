"""A study resolved into conditions: checked, built, and ready to run anywhere."""

from dataclasses import dataclass
from typing import Any

from qbjax.bounds import BOUNDS
from qbjax.errors import InputError
from qbjax.mixing.spacing import Beta
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.model import ClassShape, class_shape, require_enumerable
from qbjax.study.adapters.setup import Parts, is_built_in
from qbjax.study.adapters.system import regressor_count, require_affine
from qbjax.study.design.components import build
from qbjax.study.design.planned_bounds import PlannedBound, beta_of, plan_bounds
from qbjax.study.design.plugins import Plugins
from qbjax.study.design.spec import Study, sweep_point, sweep_points
from qbjax.xla.programs import Programs, trial_settings

MOST_RECORD_VALUES = 10**9


@dataclass(frozen=True)
class Condition:
    """One point of a sweep."""

    label: dict[str, Any]
    n: int
    delta: float
    seed: int
    event: str
    reference_points: int
    parts: Parts
    d: int
    shape: ClassShape
    total_bits: float
    beta: Beta | None
    mixing: str
    bounds: tuple[PlannedBound, ...]
    notes: tuple[str, ...]

    @property
    def has_plugins(self) -> bool:
        return not (all(map(is_built_in, self.parts)) and all(p.bound in BOUNDS.values() for p in self.bounds))

    @property
    def has_work(self) -> bool:
        return any(bound.is_admissible for bound in self.bounds)


def resolve(study: Study, plugins: Plugins, programs: Programs, only: int | None = None) -> list[Condition]:
    """Build every condition first, so that a mistake in the last does not surface after hours."""
    built: dict[str, Any] = {}

    def component(table: str, point: Study) -> Any:
        given = getattr(point, table)
        if given is None and table == "mixing":
            return None
        values = given.items() if isinstance(given, dict) else [("kind", given)]
        key = repr((table, sorted((name, id(value)) for name, value in values)))
        if key not in built:
            built[key] = build(table, given, plugins, study.sweep.get(f"{table}.kind", ()))
        return built[key]

    def condition(label: dict[str, Any], point: Study) -> Condition:
        parts = Parts(*(component(table, point) for table in Parts._fields))
        assert point.n is not None
        d, shape = _shapes(parts, point.n, point.event, programs)
        if point.event == "uniform":
            require_enumerable(parts, shape)
        bits = shape.total_bits(parts)
        beta, standing = beta_of(parts.system, component("mixing", point))
        bounds, notes = plan_bounds(point, parts, bits, beta, standing, plugins)
        settings = point.n, point.delta, point.seed, point.event, point.reference_points
        return Condition(label, *settings, parts, d, shape, bits, beta, standing, bounds, notes)

    with trial_settings():
        return [
            condition(label, point)
            for label, point in (sweep_points(study) if only is None else [sweep_point(study, only)])
        ]


def resolve_one(study: Study, index: int) -> Condition:
    return resolve(study, Plugins(study.folder), Programs(), index)[0]


def require_record_fits(n: int, d: int) -> None:
    if n * (d + 1) > MOST_RECORD_VALUES:
        raise InputError(
            f"n = {n:,} with {d} regressors makes a record of over {MOST_RECORD_VALUES:,} numbers; lower n"
        )


def _shapes(parts: Parts, n: int, event: str, programs: Programs) -> tuple[int, ClassShape]:
    system = parts.system
    if isinstance(system, FunctionSystem):
        d = programs.remember(("d", id(system)), lambda: regressor_count(system, n), is_built_in=False)
    else:
        d = programs.inspect("d", lambda parts: regressor_count(parts.system, n), parts)
    if getattr(system, "affine", False) and not is_built_in(system):
        programs.remember(("affine", id(system)), lambda: require_affine(system), is_built_in=False)
    require_record_fits(n, d)
    return d, programs.inspect(("class", d, n, event), lambda parts: class_shape(parts, d, n, event), parts)
