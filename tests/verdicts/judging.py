"""One drawn simulator, one study of it, and whether the verdict is the right one."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.stats import binomtest

import qbjax
from tests.verdicts.simulators import KINDS

RIGHT, WITHHELD, WRONG = "right", "withheld", "wrong"
_TRIALS, _LEAST_DELTA = 400, 0.01
_FALSE_ALARM = 1e-6


class Zero:
    def members(self):
        return jnp.zeros((1, 1))

    def predict(self, params, x):
        return params[0]


def at_most_delta(losses, terms):
    """It holds in every trial if the risk is at most δ, and otherwise in none. That tests the true risk."""
    return terms.delta + 0 * losses.mean()


def by_first_loss(losses, terms):
    """It fails if the record's first point has a loss. From a stationary start, its rate is the risk itself."""
    return jnp.where(losses.array()[0] > 0, -1.0, jnp.inf)


class Case(NamedTuple):
    kind: str
    outcome: str
    risk: float
    delta: float
    rows: list[dict]
    notes: list[str]


def run_case(number):
    """The cases take turns among the kinds. δ is the exact risk times 0.5, 0.8, 1.25 or 2, or 0.01 in place of less."""
    kind, rng = KINDS[number % len(KINDS)], np.random.default_rng(number)
    system, tolerance, risk = kind(rng)
    factor = rng.choice([factor for factor in (0.5, 0.8, 1.25, 2) if factor * risk < 1])
    delta = factor * risk if factor < 1 else max(factor * risk, _LEAST_DELTA)
    study = {"n": 1000, "trials": _TRIALS, "seed": number, "delta": delta, "system": system, "model": Zero()}
    loss = {"kind": "exceedance", "tolerance": tolerance}
    result = qbjax.run(study | {"loss": loss, "mixing": "ignore", "bounds": [at_most_delta, by_first_loss]})

    of_risk, of_start = rows = result.rows()
    right_verdict = "holds" if risk <= delta else "violated"
    outcome = {right_verdict: RIGHT, "inconclusive": WITHHELD}.get(of_risk["verdict"], WRONG)
    is_start_judged = of_start["ci_low"] > 0 or of_start["ci_high"] < 1
    if is_start_judged and binomtest(of_start["violations"], _TRIALS, risk).pvalue < _FALSE_ALARM:
        outcome = WRONG
    return Case(kind.__name__.replace("_", " "), outcome, risk, delta, rows, result.notes())
