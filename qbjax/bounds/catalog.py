"""The built-in bounds by name. Each is listed beside its function, so a new one touches that file alone."""

from collections.abc import Set

from qbjax.bounds import held_out, paper, spectral, tight, unbounded
from qbjax.bounds.bound import ListedBound

BOUNDS: dict[str, ListedBound] = paper.LISTED | tight.LISTED | held_out.LISTED | spectral.LISTED | unbounded.LISTED
"""Each built-in `Bound`, by the name that study files and commands use."""

WITHOUT_MIXING = "martingale"
"""The default bound where nothing is known of the mixing coefficient β."""

WITH_MIXING = "betting"
"""The default bound where a single one must be picked and β is known."""

AFTER_TRAINING = "holdout"
"""The bound for a model that was fixed before the points that test it."""


def on_losses_alone(*, needs_mixing: bool) -> tuple[str, ...]:
    """Return the names of the default bounds that have no `needs`: either those that use β, or those that do not."""
    defaults = {name: bound for name, bound in BOUNDS.items() if bound.by_default or name == WITHOUT_MIXING}
    return tuple(name for name, bound in defaults.items() if not bound.needs and bound.needs_mixing == needs_mixing)


def allowing(departures: Set[str]) -> list[str]:
    """Return the names of the bounds that hold despite all these departures from the paper's setting."""
    return [name for name, bound in BOUNDS.items() if departures <= set(bound.allows)]
