"""The short table of a result, for people."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from qbjax.study.results.labels import bound_labels, labels_of_rows
from qbjax.study.store.manifest import Manifest
from qbjax.study.trial.verdict import verdict_text
from qbjax.text import aligned, printable

_OFTEN_COMMON = ("δ", "event", "target", "mixing", "risk of 0", "burn-in", "precision")
_OFTEN_EMPTY = ("condition", "failed", "undecided", "metrics")
_MOST_ROWS_AT_A_PROMPT, _MOST_NOTES_AT_A_PROMPT = 60, 10


class ShortTable(NamedTuple):
    """A result's summary as cells of text, for a terminal or a notebook."""

    header: list[str]
    rows: list[list[str]]
    common: str
    """A sentence that gives the columns which are the same in every row, and so were left out."""

    def as_text(self) -> str:
        return f"{aligned([self.header, *self.rows])}\n{self.common}".rstrip()

    def as_html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in cells)}</tr>"

        body = "\n".join(line("td", row) for row in self.rows)
        return (
            f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table><p>{escape(self.common)}</p>"
        )


def cell(value: Any, digits: int = 4) -> str:
    """Format a value for a table: a float to `digits` significant digits, and None or NaN as a dash."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def metrics_text(row: dict[str, Any]) -> str:
    """Return a row's metrics with their standard errors, such as "width = 0.512 ± 0.003", or nothing."""
    return ", ".join(
        f"{name} = {cell(metric['mean'])}" + (f" ± {cell(metric['error'], 2)}" if metric["error"] else "")
        for name, metric in row["metrics"].items()
    )


def short_table(manifest: Manifest, rows: Sequence[dict[str, Any]]) -> ShortTable:
    """Make the short table from a summary's rows, without the optional columns that are empty or never change."""
    names = bound_labels(manifest)
    columns: dict[str, list[Any]] = {
        "condition": labels_of_rows(manifest),
        "bound": [names[row["bound"]] for row in rows],
        **{key: [row[key] for row in rows] for key in ("event", "target", "spacing", "mixing")},
        "δ": [row["delta"] for row in rows],
        "violations": [f"{row['violations']}/{row['trials']}" if row["trials"] else None for row in rows],
        **{key: [row[key] for row in rows] for key in ("failed", "undecided")},
        "95% interval": [f"[{row['ci_low']:.2g}, {row['ci_high']:.2g}]" if row["trials"] else None for row in rows],
        "verdict": list(map(verdict_text, rows)),
        "tightness": [
            f"{row['tightness']:.3g} ± {row['tightness_error']:.1g}" if row["tightness_error"] else row["tightness"]
            for row in rows
        ],
        **{key: [row[f"mean_{key}"] for row in rows] for key in ("empirical", "upper", "risk")},
        "risk of 0": [row["baseline_risk"] for row in rows],
        "metrics": [metrics_text(row) or None for row in rows],
        "burn-in": [row["burn_in"] for row in rows],
        "precision": [row["precision"] for row in rows],
    }
    shown = {
        name: list(map(cell, values)) for name, values in columns.items() if name not in _OFTEN_EMPTY or any(values)
    }
    common = {name: shown.pop(name)[0] for name in _OFTEN_COMMON if len(set(shown[name])) == 1}
    sentence = ", ".join(f"{name} = {text}" for name, text in common.items() if text != "-")
    return ShortTable(
        list(shown), list(map(list, zip(*shown.values(), strict=True))), sentence and f"In every row: {sentence}."
    )


def at_a_prompt(table: ShortTable, notes: Sequence[str]) -> tuple[ShortTable, list[str]]:
    """Cut a table and its notes to a screen or two. Returns the table, and the lines to print below it.

    Those lines hold the notes, and say where to find whatever was cut.
    """
    remarks = [f"note: {printable(note)}" for note in notes[:_MOST_NOTES_AT_A_PROMPT]]
    if len(table.rows) > _MOST_ROWS_AT_A_PROMPT:
        remarks.insert(0, f"The first {_MOST_ROWS_AT_A_PROMPT} of {len(table.rows):,} rows; summary() has them all.")
    if len(notes) > _MOST_NOTES_AT_A_PROMPT:
        remarks.append(f"The first {_MOST_NOTES_AT_A_PROMPT} of {len(notes):,} notes; notes() has them all.")
    return table._replace(rows=table.rows[:_MOST_ROWS_AT_A_PROMPT]), remarks
