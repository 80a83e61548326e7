"""The descent from level to level toward a violation, for one bound of one condition."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from qbjax.splitting import limits
from qbjax.splitting.particles import random_keys
from qbjax.splitting.scoring import scores_of
from qbjax.study.trial.verdict import (
    COVERED,
    DECISIVE_ERRORS,
    FAILED,
    MOST_ENLARGEMENTS,
    UNDECIDED,
    VIOLATED,
    Judgement,
    rounding_share,
)

POPULATIONS, SIZE = 8, 256
"""The number of populations, of which the first is the pilot and the others are the runs, and each one's particles."""
TAIL = 0.0125
"""The chance that each limit may err. A row takes the better of two limits at each end, which makes 95% in all."""

_KEPT_SHARE = 1 / 3
"""The share of the pilot's moves that should be kept. Their size is adapted toward it."""
_KEPT_MOVES, _MOST_MOVES = 0.9, 12
"""How many moves a particle of the pilot should keep at each level, on average, and how many it may try."""
_USUAL_DEPTH, _MOST_EFFORT = math.log(1e-30), 4
"""A descent that is to go deeper makes more moves in proportion, up to so many times as many. Every level adds to the
scatter of the runs, and copies that have hardly parted add the most."""
_MOST_STALLS = 16
"""How many rounds of moves may fail to lift any of the pilot's particles above the others."""
_RECENT_LEVELS, _NEGLIGIBLE_RISE = 5, 1e-3
_MOST_DEVIATION = 1.5
"""The widest scatter of the runs' log estimates that is trusted, or twice that of independent particles if more."""
_DEEPER_FOR_A_VIOLATION = math.log(1e-4)
"""How far below the wanted depth the descent goes on, once it has seen a violation, so as to measure its rate."""

JudgeParticles = Callable[..., Judgement]
"""`Scorer.judge`."""


class Ending(Enum):
    """Why a descent has ended."""

    REACHED = auto()
    """Half of the pilot's particles violate the bound, or fail."""
    DEEP_ENOUGH = auto()
    STALLED = auto()
    """The score has met a ceiling: the levels have all but stopped rising, or no move finds a higher one."""
    SCATTERED = auto()
    """The runs disagree too widely on the chance of the last level, or have died out."""


class Level(NamedTuple):
    """A score, with each run's estimate of the log of the chance that a trial exceeds it."""

    score: float
    log_chances: np.ndarray
    least_variance: float
    """The variance that those would have if the particles of a population were independent."""

    @property
    def log_high(self) -> float:
        return limits.estimated_upper_limit(self.log_chances, self.least_variance, TAIL)

    @property
    def is_trusted(self) -> bool:
        return limits.deviation(self.log_chances) <= max(_MOST_DEVIATION, 2 * math.sqrt(self.least_variance))


class Tally(NamedTuple):
    """Each run's estimate of the log of the chance of four events, of shape (runs,)."""

    violated: np.ndarray
    exceeded: np.ndarray
    """The risk, as estimated, is above the bound. That includes trials too close to call."""
    uncovered: np.ndarray
    """The trial is violated, undecided or failed."""
    failed: np.ndarray


