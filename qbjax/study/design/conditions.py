"""A study resolved into conditions: checked, built, and ready to run anywhere."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from qbjax.errors import InputError, integer
from qbjax.losses import Squared
from qbjax.models import Linear
from qbjax.quantizers import floating_point
from qbjax.study.adapters.contraction import with_contraction
from qbjax.study.adapters.examiner import Examined, Examiner, Use
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.model_class import ClassShape, require_enumerable, total_bits
from qbjax.study.adapters.past_outputs import horizon_of, note_on
from qbjax.study.adapters.setup import Setup, adapt, adapt_system
from qbjax.study.adapters.system import SystemAdapter
from qbjax.study.design.components import build
from qbjax.study.design.effort import Effort
from qbjax.study.design.mixing_sources import Mixing, mixing_of
from qbjax.study.design.planned_bounds import PlannedBound, choose_bounds, plan_bound, risk_of
from qbjax.study.design.plugins import Plugins
from qbjax.study.design.spec import Study, sweep_point, sweep_points
from qbjax.study.record import Record
from qbjax.study.targets import ModelTarget, Sampling, Scene, Target
from qbjax.study.truth.diagnosis import diagnose, needs_longer_burn_in, needs_runs, note_on_burn_in, with_stated_memory
from qbjax.study.truth.forgetting import Forgetting, Problem
from qbjax.xla.programs import Cache, Programs
from qbjax.xla.settings import trial_settings


@dataclass(frozen=True)
class Condition:
    """One point of a sweep."""

    label: dict[str, Any]
    n: int
    delta: float
    seed: int
    event: str
    sampling: Sampling
    setup: Setup
    d: int
    shape: ClassShape
    total_bits: float
    mixing: Mixing
    bounds: tuple[PlannedBound, ...]
    notes: tuple[str, ...]
    problem: Problem | None
    """What the tests of its simulator found, and could not mend."""
    is_burn_in_raised: bool
    effort: Effort
    may_widen: bool
    """Whether it may move to float64."""

    @property
    def has_plugins(self) -> bool:
        is_ours = self.setup.system.has_states and all(map(is_built_in, self.setup.objects))
        return not (is_ours and all(planned.adapter.is_built_in for planned in self.bounds))

    @property
    def has_own_loss(self) -> bool:
        return not is_built_in(self.setup.loss)

    @property
    def needs_states(self) -> bool:
        return any(planned.target.needs_states for planned in self.bounds)

    @property
    def training(self) -> int:
        """n₀; or 0 if no bound holds a part out."""
        return max((planned.terms.training for planned in self.bounds), default=0)

    @property
    def baseline_target(self) -> Target:
        return risk_of(self.setup).over(range(self.n), self.n)

    @property
    def witnessed_bounds(self) -> tuple[int, ...]:
        """The places of the bounds whose true risk is checked against the trials' own records.

        That is every risk which rests on a user's simulator having the law that it seems to have, or states.
        """
        is_stated = self.setup.has_conditional_risk
        return tuple(
            place
            for place, planned in enumerate(self.bounds)
            if needs_runs(self.setup.system)
            and (isinstance(planned.target, ModelTarget) or (planned.target.needs_states and is_stated))
        )

    def targets_of(self, kind: str, wanted: Sequence[Target | None] | None = None) -> list[Target | None]:
        """For each bound: its target if it covers that kind of model, and is wanted."""
        pairs = zip(self.bounds, wanted or [planned.target for planned in self.bounds], strict=True)
        return [target if planned.bound.covers == kind else None for planned, target in pairs]

    def scene(self, programs: Programs, records: Callable[..., Record]) -> Scene:
        return Scene(self.setup, self.d, self.shape, self.sampling, programs, records)

    def with_bounds(self, names: Collection[str]) -> Self:
        """Only these bounds. The inadmissible ones stay too, so that a sweep of spacings shares one program."""
        return replace(self, bounds=tuple(p for p in self.bounds if p.name in names or not p.is_admissible))


def resolve(study: Study, plugins: Plugins, only: Mapping[int, Effort] | None = None) -> list[Condition]:
    """Build every condition first, so that a mistake in the last does not surface after hours.

    Args:
        only: the numbers of the conditions that are wanted, each with its effort. By default all, with none.
    """
    builder, points = _Builder(study, plugins), sweep_points(study)
    efforts = dict.fromkeys(range(len(points)), Effort()) if only is None else only
    with trial_settings():
        return [
            builder.condition(*points[integer("condition", index, least=0, most=len(points) - 1)], effort)
            for index, effort in efforts.items()
        ]


def simulating_setup(study: Study, plugins: Plugins, index: int) -> Setup:
    """A setup that gives the records of one condition. It has the study's burn-in, and needs no bound and no β."""
    builder, point = _Builder(study, plugins), sweep_point(study, index)[1]
    with trial_settings():
        system = adapt_system(builder.component("system", point))
        if system.has_risk and needs_runs(system):  # its start is trusted only if the study can use that risk
            assert point.n is not None
            system = builder.examiner.examine(builder.setup(point, Effort()), Use(point.n)).setup.system
        probed = builder.simulating(system, point, point.precision == "float64").setup
        burn_in = _burn_in(system, builder.forgetting(system, point, probed.is_float64))
    return replace(probed, system=replace(probed.system, burn_in=burn_in))


