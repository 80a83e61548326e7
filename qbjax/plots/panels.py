"""Grouping a sweep's summary rows into panels, by the swept keys that a figure has no axis for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from qbjax.study.results.axes import followers, numeric_keys
from qbjax.study.results.labels import condition_label, conditions_of_rows
from qbjax.study.results.result import Result
from qbjax.text import printable

SummaryRow = dict[str, Any]
"""One row of `Result.rows()`, which sums up one bound in one condition. A figure may add keys of its own."""


class Panel(NamedTuple):
    """The summary rows that agree on every swept key that is not an axis of the figure, and moves with none.

    Attributes:
        title: those keys and their values, as text, and the names of any that move with an axis. It may be empty.
        rows: for each bound's name, its rows sorted by the axes' values. Each row also has `number`, the index of its
            condition.
    """

    title: str
    rows: dict[str, list[SummaryRow]]


def swept_numbers(result: Result) -> list[str]:
    """Return the swept keys that can be an axis, those with the most distinct values first."""
    return numeric_keys(result.manifest)


def panels_of(result: Result, keys: Sequence[str]) -> list[Panel]:
    """Split a result's summary rows into panels, for a figure whose axes are the swept `keys`."""
    groups: dict[str, dict[str, list[SummaryRow]]] = defaultdict(lambda: defaultdict(list))
    following = followers(result.manifest, keys)
    remark = f"{', '.join(following)} moving with {' or '.join(keys)}" if following else ""
    for number, row in zip(conditions_of_rows(result.manifest), result.rows(), strict=True):
        fixed = {key: value for key, value in row["condition"].items() if key not in (*keys, *following)}
        title = ", ".join(filter(None, [condition_label(fixed), printable(remark)]))
        groups[title][row["bound"]].append(row | {"number": number})

    def in_order(rows: list[SummaryRow]) -> list[SummaryRow]:
        return sorted(rows, key=lambda row: [row["condition"][key] for key in keys])

    return [
        Panel(title, {name: in_order(bound_rows) for name, bound_rows in rows.items()})
        for title, rows in groups.items()
    ]


def note_omissions(figure: Figure, shown: int, total: int, what: str) -> None:
    """If items were left out, say so in the figure's title, as in "The first 6 of 9 panels"."""
    if shown < total:
        figure.suptitle(f"The first {shown} of {total:,} {what}", fontsize=8)
