"""Evaluates one model on one record: each bound's empirical risk and upper end, and the record's own true values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qbjax._xla.barriers import materialize, total
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds import Bound, Losses, Terms
from qbjax.study.adapters.bound import BoundAdapter
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.view import TrialData
from qbjax.study.engine.segments import PointValues, Segments
from qbjax.study.engine.shared_lags import Written, unfolded
from qbjax.study.engine.windows import AllPoints, Function, Window, count_used
from qbjax.study.record import Record
from qbjax.study.targets import Enlargements, Estimate, MeanTarget, RecordTarget, Target
from qbjax.study.trial.row import Metrics
from qbjax.study.trial.verdict import Measurement, Status


class BoundAndTarget(NamedTuple):
    """One bound to evaluate, with its terms and the target (the true value) that it is judged against."""

    adapter: BoundAdapter
    terms: Terms
    target: Target


class TrialDraws(NamedTuple):
    """The sources of the random numbers that a trial needs once its model is fitted."""

    seed: Array
    trial: Array
    """The trial's number, which with the seed decides the key of a randomised claim."""
    redraw_key: Array
    """The key from which a target that depends on the record draws fresh steps."""


class Reading(NamedTuple):
    """What a model gives on a record or a segment, whatever the bounds' terms. Siblings with one model share it."""

    losses: Array
    loss_sum: Array
    regressors: Numeric
    """The sum of the regressors, which shows whether they are finite. It is 0 where the losses would show that."""
    true_values: dict[str, Estimate | tuple[float, float]]
    """By the target's name, the true value and its error. Both are 0 if it depends on the model alone."""


def read(
    setup: Setup,
    targets: Iterable[Target],
    model: FittedModel,
    segment: Record,
    redraw_key: Array,
    enlargements: Enlargements,
    origin: Numeric = 0,
) -> Reading:
    """Take the model's losses, and the true values that depend on the record, on a segment that begins at `origin`."""

    def true_value(target: Target) -> Estimate | tuple[float, float]:
        arguments = setup, model.params, segment, redraw_key, enlargements
        if isinstance(target, MeanTarget):
            return target.along_segment(*arguments, origin)
        return target.along(*arguments) if isinstance(target, RecordTarget) else (0.0, 0.0)

    losses = materialize(model.losses(setup, segment))
    # A y or a prediction that is not finite shows in the losses, and so does an x under a linear model.
    regressors = 0 if setup.model.linearity == "exact" else total(segment.x).sum()
    true_values = {target.name: true_value(target) for target in dict.fromkeys(targets)}
    return Reading(losses, total(losses), regressors, true_values)


class _Sums(NamedTuple):
    """Sums over one segment, or over the whole record. Each field has an entry for each bound."""

    losses: list[Array]
    """The sum of the losses that the bound uses. It is not finite if any loss is not, used or unused."""
    regressors: Numeric
    energies: list[Array | None]
    """Σ ‖x‖², as `_energy` gives it, for a bound on blocks."""
    risks: Array
    """The true value, if it depends on the record, weighted by the segment's share of the points."""
    variances: Array
    """The squared standard error of `risks`, divided by the square of `Setup.loss_unit` to stay in float32's range."""


@jax.named_scope("bounds")
def measure(
    setup: Setup,
    bounds: list[BoundAndTarget],
    model: FittedModel,
    record: Written | Segments,
    draws: TrialDraws,
    enlargements: Enlargements,
    reading: Reading | None = None,
    *,
    is_last_pass: bool = True,
) -> tuple[Measurement, list[Metrics]]:
    """Evaluate some bounds for one model on one record.

    Args:
        setup: the system, model, quantizer and loss.
        bounds: the bounds to evaluate.
        model: the model whose losses they see.
        record: the record, held whole or in segments.
        draws: the sources of this trial's further random numbers.
        enlargements: how many times the sample of a target that depends on the record is enlarged.
        reading: what `read` gives for this model on the whole record, if the caller has it.
        is_last_pass: False if the record is read again, so that writing the losses over it would take a copy.

    Returns:
        A `Measurement` whose arrays have shape (bounds,), and each bound's metrics. The risk and its
            error are zero where the target depends on the model alone: the caller adds those.
    """
    targets = dict.fromkeys(bound.target for bound in bounds)
    params = model.params
    if not isinstance(record, Segments):
        record = unfolded(record)
        if setup.horizon or setup.system.episode:
            record = materialize(record.ordered())
    elif needs_whole_record(setup, targets):
        record = record.whole()
    n = record.n
    data = None
    if any(bound.adapter.bound.sees_trial for bound in bounds):  # XLA drops a record that is not read
        whole = record.whole() if isinstance(record, Segments) else record
        data = TrialData(whole, model.fitted, params, draws.seed, draws.trial)

    def sums_and_losses(segment: Record, origin: Numeric) -> tuple[_Sums, Array]:
        """Return the sums and each point's loss for a segment that begins at time `origin`."""
        taken = reading or read(setup, targets, model, segment, draws.redraw_key, enlargements, origin)
        losses = AllPoints(taken.losses, segment, origin, taken.loss_sum)
        windows = [losses.used_by(adapter.bound.points, terms) for adapter, terms, _ in bounds]
        energies = [_energy(setup, bound, segment, origin) for bound in bounds]
        estimates = [taken.true_values[target.name] for _, _, target in bounds]
        risks, errors = segment.n / n * jnp.array(estimates).T
        variances = (errors / setup.loss_unit) ** 2
        return _Sums(losses.plain_sums(windows), taken.regressors, energies, risks, variances), losses.values

    values: PointValues | AllPoints
    is_joined: Numeric = True
    if isinstance(record, Segments):
        sums, values, is_joined = record.sums_and_values(sums_and_losses, is_last_pass)
    else:
        sums, loss_values = sums_and_losses(record, 0)
        values = AllPoints(loss_values, record, 0, reading and reading.loss_sum)

    ends = []
    for (adapter, terms, _), plain_sum, energy in zip(bounds, sums.losses, sums.energies, strict=True):
        # Giving every bound the same traced M lets XLA see that two bounds need the same means, and take them once.
        terms = terms._replace(loss_max=setup.loss.maximum)
        if energy is not None:
            terms = terms._replace(regressor_energy=energy / terms.size)
        losses = _losses_for(adapter, terms, plain_sum, values)
        ends.append(adapter.ends(setup, losses, terms, data))
    empirical, upper, claimed = (jnp.stack([jnp.asarray(end[place], float) for end in ends]) for place in range(3))
    metrics: list[Metrics] = [tuple(jnp.asarray(value, float) for value in end.metrics.values()) for end in ends]
    least_errors = [
        target.least_error(setup, n, enlargements) if isinstance(target, MeanTarget) else 0.0 for _, _, target in bounds
    ]
    errors = jnp.maximum(setup.loss_unit * jnp.sqrt(sums.variances), jnp.array(least_errors))
    status = Status.INVALID_LOSS.unless(jnp.isfinite(jnp.stack(sums.losses)) & jnp.isfinite(sums.regressors))
    status = Status.LANES_UNJOINED.unless(is_joined, status)
    return Measurement(empirical, upper, sums.risks + claimed, errors, status), metrics


