"""The findings of an audit. They have their own module so that results can be read without loading JAX."""

import math
from typing import NamedTuple

STATIONARITY = "stationarity"
"""A quantity in stores of format 2, whose `engine` and `plain` are one model's mean loss over two spans of time."""
TAIL = "tail"
"""A quantity whose `engine` is the tail index of a loss with no maximum, and `plain` the least acceptable index."""
LIGHTEST_HEAVY_TAIL = 1.5
"""The least acceptable tail index.

Above it, what a sample misses of a mean is within twice the standard error that the sample shows.
"""

WITNESS_FIELDS = ("witness_loss", "witness_risk", "witness_error")
"""The names of a bound's columns that hold the second estimate of a true risk: see engine/witness.py."""


class Finding(NamedTuple):
    """One number of one trial, as the engine gave it and as the plain trial does, with the difference allowed."""

    trial: int
    bound: str | None
    """The bound's name, or None for a number that all the bounds rest on."""
    quantity: str
    """One of `QUANTITIES`, `STATIONARITY` or `TAIL`; or, with no tolerance, why the trial could not be audited."""
    engine: float | None = None
    plain: float | None = None
    tolerance: float | None = None

    def storable(self) -> "Finding":
        """Return a copy for JSON, with None for a number that is not finite. Such a tolerance becomes 0."""
        if self.tolerance is None:
            return self
        engine, plain, tolerance = (
            float(value) if value is not None and math.isfinite(value) else None for value in self[3:]
        )
        return self._replace(engine=engine, plain=plain, tolerance=tolerance or 0.0)

    @property
    def is_of_audit(self) -> bool:
        """Whether it comes from the audit in float64, and not from a test of stationarity or of a tail."""
        return self.quantity not in (STATIONARITY, TAIL)

    @property
    def disagrees(self) -> bool:
        """Whether a number is missing or the two differ beyond the tolerance. It is false if nothing was compared."""
        if self.tolerance is None:
            return False
        return self.engine is None or self.plain is None or not abs(self.engine - self.plain) <= self.tolerance


QUANTITIES = {
    "step": "the squared error, one step on from the same states,",
    "record": "the mean loss over whole records",
    "fit": "the fit's mean squared error",
    "empirical": "the empirical risk",
    "upper": "the bound",
    "risk": "the true risk",
    "metric": "a metric",
    "draws": "the mean, over many keys, of a number",
    "margin": "the true risk less the bound",
    "digits": "the true risk less the bound",
}
"""The quantities that the audit compares, each with the words that describe it in a note."""
