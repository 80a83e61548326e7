"""Fits the float64 model that is then turned into integers. It is stable unless the plant is not.

A model is fitted for one step or refined on its free run, with some products of regressors or none. Each way of fitting
is scored on parts of the data that it did not see. The winner is then fitted on all of it.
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
"""The numbers of products of regressors that a model may have."""
MOST_PRODUCTS = 2000
"""The most products that the fit may be asked to choose among."""

_LONG, _FOLDS = 20_000, 3
"""Under `_LONG` points, each of the `_FOLDS` parts is left out in turn. From there on, only the last is."""
WORTHWHILE = 1.04
"""A more complex model must divide the squared error by this much to be chosen."""
_STRESS = 1.25
"""The factor by which the stress test magnifies the inputs about their means."""
_MOST_VALUES = 2**23
"""The most values, terms times points, that the choice of products works on."""
_MOST_REFINEMENTS, _SETTLED = 40, 2e-4
"""Refining stops after so many steps, or when one lowers the squared error by less than this share."""
_OF_ONE_STEP = 0.3
"""The weight of the one-step errors beside the free run's, in refining.

With none, a zero that cancels a pole can make the one-step error ten times as large.
"""
_MOST_SACRIFICED = 4
"""The most that a chosen model's squared error may be, as a multiple of the one-step error of least squares.

Either its one-step error or its free run's must meet this.
"""
_WHITENESS_LAGS, _NOT_WHITE = 10, 23.2
"""The lags of the whiteness test, and the value of χ² that white errors exceed once in 100 times."""
_SIGNIFICANT, _MOST_COST, _MOST_GROWTH = 9, 0.05, 3
"""The three limits of `is_unstable_plant`.

They are on the rise in the sum of squared errors that forcing stability causes, in mean squared errors; on the same
rise as a share; and on the logarithm of what the unstable pole would grow by over the data.
"""
_NOISELESS = 1e-12
_DAMPINGS = (0, *(10.0 ** np.arange(-8, 1.1, 0.5)))
"""The dampings that a Levenberg-Marquardt step tries, in rising order."""


class Fit(NamedTuple):
    """A fitted model, whether it was refined on its free run, and its errors on points that were left out."""

    model: Polynomial
    is_refined: bool
    unseen_error: float
    """The free run's mean squared error; or that of one step, if the model cannot run freely or has no input."""
    unseen_one_step_error: float


Family = Callable[[Stretch, Array, Sequence[Term]], Iterator[Polynomial]]
"""A way of fitting.

Given the data, a mask of the points that it may see and the products that it may add, it yields a model for each of
`PRODUCT_COUNTS`.
"""


def count_products(regressors: int, degree: int) -> int:
    """Return the number of distinct products of 2 to `degree` regressors, with repetition."""
    return sum(math.comb(regressors + power - 1, power) for power in range(2, degree + 1))


