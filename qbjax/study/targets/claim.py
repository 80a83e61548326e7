"""The target of a claim. There is no true value to compute, since a claim gives its own."""

import math

from qbjax.study.adapters.setup import Setup
from qbjax.study.targets import Target


class ClaimedValue(Target):
    note = "`{bound}` is a claim: its `risk` is the value that it gives, and its `upper` the limit."

    def maximum(self, setup: Setup) -> float:
        return math.inf


TARGET = ClaimedValue()
