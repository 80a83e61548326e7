"""Losses that react to their past: they drop to 0 for good at the moment when that makes the bound fail."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qbjax.falsification.attempt import Attempt, Chance, Probe, largest_covered_risk
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.setting import Setting
from qbjax.falsification.simulation import TwoValuedProcess, upper_by_count


@dataclass(frozen=True)
class StoppingProcess(TwoValuedProcess):
    """Losses that are high with probability `heads` until a stopping rule fires, and 0 from then on.

    The path risk is heads · high · tosses / n, where `tosses` counts the steps before the stop.
    """

    values: tuple[float, float]
    heads: float
    stops: tuple[int, ...]
    """The stopping rule: with k high losses so far, stop once there have been stops[k] tosses or more.

    For a k beyond the last entry, the tosses go on.
    """

    risk = 0.0

    def draw(self, rng: np.random.Generator, count: int, n: int) -> tuple[np.ndarray, np.ndarray]:
        is_high = rng.random((count, n)) < self.heads
        times = np.arange(1, n + 1)
        stops_now = times >= np.array([*self.stops, n])[np.minimum(is_high.cumsum(1), len(self.stops))]
        tosses = np.where(stops_now, times, n).min(1)
        return self.values[1] * (is_high & (times <= tosses[:, None])), self.values[1] * self.heads * tosses / n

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
        high = f"{self.values[1] * loss_max:g}"
        rules = [f"at step {stop} if {count} have been {high}" for count, stop in enumerate(self.stops[:2])]
        listed = ", ".join(rules or ["never"])
        if len(self.stops) > 2:
            listed += ", and so on, as the study's `stops` lists"
        return (
            f"each loss is {high} with probability {self.heads:g}, and else 0, until they turn to 0 for good: {listed}"
        )

    def system_table(self, loss_max: float) -> dict[str, Any]:
        return {"kind": "Stopping", "high": self.values[1] * loss_max, "heads": self.heads, "stops": list(self.stops)}


def probe_stopping(
    under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, high: float, heads: float
) -> Probe:
    """Return a probe that builds the worst stopping rule for this bound, on losses of 0 and `high`.

    For each count of high losses, the rule stops at the first toss that takes the path risk over the bound. So the
    probability of stopping is that of a violation.
    """
    n, values = setting.n, (0.0, high)
    highs = np.arange(min(n, int(n * heads) + 1) + 1)
    upper = upper_by_count(under_test, values, highs, setting, rng)

    def probe(width_share: float) -> Attempt:
        """Return the case on which the bound, narrowed to this share of its width, fails most often."""
        covered_tosses = largest_covered_risk(upper, high * highs / n, width_share) * n / (high * heads)
        stops = np.clip(covered_tosses, 0, n).astype(int) + 1
        last_reachable = np.flatnonzero(stops <= n).max(initial=-1)
        process = StoppingProcess(values, heads, tuple(stops[: last_reachable + 1].tolist()))
        return Attempt(process, setting, Chance(process.chance_of_stopping(n)))

    return probe
