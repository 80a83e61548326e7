"""From a row for each trial to a row for each bound: rates, intervals, verdicts and tightness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from qbjax.bounds.bound import CLAIM, SIGNS
from qbjax.study.results.doubts import Doubt
from qbjax.study.trial.verdict import INFORMATIVE_TIGHTNESS, coverage, needed_share

_MEASURES = (
    "trials",
    "failed",
    "undecided",
    "violations",
    "rate",
    "ci_low",
    "ci_high",
    "verdict",
    "tightness",
    "tightness_error",
    "mean_empirical",
    "mean_upper",
    "mean_risk",
    "risk_error",
    "baseline_risk",
    "saturated",
)


def summary_row(
    condition: dict[str, Any],
    bound: dict[str, Any],
    rows: pd.DataFrame,
    doubts: Sequence[Doubt] = (),
    *,
    stops_when_decided: bool = False,
) -> dict[str, Any]:
    """Return the summary's row for one bound of one condition, without the figures that `doubts` withhold.

    `condition` and `bound` are their entries in the manifest, and `rows` has a row for each trial.
    """
    side = bound.get("side", "upper")
    is_inadmissible = bound["first_admissible_spacing"] is not None
    outcome = f"{bound['bound']}.outcome"
    measures: dict[str, Any] = dict.fromkeys(_MEASURES)
    metrics = {name: _mean_and_error(np.zeros(0)) for name in bound.get("metrics", ())}
    if is_inadmissible:
        measures["verdict"] = "inadmissible"
    elif outcome not in rows or not len(rows):
        measures |= {"trials": 0, "verdict": "inconclusive"}
    else:
        # A bound that was added to a store may lack trials that the others have.
        bound_rows = rows.dropna(subset=outcome) if rows[outcome].hasnans else rows
        measures |= _measure(bound["bound"], SIGNS[side], condition["delta"], bound_rows, stops_when_decided)
        if bound["target"] == CLAIM:
            measures |= dict.fromkeys(("mean_empirical", "baseline_risk"))
        for doubt in doubts:
            measures |= _withheld(doubt, bound)
        if not any(bound["bound"] in doubt.bounds for doubt in doubts):
            metrics = {name: _mean_and_error(sound_values(bound_rows, bound["bound"], name)) for name in metrics}
    return {
        "condition": condition["values"],
        "bound": bound["bound"],
        "event": condition["event"],
        "target": bound["target"],
        "side": side,
        "spacing": bound["spacing"],
        "delta": condition["delta"],
        **measures,
        "mixing": bound["mixing"],
        "total_bits": condition["total_bits"],
        "first_admissible_spacing": bound["first_admissible_spacing"],
        "informative": None if measures["tightness"] is None else measures["tightness"] >= INFORMATIVE_TIGHTNESS,
        "precision": condition["precision"],
        "burn_in": condition["burn_in"],
        "reference_points": condition["reference_points"] if bound["target"] not in (CLAIM, "path") else None,
        "metrics": metrics,
    }


def sound_values(trials: pd.DataFrame, bound: str, column: str) -> np.ndarray:
    """Return one of a bound's columns, such as "upper", in float64 and without the trials that it failed or lacks."""
    outcomes = trials[f"{bound}.outcome"]
    return trials[f"{bound}.{column}"].to_numpy(float)[(outcomes.notna() & (outcomes != "failed")).to_numpy()]


def _mean_and_error(values: np.ndarray) -> dict[str, float | None]:
    """Return a metric's mean and its standard error, or neither if a value is not finite: the rest would be biased."""
    count = len(values) if np.isfinite(values).all() else 0
    return {
        "mean": float(values.mean()) if count else None,
        "error": float(values.std(ddof=1) / count**0.5) if count > 1 else None,
    }


def has_quantile(trials: int, share: float) -> bool:
    """Whether so many trials can estimate the 1 − `share` quantile.

    That takes 1 / `share` of them: the largest of fewer tends to lie below the quantile.
    """
    return trials * share >= 1 - 1e-9


def _withheld(doubt: Doubt, bound: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a bound's row that a doubt replaces, with their new values."""
    changes: dict[str, Any] = {"baseline_risk": None} if doubt.voids_risk else {}
    if bound["bound"] not in doubt.bounds:
        return changes
    changes["verdict"] = "inconclusive"
    if doubt.voids_rate:
        changes |= {"ci_low": 0.0, "ci_high": 1.0, "tightness": None, "tightness_error": None}
    if doubt.voids_risk and bound["target"] != CLAIM:
        changes |= {"mean_risk": None, "risk_error": None}
    return changes


def _measure(name: str, sign: int, delta: float, rows: pd.DataFrame, stops_when_decided: bool) -> dict[str, Any]:
    """Return the counts, the interval, the verdict, the tightness and the means of the bound `name` over `rows`.

    The tightness and the means leave out the failed trials.
    """
    trials, counts = len(rows), rows[f"{name}.outcome"].value_counts()
    failed, undecided, violations = (int(counts.get(key, 0)) for key in ("failed", "undecided", "violated"))
    measures = {
        "trials": trials,
        "failed": failed,
        "undecided": undecided,
        "violations": violations,
        "rate": violations / trials,
        **coverage(violations, failed + undecided, trials, delta, stops_when_decided=stops_when_decided)._asdict(),
        "baseline_risk": float(rows["baseline_risk"].iloc[0]),
        "saturated": int((rows["saturated"] > 0).sum()) if "saturated" in rows else None,
    }
    if failed == trials:
        return measures
    empirical, upper, risk, error = (
        sound_values(rows, name, column) for column in ("empirical", "upper", "risk", "risk_error")
    )
    if has_quantile(trials - failed, delta):
        shares = needed_share(sign * empirical, sign * upper, sign * risk)
        measures["tightness"] = float(np.quantile(shares, 1 - delta, method="inverted_cdf"))
        measures["tightness_error"] = float(np.median(error / np.maximum(sign * (upper - empirical), 1e-30)))
    return measures | {
        "mean_empirical": float(empirical.mean()),
        "mean_upper": float(upper.mean()),
        "mean_risk": float(risk.mean()),
        "risk_error": float(error.mean()),
    }
