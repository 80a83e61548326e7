"""Grades the model and its certificate separately, and says what would help a weak certificate most.

A *rival* is a predictor that needs no model, such as the mean or the last output.
"""

import bisect
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qbjax.certification.evidence import Evidence
from qbjax.certification.fidelity import harms
from qbjax.certification.guarantees import baselines, bits_paid
from qbjax.certification.selection import TOLERANCES
from qbjax.certification.wording import RIVALS, rounded_up, shown, steps_ahead
from qbjax.errors import InadmissibleError
from qbjax.losses import Exceedance, Loss, Squared

_GOOD, _NO_BETTER = 0.5, 0.95
"""The model's RMS error, as a share of the best rival's: below the first it is good, and from the second no better."""
_CLOSE, _SMALL = 2, 0.05
"""A strong bound is within `_CLOSE` times the loss that was seen, or within `_SMALL` times the best rival's."""
_RARE = 0.01
"""A bound on a probability also counts as strong if it is at most this."""
_MOST_OF_A_STRONG_ONE = 0.5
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


class _Standing(NamedTuple):
    """A comparison under one loss: the model's mean loss (`seen`), its bound (`upper`), and the best rival's loss."""

    loss: Loss
    seen: float
    upper: float
    rival: float

    @property
    def beats_rival(self) -> bool:
        """Whether the bound, rounded up as the verdict prints it, is below the rival's loss."""
        return rounded_up(self.upper) < self.rival

    @property
    def strong(self) -> float:
        """The largest bound that would count as strong, provided that it also beats the rival."""
        limit = max(_CLOSE * self.seen, _SMALL * self.rival, _RARE * isinstance(self.loss, Exceedance))
        return min(limit, _MOST_OF_A_STRONG_ONE * self.loss.maximum)


def assess(evidence: Evidence, entry: dict[str, Any], rivals: dict[str, float], rms: dict[str, Any]) -> Assessment:
    """Grade the model and the certificate, and choose a remedy if the certificate is weak.

    Args:
        evidence: the chosen model and the loss.
        entry: the entry of the certificate's `bounds` that the verdict uses.
        rivals: the mean loss of each trivial predictor, by name.
        rms: the certificate's `rms` entry.
    """
    settings, loss = evidence.candidate.pairs.settings, evidence.loss
    quality, is_better = _quality(evidence, rms)
    seen, upper, rival = entry["empirical"], min(entry["upper"], loss.maximum), min(rivals, key=rivals.__getitem__)
    comparison = _Standing(loss, seen, upper, rivals[rival])
    if isinstance(loss, Exceedance):
        misses = f"{'errors' if settings.modes == 1 else 'distances'} above {loss.tolerance:g}"
        allowed = f"{misses} in {shown(rounded_up(upper), loss)} of the steps, where {shown(seen, loss)} were seen"
    else:
        allowed = f"an RMS error of {rounded_up(upper**0.5):g}, where {seen**0.5:.3g} was seen"
    if comparison.beats_rival and upper <= max(comparison.strong, settings.risk or 0):
        return Assessment([quality, f"The certificate is strong: it allows {allowed}."], None)
    caveat = f", so it cannot tell the model from {RIVALS[rival]}" * (not comparison.beats_rival)
    remedy, advice = _remedy_for_the_model(evidence, upper, is_better) or _remedy_for_the_bound(evidence, comparison)
    sentences = [
        quality,
        f"The certificate is weak: it allows {allowed}{caveat}.",
        f"What would help most is {advice}.",
    ]
    return Assessment(sentences, remedy)


def _quality(evidence: Evidence, rms: dict[str, Any]) -> tuple[str, bool]:
    """Return a sentence that grades the model's RMS error, and whether it beats every trivial predictor."""
    pairs, rivals = evidence.candidate.pairs, rms["baselines"]
    settings, rival, error = pairs.settings, min(rivals, key=rivals.__getitem__), rms["at_horizon"]
    # A fit's error on its own rows is too low, so it is raised as in Akaike's final prediction error.
    fitted_count = 0 if settings.holdout or settings.coefficients else evidence.candidate.rounding().fitted.size
    fair = error * math.sqrt((len(pairs.y) + fitted_count) / max(len(pairs.y) - fitted_count, 1))
    verb, is_better = "predicts" if settings.modes == 1 else "fits", fair < _NO_BETTER * rivals[rival]
    grade = "well" if fair < _GOOD * rivals[rival] else "modestly" if is_better else "no better than a trivial one"
    kind = f"{steps_ahead(settings)} RMS error" if settings.modes == 1 else "RMS distance to the nearest mode"
    against = f"against {rivals[rival]:.3g} for {RIVALS[rival]}"
    return f"The model {verb} {grade}: its {kind} is {error:.3g}, {against}.", is_better


def _remedy_for_the_model(evidence: Evidence, upper: float, is_better: bool) -> tuple[str, str] | None:
    """Return a remedy's name and its advice if the losses themselves are too large, or else None.

    The causes are too few bits, a model that is no better than a rival, and outliers that the bound must count.
    """
    pairs, rounding = evidence.candidate.pairs, evidence.candidate.rounding()
    if rounding.mse(rounding.rounded) > _CLOSE * rounding.mse(rounding.fitted) and any(harms(evidence.candidate)):
        return "bits", "a finer format, as said above"
    if not is_better:
        return "model", "another model or question: try other --na, --nb, --delay or --horizon"
    outlier_share = 1 - len(pairs.measured_rows) / len(pairs.judged_rows)
    if upper < 3 * outlier_share * evidence.loss.maximum:
        return "missing", "to declare the far values by --missing, since the bound is wide for their sake"
    return None


