"""Everything about a run except its rows, as plain JSON: enough to summarise it without running any code."""

import math
import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from qbjax.study.spec.bound_names import swept_entries
from qbjax.study.spec.source import SourceFile
from qbjax.study.spec.study_file import TABLES, Study, stated_values
from qbjax.study.store.description import describe
from qbjax.version import __version__

if TYPE_CHECKING:
    from qbjax.study.spec.conditions import Condition

FORMAT_VERSION = 3
DRAWS = 3
"""The version of the scheme that gives trial i its random numbers.

In version 1 they depend on n. In version 2, users' code gets qbjax's own kind of key, and not JAX's.
"""

Manifest = dict[str, Any]


def make_manifest(
    study: Study, conditions: list["Condition"], sources: Mapping[str, SourceFile], devices: list[str]
) -> Manifest:
    """Return the manifest of a run. A store adds the `series`, and fills in `files` and each condition's `inputs`."""
    tables = {key: {"kind": value} for key in TABLES if isinstance(value := getattr(study, key), str)}
    return {
        "format_version": FORMAT_VERSION,
        "study": describe(stated_values(study) | tables),
        "seed": study.seed,
        "draws": DRAWS,
        "files": {},
        "plugin_hashes": {name: source.sha256 for name, source in sources.items()},
        "plugin_statements": {name: source.statement_hashes() for name, source in sources.items()},
        "conditions": [_condition_entry(study, condition) for condition in conditions],
        "runs": [{"versions": dict(_versions()), "devices": devices}],
    }


def measured_bounds(condition: dict[str, Any]) -> list[str]:
    """Return the names of a condition's bounds that have columns in its rows. An inadmissible bound has none."""
    return [entry["bound"] for entry in condition["bounds"] if entry["first_admissible_spacing"] is None]


def stops_when_decided(manifest: Manifest) -> bool:
    """Whether each condition ends once its bounds have their verdicts, and not after a fixed number of trials."""
    return manifest["study"].get("stop") == "decided"


def bound_descriptions(manifest: Manifest, condition: dict[str, Any]) -> dict[str, Any]:
    """Map the name of each of a condition's bounds to its entry in the study's `bounds`, or to itself by default.

    The entry of a bound whose arguments are swept holds this condition's values of them.
    """
    names = [entry["bound"] for entry in condition["bounds"]]
    return dict(zip(names, manifest["study"]["bounds"] or names, strict=True)) | condition.get("swept_bounds", {})


def loss_max_of(condition: dict[str, Any]) -> float:
    """Return a condition's largest possible loss M. A manifest has None for an infinite M, which JSON cannot hold."""
    return math.inf if condition["loss_max"] is None else float(condition["loss_max"])


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy", "pandas", "pyarrow")}
    return {"qbjax": __version__, "python": platform.python_version(), **libraries}


def _condition_entry(study: Study, condition: "Condition") -> dict[str, Any]:
    from qbjax.study.targets.stationary import is_sampled

    sampling = condition.sampling
    swept = {entry["name"]: entry for entry in swept_entries(study.bounds, condition.label).values()}
    return {
        "values": describe(condition.label),
        **({"swept_bounds": describe(swept)} if swept else {}),
        "n": condition.n,
        "delta": condition.delta,
        "event": condition.event,
        "total_bits": condition.total_bits,
        "loss_max": condition.setup.loss.maximum if condition.setup.is_bounded else None,
        "has_own_loss": condition.has_user_loss,
        "notes": list(condition.notes),
        "precision": "float64" if condition.setup.is_float64 else "float32",
        "effort": condition.effort._asdict(),
        "burn_in": int(condition.setup.system.burn_in),
        "is_burn_in_raised": condition.is_burn_in_raised,
        "reference_points": sampling.points * 4**sampling.least_enlargements if is_sampled(condition.setup) else None,
        "memory": sampling.memory if sampling.memory < math.inf else None,
        "problem": condition.problem and condition.problem._asdict(),
        "inputs": {},
        "bounds": [
            {
                "bound": planned.name,
                "target": planned.target.name,
                **({"side": planned.bound.side} if planned.bound.sign < 0 else {}),
                "spacing": planned.terms.spacing if planned.bound.has_spacing else None,
                "size": planned.terms.size,
                "mixing": planned.mixing,
                "first_admissible_spacing": planned.first_admissible_spacing,
                **({"metrics": list(planned.adapter.metrics)} if planned.adapter.metrics else {}),
            }
            for planned in condition.bounds
        ],
    }
