"""Bounds that are not in the paper, most of them from a betting argument.

All but `kl` minimise, over a betting rate γ in (0, 1/M],

    G(γ; losses, N, A) = (1 − exp(mean ln(1 − γ·loss) − A/N)) / γ.

The risk L exceeds G exactly when a bettor's wealth ∏(1 − γ·loss)/(1 − γL), scaled to N independent points, exceeds e^A.
By Markov's inequality that has probability at most e^(−A). The code calls A/N the `budget`. `qbjax.bounds` defines the
other symbols.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from qbjax.arrays import Array, Numeric, namespace, repeat
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.needs import HORIZON, NOT_STATIONARY
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms

if TYPE_CHECKING:
    from jaxtyping import Float

_GRID = [0.5**power for power in range(8)]
"""The values of γM that the bounds on a grid try."""
_NEWTON_STEPS = 8
_SEARCH_STEPS = 4
ALMOST_ONE = 1 - 2.0**-20
"""The limit on shares of M, which keeps ln(1 − share) finite in float32."""
_TINY = 1e-30

EQUALS_KL = "from the mean alone this equals kl; on real losses it is at most that"
"""This and `WORST_CASE` are caveats for a user who evaluates a bound from the mean loss alone."""
WORST_CASE = "from the mean alone this is the worst case; on real losses it is at most that"


def kl(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return Chernoff's bound, for β-mixing pairs.

        U = M · max{q : kl(L̂/M ‖ q) ≤ A/m}

    Here kl is the Kullback-Leibler divergence between two Bernoulli laws, and L̂ is the mean of the `losses` at m
    spaced points. In `terms`, M is `loss_max`, A is `log_term` and m is `size`.

    *Proof.* Scale the losses to [0, 1], with mean q. For λ ≥ 0, convexity gives E e^(−λℓ) ≤ 1 − q + q e^(−λ). Applying
    Markov's inequality to the product of m such terms, with the best λ, gives P(L̂ ≤ s) ≤ exp(−m · kl(s ‖ q)) for any s
    ≤ q. The bound fails only if L̂ < q and kl(L̂ ‖ q) > A/m. Since kl(s ‖ q) falls as s rises to q, that puts L̂ below
    the s at which it equals A/m, and this has probability at most e^(−A).
    """
    return terms.loss_max * _invert_kl(losses.mean() / terms.loss_max, terms.log_term / terms.size)


