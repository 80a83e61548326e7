"""Losses outside the paper's setting: a coin whose bias changes, and a coin that settles several losses at once.

They test bounds that claim to hold without stationarity, or for forecasts of several steps.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.count_laws import CountLaw
from qbjax.falsification.setting import Setting
from qbjax.falsification.simulation import CountableProcess, Drawn

_MOST_CONVOLVED = 4000


@dataclass(frozen=True)
class DriftingProcess(CountableProcess):
    """Independent losses, which are high with probability heads[0] before the time `change`, and heads[1] after.

    Its `risk` is the average over `times`.
    """

    values: tuple[float, float]
    heads: tuple[float, float]
    change: int
    times: range
    """The times of the points that the bound uses."""

    @property
    def risk(self) -> float:
        return float(self.mean_loss(np.dot(self._tosses, self.heads) / len(self.times)))

    def count_law(self, under_test: BoundUnderTest, setting: Setting, cells: int) -> CountLaw | None:
        if setting.points > _MOST_CONVOLVED:
            return None
        before, after = map(_binomial, self._tosses, self.heads)
        return _likely(np.convolve(before, after), setting)

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        heads = np.where(np.arange(setting.n) < self.change, *self.heads)
        return Drawn(self.arrays_of(rng.random((count, setting.n)) < heads, setting), self.mean_loss(heads.mean()))

    def describe(self, loss_max: float) -> str:
        low, high = (value * loss_max for value in self.values)
        return (
            f"the losses are independent, each {high:g} with probability {self.heads[0]:g} for {self.change:,} steps "
            f"and {self.heads[1]:g} from then on, and else {low:g}"
        )

    def system_table(self, loss_max: float) -> dict[str, Any]:
        values = [value * loss_max for value in self.values]
        return {"kind": "Drifting", "values": values, "heads": list(self.heads), "change": self.change}

    @property
    def _tosses(self) -> tuple[int, int]:
        """How many of `times` come before the change, and how many from then on."""
        early = len(range(self.times.start, self.change, self.times.step))
        return early, len(self.times) - early


@dataclass(frozen=True)
class HeldProcess(CountableProcess):
    """Losses in runs of `steps` equal values, each run being high with probability `heads`.

    To a forecast made `steps` steps earlier, each loss is a fresh toss of the coin.
    """

    values: tuple[float, float]
    heads: float
    steps: int

    @property
    def risk(self) -> float:
        return float(self.mean_loss(self.heads))

    def count_law(self, under_test: BoundUnderTest, setting: Setting, cells: int) -> CountLaw:
        masses = np.zeros(setting.points + 1)
        masses[:: self.steps] = _binomial(setting.points // self.steps, self.heads)
        return _likely(masses, setting)

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        is_high = np.repeat(rng.random((count, setting.n // self.steps)) < self.heads, self.steps, 1)
        return Drawn(self.arrays_of(is_high, setting), self.risk)

    def describe(self, loss_max: float) -> str:
        low, high = (value * loss_max for value in self.values)
        return (
            f"the horizon is {self.steps}, and one coin settles each {self.steps} losses in a row: "
            f"{high:g} with probability {self.heads:g}, and else {low:g}"
        )

    def system_table(self, loss_max: float) -> dict[str, Any]:
        values = [value * loss_max for value in self.values]
        return {"kind": "Held", "values": values, "heads": self.heads, "steps": self.steps}


def _binomial(tosses: int, heads: float) -> np.ndarray:
    return binom.pmf(np.arange(tosses + 1), tosses, heads)


def _likely(masses: np.ndarray, setting: Setting) -> CountLaw:
    """Return the law that has these masses from the count 0 on, less those that are negligible beside δ/2ᴷ."""
    return CountLaw.of(np.where(masses > 1e-11 * np.exp(-setting.rarity), masses, 0))
