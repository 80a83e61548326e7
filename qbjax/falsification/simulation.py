"""Base classes of processes whose violation rate is simulated, or is exact from the law of a count of high losses."""

from abc import abstractmethod

import numpy as np

from qbjax.arrays import Array
from qbjax.falsification.attempt import Attempt, Chance, Probe, Process, Setting, harmless_risk
from qbjax.falsification.suspect import BATCH, Suspect

LONGEST_RECORD = 2000
_MOST_VALUES_AT_ONCE = 2**21
_MOST_COUNTED = 4000
_FOURIER_NOISE = 1e-13
"""Smaller probabilities are dropped, since in a law that came from an FFT they may be rounding error alone."""


class Simulated(Process):
    """A process whose violation rate is estimated by drawing records from it."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, n: int) -> tuple[Array, Array]:
        """Draw `count` records of n losses. Returns them, of shape (count, n), and their path risks.

        A record's path risk is the mean over its steps of the expected loss given the past. The risks have the shape
        (count,), or are one number if all are the same.
        """

    @property
    @abstractmethod
    def risk(self) -> float:
        """The stationary risk: the expected loss in the long run."""

    def upper_ends(self, suspect: Suspect, seen: Array, setting: Setting, rng: np.random.Generator) -> Array:
        """Return the bound's value on each row of `seen`, the losses that it uses, of shape (records, points)."""
        return suspect.on_records(seen, setting)

    def chance(self, suspect: Suspect, setting: Setting, rng: np.random.Generator, care: int = 1) -> Chance:
        return self.simulated(suspect, setting, rng, care * confirming_draws(suspect, setting))(1).chance

    def simulated(self, suspect: Suspect, setting: Setting, rng: np.random.Generator, draws: int = BATCH) -> Probe:
        """Evaluate the bound on `draws` fresh records, and return the probe that counts its violations among them."""

        def some(count: int) -> Array:
            """Draw `count` records, and return the bound, the empirical risk and the true risk of each."""
            records, path_risks = self.draw(rng, count, setting.n)
            seen, risks = records[:, setting.used], path_risks if suspect.bound.target == "path" else self.risk
            return np.broadcast_arrays(self.upper_ends(suspect, seen, setting, rng), seen.mean(1), risks)

        step = max(1, _MOST_VALUES_AT_ONCE // (BATCH * setting.n)) * BATCH
        upper, empirical, risks = np.hstack([some(min(step, draws - start)) for start in range(0, draws, step)])

        def worst(share: float) -> Attempt:
            return Attempt(self, setting, Chance((risks > harmless_risk(upper, empirical, share)).mean(), draws))

        return worst


class TwoValued(Simulated):
    """A process whose losses take two values, the lower first.

    A bound that takes only means is then evaluated once for each distinct count of high losses, not for each record.
    """

    values: tuple[float, float]

    def upper_ends(self, suspect: Suspect, seen: Array, setting: Setting, rng: np.random.Generator) -> Array:
        if suspect.reads_array:
            return suspect.on_records(seen, setting)
        counts, places = np.unique((seen == self.values[1]).sum(1), return_inverse=True)
        return upper_by_count(suspect, self.values, counts, setting, rng)[places]


class Countable(TwoValued):
    """A process of two values, whose rate is exact where the number of high losses settles the bound and the risk."""

    @abstractmethod
    def masses(self, setting: Setting) -> Array:
        """Return the law of the number of high losses among the points that the bound uses, of shape (points + 1,)."""

    def is_countable(self, suspect: Suspect) -> bool:
        """Whether the rate of this bound follows from `masses`, with no simulation."""
        return not suspect.reads_array

    def chance(self, suspect: Suspect, setting: Setting, rng: np.random.Generator, care: int = 1) -> Chance:
        if self.is_countable(suspect):
            return self._counted(suspect, setting, rng)(1).chance
        return super().chance(suspect, setting, rng, care)

    def probe(self, suspect: Suspect, setting: Setting, rng: np.random.Generator) -> Probe | None:
        """Return the exact probe if there is one, or else a simulated one; or None if the record is too long."""
        if self.is_countable(suspect):
            return self._counted(suspect, setting, rng) if setting.points <= _MOST_COUNTED else None
        return self.simulated(suspect, setting, rng) if setting.n <= LONGEST_RECORD else None

    def mean_loss(self, share_of_high: Array) -> Array:
        return self.values[0] + share_of_high * (self.values[1] - self.values[0])

    def _counted(self, suspect: Suspect, setting: Setting, rng: np.random.Generator) -> Probe:
        """Return the exact probe, which sums the probabilities of the counts on which the bound is violated."""
        masses = self.masses(setting)
        highs = np.flatnonzero(masses > _FOURIER_NOISE)
        upper = upper_by_count(suspect, self.values, highs, setting, rng)

        def worst(share: float) -> Attempt:
            violates = self.risk > harmless_risk(upper, self.mean_loss(highs / setting.points), share)
            return Attempt(self, setting, Chance(min(1.0, float(masses[highs][violates].sum())), is_exact=True))

        return worst


def upper_by_count(
    suspect: Suspect, values: tuple[float, float], highs: Array, setting: Setting, rng: np.random.Generator
) -> Array:
    """Return the bound's value for each entry of `highs`, on a sample that has the higher value so many times."""
    return suspect.on_counts(np.array(values), np.stack([setting.points - highs, highs], 1), setting, rng)


def confirming_draws(suspect: Suspect, setting: Setting) -> int:
    """Return how many draws confirm a rate. The number is fixed before any is drawn, as confidence limits assume."""
    return BATCH * (int(np.clip(2**15 // setting.n, 4, 128)) if suspect.is_compiled else 4)