class _Builder:
    """Builds the conditions of one study. Those that name the same object share it, and what is learnt of it."""

    def __init__(self, study: Study, plugins: Plugins) -> None:
        self._study, self._plugins, self.examiner, self._built = study, plugins, Examiner(), Cache(most=None)

    def component(self, table: str, point: Study) -> Any:
        given = getattr(point, table)
        if given is None and table == "mixing":
            return None
        values = given.items() if isinstance(given, dict) else [("kind", given)]
        key = repr((table, sorted((name, id(value)) for name, value in values)))
        return self._built.get(
            key, lambda: build(table, given, self._plugins, self._study.sweep.get(f"{table}.kind", ()))
        )

    def simulating(self, system: SystemAdapter, point: Study, is_float64: bool = False) -> Examined:
        examined = setup_to_simulate(system, point, self.examiner)
        return examined._replace(setup=replace(examined.setup, is_float64=is_float64))

    def setup(self, point: Study, effort: Effort) -> Setup:
        assert point.n is not None
        setup = adapt(*(self.component(table, point) for table in ("system", "model", "quantizer", "loss")))
        setup = replace(setup, is_float64=effort.is_float64 or point.precision == "float64")
        if effort.is_enlarged and needs_runs(setup.system):
            setup = replace(setup, system=setup.system.without_exact_risks())
        if setup.system.lipschitz is not None:
            setup = replace(setup, system=with_contraction(setup.system, self.simulating(setup.system, point).setup))
        if point.horizon > point.n:
            raise InputError(f"horizon = {point.horizon} leaves no forecast in n = {point.n} pairs; raise n")
        if point.horizon > 1:
            setup = replace(setup, horizon=horizon_of(self.simulating(setup.system, point).setup, point.horizon))
        return self.examiner.shaped(setup, point.n)

    def forgetting(self, system: SystemAdapter, point: Study, is_float64: bool) -> Forgetting:
        def tested() -> Forgetting:
            if not needs_runs(system):
                return with_stated_memory(Forgetting(), system)
            probed = self.simulating(system, point, is_float64)
            return with_stated_memory(diagnose(probed, trusts_start=system.has_risk), system)

        return self._built.get((id(self.component("system", point)), system.has_risk, is_float64), tested)

    def condition(self, label: dict[str, Any], point: Study, effort: Effort) -> Condition:
        assert point.n is not None
        setup = self.setup(point, effort)
        mixing = mixing_of(setup.system, self.component("mixing", point))
        chosen, remarks = choose_bounds(point, setup, mixing, self._plugins)
        use = Use(point.n, point.event == "uniform", any(entry.target.needs_states for entry in chosen))
        setup, d, shape = self.examiner.examine(setup, use)
        if use.is_uniform:
            require_enumerable(setup, shape)
        remarks += _notes_on_forecasts(setup, shape)

        forgetting = self.forgetting(setup.system, point, setup.is_float64)
        stated, burn_in = setup.system.burn_in, _burn_in(setup.system, forgetting)
        if burn_in > stated:
            remarks.append(note_on_burn_in(setup.system, burn_in))
        setup = replace(setup, system=replace(setup.system, burn_in=burn_in))
        sampling = Sampling(point.reference_points, forgetting.memory, forgetting.far_points)
        if effort.is_enlarged:  # the far starts have missed something
            sampling = Sampling(point.reference_points, math.inf, is_enlarged=True)
        if mixing.measured:
            mixing = mixing._replace(closest=forgetting.memory if burn_in > stated else 0)

        bits, examined = total_bits(setup, shape), Examined(setup, d, shape)
        bounds = tuple(plan_bound(entry, point, examined, bits, mixing, self.examiner) for entry in chosen)
        on_targets = [p.target.note.replace("{bound}", p.name) for p in bounds if p.target.note and p.is_admissible]
        # What was measured of the mixing means nothing without a stationary law.
        on_bounds = [] if forgetting.problem else [note for planned in bounds for note in planned.notes]
        notes = (
            *setup.system.notes,
            *setup.model.notes,
            *remarks,
            *on_targets,
            *dict.fromkeys(on_bounds),
            *effort.notes,
        )
        return Condition(
            label=label,
            n=point.n,
            delta=point.delta,
            seed=point.seed,
            event=point.event,
            sampling=sampling,
            setup=setup,
            d=d,
            shape=shape,
            total_bits=bits,
            mixing=mixing,
            bounds=bounds,
            notes=notes,
            problem=forgetting.problem,
            is_burn_in_raised=burn_in > stated,
            effort=effort,
            may_widen=point.precision == "auto" and not setup.is_float64,
        )


