"""A bound on all the losses of a Markov chain, from its spectral gap."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from qbjax.arrays import Array, namespace, repeat_while
from qbjax.bounds.bound import ListedBound
from qbjax.bounds.sample import Losses
from qbjax.bounds.terms import Terms
from qbjax.bounds.tight import ALMOST_ONE, WORST_CASE, grid_of_rates, wealth_bound

if TYPE_CHECKING:
    from jaxtyping import Float

_MOST_STEPS = 32
_SETTLED = 1e-4
"""Newton's method stops after a step below this share of the bound's width. The error left is about its square."""
_NEARLY_FROZEN = 0.98
"""Above this ρ, rounding spoils the choice of the best γ, so every γ is tried in turn, for all `_MOST_STEPS`."""


def gap(losses: Losses, terms: Terms) -> Float[Array, ""]:
    """Bound the stationary risk from all n losses of a Markov chain whose maximal correlation at lag a is ρ < 1.

    U is the least u ≤ M at which, for some γ of the grid 2⁻ʲ/M with j = 0…7,

        mean ln(1 − γ·loss) − mean ln(1 − γ(ρ·loss + (1 − ρ)u)) = a·A₈/n.

    In `terms`, ρ is `correlation`, a is `spacing`, n is `size`, M is `loss_max` and A₈ is `log_term` + ln 8.

    The left side is convex in u, so a Newton step for any γ ends above that γ's root. Every iterate is therefore a
    valid bound.

    *Proof.* Put h = (1 − γℓ)/(1 − γL), which has mean 1, and g = h/(1 − ρ + ρh). Let P take the chain a steps on, and
    let Q(f) = (E f)² + ρ Var f. Splitting off the means gives ⟨f, Pf′⟩ ≤ √(Q(f) Q(f′)). Since E g/(1 − ρg) = 1/(1 − ρ),
    Cauchy-Schwarz gives (1 − ρ)(E √g f)² ≤ E (1 − ρg)f², which is Q(√g f) ≤ E f². So the operator √g P √g has norm at
    most 1, and the product of g over the times t, t + a, t + 2a, … has mean at most E g. That is at most 1, as g is
    concave in h. The comparison is León and Perron's.

    Hölder's inequality joins the a such products, so mean ln g ≤ a·A₈/n with probability 1 − e^(−A₈). And at u = L the
    left side of the equation above is mean ln g, and it rises with u. The lag maximises (1 − ρ(a))/a, and looks at no
    loss.
    """
    mean, rho, loss_max = losses.mean(), terms.correlation, terms.loss_max
    xp = namespace(mean, rho, loss_max)
    rates, budget = grid_of_rates(losses, terms, terms.size / terms.spacing)

    def is_moving(state: tuple[Array, ...]) -> Array:
        steps, u, previous_u = state
        return (steps < _MOST_STEPS) & ((rho > _NEARLY_FROZEN) | (previous_u - u > _SETTLED * (u - mean)))

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Pick a γ and take one Newton step. The state is (steps taken, least u so far, the u before that)."""
        steps, best, _ = state
        u = xp.minimum(best, ALMOST_ONE * loss_max)
        share = rates * (1 - rho) * u
        # This cheap form of the left side picks a γ. Its two means cancel as ρ nears 1, so there each γ is tried in
        # turn.
        left_sides = mean_logs - xp.log1p(-share) - losses.mean_log_complement(rates * rho / (1 - share))
        most_promising = xp.argmax(xp.where(xp.isfinite(left_sides), left_sides, -xp.inf))
        turn = steps % len(rates)
        rate = rates[xp.where((rho > _NEARLY_FROZEN) & xp.isfinite(mean_logs[turn]), turn, most_promising)]

        def side_and_slope(loss: Array) -> Array:
            """Return each point's term of the left side, in a form that does not cancel, and its derivative in u."""
            complement = 1 - rate * loss
            u_weight = rate * (1 - rho)
            return xp.stack(
                [-xp.log1p(-u_weight * (u - loss) / complement), u_weight / (complement - u_weight * (u - loss))]
            )

        left_side, slope = losses.mean(side_and_slope)
        return steps + 1, xp.fmin(best, u - (left_side - budget) / slope), best

    with np.errstate(divide="ignore", invalid="ignore"):  # a loss of M rules out γ = 1/M
        mean_logs = losses.mean_log_complement(rates)
        # By Jensen's inequality, `start` is above the root. No step raises u, so it must still be above after rounding:
        # hence the margin of 16 eps.
        independent = wealth_bound(rates, mean_logs, budget).min()
        independent = independent * (1 + 16 * xp.finfo(independent.dtype).eps)
        start = xp.minimum(mean + (independent - mean) / (1 - rho), loss_max)
        first_state: tuple[Array, ...] = xp.int32(0), start, start + loss_max
        return repeat_while(is_moving, newton, first_state)[1]


LISTED = {"gap": ListedBound(gap, needs=("correlation",), caveat=WORST_CASE)}
