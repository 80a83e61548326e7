"""Runs a study, from its specification to its result."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from qbjax._xla.programs import Cache
from qbjax.errors import InputError, integer, path_of, truth
from qbjax.study.engine.layout import MOST_BATCH
from qbjax.study.results.result import Result, doubts_of
from qbjax.study.run.progress import progress_bar
from qbjax.study.run.schedule import Batch, Clock, Pace
from qbjax.study.run.workers import LocalWorkers, Workers
from qbjax.study.run.writers import InMemory, OnDisk
from qbjax.study.spec.conditions import Condition, resolve
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.plugins import Plugins, names_code
from qbjax.study.spec.reads import Reads, watching
from qbjax.study.spec.study_file import StudyLike, load_study, stated_values, with_seed
from qbjax.study.store.description import describe
from qbjax.study.store.manifest import DRAWS, make_manifest
from qbjax.study.store.parts import locked
from qbjax.study.trial.row import BatchResult

_PACES = Cache()
"""The measured speed of each compiled program, which sizes its batches in later runs too."""


def run(
    study: StudyLike,
    *,
    trials: int | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    batch: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    max_time: float | str | timedelta | None = None,
) -> Result:
    """Run a coverage study. Trial i depends on the study, the seed and i alone.

    Batches take up to about two seconds, or half a second with a function simulator, unless `batch` fixes their size.
    Ctrl-C stops within 2 s and says how many trials were stored.

    If `out` already holds results, the study is compared with the stored one:

    - More trials, bounds or swept values are added, and the result equals a fresh run of the larger study. A key that
      was fixed may now be swept, if the old value is among the new.
    - With fewer, you get that part, and the store keeps the rest.
    - A study that both adds and drops, or differs in any other key, is refused, with the key named.
    - A plug-in may have other comments, docstrings or layout, and new definitions that its old code cannot see. Any
      other edit is refused.
    - If a file, a global, an attribute or an environment variable that a plug-in reads has changed, the study is
      refused, with that input named.

    Args:
        study: a `Study`, the path of a study file, or a dict with the same keys.
        trials, seed: replace the study's.
        out: a folder that receives each batch as it finishes. Running again computes only what it lacks.
        batch: trials for each dispatch; by default, as many as suit the device and take up to two seconds.
        scheduler: a dask.distributed address or `Client`; by default, the devices of this machine.
        progress: show progress on standard error; by default, if that is a terminal.
        max_time: seconds, or a time such as "2h", after which no batch is started.

    Returns:
        A `Result`, whose `summary()` has a row for each condition and bound, and whose `trials()` has each trial.

    >>> result = run({"n": 2000, "trials": 100, "bounds": ["fast"]})
    >>> result.summary()[["bound", "spacing", "violations", "verdict"]]
      bound  spacing  violations verdict
    0  fast       12           0   holds
    """
    clock, study = Clock(max_time), with_seed(load_study(study), seed)
    out = None if out is None else path_of("out", out)
    study = replace(study, trials=study.trials if trials is None else trials)
    batch = None if batch is None else integer("batch", batch, least=1, most=MOST_BATCH)
    is_shown = sys.stderr.isatty() if progress is None else truth("progress", progress)

    with ExitStack() as stack:
        plugins, reads = stack.enter_context(Plugins(study.folder)), Reads(study.folder, out or Path())
        if out is not None and names_code(describe(stated_values(study))):
            stack.enter_context(watching(reads))
        conditions = resolve(study, plugins)

        make_workers: Callable[..., Workers] = LocalWorkers
        if scheduler is not None:
            from qbjax.study.run.cluster import ClusterWorkers, connected

            make_workers = partial(ClusterWorkers, stack.enter_context(connected(scheduler)))
        writer = InMemory() if out is None else OnDisk(out, stack.enter_context(locked(out)), plugins, reads)

        # Each round runs the missing trials. If float64 or a larger reference sample could remove a reason to
        # withhold a condition's verdict, that condition is rebuilt with more effort, and the next round runs it anew.
        while True:
            workers = make_workers(conditions, study.trials, batch)
            manifest = make_manifest(study, conditions, plugins.sources, devices := workers.devices())
            has_float64 = not any(device.startswith("TPU") for device in devices)
            if not has_float64 and any(condition.setup.is_float64 for condition in conditions):
                raise InputError('a TPU has no float64; leave precision at "auto", or run on a CPU or a GPU')
            may_widen = [condition.may_widen and has_float64 for condition in conditions]
            if not (raised := _raised(conditions, writer.efforts_reached(manifest))):
                missing = writer.begin(manifest, conditions, workers)
                is_paced = batch is None or max_time is not None
                _run_batches(missing, conditions, workers, writer, clock, may_widen, is_paced, is_shown)
                if clock.has_run_out:
                    return writer.result([f"The run stopped at its time limit of {clock.limit:,g} s."])
                result = writer.result([])
                has_current_draws = result.manifest["draws"] == DRAWS
                if not (
                    raised := _raised(conditions, _efforts_that_mend(result, may_widen)) if has_current_draws else {}
                ):
                    return result
            for index, condition in zip(raised, resolve(study, plugins, raised), strict=True):
                conditions[index] = condition


def _run_batches(
    missing: list[Batch],
    conditions: list[Condition],
    workers: Workers,
    writer: InMemory | OnDisk,
    clock: Clock,
    may_widen: list[bool],
    is_paced: bool,
    is_shown: bool,
) -> None:
    """Run the missing trials, and hand each batch to `writer`. A condition seen to need float64 is left unfinished.

    `may_widen` says for each condition whether it may move to float64. `is_paced` limits the size of a batch by the
    time that it takes, and `is_shown` shows a progress bar.
    """
    total, done, given_up = sum(len(gap.trials) for gap in missing), 0, set[int]()
    pace_of = partial(_pace_of, conditions, Cache(most=None))

    def keep(batch: Batch, measured: BatchResult) -> None:
        nonlocal done
        writer.keep(batch, measured)
        done += len(batch.trials)
        pace_of(batch).learn(len(batch.trials), measured)
        advance(len(batch.trials))
        if may_widen[batch.condition] and any(
            finding.is_of_audit and finding.disagrees for finding in measured.findings
        ):
            given_up.add(batch.condition)

    allowed = pace_of if is_paced else lambda _: Pace(affordable=2 * MOST_BATCH)
    with progress_bar(total, is_shown) as advance:
        batches = clock.batches(missing, workers.sizes, allowed, workers.slots())
        try:
            workers.run((batch for batch in batches if batch.condition not in given_up), keep)
        except KeyboardInterrupt as interrupt:
            if isinstance(writer, OnDisk):
                interrupt.add_note(f"this run stored {done:,} of its {total:,} trials, and running it again resumes")
            raise


def _efforts_that_mend(result: Result, may_widen: list[bool]) -> dict[int, Effort]:
    """Return for each condition the effort that could remove the reasons to withhold its verdicts.

    Float64 is tried before a larger sample, since rounding may be behind any other reason.
    """
    efforts = {}
    for index, doubts in enumerate(doubts_of(result)):
        widens = may_widen[index] and any(doubt.mended_by.is_float64 for doubt in doubts)
        efforts[index] = Effort(widens, not widens and any(doubt.mended_by.is_enlarged for doubt in doubts))
    return efforts


def _raised(conditions: list[Condition], wanted: Mapping[int, Effort]) -> dict[int, Effort]:
    """Return the new effort of each condition that lacks some of the wanted effort, by the condition's number."""
    efforts = {index: conditions[index].effort.with_that_of(effort) for index, effort in wanted.items()}
    return {index: effort for index, effort in efforts.items() if effort != conditions[index].effort}


def _pace_of(conditions: list[Condition], of_this_run: Cache, batch: Batch) -> Pace:
    """Return the `Pace`, or measured speed, that sizes batches like this one.

    A compiled program keeps its pace from run to run. Trials that run on the host are timed anew in each run, since the
    speed of a user's function may depend on any of its arguments.
    """
    condition = conditions[batch.condition]
    if not condition.setup.is_tuned:
        return of_this_run.get(batch[:2], partial(Pace, seconds=0.5))
    class_bits = condition.total_bits if condition.event == "uniform" else None
    return _PACES.get(
        (condition.setup.identity, condition.n, class_bits, condition.sampling.points, batch.bounds), Pace
    )