class Descent:
    """The particles of all the populations, on their way toward a violation.

    Every particle stands for a share of the trials: its population's estimate for the present level, over the number
    of particles. One that falls below a level adds that share to the tally of whatever events it shows. So an event is
    counted without bias, whether or not its trials have the highest scores.

    Args:
        judge: judges particles of shape (particles, keys, 2).
        keys: the number of keys in a particle.
        down_to: the least chance that is of interest.
        generator: the source of all the draws.

    Attributes:
        first_judgement: the judgement of the first particles, which are ordinary trials. It is None until they ran.
        levels: the levels so far.
        ending: why the descent has ended, or None while it goes on.
        trials: how many trials have been run.
        moved: the share of the particles whose score the last level's moves changed.
        violators: for each population that has one, the score and the keys of its highest violating particle.
    """

    def __init__(self, judge: JudgeParticles, keys: int, down_to: float, generator: np.random.Generator) -> None:
        self._judge, self._keys, self._log_depth, self._generator = judge, keys, math.log(down_to), generator
        self.first_judgement: Judgement | None = None
        self.levels: list[Level] = []
        self.ending: Ending | None = None
        self.trials, self.moved = 0, 1.0
        self.violators: dict[int, tuple[float, np.ndarray]] = {}
        self._log_chances, self._least_variance = np.zeros(POPULATIONS), 0.0
        self._tally = np.full((len(Tally._fields), POPULATIONS), -np.inf)
        self._redrawn, self._stalls = keys / 2, 0
        self._effort = min(max(1, self._log_depth / _USUAL_DEPTH), _MOST_EFFORT)

    def advance(self) -> None:
        """Draw the first particles, or go down one level. If `judge` raises, what has been found stays valid."""
        if self.first_judgement is None:
            self._particles = random_keys(self._generator, POPULATIONS * SIZE, self._keys)
            self.first_judgement = self._judged(self._particles)
            self._judgement = Judgement(*map(np.copy, self.first_judgement))
        elif (level := _next_level(self._scores[0])) is None:
            self._move()
            self._stalls += 1
        else:
            self._split(level)
            self._stalls = 0
            self.ending = self._ending()
            if self.ending:
                return
            self._move()
        self.ending = self._ending()

    def tally(self, *, settles: bool) -> Tally:
        """Return the runs' estimates, counting the present particles too. `settles` is as for `Scorer.judge`."""
        shares = self._shares(np.ones((POPULATIONS, SIZE), bool), settles=settles)
        return Tally(*np.logaddexp(self._tally, shares)[:, 1:])

    @property
    def least_variance(self) -> float:
        """The variance of the log of a tally if the particles were independent, with a half for the last share."""
        return self._least_variance + 1 / SIZE

    def highest(self, count: int) -> list[np.ndarray]:
        """Return the particle with the highest finite score in each of the first `count` runs."""
        scores = np.where(np.isfinite(self._scores), self._scores, -np.inf)
        return [self._particles[run * SIZE + scores[run].argmax()] for run in range(1, count + 1)]

    def _split(self, level: float) -> None:
        """Tally the particles that are not above `level`, and put copies of those that are in their places."""
        is_kept = self._scores > level
        self._tally = np.logaddexp(self._tally, self._shares(~is_kept, settles=True))
        with np.errstate(divide="ignore"):
            self._log_chances = self._log_chances + np.log(is_kept.mean(1))
        self._least_variance += (1 / is_kept.mean() - 1) / SIZE
        self.levels.append(Level(level, self._log_chances[1:], self._least_variance))

        # A run with no particle left has an estimate of zero for good. The pilot's particles only fill its places.
        survivors = [np.flatnonzero(kept) + population * SIZE for population, kept in enumerate(is_kept)]
        shuffled = [self._generator.permutation(places if len(places) else survivors[0]) for places in survivors]
        parents = np.concatenate([np.resize(places, SIZE) for places in shuffled])
        self._particles = self._particles[parents]
        self._judgement = Judgement(*(values[parents] for values in self._judgement))

    def _move(self) -> None:
        """Draw some of each particle's keys again, and keep the move if its score stays above the level.

        This is repeated until the pilot's particles have kept about one move each, or more in a deep descent.
        """
        level = self.levels[-1].score if self.levels else -np.inf
        first_scores, rows, kept_so_far = self._scores, np.arange(len(self._particles))[:, None], 0.0
        for _ in range(round(self._effort * _MOST_MOVES)):
            places = self._generator.integers(self._keys, size=(len(rows), round(self._redrawn)))
            proposed = self._particles.copy()
            proposed[rows, places] = random_keys(self._generator, *places.shape)
            judgement = self._judged(proposed)
            is_kept = scores_of(judgement) > level
            for old, new in zip((self._particles, *self._judgement), (proposed, *judgement), strict=True):
                old[is_kept] = new[is_kept]

            kept_by_pilot = is_kept[:SIZE].mean()
            self._redrawn = min(max(1, self._redrawn * math.exp(2 * (kept_by_pilot - _KEPT_SHARE))), self._keys)
            kept_so_far += kept_by_pilot
            if kept_so_far >= self._effort * _KEPT_MOVES:
                break
        self.moved = float((~np.isclose(self._scores, first_scores, rounding_share(np.float32), 0)).mean())

    def _shares(self, is_counted: np.ndarray, *, settles: bool) -> np.ndarray:
        """Return the log of the share of all trials that the marked particles add to each event of a `Tally`.

        The result has shape (events, populations). The highest violators are noted on the way.
        """
        outcomes, scores = self._judgement.outcome.copy(), scores_of(self._judgement)
        is_open = is_counted.ravel() & (outcomes == UNDECIDED)
        if settles and is_open.any():
            settled = self._judged(self._particles[is_open], settles=True)
            outcomes[is_open], scores[is_open] = settled.outcome, scores_of(settled)
        is_violated, has_failed = (is_counted.ravel() & (outcomes == outcome) for outcome in (VIOLATED, FAILED))
        for place in np.flatnonzero(is_violated).tolist():
            if scores[place] > self.violators.get(place // SIZE, (-np.inf,))[0]:
                self.violators[place // SIZE] = scores[place], self._particles[place].copy()

        is_uncovered = is_counted.ravel() & (outcomes != COVERED)
        events = np.array([is_violated, is_uncovered & ~has_failed & (scores > 1), is_uncovered, has_failed])
        with np.errstate(divide="ignore"):
            return self._log_chances + np.log(events.reshape(-1, POPULATIONS, SIZE).mean(-1))

    def _ending(self) -> Ending | None:
        if self.levels and not self.levels[-1].is_trusted:
            return Ending.SCATTERED
        # A close call counts if the largest sample would easily decide it. Each enlargement halves the error.
        _, upper, risk = self._judgement.signed()
        error, outcome = self._judgement.risk_error, self._judgement.outcome
        least_margin = 2 * DECISIVE_ERRORS * error / 2**MOST_ENLARGEMENTS
        is_beyond = (outcome >= VIOLATED) | ((outcome == UNDECIDED) & (risk > upper + least_margin))
        if is_beyond[:SIZE].mean() >= 0.5:
            return Ending.REACHED
        if self._stalls >= _MOST_STALLS or self._nears_a_ceiling():
            return Ending.STALLED
        is_near = (outcome != COVERED).any()
        if self.levels and self.levels[-1].log_high <= self._log_depth + is_near * _DEEPER_FOR_A_VIOLATION:
            return Ending.DEEP_ENOUGH
        return None

    def _nears_a_ceiling(self) -> bool:
        """Whether the last few levels rose by next to nothing, beside both the way behind and the way to go.

        Further levels would shrink the chance and learn nothing. And the smaller that chance, the likelier it is that
        some rare trials beyond the ceiling, such as those with another quantized model, outweigh it unseen.
        """
        if len(self.levels) <= _RECENT_LEVELS:
            return False
        first, earlier, last = (self.levels[place].score for place in (0, -1 - _RECENT_LEVELS, -1))
        return last - earlier < _NEGLIGIBLE_RISE * min(last - first, 1 - last)

    def _judged(self, particles: np.ndarray, *, settles: bool = False) -> Judgement:
        judgement = self._judge(particles, settles=settles)
        self.trials += len(particles)
        return judgement

    @property
    def _scores(self) -> np.ndarray:
        """The particles' scores, of shape (populations, size)."""
        return scores_of(self._judgement).reshape(POPULATIONS, SIZE)


def _next_level(scores: np.ndarray) -> float | None:
    """Return a level that about half of the pilot's scores exceed, or None if they are all the same.

    Scores that count something take few values, and may differ among themselves by rounding alone. So the level goes
    in the middle of a gap wider than that: the one that comes nearest to keeping half.
    """
    ordered = np.sort(np.minimum(scores, np.finfo(np.float32).max))
    gaps = np.flatnonzero(np.diff(ordered) > rounding_share(np.float32) * abs(ordered[:-1]))
    if not len(gaps):
        return None
    below = gaps[abs(np.log(2 * (1 - (gaps + 1) / len(scores)))).argmin()]
    # Failed trials lie infinitely far above the others, and a level half way there would keep out all violations.
    return float(ordered[below] + min(ordered[below + 1] - ordered[below], abs(ordered[below]) + 1) / 2)
