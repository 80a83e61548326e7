"""Losses that react to their past: they stop for good at the moment when that makes the bound fail."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qbjax.falsification.attempt import Attempt, Chance, Probe
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.setting import Setting
from qbjax.falsification.simulation import Drawn, TwoValuedProcess


@dataclass(frozen=True)
class StoppingProcess(TwoValuedProcess):
    """Losses that are values[1] with probability `heads` until a stopping rule fires, and values[0] otherwise.

    The path risk is the mean loss at a share of heads · tosses / n, where `tosses` counts the steps before the stop.
    """

    values: tuple[float, float]
    heads: float
    stops: tuple[int, ...]
    """The stopping rule: with k heads so far, stop once there have been stops[k] tosses or more.

    For a k beyond the last entry, the tosses go on.
    """

    @property
    def risk(self) -> float:
        return self.values[0]

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        n = setting.n
        is_high = rng.random((count, n)) < self.heads
        times = np.arange(1, n + 1)
        stops_now = times >= np.array([*self.stops, n])[np.minimum(is_high.cumsum(1), len(self.stops))]
        tosses = np.where(stops_now, times, n).min(1)
        return Drawn(
            self.arrays_of(is_high & (times <= tosses[:, None]), setting), self.mean_loss(self.heads * tosses / n)
        )

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        if under_test.reads_array:
            return super().chance(under_test, setting, rng, draws_factor)
        return Chance(self.chance_of_stopping(setting.n), is_exact=True)

    def chance_of_stopping(self, n: int) -> float:
        """Return the exact probability that the rule fires within n tosses, by a recursion on the count of heads."""
        if not self.stops:
            return 0.0
        stops = np.array(self.stops)
        still_tossing = np.eye(1, len(stops)).ravel()  # the probability of each count of heads, with no stop yet
        stopped = 0.0
        for tosses in range(1, n + 1):
            still_tossing = np.convolve(still_tossing, [1 - self.heads, self.heads])[:-1]
            stopped += still_tossing.sum(where=stops <= tosses)
            still_tossing[stops <= tosses] = 0
        return min(1.0, float(stopped))

    def describe(self, loss_max: float) -> str:
        rest, high = (f"{value * loss_max:g}" for value in self.values)
        rules = [f"at step {stop} if {count} have been {high}" for count, stop in enumerate(self.stops[:2])]
        listed = ", ".join(rules or ["never"])
        if len(self.stops) > 2:
            listed += ", and so on, as the study's `stops` lists"
        return (
            f"each loss is {high} with probability {self.heads:g}, and else {rest}, until they turn to {rest} for "
            f"good: {listed}"
        )

    def system_table(self, loss_max: float) -> dict[str, Any]:
        values = [value * loss_max for value in self.values]
        return {"kind": "Stopping", "values": values, "heads": self.heads, "stops": list(self.stops)}


def probe_stopping(
    under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, high: float, heads: float
) -> Probe:
    """Return a probe that builds the worst stopping rule for this bound, on losses of 0 and `high`.

    For each count of heads, the rule stops at the first toss that takes the path risk past the bound. So the
    probability of stopping is that of a violation. For a lower bound heads is a loss of 0, and they stop at `high`.
    """
    n = setting.n
    values = (0.0, high) if setting.sign > 0 else (high, 0.0)
    on_counts = under_test.on_highs(values, np.arange(min(n, int(n * heads) + 1) + 1), setting, rng)

    def probe(width_share: float) -> Attempt:
        under_test.work += 5e-6 * n
        covered_tosses = (on_counts.covered(width_share) - setting.sign * values[0]) * n / (high * heads)
        stops = np.clip(covered_tosses, 0, n).astype(int) + 1
        last_reachable = np.flatnonzero(stops <= n).max(initial=-1)
        process = StoppingProcess(values, heads, tuple(stops[: last_reachable + 1].tolist()))
        return Attempt(process, setting, Chance(process.chance_of_stopping(n)))

    return probe
