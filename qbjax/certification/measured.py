"""A model's errors on a record, as they were measured. No bound covers them."""

from typing import Any

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.running import Runnable, Series

MOST_FREE_ROWS = 2**20
_DIVERGED = 1e100


def rms_errors(model: Runnable, series: Series, rows: Array) -> dict[str, Any]:
    """The free run restarts in each experiment. Its error is None for a switched model, and if it diverges."""
    one_step, run = series.y[rows] - model.forecasts(series, rows), rows[:MOST_FREE_ROWS]
    spread, free = float(series.y[rows].std()), None
    if len(one_step) == 1:
        # Integers saturate, so there a run that diverges stays finite.
        most = spread if isinstance(model, IntegerModel) and not model.is_stable else _DIVERGED
        free = error if (error := rms_of(series.y[run] - model.free_run(series, run))) < most else None
    return {
        "one_step": rms_of(abs(one_step).min(0)),
        "free_running": free,
        "free_running_rows": len(run) if len(one_step) == 1 else 0,
        "output_std": spread,
    }


def rms_of(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))
