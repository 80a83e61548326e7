"""The values that `Bound.needs` and `Bound.allows` may hold, and the messages for a bound that does not apply."""

from typing import NamedTuple

NEEDS: dict[str, str | None] = {
    # This is never an error: a user who asks for the bound is taken to assume it, and the summary's row says so.
    "independence": None,
    "decoupling": 'holds for the Gaussian AR(1) alone; use the system kind "ar1", or drop it',
    "linear_squared": "needs a linear or switched model and the squared loss, with a scalar y",
    "norm_bound": "needs Λ; add norm_bound to [model]",
    "correlation": "needs the maximal correlation of the system's state. Finite chains, Gaussian linear systems and "
    "contracting ones have it; give a simulator of your own a constant `lipschitz` or a method maximal_correlation(k)",
    "mixing_time": "needs the mixing time of a Markov chain, from its worst start. Finite chains and independent pairs "
    "have one, and a Gaussian autoregression has none; give a simulator of your own a whole number `mixing_time`",
    "kappa": "needs a κ with E loss² ≤ κ · risk² for every model. It is known for the unclipped loss of a linear "
    "model on a linear system with a finite fourth moment; for anything else, give the study the key kappa",
}
"""What a bound may need besides the losses and β, each with the error message for a study that lacks it."""

LOSS_PROCESS_NEEDS = ("independence", "correlation", "mixing_time", "kappa")
"""The needs that a process of losses can meet, with no system or model behind it."""

NEEDS_OF_PAIRS = ("decoupling", "linear_squared")
"""The needs that are about the loss of single pairs, which the mean loss of an episode cannot meet."""

NOT_STATIONARY, HORIZON, UNBOUNDED = "non-stationary", "horizon", "unbounded"
"""The values that `Bound.allows` may hold, which are the keys of `DEPARTURES`."""


class Departure(NamedTuple):
    """A way in which a study departs from the paper's setting, as two phrases for messages."""

    setting: str
    """Names the departure, such as "a horizon"."""
    excuse: str
    """Says why a bound that does not allow the departure cannot be used. It follows the bound's name."""


DEPARTURES = {
    NOT_STATIONARY: Departure("a system that is not stationary", "is proved for a stationary system alone"),
    HORIZON: Departure("a horizon", "is proved for forecasts of one step alone"),
    UNBOUNDED: Departure("an unbounded loss", "needs the loss to have a maximum M"),
}
