"""What a study found."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from qbjax.study.results.manifest import Manifest, measured_bounds
from qbjax.study.results.store import Part, numbered, open_store, read_rows
from qbjax.study.results.summary import summary_row

_COUNTS = ("spacing", "trials", "failed", "undecided", "violations", "saturated", "first_admissible_spacing")


class _RowSource(Protocol):
    def __call__(self, condition: int, /) -> pd.DataFrame: ...


class Result:
    """Returned by `run` and `load_result`.

    Attributes:
        manifest: the study, its conditions, and the versions and devices that ran it.
    """

    def __init__(self, manifest: Manifest, rows_of: _RowSource, notes: list[str]) -> None:
        self.manifest, self._rows_of, self._notes = manifest, rows_of, notes

    def rows(self) -> list[dict[str, Any]]:
        """The summary as plain dicts, as `--json` prints it."""
        return [dict(row) for rows in self._summarised[0] for row in rows]

    def summary(self) -> pd.DataFrame:
        """A row for each condition and bound, and a column for each swept key. `condition` counts from 0."""
        rows = [
            {"condition": index, **_as_cells(row["condition"])} | row | {"condition": index}
            for index, rows in enumerate(self._summarised[0])
            for row in rows
        ]
        return pd.DataFrame(rows).astype(dict.fromkeys(_COUNTS, "Int64"))

    def trials(self) -> pd.DataFrame:
        """A row for each condition and trial, with columns such as `fast.upper` and `fast.outcome`."""
        frames = [
            self._rows_of(index).assign(**_as_cells(condition["values"]))
            for index, condition in enumerate(self.manifest["conditions"])
        ]
        return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)

    def notes(self) -> list[str]:
        """What a reader of the summary should know: assumptions, failures, saturation, missing trials."""
        return list(dict.fromkeys(self._notes + self._summarised[1]))

    @cached_property
    def _summarised(self) -> tuple[list[list[dict[str, Any]]], list[str]]:
        summaries, notes = [], []
        for index, condition in enumerate(self.manifest["conditions"]):
            trials = self._rows_of(index)
            summaries.append([summary_row(condition, bound, trials) for bound in condition["bounds"]])
            notes += condition["notes"] + _notes_on(summaries[-1], trials, self.manifest)
        return summaries, notes


def load_result(folder: str | PathLike[str]) -> Result:
    """Open what `run(out=folder)` stored, finished or not. It runs no plug-in and changes no file."""
    store = open_store(Path(folder))
    parts, damaged = store.parts()
    notes = [f"{path} is damaged and was left out; run the study again to recompute it." for path in damaged]
    return stored_result(store.manifest, store.by_condition(parts), notes)


def stored_result(manifest: Manifest, parts: list[list[Part]], notes: list[str]) -> Result:
    """From the parts of each of the manifest's conditions."""

    def rows_of(condition: int) -> pd.DataFrame:
        bounds = measured_bounds(manifest["conditions"][condition])
        return numbered(read_rows(parts[condition], bounds, manifest["study"]["trials"]), condition)

    return Result(manifest, rows_of, notes)


def condition_label(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in _as_cells(values).items())


def _as_cells(values: dict[str, Any]) -> dict[str, Any]:
    return {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in values.items()}


def _notes_on(rows: list[dict[str, Any]], trials: pd.DataFrame, manifest: Manifest) -> list[str]:
    wanted, is_stored = manifest["study"]["trials"], "series" in manifest
    where = f"With {condition_label(rows[0]['condition'])}: " if rows[0]["condition"] else ""
    notes = []
    for row in rows:
        name = row["bound"]
        if row["verdict"] == "inadmissible":
            notes.append(
                f"{where}`{name}` is inadmissible: at spacing {row['spacing']}, mixing leaves nothing of "
                f"δ = {row['delta']:g}. The first spacing that would do is {row['first_admissible_spacing']}."
            )
            continue
        if row["trials"] < wanted:
            rest = "are stored; run the study again to finish" if is_stored else "were run; only --out can resume"
            notes.append(f"{where}Only {row['trials']:,} of {wanted:,} trials {rest}.")
        if row["failed"]:
            notes.append(f"{where}{row['failed']:,} trials met a value that is not finite, and are counted as failed.")
        if row["saturated"]:
            notes.append(
                f"{where}In {row['saturated']:,} trials a parameter lay outside the quantizer's range and saturated."
            )
        if row["mixing"] == "assumed":
            notes.append("Rows with mixing `assumed` rest on a β that was stated or ignored, not derived.")
        if row["mixing"] == "estimated":
            notes.append("Rows with mixing `estimated` use an upper confidence limit on β from simulation.")
    if len(trials) and (lost := trials["lost_reference_stretches"].iloc[0]):
        notes.append(
            f"{where}{lost} of the reference sample's 64 stretches were not finite and were left out, "
            "so the true risks describe only records that stay finite."
        )
    if rows[0]["event"] == "fitted":
        notes.append("The event is that the fitted model violates: a lower bound on the rate at which any model does.")
    return notes
