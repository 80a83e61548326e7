"""Decides which bounds a condition gets, at which spacing, and with how much of δ left after paying for mixing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qbjax.bounds import BOUNDS, Bound, Terms
from qbjax.bounds.bound import ENVELOPE, times_used
from qbjax.bounds.catalog import WITHOUT_MIXING, allowing
from qbjax.bounds.held_out import training_pairs
from qbjax.bounds.needs import DEPARTURES, HORIZON, NEEDS, NEEDS_OF_PAIRS, NOT_STATIONARY
from qbjax.errors import InputError
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.fitted_model import has_envelope
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.validation import Validated, Validator
from qbjax.study.spec.listed_bounds import named_bound
from qbjax.study.spec.mixing_sources import (
    Mixing,
    Spacing,
    lag_from_correlation,
    missing_beta,
    mixing_time_of,
    spacing_from_beta,
)
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.restarts import Restarts
from qbjax.study.spec.study_file import Study
from qbjax.study.targets import Target, episode, find_target, stationary, time_averaged


class ChosenBound(NamedTuple):
    """A bound that applies to a condition, before its spacing and terms are planned."""

    name: str
    bound: Bound
    target: Target
    mixing: str
    """The provenance of what the bound rests on, as in `PlannedBound`."""


@dataclass(frozen=True)
class PlannedBound:
    """A bound that is ready to be evaluated in a condition's trials."""

    name: str
    adapter: BoundAdapter
    target: Target
    """The true value that the bound is judged against."""
    terms: Terms
    """The numbers that the bound is given.

    At an inadmissible spacing they ignore mixing, and the result is discarded.
    """
    mixing: str
    """The provenance of what the bound rests on: `exact`, `estimated`, `measured`, `assumed` or `none`."""
    first_admissible_spacing: int | None = None
    """The first spacing that leaves some δ. It is set only if the study's own spacing leaves none."""
    notes: tuple[str, ...] = ()
    """Notes for the user on how the spacing was found, and on the model that the bound covers."""

    @property
    def bound(self) -> Bound:
        return self.adapter.bound

    @property
    def is_admissible(self) -> bool:
        return self.first_admissible_spacing is None


def choose_bounds(study: Study, setup: Setup, mixing: Mixing, plugins: Plugins) -> tuple[list[ChosenBound], list[str]]:
    """Return the bounds that a study lists, or else those that apply to the setup, and notes on that choice.

    A listed bound that does not apply raises `InputError`, with the reason.
    """
    provenances = setup.provenances | ({} if study.kappa is None else {"kappa": "assumed"})
    listed, notes = (study.bounds, []) if study.bounds else _default_bounds(setup, mixing, provenances)
    named = [named_bound(entry, plugins) for entry in listed]
    if not (mixing.is_known or setup.system.has_states or all(bound.is_claim for _, bound in named)):
        raise InputError(missing_beta(setup.system))
    chosen: dict[str, ChosenBound] = {}
    for name, bound in named:
        target = _target_of(bound, setup)
        if name in chosen:
            raise InputError(f"bounds lists {name!r} twice; name each bound once")
        if problem := _why_inapplicable(bound, study, setup, provenances):
            chosen_by = "bounds lists" if study.bounds else "the only bound that could apply is"
            raise InputError(f"{chosen_by} {name!r}, which {problem}")
        if obstacle := target.obstacle(setup):
            raise InputError(f"bounds lists {name!r}, but {obstacle}")
        if bound.needs_mixing and not mixing.is_known:
            raise InputError(
                " ".join([f"bounds lists {name!r}, but {missing_beta(setup.system)}.", *setup.system.notes])
            )
        provenance = _provenance(bound, mixing, provenances)
        is_by_construction = setup.system.episode and provenance == "exact" and "kappa" not in bound.needs
        chosen[name] = ChosenBound(name, bound, target, "none" if is_by_construction else provenance)
    return list(chosen.values()), notes


def risk_of(setup: Setup) -> Target:
    """Return the target that a model's risk means: an episode's, the stationary one, or the time-averaged one."""
    if setup.system.episode:
        return episode.TARGET
    return stationary.TARGET if setup.system.is_stationary else time_averaged.TARGET


def _target_of(bound: Bound, setup: Setup) -> Target:
    """Return the true value that the bound is judged against. For independent episodes, all risks are the same."""
    declared = find_target(bound.target)
    return (
        risk_of(setup) if declared is stationary.TARGET or (setup.system.episode and not bound.is_claim) else declared
    )


