"""Checking a stored manifest, and reading those of earlier formats as today's."""

import hashlib
import json
from typing import Any

from qbjax.study.design.effort import Effort
from qbjax.study.results.manifest import Manifest, measured_bounds

_PATH_NOTE = "`{}` is judged against the path risk, the expected loss along each record's own states."


def checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def identity(manifest: Manifest) -> str:
    """A hash of all that gives the stored rows their meaning."""
    keys = ["plugin_hashes", "conditions"] + (["plugin_statements", "series"] if manifest["format_version"] > 1 else [])
    keys += ["draws", "files"] if manifest["format_version"] > 2 else []
    return checksum([manifest["study"] | {"trials": None}, *(manifest[key] for key in keys)])


def require_unhashed_keys(manifest: Manifest) -> None:
    """The keys that `identity` leaves out, since they change as a store grows."""
    runs, trials = manifest["runs"], manifest["study"]["trials"]
    forms = {
        "seed": manifest["seed"] == manifest["study"]["seed"],
        "trials": isinstance(trials, int) and trials > 0,
        "runs": isinstance(runs, list)
        and all(isinstance(run["versions"], dict) and isinstance(run["devices"], list) for run in runs),
    }
    if wrong := [key for key, is_right in forms.items() if not is_right]:
        raise ValueError(f"its {wrong[0]} is not as qbjax writes it")


def upgraded(manifest: Manifest) -> Manifest:
    """With every key of today's format. No part changes, and `format_version` still says what is on the disk."""
    for version, upgrade in enumerate((_from_format_1, _from_format_2), start=1):
        manifest = upgrade(manifest) if manifest["format_version"] <= version else manifest
    return manifest


def _from_format_2(manifest: Manifest) -> Manifest:
    """It ran in float32, and kept neither its burn-in nor anything that its plug-ins read."""
    study, effort = dict(manifest["study"]), Effort()._asdict()
    unknown = dict.fromkeys(("burn_in", "reference_points", "memory", "problem"))
    later = unknown | {"precision": "float32", "effort": effort, "is_burn_in_raised": False, "inputs": {}}
    return manifest | {
        "draws": study.pop("draws"),
        "study": study,
        "files": {},
        "conditions": [condition | later for condition in manifest["conditions"]],
        "series": [series | {"effort": effort} for series in manifest["series"]],
    }


def _from_format_1(manifest: Manifest) -> Manifest:
    def with_notes(condition: dict[str, Any]) -> dict[str, Any]:
        on_path = [entry["bound"] for entry in condition["bounds"] if entry["target"] == "path"]
        notes = [_PATH_NOTE.format(name) for name in on_path if name in measured_bounds(condition)]
        return condition | {"notes": condition["notes"] + notes}

    return manifest | {
        "study": manifest["study"] | {"draws": 1},
        "plugin_statements": {},
        "conditions": list(map(with_notes, manifest["conditions"])),
        "series": [
            {"condition": index, "bounds": measured_bounds(condition), "salt": manifest["id"]}
            for index, condition in enumerate(manifest["conditions"])
        ],
    }
