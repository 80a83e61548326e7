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

from qbjax.deployment.integer_model import LARGEST_WEIGHT, Term
from qbjax.deployment.polynomial import FitData, Polynomial, mean_square, term_values
from qbjax.deployment.stability import pole_radius, shrink_poles
from qbjax.models.least_squares import least_squares, row_norms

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
_ONE_STEP_WEIGHT = 0.3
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


class ValidatedFit(NamedTuple):
    """A fitted model, whether it was refined on its free run, and its errors on points that were left out."""

    model: Polynomial
    is_refined: bool
    unseen_error: float
    """The free run's mean squared error; or that of one step, if the model cannot run freely or has no input."""
    unseen_one_step_error: float


FitMethod = Callable[[FitData, np.ndarray, Sequence[Term]], Iterator[Polynomial]]
"""A way of fitting.

Given the data, a mask of the points that it may see and the products that it may add, it yields a model for each of
`PRODUCT_COUNTS`.
"""


def count_products(regressors: int, degree: int) -> int:
    """Return the number of distinct products of 2 to `degree` regressors, with repetition."""
    return sum(math.comb(regressors + power - 1, power) for power in range(2, degree + 1))


def best_fit(data: FitData, degree: int, *, at_any_cost: bool) -> ValidatedFit:
    """Choose the way of fitting and the number of products by validation, and fit that model on all the data.

    Args:
        data: the scaled data.
        degree: the most regressors in one product; 1 gives a linear model.
        at_any_cost: let the model give up its one-step predictions for a better free run.
    """
    count = len(data.y)
    products = [
        term for power in range(2, degree + 1) for term in combinations_with_replacement(range(len(data.x)), power)
    ]
    size_count = sum(size <= min(len(products), count // 20) for size in PRODUCT_COUNTS)
    can_run = data.has_inputs and data.runs_freely
    refines = can_run and data.na > 0 and (at_any_cost or _may_gain_by_refining(data))
    methods: list[FitMethod] = [_one_step_fits, _free_run_fits] if refines else [_one_step_fits]
    runs = [data.free_run if can_run else data.one_step, data.one_step]

    survives_stress = _stress_test(data)

    def errors(method: FitMethod, fold: int) -> list[list[float]]:
        """Fit without one fold, and return each size's two errors on that fold: of the run, and of one step."""
        is_unseen = np.arange(count) * _FOLDS // count == fold
        models = islice(method(data, ~is_unseen, products), size_count)
        return [
            [mean_square((run(model) - data.y)[is_unseen]) for run in runs] if survives_stress(model) else [np.inf] * 2
            for model in models
        ]

    folds = range(_FOLDS) if count < _LONG else [_FOLDS - 1]
    # Each is indexed by method, fold and size.
    all_errors = np.array([[errors(method, fold) for fold in folds] for method in methods])
    run_errors, one_step_errors = np.moveaxis(all_errors, -1, 0)
    scores, one_step_scores = run_errors.mean(1), one_step_errors.mean(1)
    is_sound = at_any_cost | (np.minimum(scores, one_step_scores) <= _MOST_SACRIFICED * one_step_scores[0, 0])
    best_method, best_size = 0, 0
    for size in range(size_count):
        for method in range(len(methods)):
            is_better = WORTHWHILE * scores[method, size] < scores[best_method, best_size]
            is_never_worse = (run_errors[method, :, size] <= WORTHWHILE * run_errors[best_method, :, best_size]).all()
            if is_better and is_never_worse and is_sound[method, size]:
                best_method, best_size = method, size
    models = list(islice(methods[best_method](data, np.ones(count, bool), products), best_size + 1))
    if data.runs_freely:
        runnable = [model for model in models if survives_stress(model) and np.isfinite(data.free_run(model)).all()]
        models = runnable or models[:1]
    is_refined = methods[best_method] is _free_run_fits
    return ValidatedFit(models[-1], is_refined, scores[best_method, best_size], one_step_scores[best_method, best_size])


def is_unstable_plant(data: FitData) -> bool:
    """Whether least squares finds a pole outside the unit circle, and moving it inside clearly worsens the fit.

    An integrator's pole lands on either side of 1 by chance. Moving that one inside costs nothing, and lets the model
    run freely.
    """
    plain, stable = (_least_squares_model(data._replace(runs_freely=runs_freely)) for runs_freely in (False, True))
    count = len(data.y)
    radius = pole_radius(plain.weights[: data.na])
    plain_error, stable_error = (mean_square(data.one_step(model) - data.y) for model in (plain, stable))
    cost = stable_error / max(plain_error, _NOISELESS) - 1
    return count * cost > _SIGNIFICANT and (cost > _MOST_COST or count * math.log(radius) > _MOST_GROWTH)


def _may_gain_by_refining(data: FitData) -> bool:
    """Whether least squares leaves correlated errors, by Box and Pierce's test.

    Where it leaves white ones it is right already. Under feedback, refining would then only bias it.
    """
    errors = data.y - data.one_step(_least_squares_model(data))
    autocovariances = np.array([errors[lag:] @ errors[:-lag] for lag in range(1, 1 + _WHITENESS_LAGS)])
    return bool(len(errors) * (autocovariances @ autocovariances) > _NOT_WHITE * (errors @ errors) ** 2)


def _least_squares_model(data: FitData) -> Polynomial:
    """Return the linear one-step fit on all the points, made stable if it must run freely."""
    return next(_one_step_fits(data, np.ones(len(data.y), bool), ()))


def _stress_test(data: FitData) -> Callable[[Polynomial], bool]:
    """Return a test of whether a model runs without saturating on the record's inputs made somewhat larger.

    Products can send a run to saturation on inputs only a little unlike the record's. A linear model always passes, and
    so does any other if the linear one itself saturates there.
    """
    linear = _least_squares_model(data)
    inputs = data.x[data.na :]

    @cache
    def stressed() -> FitData:
        centre = inputs.mean(1, keepdims=True)
        magnified = data._replace(x=np.vstack([data.x[: data.na], centre + _STRESS * (inputs - centre)]))
        return magnified._replace(y=magnified.free_run(linear))  # where Newton's method starts

    def survives_stress(model: Polynomial) -> bool:
        if model.terms == linear.terms or not data.has_inputs or np.isnan(stressed().y).any():
            return True
        return bool(np.isfinite(stressed().free_run(model)).all())

    return survives_stress


def _one_step_fits(data: FitData, is_seen: np.ndarray, products: Sequence[Term]) -> Iterator[Polynomial]:
    """Yield a least-squares fit for each of `PRODUCT_COUNTS`, adding the most helpful products. This is a `FitMethod`.

    Poles beyond the allowed radius are moved in, and the other weights are then fitted again.
    """
    terms = data.linear_terms
    x = data.x[:, is_seen]
    y = data.y[is_seen]
    na = data.na
    for size in PRODUCT_COUNTS:
        if missing := len(data.linear_terms) + size - len(terms):
            terms += _most_helpful(lambda subset: term_values(subset, x), y, terms, products, missing)
        rows = term_values(terms, x)
        weights = least_squares(rows, y)
        radius = _largest_radius(data) ** 2
        if pole_radius(weights[:na]) > radius:
            weights = _with_poles_within(radius, weights[:na], rows, y)
        yield Polynomial(terms, np.clip(weights, -LARGEST_WEIGHT, LARGEST_WEIGHT))


def _with_poles_within(radius: float, feedback: np.ndarray, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Move the poles of `feedback` in to `radius`, fit the other weights to `y` again, and return all the weights.

    `rows` holds the value of each term, of shape (terms, points), with the lags of the output first.
    """
    feedback = shrink_poles(feedback, radius)
    na = len(feedback)
    return np.concatenate([feedback, least_squares(rows[na:], y - feedback @ rows[:na])])


def _free_run_fits(data: FitData, is_seen: np.ndarray, products: Sequence[Term]) -> Iterator[Polynomial]:
    """Yield a model that is refined on its free run for each of `PRODUCT_COUNTS`. This is a `FitMethod`.

    It starts from the linear one-step fit, whose poles are moved in until its run does not saturate.
    """
    model = next(_one_step_fits(data, is_seen, ()))
    na = data.na
    for radius in (0.999, 0.99, 0.9, 1e-9):
        outputs = data.free_run(model)
        if not np.isnan(outputs).any():  # a run that saturates has no slope to follow
            break
        rows = term_values(model.terms, data.x[:, is_seen])
        weights = _with_poles_within(radius, model.weights[:na], rows, data.y[is_seen])
        model = Polynomial(model.terms, weights)
    for size in PRODUCT_COUNTS:
        if np.isfinite(outputs).all():
            if missing := len(data.linear_terms) + size - len(model.terms):
                slopes = _slopes_seen(data, model, outputs, is_seen)
                added = _most_helpful(slopes, (data.y - outputs)[is_seen], model.terms, products, missing)
                model = Polynomial(model.terms + added, np.pad(model.weights, (0, len(added))))
            model, outputs = _refined(data, model, outputs, is_seen)
        yield model


def _slopes_seen(
    data: FitData, model: Polynomial, outputs: np.ndarray, is_seen: np.ndarray
) -> Callable[..., np.ndarray]:
    """Return a function from terms to the free run's derivatives in their weights, at the seen points."""
    return lambda terms: data.slopes(model, outputs, terms)[:, is_seen]


def _refined(
    data: FitData, model: Polynomial, outputs: np.ndarray, is_seen: np.ndarray
) -> tuple[Polynomial, np.ndarray]:
    """Lower the free-running error by Levenberg and Marquardt's steps, among stable models.

    `outputs` is the free run of `model`. Returns the refined model and its free run.
    """
    rows = term_values(model.terms, data.x[:, is_seen])
    y = data.y[is_seen]

    def errors(model: Polynomial, outputs: np.ndarray) -> np.ndarray:
        return np.concatenate([y - outputs[is_seen], _ONE_STEP_WEIGHT * (y - model.weights @ rows)])

    def is_allowed(weights: np.ndarray) -> bool:
        return abs(weights).max() <= LARGEST_WEIGHT and pole_radius(weights[: data.na]) <= _largest_radius(data)

    first_level = 0
    for _ in range(_MOST_REFINEMENTS):
        slopes = np.hstack([data.slopes(model, outputs, model.terms)[:, is_seen], _ONE_STEP_WEIGHT * rows])
        residuals = errors(model, outputs)
        error = mean_square(residuals)
        step_at = _damped_steps(slopes, residuals)
        # Raise the damping until a step lowers the error. The next step then starts from a little less.
        for level in range(first_level, len(_DAMPINGS)):
            moved = Polynomial(model.terms, model.weights + step_at(_DAMPINGS[level]))
            if not is_allowed(moved.weights):
                continue
            moved_outputs = data.free_run(moved, outputs)
            if mean_square(errors(moved, moved_outputs)) < error:
                model, outputs = moved, moved_outputs
                first_level = max(0, level - 2)
                break
        if mean_square(errors(model, outputs)) >= (1 - _SETTLED) * error:
            break
    return model, outputs


def _damped_steps(slopes: np.ndarray, errors: np.ndarray) -> Callable[[float], np.ndarray]:
    """Return a function from a damping to the Levenberg-Marquardt step, so that one factorisation serves all.

    `slopes` is the Jacobian, of shape (weights, points), and `errors` has shape (points,).
    """
    sizes = row_norms(slopes)
    triangle = np.asarray(np.linalg.qr(np.vstack([slopes / sizes[:, None], errors]).T, mode="r"))
    left, singular_values, right = np.linalg.svd(triangle[:, :-1], full_matrices=False)
    gradient = (singular_values > 1e-11 * singular_values[0]) * singular_values * (triangle[:, -1] @ left)
    return lambda damping: gradient / np.maximum(singular_values**2 + damping**2, 1e-300) @ right / sizes


def _most_helpful(
    rows_of: Callable[[Sequence[Term]], np.ndarray],
    target: np.ndarray,
    present: Sequence[Term],
    offered: Sequence[Term],
    count: int,
) -> tuple[Term, ...]:
    """Pick `count` more terms greedily: each is the one that explains most of what is left of the target.

    Args:
        rows_of: gives the rows by which some terms would explain the target, of shape (terms, points).
        target: what is to be explained, of shape (points,).
        present: the terms that the model has already, which are projected out first.
        offered: the terms to pick from.
        count: how many to pick.
    """
    terms = [*present, *(term for term in offered if term not in present)]
    points = np.random.default_rng(0).permutation(len(target))[: _MOST_VALUES // len(terms)]
    rows = np.vstack([rows_of(terms[start : start + 32])[:, points] for start in range(0, len(terms), 32)])
    rows = rows / row_norms(rows)[:, None]
    target = target[points]
    chosen = list[int]()
    for turn in range(len(present) + count):
        sizes = np.linalg.norm(rows, axis=1)
        gains = np.where(sizes > 1e-7, abs(rows @ target) / np.maximum(sizes, 1e-7), 0)
        gains[chosen] = -1
        index = turn if turn < len(present) else int(gains.argmax())
        chosen.append(index)
        if sizes[index] > 1e-7:
            rows -= np.outer(rows @ rows[index], rows[index] / sizes[index] ** 2)
    return tuple(terms[index] for index in chosen[len(present) :])


def _largest_radius(data: FitData) -> float:
    """Return the largest modulus that a pole may have, which is unlimited if the model need not run freely.

    A pole that takes a thousand times the length of the data to decay is as good as an integrator there.
    """
    return 1 - 1e-3 / len(data.y) if data.runs_freely else np.inf