def plan_bound(
    chosen: ChosenBound, study: Study, validated: Validated, bits: float, mixing: Mixing, validator: Validator
) -> PlannedBound:
    """Find a chosen bound's spacing, compute its `Terms` for a class of K = `bits` bits, and validate its code."""
    assert study.n is not None
    delta, bound, setup = study.delta, chosen.bound, validated.setup
    points = study.n // setup.system.pairs_of_a_point
    unit = "episode" if study.episode else "pair"
    training = training_pairs(study.training, points, unit) if bound.is_held_out else 0
    # The bound's n counts only the forecasts, or the episodes, that follow any training part.
    n = points - training - (study.horizon - 1)
    if study.episode and bound.size(n, 1) < 1:
        raise InputError(f"`{chosen.name}` needs more episodes than n = {study.n:,} pairs hold; raise n")
    spacing = Spacing(1, 0.0)
    correlation = math.nan
    if bound.needs_mixing and mixing.measured:
        restarts = Restarts(setup, n, delta, mixing.measured.confidence, bound.is_held_out, mixing.closest)
        spacing = restarts.spacing(bound, study.spacing)
    elif bound.needs_mixing and mixing.beta:
        spacing = spacing_from_beta(bound, mixing.beta, study.spacing, n=n, bits=bits, delta=delta)
    if "correlation" in bound.needs and setup.system.correlation:
        lag, correlation = lag_from_correlation(
            setup.system.correlation, spacing.steps if bound.needs_mixing else study.spacing, n
        )
        spacing = spacing if bound.needs_mixing else lag
    terms = bound.terms(
        n=n, bits=bits, loss_max=setup.loss.maximum, delta=delta, spacing=spacing.steps, beta=spacing.beta
    )
    terms = terms._replace(
        decoupling=setup.system.decoupling or math.nan,
        norm_bound=setup.model.norm_bound or math.nan,
        modes=setup.model.modes or math.nan,
        correlation=correlation,
        kappa=study.kappa or setup.kappa or math.nan,
        horizon=study.horizon,
        training=training,
        epsilon=study.epsilon,
        mixing_time=mixing_time_of(setup.system) if "mixing_time" in bound.needs else math.nan,
    )
    adapter = validator.validate_bound(bound, validated, terms)
    target = chosen.target.over(times_used(bound, terms), study.n)
    notes = tuple(filter(None, [spacing.note, *_notes_on(chosen.name, bound, terms, study, setup)]))
    return PlannedBound(chosen.name, adapter, target, terms, chosen.mixing, spacing.first_admissible, notes)


def _default_bounds(setup: Setup, mixing: Mixing, provenances: dict[str, str]) -> tuple[Sequence[str], list[str]]:
    """Return the names of the bounds for a study that lists none, and notes that say why others are left out.

    `provenances` maps each need of a bound that the setup meets to `exact` or `assumed`.
    """
    departures = setup.departures
    if not departures and mixing.is_known:
        proved = {need for need, provenance in provenances.items() if provenance == "exact"}
        return [name for name, bound in BOUNDS.items() if bound.by_default and proved.issuperset(bound.needs)], []
    candidates = allowing(departures)
    if not candidates:
        raise InputError(f"no built-in bound holds with {_in_words(departures)} together; list one of your own")
    if WITHOUT_MIXING in candidates and not mixing.is_known:
        return [WITHOUT_MIXING], [f"Only `{WITHOUT_MIXING}`, on the path risk, applies: {missing_beta(setup.system)}."]
    usable = [name for name in candidates if provenances.keys() >= set(BOUNDS[name].needs)]
    listed = [name for name in usable if name != WITHOUT_MIXING] or usable or candidates
    reasons = " or ".join(DEPARTURES[name].excuse for name in sorted(departures))
    return listed, [f"Only {', '.join(f'`{name}`' for name in candidates)} can apply: each other bound {reasons}."]


def _why_inapplicable(bound: Bound, study: Study, setup: Setup, provenances: dict[str, str]) -> str | None:
    """Return why the bound does not apply to this study, or None if it does.

    A user's own bound may be tried beyond the settings that it declares. The exception is a horizon, at which it must
    be a claim, be on the path risk of all points, or declare that it holds.
    """
    beyond = setup.departures - set(bound.allows)
    if not any(bound is listed for listed in BOUNDS.values()):
        holds_at_any_horizon = bound.is_claim or (bound.target == "path" and not bound.needs_mixing)
        beyond = set() if holds_at_any_horizon else beyond & {HORIZON}
    if NOT_STATIONARY in beyond and setup.system.starts_at_rest:
        return 'needs a stationary law, and a system with start = "rest" has none; list a claim or `martingale`'
    if beyond:
        others = f"{_in_words(setup.departures)}: {', '.join(allowing(setup.departures)) or 'none'}"
        return f"does not apply: it {DEPARTURES[min(beyond)].excuse}. The bounds for {others}"
    if setup.system.episode and not bound.is_claim and set(bound.needs) & set(NEEDS_OF_PAIRS):
        return "rests on the law of single pairs, and sees only the mean loss of each episode here; drop it"
    if bound.is_held_out and study.event == "uniform":
        return 'covers one fitted model, and no class; use event = "fitted"'
    if bound.covers == ENVELOPE and study.epsilon and not has_envelope(setup):
        return "needs a linear or switched model and a built-in loss, for which the largest loss in a box is known"
    return next((NEEDS[need] for need in bound.needs if need not in provenances and NEEDS[need]), None)


def _in_words(departures: set[str]) -> str:
    return " and ".join(DEPARTURES[name].setting for name in sorted(departures))


def _notes_on(name: str, bound: Bound, terms: Terms, study: Study, setup: Setup) -> list[str]:
    """Return notes on the model that a held-out bound covers, and on a κ that the study merely states."""
    notes = []
    if bound.covers == ENVELOPE:
        notes.append(
            f"`{name}` covers the refit on all pairs, within ε = {study.epsilon:g} of the training part's model."
        )
        if study.epsilon < setup.finest_step:
            notes.append("The quantizer's step is over ε, so the refit cannot move; raise epsilon or the bits.")
    elif bound.is_held_out:
        first = f"{terms.training:,} {'episodes' if study.episode else 'pairs'}"
        notes.append(f"`{name}` covers the model fitted on the first {first}, and its risk is of that.")
    if "kappa" in bound.needs and study.kappa is not None:
        notes.append(f"`{name}` rests on the stated kappa = {study.kappa:g}.")
    return notes


def _provenance(bound: Bound, mixing: Mixing, provenances: dict[str, str]) -> str:
    """Return the provenance of what a bound rests on. It is `assumed` if any of its needs is not proved."""
    if any(provenances.get(need) != "exact" for need in bound.needs):
        return "assumed"
    if bound.needs_mixing:
        return mixing.provenance
    return "exact" if {"independence", "correlation", "mixing_time"} & set(bound.needs) else "none"
