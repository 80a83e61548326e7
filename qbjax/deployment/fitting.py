"""The best model in float64, stable unless the plant is not:
fitted for one step or refined on its free run, with some products or none.

Each way of fitting is scored on parts of the stretch that it did not see. The winner is then run on all of it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import LARGEST_WEIGHT, Term
from qbjax.deployment.stability import pole_radius, within
from qbjax.deployment.stretch import Polynomial, Stretch, least_squares, mean_square, sizes_of, values_of

PRODUCT_COUNTS = (0, 1, 2, 4, 8, 16)
MOST_PRODUCTS = 2000
"""To choose among."""

_LONG, _FOLDS = 20_000, 3
WORTHWHILE = 1.04
"""A less plain model must divide the squared error by this much."""
_STRESS = 1.25
_MOST_VALUES = 2**23
_MOST_REFINEMENTS, _SETTLED = 40, 2e-4
_OF_ONE_STEP = 0.3
"""The weight of its errors beside the free run's. With none, a zero that cancels a pole can cost it a factor of ten."""
_MOST_SACRIFICED = 4
"""A refined model's squared error, of one step or else of the free run, over that of one step by least squares."""
_WHITENESS_LAGS, _NOT_WHITE = 10, 23.2
"""White errors pass that value of χ² once in 100 times."""
_SIGNIFICANT, _MOST_COST, _MOST_GROWTH = 9, 0.05, 3
"""Of forcing stability: the rise in the sum of squared errors, in mean squared errors; the same as a share; and the
logarithm of what the unstable pole would grow by over the stretch."""
_NOISELESS = 1e-12
_DAMPINGS = (0, *(10.0 ** np.arange(-8, 1.1, 0.5)))


class Fit(NamedTuple):
    model: Polynomial
    is_refined: bool
    unseen_error: float
    """Mean squared, of the free run; or of one step, if the model cannot run freely or has no input to run on."""
    unseen_one_step_error: float


Family = Callable[[Stretch, Array, Sequence[Term]], Iterator[Polynomial]]
"""From the points that it may see and the products that it may add: a model for each of `PRODUCT_COUNTS`."""


def count_products(regressors: int, degree: int) -> int:
    return sum(math.comb(regressors + power - 1, power) for power in range(2, degree + 1))