def needs_whole_record(setup: Setup, targets: Iterable[Target]) -> bool:
    """Whether the losses, or one of these true values, cannot be taken one segment at a time."""
    is_unsplittable = (isinstance(target, RecordTarget) and not isinstance(target, MeanTarget) for target in targets)
    return bool(setup.horizon or setup.system.episode) or any(is_unsplittable)


def measure_witness(
    setup: Setup,
    bounds: list[BoundAndTarget],
    params: PyTree,
    record: Written | Segments,
    draws: TrialDraws,
    reading: Reading | None,
) -> tuple[Array, Array]:
    """Return a fixed model's mean loss on the points that each bound uses, and its path risk for each bound.

    Both have shape (bounds,). The first is NaN if there is none, and the second is 0
    where the target depends on the model alone.
    """
    # Only the means are wanted, so each bound is replaced by one that uses the same points and computes nothing.
    bare = [
        bound._replace(adapter=BoundAdapter(Bound(_zero, bound.adapter.bound.points), None, True)) for bound in bounds
    ]
    result, _ = measure(setup, bare, FittedModel(params, params), record, draws, 0, reading, is_last_pass=False)
    return jnp.where(result.status == Status.OK.value, result.empirical, jnp.nan), result.risk


def _zero(losses: Losses, terms: Terms) -> float:
    return 0.0


def _energy(setup: Setup, bound: BoundAndTarget, segment: Record, origin: Numeric) -> Array | None:
    """Return Σ ‖x‖² over the first points of the odd blocks in a segment, or None for a bound that has no blocks."""
    if bound.adapter.bound.points != "blocks":
        return None
    norms = AllPoints(materialize(setup.squared_norms(segment)), segment, origin)
    return norms.plain_sums([norms.every(2 * bound.terms.spacing, bound.terms.size)])[0]


@dataclass(frozen=True)
class _WindowLosses(Losses):
    """The `Losses` that the engine gives a bound: means over the points that it uses, taken segment by segment."""

    count: Numeric
    plain_sum: Array
    """The sum of those losses, which is already known."""
    added_up: Callable[[Callable[[Window], Array]], Array]
    """Applies a function to the bound's window in each segment, and adds up the results."""
    as_array: Callable[[], Array]

    def mean(self, function: Function | None = None) -> Array:
        return (self.added_up(lambda window: window.sum(function)) if function else self.plain_sum) / self.count

    def mean_log_complement(self, rates: Array) -> Array:
        return self.added_up(lambda window: window.sum_log_complement(rates)) / self.count

    def array(self) -> Array:
        return self.as_array()


def _losses_for(adapter: BoundAdapter, terms: Terms, plain_sum: Array, values: PointValues | AllPoints) -> Losses:
    """Return a bound's `Losses`, from losses that are held whole or in segments."""
    points = adapter.bound.points
    if isinstance(values, AllPoints):
        window = values.used_by(points, terms, is_read_often=True)

        def added_up(function: Callable[[Window], Array]) -> Array:
            return function(window)
    else:

        def added_up(function: Callable[[Window], Array]) -> Array:
            return values.added_up(
                lambda segment, origin: function(AllPoints(segment.y, segment, origin).used_by(points, terms))
            )

    count = count_used(points, terms)
    return _WindowLosses(count, plain_sum, added_up, lambda: adapter.array_from(values.in_time_order()))
