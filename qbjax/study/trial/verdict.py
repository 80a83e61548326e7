"""Whether a bound covered the true risk, allowing for the error with which that risk is known."""

from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array, namespace

COVERED, UNDECIDED, VIOLATED, FAILED = range(4)
OUTCOME_NAMES = ("covered", "undecided", "violated", "failed")
DECISIVE_ERRORS = 5


class Judgement(NamedTuple):
    empirical: Array
    upper: Array
    risk: Array
    risk_error: Array
    outcome: Array


def judge(empirical: Array, upper: Array, risk: Array, risk_error: Array) -> Judgement:
    """Elementwise. A NaN compares false, so it is tested for first: it must never pass as covered."""
    xp = namespace(empirical, upper, risk)
    is_finite = xp.isfinite(empirical) & xp.isfinite(upper) & xp.isfinite(risk) & xp.isfinite(risk_error)
    margin = DECISIVE_ERRORS * risk_error
    outcome = xp.select(
        [~is_finite, risk - margin > upper, risk + margin > upper], [FAILED, VIOLATED, UNDECIDED], COVERED
    )
    return Judgement(*xp.broadcast_arrays(empirical, upper, risk, risk_error, outcome.astype(np.int8)))


def needed_share(empirical: Array, upper: Array, risk: Array) -> Array:
    """(risk − empirical) / width: above 1 the bound failed."""
    xp, width = namespace(empirical, upper, risk), upper - empirical
    without_width = xp.where(risk > upper, xp.inf, 0.0)
    return xp.where(width > 0, (risk - empirical) / xp.where(width > 0, width, 1), without_width)


def worst(models: Judgement) -> Judgement:
    """Over the leading axis: the gravest outcome, and the numbers of the model that needed most width."""
    xp = namespace(models.upper)
    index = xp.argmax(needed_share(models.empirical, models.upper, models.risk), 0)[None]
    picked = Judgement(*(xp.take_along_axis(values, index, 0)[0] for values in models))
    return picked._replace(outcome=models.outcome.max(0))
