"""From a descent and the ordinary trials before it to a row: a rate, its limits, a verdict, a curve and notes."""

import math
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from qbjax.splitting import limits
from qbjax.splitting.descent import TAIL, Descent, Ending, Tally
from qbjax.splitting.scoring import scores_of
from qbjax.splitting.violations import Confirmation, Violation
from qbjax.study.trial.verdict import Judgement, clopper_pearson, verdict_on

_FIRST_CHANCES = (0.99, 0.9, 0.75)
"""The chances at which the curve starts, before the first level. Ordinary trials give those."""
_OTHER_LAW_ERRORS = 6


@dataclass
class Rate:
    """What is known of one bound's violation rate in one condition. The rates are natural logarithms.

    Attributes:
        counted: the bound's row in the summary of the ordinary trials.
        is_withheld: whether the verdict is `inconclusive` whatever the upper limit.
        is_complete: False if a time limit cut the work short.
    """

    counted: dict[str, Any]
    log_rate: float = -math.inf
    log_low: float = -math.inf
    log_high: float = 0.0
    log_proved_high: float = 0.0
    curve: list[tuple[float, float]] = field(default_factory=list)
    share_error: float | None = None
    trials: int = 0
    is_withheld: bool = False
    is_complete: bool = False
    violation: Violation | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_counts(cls, counted: dict[str, Any]) -> "Rate":
        """Return the limits that the ordinary trials give alone: Clopper and Pearson's, which are proved."""
        if not (trials := counted["trials"]):
            return cls(counted)
        uncovered = _uncovered(counted)
        low, high = clopper_pearson(counted["violations"], trials, TAIL)[0], clopper_pearson(uncovered, trials, TAIL)[1]
        log_rate, log_low = (math.log(rate) if rate else -math.inf for rate in (counted["rate"], low))
        return cls(counted, log_rate, log_low, math.log(high), math.log(high), trials=trials)

    def as_row(self) -> dict[str, Any]:
        """Return the row that `Tail.rows` describes, but for the name of the violation's file."""
        counted, is_inadmissible = self.counted, self.counted["verdict"] == "inadmissible"
        verdict = verdict_on(
            math.exp(self.log_low), 1 if self.is_withheld else math.exp(self.log_high), counted["delta"]
        )
        return {
            **{key: counted[key] for key in ("condition", "bound", "delta")},
            "verdict": "inadmissible" if is_inadmissible else verdict,
            "reached": self.violation is not None or self.log_low > -math.inf,
            "log10_rate": _log10(self.log_rate),
            "log10_low": _log10(self.log_low),
            "log10_high": None if is_inadmissible else _log10(self.log_high),
            "log10_proved_high": None if is_inadmissible else _log10(self.log_proved_high),
            "curve": [[share, _log10(log_chance)] for share, log_chance in self.curve],
            "share_error": self.share_error,
            "trials": self.trials,
            "complete": self.is_complete,
            **{key: counted[key] for key in ("event", "target", "spacing", "mixing", "precision")},
        }


def rate_so_far(counted: dict[str, Any], descent: Descent) -> Rate:
    """Return the curve of a descent, beside the limits of the ordinary trials, which need no confirming."""
    rate = Rate.from_counts(counted)
    if descent.first_judgement is None:
        return rate
    rate.trials += descent.trials
    levels = [level for level in descent.levels if level.is_trusted]
    first_scores = scores_of(descent.first_judgement)
    starts = np.unique(np.quantile(first_scores, 1 - np.array(_FIRST_CHANCES), method="inverted_cdf"))
    chances = [(share, (first_scores > share).mean()) for share in starts]
    rate.curve = [
        (float(share), math.log(chance))
        for share, chance in chances
        if not levels or (share < levels[0].score and chance > math.exp(limits.log_mean(levels[0].log_chances)))
        if chance > 0
    ]
    rate.curve += [(level.score, limits.log_mean(level.log_chances)) for level in levels]
    empirical, upper, _ = (np.asarray(values, float) for values in descent.first_judgement.signed())
    error = descent.first_judgement.risk_error
    has_width = np.isfinite(first_scores) & (upper > empirical)
    rate.share_error = float(np.median(error[has_width] / (upper - empirical)[has_width])) if has_width.any() else None
    if descent.ending is Ending.SCATTERED:
        rate.is_withheld, rate.log_rate = True, -math.inf
    return rate


