"""Checking a stored manifest, and reading those of earlier formats as today's."""

import hashlib
import json
from typing import Any

from qbjax.study.spec.effort import Effort
from qbjax.study.store.manifest import Manifest, measured_bounds

_PATH_NOTE = "`{}` is judged against the path risk, the expected loss along each record's own states."


def checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def identity(manifest: Manifest) -> str:
    """Return the manifest's `id`: a hash of all that gives the stored rows their meaning."""
    keys = ["plugin_hashes", "conditions"] + (["plugin_statements", "series"] if manifest["format_version"] > 1 else [])
    keys += ["draws", "files"] if manifest["format_version"] > 2 else []
    return checksum([manifest["study"] | {"trials": None}, *(manifest[key] for key in keys)])


def require_unhashed_keys(manifest: Manifest) -> None:
    """Check the keys that `identity` leaves out, since they change as a store grows. Raises if one is malformed."""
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
    """Return the manifest with every key of today's format.

    No stored part changes, and `format_version` still says what is on the disk.
    """
    for version, upgrade in enumerate((_from_format_1, _from_format_2), start=1):
        manifest = upgrade(manifest) if manifest["format_version"] <= version else manifest
    return manifest


def _from_format_2(manifest: Manifest) -> Manifest:
    """Add the keys of format 3. A store of format 2 ran in float32, and lacks its burn-in and its plug-ins' inputs."""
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
    """Add the keys of format 2. A store of format 1 has one series for each condition, salted with the store's id."""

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
