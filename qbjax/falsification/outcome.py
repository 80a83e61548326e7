"""The result of `falsify`, and the words and numbers in which it is shown."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from qbjax.study.spec.study_file import Study

RATE_LABEL = "violation rate / δ"


@dataclass(frozen=True, kw_only=True)
class Case:
    """One process and one choice of a bound's numbers, with the rate at which the bound fails there.

    Attributes:
        description: the case as a sentence.
        n: the length of the record.
        total_bits: K, for a class of 2ᴷ models.
        delta: δ, the probability with which the bound may fail.
        loss_max: M, the largest possible loss, which may be infinite.
        spacing: the steps between the bound's points, or in each of its blocks.
        exact: whether the rate is exact, and not an estimate.
    """

    description: str
    n: int
    total_bits: float
    delta: float
    loss_max: float
    spacing: int
    rate: float | None
    """The probability that the bound fails, or None where it gave no number."""
    exact: bool
    ci_low: float | None
    ci_high: float | None
    """The upper end of the rate's 95% interval, on fresh draws. Both ends are the rate if that is exact."""
    at_least: bool = False
    """Whether `rate` counts only some of the samples that may violate, so that the true rate can be far higher."""
    condition: dict[str, Any] | None = None
    """For a study, the values of the searched and swept keys at this case."""


@dataclass(frozen=True, kw_only=True)
class FamilyOutcome:
    """The result of the search through one family of processes; or, for a study, the result for one of its bounds.

    Attributes:
        name: the name of the family, or of the study's bound.
        independent: whether the family's losses are independent; None for a study.
        verdict: "broken" or "survived".
        complete: false if the time limit cut this search short.
        cases: how many cases were tried.
        worst: the case that gave `worst_ratio`.
        counterexample: a confirmed case that breaks the bound, or None.
    """

    name: str
    independent: bool | None
    verdict: str
    complete: bool
    cases: int
    worst_ratio: float
    """The largest violation rate, divided by δ."""
    worst: Case
    counterexample: Case | None
    needed_share: float | None
    """If the bound survived, the largest share of its width at which it would have been broken, or 0 if at none."""


@dataclass(frozen=True, kw_only=True)
class Falsification:
    """The result of `falsify`: a verdict on a bound, and the evidence for it.

    `qbjax falsify --json` prints the attributes below, all but `study`, as `document()` returns them. Their parts are:

    - Each of the `families` has a `name`, `independent`, `verdict`, `complete`, `cases`, `worst_ratio` (the rate over
      δ), the `worst` case, and its own `counterexample` and `needed_share`.
    - A case, such as `counterexample` or `closest`, has a `description`, `n`, `total_bits`, `delta`, `loss_max`,
      `spacing`, `rate`, `exact`, the 95% interval `ci_low`, `ci_high`, and `at_least`, which is true if the rate is
      only a lower limit.
    - A `failure` holds the `sample`, of up to 10⁴ losses, with its `values` and `counts`.
    - `needed_share` is an estimate for a study, or if the bound heeds the order of the losses.
    - For a study, `condition` holds the values that were found.

    Attributes:
        subject: the name of the bound or the study that was tested.
        verdict: "broken" or "survived". Surviving is no proof, and says little unless the search is `complete`.
        families: the outcome for each family of processes that was tried; for a study, for each of its bounds.
        counterexample: the simplest case found that breaks the bound, or None.
        closest: if the bound survived, the case with the largest violation rate over δ.
        needed_share: if the bound survived, the largest share of its width at which it would have been broken. The
            width is the bound less the empirical risk.
        notes: what else a reader should know.
        failure: a valid sample on which the bound raised or gave no number, with the `problem` and the bound's numbers;
            for a study, the `bound`, `condition` and `trial` where it gave none.
        points: for a study, the rate of each bound at each point that was tried.
        ranges: for a study, the two ends of each range in its `search` table.
        study: the counterexample, or else the closest case, as a study for `qbjax.run`.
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

    @property
    def complete(self) -> bool:
        """False if the time limit cut the search short. The verdict may then depend on the machine's speed."""
        return all(family.complete for family in self.families)

    def document(self) -> dict[str, Any]:
        """Return the dict that `--json` prints: every attribute but `study`, with `complete` and the `condition`."""
        document = {key: value for key, value in vars(self).items() if key != "study"} | {"complete": self.complete}
        document["families"] = list(map(asdict, self.families))
        worst = self.counterexample or self.closest
        if worst:
            document["counterexample" if self.counterexample else "closest"] = asdict(worst)
            document["condition"] = worst.condition
        return document


def verdict_of(counterexample: Case | None) -> str:
    """Return the verdict of a search. It is never `holds`, since no search can show that."""
    return "broken" if counterexample else "survived"


def how_often(rate: float, delta: float, interval: tuple[float, float] | None, *, at_least: bool = False) -> str:
    """Put a violation rate into words, with its 95% `interval`, or as exact if that is None.

    With `at_least`, only the interval's lower end is given, since the rate may be anywhere above it.

    >>> how_often(0.108326, 0.01, None)
    'with probability 0.108326 (exact), which is 10.8 δ'
    """
    if interval and at_least:
        return f"with probability at least {interval[0]:.3g}, which is at least {ratio_text(interval[0] / delta)} δ"
    measured = (
        f"{rate:.3g} (95% interval {interval[0]:.3g} to {interval[1]:.3g})" if interval else f"{rate:.6g} (exact)"
    )
    return f"with probability {measured}, which is {ratio_text(rate / delta)} δ"


def ratio_text(ratio: float) -> str:
    """Format a rate over δ, with more digits near 1 so that it can be told from 1."""
    if ratio >= 1000:
        return f"{ratio:,.0f}"
    return f"{ratio:.5g}" if 0.99 < ratio < 1.01 else f"{ratio:.3g}"


def plotted_quantity(points: list[dict[str, Any]]) -> tuple[str, list[float]]:
    """Return the name of the quantity to plot over a study's region, and its value at each point.

    Above 1, a bound fails. The quantity is the rate over δ; or the tightness, if no trial violated and all rates are 0.
    """
    if any(point["violations"] for point in points):
        return RATE_LABEL, [point["rate"] / point["delta"] for point in points]
    return "share of width needed", [math.nan if p["tightness"] is None else max(p["tightness"], 0) for p in points]
