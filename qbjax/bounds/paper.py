"""The bounds of Metakalard, Lauer, Colin and Gilson, *Uniform Error Bounds for Quantized Dynamical Models*.

Theorems and equations are numbered as in that paper, arXiv:2602.15586. Each bound takes a model's `Losses` and the
`Terms`, and returns the upper bound U on its risk. `qbjax.bounds` defines all the symbols.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from qbjax.arrays import Array, Numeric
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.needs import NOT_STATIONARY
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms

if TYPE_CHECKING:
    from jaxtyping import Float

_LN2 = math.log(2)


def iid(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the bound of the paper's Theorem 3, for independent pairs.

        U = L̂ + M √((K ln 2 + ln(1/δ)) / n)

    L̂ is the mean of all the `losses`. In `terms`, M is `loss_max`, K ln 2 + ln(1/δ) is `log_term` and n is `size`.
    """
    return losses.mean() + terms.loss_max * (terms.log_term / terms.size) ** 0.5


def slow(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the slow-rate bound of the paper's Theorem 4, for β-mixing pairs.

        U = L̂ + M √(2((K + 1) ln 2 + ln(1/δ′)) / μ),  with δ′ = δ − 2(μ − 1)β(a)

    L̂ is the mean of the `losses` on μ pairs of blocks of a points each. In `terms`, M is `loss_max`, K ln 2 is
    `complexity`, ln(1/δ′) is `confidence` and μ is `size`.
    """
    return losses.mean() + _slow_width(terms.log_term + _LN2, terms)


def slow_split(terms: Terms) -> tuple[Numeric, Numeric]:
    """Return the mixing-free part of `slow`'s width and the add-on for mixing, as in the paper's equation (22).

    They are M √(2(K + 1) ln 2 / μ) and M √(2 ln(1/δ′) / μ). Their sum exceeds the width.
    """
    return _slow_width(terms.complexity + _LN2, terms), _slow_width(terms.confidence, terms)


def fast(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the fast-rate bound of the paper's Theorem 5, as its Appendix C proves it, for β-mixing pairs.

        U = L̂ + √(2MA·L̂/m) + 4MA/m,  with A = K ln 2 + ln(1/δ″) and δ″ = δ − (m − 1)β(a)

    L̂ is the mean of the `losses` at m points that are a steps apart. In `terms`, M is `loss_max`, A is `log_term` and
    m is `size`.
    """
    empirical = losses.mean()
    return empirical + _fast_width(terms.log_term, empirical, terms)


def fast_split(losses: Losses, terms: Terms) -> tuple[Numeric, Numeric]:
    """Return the mixing-free part of `fast`'s width and the add-on for mixing, as in the paper's equation (23).

    They are that width with K ln 2 in place of A, and with ln(1/δ″) in place of A.
    """
    empirical = losses.mean()
    return _fast_width(terms.complexity, empirical, terms), _fast_width(terms.confidence, empirical, terms)


def fast_as_printed(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the paper's Theorem 5 as it is printed. This bound is false, and is here for comparison only.

        U = L̂ + √((2MK ln 2 + ln(1/δ″)) L̂/m) + (4MK ln 2 + ln(1/δ″))/m

    A pair of brackets is missing, so M multiplies K ln 2 but not ln(1/δ″). The symbols are those of `fast`.
    """
    empirical = losses.mean()
    scaled = terms.loss_max * terms.complexity
    root = ((2 * scaled + terms.confidence) * empirical / terms.size) ** 0.5
    return empirical + root + (4 * scaled + terms.confidence) / terms.size


def rademacher(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Return the bound of Massucci, Lauer and Gilson (2022), which is the paper's equation (9).

        U = L̂ + 16rΛ √(C Σ‖x‖²) / μ + 12r² √(ln(4/δ‴) / 2μ),  with δ‴ = δ − 4(μ − 1)β(a)

    It holds for C linear modes whose weights lie in a ball of radius Λ, under the squared loss clipped at r. L̂ is the
    mean of the `losses` on μ pairs of blocks. In `terms`, `loss_max` is 4r², `norm_bound` is Λ, `modes` is C, `size` is
    μ, `regressor_energy` is Σ‖x‖²/μ and `confidence` is ln(1/δ‴).
    """
    complexity, mixing = rademacher_split(terms)
    return losses.mean() + complexity + mixing


def rademacher_split(terms: Terms) -> tuple[Numeric, Numeric]:
    """Return the two terms of `rademacher`'s width: the mixing-free complexity, and the part for mixing.

    They are 16rΛ √(C Σ‖x‖²) / μ and 12r² √(ln(4/δ‴) / 2μ), with M = 4r², as in the paper's equation (9).
    """
    clip = terms.loss_max**0.5 / 2
    complexity = 16 * clip * terms.norm_bound * (terms.modes * terms.regressor_energy / terms.size) ** 0.5
    return complexity, 12 * clip**2 * ((terms.confidence + 2 * _LN2) / (2 * terms.size)) ** 0.5


def _slow_width(log_term: Numeric, terms: Terms) -> Numeric:
    """Return M √(2A/μ), where A is `log_term`."""
    return terms.loss_max * (2 * log_term / terms.size) ** 0.5


def _fast_width(log_term: Numeric, empirical: Array, terms: Terms) -> Array:
    """Return √(2MA·L̂/m) + 4MA/m, where A is `log_term` and L̂ is `empirical`."""
    scale = terms.loss_max * (log_term / terms.size)
    return (2 * scale) ** 0.5 * empirical**0.5 + 4 * scale


LISTED = {
    "iid": ListedBound(
        iid,
        needs=("independence",),
        allows=(NOT_STATIONARY,),
        source="Theorem 3",
        caveat="this bound holds for independent data only",
        by_default=True,
    ),
    "slow": ListedBound(
        slow,
        "blocks",
        auto_cost=lambda terms: terms.log_term + _LN2,
        allows=(NOT_STATIONARY,),
        source="Theorem 4",
        split=lambda _, terms: slow_split(terms),
        by_default=True,
    ),
    "fast": ListedBound(
        fast, "spaced", allows=(NOT_STATIONARY,), source="Theorem 5", split=fast_split, by_default=True
    ),
    "fast-as-printed": ListedBound(
        fast_as_printed,
        "spaced",
        source="Theorem 5 as printed, which is false",
        caveat="this bound is false, and is here for comparison only",
    ),
    "rademacher": ListedBound(
        rademacher,
        "blocks",
        couplings=4,
        auto_cost=lambda terms: terms.confidence + math.log(4),
        needs=("linear_squared", "norm_bound"),
        source="equation (9)",
        split=lambda _, terms: rademacher_split(terms),
        by_default=True,
        uses_bits=False,
    ),
}
