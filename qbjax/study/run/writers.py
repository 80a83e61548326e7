"""The two writers of a run's rows, in memory and on the disk. Each also knows which trials are still to be done.

The runner uses them alike: `efforts_reached`, then `begin`, then `write` for each finished batch, and then `result`. It
goes round again if it raises a condition's effort, to float64 or to a larger reference sample.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from qbjax.study.results.result import Result, stored_result
from qbjax.study.run.recheck import has_same_draws
from qbjax.study.run.schedule import Batch
from qbjax.study.run.workers import Workers
from qbjax.study.spec.conditions import Condition
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.reads import Reads
from qbjax.study.store.extension import as_stored, merge, refuse_other_draws, require_same_files, salt_for
from qbjax.study.store.inputs import inputs_of
from qbjax.study.store.manifest import DRAWS, Manifest, measured_bounds
from qbjax.study.store.parts import Part, Store, begin_writing, numbered
from qbjax.study.store.staleness import mark_stale
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.row import BatchResult

_OTHER_DRAWS = (
    "These numbers came from other draws, those of an earlier qbjax, which tested less of what a verdict rests on. "
    "Run the study into a new folder to have today's."
)


class InMemory:
    """The writer for a run with no `out` folder, which holds the rows in memory."""

    def __init__(self) -> None:
        self._frames: dict[int, dict[int, pd.DataFrame]] = {}
        self._findings: dict[int, list[Finding]] = {}
        self._efforts: dict[int, Any] = {}

    def efforts_reached(self, wanted: Manifest) -> dict[int, Effort]:
        """Return no efforts, since there is no earlier run to resume."""
        return {}

    def begin(self, wanted: Manifest, conditions: list[Condition], workers: Workers) -> list[Batch]:
        """Return the trials that are to be done, as batches. A condition whose effort has changed starts afresh."""
        self._manifest = wanted
        missing = []
        for index, condition in enumerate(wanted["conditions"]):
            if self._efforts.get(index) != condition["effort"]:
                self._efforts[index], self._frames[index], self._findings[index] = condition["effort"], {}, []
                missing.append(Batch(index, tuple(measured_bounds(condition)), range(wanted["study"]["trials"])))
        return [batch for batch in missing if batch.bounds]

    def write(self, batch: Batch, measured: BatchResult) -> None:
        self._frames[batch.condition][batch.trials.start] = measured.rows
        self._findings[batch.condition] += measured.findings

    def result(self, notes: list[str]) -> Result:
        return Result(self._manifest, self._rows_of, notes, self._findings.__getitem__)

    def _rows_of(self, condition: int) -> pd.DataFrame:
        frames = [frame for _, frame in sorted(self._frames[condition].items())]
        return numbered(pd.concat(frames, ignore_index=True), condition) if frames else pd.DataFrame()


class OnDisk:
    """The writer for a run with an `out` folder, which starts, resumes or extends the store there.

    Nothing in the folder changes until the study is known to belong there.
    """

    def __init__(self, folder: Path, stored: Store | None, plugins: Plugins, reads: Reads) -> None:
        self._folder, self._stored, self._plugins, self._reads = folder, stored, plugins, reads
        self._notes: list[str] = []
        self._report_notes: list[str] = []
        if stored:
            require_same_files(stored, plugins.folder)

    def efforts_reached(self, wanted: Manifest) -> dict[int, Effort]:
        """Return the effort that the store has reached for each wanted condition that it holds.

        The run goes on at that.
        """
        entries = as_stored(self._stored.manifest, wanted) if self._stored else {}
        return {index: Effort(**entry["effort"]) for index, entry in entries.items()}

    def begin(self, wanted: Manifest, conditions: list[Condition], workers: Workers) -> list[Batch]:
        """Write the manifest, and return the trials that the store lacks, as batches.

        A few stored trials may first be repeated on `workers`, to see that they still come out the same. Raises
        `InputError` for a study that does not belong here.
        """
        stored = self._stored
        wanted = self._with_inputs(wanted, conditions)
        fresh: tuple[Manifest, list[int]] = wanted | {"series": []}, list(range(len(conditions)))
        manifest, self._places = merge(stored, wanted, self._plugins.sources) if stored else fresh
        self._wanted, self._store = wanted, Store(self._folder, manifest)
        self._parts, damaged = self._store.parts()
        held = [[(part, self._bounds_in(part, i)) for part in parts] for i, parts in enumerate(self._wanted_parts())]
        trials = wanted["study"]["trials"]
        measured = [tuple(measured_bounds(condition)) for condition in wanted["conditions"]]
        missing = [batch for i, bounds in enumerate(measured) for batch in _missing(i, bounds, held[i], trials)]

        firsts = [{names: part for part, names in reversed(parts) if names} for parts in held]
        to_repeat = {
            Batch(i, names, part.trials): part
            for i, first_parts in enumerate(firsts)
            for names, part in first_parts.items()
        }
        if stored and not has_same_draws(stored, conditions, workers, to_repeat):
            # Its trials cannot be repeated, so there is no telling whether they read the same files.
            if missing or wanted["files"] or any(condition.problem for condition in conditions):
                refuse_other_draws(stored)
            self._notes = [_OTHER_DRAWS]
            entries = as_stored(stored.manifest, wanted)
            self._wanted["conditions"] = [
                entries[index] | {key: entry[key] for key in ("values", "bounds")}
                for index, entry in enumerate(wanted["conditions"])
            ]
            return []

        self._series = {_series_key(**series): number for number, series in enumerate(manifest["series"])}
        manifest["draws"] = DRAWS
        # A new store has a series for every condition, even one with no rows, so that the two share their numbers.
        for condition, bounds in (batch[:2] for batch in missing) if stored else enumerate(measured):
            self._add_series(manifest, condition, bounds)
        if stored and _summary_rows(manifest) != _summary_rows(stored.manifest):
            self._report_notes = mark_stale(self._folder)
        self._stored = self._store = begin_writing(self._folder, manifest)
        for path in damaged:
            self._store.set_aside(path)
        self._notes += [f"{p} was damaged; it was moved to damaged/ and its trials were recomputed." for p in damaged]
        return missing

    def write(self, batch: Batch, measured: BatchResult) -> None:
        """Write a finished batch as a part of the store, and mark any report in the folder as stale."""
        manifest = self._store.manifest
        files = self._reads.digests()
        if files.keys() - manifest["files"].keys():  # a trial has read a new file
            self._stored = self._store = begin_writing(self._folder, manifest | {"files": files | manifest["files"]})
        self._report_notes = mark_stale(self._folder)  # each time, since a report may be written during a run
        series = self._series[self._key(batch.condition, batch.bounds)]
        self._parts.append(self._store.add(series, batch.trials, measured.rows, measured.findings))

    def result(self, notes: list[str]) -> Result:
        """Return the result of the study that was asked for, which may be less than the store holds."""
        manifest = self._store.manifest | {key: self._wanted[key] for key in ("study", "seed", "conditions")}
        return stored_result(manifest, self._wanted_parts(), self._notes + self._report_notes + notes)

    def _with_inputs(self, wanted: Manifest, conditions: list[Condition]) -> Manifest:
        """Return the manifest with the hashes of the plug-ins' inputs, and of the files that they read."""
        for source in self._plugins.sources.values():
            for text in source.texts_in_assignments():
                self._reads.note_if_file(text)
        entries = [
            entry | {"inputs": inputs_of(condition, self._reads)} if condition.has_plugins else entry
            for entry, condition in zip(wanted["conditions"], conditions, strict=True)
        ]
        return wanted | {"conditions": entries, "files": self._reads.digests()}

    def _wanted_parts(self) -> list[list[Part]]:
        """Return the stored parts of each wanted condition, at its present effort."""
        return self._store.of_conditions(self._parts, list(zip(self._places, self._wanted["conditions"], strict=True)))

    def _bounds_in(self, part: Part, condition: int) -> tuple[str, ...]:
        """Return the names of the condition's wanted bounds that this part holds."""
        stored = self._store.manifest["series"][part.series]["bounds"]
        return tuple(name for name in measured_bounds(self._wanted["conditions"][condition]) if name in stored)

    def _key(self, condition: int, bounds: Iterable[str]) -> Hashable:
        """Return the key of the series for these bounds. `condition` is its number in the wanted study."""
        return _series_key(self._places[condition], bounds, self._wanted["conditions"][condition]["effort"])

    def _add_series(self, manifest: Manifest, condition: int, bounds: tuple[str, ...]) -> None:
        """Append a series for this wanted condition and these bounds to `manifest`, unless it has one."""
        key = self._key(condition, bounds)
        if key not in self._series:
            self._series[key] = len(manifest["series"])
            place, names = self._places[condition], list(bounds)
            effort = self._wanted["conditions"][condition]["effort"]
            salt = salt_for(manifest, place, names, Effort(**effort))
            manifest["series"].append({"condition": place, "bounds": names, "effort": effort, "salt": salt})


