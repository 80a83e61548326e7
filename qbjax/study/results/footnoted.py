"""The table of a difference or of a slope, for people."""

import pandas as pd

from qbjax.study.results.table import ShortTable, cell

_FOR_PROGRAMS = ("minus", "minus_condition", "ci_low", "ci_high", "intercept")
_OFTEN_EMPTY = ("condition", "against", "failed", "note")


def footnoted(frame: pd.DataFrame) -> tuple[ShortTable, list[str]]:
    """Return what `Result.difference` or `Result.slope` gave as a table of text, and the notes that its rows cite."""
    notes = {note: number for number, note in enumerate(dict.fromkeys(filter(None, frame["note"])), start=1)}
    rows = []
    for row in frame.to_dict("records"):
        interval = None if pd.isna(row["ci_low"]) else f"[{cell(row['ci_low'])}, {cell(row['ci_high'])}]"
        row |= {
            "column": " − ".join(filter(None, [row["column"], row["minus"]])),
            "error": cell(row["error"], 2),
            "95% interval": interval,
        }
        row["note"] = notes.get(row.pop("note"), "")
        rows.append(row)
    header = [
        name
        for name in rows[0]
        if name not in _FOR_PROGRAMS and (name not in _OFTEN_EMPTY or any(row[name] for row in rows))
    ]
    header.insert(header.index("error") + 1, header.pop(header.index("95% interval")))
    table = ShortTable(header, [[cell(row[name]) for name in header] for row in rows], "")
    return table, [f"note {number}: {note}" for note, number in notes.items()]
