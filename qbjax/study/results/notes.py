"""The notes that go with a summary: what a reader should know of its assumptions, failures and missing trials."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from qbjax.bounds.bound import CLAIM
from qbjax.study.results.doubts import Doubt
from qbjax.study.results.labels import condition_label
from qbjax.study.results.summary import sound_values
from qbjax.study.store.manifest import Manifest, loss_max_of, stops_when_decided
from qbjax.study.trial.stopping import fewest_trials_to_hold
from qbjax.study.trial.verdict import Status, is_weak

FITTED_EVENT = "The event is that the fitted model violates: a lower bound on the rate at which any model does."
MIXING_NOTES = {
    "assumed": "Rows with mixing `assumed` rest on a β, ρ or κ that was stated or ignored, not derived.",
    "estimated": "Rows with mixing `estimated` use an upper confidence limit on β from simulation.",
}


def prefix_for(values: dict[str, Any]) -> str:
    """Return the prefix that says which condition a note is about, or nothing if no key is swept."""
    return f"With {condition_label(values)}: " if values else ""


def notes_on(
    rows: list[dict[str, Any]],
    trials: pd.DataFrame,
    manifest: Manifest,
    condition: dict[str, Any],
    doubts: list[Doubt],
    is_decided: bool,
) -> list[str]:
    """Return the notes on one condition, from its `rows` of the summary and the rows of its `trials`.

    `is_decided` says that the condition stopped because every bound had its verdict.
    """
    wanted, is_stored = manifest["study"]["trials"], "series" in manifest
    where, loss_max, notes = prefix_for(rows[0]["condition"]), loss_max_of(condition), []
    for row in rows:
        name = row["bound"]
        if row["verdict"] == "inadmissible":
            notes.append(
                f"{where}`{name}` is inadmissible: at spacing {row['spacing']}, mixing leaves nothing of "
                f"δ = {row['delta']:g}. The first spacing that would do is {row['first_admissible_spacing']}."
            )
            continue
        if row["trials"] < wanted and not is_decided:
            rest = "are stored; run the study again to finish" if is_stored else "were run; only --out can resume"
            notes.append(f"{where}Only {row['trials']:,} of {wanted:,} trials {rest}.")
        if row["failed"]:
            notes += [where + note for note in _failure_notes(trials, name, loss_max, condition.get("has_own_loss"))]
        if row["verdict"] == "inconclusive" and not any(name in doubt.bounds for doubt in doubts):
            notes += [where + note for note in _open_verdict_notes(row, manifest)]
        if row["mean_upper"] in (np.inf, -np.inf):
            count = (np.isinf(trials[f"{name}.upper"]) & (trials[f"{name}.outcome"] == "covered")).sum()
            value = "+∞" if row["mean_upper"] > 0 else "−∞"
            notes.append(f"{where}In {count:,} trials `{name}` is {value}: they count as covered, and are vacuous.")
        if row["side"] == "lower":
            notes.append(f"`{name}` is a lower bound: its value is listed as `upper`, and the risk must reach it.")
        for metric in row["metrics"] if row["trials"] else ():
            if count := int((~np.isfinite(sound_values(trials, name, metric))).sum()):
                notes.append(f"{where}In {count:,} trials `{name}.{metric}` is not finite, so it has no mean.")
        if row["saturated"]:
            notes.append(
                f"{where}In {row['saturated']:,} trials a parameter lay outside the quantizer's range and saturated."
            )
        if row["mixing"] in MIXING_NOTES:
            notes.append(MIXING_NOTES[row["mixing"]])
    if len(trials) and (lost := trials["lost_reference_stretches"].iloc[0]):
        notes.append(
            f"{where}{lost} of the reference sample's 64 stretches were not finite and were left out, "
            "so the true risks describe only records that stay finite."
        )
    if stops_when_decided(manifest):
        notes.append(
            "Each condition stops once its bounds have verdicts, so the intervals are valid at any stopping time."
        )
    if any(map(is_weak, rows)):
        notes.append(
            "`holds (weak)` is weak evidence: with a tightness under 0.5, the study would have passed a bound of half "
            "the width too. `qbjax falsify BOUND` searches for a process that breaks it."
        )
    if rows[0]["event"] == "fitted" and any(row["target"] != CLAIM for row in rows):
        notes.append(FITTED_EVENT)
    if any(row["violations"] == 0 and row["tightness"] is not None for row in rows):
        notes.append("Where no trial violates, `qbjax tail STUDY.toml` measures the rate, for a simulator in JAX.")
    return notes


def _failure_notes(trials: pd.DataFrame, bound: str, loss_max: float, has_own_loss: bool | None) -> Iterator[str]:
    """Yield a note for each cause of the trials in which this bound failed."""
    statuses = trials.loc[trials[f"{bound}.outcome"] == "failed", f"{bound}.status"].cat.codes
    out_of_range = f"a loss outside [0, its maximum = {loss_max:g}], or " if has_own_loss else ""
    places = {
        Status.INVALID_FIT: " in their record or their fit",
        Status.INVALID_LOSS: " in their record or their losses",
        Status.INVALID_BOUND: f" as the value of `{bound}`",
        Status.INVALID_RISK: f" as the true value for `{bound}`",
    }
    for status, count in statuses.value_counts().sort_index().items():
        if status == Status.RISK_OUT_OF_RANGE:
            yield (
                f"{count:,} trials have a risk outside [0, M = {loss_max:g}], and are counted as failed. "
                "Check the loss's maximum, and any risk that the system states."
            )
        else:
            cause = f"{out_of_range}a value that is not finite{places.get(status, '')}"
            yield f"{count:,} trials met {cause}, and are counted as failed."


def _open_verdict_notes(row: dict[str, Any], manifest: Manifest) -> list[str]:
    """Return a note on why a row with no doubt on it is inconclusive. Failed trials have a note of their own."""
    if not row["trials"] or row["failed"]:
        return []
    if row["undecided"] and row["risk_error"]:
        return [
            f"In {row['undecided']:,} trials `{row['bound']}` is too close to call: the true risk is known to "
            f"±{row['risk_error']:.2g}, allowing for any rare regime that the sample has missed. Raise "
            "reference_points, or give the simulator an exact risk."
        ]
    if row["undecided"]:
        return [f"In {row['undecided']:,} trials `{row['bound']}` is too close to call: it is met to within rounding."]
    needed = math.ceil(math.log(0.025) / math.log1p(-row["delta"]))
    needed = fewest_trials_to_hold(row["delta"]) if stops_when_decided(manifest) else needed
    remedy = f"`holds` takes at least {needed:,}" if row["trials"] < needed else "run more"
    tightness = " The tightness takes 1/δ." if row["tightness"] is None else ""
    return [f"{row['trials']:,} trials are too few to tell a rate from δ = {row['delta']:g}; {remedy}.{tightness}"]
