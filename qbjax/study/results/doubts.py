"""Every reason to withhold a condition's verdicts: which bounds it touches, its cause, and what would mend it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from qbjax.study.results.second_estimate import contradiction
from qbjax.study.spec.effort import Effort
from qbjax.study.trial.findings import QUANTITIES, STATIONARITY, TAIL, Finding
from qbjax.study.truth.problems import DIGITS, RANDOMNESS


class Doubt(NamedTuple):
    """A reason to withhold the verdicts of some bounds in one condition."""

    bounds: list[str]
    """The names of the bounds whose verdict is withheld. There may be none."""
    headline: str
    detail: str
    """The cause and the remedy."""
    voids_rate: bool = True
    """Whether the count of violations says nothing of their rate."""
    voids_risk: bool = True
    """Whether the true risks are in doubt, so that their figures are withheld too."""
    mended_by: Effort = Effort()
    """The extra effort, float64 or a larger reference sample, with which another run may remove the doubt."""

    @property
    def note(self) -> str:
        """The doubt as a sentence for `Result.notes`."""
        names = ", ".join(f"`{name}`" for name in self.bounds)
        effect = f", so {names} {'are' if self.bounds[1:] else 'is'} inconclusive" if names else ""
        return f"{self.headline}{effect}: {self.detail}."


def doubts_on(condition: dict[str, Any], number: int, trials: pd.DataFrame, findings: list[Finding]) -> list[Doubt]:
    """Return every reason to withhold the verdicts of one condition.

    Args:
        condition: its entry in the manifest.
        number: its index among the conditions, for the `qbjax replay` command that a note may suggest.
        trials: a row for each of its trials.
        findings: what the audit and the tests of the reference sample found.
    """
    bounds = [bound for bound in condition["bounds"] if bound["first_admissible_spacing"] is None]
    audit_doubts = [*_audit_doubts(condition, number, bounds, findings)]
    if problem := condition["problem"]:
        if problem["check"] == DIGITS:  # this explains whatever the audit found
            names = [bound["bound"] for bound in bounds]
            return [Doubt(names, problem["headline"], problem["detail"], mended_by=Effort(is_float64=True))]
        # The path risk and a claim are about the process as it is simulated, whatever its law.
        touched = [
            bound["bound"]
            for bound in bounds
            if problem["check"] == RANDOMNESS or bound["target"] == "stationary" or bound["spacing"] is not None
        ]
        return [
            Doubt(touched, problem["headline"], problem["detail"], voids_risk=problem["check"] != RANDOMNESS),
            *audit_doubts,
        ]
    return [*_second_estimate_doubts(condition, bounds, trials), *_sample_doubts(findings), *audit_doubts]


def notes_on_unaudited(findings: list[Finding]) -> list[str]:
    return [f"Some trials were not audited: {finding.quantity}." for finding in findings if finding.tolerance is None]


def _second_estimate_doubts(
    condition: dict[str, Any], bounds: list[dict[str, Any]], trials: pd.DataFrame
) -> Iterator[Doubt]:
    """Yield a doubt if the trials' own records contradict the true risk that any bound was judged against."""
    contradicted = {bound["bound"]: pair for bound in bounds if (pair := contradiction(condition, bound, trials))}
    if contradicted:
        loss, risk = next(iter(contradicted.values()))
        detail = (
            f"one model's mean loss is {loss:.4g} on the points that the trials use, and its true risk was taken to be "
            f"{risk:.4g}. If the system drifts or is periodic, give it `stationary = False`; if it is still settling, "
            "give it a longer burn-in; if it has a rare regime, give it an exact `risk`"
        )
        yield Doubt([*contradicted], "The records contradict the true risk", detail, mended_by=Effort(is_enlarged=True))


def _sample_doubts(findings: list[Finding]) -> Iterator[Doubt]:
    """Yield the doubts in the findings on true risks: a loss with a heavy tail, or, in a store of format 2, drift."""

    def names(some: list[Finding]) -> list[str]:
        return list(dict.fromkeys(str(finding.bound) for finding in some))

    if tails := [finding for finding in findings if finding.quantity == TAIL]:
        detail = (
            f"its tail index is about {tails[0].engine:.2g}, so it has no variance, and a sample misses much of its "
            "mean. Use a loss with a maximum, or give the simulator an exact `risk`"
        )
        yield Doubt(names(tails), "The loss has a heavy tail", detail, mended_by=Effort(is_enlarged=True))
    if drifts := [finding for finding in findings if finding.quantity == STATIONARITY]:
        detail = (
            f"one model's mean loss is {drifts[0].engine:.4g} over one span of time, and {drifts[0].plain:.4g} over "
            "another. If the system drifts, give it `stationary = False`; if it is settling, give it a longer burn-in"
        )
        yield Doubt(names(drifts), "The system is not stationary", detail, voids_rate=False, voids_risk=False)


def _audit_doubts(
    condition: dict[str, Any], number: int, bounds: list[dict[str, Any]], findings: list[Finding]
) -> Iterator[Doubt]:
    """Yield a doubt if the engine disagrees with the audit, which repeats a few trials plainly in float64."""
    if not (disagreeing := [finding for finding in findings if finding.is_of_audit and finding.disagrees]):
        return
    touched = [bound["bound"] for bound in bounds if any(f.bound in (None, bound["bound"]) for f in disagreeing)]
    # A record that rounding spoils also spoils all that follows from it, so the earliest step is the one to name.
    first = min(disagreeing, key=lambda finding: (list(QUANTITIES).index(finding.quantity), finding.trial))
    what = f"in trial {first.trial}, {QUANTITIES[first.quantity]}" + (f" of `{first.bound}`" if first.bound else "")
    engine, plain = ("not finite" if value is None else f"{value:.6g}" for value in (first.engine, first.plain))
    smaller = "subtract any large offset from its signals, or lower n if they grow"
    if first.quantity == "digits":
        detail = (
            f"{what} is {plain}, and {engine} once the record's last digits are changed. The simulator has too few "
            f"digits for its noise; {smaller}"
        )
    elif condition["precision"] == "float64":
        detail = f"{what} is {engine} in the engine and {plain} in the plain trial, both in float64; {smaller}"
    else:
        detail = (
            f"{what} is {engine} in float32 and {plain} in float64. Most often float32 has too few digits for the "
            f'system; run it to its end with precision = "auto" on a device that has float64, or {smaller}'
        )
    replay = f"qbjax replay --plain --trial {first.trial}" + (f" --condition {number}" if number else "")
    detail += f". `{replay}` shows the trial in float64"
    yield Doubt(touched, "The audit disagrees", detail, False, False, Effort(is_float64=True))
