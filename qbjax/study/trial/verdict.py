"""Reaches every verdict: on one bound in one trial, on a class of models, and on a bound over many trials."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from qbjax.arrays import Array, Numeric, namespace
from qbjax.study.trial.stopping import any_time_interval

# The outcomes of a bound in one trial, from the best to the gravest. `worst` relies on this order.
COVERED, UNDECIDED, VIOLATED, FAILED = range(4)
OUTCOME_NAMES = ("covered", "undecided", "violated", "failed")
DECISIVE_ERRORS = 5
"""How many standard errors must lie between a true risk and its bound for a trial to be decided."""
MOST_ENLARGEMENTS = 3
"""How many times the sample behind a true risk may grow fourfold, for a trial that is still undecided."""
INFORMATIVE_TIGHTNESS = 0.5
"""The least tightness of an informative study. Below it, the study would have passed a bound of half the width too."""


class Status(IntEnum):
    """Whether a trial gave a bound numbers that can be judged, and if not, why.

    Programs return one code for each trial and bound, as diffrax does for each element of a batch. So one trial's
    failure neither raises for the others nor has to be guessed from a NaN.

    Attributes:
        OK: the numbers can be judged.
        INVALID_BOUND: the bound, or a claim's limit, is NaN or −∞; or a lower bound is NaN or +∞.
        INVALID_RISK: the true risk, its error, or a claim's value is not finite.
        RISK_OUT_OF_RANGE: the empirical or the true risk is finite, but outside [0, M].
        INVALID_LOSS: a regressor or a loss is not finite, or a user's loss is outside [0, M].
        INVALID_FIT: a fitted parameter is not finite, as it is after a record that is not.
        LANES_UNJOINED: the engine's lanes did not join, so it must simulate the trial again, step by step.
    """

    OK = 0
    INVALID_BOUND = 1
    INVALID_RISK = 2
    RISK_OUT_OF_RANGE = 3
    INVALID_LOSS = 4
    INVALID_FIT = 5
    LANES_UNJOINED = 6

    def unless(self, is_fine: Numeric, otherwise: Numeric = 0) -> Array:
        """Return, elementwise and as int8, `otherwise` where `is_fine`, and this code elsewhere."""
        return namespace(is_fine, otherwise).where(is_fine, otherwise, self.value).astype(np.int8)


STATUS_NAMES = tuple(status.name.lower() for status in Status)


class Judgement(NamedTuple):
    """The numbers that a bound is judged on, and its outcome. The arrays share one shape, such as (trials, bounds)."""

    empirical: Array
    """The mean of the losses that the bound uses."""
    upper: Array
    """The bound's value, or a claim's limit."""
    risk: Array
    """The true value that `upper` is meant to cover: a risk, or a claim's value."""
    risk_error: Array
    """The standard error of `risk`."""
    outcome: Array
    """An index into `OUTCOME_NAMES`."""
    status: Array
    """A `Status`, which is `OK` unless the outcome is `FAILED`."""
    sign: Array
    """`Bound.sign`: −1 where `upper` is in fact a lower bound, and otherwise 1."""

    def signed(self) -> tuple[Array, Array, Array]:
        """Return the empirical risk, the bound and the risk, all negated for a lower bound so that it is an upper."""
        return self.sign * self.empirical, self.sign * self.upper, self.sign * self.risk


class Measurement(NamedTuple):
    """The numbers of a `Judgement` before they are judged, with the `Status` of the steps that gave them."""

    empirical: Array
    upper: Array
    risk: Array
    risk_error: Array
    status: Array

    def judged(self, loss_max: Numeric, sign: Numeric, risk: Numeric, risk_error: Numeric) -> Judgement:
        """Apply `judge`, after adding the true values that depend on the model alone, and their errors.

        A bound's true value depends on the record or on the model alone, and is zero in the other term.
        """
        truth = self.risk + risk, self.risk_error + risk_error
        return judge(self.empirical, self.upper, *truth, loss_max, self.status, sign)


def rounding_share(dtype: Any) -> float:
    """Return the share of a risk or a bound that its sums may lose to rounding in this dtype."""
    return 16 * float(np.finfo(dtype).eps)


def judge(
    empirical: Numeric,
    upper: Numeric,
    risk: Numeric,
    risk_error: Numeric,
    loss_max: Numeric,
    status: Numeric = 0,
    sign: Numeric = 1,
) -> Judgement:
    """Decide, elementwise, whether a bound covered the true risk, allowing for the error with which that is known.

    The outcome is the first of these that applies:
        - `FAILED`, if `status` is not `OK`, or a number is NaN or impossible, such as a risk outside [0, loss_max].
        - `COVERED`, if the bound reaches `loss_max`.
        - `VIOLATED`, if the risk exceeds the bound by over `DECISIVE_ERRORS` standard errors, and its rounding.
        - `UNDECIDED`, if the risk plus that many standard errors exceeds the bound.
        - `COVERED`, otherwise.

    Where `sign` is −1, `upper` is a lower bound. It covers once it reaches 0, and the risk must fall below it.

    The returned risks are clipped into their range where only rounding took them out. For a claim, `loss_max` is
    infinite, and any finite value is possible.
    """
    xp = namespace(empirical, upper, risk)
    precision = xp.result_type(upper, 1.0)
    rounding, largest = rounding_share(precision), xp.asarray(loss_max, precision)
    least = xp.where(xp.isinf(largest), -largest, 0)
    sign = xp.asarray(sign, np.int8)

    def is_in_range(value: Any) -> Array:
        return (value >= -rounding / 16 * largest) & (value <= (1 + 8 * rounding) * largest)

    # A NaN compares false, so each test asks for what is sound. +∞ is a bound, if a vacuous one.
    faults = {
        Status.INVALID_LOSS: ~xp.isfinite(empirical),
        Status.INVALID_RISK: ~(xp.isfinite(risk) & xp.isfinite(risk_error)),
        Status.RISK_OUT_OF_RANGE: ~(is_in_range(empirical) & is_in_range(risk)),
        Status.INVALID_BOUND: ~xp.greater(sign * upper, -xp.inf),
    }
    has_failed = xp.not_equal(status, 0)
    code = xp.select([has_failed, *faults.values()], [status, *map(int, faults)], 0)

    mean_loss, true_value = (
        xp.where(xp.isfinite(value) & is_in_range(value), xp.clip(value, least, largest), value)
        for value in (empirical, risk)
    )
    finite_max = xp.where(xp.isinf(largest), 0, largest)
    is_vacuous = xp.where(sign > 0, upper >= (1 - rounding) * largest, upper <= rounding * finite_max)
    limit, value = sign * upper, sign * true_value
    margin, rounded_down = DECISIVE_ERRORS * risk_error, value * (1 - rounding * xp.sign(value))
    outcome = xp.select(
        [code != 0, is_vacuous, rounded_down - margin > limit, value + margin > limit],
        [FAILED, COVERED, VIOLATED, UNDECIDED],
        COVERED,
    )
    # After a failed step, the mean loss would only look like a measurement.
    numbers = xp.where(has_failed, xp.nan, mean_loss), upper, true_value, risk_error
    return Judgement(*xp.broadcast_arrays(*numbers, outcome.astype(np.int8), code.astype(np.int8), sign))


