"""What an audit leaves behind. Results read it without loading JAX."""

import math
from typing import NamedTuple

STATIONARITY = "stationarity"
"""Found in stores of format 2. Its `engine` and `plain` are one model's mean loss over two spans of time."""
TAIL = "tail"
"""Its `engine` is the tail index of a loss with no maximum, and its `plain` the least that would do."""
LIGHTEST_HEAVY_TAIL = 1.5
"""Above this index, what a sample misses of a mean is within twice the standard error that it shows."""

WITNESS_FIELDS = ("witness_loss", "witness_risk", "witness_error")
"""The columns of a bound that hold the second estimate of a true risk."""


class Finding(NamedTuple):
    """One number of one trial, as the engine gave it and as the plain trial does."""

    trial: int
    bound: str | None
    """None for a number that all the bounds rest on."""
    quantity: str
    """One of `QUANTITIES`, `STATIONARITY` or `TAIL`; or, with no tolerance, why the trial could not be audited."""
    engine: float | None = None
    plain: float | None = None
    tolerance: float | None = None

    def storable(self) -> "Finding":
        """With None for a number that is not finite, as JSON has it. Such a tolerance excuses nothing."""
        if self.tolerance is None:
            return self
        engine, plain, tolerance = (float(v) if v is not None and math.isfinite(v) else None for v in self[3:])
        return self._replace(engine=engine, plain=plain, tolerance=tolerance or 0.0)

    @property
    def is_of_audit(self) -> bool:
        return self.quantity not in (STATIONARITY, TAIL)

    @property
    def disagrees(self) -> bool:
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
    "margin": "the true risk less the bound",
    "digits": "the true risk less the bound",
}