def betting(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the betting bound, for β-mixing pairs. It is never above `kl`, and far below it if the losses are small.

        U = inf over γ in (0, 1/M] of (1 − exp(mean ln(1 − γ·loss) − A/m)) / γ

    The mean is over the `losses` at m spaced points. In `terms`, M is `loss_max`, A is `log_term` and m is `size`. All
    γ hold at once, by a theorem of Ming, Shen and Wang (arXiv:2603.10329), so a short search is safe.

    With s = γ·loss, the infimum is where mean ln(1 − s) + ln mean 1/(1 − s) = A/m. The left side grows about as a power
    of the stake −ln(1 − γM), so the secant method on the logarithms of both finds that point in a few passes over the
    losses.

    *Proof.* For independent losses and one γ, each factor (1 − γℓ)/(1 − γL) has mean 1, so E W = 1. Choosing γ from the
    data needs more. Put E_t = (M − ℓ_t)/(M − L), which is non-negative with mean 1. Each factor equals 1 − λ + λE_t
    with λ = γ(M − L)/(1 − γL), and λ runs over (0, 1] as γ runs over (0, 1/M]. For independent such E_t, the supremum
    over λ of ∏(1 − λ + λE_t) exceeds e^A with probability at most e^(−A). That theorem is due to Ming, Shen and Wang
    (arXiv:2603.10329); we rely on it and do not reprove it. So all γ hold at once, and an inexact search is safe.

    By concavity, ln(1 − γℓ) ≥ (ℓ/M) ln(1 − γM), so G is largest when every loss is 0 or M, and there its infimum is
    `kl`. qbjax returns the lesser of its search and `kl`, so `betting` ≤ `kl` ≤ `fast` on every sample.
    """
    best = kl(losses, terms)
    budget = terms.log_term / terms.size
    xp = namespace(best)
    mean = losses.mean() / terms.loss_max
    variance = losses.mean(lambda loss: (loss / terms.loss_max - mean) ** 2)
    max_stake = -math.log1p(-ALMOST_ONE)
    stake = xp.minimum(xp.log1p(xp.sqrt(2 * budget / (variance + _TINY))), max_stake)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Evaluate the bound at `stake`, keep the least so far, and take one secant step to the next stake."""
        best, stake, last_stake, last_excess = state
        rate = -xp.expm1(-stake) / terms.loss_max
        mean_log = losses.mean_log_complement(rate[None])[0]
        odds = losses.mean(lambda loss: rate * loss / (1 - rate * loss))
        excess = xp.log(xp.maximum(mean_log + xp.log1p(odds), _TINY) / budget)
        log_step = xp.log(stake / last_stake)
        # The first step has no secant, so it takes the left side to grow as the square of the stake.
        slope = xp.where(
            log_step == 0, 2.0, xp.clip((excess - last_excess) / xp.where(log_step == 0, 1, log_step), 0.5, 16)
        )
        next_stake = xp.minimum(stake * xp.exp(xp.clip(-excess / slope, -3, 3)), max_stake)
        return xp.minimum(best, wealth_bound(rate, mean_log, budget)), next_stake, stake, excess

    start: tuple[Array, ...] = best, stake, stake, 0 * stake
    return repeat(_SEARCH_STEPS, improve, start)[0]


def gaussian(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the risk on a stationary Gaussian AR(1), whose n losses count as n/p independent ones.

        U = min over γ = 2⁻ʲ/M, j = 0…7, of (1 − exp(mean ln(1 − γ·loss) − p·A₈/n)) / γ

    The mean is over all the `losses`. In `terms`, p = 2/(1 − |θ|) is `decoupling`, n is `size`, M is `loss_max` and A₈
    is `log_term` + ln 8. It rests on an inequality of Chen, Dafnis and Paouris (arXiv:1306.2410).

    *Proof.* Whiten each pair as V_t = (y_{t−1}/σ_y, η_t/σ), a standard normal vector. The stacked V_t are jointly
    normal. Their spectral density has rank one, with trace 1 + (1 − θ²)/|1 − θe^(iω)|², which is at most p = 2/(1 −
    |θ|). So their covariance is at most p times the identity. For such vectors, E ∏ g(V_t) ≤ ∏ (E gᵖ)^(1/p) for any g ≥
    0 (Chen, Dafnis and Paouris, arXiv:1306.2410). Take g = (1 − γℓ)^(1/p), so that E gᵖ = 1 − γL. Then E W ≤ 1 with N =
    n/p. No point is dropped, and nothing is paid for coupling.
    """
    return _best_on_grid(losses, terms, terms.size / terms.decoupling)


def martingale(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the *path risk*, the mean of E[loss | past] along this record. It assumes nothing of the process.

        U = min over γ = 2⁻ʲ/M, j = 0…7, of (1 − exp(mean ln(1 − γ·loss) − H·A₈/n)) / γ

    The mean is over all the `losses`. In `terms`, n is `size`, M is `loss_max`, A₈ is `log_term` + ln 8 and H is
    `horizon`, usually 1. For forecasts H steps ahead, the past is what was known when the forecast was made.

    *Proof.* Let c_t = E[ℓ_t | past]. Given the past, (1 − γℓ_t)/(1 − γc_t) has mean 1, so the product of these ratios
    has mean 1 for any process at all. With probability 1 − e^(−A₈) it is at most e^(A₈), that is, mean ln(1 − γc_t) ≥
    mean ln(1 − γℓ_t) − A₈/n. The logarithm is concave, so the left side is at most ln(1 − γ · mean c_t). Solving for
    mean c_t gives G.

    For forecasts made H steps before, let c_t be the expected loss given the past at t − H. The times t, t + H, t + 2H,
    … then form such a product, with mean 1, and there are H of these. By Hölder's inequality the product of their H-th
    roots has mean at most 1, which is the same argument with N = n/H.
    """
    return _best_on_grid(losses, terms, terms.size / terms.horizon)


def drift(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the mean risk of m spaced points. This holds even if their risks differ.

        U = min over γ = 2⁻ʲ/M, j = 0…7, of (1 − exp(mean ln(1 − γ·loss) − (A + ln 8)/m)) / γ

    The mean is over the `losses` at those points. In `terms`, m is `size`, M is `loss_max` and A is `log_term`.

    *Proof.* Let the spaced points have risks L_t, with mean L. Their independent copies keep those risks, so V = ∏(1 −
    γℓ_t)/(1 − γL_t) has mean 1. The geometric mean of the 1 − γL_t is at most 1 − γL, so W ≤ V and E W ≤ 1 for each γ,
    and the grid pays for choosing one.

    The ln 8 is in fact not needed. Take the rates in rising order. Let Q_k be the law with the density V at the k-th,
    and S_k the event that V > e^A at one of the first k. Each loss is stochastically smaller under Q_k than under
    Q_(k−1), and lowering a loss never leaves S_(k−1). So e^A · P(S_k − S_(k−1)) ≤ Q_k(S_k) − Q_k(S_(k−1)) ≤ Q_k(S_k) −
    Q_(k−1)(S_(k−1)), and the sum over k is at most 1.

    The same inequality of means carries the proof of `kl` over, and `fast` is never below `kl`. `iid` and `slow` rest
    on Hoeffding's inequality, which never asked for equal means. So all four hold for the time-averaged risk of the
    points that they use.
    """
    return _best_on_grid(losses, terms, terms.size)


def grid_of_rates(losses: Losses, terms: Terms, size: Numeric) -> tuple[Array, Numeric]:
    """Return the eight rates γ = 2⁻ʲ/M for j = 0…7, and the budget (A + ln 8)/N, where N is `size`.

    The ln 8 pays for choosing among the eight after seeing the losses.
    """
    rates = namespace(terms.loss_max, losses.mean()).asarray(_GRID) / terms.loss_max
    return rates, (terms.log_term + math.log(len(_GRID))) / size


def _best_on_grid(losses: Losses, terms: Terms, size: Numeric) -> Array:
    """Return the least G over the grid of rates, when the losses count as `size` independent ones."""
    rates, budget = grid_of_rates(losses, terms, size)
    with np.errstate(divide="ignore"):  # a loss of M at γ = 1/M has the logarithm −∞, and G = M
        return wealth_bound(rates, losses.mean_log_complement(rates), budget).min()


def wealth_bound(rate: Array, mean_log: Array, budget: Numeric) -> Array:
    """Return G = (1 − exp(mean_log − budget)) / γ.

    γ is `rate`, `mean_log` is mean ln(1 − γ·loss), and `budget` is A/N.
    """
    return -namespace(mean_log).expm1(mean_log - budget) / rate


def _invert_kl(p: Array, budget: Numeric) -> Array:
    """Return the q ≥ p with kl(p ‖ q) = budget, where kl is the divergence between two Bernoulli laws.

    The divergence is convex in u = ln((1 − p)/(1 − q)), so Newton's steps from above stay above the root: stopping
    early could only widen the bound.
    """
    xp = namespace(p, budget)
    safe_p = xp.clip(p, _TINY, ALMOST_ONE)
    # Start from the lesser of two upper bounds on u. Bernstein's is used only where it is small.
    bernstein = (xp.sqrt(2 * safe_p * budget) + 2 * budget) / (1 - safe_p)
    u = (budget - safe_p * xp.log(safe_p)) / (1 - safe_p)
    u = xp.where(bernstein < 0.5, xp.minimum(u, -xp.log1p(-xp.minimum(bernstein, 0.5))), u)

    def newton(state: tuple[Array]) -> tuple[Array]:
        (u,) = state
        gap = -(1 - safe_p) * xp.expm1(-u)
        divergence = (1 - safe_p) * u - safe_p * xp.log1p(gap / safe_p)
        return (u - (divergence - budget) * (safe_p + gap) / gap,)

    (u,) = repeat(_NEWTON_STEPS, newton, (u,))
    return xp.where(p > ALMOST_ONE, 1.0, safe_p - (1 - safe_p) * xp.expm1(-u))


LISTED = {
    "kl": ListedBound(kl, "spaced", allows=(NOT_STATIONARY,), by_default=True),
    "betting": ListedBound(
        betting,
        "spaced",
        caveat=EQUALS_KL,
        by_default=True,
    ),
    "gaussian": ListedBound(
        gaussian,
        needs=("decoupling",),
        caveat=WORST_CASE,
        by_default=True,
    ),
    "martingale": ListedBound(
        martingale,
        target="path",
        allows=(NOT_STATIONARY, HORIZON),
        caveat="this bounds the path risk; from the mean alone it is the worst case",
    ),
    "drift": ListedBound(drift, "spaced", allows=(NOT_STATIONARY,), caveat=WORST_CASE),
}
