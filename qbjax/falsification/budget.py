"""The limits on a search: how many cases it tries, and for how long."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """The effort and the time that one call of `falsify` may spend.

    Attributes:
        effort: scales the number of cases.
        seconds: the whole time limit.
        deadline: when that limit runs out, on the clock of `time.monotonic`.
    """

    effort: float
    seconds: float
    deadline: float
    announce: Callable[[str], None]
    """Tells a waiting user what is being tried."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 1e-3)

    def note_on_stopping(self, what: str) -> str:
        return f"The time limit of {self.seconds:,g} s cut short the search of {what}; --max-time raises it."
