"""Comparing a study with a stored one: it is the same, a part of it, an extension of it, or another study.

Conditions are matched by their *point*, which is all the settings that define their trials, and by the arguments of any
bound that is swept. A *cell* is one bound in one condition. The *wanted* study is the one that the user is running now.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from qbjax.errors import InputError
from qbjax.study.spec.components import with_defaults
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.reads import file_digest
from qbjax.study.spec.source import SourceFile
from qbjax.study.spec.study_file import CONDITION_KEYS, LATER_KEYS, TABLES
from qbjax.study.store.formats import checksum
from qbjax.study.store.manifest import DRAWS, Manifest, bound_descriptions, stops_when_decided
from qbjax.study.store.parts import Store


def merge(store: Store, wanted: Manifest, sources: Mapping[str, SourceFile]) -> tuple[Manifest, list[int]]:
    """Merge the wanted study's manifest with the store's. `sources` are the wanted study's plug-in files.

    Returns the manifest of the larger study, with the stored series, and each wanted condition's number in it.

    Raises `InputError` unless one study holds all the cells of the other, and they agree on the bounds, the plug-ins'
    code and the plug-ins' inputs that they share.
    """
    stored = store.manifest
    old, new = _matched_points(stored, wanted)
    old_cells, new_cells = _cells(stored, old), _cells(wanted, new)
    is_extension = old_cells.keys() <= new_cells.keys()
    if not (is_extension or new_cells.keys() <= old_cells.keys()):
        remedy = "To extend it, keep all its bounds and swept values, and add to them; or give another --out"
        _refuse(store, _differing_keys(stored, wanted), remedy)
    shared = old_cells.keys() & new_cells.keys()
    if any(old_cells[cell][0] != new_cells[cell][0] for cell in shared):
        _refuse(store, ["bounds"])
    _require_same_sources(store, sources)
    for point in old.keys() & new.keys():
        _require_same_simulator(store, stored["conditions"][old[point]], wanted["conditions"][new[point]])
    # A condition whose effort has been raised starts afresh, and may measure another spacing.
    comparable = [cell for cell in shared if old_cells[cell][2] == new_cells[cell][2]]
    if any(old_cells[cell][1] != new_cells[cell][1] for cell in comparable):
        _refuse(store, ["the bounds or spacings that it resolves to"])

    larger, numbers = (wanted, new) if is_extension else (stored, old)
    moved = [numbers[point] for point in old]
    manifest = stored | {
        "study": _with_most_trials(larger["study"], stored, wanted),
        "seed": larger["seed"],
        "files": wanted["files"] | stored["files"],
        "conditions": larger["conditions"],
        "series": [series | {"condition": moved[series["condition"]]} for series in stored["series"]],
        "runs": stored["runs"] + [run for run in wanted["runs"] if run not in stored["runs"]],
    }
    # A definition added to a plug-in binds the store only once rows may rest on it.
    for key in ("plugin_hashes", "plugin_statements"):
        manifest[key] = stored[key] | wanted[key] if len(new_cells) > len(shared) else wanted[key] | stored[key]
    return manifest, [numbers[point] for point in new]


def _with_most_trials(study: dict[str, Any], stored: Manifest, wanted: Manifest) -> dict[str, Any]:
    """Return the study with the `trials` and `stop` under which the store shows the most.

    A fixed number of trials goes before stopping when decided, whose `trials` is only a limit.
    """
    fullest = max(stored, wanted, key=lambda one: (not stops_when_decided(one), one["study"]["trials"]))["study"]
    study = {key: value for key, value in study.items() if key != "stop"}
    return study | {key: fullest[key] for key in ("trials", "stop") if key in fullest}


def as_stored(stored: Manifest, wanted: Manifest) -> dict[int, dict[str, Any]]:
    """Map the number of each wanted condition that the store has too to its entry in the stored manifest."""
    old, new = _matched_points(stored, wanted)
    return {new[point]: stored["conditions"][old[point]] for point in old.keys() & new.keys()}


def salt_for(manifest: Manifest, condition: int, bounds: list[str], effort: Effort) -> str:
    """Return the salt of a series, which goes into the checksum of each of its parts.

    It is the same wherever the same series is computed, and different for any other. So a part that was copied from
    another study fails its checksum.
    """
    entry = manifest["conditions"][condition]
    described = bound_descriptions(manifest, entry)
    point = _point(manifest, entry)
    code = manifest["plugin_statements"], manifest["files"], entry["inputs"]
    return checksum([point, [(name, described[name]) for name in bounds], code, effort, manifest["draws"]])[:16]


def _point(manifest: Manifest, condition: dict[str, Any]) -> dict[str, Any]:
    """Return all the settings that define a condition's trials, in a canonical form.

    The form is the same whether a value was swept, stated or left to its default.
    """
    stated = LATER_KEYS | manifest["study"] | condition["values"]
    point = {key: stated[key] for key in CONDITION_KEYS}
    for table in TABLES:
        swept = {k.partition(".")[2]: v for k, v in condition["values"].items() if k.startswith(f"{table}.")}
        settings = {"kind": point[table]} if isinstance(point[table], str) else point[table]
        if isinstance(settings, dict) or swept:  # else it is absent, or an object described as a list
            merged = (settings or {}) | swept
            point[table] = merged if "python" in merged else with_defaults(table, merged)
    return _canonical(point)


def _canonical(table: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(table), parse_float=_parse_number))


def _parse_number(text: str) -> float:
    """Parse a JSON float, as an integer if it is whole, so that 1.0 and 1 give the same checksum."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _matched_points(stored: Manifest, wanted: Manifest) -> list[dict[tuple[str, int], int]]:
    """Return the `_numbered_points` of both manifests, under keys that are equal where their conditions match.

    A swept bound tells conditions apart only if both studies list it. Otherwise any of its conditions matches.
    """
    swept = {name for one in (stored, wanted) for name in one["conditions"][0].get("swept_bounds", ())}
    shared = swept.intersection(*(bound_descriptions(one, one["conditions"][0]) for one in (stored, wanted)))
    return [_numbered_points(one, shared) for one in (stored, wanted)]


