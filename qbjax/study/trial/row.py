"""What a trial leaves behind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import Array, PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.study.adapters.covered import Covered
from qbjax.study.design.planned_bounds import PlannedBound
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.verdict import OUTCOME_NAMES, Judgement

_MOST_STORED_PARAMETERS = 32


class Row(NamedTuple):
    """Of one trial, or of many on a leading axis. The uniform event fits nothing, and has no parameters."""

    judgement: Judgement
    """An entry for each bound."""
    params: PyTree = None
    """Quantized."""
    fitted: PyTree = None
    saturated: Array = None
    member: Array = None
    """For the uniform event: the model whose numbers each bound's entry holds."""
    first_judgement: Judgement | None = None
    """Before any enlargement."""
    held_out: dict[str, Covered] | None = None
    """The models that start from the training part, by what `Bound.covers` calls them."""
    witness: tuple[Array, Array] | None = None
    """For each witnessed bound: a fixed model's mean loss on its points, and that model's path risk or else 0."""
    enlargements: Array = None
    """For each bound, how many its judgement took."""

    @property
    def models(self) -> dict[str, Covered]:
        return {WHOLE: Covered(self.fitted, self.params)} | (self.held_out or {})


class Measured(NamedTuple):
    """What a batch sends back."""

    rows: pd.DataFrame
    findings: list[Finding]
    seconds: float
    fewest: int
    """Fewer trials than this take no less time."""


def as_table(
    bounds: Sequence[PlannedBound], trials: Array, rows: Row, baseline_risk: float, lost_stretches: int
) -> pd.DataFrame:
    """With the columns that docs/studies.md lists."""
    columns: dict[str, Any] = {"trial": trials}
    for index, planned in enumerate(bounds):
        if planned.is_admissible:
            found = Judgement(*(values[:, index] for values in rows.judgement))
            found = found._replace(outcome=pd.Categorical.from_codes(found.outcome, OUTCOME_NAMES))
            columns |= {f"{planned.name}.{name}": values for name, values in found._asdict().items()}
    floats = rows.judgement.upper.dtype.type
    columns |= {"baseline_risk": floats(baseline_risk), "lost_reference_stretches": np.int8(lost_stretches)}
    if rows.params is not None:
        columns["saturated"] = rows.saturated
        flat = np.hstack([leaf.reshape(len(trials), -1) for leaf in jax.tree.leaves(rows.params)])
        if flat.shape[1] <= _MOST_STORED_PARAMETERS:
            columns |= {f"parameter.{index}": values for index, values in enumerate(flat.T)}
    return pd.DataFrame(columns)
