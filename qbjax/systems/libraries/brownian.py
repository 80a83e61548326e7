"""A Brownian motion for diffrax whose draws were made beforehand. Importing this module imports diffrax."""

from collections.abc import Sequence
from typing import Any

import diffrax

from qbjax.arrays import Array, PyTree

VARIANCES = (1, 1 / 12, 1 / 720)
"""The variances, over a unit of time, of the increment W and of the Lévy areas H and K, which are independent normals.

They are those of `diffrax.UnsafeBrownianPath`.
"""
_INCREMENTS = diffrax.BrownianIncrement, diffrax.SpaceTimeLevyArea, diffrax.SpaceTimeTimeLevyArea


def parts_needed(solver: Any) -> int:
    """Return how many of W, H and K, in that order, the solver needs."""
    needed = getattr(solver, "minimal_levy_area", diffrax.AbstractBrownianIncrement)
    return next(count for count, increment in enumerate(_INCREMENTS, 1) if issubclass(increment, needed))


class DrawnStep(diffrax.AbstractBrownianPath):  # type: ignore[misc]
    """A Brownian motion over one step of a solver, from 0 to `t1`. It knows nothing of a part of that step."""

    parts: Sequence[PyTree]
    """The increment W, and then the Lévy areas that were drawn."""
    t1: Array

    @property
    def t0(self) -> float:
        return 0.0

    @property
    def levy_area(self) -> Any:
        return _INCREMENTS[len(self.parts) - 1]

    def evaluate(self, t0: Array, t1: Array | None = None, left: bool = True, use_levy: bool = False) -> PyTree:
        return self.levy_area(self.t1, *self.parts) if use_levy else self.parts[0]
