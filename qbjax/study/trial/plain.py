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
from qbjax.study.trial.verdict import Judgement, Status, judge, needed_share, settle_one, worst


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
        """Return, for one bound and one model, the status and then the numbers of `ends_of`."""
        # Clipping, saturating or spacing the points could hide a value that is not finite, which must fail the trial.
        status = Status.INVALID_LOSS.unless(_is_finite((record.x, losses)))
        status = Status.INVALID_FIT.unless(_is_finite((model.fitted, model.params)), status)
        return [status, *ends_of(planned, condition, losses, host.trial_data(record, model))]

    by_bound = [
        np.array(list(map(partial(measure, planned), models[planned.bound.covers], losses[planned.bound.covers])))
        for planned in condition.bounds
    ]
    # Each has a row for each model, and a column for each bound.
    status, empirical, upper, claimed = np.array([numbers[:, :4] for numbers in by_bound]).T

    def judged(enlargements: int) -> Judgement:
        """Judge every bound, against true values from a sample that is enlarged this many times."""
        values = [
            host.true_values([model.params for model in kind_models], record, enlargements, kind)
            for kind, kind_models in models.items()
        ]
        risk, error = np.sum(values, 0)
        loss_maxima = maxima([planned.target for planned in condition.bounds], condition.setup)
        signs = np.array([planned.bound.sign for planned in condition.bounds])
        return worst(judge(empirical, upper, risk + claimed, error, loss_maxima, status, signs))

    shown = needed_share(empirical, upper, claimed).argmax(0)  # the model that `worst` picks for a claim
    metrics = [tuple(numbers[model, 4:]) for numbers, model in zip(by_bound, shown, strict=True)]
    return record, TrialRow(settle_one(judged), whole.params, whole.fitted, held_out=held_out, metrics=metrics)


def _is_finite(values: PyTree) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values))


def ends_of(
    planned: PlannedBound, condition: Condition, losses: Array, data: TrialData, *, keeps_draws: bool = True
) -> np.ndarray:
    """Return the empirical risk on a bound's points, its upper end, a claim's value or else 0, and then any metrics.

    `losses` are those of the whole record, and `data` holds the record and the model. JAX draws other numbers from a
    key in float64. So with `keeps_draws`, a function that reads `trial.key` runs in the study's own precision.
    """
    is_float64 = condition.setup.is_float64 or not (keeps_draws and planned.adapter.is_randomised)
    terms = planned.terms
    record = Record(data.record.x, data.record.y)
    if planned.bound.points == "blocks":
        used = planned.bound.selection(int(terms.n), int(terms.spacing))
        first_of_odd_blocks = entry(record, (..., slice(0, used.stop, 2 * terms.spacing)))
        terms = terms._replace(regressor_energy=condition.setup.squared_norms(first_of_odd_blocks).mean())
    return planned.adapter.on_host(condition.setup, losses, terms, data._replace(record=record), is_float64=is_float64)
