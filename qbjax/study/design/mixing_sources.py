"""Where a condition's β comes from, and the spacing that follows from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbjax.bounds import Bound
from qbjax.errors import InputError, blaming_plugins, number
from qbjax.mixing import best_spacing, first_admissible_spacing
from qbjax.mixing.spacing import Beta, Correlation, best_lag, first_uncorrelated_lag
from qbjax.study.adapters.system import SystemAdapter

_TABLE = 'add a [mixing] table ({}kind = "geometric", scale, rate; or kind = "ignore" to assume β = 0)'


class IgnoredMixing:
    """β = 0, whatever the truth."""

    def __call__(self, lag: int) -> float:
        return 0.0


@dataclass(frozen=True)
class ProvedMixing:
    """The system's proved β, where its usual one is simulated."""


@dataclass(frozen=True)
class MeasuredMixing:
    """No β: the cost of dependence is measured, with this confidence."""

    confidence: float = 0.999

    def __post_init__(self) -> None:
        number("confidence", self.confidence, least=0.5, most=1 - 1e-12)


class Mixing(NamedTuple):
    beta: Beta | None
    """β(k) of the pairs."""
    standing: str
    """exact, estimated, measured, assumed or none."""
    measured: MeasuredMixing | None = None
    closest: float = 0
    """Closer spacings than this are not worth measuring, since the system is known to remember longer."""

    @property
    def is_known(self) -> bool:
        return self.standing != "none"


class Spacing(NamedTuple):
    steps: int
    beta: float
    """What the bound is charged for at that spacing. If it would leave no δ, 0."""
    first_admissible: int | None = None
    """Set only if it would."""
    note: str | None = None


def mixing_of(system: SystemAdapter, stated: Beta | ProvedMixing | MeasuredMixing | None) -> Mixing:
    """A study's [mixing] table overrides what the system knows."""
    if isinstance(stated, MeasuredMixing):
        if not system.has_states:
            raise InputError('mixing of kind "measured" restarts a simulator, so write it as a class, not a function')
        return Mixing(None, "measured", stated)
    if isinstance(stated, ProvedMixing):
        if not (proved := system.proved_beta or (system.mixing == "exact" and system.beta)):
            raise InputError(f'mixing is "proved", but {system.name} has no proved β; try kind = "measured"')
        return Mixing(_checked(proved), "exact")
    source = stated or system.beta
    return Mixing(None, "none") if source is None else Mixing(_checked(source), "assumed" if stated else system.mixing)


def missing_beta(system: SystemAdapter) -> str:
    table = _TABLE.format('kind = "measured"; or ' if system.has_states else "")
    return f"{system.name} says nothing of its mixing β; {system.ways_to_state_beta}{table}"


def spacing_from_beta(bound: Bound, beta: Beta, given: int | str, *, n: int, bits: float, delta: float) -> Spacing:
    steps = given if isinstance(given, int) else best_spacing(bound, beta, n=n, bits=bits, delta=delta)
    if bound.mixing_cost(n, steps, beta(steps)) < delta:
        return Spacing(steps, beta(steps))
    return Spacing(steps, 0.0, first_admissible_spacing(bound, beta, n=n, delta=delta))


def lag_from_correlation(source: Correlation, given: int | str, n: int) -> tuple[Spacing, float]:
    """With ρ there; or with 0, if it is 1."""
    stated = _checked(source, "maximal_correlation")

    def correlation(lag: int) -> float:
        """Rounded up to float32, where rounding down could spoil 1 − ρ."""
        nearest = np.float32(stated(lag))
        return float(nearest if float(nearest) >= stated(lag) else np.nextafter(nearest, np.float32(1)))

    steps = given if isinstance(given, int) else best_lag(correlation, n)
    if correlation(steps) < 1:
        return Spacing(steps, 0.0), correlation(steps)
    return Spacing(steps, 0.0, first_uncorrelated_lag(correlation, n)), 0.0


def _checked(source: Beta, name: str = "beta") -> Beta:
    known: dict[int, float] = {}  # every bound's search for a spacing asks for the same lags

    def beta(lag: int) -> float:
        if lag not in known:
            with blaming_plugins():
                value = source(lag)
            known[lag] = min(1.0, number(f"{name}({lag})", value.item() if hasattr(value, "item") else value, least=0))
        return known[lag]

    return beta
