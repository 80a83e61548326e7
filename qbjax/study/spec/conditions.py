"""Resolves a study into conditions, whose objects are built and checked, and which are ready to run anywhere."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from qbjax._xla.programs import Cache, Programs
from qbjax._xla.settings import trial_settings
from qbjax.errors import InputError, integer
from qbjax.losses import Squared
from qbjax.models import Linear
from qbjax.quantizers import floating_point
from qbjax.study.adapters.contraction import with_contraction
from qbjax.study.adapters.episodes import in_episodes
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.levels import with_checked_quantizer
from qbjax.study.adapters.model_class import ClassShape, require_enumerable, total_bits
from qbjax.study.adapters.past_outputs import horizon_of, note_on_horizon
from qbjax.study.adapters.setup import Setup, adapt, adapt_system
from qbjax.study.adapters.system import SystemAdapter
from qbjax.study.adapters.tracing import Usage
from qbjax.study.adapters.validation import Validated, Validator
from qbjax.study.record import Record
from qbjax.study.spec.components import build
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.mixing_sources import Mixing, mixing_of
from qbjax.study.spec.planned_bounds import PlannedBound, choose_bounds, plan_bound, risk_of
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.study_file import Study, sweep_point, sweep_points
from qbjax.study.spec.sweep import swept_values
from qbjax.study.targets import STRETCHES, ModelTarget, Sampling, Target, TargetContext
from qbjax.study.truth.diagnosis import diagnose, needs_longer_burn_in, needs_runs, note_on_burn_in, with_stated_memory
from qbjax.study.truth.digits import digits_problem
from qbjax.study.truth.problems import Diagnosis, Problem


@dataclass(frozen=True)
class Condition:
    """One point of a sweep, with all that is needed to run its trials."""

    label: dict[str, Any]
    """The swept keys, with their values at this point."""
    n: int
    delta: float
    seed: int
    event: str
    sampling: Sampling
    setup: Setup
    d: int
    """The number of regressors."""
    shape: ClassShape
    total_bits: float
    mixing: Mixing
    bounds: tuple[PlannedBound, ...]
    notes: tuple[str, ...]
    problem: Problem | None
    """What the tests of the simulator found and could not mend. It is a reason to withhold a verdict."""
    is_burn_in_raised: bool
    effort: Effort
    may_widen: bool
    """Whether the condition may be run again in float64, if float32 proves too coarse."""

    @property
    def has_plugins(self) -> bool:
        """Whether any of its code, bounds included, is a user's."""
        is_setup_built_in = self.setup.system.has_states and all(map(is_built_in, self.setup.objects))
        return not (is_setup_built_in and all(planned.adapter.is_built_in for planned in self.bounds))

    @property
    def has_user_loss(self) -> bool:
        """Whether the loss is a user's."""
        return not is_built_in(self.setup.loss)

    @property
    def needs_states(self) -> bool:
        """Whether some bound's target needs the simulator's state before each pair."""
        return any(planned.target.needs_states for planned in self.bounds)

    @property
    def training(self) -> int:
        """The number of pairs n₀ in the training part of the record, or 0 if no bound holds a part out."""
        points = max((int(planned.terms.training) for planned in self.bounds), default=0)
        return points * self.setup.system.pairs_of_a_point

    @property
    def baseline_target(self) -> Target:
        """The target by which the risk of predicting zero is measured, over all times of the record."""
        return risk_of(self.setup).over(range(self.n), self.n)

    @property
    def witnessed_bounds(self) -> tuple[int, ...]:
        """The indices of the bounds whose true risk is checked against the losses on the trials' own records.

        That is every risk which rests on a user's simulator having the law that it seems to have, or that it states.
        """
        is_stated = self.setup.has_conditional_risk
        return tuple(
            index
            for index, planned in enumerate(self.bounds)
            if needs_runs(self.setup.system)
            and (isinstance(planned.target, ModelTarget) or (planned.target.needs_states and is_stated))
        )

    def targets_of(self, kind: str, wanted: Sequence[Target | None] | None = None) -> list[Target | None]:
        """Return each bound's target if the bound covers this kind of model (`Bound.covers`), and else None.

        `wanted` replaces the bounds' own targets, and has None for each bound that is to be skipped.
        """
        pairs = zip(self.bounds, wanted or [planned.target for planned in self.bounds], strict=True)
        return [target if planned.bound.covers == kind else None for planned, target in pairs]

    def context(self, programs: Programs, records: Callable[..., Record]) -> TargetContext:
        """Return the context in which targets compute true values, with these programs and this source of records."""
        return TargetContext(self.setup, self.d, self.shape, self.sampling, programs, records)

    def with_bounds(self, names: Collection[str]) -> Self:
        """Return the condition with only the named bounds.

        The inadmissible ones stay too, so that a sweep of spacings shares one compiled program.
        """
        return replace(self, bounds=tuple(p for p in self.bounds if p.name in names or not p.is_admissible))


