"""Chooses the source of a condition's mixing coefficient β, and derives each bound's spacing from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbjax.bounds import Bound
from qbjax.errors import InputError, blaming_plugins, integer, number
from qbjax.interfaces import as_scalar
from qbjax.mixing import best_spacing, first_admissible_spacing
from qbjax.mixing.spacing import Beta, Correlation, best_lag, first_uncorrelated_lag
from qbjax.study.adapters.system import SystemAdapter

_TABLE = 'add a [mixing] table ({}kind = "geometric", scale, rate; or kind = "ignore" to assume β = 0)'


class IgnoredMixing:
    """The mixing of kind "ignore": it assumes β = 0, whatever the truth."""

    def __call__(self, lag: int) -> float:
        return 0.0


@dataclass(frozen=True)
class ProvedMixing:
    """The mixing of kind "proved": it asks for the system's proved β, where the usual one is simulated."""


@dataclass(frozen=True)
class MeasuredMixing:
    """The mixing of kind "measured": no β is used, and `Restarts` measures the cost of dependence instead.

    `confidence` is the probability with which the measured cost is an upper bound.
    """

    confidence: float = 0.999

    def __post_init__(self) -> None:
        number("confidence", self.confidence, least=0.5, most=1 - 1e-12)


class Mixing(NamedTuple):
    """What a condition knows of the dependence between its pairs."""

    beta: Beta | None
    """The mixing coefficient β(k) of the pairs, or None if it is unknown or its cost is measured."""
    provenance: str
    """The provenance of that knowledge: `exact`, `estimated`, `measured`, `assumed` or `none`."""
    measured: MeasuredMixing | None = None
    closest: float = 0
    """Spacings up to this are not worth measuring, since the system is known to remember for longer."""

    @property
    def is_known(self) -> bool:
        return self.beta is not None or self.measured is not None


class Spacing(NamedTuple):
    """The steps between a bound's points, or in each of its blocks, and what mixing costs there.

    A spacing is inadmissible if that cost leaves nothing of δ.
    """

    steps: int
    beta: float
    """The β that the bound is charged for at this spacing, or 0 if the spacing is inadmissible."""
    first_admissible: int | None = None
    """The first spacing that is admissible. It is set only if this one is not."""
    note: str | None = None


def mixing_of(system: SystemAdapter, stated: Beta | ProvedMixing | MeasuredMixing | None) -> Mixing:
    """Return a condition's mixing: what its [mixing] table has `stated`, or else what the system knows of itself."""
    if system.episode:  # the episodes are independent, so nothing is assumed
        return Mixing(IgnoredMixing(), "none")
    if isinstance(stated, MeasuredMixing):
        if not system.has_states:
            raise InputError('mixing of kind "measured" restarts a simulator, so write it as a class, not a function')
        return Mixing(None, "measured", stated)
    if isinstance(stated, ProvedMixing):
        proved = system.proved_beta or (system.beta if system.mixing == "exact" else None)
        if not proved:
            raise InputError(f'mixing is "proved", but {system.name} has no proved β; try kind = "measured"')
        return Mixing(_checked(proved), "exact")
    source = stated or system.beta
    return Mixing(None, "none") if source is None else Mixing(_checked(source), "assumed" if stated else system.mixing)


def missing_beta(system: SystemAdapter) -> str:
    """Return the message that says that the system has no β, and how to supply one."""
    if system.starts_at_rest:
        return (
            f'{system.name} has start = "rest", so it has no stationary law and no mixing β; claims and bounds on the '
            "path risk need neither, and the others need a [mixing] table"
        )
    table = _TABLE.format('kind = "measured"; or ' if system.has_states else "")
    hooks = "give it a constant `lipschitz` or a method beta(k), or " if system.has_states else ""
    return f"{system.name} says nothing of its mixing β; {hooks}{table}, or run it in episodes"


def spacing_from_beta(bound: Bound, beta: Beta, requested: int | str, *, n: int, bits: float, delta: float) -> Spacing:
    """Return the `requested` spacing, or the best one if that is "auto", with its β or else marked as inadmissible."""
    steps = requested if isinstance(requested, int) else best_spacing(bound, beta, n=n, bits=bits, delta=delta)
    if bound.mixing_cost(n, steps, beta(steps)) < delta:
        return Spacing(steps, beta(steps))
    return Spacing(steps, 0.0, first_admissible_spacing(bound, beta, n=n, delta=delta))


def lag_from_correlation(source: Correlation, requested: int | str, n: int) -> tuple[Spacing, float]:
    """Return the `requested` lag, or the best one if that is "auto", and the maximal correlation ρ at that lag.

    If ρ is 1 there, the lag is marked as inadmissible, and 0 is returned for ρ.
    """
    stated = _checked(source, "maximal_correlation")

    def correlation(lag: int) -> float:
        """Return ρ rounded up to float32. Rounding down would overstate 1 − ρ, by a large share if ρ is near 1."""
        nearest = np.float32(stated(lag))
        return float(nearest if float(nearest) >= stated(lag) else np.nextafter(nearest, np.float32(1)))

    steps = requested if isinstance(requested, int) else best_lag(correlation, n)
    if correlation(steps) < 1:
        return Spacing(steps, 0.0), correlation(steps)
    return Spacing(steps, 0.0, first_uncorrelated_lag(correlation, n)), 0.0


def mixing_time_of(system: SystemAdapter) -> int:
    """Return the mixing time of a system that has one."""
    with blaming_plugins():
        steps = system.mixing_time() if callable(system.mixing_time) else system.mixing_time
    return integer("mixing_time", as_scalar(steps), least=1)


def _checked(source: Beta, name: str = "beta") -> Beta:
    """Wrap a function of the lag so that its values are checked to be numbers from 0 up, capped at 1, and cached."""
    cache: dict[int, float] = {}  # every bound's search for a spacing asks for the same lags

    def beta(lag: int) -> float:
        if lag not in cache:
            with blaming_plugins():
                value = source(lag)
            cache[lag] = min(1.0, number(f"{name}({lag})", value.item() if hasattr(value, "item") else value, least=0))
        return cache[lag]

    return beta
