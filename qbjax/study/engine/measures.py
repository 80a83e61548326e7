"""What one model comes to on one record: each bound's two ends, and the true values that follow the record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree
from qbjax.bounds import Bound, Losses, Terms
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.covered import Covered
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import Seen
from qbjax.study.engine.segments import Segments, Values
from qbjax.study.engine.windows import Everything, Function, Window, count_used
from qbjax.study.record import Record
from qbjax.study.targets import Estimate, MeanTarget, RecordTarget, Target
from qbjax.study.trial.verdict import Judgement
from qbjax.xla.walls import materialize, total


class Question(NamedTuple):
    """What is asked of one bound."""

    adapter: BoundAdapter
    terms: Terms
    target: Target


class _Sums(NamedTuple):
    """Over a segment, or over all. The lists have an entry for each bound."""

    losses: list[Array]
    """If any loss or regressor is not finite, these are not: that fails the trial, whatever a bound makes of it."""
    energies: list[Array | None]
    risks: Array
    variances: Array
    """As shares of the square of the loss's unit."""


@jax.named_scope("bounds")
def measure(
    setup: Setup,
    questions: list[Question],
    model: Covered,
    record: Record | Segments,
    redraw_key: Array,
    enlargements: Array,
) -> Judgement:
    """The true values are zero for a target of the model alone."""
    targets, params = dict.fromkeys(question.target for question in questions), model.params
    if isinstance(record, Segments):
        is_cut = not (
            setup.horizon or any(isinstance(t, RecordTarget) and not isinstance(t, MeanTarget) for t in targets)
        )
        record = record if is_cut else record.whole()
    elif setup.horizon:
        record = materialize(record.ordered())
    n, seen = record.n, None
    if any(question.adapter.bound.sees_trial for question in questions):  # XLA drops a record that is not read
        seen = Seen(record.whole() if isinstance(record, Segments) else record, model.fitted, params)

    def true_value(target: Target, segment: Record, origin: Array) -> Estimate:
        given = setup, params, segment, redraw_key, enlargements
        if isinstance(target, MeanTarget):
            return target.along_segment(*given, origin)
        return target.along(*given) if isinstance(target, RecordTarget) else (0.0, 0.0)

    def look(segment: Record, origin: Array) -> tuple[_Sums, Array]:
        losses = Everything(materialize(model.losses(setup, segment)), segment, origin)
        # The losses see to y and the predictions, and a linear prediction to x.
        regressors = 0 if setup.model.linearity == "exact" else total(segment.x).sum()
        windows = [losses.used_by(adapter.bound.points, terms) for adapter, terms, _ in questions]
        used = [own + 0 * regressors for own in losses.plain_sums(windows)]
        energies = [_energy(setup, question, segment, origin) for question in questions]
        along = {target: true_value(target, segment, origin) for target in targets}
        estimates = [along[target] for _, _, target in questions]
        risks, errors = segment.n / n * jnp.array(estimates).T
        variances = (errors / setup.loss_unit) ** 2
        return _Sums(used, energies, risks, variances), losses.values

    values: Values | Everything
    if isinstance(record, Segments):
        sums, values = record.surveyed(look)
    else:
        sums, held = look(record, 0)
        values = Everything(held, record, 0)

    ends = []
    for (adapter, terms, _), plain_sum, energy in zip(questions, sums.losses, sums.energies, strict=True):
        # One M for all lets XLA see that two bounds need the same means.
        terms = terms._replace(loss_max=setup.loss.maximum)
        if energy is not None:
            terms = terms._replace(regressor_energy=energy / terms.size)
        losses = _losses_for(adapter.bound.points, terms, plain_sum, values)
        ends.append([jnp.asarray(end, float) for end in adapter.ends(setup, losses, terms, seen)])
    empirical, upper, claimed = map(jnp.stack, zip(*ends, strict=True))
    least = [t.least_error(setup, n, enlargements) if isinstance(t, MeanTarget) else 0.0 for _, _, t in questions]
    errors = jnp.maximum(setup.loss_unit * jnp.sqrt(sums.variances), jnp.array(least))
    return Judgement(empirical, upper, sums.risks + claimed, errors)


def measure_witness(
    setup: Setup, questions: list[Question], params: PyTree, record: Record | Segments, redraw_key: Array
) -> tuple[Array, Array]:
    """For each bound, a fixed model's mean loss on the points that it uses, and that model's path risk or else 0."""
    bare = [own._replace(adapter=BoundAdapter(Bound(_zero, own.adapter.bound.points), None, True)) for own in questions]
    result = measure(setup, bare, Covered(params, params), record, redraw_key, 0)
    return result.empirical, result.risk


def _zero(losses: Losses, terms: Terms) -> Array:
    return 0.0


def _energy(setup: Setup, question: Question, segment: Record, origin: Array) -> Array | None:
    """Σ ‖x‖² over the first points of the odd blocks."""
    if question.adapter.bound.points != "blocks":
        return None
    norms = Everything(materialize(setup.squared_norms(segment)), segment, origin)
    return norms.plain_sums([norms.every(2 * question.terms.spacing, question.terms.size)])[0]


@dataclass(frozen=True)
class _Used(Losses):
    count: Array
    plain_sum: Array
    added_up: Callable[[Callable[[Window], Array]], Array]
    """Over the windows of all segments."""
    in_time_order: Callable[[], Array] | None

    def mean(self, function: Function | None = None) -> Array:
        return (self.added_up(lambda window: window.sum(function)) if function else self.plain_sum) / self.count

    def mean_log_complement(self, rates: Array) -> Array:
        return self.added_up(lambda window: window.sum_log_complement(rates)) / self.count

    def array(self) -> Array:
        return self.in_time_order() if self.in_time_order else super().array()


def _losses_for(points: str, terms: Terms, plain_sum: Array, values: Values | Everything) -> Losses:
    if isinstance(values, Everything):
        window = values.used_by(points, terms, is_read_often=True)

        def added_up(of: Callable[[Window], Array]) -> Array:
            return of(window)
    else:

        def added_up(of: Callable[[Window], Array]) -> Array:
            return values.added_up(lambda own, origin: of(Everything(own.y, own, origin).used_by(points, terms)))

    return _Used(count_used(points, terms), plain_sum, added_up, values.in_time_order if points == "all" else None)
