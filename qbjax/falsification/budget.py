"""The limits on a search: how much work it does, and the time after which it is cut short."""

from collections.abc import Callable
from dataclasses import dataclass

from qbjax.study.run.schedule import Clock


@dataclass(frozen=True)
class Budget:
    """The effort and the time that one call of `falsify` may spend.

    Attributes:
        effort: scales the number of cases.
        clock: runs to the time limit, which a search is not expected to reach.
    """

    effort: float
    clock: Clock
    announce: Callable[[str], None]
    """Tells a waiting user what is being tried."""

    @property
    def seconds(self) -> float:
        assert self.clock.limit is not None
        return self.clock.limit

    @property
    def seconds_left(self) -> float:
        """The time to the limit, which is negative once that has passed."""
        return self.seconds - self.clock.elapsed()

    def allowing(self, seconds: float) -> float:
        """Return a `max_time` for one run of a study, which is counted on the same kind of clock as this limit."""
        return type(self.seconds)(max(seconds, 1e-3))

    def note_on_stopping(self, what: str) -> str:
        return f"The time limit of {self.seconds:,g} s cut short the search of {what}; --max-time raises it."