def _burn_in(system: SystemAdapter, forgetting: Forgetting) -> int:
    return forgetting.burn_in if needs_longer_burn_in(system, forgetting) else int(system.burn_in)


def _notes_on_forecasts(setup: Setup, shape: ClassShape) -> list[str]:
    """Refuses a horizon for a model with several modes."""
    notes = []
    if setup.horizon and max(shape.modes, setup.model.modes or 1) > 1:
        raise InputError(
            f"horizon = {setup.horizon.steps} needs a model of one mode: a forecast cannot know the next ones"
        )
    if setup.horizon:
        notes.append(note_on(setup.horizon))
    if shape.modes > 1 and setup.model.modes is None:
        notes.append(
            f"{setup.model.name}.predict gives {shape.modes} predictions for each y. They are taken for modes, so "
            f"the loss is the least of theirs, which flatters a model. If it is meant, say modes = {shape.modes}."
        )
    return notes


def resolve_one(study: Study, index: int) -> Condition:
    """One condition, for a caller whose plug-ins import nothing as they run."""
    with Plugins(study.folder) as plugins:
        return resolve(study, plugins, {index: Effort()})[0]


def system_of(study: Study, plugins: Plugins, index: int) -> Any:
    """The simulator of one condition, as the user wrote it."""
    with trial_settings():
        return _Builder(study, plugins).component("system", sweep_point(study, index)[1])


def setup_to_simulate(system: Any, point: Study, examiner: Examiner | None = None) -> Examined:
    """For a simulator's records alone: none of its hooks is relied on, and the rest are stand-ins."""
    assert point.n is not None
    setup = adapt(system, Linear(), floating_point(), Squared())
    plain = replace(setup.system.without_exact_risks(), is_affine=False)
    examiner = examiner or Examiner()
    return examiner.examine(examiner.shaped(replace(setup, system=plain), point.n), Use(point.n))
