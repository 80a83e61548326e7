"""Grades the model and its certificate separately, and says what would help a weak certificate most.

A *baseline* is a predictor that needs no model, such as the mean or the last output.
"""

import bisect
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qbjax.certification.evidence import Evidence
from qbjax.certification.fidelity import harms
from qbjax.certification.guarantees import baseline_losses, bits_paid, losses_of_errors
from qbjax.certification.selection import TOLERANCES
from qbjax.certification.wording import BASELINE_NAMES, format_loss, rounded_up, steps_ahead
from qbjax.errors import InadmissibleError
from qbjax.losses import Exceedance, Loss, Squared

_GOOD, _NO_BETTER = 0.5, 0.95
"""The model's RMS error, over the best baseline's: below the first it is good, and from the second no better."""
_CLOSE, _SMALL = 2, 0.05
"""A strong bound is within `_CLOSE` times the loss that was seen, or within `_SMALL` times the best baseline's."""
_RARE = 0.01
"""A bound on a probability also counts as strong if it is at most this."""
_MOST_STRONG_SHARE = 0.5
"""No bound above this share of the largest possible loss is strong, unless `--risk` asked for it."""
_HELD_OUT = 0.3
"""The share of the record that the advice suggests holding out."""
_WORTH_HOLDING_OUT = 0.6
"""Holding out is advised only if it leaves less than this share of the bound's width."""
_MORE_DATA = [digit * 10**power for power in range(7) for digit in (1.5, 2, 3, 5, 7, 10)]
"""The factors by which the advice may suggest lengthening the record, in rising order."""


class Assessment(NamedTuple):
    """The sentences that grade the model and the certificate, and the kind of remedy that they advise."""

    sentences: list[str]
    remedy: str | None
    """For a weak certificate: `bits`, `model`, `missing`, `held-out part`, `tolerance` or `data`."""


class _Scores(NamedTuple):
    """The model's empirical loss, its bound (`upper`) and the best baseline's loss, all under one loss function."""

    loss: Loss
    empirical: float
    upper: float
    baseline: float

    @property
    def beats_baseline(self) -> bool:
        """Whether the bound, rounded up as the verdict prints it, is below the baseline's loss."""
        return rounded_up(self.upper) < self.baseline

    @property
    def strong_limit(self) -> float:
        """The largest bound that would count as strong, provided that it also beats the baseline."""
        rare = _RARE if isinstance(self.loss, Exceedance) else 0
        limit = max(_CLOSE * self.empirical, _SMALL * self.baseline, rare)
        return min(limit, _MOST_STRONG_SHARE * self.loss.maximum)


def assess(evidence: Evidence, entry: dict[str, Any], baselines: dict[str, float], rms: dict[str, Any]) -> Assessment:
    """Grade the model and the certificate, and choose a remedy if the certificate is weak.

    Args:
        evidence: the chosen model and the loss.
        entry: the entry of the certificate's `bounds` that the verdict uses.
        baselines: the mean loss of each trivial predictor, by name.
        rms: the certificate's `rms` entry.
    """
    settings, loss = evidence.candidate.pairs.settings, evidence.loss
    quality, is_better = _quality(evidence, rms)
    empirical = entry["empirical"]
    upper = min(entry["upper"], loss.maximum)
    baseline = min(baselines, key=baselines.__getitem__)
    scores = _Scores(loss, empirical, upper, baselines[baseline])
    if isinstance(loss, Exceedance):
        misses = f"{'errors' if settings.modes == 1 else 'distances'} above {loss.tolerance:g}"
        share = format_loss(rounded_up(upper), loss)
        allowed = f"{misses} in {share} of the steps, where {format_loss(empirical, loss)} were seen"
    else:
        allowed = f"an RMS error of {rounded_up(upper**0.5):g}, where {empirical**0.5:.3g} was seen"
    if scores.beats_baseline and upper <= max(scores.strong_limit, settings.risk or 0):
        return Assessment([quality, f"The certificate is strong: it allows {allowed}."], None)
    caveat = f", so it cannot tell the model from {BASELINE_NAMES[baseline]}" if not scores.beats_baseline else ""
    remedy, advice = _remedy_for_the_model(evidence, upper, is_better) or _remedy_for_the_bound(evidence, scores)
    sentences = [
        quality,
        f"The certificate is weak: it allows {allowed}{caveat}.",
        f"What would help most is {advice}.",
    ]
    return Assessment(sentences, remedy)


