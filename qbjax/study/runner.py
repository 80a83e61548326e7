"""Running a study from its specification to its result."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qbjax.errors import InputError, integer
from qbjax.study.design.conditions import Condition, resolve
from qbjax.study.design.plugins import Plugins
from qbjax.study.design.spec import StudyLike, load_study, with_seed
from qbjax.study.engine.layout import MOST_BATCH
from qbjax.study.execution.progress import progress_bar
from qbjax.study.execution.workers import Batch, LocalWorkers, Workers
from qbjax.study.results.manifest import make_manifest
from qbjax.study.results.result import Result, stored_result
from qbjax.study.results.store import Part, Store, read_rows, writing_to


def run(
    study: StudyLike,
    *,
    trials: int | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    batch: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Result:
    """Run a coverage study. Trial i depends on the study, the seed and i alone.

    Args:
        study: a `Study`, the path of a study file, or a dict with the same keys.
        trials, seed: replace the study's.
        out: a folder that receives each batch as it finishes. Running again resumes or extends it.
        batch: trials for each dispatch; by default chosen for the device.
        scheduler: a dask.distributed address or `Client`; by default, the devices of this machine.
        progress: show progress on standard error; by default, if that is a terminal.

    >>> result = run({"n": 2000, "trials": 100, "bounds": ["fast"]})
    >>> result.summary()[["bound", "spacing", "violations", "verdict"]]
      bound  spacing  violations verdict
    0  fast       12           0   holds
    """
    study = with_seed(load_study(study), seed)
    study = study if trials is None else replace(study, trials=trials)
    batch = None if batch is None else integer("batch", batch, least=1, most=MOST_BATCH)
    plugins = Plugins(study.folder)
    conditions = resolve(study, plugins)
    missing = {
        index: [range(study.trials)]
        for index, condition in enumerate(conditions)
        if any(p.is_admissible for p in condition.bounds)
    }

    with ExitStack() as stack:
        workers: Workers
        if scheduler is None:
            workers = LocalWorkers(conditions, study.trials, batch)
        else:
            from qbjax.study.execution.cluster import ClusterWorkers, connected

            workers = ClusterWorkers(stack.enter_context(connected(scheduler)), conditions, study.trials, batch)
        manifest = make_manifest(study, conditions, plugins.hashes, workers.devices())

        def compute(keep: Callable[[Batch, pd.DataFrame], None]) -> None:
            total = sum(len(gap) for gaps in missing.values() for gap in gaps)
            is_shown = sys.stderr.isatty() if progress is None else progress
            with progress_bar(total, is_shown) as advance, closing(workers.run(_batches(missing, workers))) as finished:
                for done, rows in finished:
                    rows.insert(0, "condition", np.int32(done.condition))
                    keep(done, rows)
                    advance(len(done.trials))

        if out is None:
            frames: dict[int, dict[int, pd.DataFrame]] = defaultdict(dict)
            compute(lambda done, rows: frames[done.condition].update({done.trials.start: rows}))
            return Result(manifest, lambda index: _joined(frames[index]), [])

        store = stack.enter_context(writing_to(Path(out), manifest, partial(_require_same_code, conditions, workers)))
        parts, notes = _recover(store)
        for part in parts:
            missing[part.condition] = _without(missing[part.condition], part.trials)
        compute(lambda done, rows: parts.append(store.add(*done, rows)))
        return stored_result(store.manifest | {"study": manifest["study"]}, parts, notes)


def _batches(missing: dict[int, list[range]], workers: Workers) -> Iterator[Batch]:
    """Batches of equal size, as many as fill the slots evenly, so that no core idles at the end."""
    for condition, gaps in missing.items():
        if not gaps:
            continue
        (most, fewest), slots = workers.batch_size(condition), workers.slots()
        total = sum(map(len, gaps))
        rounds = -(-total // (most * slots))
        size = min(most, -(-total // (rounds * slots * fewest)) * fewest)
        for gap in gaps:
            yield from (Batch(condition, gap[start : start + size]) for start in range(0, len(gap), size))


def _require_same_code(conditions: list[Condition], workers: Workers, store: Store) -> None:
    """Users' code can change where no hash sees it, in a global or a data file. So repeat one stored trial."""
    firsts = (
        {part.condition: part for part in reversed(store.parts()[0])} if any(c.has_plugins for c in conditions) else {}
    )
    for done, again in workers.run(Batch(index, part.trials[:1]) for index, part in sorted(firsts.items())):
        stored = read_rows([firsts[done.condition]], done.trials.stop)
        columns = [name for name in stored if name.endswith((".empirical", ".upper", "baseline_risk"))]
        if not np.allclose(again[columns], stored[columns], rtol=1e-3, atol=0, equal_nan=True):
            raise InputError(
                f"{store.folder} holds a different study: its trial {done.trials.start} now comes out otherwise, so a "
                "plug-in or something that it reads has changed; give another --out"
            )


def _recover(store: Store) -> tuple[list[Part], list[str]]:
    parts, damaged = store.parts()
    for path in damaged:
        store.set_aside(path)
    return parts, [f"{path} was damaged; it was moved to damaged/ and its trials were recomputed." for path in damaged]


def _without(gaps: list[range], done: range) -> list[range]:
    pieces = (
        piece
        for gap in gaps
        for piece in (range(gap.start, min(gap.stop, done.start)), range(max(gap.start, done.stop), gap.stop))
    )
    return [piece for piece in pieces if piece]


def _joined(frames: dict[int, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frames[start] for start in sorted(frames)], ignore_index=True) if frames else pd.DataFrame()