def _series_key(condition: int, bounds: Iterable[str], effort: dict[str, bool], salt: str = "") -> Hashable:
    """Return what identifies a series. `salt` is ignored, and is there so that a manifest's entry can be unpacked."""
    return condition, frozenset(bounds), Effort(**effort)


def _summary_rows(manifest: Manifest) -> int:
    """Count the rows of the manifest's summary. An inadmissible bound adds one without adding any trials."""
    return sum(len(condition["bounds"]) for condition in manifest["conditions"])


_PartsWithBounds = list[tuple[Part, tuple[str, ...]]]
"""A condition's parts, each with the wanted bounds that it holds."""


def _missing(condition: int, bounds: tuple[str, ...], held: _PartsWithBounds, trials: int) -> Iterator[Batch]:
    """Yield the trials below `trials` that lack some of `bounds`, as the longest runs that lack the same ones.

    It sweeps over the ends of the stored parts, and counts how many parts hold each bound between them.
    """
    changes: dict[int, list[tuple[tuple[str, ...], int]]] = defaultdict(list, {0: [], trials: []})
    for part, names in held:
        changes[min(part.trials.start, trials)].append((names, 1))
        changes[min(part.trials.stop, trials)].append((names, -1))
    copies = dict.fromkeys(bounds, 0)
    runs: list[Batch] = []
    for start, stop in pairwise(sorted(changes)):
        for names, step in changes[start]:
            copies.update({name: copies[name] + step for name in names})
        lacking = tuple(name for name in bounds if not copies[name])
        first = runs.pop().trials.start if runs and runs[-1].bounds == lacking else start
        runs.append(Batch(condition, lacking, range(first, stop)))
    return (run for run in runs if run.bounds)
