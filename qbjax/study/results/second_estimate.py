"""Whether the trials' own records bear out a true risk.

One fixed model, the witness, is run over the points that a bound uses in each trial. Those mean losses are independent,
and if the true risk is right they have it for their expectation.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr, stdtrit

from qbjax.arrays import Array
from qbjax.study.store.manifest import loss_max_of
from qbjax.study.trial.findings import WITNESS_FIELDS
from qbjax.study.trial.verdict import DECISIVE_ERRORS

_NEGLIGIBLE = 0.01
_FALSE_ALARM = 1e-7
_CHEAP_FALSE_ALARM = 0.02
"""The worst false-alarm rate that is accepted where an alarm costs no more than a larger reference sample."""
_STAKES = np.geomspace(2.0**-14, 0.99, 24)


def contradiction(condition: dict[str, Any], bound: dict[str, Any], trials: pd.DataFrame) -> tuple[float, float] | None:
    """Return the witness's mean loss and its true risk if they differ by more than chance explains, or else None.

    A difference of 1% of the risk, plus five of its standard errors, is always allowed. Beyond that, any of three tests
    raises the alarm: Student's t, a betting test, and Chernoff's bound for a loss with a maximum.

    Args:
        condition, bound: their entries in the manifest.
        trials: a row for each trial of the condition.
    """
    columns = [f"{bound['bound']}.{field}" for field in WITNESS_FIELDS]
    if columns[0] not in trials:
        return None
    rows = trials.loc[trials[f"{bound['bound']}.outcome"] != "failed", columns].to_numpy(float)
    losses, risks, errors = rows[np.isfinite(rows).all(1)].T
    if len(losses) < 2:
        return None
    if bound["target"] != "path":  # it is the same risk in every trial, so take it where the sample was largest
        risks = np.full_like(risks, risks[errors.argmin()])
    loss, risk, count, loss_max = losses.mean(), risks.mean(), len(losses), loss_max_of(condition)
    slack = DECISIVE_ERRORS * errors.min() + _NEGLIGIBLE * risk + 1e-30
    if abs(loss - risk) <= slack:
        return None

    # The error has a floor: all the trials may have missed one independent piece of a record in which the loss is M.
    piece = min(1, max(1 / bound["size"], (condition["memory"] or math.inf) / condition["n"]))
    error = max((losses - risks).std(ddof=1) / count**0.5, piece * loss_max / count if loss_max < math.inf else 0)
    is_far = abs(loss - risk) - slack > -stdtrit(count - 1, _FALSE_ALARM) * error

    # Student's t is blind to a few trials with a large loss, and is weak with few trials. These tests are neither.
    nearest = risk + math.copysign(slack, loss - risk)
    may_enlarge = errors.min() > 0 and not condition["effort"]["is_enlarged"]
    level = -math.log(_CHEAP_FALSE_ALARM if may_enlarge else _FALSE_ALARM)
    has_excess = loss > risk and _log_wealth(losses / (risks + slack)) > level
    is_unlikely = loss_max < math.inf and count * _divergence(loss / loss_max, nearest / loss_max) > -math.log(
        _FALSE_ALARM
    )
    return (loss, risk) if is_far or has_excess or is_unlikely else None


def _log_wealth(ratios: Array) -> float:
    """Return the log of the wealth from the best constant bet that `ratios` exceed 1, starting from a wealth of 1.

    If their means do not exceed 1, the result passes −ln α with probability at most α.
    """
    return float(np.log1p(_STAKES[:, None] * (ratios - 1)).sum(1).max())


def _divergence(share: float, other: float) -> float:
    """Return the Kullback-Leibler divergence between coins of these biases: the exponent of Chernoff's bound."""
    share, other = np.clip([share, other], 0, 1)
    return float(rel_entr(share, other) + rel_entr(1 - share, 1 - other))
