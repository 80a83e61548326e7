"""Evaluates one model on one record: each bound's empirical risk and upper end, and the record's own true values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qbjax._xla.barriers import materialize, total
from qbjax.arrays import Array, PyTree
from qbjax.bounds import Bound, Losses, Terms
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import TrialData
from qbjax.study.engine.segments import Segments, Values
from qbjax.study.engine.windows import Everything, Function, Window, count_used
from qbjax.study.record import Record
from qbjax.study.targets import Estimate, MeanTarget, RecordTarget, Target
from qbjax.study.trial.verdict import Judgement


class BoundUnderTest(NamedTuple):
    """One bound to evaluate, with its terms and the target (the true value) that it is judged against."""

    adapter: BoundAdapter
    terms: Terms
    target: Target


class _Sums(NamedTuple):
    """Sums over one segment, or over the whole record. Each field has an entry for each bound."""

    losses: list[Array]
    """The sum of the losses that the bound uses.

    It is not finite if any loss or regressor is not. That fails the trial, whatever the bound makes of it.
    """
    energies: list[Array | None]
    """Σ ‖x‖², as `_energy` gives it, for a bound on blocks."""
    risks: Array
    """The true value, if it depends on the record, weighted by the segment's share of the points."""
    variances: Array
    """The squared standard error of `risks`, divided by the square of `Setup.loss_unit` to stay in float32's range."""


@jax.named_scope("bounds")
def measure(
    setup: Setup,
    questions: list[BoundUnderTest],
    model: FittedModel,
    record: Record | Segments,
    redraw_key: Array,
    enlargements: Array,
) -> Judgement:
    """Evaluate some bounds for one model on one record.

    Args:
        setup: the system, model, quantizer and loss.
        questions: the bounds to evaluate.
        model: the model whose losses they see.
        record: the record, held whole or in segments.
        redraw_key: the key from which a target that depends on the record draws fresh steps.
        enlargements: how many times such a target's sample is enlarged.

    Returns:
        A `Judgement` with no outcome yet, whose arrays have shape (bounds,). The risk and its error are zero where the
            target depends on the model alone: the caller adds those.
    """
    targets, params = dict.fromkeys(question.target for question in questions), model.params
    if isinstance(record, Segments):
        stays_in_segments = not (
            setup.horizon
            or any(isinstance(target, RecordTarget) and not isinstance(target, MeanTarget) for target in targets)
        )
        record = record if stays_in_segments else record.whole()
    elif setup.horizon:
        record = materialize(record.ordered())
    n, seen = record.n, None
    if any(question.adapter.bound.sees_trial for question in questions):  # XLA drops a record that is not read
        seen = TrialData(record.whole() if isinstance(record, Segments) else record, model.fitted, params)

    def true_value(target: Target, segment: Record, origin: Array) -> Estimate:
        arguments = setup, params, segment, redraw_key, enlargements
        if isinstance(target, MeanTarget):
            return target.along_segment(*arguments, origin)
        return target.along(*arguments) if isinstance(target, RecordTarget) else (0.0, 0.0)

    def look(segment: Record, origin: Array) -> tuple[_Sums, Array]:
        """Return the sums and each point's loss for a segment that begins at time `origin`."""
        losses = Everything(materialize(model.losses(setup, segment)), segment, origin)
        # A y or a prediction that is not finite shows in the losses, and so does an x under a linear model. For other
        # models, adding 0 · Σx below turns the sums into NaN if any x is not finite.
        regressors = 0 if setup.model.linearity == "exact" else total(segment.x).sum()
        windows = [losses.used_by(adapter.bound.points, terms) for adapter, terms, _ in questions]
        used = [loss_sum + 0 * regressors for loss_sum in losses.plain_sums(windows)]
        energies = [_energy(setup, question, segment, origin) for question in questions]
        by_target = {target: true_value(target, segment, origin) for target in targets}
        estimates = [by_target[target] for _, _, target in questions]
        risks, errors = segment.n / n * jnp.array(estimates).T
        variances = (errors / setup.loss_unit) ** 2
        return _Sums(used, energies, risks, variances), losses.values

    values: Values | Everything
    if isinstance(record, Segments):
        sums, values = record.surveyed(look)
    else:
        sums, loss_values = look(record, 0)
        values = Everything(loss_values, record, 0)

    ends = []
    for (adapter, terms, _), plain_sum, energy in zip(questions, sums.losses, sums.energies, strict=True):
        # Giving every bound the same traced M lets XLA see that two bounds need the same means, and take them once.
        terms = terms._replace(loss_max=setup.loss.maximum)
        if energy is not None:
            terms = terms._replace(regressor_energy=energy / terms.size)
        losses = _losses_for(adapter.bound.points, terms, plain_sum, values)
        ends.append([jnp.asarray(end, float) for end in adapter.ends(setup, losses, terms, seen)])
    empirical, upper, claimed = map(jnp.stack, zip(*ends, strict=True))
    least_errors = [
        target.least_error(setup, n, enlargements) if isinstance(target, MeanTarget) else 0.0
        for _, _, target in questions
    ]
    errors = jnp.maximum(setup.loss_unit * jnp.sqrt(sums.variances), jnp.array(least_errors))
    return Judgement(empirical, upper, sums.risks + claimed, errors)


