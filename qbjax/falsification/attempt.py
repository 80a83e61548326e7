"""One attempt on a bound: a process of losses, a `Setting`, and how often the bound fails there."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.setting import Setting
from qbjax.study.trial.verdict import clopper_pearson

INTERVAL_TAIL = 0.025
"""The error probability of each end of a 95% interval."""
_STAKE = 0.75
"""The share of its wealth that `_unbiased_lower_limit` bets on each estimate, so that a 0 does not ruin it."""


class Chance(NamedTuple):
    """The probability that the bound fails for one model, either computed or estimated from random draws."""

    value: float
    draws: int = 0
    """How many draws the estimate rests on, or 0 if the value was computed."""
    scope: float = 1.0
    """The most probability that the draws can show. It is below 1 if they were tilted, or taken from some samples."""
    is_exact: bool = False
    estimates: tuple[float, ...] = ()
    """Independent unbiased estimates, in place of draws. They give no upper limit, and `value` is a lower one."""

    @classmethod
    def of_unbiased(cls, estimates: np.ndarray) -> "Chance":
        return cls(_unbiased_lower_limit(estimates, INTERVAL_TAIL), estimates=tuple(estimates.tolist()))

    @property
    def is_lower_limit(self) -> bool:
        """Whether the value leaves out samples that were never drawn, and might violate too."""
        return bool(self.estimates) or (self.scope < 1 and not self.is_exact)

    def limits(self, tail: float) -> tuple[float, float]:
        """Return lower and upper confidence limits, each of which is wrong with probability at most `tail`.

        Samples outside `scope` count as covered for the lower limit, and as violations for the upper.
        """
        if self.estimates:
            return _unbiased_lower_limit(np.array(self.estimates), tail), 1.0
        if not self.draws:
            return self.value, self.value
        low, high = clopper_pearson(round(self.value / self.scope * self.draws), self.draws, tail)
        return self.scope * low, 1 - self.scope * (1 - high)


def _unbiased_lower_limit(estimates: np.ndarray, tail: float) -> float:
    """Return a lower limit on the mean of independent estimates that are never negative, however skewed they are.

    Were the mean p, a wealth multiplied by 1 − stake + stake · estimate / p at each would have the expectation 1. By
    Markov's inequality it reaches 1 / `tail` with probability at most `tail`. The limit is the p at which it just does.
    """
    largest = float(estimates.max())
    if not largest:
        return 0.0

    def log_surplus(log_share: float) -> float:
        return float(np.log(1 - _STAKE + _STAKE * estimates / largest / math.exp(log_share)).sum() + math.log(tail))

    return largest * math.exp(brentq(log_surplus, -500, 0)) if log_surplus(-500) > 0 else 0.0


class Process(ABC):
    """A random process that gives the losses of one model, as shares of M.

    Each model of a class has an independent copy of it.
    """

    @abstractmethod
    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        """Return the probability that the bound fails for one model, computed exactly or estimated on fresh draws.

        `draws_factor` multiplies the number of draws.
        """

    @abstractmethod
    def describe(self, loss_max: float) -> str:
        """Describe the process in a clause that can follow "when", with the losses scaled to M = `loss_max`."""

    @abstractmethod
    def system_table(self, loss_max: float) -> dict[str, Any]:
        """Return a study's `system` table: the class in `loss_processes.py`, as `kind`, and its arguments."""

    def rounded(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> "Process":
        """Return this process with fewer digits in its parameters, if it then breaks the bound about as often."""
        return self


@dataclass(frozen=True)
class Attempt:
    """A process and a setting, with the probability that the bound fails there for one model."""

    process: Process
    setting: Setting
    chance: Chance

    @property
    def rate(self) -> float:
        """The violation rate: the probability that the bound fails for any of the 2ᴷ models."""
        return any_model(self.chance.value, self.setting.bits)

    @property
    def ratio(self) -> float:
        """The violation rate over δ. A true bound keeps it at or below 1."""
        return self.rate / self.setting.delta

    def limits(self, tail: float) -> tuple[float, float]:
        """Return lower and upper confidence limits on `rate`, each wrong with probability at most `tail`."""
        low, high = self.chance.limits(tail)
        return any_model(low, self.setting.bits), any_model(high, self.setting.bits)


Probe = Callable[[float], Attempt]
"""A function that takes the share of its width that a bound keeps, and returns the worst attempt on that bound.

It holds the bound's values on one case, so it makes no further call of the bound. A share of 1 is the bound as it is.
"""


def any_model(chance: float, bits: float) -> float:
    """Return 1 − (1 − chance)^(2ᴷ) with K = `bits`: the probability that any of 2ᴷ independent models violates."""
    # Without log1p and expm1, a chance below 10⁻¹⁶ would round away, though 2⁶⁴ models make it matter.
    return 1.0 if chance >= 1 else -math.expm1(2.0**bits * math.log1p(-chance))