def _quality(evidence: Evidence, rms: dict[str, Any]) -> tuple[str, bool]:
    """Return a sentence that grades the model's RMS error, and whether it beats every trivial predictor."""
    pairs = evidence.candidate.pairs
    baselines = rms["baselines"]
    settings = pairs.settings
    baseline = min(baselines, key=baselines.__getitem__)
    error = rms["at_horizon"]
    # A fit's error on its own rows is too low, so it is raised as in Akaike's final prediction error.
    fitted_count = 0 if settings.holdout or settings.coefficients else evidence.candidate.rounding().fitted.size
    adjusted = error * math.sqrt((len(pairs.y) + fitted_count) / max(len(pairs.y) - fitted_count, 1))
    verb = "predicts" if settings.modes == 1 else "fits"
    is_better = adjusted < _NO_BETTER * baselines[baseline]
    if adjusted < _GOOD * baselines[baseline]:
        grade = "well"
    else:
        grade = "modestly" if is_better else "no better than a trivial one"
    kind = f"{steps_ahead(settings)} RMS error" if settings.modes == 1 else "RMS distance to the nearest mode"
    against = f"against {baselines[baseline]:.3g} for {BASELINE_NAMES[baseline]}"
    return f"The model {verb} {grade}: its {kind} is {error:.3g}, {against}.", is_better


def _remedy_for_the_model(evidence: Evidence, upper: float, is_better: bool) -> tuple[str, str] | None:
    """Return a remedy's name and its advice if the losses themselves are too large, or else None.

    The causes are too few bits, a model that is no better than a baseline, and outliers that the bound must count.
    """
    pairs = evidence.candidate.pairs
    rounding = evidence.candidate.rounding()
    if rounding.mse(rounding.rounded) > _CLOSE * rounding.mse(rounding.fitted) and any(harms(evidence.candidate)):
        return "bits", "a finer format, as said above"
    if not is_better:
        return "model", "another model or question: try other --na, --nb, --delay or --horizon"
    outlier_share = 1 - len(pairs.measured_rows) / len(pairs.judged_rows)
    if upper < 3 * outlier_share * evidence.loss.maximum:
        return "missing", "to declare the far values by --missing, since the bound is wide for their sake"
    return None


def _remedy_for_the_bound(evidence: Evidence, scores: _Scores) -> tuple[str, str]:
    """Return a remedy's name and its advice for a bound that is too wide.

    Remedies that need no new measurements go first. Each is judged as if the losses kept the distribution that they
    have in this record.
    """
    misses_seldom = scores.empirical <= _MOST_STRONG_SHARE / _CLOSE * scores.loss.maximum
    if misses_seldom:
        held_out = _scores_if_held_out(evidence)
        if (
            held_out
            and held_out.beats_baseline
            and held_out.upper - scores.empirical < _WORTH_HOLDING_OUT * (scores.upper - scores.empirical)
        ):
            gain = f"pays no bits for the model, and would allow {_format_roughly(held_out.upper, scores.loss)}"
            return "held-out part", f"a held-out part: --holdout {_HELD_OUT} {gain}"
        if scores.beats_baseline:
            return "data", f"more data: {_data_needed(evidence, scores)}"
    by_tolerance = _at_other_tolerances(evidence)
    tolerance, best = max(by_tolerance.items(), key=lambda item: item[1].baseline - item[1].upper)
    if best.beats_baseline and best.loss != scores.loss:
        which = "a tolerance in place of --clip" if isinstance(scores.loss, Squared) else "another tolerance"
        return "tolerance", (
            f"{which}: at {tolerance:g} the bound would be {_format_roughly(best.upper, best.loss)}, against "
            f"{_format_roughly(best.baseline, best.loss)} without a model; "
            "give the --tolerance that your use needs, or a --risk, which chooses one and pays for that"
        )
    if scores.baseline > _CLOSE * scores.empirical and isinstance(scores.loss, Exceedance):
        return "data", f"more data: {_data_needed(evidence, scores)}"
    tolerance, best = max(by_tolerance.items(), key=lambda item: item[1].baseline - item[1].empirical)
    return "data", f"more data, at a --tolerance near {tolerance:g}: {_data_needed(evidence, best)}"


