"""The burn-in of a built-in system that cannot start in its stationary law."""

import math

from qbjax.errors import InputError
from qbjax.interfaces import MOST_BURN_IN
from qbjax.systems.start import OR_FROM_REST


def burn_in_of(steps: float, culprit: str) -> int:
    """Round `steps` up to a power of two, at least 128, so that nearby systems share their compiled program.

    Raises `InputError` if the burn-in would be too long. `culprit`, such as "theta is", begins that message.
    """
    if 2 * steps > MOST_BURN_IN:
        raise InputError(f"{culprit} so near instability that the burn-in would be {steps:,.0f} steps; {OR_FROM_REST}")
    return max(128, 1 << math.ceil(math.log2(steps)))
