"""Finds the integer coefficients near a fit whose model behaves most like it, and is stable if the plant is.

Rounding each coefficient alone ruins a model with close poles. So they are fixed one at a time, and those still free
make up for each. A beam search keeps the best few partial solutions.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from qbjax.deployment.integer_model import EXPONENTS, LARGEST_WEIGHT
from qbjax.deployment.polynomial import FitData, Polynomial, mean_square, term_values
from qbjax.deployment.stability import is_stable, pole_radius, shrink_poles
from qbjax.models.least_squares import least_squares, row_norms

_BEAM, _TRIED = 512, 6
"""The width of the beam, and how many of its stable solutions are then scored on the data."""
_RIDGES = (1e-9, 1e-3, 3e-2)
"""The strengths of a ridge penalty, each a share of the norm of a weight's own derivatives.

It keeps the search near the fit, where the linearisation still holds.
"""
CLOSE = 0.05
"""The `IntegerWeights.excess` up to which a quantized model counts as close to its fit."""
_WIDTHS = (2, 4, 6, 8, 12, 16, 24)
"""The narrower widths whose solutions a failing search falls back on."""
_FALLBACK_RADII = (0.999, 0.99, 0.95, 0.8, 0.5, 1e-9)
"""The radii that a failing search moves the fit's poles in to."""


class IntegerWeights(NamedTuple):
    """The result of a search: coefficient i is integers[i] · 2^exponents[i]."""

    integers: np.ndarray
    exponents: np.ndarray
    excess: float
    """The mean squared change from the fit's outputs, as a share of the fit's own mean squared error.

    The shares for one step and for the free run are added together.
    """


class IntegerSearch:
    """The search for integer coefficients near one fit. It remembers its result for each width."""

    def __init__(self, data: FitData, fit: Polynomial) -> None:
        self._data = data
        self._fit = fit
        self._best_by_width: dict[int, tuple[float, np.ndarray]] = {}
        self._rows = term_values(fit.terms, data.x)
        self._outputs = data.free_run(fit)
        self._predicted = fit.weights @ self._rows
        # A fit that cannot run freely has an infinite error there, so only its one step counts.
        self._scales = [
            max(mean_square(outputs - data.y), 1e-24) ** -0.5 for outputs in (self._predicted, self._outputs)
        ]
        # The slopes do not know that a pole beside 1 must not cross it. So losing that margin counts as an error too.
        margin = 1 - fit.weights[: data.na].sum()
        weight = data.runs_freely * len(data.y) ** 0.5 / max(margin, 1e-14)
        margin_slopes = (np.arange(len(fit.weights)) < data.na) * weight
        self._triangle = _triangle(np.column_stack([self._slopes(fit.weights), margin_slopes]))

    def at(self, bits: int) -> IntegerWeights:
        """Return the best coefficients that the search finds with integers of this many bits."""
        excess, weights = self._best(bits)
        exponents = exponents_for(weights, bits)
        return IntegerWeights(np.ldexp(weights, -exponents).astype(np.int64), exponents, excess)

    def _best(self, bits: int) -> tuple[float, np.ndarray]:
        """Return the least excess that is found at this width, and the weights that have it."""
        if bits not in self._best_by_width:
            fit, na, runs_freely = self._fit.weights, self._data.na, self._data.runs_freely
            beams = [
                *(_beam_search(fit, self._triangle, bits, ridge) for ridge in _RIDGES),
                round_weights(fit, bits)[None],
            ]
            near = [weights for beam in beams for weights in (_first_stable(beam, na) if runs_freely else beam[:1])]
            scored = [(self._excess(weights), weights) for weights in near]
            if runs_freely and min((excess for excess, _ in scored), default=np.inf) > CLOSE:
                scored += [(self._excess(weights), weights) for weights in self._fallbacks(near, bits)]
                # Every value of a narrower format is one of this, and a coarser search may land elsewhere.
                scored += map(self._best, [fewer for fewer in _WIDTHS if fewer < bits][-1:])
            self._best_by_width[bits] = min(scored, key=itemgetter(0))
        return self._best_by_width[bits]

    def _fallbacks(self, near: list[np.ndarray], bits: int) -> list[np.ndarray]:
        """Return more candidates, for when none of those `near` the fit is close enough.

        They have the poles moved in, or the output's last lag all but dropped, or are all zero. The feedback of each,
        and of the first few in `near`, also comes with the other weights fitted afresh.
        """
        fit, na = self._fit.weights, self._data.na
        drawn_in = (np.concatenate([shrink_poles(fit[:na], radius), fit[na:]]) for radius in _FALLBACK_RADII)
        beams = (_beam_search(start, self._triangle, bits, _RIDGES[-1]) for start in drawn_in)
        candidates = [weights for beam in beams for weights in _first_stable(beam, na)[:1]] + [0 * fit]
        if na > 1:
            # Near 0 a coefficient has steps fine enough to place a pole beside 1, which no large one can.
            others = np.arange(len(fit)) != na - 1
            centre = fit * others
            centre[others] += least_squares(self._triangle.T[others], self._triangle @ (fit - centre))
            candidates += _first_stable(_beam_search(centre, self._triangle, bits, _RIDGES[0]), na)
        feedbacks = {weights[:na].tobytes(): weights for weights in [*near[:_TRIED], *candidates]}
        return candidates + [self._with_the_rest_refitted(weights, bits) for weights in feedbacks.values()]

    def _with_the_rest_refitted(self, weights: np.ndarray, bits: int) -> np.ndarray:
        """Keep the coefficients of the output's lags, and fit and round the others again.

        Once the feedback is fixed, the outputs are nearly linear in the rest, however far the feedback has moved.
        """
        feedback, rest = np.split(weights, [self._data.na])
        deviations = self._deviations(weights)
        if not np.isfinite(deviations).all():
            rest = 0 * rest
            deviations = np.nan_to_num(self._deviations(np.concatenate([feedback, rest])))
        slopes = np.nan_to_num(self._slopes(np.concatenate([feedback, rest]))[len(feedback) :])
        rest = _beam_search(rest - least_squares(slopes, deviations), _triangle(slopes), bits, _RIDGES[0])[0]
        return np.concatenate([feedback, rest])

    def _excess(self, weights: np.ndarray) -> float:
        """Return `IntegerWeights.excess` for these weights, which is infinite if their free run fails."""
        deviations = self._deviations(weights)
        return mean_square(deviations) * len(deviations) / len(self._predicted)

    def _deviations(self, weights: np.ndarray) -> np.ndarray:
        """Return how far these weights move the fit's one-step predictions, and then its free run if it has one.

        Each part is divided by the fit's own RMS error of that kind.
        """
        step_scale, run_scale = self._scales
        deviations = [step_scale * (weights @ self._rows - self._predicted)]
        if run_scale:
            outputs = self._data.free_run(self._fit._replace(weights=weights), self._outputs)
            deviations.append(run_scale * (outputs - self._outputs))
        return np.concatenate(deviations)

    def _slopes(self, weights: np.ndarray) -> np.ndarray:
        """Return the Jacobian of `_deviations`, of shape (weights, misses), taken along the fit's own free run."""
        step_scale, run_scale = self._scales
        slopes = [step_scale * self._rows]
        if run_scale:
            model = self._fit._replace(weights=weights)
            slopes.append(run_scale * self._data.slopes(model, self._outputs, model.terms))
        return np.hstack(slopes)


