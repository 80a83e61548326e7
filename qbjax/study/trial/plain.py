"""One trial, written plainly: simulate → fit → quantize → losses → bounds → judge.

It runs on the host in float64, and says what a trial is. The engine does the same work fast, and is tested
against this.
"""

from functools import partial

import jax
import numpy as np

from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds.bound import WHOLE
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.view import TrialData
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.spec.planned_bounds import PlannedBound
from qbjax.study.targets import maxima
from qbjax.study.trial.host import Host
from qbjax.study.trial.row import TrialRow
from qbjax.study.trial.verdict import Judgement, Status, judge, settle_one, worst


def plain_trial(host: Host) -> tuple[Record, TrialRow]:
    """Run the host's trial in float64, and return its record and its judged row."""
    condition = host.condition

    record = host.simulate()

    if condition.event == "uniform":  # does any model of the class violate?
        whole, held_out, models = FittedModel(None, None), {}, {WHOLE: host.members()}
    else:
        whole = host.quantized_fit(record)
        held_out = host.held_out_models(record, whole)
        models = {kind: [model] for kind, model in ({WHOLE: whole} | held_out).items()}

    losses = {kind: [host.losses(model, record) for model in kind_models] for kind, kind_models in models.items()}

    def measure(planned: PlannedBound, model: FittedModel, losses: Array) -> list[Numeric]:
        """Return the empirical risk, the upper end, a claim's value and the status, for one bound and one model."""
        # Clipping, saturating or spacing the points could hide a value that is not finite, which must fail the trial.
        status = Status.INVALID_LOSS.unless(_is_finite((record.x, losses)))
        status = Status.INVALID_FIT.unless(_is_finite(model.fitted), status)
        return [*ends_of(planned, condition, losses, TrialData(record, model.fitted, model.params)), status]

    # A row for each model, and a column for each bound.
    columns = [
        list(map(partial(measure, planned), models[planned.bound.covers], losses[planned.bound.covers]))
        for planned in condition.bounds
    ]
    empirical, upper, claimed, status = np.array(columns).T

    def judged(enlargements: int) -> Judgement:
        """Judge every bound, against true values from a sample that is enlarged this many times."""
        values = [
            host.true_values([model.params for model in kind_models], record, enlargements, kind)
            for kind, kind_models in models.items()
        ]
        risk, error = np.sum(values, 0)
        loss_maxima = maxima([planned.target for planned in condition.bounds], condition.setup)
        return worst(judge(empirical, upper, risk + claimed, error, loss_maxima, status))

    return record, TrialRow(settle_one(judged), whole.params, whole.fitted, held_out=held_out)


def _is_finite(values: PyTree) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values))


def ends_of(planned: PlannedBound, condition: Condition, losses: Array, data: TrialData) -> np.ndarray:
    """Return, as shape (3,), the empirical risk on a bound's points, its upper end, and a claim's value or else 0.

    `losses` are those of the whole record, and `data` holds the record and the model.
    """
    terms = planned.terms
    record = Record(data.record.x, data.record.y)
    if planned.bound.points == "blocks":
        used = planned.bound.selection(int(terms.n), int(terms.spacing))
        first_of_odd_blocks = entry(record, (..., slice(0, used.stop, 2 * terms.spacing)))
        terms = terms._replace(regressor_energy=condition.setup.squared_norms(first_of_odd_blocks).mean())
    return planned.adapter.in_float64(condition.setup, losses, terms, data._replace(record=record))
