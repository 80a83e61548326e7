"""What a search found."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from qbjax.study.design.spec import Study

RATE = "violation rate / δ"


@dataclass(frozen=True, kw_only=True)
class Case:
    """A process and a bound's numbers, with the rate at which the bound fails there."""

    description: str
    n: int
    total_bits: float
    delta: float
    loss_max: float
    spacing: int
    rate: float | None
    """None where the bound gave no number."""
    exact: bool
    ci_low: float | None
    ci_high: float | None
    """The 95% interval, on fresh draws. Both ends are the rate if that is exact."""
    condition: dict[str, Any] | None = None
    """For a study: the values found."""


@dataclass(frozen=True, kw_only=True)
class FamilyOutcome:
    """Of one family of processes; or, for a study, of one of its bounds."""

    name: str
    independent: bool | None
    verdict: str
    cases: int
    worst_ratio: float
    """The largest rate over δ."""
    worst: Case
    counterexample: Case | None
    needed_share: float | None
    """For a survivor: with this share of its width, the bound would have been broken. 0 if with none."""


@dataclass(frozen=True, kw_only=True)
class Falsification:
    """Returned by `falsify`.

    Attributes:
        verdict: "broken" or "survived".
        families: what was tried, and with what outcome.
        counterexample: the simplest one found.
        closest, needed_share: for a survivor, where its rate over δ was largest; and the largest share of its width
            with which it would have been broken.
        failure: a lawful sample on which the bound raised or gave NaN, with the `problem` and the numbers.
        points: for a study, the rate of each bound at each point that was tried.
        study: the counterexample, or else the closest case, for `qbjax.run`.
    """

    subject: str
    verdict: str
    families: list[FamilyOutcome]
    counterexample: Case | None
    closest: Case | None
    needed_share: float | None
    notes: list[str]
    failure: dict[str, Any] | None = None
    points: list[dict[str, Any]] = field(default_factory=list, repr=False)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    study: Study = field(repr=False)

    def document(self) -> dict[str, Any]:
        """As `--json` prints it."""
        found = {key: value for key, value in vars(self).items() if key != "study"}
        found["families"] = list(map(asdict, self.families))
        if worst := self.counterexample or self.closest:
            found["counterexample" if self.counterexample else "closest"] = asdict(worst)
            found["condition"] = worst.condition
        return found


def verdict_of(counterexample: Case | None) -> str:
    return "broken" if counterexample else "survived"


def how_often(rate: float, delta: float, interval: tuple[float, float] | None) -> str:
    """
    >>> how_often(0.108326, 0.01, None)
    'with probability 0.108326 (exact), which is 10.8 δ'
    """
    measured = (
        f"{rate:.3g} (95% interval {interval[0]:.3g} to {interval[1]:.3g})" if interval else f"{rate:.6g} (exact)"
    )
    return f"with probability {measured}, which is {ratio_text(rate / delta)} δ"


def ratio_text(ratio: float) -> str:
    """With the digits that tell it from 1."""
    return f"{ratio:,.0f}" if ratio >= 1000 else f"{ratio:.5g}" if 0.99 < ratio < 1.01 else f"{ratio:.3g}"


def heights(points: list[dict[str, Any]]) -> tuple[str, list[float]]:
    """What to draw at the points of a study's region: above 1, a bound fails. With no violation, rates show nothing."""
    if any(point["violations"] for point in points):
        return RATE, [point["rate"] / point["delta"] for point in points]
    return "share of width needed", [math.nan if p["tightness"] is None else max(p["tightness"], 0) for p in points]