def best_fit(stretch: Stretch, degree: int, *, at_any_cost: bool) -> Fit:
    """The one that runs best. `at_any_cost` lets it give up its one-step predictions for that."""
    count = len(stretch.y)
    products = [
        own for power in range(2, degree + 1) for own in combinations_with_replacement(range(len(stretch.x)), power)
    ]
    sizes = sum(size <= min(len(products), count // 20) for size in PRODUCT_COUNTS)
    can_run = stretch.has_inputs and stretch.runs_freely
    refines = can_run and stretch.na > 0 and (at_any_cost or _may_gain_by_refining(stretch))
    families: list[Family] = [_for_one_step, *[_for_the_free_run] * refines]
    runs = [stretch.free_run if can_run else stretch.one_step, stretch.one_step]

    is_sturdy = _stress_test(stretch)

    def errors(family: Family, fold: int) -> list[list[float]]:
        is_unseen = np.arange(count) * _FOLDS // count == fold
        models = islice(family(stretch, ~is_unseen, products), sizes)
        return [
            [mean_square((run(own) - stretch.y)[is_unseen]) for run in runs] if is_sturdy(own) else [np.inf] * 2
            for own in models
        ]

    folds = range(_FOLDS) if count < _LONG else [_FOLDS - 1]
    # Each is indexed by family, fold and size.
    table, one_step = np.moveaxis(np.array([[errors(family, fold) for fold in folds] for family in families]), -1, 0)
    chosen, scores, one_step_scores = (0, 0), table.mean(1), one_step.mean(1)
    is_sound = at_any_cost | (np.minimum(scores, one_step_scores) <= _MOST_SACRIFICED * one_step_scores[0, 0])
    for size in range(sizes):
        for family in range(len(families)):
            is_never_worse = (table[family, :, size] <= WORTHWHILE * table[chosen[0], :, chosen[1]]).all()
            if WORTHWHILE * scores[family, size] < scores[chosen] and is_never_worse and is_sound[family, size]:
                chosen = family, size
    models = list(islice(families[chosen[0]](stretch, np.ones(count, bool), products), chosen[1] + 1))
    if stretch.runs_freely:
        models = [own for own in models if is_sturdy(own) and np.isfinite(stretch.free_run(own)).all()] or models[:1]
    return Fit(models[-1], bool(chosen[0]), scores[chosen], one_step_scores[chosen])


def is_unstable_plant(stretch: Stretch) -> bool:
    """Whether least squares finds a pole outside the unit circle that the record insists on.

    An integrator's pole lands on either side of 1 by chance. Drawing that one in costs nothing, and lets it run.
    """
    plain, stable = (_least_squares_model(stretch._replace(runs_freely=own)) for own in (False, True))
    count, radius = len(stretch.y), pole_radius(plain.weights[: stretch.na])
    least, forced = (mean_square(stretch.one_step(own) - stretch.y) for own in (plain, stable))
    cost = forced / max(least, _NOISELESS) - 1
    return count * cost > _SIGNIFICANT and (cost > _MOST_COST or count * math.log(radius) > _MOST_GROWTH)


def _may_gain_by_refining(stretch: Stretch) -> bool:
    """Only if least squares leaves correlated errors, by Box and Pierce's test.

    Where it leaves white ones it is right already. Under feedback, refining would then only bias it.
    """
    errors = stretch.y - stretch.one_step(_least_squares_model(stretch))
    products = np.array([errors[lag:] @ errors[:-lag] for lag in range(1, 1 + _WHITENESS_LAGS)])
    return bool(len(errors) * (products @ products) > _NOT_WHITE * (errors @ errors) ** 2)


def _least_squares_model(stretch: Stretch) -> Polynomial:
    return next(_for_one_step(stretch, np.ones(len(stretch.y), bool), ()))


def _stress_test(stretch: Stretch) -> Callable[[Polynomial], bool]:
    """Products can send a run to saturation on inputs only a little unlike the record's, so larger ones are tried."""
    linear, inputs = _least_squares_model(stretch), stretch.x[stretch.na :]

    @cache
    def harder() -> Stretch:
        centre = inputs.mean(1, keepdims=True)
        own = stretch._replace(x=np.vstack([stretch.x[: stretch.na], centre + _STRESS * (inputs - centre)]))
        return own._replace(y=own.free_run(linear))  # where Newton's method starts

    def is_sturdy(model: Polynomial) -> bool:
        if model.terms == linear.terms or not stretch.has_inputs or np.isnan(harder().y).any():
            return True
        return bool(np.isfinite(harder().free_run(model)).all())

    return is_sturdy


def _for_one_step(stretch: Stretch, is_seen: Array, products: Sequence[Term]) -> Iterator[Polynomial]:
    terms, x, y, na = stretch.linear_terms, stretch.x[:, is_seen], stretch.y[is_seen], stretch.na
    for size in PRODUCT_COUNTS:
        if missing := len(stretch.linear_terms) + size - len(terms):
            terms += _most_helpful(lambda some: values_of(some, x), y, terms, products, missing)
        rows = values_of(terms, x)
        weights = least_squares(rows, y)
        if pole_radius(weights[:na]) > (radius := _largest_radius(stretch) ** 2):
            weights[:na] = within(weights[:na], radius)
            weights[na:] = least_squares(rows[na:], y - weights[:na] @ rows[:na])
        yield Polynomial(terms, np.clip(weights, -LARGEST_WEIGHT, LARGEST_WEIGHT))


def _for_the_free_run(stretch: Stretch, is_seen: Array, products: Sequence[Term]) -> Iterator[Polynomial]:
    model, na = next(_for_one_step(stretch, is_seen, ())), stretch.na
    for radius in (0.999, 0.99, 0.9, 0):
        if np.isnan(outputs := stretch.free_run(model)).any():  # a run that saturates has no slope to follow
            feedback, rows = (
                within(model.weights[:na], max(radius, 1e-9)),
                values_of(model.terms, stretch.x[:, is_seen]),
            )
            rest = least_squares(rows[na:], stretch.y[is_seen] - feedback @ rows[:na])
            model = Polynomial(model.terms, np.concatenate([feedback, rest]))
    for size in PRODUCT_COUNTS:
        if np.isfinite(outputs).all():
            if missing := len(stretch.linear_terms) + size - len(model.terms):
                slopes = _slopes_seen(stretch, model, outputs, is_seen)
                added = _most_helpful(slopes, (stretch.y - outputs)[is_seen], model.terms, products, missing)
                model = Polynomial(model.terms + added, np.pad(model.weights, (0, len(added))))
            model, outputs = _refined(stretch, model, outputs, is_seen)
        yield model


def _slopes_seen(stretch: Stretch, model: Polynomial, outputs: Array, is_seen: Array) -> Callable[..., Array]:
    return lambda terms: stretch.slopes(model, outputs, terms)[:, is_seen]


def _refined(stretch: Stretch, model: Polynomial, outputs: Array, is_seen: Array) -> tuple[Polynomial, Array]:
    """By Levenberg and Marquardt's steps, among stable models."""
    rows, y = values_of(model.terms, stretch.x[:, is_seen]), stretch.y[is_seen]

    def errors(model: Polynomial, outputs: Array) -> Array:
        return np.concatenate([y - outputs[is_seen], _OF_ONE_STEP * (y - model.weights @ rows)])

    def tried(weights: Array) -> tuple[Polynomial, Array] | None:
        if abs(weights).max() > LARGEST_WEIGHT or pole_radius(weights[: stretch.na]) > _largest_radius(stretch):
            return None
        moved = (trial := Polynomial(model.terms, weights)), stretch.free_run(trial, outputs)
        return moved if mean_square(errors(*moved)) < error else None

    level = 0
    for _ in range(_MOST_REFINEMENTS):
        slopes = np.hstack([stretch.slopes(model, outputs, model.terms)[:, is_seen], _OF_ONE_STEP * rows])
        error, step_at = mean_square(left := errors(model, outputs)), _damped_steps(slopes, left)
        attempts = ((own, tried(model.weights + step_at(_DAMPINGS[own]))) for own in range(level, len(_DAMPINGS)))
        level, better = next(((max(0, own - 2), found) for own, found in attempts if found), (0, None))
        model, outputs = better or (model, outputs)
        if mean_square(errors(model, outputs)) >= (1 - _SETTLED) * error:
            break
    return model, outputs


def _damped_steps(slopes: Array, errors: Array) -> Callable[[float], Array]:
    sizes = sizes_of(slopes)
    triangle: Array = np.linalg.qr(np.vstack([slopes / sizes[:, None], errors]).T, mode="r")
    left, values, right = np.linalg.svd(triangle[:, :-1], full_matrices=False)
    pull = (values > 1e-11 * values[0]) * values * (triangle[:, -1] @ left)
    return lambda damping: pull / np.maximum(values**2 + damping**2, 1e-300) @ right / sizes


def _most_helpful(
    rows_of: Callable[[Sequence[Term]], Array], target: Array, have: Sequence[Term], offered: Sequence[Term], count: int
) -> tuple[Term, ...]:
    """One after another, the terms whose rows explain most of what is left of the target."""
    terms = [*have, *(term for term in offered if term not in have)]
    points = np.random.default_rng(0).permutation(len(target))[: _MOST_VALUES // len(terms)]
    rows = np.vstack([rows_of(terms[start : start + 32])[:, points] for start in range(0, len(terms), 32)])
    rows, target, chosen = rows / sizes_of(rows)[:, None], target[points], list[int]()
    for place in range(len(have) + count):
        sizes = np.linalg.norm(rows, axis=1)
        gains = np.where(sizes > 1e-7, abs(rows @ target) / np.maximum(sizes, 1e-7), 0)
        gains[chosen] = -1
        chosen.append(index := place if place < len(have) else int(gains.argmax()))
        if sizes[index] > 1e-7:
            rows -= np.outer(rows @ rows[index], rows[index] / sizes[index] ** 2)
    return tuple(terms[index] for index in chosen[len(have) :])


def _largest_radius(stretch: Stretch) -> float:
    """A pole that takes a thousand times the stretch to decay is as good as an integrator there."""
    return 1 - 1e-3 / len(stretch.y) if stretch.runs_freely else np.inf
