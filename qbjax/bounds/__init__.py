"""Generalization bounds as pure functions of losses and numbers, in NumPy or under jit and vmap.

Each bound is a function `(losses, terms) -> U`. It says that, with probability 1 − δ, the model's risk is at most U.
`losses` is the model's `Losses` at the points that the bound uses, and `terms` is a `Terms`, which `Bound.terms`
builds. docs/bounds.md has the proofs. The formulas use these symbols:

    L    the risk, which is the model's expected loss
    L̂    `losses.mean()`, the empirical risk
    M    `terms.loss_max`, the largest possible loss
    K    the model's bits in all; `terms.complexity` is K ln 2
    a    `terms.spacing`, the steps between the points that are used, or in a block
    m, μ `terms.size`: the m = ⌊n/a⌋ spaced points, or the μ = ⌊n/2a⌋ pairs of blocks, among the n pairs
    δ′   δ less the cost of mixing, also written δ″ or δ‴; `terms.confidence` is ln(1/δ′)
    A    `terms.log_term`, which is K ln 2 + ln(1/δ′)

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
