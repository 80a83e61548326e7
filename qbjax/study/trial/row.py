"""The results of trials: as a pytree that the kernel returns, and as the table that is stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import Array, PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.spec.planned_bounds import PlannedBound
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.verdict import OUTCOME_NAMES, STATUS_NAMES, Judgement

_MOST_STORED_PARAMETERS = 32

Metrics = tuple[Array, ...]
"""The metrics of one claim, in the order in which its adapter names them. A bound has none."""


class TrialRow(NamedTuple):
    """The results of one trial, or of many on a leading axis.

    The uniform event fits nothing, so it has no parameters.
    """

    judgement: Any
    """Each bound's `Judgement`. The kernel leaves a fitted model's as a `Measurement`, for the host to judge."""
    params: PyTree = None
    """The quantized parameters."""
    fitted: PyTree = None
    """The parameters before quantization."""
    saturated: Array | None = None
    """How many fitted parameters lie outside the quantizer's range."""
    member: Array | None = None
    """For the uniform event: the index of the model whose numbers each bound's entry holds."""
    first_judgement: Judgement | None = None
    """The judgement before any sample behind a true value was enlarged. The audit compares this one."""
    held_out: dict[str, FittedModel] | None = None
    """The models that start from the training part, by what `Bound.covers` calls them."""
    witness: tuple[Array, Array] | None = None
    """For each witnessed bound: a fixed model's mean loss on its points, and that model's path risk or else 0."""
    enlargements: Array | None = None
    """For each bound, how many times the sample behind its true value was enlarged."""
    metrics: Sequence[Metrics] = ()
    """An entry for each bound."""

    def metric_columns(self, bounds: Sequence[PlannedBound]) -> dict[str, Array]:
        """Return each metric under the name of its column: the bound's name, a dot, and its own."""
        return {
            f"{planned.name}.{name}": values
            for planned, metrics in zip(bounds, self.metrics, strict=True)
            for name, values in zip(planned.adapter.metrics, metrics, strict=True)
            if planned.is_admissible
        }

    @property
    def models(self) -> dict[str, FittedModel]:
        """Each model that a bound may cover, by what `Bound.covers` calls it."""
        return {WHOLE: FittedModel(self.fitted, self.params)} | (self.held_out or {})


class BatchResult(NamedTuple):
    """What a worker sends back for a batch: its table of trials, the audit's findings, and the time that it took."""

    rows: pd.DataFrame
    findings: list[Finding]
    seconds: float
    fewest: int
    """The number of trials below which a batch takes no less time."""
    siblings: Sequence[Any] = ()
    """A `BatchResult` for each of the batch's `siblings`."""


def as_table(
    bounds: Sequence[PlannedBound], trials: Array, rows: TrialRow, baseline_risk: float, lost_stretches: int
) -> pd.DataFrame:
    """Return a table with a line for each trial, and the columns that `Result.trials` lists.

    `baseline_risk` is the risk of predicting zero, and `lost_stretches` counts the runs of the reference sample that
    were left out as not finite.
    """
    columns: dict[str, Any] = {"trial": trials}
    for index, planned in enumerate(bounds):
        if planned.is_admissible:
            judgement = Judgement(*(values[:, index] for values in rows.judgement))
            columns |= {f"{planned.name}.{name}": values for name, values in in_words(judgement).items()}
    columns |= rows.metric_columns(bounds)
    floats = rows.judgement.upper.dtype.type
    columns |= {"baseline_risk": floats(baseline_risk), "lost_reference_stretches": np.int8(lost_stretches)}
    if rows.params is not None:
        columns["saturated"] = rows.saturated
        flat = np.hstack([leaf.reshape(len(trials), -1) for leaf in jax.tree.leaves(rows.params)])
        if flat.shape[1] <= _MOST_STORED_PARAMETERS:
            columns |= {f"parameter.{index}": values for index, values in enumerate(flat.T)}
    return pd.DataFrame(columns)


def in_words(judgement: Judgement) -> dict[str, Any]:
    """Return the fields of a judgement of shape (rows,) as columns, with names in place of its codes."""
    return {name: values for name, values in judgement._asdict().items() if name != "sign"} | {
        "outcome": pd.Categorical.from_codes(judgement.outcome, OUTCOME_NAMES),
        "status": pd.Categorical.from_codes(judgement.status, STATUS_NAMES),
    }
