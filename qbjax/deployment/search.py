"""Finds the integer coefficients near a fit whose model behaves most like it, and is stable if the plant is.

Rounding each coefficient alone ruins a model with close poles. So they are fixed one at a time, and those still free
make up for each. A beam search keeps the best few partial solutions.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import EXPONENTS, LARGEST_WEIGHT
from qbjax.deployment.stability import is_stable, pole_radius, within
from qbjax.deployment.stretch import Polynomial, Stretch, least_squares, mean_square, sizes_of, values_of

_BEAM, _TRIED = 512, 6
"""The width of the beam, and how many of its stable solutions are then scored on the data."""
_STIFFNESSES = (1e-9, 1e-3, 3e-2)
"""The strengths of a ridge penalty, each a share of the norm of a weight's own derivatives.

It keeps the search near the fit, where the linearisation still holds.
"""
CLOSE = 0.05
"""The `Found.excess` up to which a quantized model counts as close to its fit."""
_WIDTHS = (2, 4, 6, 8, 12, 16, 24)
"""The narrower widths whose solutions a failing search falls back on."""
_FALLBACK_RADII = (0.999, 0.99, 0.95, 0.8, 0.5, 1e-9)
"""The radii that a failing search moves the fit's poles in to."""


class Found(NamedTuple):
    """The result of a search: coefficient i is integers[i] · 2^exponents[i]."""

    integers: Array
    exponents: Array
    excess: float
    """The mean squared change from the fit's outputs, as a share of the fit's own mean squared error.

    The shares for one step and for the free run are added together.
    """


class Search:
    """The search for integer coefficients near one fit. It remembers its result for each width."""

    def __init__(self, stretch: Stretch, fit: Polynomial) -> None:
        self._stretch, self._fit, self._found = stretch, fit, dict[int, tuple[float, Array]]()
        self._rows, self._outputs = values_of(fit.terms, stretch.x), stretch.free_run(fit)
        self._predicted = fit.weights @ self._rows
        # A fit that cannot run freely has an infinite error there, so only its one step counts.
        self._scales = [
            max(mean_square(outputs - stretch.y), 1e-24) ** -0.5 for outputs in (self._predicted, self._outputs)
        ]
        # The slopes do not know that a pole beside 1 must not cross it. So losing that margin counts as an error too.
        margin = 1 - fit.weights[: stretch.na].sum()
        weight = stretch.runs_freely * len(stretch.y) ** 0.5 / max(margin, 1e-14)
        margin_slopes = (np.arange(len(fit.weights)) < stretch.na) * weight
        self._triangle = _triangle(np.column_stack([self._slopes(fit.weights), margin_slopes]))

    def at(self, bits: int) -> Found:
        """Return the best coefficients that the search finds with integers of this many bits."""
        excess, weights = self._best(bits)
        exponents = exponents_for(weights, bits)
        return Found(np.ldexp(weights, -exponents).astype(np.int64), exponents, excess)

    def _best(self, bits: int) -> tuple[float, Array]:
        """Return the least excess that is found at this width, and the weights that have it."""
        if bits not in self._found:
            fit, na, runs_freely = self._fit.weights, self._stretch.na, self._stretch.runs_freely
            beams = [
                *(_nearest(fit, self._triangle, bits, stiffness) for stiffness in _STIFFNESSES),
                [rounded(fit, bits)],
            ]
            near = [weights for beam in beams for weights in (_first_stable(beam, na) if runs_freely else beam[:1])]
            scored = [(self._excess(weights), weights) for weights in near]
            if runs_freely and min((excess for excess, _ in scored), default=np.inf) > CLOSE:
                scored += [(self._excess(weights), weights) for weights in self._further_off(near, bits)]
                # Every value of a narrower format is one of this, and a coarser search may land elsewhere.
                scored += map(self._best, [fewer for fewer in _WIDTHS if fewer < bits][-1:])
            self._found[bits] = min(scored, key=itemgetter(0))
        return self._found[bits]

    def _further_off(self, near: list[Array], bits: int) -> list[Array]:
        """Return more candidates, for when none of those `near` the fit is close enough.

        They have the poles moved in, or the output's last lag all but dropped, or are all zero. The feedback of each,
        and of the first few in `near`, also comes with the other weights fitted afresh.
        """
        fit, na = self._fit.weights, self._stretch.na
        drawn_in = (np.concatenate([within(fit[:na], radius), fit[na:]]) for radius in _FALLBACK_RADII)
        beams = (_nearest(start, self._triangle, bits, _STIFFNESSES[-1]) for start in drawn_in)
        candidates = [weights for beam in beams for weights in _first_stable(beam, na)[:1]] + [0 * fit]
        if na > 1:
            # Near 0 a coefficient has steps fine enough to place a pole beside 1, which no large one can.
            others = np.arange(len(fit)) != na - 1
            centre = fit * others
            centre[others] += least_squares(self._triangle.T[others], self._triangle @ (fit - centre))
            candidates += _first_stable(_nearest(centre, self._triangle, bits, _STIFFNESSES[0]), na)
        feedbacks = {weights[:na].tobytes(): weights for weights in [*near[:_TRIED], *candidates]}
        return candidates + [self._with_the_rest_refitted(weights, bits) for weights in feedbacks.values()]

    def _with_the_rest_refitted(self, weights: Array, bits: int) -> Array:
        """Keep the coefficients of the output's lags, and fit and round the others again.

        Once the feedback is fixed, the outputs are nearly linear in the rest, however far the feedback has moved.
        """
        feedback, rest = np.split(weights, [self._stretch.na])
        if not np.isfinite(misses := self._misses(weights)).all():
            rest = 0 * rest
            misses = np.nan_to_num(self._misses(np.concatenate([feedback, rest])))
        slopes = np.nan_to_num(self._slopes(np.concatenate([feedback, rest]))[len(feedback) :])
        rest = _nearest(rest - least_squares(slopes, misses), _triangle(slopes), bits, _STIFFNESSES[0])[0]
        return np.concatenate([feedback, rest])

    def _excess(self, weights: Array) -> float:
        """Return `Found.excess` for these weights, which is infinite if their free run fails."""
        return mean_square(misses := self._misses(weights)) * len(misses) / len(self._predicted)

    def _misses(self, weights: Array) -> Array:
        """Return how far these weights move the fit's one-step predictions, and then its free run if it has one.

        Each part is divided by the fit's own RMS error of that kind.
        """
        step_scale, run_scale = self._scales
        misses = [step_scale * (weights @ self._rows - self._predicted)]
        if run_scale:
            misses += [
                run_scale * (self._stretch.free_run(self._fit._replace(weights=weights), self._outputs) - self._outputs)
            ]
        return np.concatenate(misses)

    def _slopes(self, weights: Array) -> Array:
        """Return the Jacobian of `_misses`, of shape (weights, misses), taken along the fit's own free run."""
        step_scale, run_scale = self._scales
        slopes = [step_scale * self._rows]
        if run_scale:
            slopes += [
                run_scale * self._stretch.slopes(self._fit._replace(weights=weights), self._outputs, self._fit.terms)
            ]
        return np.hstack(slopes)


