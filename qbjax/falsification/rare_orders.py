"""Multilevel splitting on the tosses of a coin, for a bound that fails only when they come in a rare order.

A tilt makes a rare *count* common, but cannot find that, say, the late losses must be the low ones. Splitting needs no
such knowledge. Of many records it keeps those on which the bound is lowest, copies them, and tosses a few coins of each
copy again, as long as the bound stays under that level. The rate is the product of the shares that were kept (Au and
Beck, 2001).

The search chooses its levels as it goes, which biases the estimate. A rate is confirmed by fresh runs through levels
that are fixed beforehand. Their estimates are unbiased however badly the copies mix (Del Moral, 2004).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbjax.falsification.attempt import Attempt, Chance, Probe
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.evaluator import BATCH
from qbjax.falsification.independent import CoinProcess
from qbjax.falsification.setting import Setting

_KEPT = BATCH // 5
_MOVES = 8
"""How many times each record is proposed a change at each level."""
_ACCEPTED = 0.35
"""The share of those proposals that the number of coins tossed again is tuned to have accepted."""
_RUNS_AT_ONCE, _CONFIRMING_BATCHES = 4, 6
_HOPELESS = 3
"""The climb ends once its probability is e to the minus this times δ/2ᴷ."""


class Level(NamedTuple):
    """One stage of a climb: the signed bound must be at most `limit`, and a move tosses `tosses` coins again."""

    limit: float
    tosses: int


@dataclass(frozen=True)
class SplitCoinProcess(CoinProcess):
    """Independent losses of two values, whose rate is estimated by splitting."""

    def probe(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Probe:
        """Climb once. That tells nothing of a narrower bound, for which the probe gives the rate 0."""
        _, estimate = self._climb(under_test, setting, rng)
        return lambda width_share: Attempt(self, setting, Chance(estimate if width_share == 1 else 0.0))

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        levels, estimate = self._climb(under_test, setting, rng)
        if not estimate:
            return Chance(0.0, scope=0.0)
        batches = _CONFIRMING_BATCHES * math.isqrt(draws_factor)
        return Chance.of_unbiased(
            np.concatenate([self._follow(levels, under_test, setting, rng) for _ in range(batches)])
        )

    def _climb(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator
    ) -> tuple[list[Level], float]:
        """Choose levels down to a violation, and return them with an estimate of its probability, or 0 if hopeless."""
        records, failing = _Records(self, under_test, setting, rng), self._failing(setting)
        levels: list[Level] = []
        probability, tosses = 1.0, setting.points / 4
        while probability > math.exp(-setting.rarity - _HOPELESS) and len(levels) < setting.rarity + 10:
            # A level must be under the highest value, or records that tie would hold the climb still.
            below_highest = records.values.max(where=records.values < records.values.max(), initial=-np.inf)
            limit = max(min(np.sort(records.values)[_KEPT], below_highest), failing)
            probability *= records.keep(limit, runs=1).item()
            levels.append(Level(limit, math.ceil(tosses)))
            if limit == failing:
                return levels, probability
            tosses = min(tosses * math.exp(4 * (records.move(levels[-1]) - _ACCEPTED)), setting.points)
        return levels, 0.0

    def _follow(
        self, levels: list[Level], under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the estimates of `_RUNS_AT_ONCE` independent runs through these levels."""
        records, estimates = _Records(self, under_test, setting, rng), np.ones(_RUNS_AT_ONCE)
        for level in levels[:-1]:
            estimates *= records.keep(level.limit, _RUNS_AT_ONCE)
            records.move(level)
        return estimates * records.keep(levels[-1].limit, _RUNS_AT_ONCE)

    def _failing(self, setting: Setting) -> float:
        """Return the largest signed value of the bound that the risk violates."""
        return math.nextafter(setting.sign * self.risk, -math.inf)


class _Records:
    """A batch of records of the coin. `values` holds the largest signed risk that the bound covers on each."""

    def __init__(self, coin: CoinProcess, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator):
        self._coin, self._under_test, self._setting, self._rng = coin, under_test, setting, rng
        self._is_high = rng.random((BATCH, setting.points)) < coin.heads
        self.values = self._values_on(self._is_high)

    def keep(self, limit: float, runs: int) -> np.ndarray:
        """Within each of `runs` equal groups, replace the records over `limit` by copies of the others.

        Returns the share that each group kept. A group that keeps none stays as it is, since its estimate is then 0.
        """
        groups, is_kept = np.arange(BATCH).reshape(runs, -1), self.values <= limit
        survivors = [group[is_kept[group]] if is_kept[group].any() else group for group in groups]
        rows = np.concatenate([np.resize(self._rng.permutation(each), BATCH // runs) for each in survivors])
        self._is_high, self.values = self._is_high[rows], self.values[rows]
        return is_kept[groups].mean(1)

    def move(self, level: Level) -> float:
        """Take Metropolis steps, which keep the coin's law given the level. Returns the share that is accepted."""
        accepted = 0.0
        for _ in range(_MOVES):
            places = self._rng.integers(self._setting.points, size=(BATCH, level.tosses))
            proposed = self._is_high.copy()
            np.put_along_axis(proposed, places, self._rng.random(places.shape) < self._coin.heads, 1)
            values = self._values_on(proposed)
            is_accepted = values <= level.limit
            self._is_high[is_accepted], self.values[is_accepted] = proposed[is_accepted], values[is_accepted]
            accepted += is_accepted.mean() / _MOVES
        return accepted

    def _values_on(self, is_high: np.ndarray) -> np.ndarray:
        arrays = self._setting.arrays_of(np.asarray(self._coin.mean_loss(is_high)))
        return self._coin.evaluate(self._under_test, arrays, self._setting).covered()
