"""Base classes of processes whose violation rate is simulated, or follows from the law of a count of high losses."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from qbjax.falsification.attempt import Attempt, Chance, Probe, Process
from qbjax.falsification.bound_under_test import BoundUnderTest, Values
from qbjax.falsification.count_laws import CountLaw
from qbjax.falsification.evaluator import BATCH, batch_of_arrays
from qbjax.falsification.setting import Setting

_LONGEST_SIMULATED = 2000
_MOST_VALUES_AT_ONCE = 2**21
_WORK_OF_A_CASE, _WORK_OF_A_CONFIRMATION = 0.1, 0.5
"""The nominal seconds that the bound's evaluations should take in each."""
_MOST_CONFIRMING_DRAWS = 64 * BATCH
_WEIGHT_CAP = 32
"""The weight of a tilted record is cut to this many times δ/2ᴷ, which is the most that such draws can prove."""


class Drawn(NamedTuple):
    """Records that were drawn from a process, one in each row."""

    arrays: np.ndarray
    """What `losses.array()` gives, of shape (records, entries)."""
    path_risks: np.ndarray | float
    """For each record, the mean over its steps of the expected loss given the past."""
    log_weights: np.ndarray | float = 0.0
    """For each record, the log of its probability under the process over that under the law which drew it."""