def exponents_for(weights: np.ndarray, bits: int) -> np.ndarray:
    """Return the least allowed exponent at which each weight, once rounded, fits in ±(2^(bits − 1) − 1)."""
    needed = np.floor(np.log2(np.maximum(abs(weights), 1e-300) / (2 ** (bits - 1) - 0.5))) + 1
    return np.clip(needed, EXPONENTS[0], EXPONENTS[-1]).astype(int)


def round_weights(weights: np.ndarray, bits: int, move: np.ndarray | int = 0) -> np.ndarray:
    """Round each weight to the nearest integer of `bits` bits times a power of two, or `move` steps from that."""
    exponents = exponents_for(weights, bits)
    most = 2 ** (bits - 1) - 1
    integers = np.clip(np.rint(np.ldexp(weights, -exponents)) + move, -most, most)
    return np.clip(np.ldexp(integers, exponents), -LARGEST_WEIGHT, LARGEST_WEIGHT) + 0.0


def _triangle(slopes: np.ndarray) -> np.ndarray:
    """Return the triangular R for which ‖R · v‖ = ‖v · slopes‖, where `slopes` has shape (weights, points)."""
    return np.asarray(np.linalg.qr(slopes.T, mode="r"))


def _beam_search(weights: np.ndarray, triangle: np.ndarray, bits: int, ridge: float) -> np.ndarray:
    """Return quantized weights near `weights` by beam search, of shape (candidates, weights), the best first.

    The cost of a candidate is ‖triangle · (candidate − weights)‖², plus a ridge penalty of strength `ridge`.
    """
    columns = np.vstack([triangle, np.diag(ridge * row_norms(triangle.T))])
    order = _finest_first(columns * np.ldexp(1.0, exponents_for(weights, bits)))
    triangle = _triangle(columns[:, order].T)
    centre = weights[order]
    beam = centre[None].copy()
    costs = np.zeros(1)
    for index in reversed(range(len(order))):
        # For each partial solution, the real value of this weight that best makes up for those already fixed.
        best = centre[index] - (beam - centre)[:, index + 1 :] @ triangle[index, index + 1 :] / triangle[index, index]
        options = round_weights(best[:, None], bits, np.arange(-2, 3))
        totals = costs[:, None] + (triangle[index, index] * (options - best[:, None])) ** 2
        # Clipping can make neighbouring options equal, and copies would crowd the beam.
        totals[:, 1:][options[:, 1:] == options[:, :-1]] = np.inf
        kept = np.argsort(totals, None)[: min(_BEAM, np.isfinite(totals).sum())]
        beam = beam[kept // options.shape[1]]
        costs = totals.ravel()[kept]
        beam[:, index] = options.ravel()[kept]
    return beam[:, np.argsort(order)]


def _finest_first(columns: np.ndarray) -> list[int]:
    """Order the columns greedily, the shortest first once those before it are projected out.

    `_beam_search` fixes the weights in the reverse of this order. The last to be fixed has no other to make up for it,
    so it should be the one whose step matters least.
    """
    order: list[int] = []
    for _ in range(columns.shape[1]):
        sizes = np.linalg.norm(columns, axis=0)
        sizes[order] = np.inf
        index = int(sizes.argmin())
        order.append(index)
        unit = columns[:, index] / (sizes[index] or 1)
        columns = columns - np.outer(unit, unit @ columns)
    return order


def _first_stable(beam: np.ndarray, na: int) -> list[np.ndarray]:
    """Return the first few rows of `beam` that are stable, no two of them with the same feedback coefficients."""
    by_feedback: dict[bytes, np.ndarray] = {}
    for weights in beam:
        feedback = weights[:na]
        if feedback.tobytes() not in by_feedback and pole_radius(feedback) < 1 and is_stable(feedback):
            by_feedback[feedback.tobytes()] = weights
        if len(by_feedback) == _TRIED:
            break
    return list(by_feedback.values())