def best_fit(stretch: Stretch, degree: int, *, at_any_cost: bool) -> Fit:
    """Choose the way of fitting and the number of products by validation, and fit that model on all the data.

    Args:
        stretch: the scaled data.
        degree: the most regressors in one product; 1 gives a linear model.
        at_any_cost: let the model give up its one-step predictions for a better free run.
    """
    count = len(stretch.y)
    products = [
        term for power in range(2, degree + 1) for term in combinations_with_replacement(range(len(stretch.x)), power)
    ]
    size_count = sum(size <= min(len(products), count // 20) for size in PRODUCT_COUNTS)
    can_run = stretch.has_inputs and stretch.runs_freely
    refines = can_run and stretch.na > 0 and (at_any_cost or _may_gain_by_refining(stretch))
    families: list[Family] = [_for_one_step, *[_for_the_free_run] * refines]
    runs = [stretch.free_run if can_run else stretch.one_step, stretch.one_step]

    is_sturdy = _stress_test(stretch)

    def errors(family: Family, fold: int) -> list[list[float]]:
        """Fit without one fold, and return each size's two errors on that fold: of the run, and of one step."""
        is_unseen = np.arange(count) * _FOLDS // count == fold
        models = islice(family(stretch, ~is_unseen, products), size_count)
        return [
            [mean_square((run(model) - stretch.y)[is_unseen]) for run in runs] if is_sturdy(model) else [np.inf] * 2
            for model in models
        ]

    folds = range(_FOLDS) if count < _LONG else [_FOLDS - 1]
    # Each is indexed by family, fold and size.
    run_errors, one_step_errors = np.moveaxis(
        np.array([[errors(family, fold) for fold in folds] for family in families]), -1, 0
    )
    chosen, scores, one_step_scores = (0, 0), run_errors.mean(1), one_step_errors.mean(1)
    is_sound = at_any_cost | (np.minimum(scores, one_step_scores) <= _MOST_SACRIFICED * one_step_scores[0, 0])
    for size in range(size_count):
        for family in range(len(families)):
            is_never_worse = (run_errors[family, :, size] <= WORTHWHILE * run_errors[chosen[0], :, chosen[1]]).all()
            if WORTHWHILE * scores[family, size] < scores[chosen] and is_never_worse and is_sound[family, size]:
                chosen = family, size
    models = list(islice(families[chosen[0]](stretch, np.ones(count, bool), products), chosen[1] + 1))
    if stretch.runs_freely:
        models = [
            model for model in models if is_sturdy(model) and np.isfinite(stretch.free_run(model)).all()
        ] or models[:1]
    return Fit(models[-1], bool(chosen[0]), scores[chosen], one_step_scores[chosen])


def is_unstable_plant(stretch: Stretch) -> bool:
    """Whether least squares finds a pole outside the unit circle, and moving it inside clearly worsens the fit.

    An integrator's pole lands on either side of 1 by chance. Moving that one inside costs nothing, and lets the model
    run freely.
    """
    plain, stable = (_least_squares_model(stretch._replace(runs_freely=runs_freely)) for runs_freely in (False, True))
    count, radius = len(stretch.y), pole_radius(plain.weights[: stretch.na])
    plain_error, stable_error = (mean_square(stretch.one_step(model) - stretch.y) for model in (plain, stable))
    cost = stable_error / max(plain_error, _NOISELESS) - 1
    return count * cost > _SIGNIFICANT and (cost > _MOST_COST or count * math.log(radius) > _MOST_GROWTH)


def _may_gain_by_refining(stretch: Stretch) -> bool:
    """Whether least squares leaves correlated errors, by Box and Pierce's test.

    Where it leaves white ones it is right already. Under feedback, refining would then only bias it.
    """
    errors = stretch.y - stretch.one_step(_least_squares_model(stretch))
    autocovariances = np.array([errors[lag:] @ errors[:-lag] for lag in range(1, 1 + _WHITENESS_LAGS)])
    return bool(len(errors) * (autocovariances @ autocovariances) > _NOT_WHITE * (errors @ errors) ** 2)


def _least_squares_model(stretch: Stretch) -> Polynomial:
    """Return the linear one-step fit on all the points, made stable if the stretch runs freely."""
    return next(_for_one_step(stretch, np.ones(len(stretch.y), bool), ()))


def _stress_test(stretch: Stretch) -> Callable[[Polynomial], bool]:
    """Return a test of whether a model runs without saturating on the record's inputs made somewhat larger.

    Products can send a run to saturation on inputs only a little unlike the record's. A linear model always passes, and
    so does any other if the linear one itself saturates there.
    """
    linear, inputs = _least_squares_model(stretch), stretch.x[stretch.na :]

    @cache
    def harder() -> Stretch:
        centre = inputs.mean(1, keepdims=True)
        magnified = stretch._replace(x=np.vstack([stretch.x[: stretch.na], centre + _STRESS * (inputs - centre)]))
        return magnified._replace(y=magnified.free_run(linear))  # where Newton's method starts

    def is_sturdy(model: Polynomial) -> bool:
        if model.terms == linear.terms or not stretch.has_inputs or np.isnan(harder().y).any():
            return True
        return bool(np.isfinite(harder().free_run(model)).all())

    return is_sturdy


def _for_one_step(stretch: Stretch, is_seen: Array, products: Sequence[Term]) -> Iterator[Polynomial]:
    """Yield a least-squares fit for each of `PRODUCT_COUNTS`, adding the most helpful products. This is a `Family`.

    Poles beyond the allowed radius are moved in, and the other weights are then fitted again.
    """
    terms, x, y, na = stretch.linear_terms, stretch.x[:, is_seen], stretch.y[is_seen], stretch.na
    for size in PRODUCT_COUNTS:
        if missing := len(stretch.linear_terms) + size - len(terms):
            terms += _most_helpful(lambda subset: values_of(subset, x), y, terms, products, missing)
        rows = values_of(terms, x)
        weights = least_squares(rows, y)
        if pole_radius(weights[:na]) > (radius := _largest_radius(stretch) ** 2):
            weights[:na] = within(weights[:na], radius)
            weights[na:] = least_squares(rows[na:], y - weights[:na] @ rows[:na])
        yield Polynomial(terms, np.clip(weights, -LARGEST_WEIGHT, LARGEST_WEIGHT))


def _for_the_free_run(stretch: Stretch, is_seen: Array, products: Sequence[Term]) -> Iterator[Polynomial]:
    """Yield a model that is refined on its free run for each of `PRODUCT_COUNTS`. This is a `Family`.

    It starts from the linear one-step fit, whose poles are moved in until its run does not saturate.
    """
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
    """Return a function from terms to the free run's derivatives in their weights, at the seen points."""
    return lambda terms: stretch.slopes(model, outputs, terms)[:, is_seen]


def _refined(stretch: Stretch, model: Polynomial, outputs: Array, is_seen: Array) -> tuple[Polynomial, Array]:
    """Lower the free-running error by Levenberg and Marquardt's steps, among stable models.

    `outputs` is the free run of `model`. Returns the refined model and its free run.
    """
    rows, y = values_of(model.terms, stretch.x[:, is_seen]), stretch.y[is_seen]

    def errors(model: Polynomial, outputs: Array) -> Array:
        return np.concatenate([y - outputs[is_seen], _OF_ONE_STEP * (y - model.weights @ rows)])

    def tried(weights: Array) -> tuple[Polynomial, Array] | None:
        """Return the model with these weights and its free run, if it is allowed and lowers the error."""
        if abs(weights).max() > LARGEST_WEIGHT or pole_radius(weights[: stretch.na]) > _largest_radius(stretch):
            return None
        moved = (trial := Polynomial(model.terms, weights)), stretch.free_run(trial, outputs)
        return moved if mean_square(errors(*moved)) < error else None

    level = 0
    for _ in range(_MOST_REFINEMENTS):
        slopes = np.hstack([stretch.slopes(model, outputs, model.terms)[:, is_seen], _OF_ONE_STEP * rows])
        error, step_at = mean_square(residuals := errors(model, outputs)), _damped_steps(slopes, residuals)
        attempts = ((rung, tried(model.weights + step_at(_DAMPINGS[rung]))) for rung in range(level, len(_DAMPINGS)))
        level, better = next(((max(0, rung - 2), result) for rung, result in attempts if result), (0, None))
        model, outputs = better or (model, outputs)
        if mean_square(errors(model, outputs)) >= (1 - _SETTLED) * error:
            break
    return model, outputs


def _damped_steps(slopes: Array, errors: Array) -> Callable[[float], Array]:
    """Return a function from a damping to the Levenberg-Marquardt step, so that one factorisation serves all.

    `slopes` is the Jacobian, of shape (weights, points), and `errors` has shape (points,).
    """
    sizes = sizes_of(slopes)
    triangle: Array = np.linalg.qr(np.vstack([slopes / sizes[:, None], errors]).T, mode="r")
    left, singular_values, right = np.linalg.svd(triangle[:, :-1], full_matrices=False)
    gradient = (singular_values > 1e-11 * singular_values[0]) * singular_values * (triangle[:, -1] @ left)
    return lambda damping: gradient / np.maximum(singular_values**2 + damping**2, 1e-300) @ right / sizes


def _most_helpful(
    rows_of: Callable[[Sequence[Term]], Array], target: Array, have: Sequence[Term], offered: Sequence[Term], count: int
) -> tuple[Term, ...]:
    """Pick `count` more terms greedily: each is the one that explains most of what is left of the target.

    Args:
        rows_of: gives the rows by which some terms would explain the target, of shape (terms, points).
        target: what is to be explained, of shape (points,).
        have: the terms that the model has already, which are projected out first.
        offered: the terms to pick from.
        count: how many to pick.
    """
    terms = [*have, *(term for term in offered if term not in have)]
    points = np.random.default_rng(0).permutation(len(target))[: _MOST_VALUES // len(terms)]
    rows = np.vstack([rows_of(terms[start : start + 32])[:, points] for start in range(0, len(terms), 32)])
    rows, target, chosen = rows / sizes_of(rows)[:, None], target[points], list[int]()
    for turn in range(len(have) + count):
        sizes = np.linalg.norm(rows, axis=1)
        gains = np.where(sizes > 1e-7, abs(rows @ target) / np.maximum(sizes, 1e-7), 0)
        gains[chosen] = -1
        chosen.append(index := turn if turn < len(have) else int(gains.argmax()))
        if sizes[index] > 1e-7:
            rows -= np.outer(rows @ rows[index], rows[index] / sizes[index] ** 2)
    return tuple(terms[index] for index in chosen[len(have) :])


def _largest_radius(stretch: Stretch) -> float:
    """Return the largest modulus that a pole may have, which is unlimited if the model need not run freely.

    A pole that takes a thousand times the length of the data to decay is as good as an integrator there.
    """
    return 1 - 1e-3 / len(stretch.y) if stretch.runs_freely else np.inf