def _scores_if_held_out(evidence: Evidence) -> _Scores | None:
    """Estimate what holding out the end of the record would give, from the present model's losses there.

    Returns None if that cannot be done. The baselines are scored on that part too, since in a step test nothing may
    happen there.
    """
    pairs = evidence.candidate.pairs
    losses = evidence.losses()
    if pairs.settings.holdout is not None or pairs.settings.coefficients is not None:
        return None
    part = slice(int((1 - _HELD_OUT) * len(losses)), None)
    still_paid = bits_paid(evidence.candidate)["choice of tolerance"] if pairs.settings.risk else 0
    try:
        upper = evidence.upper(losses[part], still_paid)
    except InadmissibleError:
        return None
    return _Scores(evidence.loss, losses[part].mean(), upper, min(baseline_losses(pairs, evidence.loss, part).values()))


def _data_needed(evidence: Evidence, scores: _Scores) -> str:
    """Return a phrase that says how much more data is needed, and what bound it would give.

    The goal is a strong bound, or one halfway between the baseline's loss and the model's if that is less.
    """
    evidence = replace(evidence, loss=scores.loss)
    losses = evidence.losses()
    bits = sum(bits_paid(evidence.candidate).values())
    halfway = (scores.empirical + scores.baseline) / 2
    goal = min(scores.strong_limit, halfway) if scores.strong_limit > scores.empirical else halfway
    index = bisect.bisect_left(
        _MORE_DATA, True, hi=len(_MORE_DATA) - 1, key=lambda factor: evidence.upper(losses, bits, factor) <= goal
    )
    factor = _MORE_DATA[index]
    rows = _roughly(factor * len(evidence.candidate.pairs.record.y))
    upper = evidence.upper(losses, bits, factor)
    return f"{factor:,.10g} times as much, {rows:,.0f} rows, would allow {_format_roughly(upper, scores.loss)}"


def _at_other_tolerances(evidence: Evidence) -> dict[float, _Scores]:
    """Compare the model and the baselines at each listed tolerance from its median error to its largest."""
    candidate, pairs = evidence.candidate, evidence.candidate.pairs
    errors = candidate.errors(pairs.judged_times, pairs.settings.horizon)
    bits = sum(bits_paid(candidate).values())
    first, last = np.searchsorted(TOLERANCES[:-1], np.quantile(errors, [0.5, 1]))
    scores_by_tolerance = {}
    for loss in map(Exceedance, TOLERANCES[first : last + 1]):
        losses = losses_of_errors(loss, errors)
        baseline = min(baseline_losses(pairs, loss).values())
        upper = replace(evidence, loss=loss).upper(losses, bits)
        scores_by_tolerance[loss.tolerance] = _Scores(loss, losses.mean(), upper, baseline)
    return scores_by_tolerance


def _format_roughly(upper: float, loss: Loss) -> str:
    """Format a bound to two digits: as a percentage for a probability, and otherwise as an RMS error."""
    if isinstance(loss, Exceedance):
        return f"about {_roughly(100 * upper):g}%"
    return f"an RMS error of about {_roughly(upper**0.5):g}"


def _roughly(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.2g}")
