"""What conditions and bounds are called in tables and figures."""

import json
from collections.abc import Mapping
from typing import Any

from qbjax.bounds import BOUNDS
from qbjax.study.store.manifest import Manifest, bound_descriptions
from qbjax.text import printable, shortened

_LONGEST_VALUE = 60


def as_cells(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return swept values as cells of a table, with each list or dict written as JSON."""
    return {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in values.items()}


def condition_label(values: Mapping[str, Any]) -> str:
    return printable(", ".join(f"{key} = {value}" for key, value in as_cells(values).items()))


def condition_labels(manifest: Manifest) -> list[str]:
    """Return a label for each condition, with long values cut short.

    A label that had to be cut begins with its condition's number, which tells it from the others.
    """
    labels = []
    for number, condition in enumerate(manifest["conditions"]):
        whole = {key: printable(value) for key, value in as_cells(condition["values"]).items()}
        short = {key: shortened(text, _LONGEST_VALUE) for key, text in whole.items()}
        labels.append(f"#{number}: " * (short != whole) + condition_label(short))
    return labels


def conditions_of_rows(manifest: Manifest) -> list[int]:
    """Return the number of the condition of each row of a summary, which has a row for each condition and bound."""
    return [number for number, condition in enumerate(manifest["conditions"]) for _ in condition["bounds"]]


def labels_of_rows(manifest: Manifest) -> list[str]:
    """Return the label of the condition of each row of a summary."""
    labels = condition_labels(manifest)
    return [labels[number] for number in conditions_of_rows(manifest)]


def built_in_kinds(manifest: Manifest) -> dict[str, str | None]:
    """Map each bound's name to the built-in bound that it is, or to None for a user's.

    The name alone cannot tell, since a user's function may be called `fast`.
    """
    listed = {
        name: entry.get("kind") if isinstance(entry, dict) and "python" not in entry else entry
        for condition in manifest["conditions"]
        for name, entry in bound_descriptions(manifest, condition).items()
    }
    return {name: kind if isinstance(kind, str) and kind in BOUNDS else None for name, kind in listed.items()}


def bound_labels(manifest: Manifest) -> dict[str, str]:
    """Map each bound's name to its label, which marks a user's bound that has the name of a built-in one."""
    return {
        name: f"{name} (user's)" if name in BOUNDS and not kind else printable(name)
        for name, kind in built_in_kinds(manifest).items()
    }
