"""The numbers that enter a bound."""

from typing import NamedTuple

from qbjax.arrays import Numeric, namespace


class Terms(NamedTuple):
    """The numbers, other than the losses, that enter a bound. `Bound.terms` builds them.

    They are computed on the host in float64 and traced in a study's compiled program, so changing one causes no new
    compilation. So each field is a scalar: a plain number on the host, and an array of shape () in a program.
    """

    n: Numeric
    """The number of pairs, episodes or forecasts; for a held-out bound, those after its training part."""
    spacing: Numeric
    """The spacing a. It is 1 for a bound on all points, unless that bound needs the `correlation` at a lag."""
    size: Numeric
    """The effective sample size: n points, μ = ⌊n/2a⌋ pairs of blocks, or m = ⌊n/a⌋ spaced points."""
    loss_max: Numeric
    """M, the largest possible loss, which is infinite for an unbounded loss."""
    complexity: Numeric
    """K ln 2, for a class of 2ᴷ models."""
    confidence: Numeric
    """ln(1/δ), for the δ that is left after paying for mixing."""
    decoupling: Numeric = 1.0
    """p of the `gaussian` bound, for which n dependent losses count as n/p independent ones."""
    norm_bound: Numeric = 0.0
    """Λ of the `rademacher` bound: the radius of a ball that holds the model's weights."""
    modes: Numeric = 1.0
    """C of the `rademacher` bound: the model's number of modes."""
    regressor_energy: Numeric = 0.0
    """The mean of ‖x‖² over the first points of the μ odd blocks, for the `rademacher` bound."""
    correlation: Numeric = 0.0
    """ρ of the `gap` bound: the maximal correlation, at lag `spacing`, of a Markov chain that gives the pairs."""
    kappa: Numeric = 0.0
    """κ of the `kurtosis` bound: E loss² ≤ κ · risk² for every model."""
    horizon: Numeric = 1.0
    """H: each loss is that of a forecast made H steps before."""
    training: Numeric = 0
    """n₀, the number of training pairs that come before the n of a held-out bound."""
    epsilon: Numeric = 0.0
    """ε, the half-width of the box of parameters that the `refit` bound covers."""
    mixing_time: Numeric = 0.0
    """The steps after which a Markov chain that gives the pairs is within ¼ of its stationary law in total variation,
    from any start. It is at least 1, and is known only to a bound that needs it."""

    @property
    def delta(self) -> Numeric:
        """The δ that is left after paying for mixing."""
        return namespace(self.confidence).exp(-self.confidence)

    @property
    def log_term(self) -> Numeric:
        """A = K ln 2 + ln(1/δ)."""
        return self.complexity + self.confidence