def resolve(study: Study, plugins: Plugins, only: Mapping[int, Effort] | None = None) -> list[Condition]:
    """Build and check a study's conditions before any runs, so that a mistake in the last does not surface after hours.

    Args:
        study: the study, with its sweep.
        plugins: loads the users' code that it names.
        only: maps the number of each wanted condition to its effort. By default all are built, with no extra effort.
    """
    builder = _Builder(study, plugins)
    points = sweep_points(study)
    efforts = dict.fromkeys(range(len(points)), Effort()) if only is None else only
    with trial_settings():
        return [
            builder.condition(*points[integer("condition", index, least=0, most=len(points) - 1)], effort)
            for index, effort in efforts.items()
        ]


def simulating_setup(study: Study, plugins: Plugins, index: int) -> Setup:
    """Return a setup that only simulates the records of condition number `index`.

    It has the burn-in that the study would use, and needs no bound and no β.
    """
    builder = _Builder(study, plugins)
    _, point = sweep_point(study, index)
    assert point.n is not None
    with trial_settings():
        system = adapt_system(builder.component("system", point))
        if point.episode:
            system = in_episodes(system, point.episode)
        if system.has_risk and needs_runs(system):  # its start is trusted only if the study can use that risk
            system = builder.validator.validate(builder.setup(point, Effort()), Usage(point.n)).setup.system
        simulating = builder.simulating(system, point, point.precision == "float64").setup
        if point.precision == "auto" and digits_problem(simulating, point.n):
            simulating = replace(simulating, is_float64=True)
        burn_in = _burn_in(system, builder.diagnosis(system, point, simulating.is_float64))
    return replace(simulating, system=replace(simulating.system, burn_in=burn_in))


class _Builder:
    """Builds the conditions of one study. Those that name the same object share it, and what is learnt of it."""

    def __init__(self, study: Study, plugins: Plugins) -> None:
        self._swept = swept_values(study.sweep)
        self._plugins = plugins
        self._built = Cache(most=None)
        self.validator = Validator()

    def component(self, table: str, point: Study) -> Any:
        """Return the object of one table at this point of the sweep, building it only once for the same values."""
        entry = getattr(point, table)
        if entry is None and table == "mixing":
            return None
        values = entry.items() if isinstance(entry, dict) else [("kind", entry)]
        key = repr((table, sorted((name, id(value)) for name, value in values)))
        return self._built.get(key, lambda: build(table, entry, self._plugins, self._swept.get(f"{table}.kind", ())))

    def simulating(self, system: SystemAdapter, point: Study, is_float64: bool = False) -> Validated:
        """Return a validated setup that only simulates this system, in the given precision."""
        validated = setup_to_simulate(system, point, self.validator)
        return validated._replace(setup=replace(validated.setup, is_float64=is_float64))

    def setup(self, point: Study, effort: Effort) -> Setup:
        """Build the setup of one point of the sweep, with its precision, its horizon and the shape of its y.

        A stated Lipschitz constant is tested here. The setup has yet to pass `Validator.validate`.
        """
        assert point.n is not None
        setup = adapt(*(self.component(table, point) for table in ("system", "model", "quantizer", "loss")))
        setup = replace(setup, is_float64=effort.is_float64 or point.precision == "float64")
        if effort.is_enlarged and needs_runs(setup.system):
            setup = replace(setup, system=setup.system.without_exact_risks())
        if point.episode:
            system = in_episodes(setup.system, point.episode)
            setup = replace(setup, system=replace(system, has_risk=self._knows_episode_risk(setup, point)))
        if setup.system.lipschitz is not None:
            setup = replace(setup, system=with_contraction(setup.system, self.simulating(setup.system, point).setup))
        if point.horizon > point.n:
            raise InputError(f"horizon = {point.horizon} leaves no forecast in n = {point.n} pairs; raise n")
        if point.horizon > 1:
            setup = replace(setup, horizon=horizon_of(self.simulating(setup.system, point).setup, point.horizon))
        return self.validator.shaped(setup, point.n)

    def _knows_episode_risk(self, setup: Setup, point: Study) -> bool:
        """Whether the system's exact stationary risk is an episode's too, as it is after a stationary start."""
        if not setup.system.has_risk or setup.system.burn_in:
            return False
        diagnosis = self.diagnosis(setup.system, point, setup.is_float64)
        return not (diagnosis.problem or diagnosis.transient)

    def diagnosis(self, system: SystemAdapter, point: Study, is_float64: bool) -> Diagnosis:
        """Return how the system forgets its start. A user's simulator is tested for that, and the result is cached."""

        def tested() -> Diagnosis:
            if not needs_runs(system):
                return with_stated_memory(Diagnosis(), system)
            simulating = self.simulating(system, point, is_float64)
            return with_stated_memory(diagnose(simulating, trusts_start=system.has_risk), system)

        key = id(self.component("system", point)), system.has_risk, system.episode, is_float64
        return self._built.get(key, tested)

    def condition(self, label: dict[str, Any], point: Study, effort: Effort) -> Condition:
        """Build one condition: validate its setup, test its simulator, set its burn-in, and plan its bounds."""
        assert point.n is not None
        setup = self.setup(point, effort)
        mixing = mixing_of(setup.system, self.component("mixing", point))
        chosen, condition_notes = choose_bounds(point, setup, mixing, self._plugins)
        usage = Usage(point.n, point.event == "uniform", any(entry.target.needs_states for entry in chosen))
        setup, d, shape = self.validator.validate(setup, usage)
        setup, quantizer_notes = with_checked_quantizer(setup, shape)
        if usage.is_uniform:
            require_enumerable(setup, shape)
        condition_notes += quantizer_notes + _notes_on_forecasts(setup, shape)
        if point.episode and point.mixing is not None:
            condition_notes.append("The episodes are independent, so the [mixing] table is not used.")

        diagnosis = self.diagnosis(setup.system, point, setup.is_float64)
        burn_in = _burn_in(setup.system, diagnosis)
        is_burn_in_raised = burn_in > setup.system.burn_in
        if is_burn_in_raised:
            condition_notes.append(note_on_burn_in(setup.system, burn_in))
        setup = replace(setup, system=replace(setup.system, burn_in=burn_in))
        sampling = _sampling(point, diagnosis, effort)
        if mixing.measured:
            mixing = mixing._replace(closest=diagnosis.memory if is_burn_in_raised else 0)

        bits = total_bits(setup, shape)
        validated = Validated(setup, d, shape)
        bounds = tuple(plan_bound(entry, point, validated, bits, mixing, self.validator) for entry in chosen)
        target_notes = [
            plan.target.note.replace("{bound}", plan.name) for plan in bounds if plan.target.note and plan.is_admissible
        ]
        # What was measured of the mixing means nothing without a stationary law.
        bound_notes = [] if diagnosis.problem else [note for planned in bounds for note in planned.notes]
        notes = (
            *setup.system.notes,
            *setup.model.notes,
            *condition_notes,
            *dict.fromkeys(target_notes),
            *dict.fromkeys(bound_notes),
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
            problem=diagnosis.problem or digits_problem(setup, point.n),
            is_burn_in_raised=is_burn_in_raised,
            effort=effort,
            may_widen=point.precision == "auto" and not setup.is_float64,
        )


