"""Evaluating a bound from numbers alone, with no record, and solving it for the number of samples or of bits."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from qbjax.bounds import BOUNDS, WorstCaseLosses
from qbjax.bounds.held_out import DEFAULT_TRAINING, training_pairs
from qbjax.bounds.needs import DEPARTURES, HORIZON, UNBOUNDED
from qbjax.errors import InadmissibleError, InputError, choice, integer, number
from qbjax.mixing import best_spacing
from qbjax.mixing.spacing import Correlation, best_lag

MOST_SAMPLES = 10**15
_MOST_BITS = 10**15


@dataclass(frozen=True)
class BoundValue:
    """The value of a bound, with the setting in which it was evaluated.

    Attributes:
        bound: its name.
        upper: U, the upper bound on the risk.
        width: U less the empirical risk.
        n: the number of pairs.
        bits: the bits of each parameter.
        spacing: the spacing a that was used, or None for a bound that has none.
        delta_left: the δ that is left after paying for mixing.
        mixing_free, mixing_add_on: the paper's split of the width into a part that does not depend on β and one that
            does. They are None except for `slow`, `fast` and `rademacher`.
    """

    bound: str
    upper: float
    width: float
    n: int
    bits: int
    spacing: int | None
    delta_left: float
    mixing_free: float | None
    mixing_add_on: float | None


def evaluate_bound(
    name: str,
    *,
    n: int,
    bits: int,
    loss_max: float,
    empirical: float,
    params: int = 1,
    delta: float = 0.05,
    spacing: int | None = None,
    beta: float | Callable[[int], float] | None = None,
    theta: float | None = None,
    norm_bound: float | None = None,
    modes: int = 1,
    regressor_energy: float | None = None,
    training: float = DEFAULT_TRAINING,
    correlation: float | Correlation | None = None,
    kappa: float | None = None,
    horizon: int = 1,
) -> BoundValue:
    """Evaluate a built-in bound from numbers alone, in float64.

    Some bounds look at every loss. Given the mean alone they take the worst case, so on real losses they are at most
    this, and `betting` equals `kl`.

    Args:
        name: a key of `qbjax.bounds.BOUNDS`.
        n: the number of pairs in the record.
        bits, params: the bits of each parameter and the number of parameters. Their product is K.
        loss_max: M, the largest possible loss; `math.inf` if there is none.
        empirical: L̂, the mean loss over the points that the bound uses.
        delta: δ, the probability with which the bound may fail.
        spacing: a, the number of steps between the points that the bound uses, or in each of its blocks.
        beta: the mixing coefficient β(spacing) of the pairs; or a function of the lag, and then the best spacing is the
            default.
        theta: θ of the Gaussian AR(1), for `gaussian` and `gap`.
        norm_bound, modes, regressor_energy: Λ, C and the mean of ‖x‖², for `rademacher`.
        training: the share of the n pairs that the model of `holdout` and `refit` was fitted on.
        correlation: the maximal correlation ρ(spacing), for `gap`; or a function of the lag, and then the best spacing
            is the default.
        kappa: κ, with E loss² ≤ κ · risk² for every model, for `kurtosis`.
        horizon: H, the steps ahead of each forecast, for `martingale`. Then n counts the forecasts.

    Returns:
        A `BoundValue`, whose `upper` is the bound and whose `width` is that less `empirical`.

    >>> value = evaluate_bound("iid", n=199_999, bits=32, loss_max=36, empirical=0.965)
    >>> round(value.upper, 6)
    1.368911
    """
    bound = BOUNDS[choice("the bound", name, BOUNDS)]
    n = integer("n", n, least=2, most=MOST_SAMPLES)
    bits = integer("bits", bits, least=0, most=_MOST_BITS)
    total_bits = bits * integer("params", params, least=1, most=_MOST_BITS)
    delta = number("delta", delta, above=0, below=1)
    horizon = integer("horizon", horizon, least=1)
    is_unbounded = isinstance(loss_max, float) and loss_max == math.inf
    for departure, is_present in ((UNBOUNDED, is_unbounded), (HORIZON, horizon > 1)):
        if is_present and departure not in bound.allows:
            raise InputError(f"{name} does not apply: it {DEPARTURES[departure].excuse}")
    loss_max = loss_max if is_unbounded else number("loss_max", loss_max, least=1e-100, most=1e100)
    losses = WorstCaseLosses(number("empirical", empirical, least=0, most=loss_max), loss_max)
    tested_pairs = n - training_pairs(training, n) if bound.is_held_out else n
    chosen_spacing, coefficient, rho = 1, 0.0, 0.0
    if bound.needs_mixing:
        if beta is None or (spacing is None and not callable(beta)):
            raise InputError(
                f"{name} needs the spacing and β at that spacing; give both (1 and 0 for independent data)"
            )
        if spacing is None and callable(beta):
            spacing = best_spacing(bound, beta, n=tested_pairs, bits=total_bits, delta=delta)
        chosen_spacing = integer("spacing", spacing, least=1)
        coefficient = number("beta", beta(chosen_spacing) if callable(beta) else beta, least=0, most=1)
    elif "correlation" in bound.needs:
        chosen_spacing, rho = _lag_and_correlation(name, spacing, correlation, theta)

    terms = bound.terms(
        n=tested_pairs, bits=total_bits, loss_max=loss_max, delta=delta, spacing=chosen_spacing, beta=coefficient
    )
    terms = terms._replace(correlation=rho, horizon=horizon)
    if "kappa" in bound.needs:
        terms = terms._replace(kappa=number(f"kappa, which {name} needs,", kappa, least=1))
    if "decoupling" in bound.needs:
        theta = number(f"theta, which {name} needs,", theta, above=-1, below=1)
        terms = terms._replace(decoupling=2 / (1 - abs(theta)))
    if "norm_bound" in bound.needs:
        terms = terms._replace(
            norm_bound=number(f"norm_bound, which {name} needs,", norm_bound, above=0),
            modes=integer("modes", modes, least=1),
            regressor_energy=number(f"regressor_energy, which {name} needs,", regressor_energy, least=0),
        )
    mixing_free = mixing_add_on = None
    if bound.split:
        mixing_free, mixing_add_on = map(float, bound.split(losses, terms))
    upper = float(bound(losses, terms))
    used_spacing = chosen_spacing if bound.has_spacing else None
    delta_left = math.exp(-terms.confidence)
    return BoundValue(name, upper, upper - empirical, n, bits, used_spacing, delta_left, mixing_free, mixing_add_on)


def _lag_and_correlation(
    name: str, spacing: int | None, correlation: float | Correlation | None, theta: float | None
) -> tuple[int, float]:
    """Return the spacing a and the maximal correlation ρ(a) for a bound that needs one.

    Without a `correlation`, ρ is that of the AR(1) with this `theta`. Without a `spacing`, the best one is taken.
    """
    if correlation is None and theta is not None:
        rate = abs(number("theta", theta, above=-1, below=1))
        return _lag_and_correlation(name, spacing, lambda lag: rate ** (lag - 1), None)
    if correlation is None or (spacing is None and not callable(correlation)):
        raise InputError(f"{name} needs the spacing and the maximal correlation at that spacing; give both, or theta")
    if spacing is None and callable(correlation):
        spacing = best_lag(correlation, MOST_SAMPLES)
    lag = integer("spacing", spacing, least=1)
    rho = correlation(lag) if callable(correlation) else correlation
    return lag, number(f"the maximal correlation at spacing {lag:,}", rho, least=0, below=1)


def samples_needed(name: str, target: float, **setting: Any) -> BoundValue | None:
    """Find the smallest n at which a bound is at most `target`, with the empirical risk held fixed.

    Args:
        name: a key of `qbjax.bounds.BOUNDS`.
        target: the upper bound on the risk that is wanted.
        **setting: the arguments of `evaluate_bound`, except n.

    Returns:
        The `BoundValue` at that n, or None if no n up to 10¹⁵ reaches the target.

    >>> samples_needed("iid", 0.1, bits=8, loss_max=1, empirical=0.05).n
    3417
    """

    def if_reached(n: int) -> BoundValue | None:
        """Return the bound at this n if it is admissible and reaches the target, and otherwise None."""
        try:
            value = evaluate_bound(name, n=n, **setting)
        except InadmissibleError:
            return None
        return value if value.upper <= number("target", target, above=0) else None

    # At a fixed spacing, mixing takes more of δ as n grows, so the bound falls and then rises again. Bisection alone
    # could miss the dip, so first raise n by 2% at a time.
    too_few, enough = 1, 2
    while if_reached(enough) is None:
        if enough == MOST_SAMPLES:
            return None
        too_few, enough = enough, min(MOST_SAMPLES, math.ceil(1.02 * enough))
    fewest = bisect.bisect_left(range(enough), True, lo=too_few + 1, key=lambda n: if_reached(n) is not None)
    return if_reached(fewest)


def affordable_bits(name: str, target: float, **setting: Any) -> BoundValue | None:
    """Find the most bits for each parameter at which a bound is at most `target`, with the empirical risk held fixed.

    Args:
        name: a key of `qbjax.bounds.BOUNDS`, for a bound that depends on the bits.
        target: the upper bound on the risk that is wanted.
        **setting: the arguments of `evaluate_bound`, except bits.

    Returns:
        The `BoundValue` at that many bits, or None if one bit is already too many.

    >>> affordable_bits("iid", 0.1, n=3417, loss_max=1, empirical=0.05).bits
    8
    """
    if not BOUNDS[choice("the bound", name, BOUNDS)].uses_bits:
        raise InputError(f"{name} does not depend on the bits; plan with another bound")
    target = number("target", target, above=0)
    evaluate = partial(evaluate_bound, name, **setting)
    if target >= evaluate(bits=1).upper and target >= setting["loss_max"]:
        raise InputError(f"target is {target:g}, which the loss itself never exceeds; give one below loss_max")
    most_bits = bisect.bisect_left(range(1, _MOST_BITS), True, key=lambda bits: evaluate(bits=bits).upper > target)
    return evaluate(bits=most_bits) if most_bits else None
