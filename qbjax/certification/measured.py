"""A model's RMS errors on a record. They are measurements, and no bound covers them."""

from typing import Any

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.running import Runnable, Series

MOST_FREE_ROWS = 2**20
_DIVERGED = 1e100


def rms_errors(model: Runnable, series: Series, rows: Array) -> dict[str, Any]:
    """Return the one-step and free-running RMS errors on `rows`, with the output's standard deviation.

    The free run restarts after each break in `rows`, and so in each experiment. Its error is None for a switched model,
    and if it diverges.
    """
    one_step, run_rows = series.y[rows] - model.forecasts(series, rows), rows[:MOST_FREE_ROWS]
    spread, free_error = float(series.y[rows].std()), None
    if len(one_step) == 1:
        # Integers saturate, so there a run that diverges stays finite.
        divergence_limit = spread if isinstance(model, IntegerModel) and not model.is_stable else _DIVERGED
        free_error = (
            error
            if (error := rms_of(series.y[run_rows] - model.free_run(series, run_rows))) < divergence_limit
            else None
        )
    return {
        "one_step": rms_of(abs(one_step).min(0)),
        "free_running": free_error,
        "free_running_rows": len(run_rows) if len(one_step) == 1 else 0,
        "output_std": spread,
    }


def rms_of(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))
