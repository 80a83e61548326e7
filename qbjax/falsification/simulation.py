"""Base classes of processes whose violation rate is simulated, or is exact from the law of a count of high losses."""

from abc import abstractmethod

import numpy as np

from qbjax.falsification.attempt import Attempt, Chance, Probe, Process, largest_covered_risk
from qbjax.falsification.bound_under_test import BATCH, BoundUnderTest
from qbjax.falsification.setting import Setting

_LONGEST_RECORD = 2000
_MOST_VALUES_AT_ONCE = 2**21
_MOST_COUNTED = 4000
_FOURIER_NOISE = 1e-13
"""Smaller probabilities are dropped, since in a law that came from an FFT they may be rounding error alone."""


class SimulatedProcess(Process):
    """A process whose violation rate is estimated by drawing records from it."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, n: int) -> tuple[np.ndarray, np.ndarray | float]:
        """Draw `count` records of n losses. Returns them, of shape (count, n), and their path risks.

        A record's path risk is the mean over its steps of the expected loss given the past. The risks have the shape
        (count,), or are one number if all are the same.
        """

    @property
    @abstractmethod
    def risk(self) -> float:
        """The stationary risk: the expected loss in the long run."""

    def upper_bounds(
        self, under_test: BoundUnderTest, used: np.ndarray, setting: Setting, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the bound's value on each row of `used`, the losses that it uses, of shape (records, points)."""
        return under_test.on_records(used, setting)

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        draws = draws_factor * confirming_draws(under_test, setting)
        return self.simulated_probe(under_test, setting, rng, draws)(1).chance

    def simulated_probe(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws: int = BATCH
    ) -> Probe:
        """Evaluate the bound on `draws` fresh records, and return the probe that counts its violations among them."""

        def simulate_batch(count: int) -> tuple[np.ndarray, ...]:
            """Draw `count` records, and return the bound, the empirical risk and the true risk of each."""
            records, path_risks = self.draw(rng, count, setting.n)
            used = records[:, setting.used]
            risks = path_risks if under_test.bound.target == "path" else self.risk
            return np.broadcast_arrays(self.upper_bounds(under_test, used, setting, rng), used.mean(1), risks)

        step = max(1, _MOST_VALUES_AT_ONCE // (BATCH * setting.n)) * BATCH
        upper, empirical, risks = np.hstack(
            [simulate_batch(min(step, draws - start)) for start in range(0, draws, step)]
        )

        def probe(width_share: float) -> Attempt:
            """Return the case on which the bound, narrowed to this share of its width, fails most often."""
            violates = risks > largest_covered_risk(upper, empirical, width_share)
            return Attempt(self, setting, Chance(violates.mean(), draws))

        return probe


class TwoValuedProcess(SimulatedProcess):
    """A process whose losses take two values, the lower first.

    A bound that takes only means is then evaluated once for each distinct count of high losses, not for each record.
    """

    values: tuple[float, float]

    def upper_bounds(
        self, under_test: BoundUnderTest, used: np.ndarray, setting: Setting, rng: np.random.Generator
    ) -> np.ndarray:
        if under_test.reads_array:
            return under_test.on_records(used, setting)
        counts, count_of_record = np.unique((used == self.values[1]).sum(1), return_inverse=True)
        return upper_by_count(under_test, self.values, counts, setting, rng)[count_of_record]


class CountableProcess(TwoValuedProcess):
    """A process of two values, whose rate is exact where the number of high losses settles the bound and the risk."""

    @abstractmethod
    def masses(self, setting: Setting) -> np.ndarray:
        """Return the law of the number of high losses among the points that the bound uses, of shape (points + 1,)."""

    def is_countable(self, under_test: BoundUnderTest) -> bool:
        """Whether the rate of this bound follows from `masses`, with no simulation."""
        return not under_test.reads_array

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        if self.is_countable(under_test):
            return self._exact_probe(under_test, setting, rng)(1).chance
        return super().chance(under_test, setting, rng, draws_factor)

    def probe(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Probe | None:
        """Return the exact probe if there is one, or else a simulated one; or None if the record is too long."""
        if self.is_countable(under_test):
            return self._exact_probe(under_test, setting, rng) if setting.points <= _MOST_COUNTED else None
        return self.simulated_probe(under_test, setting, rng) if setting.n <= _LONGEST_RECORD else None

    def mean_loss(self, share_of_high: np.ndarray | float) -> np.ndarray | float:
        """Return the mean of losses of which this share take the higher value."""
        return self.values[0] + share_of_high * (self.values[1] - self.values[0])

    def _exact_probe(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Probe:
        """Return the exact probe, which sums the probabilities of the counts on which the bound is violated."""
        masses = self.masses(setting)
        highs = np.flatnonzero(masses > _FOURIER_NOISE)
        upper = upper_by_count(under_test, self.values, highs, setting, rng)

        def probe(width_share: float) -> Attempt:
            """Return the case on which the bound, narrowed to this share of its width, fails most often."""
            violates = self.risk > largest_covered_risk(upper, self.mean_loss(highs / setting.points), width_share)
            return Attempt(self, setting, Chance(min(1.0, float(masses[highs][violates].sum())), is_exact=True))

        return probe


def upper_by_count(
    under_test: BoundUnderTest,
    values: tuple[float, float],
    highs: np.ndarray,
    setting: Setting,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the bound's value for each entry of `highs`, on a sample that has the higher value so many times."""
    return under_test.on_counts(np.array(values), np.stack([setting.points - highs, highs], 1), setting, rng)


def confirming_draws(under_test: BoundUnderTest, setting: Setting) -> int:
    """Return how many draws confirm a rate. The number is fixed before any is drawn, as confidence limits assume."""
    return BATCH * (int(np.clip(2**15 // setting.n, 4, 128)) if under_test.is_compiled else 4)