def settle(first: Judgement, again: Callable[[np.ndarray, int], Judgement]) -> Judgement:
    """Judge the undecided cells of a (trials, bounds) table again, with ever more precise true risks.

    `again(is_open, enlargements)` gets the mask of the undecided cells, and returns a row for each trial that has one.
    A cell keeps its first decisive result, so it does not depend on the other bounds or trials.
    """
    settled = Judgement(*map(np.array, first))
    for enlargements in range(1, MOST_ENLARGEMENTS + 1):
        is_open = np.equal(settled.outcome, UNDECIDED)
        if is_open.any():
            for old, new in zip(settled, again(is_open, enlargements), strict=True):
                old[is_open] = new[is_open[is_open.any(1)]]
    return settled


def settle_one(judged: Callable[[int], Judgement]) -> Judgement:
    """Apply `settle` to a single trial. `judged(enlargements)` returns its judgement, with an entry for each bound."""

    def as_table(enlargements: int) -> Judgement:
        return Judgement(*(values[None] for values in judged(enlargements)))

    return Judgement(*(values[0] for values in settle(as_table(0), lambda _, more: as_table(more))))


def needed_share(empirical: Array, upper: Array, risk: Array) -> Array:
    """Return (risk − empirical) / (upper − empirical), the share of its width that a bound needed.

    Above 1 the bound is violated. With no positive width, it is ∞ if the risk exceeds the bound, and otherwise 0.
    For a lower bound, pass all three negated.
    """
    xp = namespace(empirical, upper, risk)
    width = upper - empirical
    without_width = xp.where(risk > upper, xp.inf, 0.0)
    return xp.where(width > 0, (risk - empirical) / xp.where(width > 0, width, 1), without_width)


def neediest(models: Judgement) -> Array:
    """Return the index, along the leading axis, of the model that needed the largest share of each bound's width."""
    return needed_share(*models.signed()).argmax(0)


def worst(models: Judgement) -> Judgement:
    """Reduce over the models on the first axis, to the gravest outcome and status, and the `neediest` numbers."""
    xp = namespace(models.upper)
    index = neediest(models)[None]
    picked = Judgement(*(xp.take_along_axis(values, index, 0)[0] for values in models))
    return picked._replace(outcome=models.outcome.max(0), status=models.status.max(0))


class Coverage(NamedTuple):
    """The 95% interval of a bound's violation rate, and the verdict: `holds`, `violated` or `inconclusive`."""

    ci_low: float
    ci_high: float
    verdict: str


def coverage(
    violations: int, unjudged: int, trials: int, delta: float, *, stops_when_decided: bool = False
) -> Coverage:
    """Judge a bound over many trials, from the 95% interval of its violation rate.

    That is Clopper and Pearson's, or if the trials could have stopped sooner, the wider one of stopping.py. A trial
    that could not be judged might have been a violation, so the `unjudged` count as violations for the upper end alone.
    """
    interval = partial(any_time_interval, delta=delta) if stops_when_decided else clopper_pearson
    low, high = interval(violations, trials)[0], interval(violations + unjudged, trials)[1]
    return Coverage(low, high, verdict_on(low, high, delta))


def verdict_on(low: float, high: float, delta: float) -> str:
    """Return `holds` if a rate's upper limit is at most δ, `violated` if its lower is above, or else `inconclusive`."""
    return "holds" if high <= delta else "violated" if low > delta else "inconclusive"


def is_weak(row: Mapping[str, Any]) -> bool:
    """Return whether a row of a summary says `holds` on little evidence: see `INFORMATIVE_TIGHTNESS`."""
    return row["verdict"] == "holds" and not row["informative"]


def verdict_text(row: Mapping[str, Any]) -> str:
    return "holds (weak)" if is_weak(row) else str(row["verdict"])


def clopper_pearson(count: int, trials: int, tail: float = 0.025) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) interval of a binomial rate. Each end errs with probability at most `tail`.

    >>> [round(end, 4) for end in clopper_pearson(20, 100)]
    [0.1267, 0.2918]
    """
    low = betaincinv(count, trials - count + 1, tail) if count else 0.0
    high = betaincinv(count + 1, trials - count, 1 - tail) if count < trials else 1.0
    return float(low), float(high)
