"""A model's RMS errors on a record. They are measurements, and no bound covers them."""

from typing import Any

import numpy as np

from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.running import ArxModel
from qbjax.records.arx import Signals

MOST_FREE_ROWS = 2**20
_DIVERGED = 1e100


def rms_errors(model: ArxModel, signals: Signals, rows: np.ndarray) -> dict[str, Any]:
    """Return the one-step and free-running RMS errors on `rows`, with the output's standard deviation.

    The free run restarts after each break in `rows`, and so in each experiment. Its error is None for a switched model,
    and if it diverges.
    """
    one_step = signals.y[rows] - model.forecasts(signals, rows)
    run_rows = rows[:MOST_FREE_ROWS]
    spread = float(signals.y[rows].std())
    free_error = None
    if len(one_step) == 1:
        # Integers saturate, so there a run that diverges stays finite.
        divergence_limit = spread if isinstance(model, IntegerModel) and not model.is_stable else _DIVERGED
        error = root_mean_square(signals.y[run_rows] - model.free_run(signals, run_rows))
        free_error = error if error < divergence_limit else None
    return {
        "one_step": root_mean_square(abs(one_step).min(0)),
        "free_running": free_error,
        "free_running_rows": len(run_rows) if len(one_step) == 1 else 0,
        "output_std": spread,
    }


def root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
