"""The swept keys along which results can be drawn or compared, and the conditions that lie along one."""

import json
from collections.abc import Collection
from typing import Any

from qbjax.study.spec.sweep import keys_of
from qbjax.study.store.manifest import Manifest


def numeric_keys(manifest: Manifest) -> list[str]:
    """Return the swept keys that can be an axis, those with the most distinct values first.

    Such a key takes several values, all of them numbers. The seed is never one, since it is a label and not a quantity.
    """
    conditions = [condition["values"] for condition in manifest["conditions"]]
    swept = {key: [values[key] for values in conditions] for key in conditions[0] if key != "seed"}
    counts = {
        key: len(set(key_values))
        for key, key_values in swept.items()
        if all(type(value) in (int, float) for value in key_values)
    }
    return sorted((key for key in counts if counts[key] > 1), key=lambda key: -counts[key])


def followers(manifest: Manifest, axes: Collection[str]) -> list[str]:
    """Return the keys that move together with the `axes`, and so change along a curve without starting another.

    An entry of the sweep may repeat a value of an axis, as it does to list the same n for two models. Then its keys
    with the fewest values tell the curves apart, and those that they and the axes determine are the followers.
    """

    def distinct(*keys: str) -> int:
        return len({json.dumps([condition["values"][key] for key in keys]) for condition in manifest["conditions"]})

    following: list[str] = []
    for keys in map(keys_of, manifest["study"]["sweep"]):
        if given := [key for key in keys if key in axes]:
            for key in sorted((key for key in keys if key not in axes), key=distinct):
                (following if distinct(*given, key) == distinct(*given) else given).append(key)
    return following


def curves_along(manifest: Manifest, axes: Collection[str]) -> list[tuple[dict[str, Any], list[int]]]:
    """Group the conditions that differ only in the `axes` and their followers.

    Returns, for each group, the swept values that it holds fixed and the numbers of its conditions.
    """
    moving = {*axes, *followers(manifest, axes)}
    curves: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for number, condition in enumerate(manifest["conditions"]):
        fixed = {key: value for key, value in condition["values"].items() if key not in moving}
        curves.setdefault(json.dumps(fixed), (fixed, []))[1].append(number)
    return list(curves.values())