def _numbered_points(manifest: Manifest, bounds: Collection[str]) -> dict[tuple[str, int], int]:
    """Map (the checksum of its point and of these bounds' entries, its occurrence) to each condition's number.

    The occurrence counts from 1, and is needed since a sweep may repeat a point.
    """
    occurrences = Counter[str]()
    numbers = {}
    for index, condition in enumerate(manifest["conditions"]):
        entries = {name: entry for name, entry in bound_descriptions(manifest, condition).items() if name in bounds}
        point = checksum([_point(manifest, condition), _canonical(entries)])
        occurrences[point] += 1
        numbers[point, occurrences[point]] = index
    return numbers


def _cells(manifest: Manifest, points: dict[tuple[str, int], int]) -> dict[Any, tuple[Any, Any, Any]]:
    """Map each (point, bound's name) to the bound's entry in the study, what it resolved to, and the effort."""
    cells = {}
    for point, condition in zip(points, manifest["conditions"], strict=True):
        described = bound_descriptions(manifest, condition)
        for entry in condition["bounds"]:
            is_admissible = entry["first_admissible_spacing"] is None
            resolved = entry["spacing"], entry["target"], is_admissible, condition["total_bits"], condition["loss_max"]
            definition = described[entry["bound"]], entry.get("metrics"), entry.get("side")
            cells[point, entry["bound"]] = definition, resolved, condition["effort"]
    return cells


def _differing_keys(stored: Manifest, wanted: Manifest) -> list[str]:
    """Return the study's keys whose values differ between the manifests, or ["sweep"] if no single key's do."""

    def values(manifest: Manifest) -> dict[str, set[str]]:
        points = [_point(manifest, condition) for condition in manifest["conditions"]]
        described = [_canonical(bound_descriptions(manifest, condition)) for condition in manifest["conditions"]]
        bounds = {checksum(item) for entries in described for item in entries.items()}
        return {key: {checksum(point[key]) for point in points} for key in CONDITION_KEYS} | {"bounds": bounds}

    old, new = values(stored), values(wanted)
    return [key for key in old if old[key] != new[key]] or ["sweep"]


def _require_same_simulator(store: Store, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Raise `InputError` if a condition's plug-ins compute with other values than before, or need another burn-in.

    `stored` and `wanted` are that condition's entries in the two manifests. Their `inputs` map the name of each such
    value to its hash: see inputs.py.
    """
    # A name may end in "|" and library versions. So only hashes that were taken under the same versions are compared.
    comparable = stored["inputs"].keys() & wanted["inputs"].keys()
    changed = {name.partition("|")[0] for name in comparable if stored["inputs"][name] != wanted["inputs"][name]}
    if changed:
        _refuse(store, sorted(changed), "Put back what changed, or give another --out")
    # The tests of a simulator may choose another burn-in once a condition has moved to float64 or a larger sample.
    raised_burn_ins = {entry["burn_in"] if entry["is_burn_in_raised"] else None for entry in (stored, wanted)}
    if stored["effort"] == wanted["effort"] and len(raised_burn_ins) > 1:
        if store.manifest["draws"] < DRAWS:
            refuse_other_draws(store)
        _refuse(store, [f"the burn-in that it needs, which is now {wanted['burn_in']:,} steps"])


def require_same_files(store: Store, folder: Path) -> None:
    """Raise `InputError` if a file that the plug-ins read has changed. Names are relative to the study's `folder`."""
    files = store.manifest["files"]
    if changed := [name for name, digest in files.items() if digest not in (None, file_digest(folder / name))]:
        remedy = "A plug-in reads that; put back what it held, or give another --out"
        _refuse(store, [f"the file {name}" for name in changed], remedy)


def refuse_other_draws(store: Store) -> NoReturn:
    """Raise the `InputError` for a store whose trials had other random numbers than this release gives them."""
    raise InputError(
        f"the numbers in {store.folder} came from other draws, those of an earlier qbjax, so no trial can be added to "
        "them. They still open with `qbjax report`. To go on, run the study into a new folder with --out"
    )


def _require_same_sources(store: Store, sources: Mapping[str, SourceFile]) -> None:
    """Raise `InputError` if a plug-in file was edited in a way that could change the stored trials.

    Comments, docstrings, layout, and new definitions that the old code cannot see do not count.
    """
    hashes, statements = store.manifest["plugin_hashes"], store.manifest["plugin_statements"]
    edited = [name for name in sorted(sources) if hashes.get(name, sources[name].sha256) != sources[name].sha256]
    if changed := [name for name in edited if name not in statements or not sources[name].keeps(statements[name])]:
        _refuse(store, [f"the source of {name}" for name in changed])


def _refuse(store: Store, keys: list[str], remedy: str = "Give another --out") -> NoReturn:
    raise InputError(f"{store.folder} holds a different study, which differs in {', '.join(keys)}. {remedy}")