def exponents_for(weights: Array, bits: int) -> Array:
    """Return the least allowed exponent at which each weight, once rounded, fits in ±(2^(bits − 1) − 1)."""
    needed = np.floor(np.log2(np.maximum(abs(weights), 1e-300) / (2 ** (bits - 1) - 0.5))) + 1
    return np.clip(needed, EXPONENTS[0], EXPONENTS[-1]).astype(int)


def rounded(weights: Array, bits: int, move: Array = 0) -> Array:
    """Round each weight to the nearest integer of `bits` bits times a power of two, or `move` steps from that."""
    exponents, most = exponents_for(weights, bits), 2 ** (bits - 1) - 1
    integers = np.clip(np.rint(np.ldexp(weights, -exponents)) + move, -most, most)
    return np.clip(np.ldexp(integers, exponents), -LARGEST_WEIGHT, LARGEST_WEIGHT) + 0.0


def _triangle(slopes: Array) -> Array:
    """Return the triangular R for which ‖R · v‖ = ‖v · slopes‖, where `slopes` has shape (weights, points)."""
    return np.linalg.qr(slopes.T, mode="r")


def _nearest(weights: Array, triangle: Array, bits: int, stiffness: float) -> Array:
    """Return quantized weights near `weights` by beam search, of shape (candidates, weights), the best first.

    The cost of a candidate is ‖triangle · (candidate − weights)‖², plus a ridge penalty of strength `stiffness`.
    """
    columns = np.vstack([triangle, np.diag(stiffness * sizes_of(triangle.T))])
    order = _finest_first(columns * np.ldexp(1.0, exponents_for(weights, bits)))
    triangle, centre = np.linalg.qr(columns[:, order], mode="r"), weights[order]
    beam, costs = centre[None].copy(), np.zeros(1)
    for index in reversed(range(len(order))):
        # For each partial solution, the real value of this weight that best makes up for those already fixed.
        best = centre[index] - (beam - centre)[:, index + 1 :] @ triangle[index, index + 1 :] / triangle[index, index]
        options = rounded(best[:, None], bits, np.arange(-2, 3))
        totals = costs[:, None] + (triangle[index, index] * (options - best[:, None])) ** 2
        # Clipping can make neighbouring options equal, and copies would crowd the beam.
        totals[:, 1:][options[:, 1:] == options[:, :-1]] = np.inf
        kept = np.argsort(totals, None)[: min(_BEAM, np.isfinite(totals).sum())]
        beam, costs = beam[kept // options.shape[1]], totals.ravel()[kept]
        beam[:, index] = options.ravel()[kept]
    return beam[:, np.argsort(order)]


def _finest_first(columns: Array) -> list[int]:
    """Order the columns greedily, the shortest first once those before it are projected out.

    `_nearest` fixes the weights in the reverse of this order. The last to be fixed has no other to make up for it, so
    it should be the one whose step matters least.
    """
    order: list[int] = []
    for _ in range(columns.shape[1]):
        sizes = np.linalg.norm(columns, axis=0)
        order.append(index := int(np.where(np.isin(range(len(sizes)), order), np.inf, sizes).argmin()))
        unit = columns[:, index] / (sizes[index] or 1)
        columns = columns - np.outer(unit, unit @ columns)
    return order


def _first_stable(beam: Array, na: int) -> list[Array]:
    """Return the first few rows of `beam` that are stable, no two of them with the same feedback coefficients."""
    by_feedback: dict[bytes, Array] = {}
    for weights in beam:
        feedback = weights[:na]
        if feedback.tobytes() not in by_feedback and pole_radius(feedback) < 1 and is_stable(feedback):
            by_feedback[feedback.tobytes()] = weights
        if len(by_feedback) == _TRIED:
            break
    return list(by_feedback.values())