def measure_witness(
    setup: Setup, questions: list[BoundUnderTest], params: PyTree, record: Record | Segments, redraw_key: Array
) -> tuple[Array, Array]:
    """Return a fixed model's mean loss on the points that each bound uses, and its path risk for each bound.

    Both have shape (bounds,). The second is 0 where the target depends on the model alone.
    """
    # Only the means are wanted, so each bound is replaced by one that uses the same points and computes nothing.
    bare = [
        question._replace(adapter=BoundAdapter(Bound(_zero, question.adapter.bound.points), None, True))
        for question in questions
    ]
    result = measure(setup, bare, FittedModel(params, params), record, redraw_key, 0)
    return result.empirical, result.risk


def _zero(losses: Losses, terms: Terms) -> Array:
    return 0.0


def _energy(setup: Setup, question: BoundUnderTest, segment: Record, origin: Array) -> Array | None:
    """Return Σ ‖x‖² over the first points of the odd blocks in a segment, or None for a bound that has no blocks."""
    if question.adapter.bound.points != "blocks":
        return None
    norms = Everything(materialize(setup.squared_norms(segment)), segment, origin)
    return norms.plain_sums([norms.every(2 * question.terms.spacing, question.terms.size)])[0]


@dataclass(frozen=True)
class _Used(Losses):
    """The `Losses` that the engine gives a bound: means over the points that it uses, taken segment by segment."""

    count: Array
    plain_sum: Array
    """The sum of those losses, which is already known."""
    added_up: Callable[[Callable[[Window], Array]], Array]
    """Applies a function to the bound's window in each segment, and adds up the results."""
    in_time_order: Callable[[], Array] | None
    """Returns all the losses as one array. It is None unless the bound uses every point."""

    def mean(self, function: Function | None = None) -> Array:
        return (self.added_up(lambda window: window.sum(function)) if function else self.plain_sum) / self.count

    def mean_log_complement(self, rates: Array) -> Array:
        return self.added_up(lambda window: window.sum_log_complement(rates)) / self.count

    def array(self) -> Array:
        return self.in_time_order() if self.in_time_order else super().array()


def _losses_for(points: str, terms: Terms, plain_sum: Array, values: Values | Everything) -> Losses:
    """Return the `Losses` of a bound that uses these `points`, from losses that are held whole or in segments."""
    if isinstance(values, Everything):
        window = values.used_by(points, terms, is_read_often=True)

        def added_up(of: Callable[[Window], Array]) -> Array:
            return of(window)
    else:

        def added_up(of: Callable[[Window], Array]) -> Array:
            return values.added_up(
                lambda segment, origin: of(Everything(segment.y, segment, origin).used_by(points, terms))
            )

    return _Used(count_used(points, terms), plain_sum, added_up, values.in_time_order if points == "all" else None)