class SimulatedProcess(Process):
    """A process whose violation rate is estimated by drawing records from it.

    A rate as small as δ/2ᴷ would show in no number of plain draws. So a process that `can_tilt` then draws records
    whose mean loss is about where the bound must just hold. A violation counts with the probability weight/cap, or
    surely if its weight is over the cap. The count is binomial, so its confidence limits stay exact.
    """

    can_tilt = False

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        """Draw `count` records for this setting."""

    @property
    @abstractmethod
    def risk(self) -> float:
        """The stationary risk: the expected loss in the long run."""

    def evaluate(self, under_test: BoundUnderTest, arrays: np.ndarray, setting: Setting) -> Values:
        """Evaluate the bound on each row of `arrays`."""
        return under_test.on_arrays(arrays, setting)

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        draws = draws_factor * confirming_draws(under_test, setting, as_arrays=True)
        return self.simulated_probe(under_test, setting, rng, draws)(1).chance

    def simulated_probe(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws: int | None = None
    ) -> Probe:
        """Evaluate the bound on `draws` fresh records, and return the probe that counts its violations among them."""
        draws = draws or samples_of_a_case(under_test, setting, as_arrays=True)
        cap = _WEIGHT_CAP * math.exp(-setting.rarity)
        cap = cap if self.can_tilt and cap < 0.25 else 1.0
        batch = batch_of_arrays(setting.entries)
        step = max(1, _MOST_VALUES_AT_ONCE // (batch * setting.n)) * batch
        parts, path_risks, is_counted = [], [], []
        for start in range(0, draws, step):
            count = min(step, draws - start)
            drawn = self.draw(rng, count, setting, is_tilted=cap < 1)
            parts.append(self.evaluate(under_test, drawn.arrays, setting))
            path_risks.append(np.broadcast_to(drawn.path_risks, count))
            is_counted.append(rng.exponential(size=count) >= math.log(cap) - drawn.log_weights)
        values, counts = Values.joined(parts), np.concatenate(is_counted)
        risks = np.concatenate(path_risks) if under_test.bound.target == "path" else self.risk

        def probe(width_share: float) -> Attempt:
            share = (values.violated_by(risks, width_share) & counts).mean()
            return Attempt(self, setting, Chance(cap * share, draws, cap))

        return probe


class TwoValuedProcess(SimulatedProcess):
    """A process whose losses take two values. The second is called *high*, and a toss that gives it, *heads*."""

    values: tuple[float, float]

    def evaluate(self, under_test: BoundUnderTest, arrays: np.ndarray, setting: Setting) -> Values:
        return under_test.on_arrays(arrays, setting, self.values)

    def mean_loss(self, share_of_high: np.ndarray | float) -> np.ndarray | float:
        """Return the mean of losses of which this share are high."""
        return self.values[0] + share_of_high * (self.values[1] - self.values[0])

    def arrays_of(self, is_high: np.ndarray, setting: Setting) -> np.ndarray:
        """Return what `losses.array()` gives on whole records, from a mask of shape (records, n)."""
        return setting.arrays_of(np.where(is_high[:, setting.used], self.values[1], self.values[0]))

    def kappa_at(self, heads: float) -> float:
        """Return κ = E[loss²] / E[loss]², if a loss is high with this probability."""
        return float(np.dot([1 - heads, heads], np.square(self.values)) / self.mean_loss(heads) ** 2)


class CountableProcess(TwoValuedProcess):
    """A process of two values, whose rate needs no records where the number of high losses settles the bound."""

    @abstractmethod
    def count_law(self, under_test: BoundUnderTest, setting: Setting, cells: int) -> CountLaw | None:
        """Return the law of the number of high losses that the bound sees, in about `cells` cells; None if too hard."""

    def is_countable(self, under_test: BoundUnderTest) -> bool:
        """Whether the rate of this bound follows from `count_law`, with no simulation."""
        return not under_test.reads_array

    def can_simulate(self, under_test: BoundUnderTest, setting: Setting) -> bool:
        return setting.n <= _LONGEST_SIMULATED

    def probe(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Probe | None:
        """Return a probe that sums over counts if it can, or else a simulated one; or None if neither will do."""
        if not self.is_countable(under_test):
            return self.simulated_probe(under_test, setting, rng) if self.can_simulate(under_test, setting) else None
        law = self.count_law(under_test, setting, 2 * samples_of_a_case(under_test, setting))
        if law is None:
            return None
        values = under_test.on_highs(self.values, law.starts + law.width // 2, setting, rng)

        def probe(width_share: float) -> Attempt:
            total = min(1.0, float(law.masses[values.violated_by(self.risk, width_share)].sum()))
            return Attempt(self, setting, Chance(total, is_exact=law.width == 1))

        return probe

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        """Sum the probabilities of the counts that violate. Where a cell holds several, try fresh ones from it."""
        if not self.is_countable(under_test):
            return super().chance(under_test, setting, rng, draws_factor)
        draws = confirming_draws(under_test, setting)
        law = self.count_law(under_test, setting, max(draws, 2 * samples_of_a_case(under_test, setting)))
        if law is None:
            return Chance(0.0, scope=0.0)
        violates = under_test.on_highs(self.values, law.starts + law.width // 2, setting, rng).violated_by(self.risk)
        total = float(law.masses[violates].sum())
        if law.width == 1 or not total:
            return Chance(min(1.0, total), is_exact=law.width == 1)
        draws *= draws_factor
        highs = rng.choice(law.starts[violates], draws, p=law.masses[violates] / total)
        values = under_test.on_highs(self.values, highs + rng.integers(law.width, size=draws), setting, rng)
        scope = min(1.0, total)
        return Chance(scope * values.violated_by(self.risk).mean(), draws, scope)


def samples_of_a_case(under_test: BoundUnderTest, setting: Setting, *, as_arrays: bool = False) -> int:
    """Return how many samples the search gives to one case: `BATCH`, or fewer if the bound is slow."""
    return min(BATCH, under_test.affordable(setting, _WORK_OF_A_CASE, as_arrays=as_arrays))


def confirming_draws(under_test: BoundUnderTest, setting: Setting, *, as_arrays: bool = False) -> int:
    """Return how many draws confirm a rate. The number is fixed before any is drawn, as confidence limits assume."""
    affordable = under_test.affordable(setting, _WORK_OF_A_CONFIRMATION, as_arrays=as_arrays)
    return min(_MOST_CONFIRMING_DRAWS, max(affordable, 4 * samples_of_a_case(under_test, setting, as_arrays=as_arrays)))
