"""Hands a study's missing trials to the workers, and their results to the writer: all of them, or until decided."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from qbjax._xla.programs import Cache
from qbjax.study.engine.layout import MOST_BATCH
from qbjax.study.engine.sharing import MOST_SIBLINGS, kinship
from qbjax.study.results.result import is_decided
from qbjax.study.run.progress import progress_bar
from qbjax.study.run.schedule import Batch, Clock, Pace
from qbjax.study.run.workers import Workers
from qbjax.study.run.writers import InMemory, OnDisk
from qbjax.study.spec.conditions import Condition
from qbjax.study.trial.row import BatchResult
from qbjax.study.trial.stopping import fewest_trials_to_hold

_PACES = Cache()
"""The measured speed of each compiled program, which sizes its batches in later runs too."""
_FIRST_ROUND = 128
"""The most trials in the first round of a condition that stops when decided. A false bound may need no more."""
_GROWTH = 1.5
"""The factor by which each further round raises the number of trials."""


@dataclass(frozen=True)
class Dispatcher:
    """Runs batches, and writes each as it finishes.

    Attributes:
        is_paced: whether to limit the size of a batch by the time that it takes.
        is_shown: whether to show a progress bar.
    """

    conditions: list[Condition]
    workers: Workers
    writer: InMemory | OnDisk
    clock: Clock
    is_paced: bool
    is_shown: bool

    def run_all(self, missing: list[Batch], may_widen: list[bool]) -> None:
        """Run all the missing trials. A condition that may move to float64, and is seen to need it, is left undone."""
        self._run([self._with_siblings(missing)], missing, may_widen.__getitem__)

    def run_until_decided(self, missing: list[Batch]) -> None:
        """Run the missing trials of one condition after another, in growing rounds, until its bounds have verdicts."""
        # No condition is left undone here: the trial that needs float64 may lie beyond the one at which it stops.
        self._run(self._rounds(missing), missing, lambda _: False)

    def _with_siblings(self, missing: list[Batch]) -> list[Batch]:
        """Join the runs of trials that several conditions lack, where those have the same records."""
        kin: dict[Hashable, list[Batch]] = {}
        for gap in missing:
            kin.setdefault((kinship(self.conditions[gap.condition]), gap.trials), []).append(gap)
        return [
            gaps[start]._replace(siblings=tuple(gap[:2] for gap in gaps[start + 1 : start + MOST_SIBLINGS]))
            for gaps in kin.values()
            for start in range(0, len(gaps), MOST_SIBLINGS)
        ]

    def _rounds(self, missing: list[Batch]) -> Iterator[list[Batch]]:
        """Yield the trials of each round. The caller runs one round before it asks for the next."""
        for index, group in groupby(missing, lambda gap: gap.condition):
            gaps = list(group)
            fewest = fewest_trials_to_hold(self.conditions[index].delta)
            start, stop = 0, min(fewest, _FIRST_ROUND)
            while start < gaps[-1].trials.stop and not (self.clock.has_run_out or self._is_decided(index)):
                cut = (
                    gap._replace(trials=range(max(start, gap.trials.start), min(stop, gap.trials.stop))) for gap in gaps
                )
                yield [gap for gap in cut if gap.trials]
                grown = math.ceil(_GROWTH * stop)
                start, stop = stop, min(grown, fewest) if stop < fewest else grown

    def _is_decided(self, condition: int) -> bool:
        return is_decided(self.writer.result([]), condition)

    def _run(self, rounds: Iterable[list[Batch]], missing: list[Batch], may_abandon: Callable[[int], bool]) -> None:
        """Run each round's trials. `missing` holds the most that can be run, for the progress bar."""
        total = sum(len(gap.trials) for gap in missing)
        done = 0
        abandoned: set[int] = set()
        pace_of = partial(_pace_of, self.conditions, Cache(most=None))

        def write(batch: Batch, measured: BatchResult) -> None:
            nonlocal done
            pace_of(batch).learn(len(batch.trials), measured)
            for (condition, bounds), result in zip(batch.series, (measured, *measured.siblings), strict=True):
                self.writer.write(Batch(condition, bounds, batch.trials), result)
                done += len(batch.trials)
                advance(len(batch.trials))
                has_disagreement = any(finding.is_of_audit and finding.disagrees for finding in result.findings)
                if has_disagreement and may_abandon(condition):
                    abandoned.add(condition)

        def is_wanted(batch: Batch) -> bool:
            return any(condition not in abandoned for condition, _ in batch.series)

        allowed = pace_of if self.is_paced else lambda _: Pace(affordable=2 * MOST_BATCH)
        with progress_bar(total, self.is_shown) as advance:
            try:
                for gaps in rounds:
                    batches = self.clock.batches(gaps, self.workers.sizes, allowed, self.workers.slots())
                    self.workers.run(filter(is_wanted, batches), write)
            except KeyboardInterrupt as interrupt:
                if isinstance(self.writer, OnDisk):
                    interrupt.add_note(
                        f"this run stored {done:,} of its {total:,} trials, and running it again resumes"
                    )
                raise


def _pace_of(conditions: list[Condition], host_paces: Cache, batch: Batch) -> Pace:
    """Return the `Pace`, or measured speed, that sizes batches like this one.

    A compiled program keeps its pace from run to run. Trials that run on the host are timed anew in each run, since the
    speed of a user's function may depend on any of its arguments.
    """
    condition = conditions[batch.condition]
    if not condition.setup.is_tuned:
        return host_paces.get(batch.series, partial(Pace, seconds=0.5))
    class_bits = condition.total_bits if condition.event == "uniform" else None
    return _PACES.get(
        (condition.setup.identity, condition.n, class_bits, condition.sampling.points, batch.bounds, len(batch.series)),
        Pace,
    )
