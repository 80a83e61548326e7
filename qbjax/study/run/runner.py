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

from qbjax.errors import InputError, integer, path_of, truth
from qbjax.study.engine.layout import MOST_BATCH
from qbjax.study.results.result import Result, doubts_of
from qbjax.study.run.dispatch import Dispatcher
from qbjax.study.run.schedule import Clock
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

    `max_time` does not cut compiling short, and one batch always runs. Conditions run in order, each with those that
    share its records, so the last may have no trials yet. A study that runs out of memory takes fewer trials and then
    fewer models at once.

    When compiled code has taken half of Linux's free memory maps, qbjax calls `jax.clear_caches()`, so your own jitted
    functions compile again too.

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
    clock = Clock(max_time)
    study = with_seed(load_study(study), seed)
    out = None if out is None else path_of("out", out)
    study = replace(study, trials=study.trials if trials is None else trials)
    batch = None if batch is None else integer("batch", batch, least=1, most=MOST_BATCH)
    is_shown = sys.stderr.isatty() if progress is None else truth("progress", progress)

    with ExitStack() as stack:
        plugins = stack.enter_context(Plugins(study.folder))
        reads = Reads(study.folder, out or Path())
        if out is not None and names_code(describe(stated_values(study))):
            stack.enter_context(watching(reads))
        conditions = resolve(study, plugins)

        make_workers: Callable[..., Workers] = LocalWorkers
        if scheduler is not None:
            from qbjax.study.run.cluster import ClusterWorkers, connected

            make_workers = partial(ClusterWorkers, stack.enter_context(connected(scheduler)))
        writer = InMemory() if out is None else OnDisk(out, stack.enter_context(locked(out)), plugins, reads)

        # Each pass runs the missing trials. If float64 or a larger reference sample could remove a reason to
        # withhold a condition's verdict, that condition is rebuilt with more effort, and the next pass runs it anew.
        while True:
            workers = make_workers(conditions, study.trials, batch)
            devices = workers.devices()
            manifest = make_manifest(study, conditions, plugins.sources, devices)
            if not has_float64(devices) and any(condition.setup.is_float64 for condition in conditions):
                raise InputError('a TPU has no float64; leave precision at "auto", or run on a CPU or a GPU')
            may_widen = [condition.may_widen and has_float64(devices) for condition in conditions]
            raised = _raised_efforts(conditions, writer.efforts_reached(manifest))
            if not raised:
                missing = writer.begin(manifest, conditions, workers)
                is_paced = batch is None or max_time is not None
                dispatcher = Dispatcher(conditions, workers, writer, clock, is_paced, is_shown)
                if study.stop == "decided":
                    dispatcher.run_until_decided(missing)
                else:
                    dispatcher.run_all(missing, may_widen)
                if clock.has_run_out:
                    return writer.result([f"The run stopped at its time limit of {clock.limit:,g} s."])
                result = writer.result([])
                if result.manifest["draws"] == DRAWS:
                    raised = _raised_efforts(conditions, _efforts_that_mend(result, may_widen))
                if not raised:
                    return result
            for index, condition in zip(raised, resolve(study, plugins, raised), strict=True):
                conditions[index] = condition


def has_float64(devices: list[str]) -> bool:
    """Whether all the devices of these names can compute in float64."""
    return not any(device.startswith("TPU") for device in devices)


def _efforts_that_mend(result: Result, may_widen: list[bool]) -> dict[int, Effort]:
    """Return for each condition the effort that could remove the reasons to withhold its verdicts.

    Float64 is tried before a larger sample, since rounding may be behind any other reason.
    """
    efforts = {}
    for index, doubts in enumerate(doubts_of(result)):
        widens = may_widen[index] and any(doubt.mended_by.is_float64 for doubt in doubts)
        efforts[index] = Effort(widens, not widens and any(doubt.mended_by.is_enlarged for doubt in doubts))
    return efforts


def _raised_efforts(conditions: list[Condition], wanted: Mapping[int, Effort]) -> dict[int, Effort]:
    """Return the new effort of each condition that lacks some of the wanted effort, by the condition's number."""
    efforts = {index: conditions[index].effort.merged(effort) for index, effort in wanted.items()}
    return {index: effort for index, effort in efforts.items() if effort != conditions[index].effort}
