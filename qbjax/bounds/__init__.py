"""Generalization bounds as pure functions of losses and numbers, in NumPy or under jit and vmap.

Each bound is a function `(losses, terms) -> U`. It says that, with probability 1 − δ, the model's risk is at most U.
`losses` is the model's `Losses` at the points that the bound uses, and `terms` is a `Terms`, which `Bound.terms`
builds. The formulas use these symbols:

    L    the risk, which is the model's expected loss
    L̂    `losses.mean()`, the empirical risk
    M    `terms.loss_max`, the largest possible loss
    K    the model's bits in all; `terms.complexity` is K ln 2
    a    `terms.spacing`, the steps between the points that are used, or in a block
    m, μ `terms.size`: the m = ⌊n/a⌋ spaced points, or the μ = ⌊n/2a⌋ pairs of blocks, among the n pairs
    δ′   δ less the cost of mixing, also written δ″ or δ‴; `terms.confidence` is ln(1/δ′)
    A    `terms.log_term`, which is K ln 2 + ln(1/δ′)

Each bound that is not the paper's has its proof in its docstring. There ℓ_t is the loss at time t, the *grid* is γ =
2⁻ʲ/M for j = 0…7, A₈ = K ln 2 + ln(8/δ), and

    G(γ; ℓ, N, A) = (1 − exp(mean ln(1 − γℓ) − A/N)) / γ.

Each proof fixes one model and shows that it fails with probability at most e^(−A), or e^(−A₈) for each γ of the grid. A
union over the models, and the grid, then gives δ″ or δ. For the spaced bounds, the paper's Lemma 7 replaces the spaced
points by independent copies at a cost of (m−1)β(a), which brings δ″ up to δ.

One step recurs. Let W = ∏ (1 − γℓ_t)^(N/n) / (1 − γL)^N, a product over the n losses used. Taking logarithms shows that
L > G(γ; ℓ, N, A) exactly when W > e^A. So it is enough that P(W > e^A) ≤ e^(−A), which Markov's inequality gives
whenever E W ≤ 1.

>>> terms = BOUNDS["fast"].terms(n=199_999, bits=32, loss_max=36, delta=0.05, spacing=21, beta=3.0356e-7)
>>> round(fast(WorstCaseLosses(0.965, 36), terms), 6)
1.775695
"""

from qbjax.bounds.bound import Bound
from qbjax.bounds.catalog import BOUNDS
from qbjax.bounds.claim import Claim
from qbjax.bounds.held_out import holdout, refit
from qbjax.bounds.paper import fast, fast_as_printed, fast_split, iid, rademacher, rademacher_split, slow, slow_split
from qbjax.bounds.sample import ArrayLosses, Losses, WorstCaseLosses
from qbjax.bounds.spectral import gap
from qbjax.bounds.terms import Terms
from qbjax.bounds.tight import betting, drift, gaussian, kl, martingale
from qbjax.bounds.unbounded import kurtosis

__all__ = [
    "BOUNDS",
    "ArrayLosses",
    "Bound",
    "Claim",
    "Losses",
    "Terms",
    "WorstCaseLosses",
    "betting",
    "drift",
    "fast",
    "fast_as_printed",
    "fast_split",
    "gap",
    "gaussian",
    "holdout",
    "iid",
    "kl",
    "kurtosis",
    "martingale",
    "rademacher",
    "rademacher_split",
    "refit",
    "slow",
    "slow_split",
]
