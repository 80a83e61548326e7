"""Turning a counterexample into a coverage study that reproduces it."""

import math
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from qbjax.bounds import Bound
from qbjax.falsification.attempt import Attempt, any_model
from qbjax.falsification.setting import LONGEST_STUDY

PLUGIN = Path(__file__).parent / "plugins/loss_processes.py"

_MOST_MODEL_BITS = 10
_LEAST_TRIALS, _MOST_TRIALS = 1000, 2_000_000
_QUICK_LOSSES, _MOST_LOSSES = 10**8, 4 * 10**9
_SURE_ERRORS = 4.5


class Difficulty(IntEnum):
    """How hard it is for a study to show that a rate is over δ."""

    QUICK = 0
    MANY_TRIALS = 1
    MINUTES = 2
    IMPRACTICAL = 3


class Reproduction(NamedTuple):
    """The size of a study that would show an attempt's violation rate."""

    models: int
    """How many of the 2ᴷ models are simulated."""
    trials: int
    difficulty: Difficulty

    @property
    def is_quick(self) -> bool:
        return self.difficulty == Difficulty.QUICK

    @property
    def is_measurable(self) -> bool:
        return self.difficulty < Difficulty.IMPRACTICAL


def plan_reproduction(attempt: Attempt) -> Reproduction:
    """Plan a study with enough trials that its verdict is `violated` on all but about one seed in 100,000.

    If no practical study has so many, the plan is a small one, marked `IMPRACTICAL`.
    """
    setting = attempt.setting
    bits = min(setting.bits, _MOST_MODEL_BITS)
    rate = any_model(attempt.chance.limits(1e-3)[0], bits)
    needed = trials_to_detect(rate, setting.delta, errors_at_delta=2)
    simulated_losses = max(needed, _LEAST_TRIALS) * max(setting.n, 128) * 2**bits
    if needed > _MOST_TRIALS or simulated_losses > _MOST_LOSSES or setting.n > LONGEST_STUDY:
        return Reproduction(1 if setting.n > 1000 else 2**bits, _LEAST_TRIALS, Difficulty.IMPRACTICAL)
    if simulated_losses > _QUICK_LOSSES:
        difficulty = Difficulty.MINUTES
    elif needed > 2 * _LEAST_TRIALS:
        difficulty = Difficulty.MANY_TRIALS
    else:
        difficulty = Difficulty.QUICK
    return Reproduction(2**bits, math.ceil(max(needed, 1) / _LEAST_TRIALS) * _LEAST_TRIALS, difficulty)


def trials_to_detect(rate: float, delta: float, *, errors_at_delta: float) -> float:
    """Return how many trials make it all but sure that the measured rate is `errors_at_delta` standard errors over δ.

    `rate` is the true rate. If it is not over δ, the result is infinite.
    """
    scatter = errors_at_delta * math.sqrt(delta * (1 - delta)) + _SURE_ERRORS * math.sqrt(rate * (1 - rate))
    return (scatter / (rate - delta)) ** 2 if rate > delta else math.inf


def study_table(attempt: Attempt, entry: Any, bound: Bound) -> dict[str, Any]:
    """Return the keys of a study that reproduces the attempt, with the plug-ins of `loss_processes.py`.

    Model j predicts coordinate j of x, and y is 0. So its squared error is its own copy of the process. `entry` is the
    bound as the study is to list it. A record is cut to `LONGEST_STUDY`, so that the study can run.
    """
    setting = attempt.setting
    reproduction = plan_reproduction(attempt)
    system = attempt.process.system_table(setting.scale)
    n = min(setting.n, LONGEST_STUDY)
    bounded = {"kind": "truncated", "tolerance": math.sqrt(setting.loss_max)}
    table: dict[str, Any] = {
        "n": n,
        "delta": setting.delta,
        "trials": reproduction.trials,
        "bounds": [entry],
        "spacing": setting.spacing,
        "event": "uniform",
        "system": system | {"kind": f"{PLUGIN}:{system['kind']}", "models": reproduction.models},
        "model": {"kind": f"{PLUGIN}:Readers", "models": reproduction.models, "total_bits": setting.bits},
        "loss": bounded if setting.loss_max < math.inf else {"kind": "unclipped"},
    }
    if bound.is_held_out:  # one pair is enough to choose the only model
        table |= {"n": n + 1, "training": 1 / (n + 1), "epsilon": 0, "event": "fitted"}
    horizon = int(setting.terms.horizon)
    if horizon > 1:
        table |= {"n": n + horizon - 1, "horizon": horizon}
    if "kappa" in bound.needs:
        table["kappa"] = max(1.0, float(setting.terms.kappa))
    return table
