"""Compares one of the engine's trials with the plain trial in float64, and sets how far the two may differ.

The plain trial starts from the engine's fit. A bound holds for any model of the class, and an iterative fit or a
rounding edge can turn a last bit into another model, so a second fit would prove nothing. Least squares has one right
answer, and is held to it by its squared error. For the same reason a user's quantizer runs in the study's precision.

The audit uses the study's own reference sample, before any enlargement, with the losses taken again in float64. For the
uniform event it repeats the model that needed most width. `qbjax replay --plain` repeats the fit and the sample too.

Each quantity agrees if float32 is within:

- `empirical`, `upper`, `risk`: 1% of the value and 5% of the bound's width; a sampled risk has one standard error more.
- `margin`: its own size: two results on opposite sides of a bound never agree.
- `digits`: 10% of the width, when the record's last digits are changed at random; tried only if those are near the
  noise.
- `metric`, `draws`: see claim_comparison.py.
- `fit`: 1% of the squared error of least squares, for `linear`.
- `step`: 1% of the model's squared error, when single steps are taken in both precisions from the same states.
- `record`: 1%, or chance, of the mean loss over records simulated in both precisions.

The last two are measured only if the others differ visibly. Rounding can send a sound record on another course: through
chaos, a threshold, or a `step` that draws from a key. If `step` and `record` show no bias, the trial is done again on
the record as float32 simulates it. Failing that, the first three tolerances are widened by six standard errors of that
effect. So the audit of such a system is a statistical one, and coarser.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from qbjax._xla.products import squared_lengths
from qbjax.arrays import Array, Numeric
from qbjax.bounds.bound import WHOLE
from qbjax.models.least_squares import least_squares
from qbjax.study.adapters.fitted_model import FittedModel
from qbjax.study.adapters.state_types import widened
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.targets import RecordTarget
from qbjax.study.trial.claim_comparison import compared_metrics, compared_over_keys
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.host import Host
from qbjax.study.trial.plain import ends_of
from qbjax.study.trial.row import Metrics
from qbjax.study.trial.simulation import have_parted
from qbjax.study.trial.verdict import COVERED, DECISIVE_ERRORS, VIOLATED, Judgement, judge, rounding_share

PIECES = 32
"""The number of consecutive pieces that a record is split into, to estimate a standard error from their scatter."""

# A number may differ by _WIDTH_SHARE of the bound's width, kept between the other two shares of the number itself.
_VALUE_SHARE, _WIDTH_SHARE, _ROUNDING_SHARE = 0.01, 0.05, 2e-5
_NOISELESS = 2.0**-42
"""A squared error of this share of the variance of y counts as none: it is that of four roundings in float32."""
# For the test of digits: how many perturbed records are tried, the share of the width by which they may move the
# margin, and how many of a record's last points decide whether the test is needed.
_NUDGES, _NUDGED_WIDTH_SHARE, _LAST_POINTS = 4, 0.1, 4096
_CHANCE_ERRORS = 6
"""The standard errors that are allowed where rounding has sent a record on another course."""
_BIAS_ERRORS = 4.5
"""The standard errors by which the mean loss may differ between the precisions before it counts as a bias."""


class Comparison:
    """One trial, done again in float64 with a given model, to compare with the engine's.

    It has the losses on `record`, and the true values for the bounds that cover this `kind` of model.
    """

    def __init__(self, condition: Condition, host: Host, record: Record, model: FittedModel, kind: str = WHOLE) -> None:
        self._condition, self._host, self._record, self._model, self._kind = condition, host, record, model, kind
        self._data = host.trial_data(record, model)
        self._losses = host.losses(model, record)
        self._risks = host.true_values([model.params], record, 0, kind)

    def compare(
        self, column: int, engine: Judgement, metrics: Metrics, *, allows_chance: bool = False
    ) -> list[Finding]:
        """Return findings that put the engine's numbers for one bound beside the plain ones.

        They cover the empirical risk, the upper end and the true risk, and where it matters the margin (true risk less
        bound) and its sensitivity to the record's last digits.

        Args:
            column: the bound's index in the condition.
            engine: the engine's numbers for that bound.
            metrics: the engine's metrics for it, if it is a claim.
            allows_chance: whether to widen the tolerances for a record that rounding has sent on another course.
        """
        planned, loss_max = self._condition.bounds[column], self._condition.setup.loss.maximum
        ends_with = partial(ends_of, planned, self._condition, self._losses)
        ends = ends_with(self._data)
        empirical, upper, claimed = ends[:3]
        risk, risk_error = self._risks[0][0, column] + claimed, self._risks[1][0, column]

        plain = np.array([empirical, upper, risk])
        width = max(abs(upper - empirical), abs(risk - empirical))
        tolerances = (
            np.clip(_WIDTH_SHARE * width, _ROUNDING_SHARE * abs(plain), _VALUE_SHARE * abs(plain)) + self._negligible
        )
        tolerances[1:] += rounding_share(np.float32) * self._condition.setup.finite_maximum, risk_error
        if planned.bound.is_claim:  # its units are its own, and a value near 0 is a difference of larger numbers
            loss_max = np.inf
            tolerances = _VALUE_SHARE * abs(plain[np.isfinite(plain)]).max(initial=0) + np.zeros(3)
        # A bound that reads the record itself may do anything with it, so there is no telling what chance allows.
        is_lenient = allows_chance and not planned.bound.sees_trial
        chance = self._chance(column, plain, risk_error) if is_lenient else np.zeros(3)

        def finding(quantity: str, *numbers: Numeric) -> Finding:
            return Finding(self._host.trial, planned.name, quantity, *map(float, numbers))

        findings = list(map(finding, Judgement._fields[:3], engine[:3], plain, tolerances + chance))
        # If one end is infinite and the other beyond the range of the loss, both are vacuous, and are not compared.
        sign = planned.bound.sign
        limits = sign * np.array([engine.upper, upper])
        is_vacuous = np.inf in limits and limits.min() >= (loss_max if sign > 0 else 0)
        findings = findings[::2] if is_vacuous else findings

        # However small the difference, two results on opposite sides of the bound do not agree.
        margin, plain_margin = float(engine.risk) - float(engine.upper), risk - upper
        plain_outcome = judge(empirical, upper, risk, risk_error, loss_max, sign=sign).outcome
        if engine.outcome == VIOLATED or (engine.outcome == COVERED and plain_outcome == VIOLATED):
            allowed = max(abs(margin), abs(plain_margin)) if np.sign(margin) == np.sign(plain_margin) else 0.0
            findings.append(finding("margin", margin, plain_margin, allowed))
        if self._lacks_digits and np.isfinite(plain_margin):
            moved = max(
                self._margins_of_nudged(column), key=lambda other: np.nan_to_num(abs(other - plain_margin), nan=np.inf)
            )
            findings.append(finding("digits", moved, plain_margin, _NUDGED_WIDTH_SHARE * width))
        findings += [finding("metric", *numbers) for numbers in compared_metrics(metrics, ends)]
        if planned.adapter.is_randomised and not self._condition.setup.is_float64:
            findings += [finding("draws", *numbers) for numbers in compared_over_keys(ends_with, self._data)]
        return findings

    def on_rounded_record(self) -> "Comparison":
        """Return the same trial in float64, but on the record as float32 simulates it."""
        record = widened(self._rounded_record)
        return Comparison(self._condition, self._host, record, self._model, self._kind)

    def compare_fit(self, fitted: np.ndarray, *, allows_chance: bool = False) -> list[Finding]:
        """Compare the squared error of the engine's least squares with the least that float32 coefficients reach."""
        model = self._condition.setup.model.plugin
        exact = self._host.fit(self._record)

        def errors(weights: np.ndarray, record: Record = self._record) -> np.ndarray:
            return np.asarray(squared_lengths(record.y - model.predict(weights.astype(float), record.x)))

        # The worse of the exact solution and its rounding: the engine cannot be asked to beat either.
        best = max(exact, exact.astype(np.float32), key=lambda weights: errors(weights).mean())
        engine_errors, best_errors = errors(fitted), errors(best)
        tolerance = _VALUE_SHARE * best_errors.mean() + _NOISELESS * self._variance
        if allows_chance:  # on another course, a record has another best fit
            rounded_excess = errors(fitted, self._rounded_record) - errors(best, self._rounded_record)
            tolerance += (
                _CHANCE_ERRORS
                * np.linalg.norm(_piece_sums(engine_errors - best_errors - rounded_excess, PIECES))
                / len(engine_errors)
            )
        return [
            Finding(
                self._host.trial,
                None,
                "fit",
                engine_errors.mean(),
                min(engine_errors.mean(), best_errors.mean()),
                tolerance,
            )
        ]

    def compare_steps(self) -> list[Finding]:
        """Test whether the rounding of a single step adds to the model's squared error.

        In a chaotic system it does not, although whole records drift apart. The result is empty if steps cannot be
        compared.
        """
        rounding = self._host.rounding_of_steps()
        if rounding is None:
            return []
        error = self._host.squared_errors(self._model.params, self._record).mean()
        tolerance = _VALUE_SHARE * error + _NOISELESS * self._variance
        return [
            Finding(self._host.trial, None, "step", error + float(squared_lengths(rounding.T).mean()), error, tolerance)
        ]

    def compare_records(self, others: Iterable[Host]) -> Finding:
        """Test whether simulating in float32 shifts the mean loss, over this trial's record and those of `others`."""
        pairs = [(self._rounded_losses, self._losses)]
        for host in others:
            rounded, precise = host.simulate(is_float64=False), host.simulate()
            pairs.append((host.losses(self._model, rounded), host.losses(self._model, precise)))
        sums = np.hstack([_piece_sums(np.array(pair), PIECES // len(pairs)) for pair in pairs])
        rounded, precise = sums[:, np.isfinite(sums).all(0)] / (len(pairs) * len(self._losses))
        tolerance = (
            max(_BIAS_ERRORS * np.linalg.norm(rounded - precise), _VALUE_SHARE * precise.sum()) + self._negligible
        )
        return Finding(self._host.trial, None, "record", rounded.sum(), precise.sum(), tolerance)

    @cached_property
    def _lacks_digits(self) -> bool:
        """Whether y's last digit is near a linear fit's error, so that even this record may have lost its noise."""
        x = self._record.x[:, -_LAST_POINTS:]
        y = np.asarray(self._record.y[..., -_LAST_POINTS:])
        if not self._record.is_finite():
            return False
        regressors = np.vstack([x, np.ones(x.shape[1])])
        errors = y - least_squares(regressors, y, cutoff=1e-12) @ regressors
        return bool((_last_digit(y) * np.abs(y).max(-1) > 1e-3 * np.median(abs(errors), -1)).any())

    def _margins_of_nudged(self, column: int) -> Iterator[float]:
        """Yield the true risk less the bound, on copies of the record whose last digits are changed at random."""
        planned = self._condition.bounds[column]
        rng = np.random.default_rng(0)

        def nudged(values: Array) -> Array:
            is_round = np.frexp(values)[0] * 2**12 % 1 == 0  # counts and levels have lost nothing
            return values * (1 + ~is_round * _last_digit(self._record.y) * rng.uniform(-2, 2, values.shape))

        for _ in range(_NUDGES):
            record = Record(nudged(self._record.x), nudged(self._record.y))
            losses = self._host.losses(self._model, record)
            upper, claimed = ends_of(planned, self._condition, losses, self._data._replace(record=record))[1:3]
            yield self._risks[0][0, column] + claimed - upper

    @cached_property
    def _negligible(self) -> float:
        """A difference in a mean loss that is too small to matter.

        It is the size of a loss that is all rounding, as when there is no noise. If every loss is 0, it is a thousandth
        of what one loss of M would add.
        """
        setup = self._condition.setup
        if setup.is_bounded and not self._losses.any():
            return 1e-3 * setup.loss.maximum / self._record.n
        return _NOISELESS * min(self._variance, setup.loss.maximum)

    @cached_property
    def _variance(self) -> float:
        return float(self._record.y.var(-1).sum())

    @cached_property
    def _rounded_record(self) -> Record:
        """This trial's record, simulated in float32."""
        return self._host.simulate(is_float64=False)

    @cached_property
    def has_parted(self) -> bool:
        """Whether the record in float32 has taken another course than the one in float64."""
        return have_parted(self._rounded_record, self._record)

    @cached_property
    def _rounded_losses(self) -> np.ndarray:
        return self._host.losses(self._model, self._rounded_record)

    def _chance(self, column: int, plain: np.ndarray, risk_error: Numeric) -> np.ndarray:
        """Return how far the empirical risk, the upper end and the true risk may move by chance, as shape (3,).

        Rounding can send a record on another course of the same law. Chaos does that to the whole record, and a
        threshold to a few points. The effect is measured by taking the losses of each piece of the record in turn from
        the record that float32 gives.
        """
        condition, planned = self._condition, self._condition.bounds[column]
        changes = np.nan_to_num(self._rounded_losses - self._losses)

        def moved_by(times: slice, change: np.ndarray) -> np.ndarray:
            losses = self._losses.copy()
            losses[times] = np.clip(losses[times] + change, 0, condition.setup.loss.maximum)
            return ends_of(planned, condition, losses, self._data)[:2] - plain[:2]

        edges = np.linspace(0, len(changes), PIECES + 1).astype(int)
        moves = [moved_by(times, changes[times]) for times in map(slice, edges, edges[1:])]
        # The points of a spaced bound may have missed a rare change that the engine's met.
        moves += [moved_by(slice(1), sign * abs(changes).max()) for sign in (-1, 1)]
        risk_scatter: Numeric = 0.0
        if isinstance(planned.target, RecordTarget):
            rounded_risks, _ = self._host.true_values([self._model.params], self._rounded_record, 0, self._kind)
            scatter = [rounded_risks[0, column] - plain[2], *_piece_sums(changes, PIECES) / len(changes)]
            risk_scatter = np.linalg.norm(scatter) + DECISIVE_ERRORS / _CHANCE_ERRORS * risk_error
        return _CHANCE_ERRORS * np.array([*np.linalg.norm(moves, axis=0), risk_scatter])


def _last_digit(values: Array) -> float:
    """Return the relative precision of the values: float32's epsilon if they all fit in it, or else float64's.

    A simulator that is written for float32 gives no more digits in a trial in float64.
    """
    return float(np.finfo(np.float32 if (values == values.astype(np.float32)).all() else float).eps)


def _piece_sums(values: np.ndarray, pieces: int) -> np.ndarray:
    """Split the last axis into this many nearly equal pieces, and return their sums, of shape (…, pieces)."""
    return np.stack([part.sum(-1) for part in np.array_split(values, pieces, -1)], -1)