def measured_rate(counted: dict[str, Any], descent: Descent, tally: Tally, confirmation: Confirmation) -> Rate:
    """Return all that a descent shows, given its `tally`, and what float64 made of its highest particles."""
    rate, name = rate_so_far(counted, descent), f"`{counted['bound']}`"
    rate.violation, rate.is_complete = confirmation.violation, descent.ending is not None
    if confirmation.disagreement:
        engine, plain = confirmation.disagreement
        return withheld(
            counted,
            f"The audit disagrees, so {name} is inconclusive: a steered trial needs {engine:.4g} of the width in the "
            f"engine, and {plain:.4g} in the plain trial in float64.",
        )
    if descent.ending is Ending.SCATTERED:
        rate.notes.append(_on_scatter(name, descent))
        if math.exp(rate.log_high) <= counted["delta"]:
            rate.notes.append(
                f"Only the small rate of {name} is in doubt: `qbjax coverage` can show that it holds at δ."
            )
        return rate

    if descent.ending is Ending.REACHED or not descent.levels or descent.levels[-1].score >= 1:
        log_high = limits.estimated_upper_limit(tally.uncovered, descent.least_variance, TAIL)
    else:  # few particles or none went uncovered, so the limit is that of the last level, with theirs added
        level = descent.levels[-1]
        log_high = level._replace(log_chances=np.logaddexp(level.log_chances, tally.uncovered)).log_high
    if math.exp(log_high) < clopper_pearson(_uncovered(counted), counted["trials"], TAIL)[0]:
        rate = replace(Rate.from_counts(counted), trials=rate.trials, is_complete=rate.is_complete)
        rate.notes.append(
            f"Splitting missed a way in which {name} fails: the ordinary trials met it, far more often than the "
            "steered ones allow. The limits are those of the ordinary trials."
        )
        return rate
    rate.log_high = min(rate.log_high, log_high)

    if rate.violation:
        # The proof needs an ending that the pilot chose, and so one that is independent of the runs.
        if descent.ending in (Ending.REACHED, Ending.STALLED):
            rate.log_low = max(rate.log_low, limits.proved_lower_limit(tally.violated, TAIL))
        if rate.log_high <= rate.log_low:  # by chance, two limits have crossed
            rate.log_high = max(log_high, rate.log_proved_high, rate.log_low)
        if limits.deviation(tally.exceeded) < math.inf:
            rate.log_rate = min(max(limits.log_mean(tally.exceeded), rate.log_low), rate.log_high)
            is_in_order = [(share - 1) * (log_chance - rate.log_rate) < 0 for share, log_chance in rate.curve]
            rate.curve = sorted([(1.0, rate.log_rate), *compress(rate.curve, is_in_order)])
    rate.log_rate = min(rate.log_rate, rate.log_high)
    rate.notes += _on_limits(name, descent, tally, rate)
    return rate


def withheld(counted: dict[str, Any], *notes: str) -> Rate:
    """Return a rate of which nothing can be said, for the reasons in `notes`."""
    return Rate(counted, trials=counted["trials"] or 0, is_withheld=True, is_complete=True, notes=list(notes))


def note_on_other_law(counted: dict[str, Any], ordinary: pd.DataFrame, particles: Judgement) -> str | None:
    """Return a note if the first particles do not have the law of the ordinary trials, whose rows are `ordinary`.

    They would not if the simulator's noise depended on how many steps of it are drawn at once.
    """
    name = counted["bound"]
    for column in ("empirical", "upper", "risk")[: 3 if counted["target"] == "claim" else 2]:
        samples = [np.asarray(values, float) for values in (ordinary[f"{name}.{column}"], getattr(particles, column))]
        samples = [values[np.isfinite(values)] for values in samples]
        if min(map(len, samples)) < 30:
            continue
        first, second = (values.mean() for values in samples)
        error = math.sqrt(sum(values.var() / len(values) for values in samples))
        if abs(first - second) > _OTHER_LAW_ERRORS * error + 1e-3 * abs(first):
            return (
                f"The noise cannot be steered, so `{name}` is inconclusive: its mean {column} value is {first:.4g} in "
                f"ordinary trials, and {second:.4g} when the noise is drawn a few steps at a time. The simulator's "
                "`noise` must give each step the same law, however many steps it is asked for."
            )
    return None


def _on_scatter(name: str, descent: Descent) -> str:
    """Return the note for a descent whose runs came to disagree."""
    scatter = limits.deviation(descent.levels[-1].log_chances) / math.log(10)
    symptom = "several runs lost all their particles"
    if scatter < math.inf:
        symptom = f"the runs' estimates scatter by {scatter:.1f} orders of magnitude"
    trusted = [level for level in descent.levels if level.is_trusted]
    depth = f"below a chance of 10^{_log10(limits.log_mean(trusted[-1].log_chances)):.1f}" if trusted else "at once"
    cause = (
        f"The moves do not mix, so {name} is inconclusive: they change the score of only {descent.moved:.0%} of the "
        "particles, as when one step's noise decides all that follows, or the score takes few values"
        if descent.moved < 0.5
        else f"The particles collapse, so {name} is inconclusive: few of them lead on to higher scores, as when one "
        "rare draw decides the trial"
    )
    return f"{cause}; {depth}, {symptom}. The curve ends there, and the limits are those of the ordinary trials."


def _on_limits(name: str, descent: Descent, tally: Tally, rate: Rate) -> list[str]:
    """Return notes on why a rate's limits are no closer, or no lower, than they are."""
    notes, (violated, exceeded, uncovered, failed) = [], map(limits.log_mean, tally)
    if failed > -math.inf:
        notes.append(
            f"With a chance of about 10^{_log10(failed):.1f}, a trial of {name} meets a value that is not finite or "
            "not possible. Such trials count toward the upper limit alone."
        )
    if uncovered > np.logaddexp(violated, failed) + math.log(2):
        notes.append(
            f"Many steered trials of {name} are too close to call, and count toward the upper limit alone. If the "
            "true risk is sampled, raise reference_points, or give the simulator an exact risk."
        )
    if descent.ending is Ending.STALLED and exceeded == -math.inf:
        notes.append(
            f"The score of {name} stopped rising, short of a violation. Its rate is below "
            f"10^{_log10(rate.log_high):.1f}, and may be zero. A score stops so where the losses near 0, and a claim "
            "that gives only yes or no leaves nothing to steer by."
        )
    if rate.violation and rate.log_rate == -math.inf:
        notes.append(f"{name} was violated, but by too few particles to estimate a rate.")
    return notes


def _uncovered(counted: dict[str, Any]) -> int:
    return counted["violations"] + counted["undecided"] + counted["failed"]


def _log10(log_rate: float) -> float | None:
    return None if log_rate == -math.inf else log_rate / math.log(10)
