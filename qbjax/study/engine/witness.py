"""The witness: one fixed model, whose mean loss on the trials' own records is a second estimate of its true risk.

The records hold far more points than the reference sample, and are independent of it. results/second_estimate.py
compares the two.
"""

import jax
import numpy as np

from qbjax._xla.programs import Cache
from qbjax.arrays import PyTree
from qbjax.study.adapters.parameters import stacked
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import TargetContext, stationary
from qbjax.study.trial.findings import LIGHTEST_HEAVY_TAIL, TAIL, WITNESS_FIELDS, Finding
from qbjax.study.trial.row import TrialRow

MOST_WITNESSED_TRIALS = 4096
"""Only this many trials measure the witness, so a large study pays next to nothing for it."""


def needs_witness(condition: Condition) -> bool:
    """Return whether some bound's true risk is to be checked, against the records or for a heavy tail."""
    return bool(condition.witnessed_bounds or _bounds_with_unknown_tails(condition))


class Witness:
    """The fixed model, with its true risks. It adds columns to the table of trials, and tests its loss's tail."""

    def __init__(self, condition: Condition, context: TargetContext, params: PyTree) -> None:
        """Take `params`, usually the first trial's, as the model. If they are not finite, zeros stand in."""
        is_finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))
        self.params = params if is_finite else condition.shape.blank
        self._condition, self._context, self._values = condition, context, Cache()

    def columns(self, trials: np.ndarray, rows: TrialRow) -> dict[str, np.ndarray]:
        """Return the table's columns for each witnessed bound: the witness's loss, its risk and that risk's error.

        The risk has as many enlargements as the trial's own had. Trials that do not count get NaN.
        """
        columns = {}
        # Trial 0 does not count, since the witness was fitted on its record.
        is_counted = (trials > 0) & (trials < MOST_WITNESSED_TRIALS)
        for column, place in enumerate(self._condition.witnessed_bounds):
            assert rows.witness is not None and rows.enlargements is not None
            loss, path_risk = (values[:, column] for values in rows.witness)
            counts, inverse = np.unique(rows.enlargements[:, place] * is_counted, return_inverse=True)
            risk, error = np.array([self._risks(int(count))[:, place] for count in counts])[inverse].T
            for name, values in zip(WITNESS_FIELDS, (loss, path_risk + risk, error), strict=True):
                columns[f"{self._condition.bounds[place].name}.{name}"] = np.where(is_counted, values, np.nan)
        return columns

    def findings_on_tails(self) -> list[Finding]:
        """Return a finding for each bound whose sampled risk is unreliable, because the loss has too heavy a tail.

        A standard error means nothing if the loss has no variance, and a sample then misses much of its mean.
        """
        names = _bounds_with_unknown_tails(self._condition)
        if not names:
            return []
        risks = self._context.estimator(self._condition.baseline_target)  # type: ignore[arg-type]
        assert isinstance(risks, stationary.SampledRisks)
        index = risks.tail_index(self.params)
        if index >= LIGHTEST_HEAVY_TAIL:
            return []
        return [Finding(0, name, TAIL, index, LIGHTEST_HEAVY_TAIL, 0.0) for name in names]

    def _risks(self, enlargements: int) -> np.ndarray:
        """Return the witness's true risks and their errors, of shape (2, bounds)."""
        targets = [planned.target for planned in self._condition.bounds]
        return self._values.get(
            enlargements,
            lambda: np.array(self._context.model_values(targets, stacked([self.params]), enlargements))[:, 0],
        )


def _bounds_with_unknown_tails(condition: Condition) -> list[str]:
    """Return the names of the bounds whose true risk is the sample mean of a loss with no maximum."""
    setup = condition.setup
    if setup.is_bounded or not stationary.is_sampled(setup):
        return []
    return [
        planned.name
        for planned in condition.bounds
        if not (planned.bound.is_claim or (planned.target.needs_states and setup.has_conditional_risk))
    ]
