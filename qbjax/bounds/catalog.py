"""The built-in bounds by name. Each is listed beside its function, so a new one touches that file alone."""

from qbjax.bounds import paper, tight
from qbjax.bounds.bound import ListedBound

BOUNDS: dict[str, ListedBound] = paper.LISTED | tight.LISTED

WITHOUT_MIXING = "martingale"
"""The default where nothing is known of β."""

WITH_MIXING = "betting"
"""The default where one bound must be picked and β is known."""


def on_losses_alone(*, needs_mixing: bool) -> tuple[str, ...]:
    """The sound bounds that ask nothing of the system or the model."""
    usable = {name: bound for name, bound in BOUNDS.items() if bound.is_sound and not bound.needs}
    return tuple(name for name, bound in usable.items() if bound.needs_mixing == needs_mixing)