def _remedy_for_the_bound(evidence: Evidence, now: _Standing) -> tuple[str, str]:
    """Return a remedy's name and its advice for a bound that is too wide.

    Remedies that need no new measurements go first. Each is judged as if the losses kept the distribution that they
    have in this record.
    """
    misses_often = now.seen > _MOST_OF_A_STRONG_ONE / _CLOSE * now.loss.maximum
    if not misses_often:
        held_out = _on_the_last_part(evidence)
        if (
            held_out
            and held_out.beats_rival
            and held_out.upper - now.seen < _WORTH_HOLDING_OUT * (now.upper - now.seen)
        ):
            gain = f"pays no bits for the model, and would allow {_about(held_out.upper, now.loss)}"
            return "held-out part", f"a held-out part: --holdout {_HELD_OUT} {gain}"
        if now.beats_rival:
            return "data", f"more data: {_data_needed(evidence, now)}"
    by_tolerance = _at_other_tolerances(evidence)
    tolerance, best = max(by_tolerance.items(), key=lambda item: item[1].rival - item[1].upper)
    if best.beats_rival and best.loss != now.loss:
        which = "a tolerance in place of --clip" if isinstance(now.loss, Squared) else "another tolerance"
        return "tolerance", (
            f"{which}: at {tolerance:g} the bound would be {_about(best.upper, best.loss)}, against "
            f"{_about(best.rival, best.loss)} without a model; give the --tolerance that your use needs, or a --risk, "
            "which chooses one and pays for that"
        )
    if now.rival > _CLOSE * now.seen and isinstance(now.loss, Exceedance):
        return "data", f"more data: {_data_needed(evidence, now)}"
    tolerance, best = max(by_tolerance.items(), key=lambda item: item[1].rival - item[1].seen)
    return "data", f"more data, at a --tolerance near {tolerance:g}: {_data_needed(evidence, best)}"


def _on_the_last_part(evidence: Evidence) -> _Standing | None:
    """Estimate what holding out the end of the record would give, from the present model's losses there.

    Returns None if that cannot be done. The rivals are scored on that part too, since in a step test nothing may happen
    there.
    """
    pairs, losses = evidence.candidate.pairs, evidence.losses()
    if pairs.settings.holdout is not None or pairs.settings.coefficients is not None:
        return None
    part = slice(int((1 - _HELD_OUT) * len(losses)), None)
    still_paid = bits_paid(evidence.candidate)["choice of tolerance"] if pairs.settings.risk else 0
    try:
        upper = evidence.upper(losses[part], still_paid)
    except InadmissibleError:
        return None
    return _Standing(evidence.loss, losses[part].mean(), upper, min(baselines(pairs, evidence.loss, part).values()))


def _data_needed(evidence: Evidence, standing: _Standing) -> str:
    """Return a phrase that says how much more data is needed, and what bound it would give.

    The goal is a strong bound, or one halfway between the rival's loss and the model's if that is less.
    """
    evidence = replace(evidence, loss=standing.loss)
    losses, bits = evidence.losses(), sum(bits_paid(evidence.candidate).values())
    halfway = (standing.seen + standing.rival) / 2
    goal = min(standing.strong, halfway) if standing.strong > standing.seen else halfway
    index = bisect.bisect_left(
        _MORE_DATA, True, hi=len(_MORE_DATA) - 1, key=lambda factor: evidence.upper(losses, bits, factor) <= goal
    )
    factor = _MORE_DATA[index]
    rows, upper = _roughly(factor * len(evidence.candidate.pairs.record.y)), evidence.upper(losses, bits, factor)
    return f"{factor:,.10g} times as much, {rows:,.0f} rows, would allow {_about(upper, standing.loss)}"


def _at_other_tolerances(evidence: Evidence) -> dict[float, _Standing]:
    """Compare the model and the rivals at each listed tolerance from its median error to its largest."""
    candidate, pairs = evidence.candidate, evidence.candidate.pairs
    errors, bits = candidate.errors(pairs.judged_times, pairs.settings.horizon), sum(bits_paid(candidate).values())
    first, last = np.searchsorted(TOLERANCES[:-1], np.quantile(errors, [0.5, 1]))
    comparisons = {}
    for loss in map(Exceedance, TOLERANCES[first : last + 1]):
        losses, rival = loss(errors, 0), min(baselines(pairs, loss).values())
        upper = replace(evidence, loss=loss).upper(losses, bits)
        comparisons[loss.tolerance] = _Standing(loss, losses.mean(), upper, rival)
    return comparisons


def _about(upper: float, loss: Loss) -> str:
    """Format a bound to two digits: as a percentage for a probability, and otherwise as an RMS error."""
    if isinstance(loss, Exceedance):
        return f"about {_roughly(100 * upper):g}%"
    return f"an RMS error of about {_roughly(upper**0.5):g}"


def _roughly(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.2g}")