def _burn_in(system: SystemAdapter, diagnosis: Diagnosis) -> int:
    """Return the burn-in to use: the system's own, unless its tests showed that it needs a longer one."""
    return diagnosis.burn_in if needs_longer_burn_in(system, diagnosis) else int(system.burn_in)


def _sampling(point: Study, diagnosis: Diagnosis, effort: Effort) -> Sampling:
    """Return the size of the reference sample, and how much of the system's behaviour it may miss."""
    if point.episode:  # each stretch holds whole episodes, and nothing lasts longer than one
        one_in_each = STRETCHES * point.episode
        points = -(-point.reference_points // one_in_each) * one_in_each
        return Sampling(points, point.episode, is_enlarged=effort.is_enlarged)
    if effort.is_enlarged:  # the tests of the simulator missed something, so their findings are not relied on
        return Sampling(point.reference_points, math.inf, is_enlarged=True)
    return Sampling(point.reference_points, diagnosis.memory, diagnosis.far_points)


def _notes_on_forecasts(setup: Setup, shape: ClassShape) -> list[str]:
    """Return notes on the horizon and on undeclared modes. Refuses a horizon for a model with several modes."""
    notes = []
    if setup.horizon and max(shape.modes, setup.model.modes or 1) > 1:
        raise InputError(
            f"horizon = {setup.horizon.steps} needs a model of one mode: a forecast cannot know the next ones"
        )
    if setup.horizon:
        notes.append(note_on_horizon(setup.horizon))
    if shape.modes > 1 and setup.model.modes is None:
        notes.append(
            f"{setup.model.name}.predict gives {shape.modes} predictions for each y. They are taken for modes, so "
            f"the loss is the least of theirs, which flatters a model. If it is meant, say modes = {shape.modes}."
        )
    return notes


def resolve_one(study: Study, index: int) -> Condition:
    """Build condition number `index`, for a caller whose plug-ins import nothing more as they run.

    The plug-ins' folders are off `sys.path` again by the time that this returns.
    """
    with Plugins(study.folder) as plugins:
        return resolve(study, plugins, {index: Effort()})[0]


def system_of(study: Study, plugins: Plugins, index: int) -> Any:
    """Return the simulator of condition number `index`, as the user wrote it."""
    with trial_settings():
        return _Builder(study, plugins).component("system", sweep_point(study, index)[1])


def setup_to_simulate(system: Any, point: Study, validator: Validator | None = None) -> Validated:
    """Return a validated setup that serves only to simulate this system's records.

    Neither its exact risks nor its `affine` is relied on. The model, the quantizer and the loss are placeholders.
    """
    assert point.n is not None
    setup = adapt(system, Linear(), floating_point(), Squared())
    plain = replace(setup.system.without_exact_risks(), is_affine=False)
    validator = validator or Validator()
    return validator.validate(validator.shaped(replace(setup, system=plain), point.n), Usage(point.n))
