"""One of the engine's trials, done again by the plain trial, and how far the two may differ.

The plain trial starts from the engine's fit. A bound holds for any model of the class, and an iterative fit or a
rounding edge can turn a last bit into another model, so a second fit would prove nothing. Least squares has one
right answer, and is held to it by its squared error.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import jax
import numpy as np

from qbjax.arrays import Array
from qbjax.bounds.bound import WHOLE
from qbjax.study.adapters.covered import Covered
from qbjax.study.adapters.view import Seen
from qbjax.study.design.conditions import Condition
from qbjax.study.record import Record
from qbjax.study.targets import RecordTarget
from qbjax.study.trial.findings import Finding
from qbjax.study.trial.host import Host
from qbjax.study.trial.plain import ends_of
from qbjax.study.trial.simulation import have_parted
from qbjax.study.trial.verdict import COVERED, DECISIVE_ERRORS, VIOLATED, Judgement, judge, rounding_share
from qbjax.xla.products import squared_lengths

STRETCHES = 32

_OF_VALUE, _OF_WIDTH, _OF_ROUNDING = 0.01, 0.05, 2e-5
_NOISELESS = 2.0**-42
"""A squared error that is this share of the variance of y is four roundings in float32."""
_NUDGES, _OF_WIDTH_BY_NUDGES, _LAST_POINTS = 4, 0.1, 4096
_CHANCE_ERRORS = 6
_BIAS_ERRORS = 4.5


class Redone:
    """With one model, on one record in float64, for the bounds that cover its `kind`."""

    def __init__(self, condition: Condition, host: Host, record: Record, model: Covered, kind: str = WHOLE) -> None:
        self._condition, self._host, self._record, self._model, self._kind = condition, host, record, model, kind
        self._seen = Seen(record, model.fitted, model.params)
        self._losses = host.losses(model, record)
        self._risks = host.true_values([model.params], record, 0, kind)

    def compare(self, column: int, engine: Judgement, *, allows_chance: bool = False) -> Iterable[Finding]:
        """The engine's numbers for one bound, each beside the plain one."""
        planned, loss_max = self._condition.bounds[column], self._condition.setup.loss.maximum
        empirical, upper, claimed = ends_of(planned, self._condition, self._losses, self._seen)
        risk, risk_error = self._risks[0][0, column] + claimed, self._risks[1][0, column]

        plain, width = np.array([empirical, upper, risk]), max(abs(upper - empirical), abs(risk - empirical))
        tolerances = np.clip(_OF_WIDTH * width, _OF_ROUNDING * abs(plain), _OF_VALUE * abs(plain)) + self._negligible
        tolerances[1:] += rounding_share(np.float32) * self._condition.setup.finite_maximum, risk_error
        if planned.bound.is_claim:  # its units are its own, and a value near 0 is a difference of larger numbers
            loss_max, tolerances = np.inf, _OF_VALUE * abs(plain[np.isfinite(plain)]).max(initial=0) + np.zeros(3)
        # What reads the record itself may do anything with it, so there is no telling what chance allows.
        is_lenient = allows_chance and not planned.bound.sees_trial
        chance = self._chance(column, plain, risk_error) if is_lenient else np.zeros(3)

        def finding(quantity: str, *numbers: float) -> Finding:
            return Finding(self._host.trial, planned.name, quantity, *map(float, numbers))

        found = list(map(finding, Judgement._fields[:3], engine[:3], plain, tolerances + chance))
        is_vacuous = np.inf in (engine.upper, upper) and np.minimum(engine.upper, upper) >= loss_max
        found = found[::2] if is_vacuous else found

        # However small the difference, two results on opposite sides of the bound do not agree.
        margin, plain_margin = float(engine.risk) - float(engine.upper), risk - upper
        plain_outcome = judge(empirical, upper, risk, risk_error, loss_max).outcome
        if engine.outcome == VIOLATED or (engine.outcome == COVERED and plain_outcome == VIOLATED):
            allowed = max(abs(margin), abs(plain_margin)) if np.sign(margin) == np.sign(plain_margin) else 0.0
            found.append(finding("margin", margin, plain_margin, allowed))
        if self._lacks_digits and np.isfinite(plain_margin):
            moved = max(
                self._margins_of_nudged(column), key=lambda other: np.nan_to_num(abs(other - plain_margin), nan=np.inf)
            )
            found.append(finding("digits", moved, plain_margin, _OF_WIDTH_BY_NUDGES * width))
        return found

    def on_rounded_record(self) -> "Redone":
        """The same in float64, on the record as float32 simulates it."""
        record = jax.tree.map(
            lambda leaf: leaf.astype(float) if leaf.dtype == np.float32 else leaf, self._rounded_record
        )
        return Redone(self._condition, self._host, record, self._model, self._kind)

    def compare_fit(self, fitted: Array, *, allows_chance: bool = False) -> list[Finding]:
        """The squared error of the engine's least squares, beside the least that float32 coefficients reach."""
        model, exact = self._condition.setup.model.plugin, self._host.fit(self._record)

        def errors(weights: Array, record: Record = self._record) -> Array:
            return squared_lengths(record.y - model.predict(weights.astype(float), record.x))

        best = max(exact, exact.astype(np.float32), key=lambda weights: errors(weights).mean())
        own, least = errors(fitted), errors(best)
        tolerance = _OF_VALUE * least.mean() + _NOISELESS * self._variance
        if allows_chance:  # on another course, a record has another best fit
            there = errors(fitted, self._rounded_record) - errors(best, self._rounded_record)
            tolerance += _CHANCE_ERRORS * np.linalg.norm(_stretch_sums(own - least - there, STRETCHES)) / len(own)
        return [Finding(self._host.trial, None, "fit", own.mean(), min(own.mean(), least.mean()), tolerance)]

    def compare_steps(self) -> list[Finding]:
        """Whether the rounding of a single step adds to the model's error. In a chaotic system it does not."""
        if (rounding := self._host.rounding_of_steps()) is None:
            return []
        error = self._host.squared_errors(self._model.params, self._record).mean()
        tolerance = _OF_VALUE * error + _NOISELESS * self._variance
        return [Finding(self._host.trial, None, "step", error + squared_lengths(rounding.T).mean(), error, tolerance)]

    def compare_records(self, others: Iterable[Host]) -> Finding:
        """Whether simulating in float32 shifts the mean loss, on this trial's record and the others'."""
        pairs = [(self._rounded_losses, self._losses)]
        for host in others:
            rounded, precise = host.simulate(is_float64=False), host.simulate()
            pairs.append((host.losses(self._model, rounded), host.losses(self._model, precise)))
        sums = np.hstack([_stretch_sums(np.array(pair), STRETCHES // len(pairs)) for pair in pairs])
        rounded, precise = sums[:, np.isfinite(sums).all(0)] / (len(pairs) * len(self._losses))
        tolerance = max(_BIAS_ERRORS * np.linalg.norm(rounded - precise), _OF_VALUE * precise.sum()) + self._negligible
        return Finding(self._host.trial, None, "record", rounded.sum(), precise.sum(), tolerance)

    @cached_property
    def _lacks_digits(self) -> bool:
        """Whether the last digit of y is near a linear fit's error, so that even this record may lack its noise."""
        x, y = self._record.x[:, -_LAST_POINTS:], self._record.y[..., -_LAST_POINTS:]
        if not self._record.is_finite():
            return False
        columns = np.vstack([x, np.ones(x.shape[1])]).T
        columns /= np.maximum(abs(columns).max(0), np.finfo(float).tiny)
        errors = y.T - columns @ np.linalg.lstsq(columns, y.T)[0]
        return bool((_last_digit(y) * abs(y).max(-1) > 1e-3 * np.median(abs(errors), 0)).any())

    def _margins_of_nudged(self, column: int) -> Iterator[float]:
        """The true risk less the bound, on copies of the record whose last digits were changed at random."""
        planned, rng = self._condition.bounds[column], np.random.default_rng(0)

        def nudged(values: Array) -> Array:
            is_round = np.frexp(values)[0] * 2**12 % 1 == 0  # counts and levels have lost nothing
            return values * (1 + ~is_round * _last_digit(self._record.y) * rng.uniform(-2, 2, values.shape))

        for _ in range(_NUDGES):
            record = Record(nudged(self._record.x), nudged(self._record.y))
            losses = self._host.losses(self._model, record)
            _, upper, claimed = ends_of(planned, self._condition, losses, self._seen._replace(record=record))
            yield self._risks[0][0, column] + claimed - upper

    @cached_property
    def _negligible(self) -> float:
        """A loss that is all rounding, as when there is no noise; or a thousandth of one that was never seen."""
        setup = self._condition.setup
        if setup.is_bounded and not self._losses.any():
            return 1e-3 * setup.loss.maximum / self._record.n
        return _NOISELESS * min(self._variance, setup.loss.maximum)

    @cached_property
    def _variance(self) -> float:
        return float(self._record.y.var(-1).sum())

    @cached_property
    def _rounded_record(self) -> Record:
        return self._host.simulate(is_float64=False)

    @cached_property
    def has_parted(self) -> bool:
        return have_parted(self._rounded_record, self._record)

    @cached_property
    def _rounded_losses(self) -> Array:
        return self._host.losses(self._model, self._rounded_record)

    def _chance(self, column: int, plain: Array, risk_error: float) -> Array:
        """How far the three numbers can move when rounding sends a record on another course of the same law.

        Chaos does that to the whole record, and a threshold to a few points. It is measured by taking each
        stretch in turn from the record that float32 gives.
        """
        condition, planned = self._condition, self._condition.bounds[column]
        changes = np.nan_to_num(self._rounded_losses - self._losses)

        def moved_by(times: slice, change: Array) -> Array:
            losses = self._losses.copy()
            losses[times] = np.clip(losses[times] + change, 0, condition.setup.loss.maximum)
            return ends_of(planned, condition, losses, self._seen)[:2] - plain[:2]

        edges = np.linspace(0, len(changes), STRETCHES + 1).astype(int)
        moves = [moved_by(times, changes[times]) for times in map(slice, edges, edges[1:])]
        # The points of a spaced bound may have missed a rare change that the engine's met.
        moves += [moved_by(slice(1), sign * abs(changes).max()) for sign in (-1, 1)]
        along = 0.0
        if isinstance(planned.target, RecordTarget):
            other = self._host.true_values([self._model.params], self._rounded_record, 0, self._kind)[0][0, column]
            scatter = [other - plain[2], *_stretch_sums(changes, STRETCHES) / len(changes)]
            along = np.linalg.norm(scatter) + DECISIVE_ERRORS / _CHANCE_ERRORS * risk_error
        return _CHANCE_ERRORS * np.array([*np.linalg.norm(moves, axis=0), along])


def _last_digit(values: Array) -> float:
    """As a share of a value. A simulator that is written for float32 gives no more digits in a trial in float64."""
    return float(np.finfo(np.float32 if (values == values.astype(np.float32)).all() else float).eps)


def _stretch_sums(values: Array, stretches: int) -> Array:
    return np.stack([part.sum(-1) for part in np.array_split(values, stretches, -1)], -1)
