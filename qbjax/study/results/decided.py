"""Which of a condition's trials count, in a study that stops when decided."""

from typing import Any

import numpy as np
import pandas as pd

from qbjax.study.store.manifest import measured_bounds
from qbjax.study.trial.stopping import trials_until_decided


def until_decided(condition: dict[str, Any], trials: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Return the trials up to the one that gives every bound its verdict, and whether there is such a one.

    Batches run ahead of that trial, and finish in any order. So the trials after it are left out, and so are those
    after a gap. Where a condition stops then follows from the study and the seed alone.

    Args:
        condition: its entry in the manifest.
        trials: a row for each trial that has run, in order.
    """
    columns = [f"{bound}.outcome" for bound in measured_bounds(condition)]
    if not len(trials) or not set(columns) <= set(trials):
        return trials.iloc[:0], False
    is_in_place = (trials["trial"] == np.arange(len(trials))) & trials[columns].notna().all(axis=1)
    trials = trials[is_in_place.cummin()]
    is_violated, is_covered = ((trials[columns] == outcome).to_numpy() for outcome in ("violated", "covered"))
    count = trials_until_decided(is_violated, is_covered, condition["delta"])
    return trials.iloc[:count], count is not None
