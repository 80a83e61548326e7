"""The integers near a fit whose model behaves most like it, and is stable if the plant is.

Rounding each coefficient alone ruins a model with close poles. So they are fixed one at a time, and those still free
make up for each. A beam keeps the best few ways so far.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.deployment.integer_model import EXPONENTS, LARGEST_WEIGHT
from qbjax.deployment.stability import is_stable, pole_radius, within
from qbjax.deployment.stretch import Polynomial, Stretch, least_squares, mean_square, sizes_of, values_of

_BEAM, _TRIED = 512, 6
_STIFFNESSES = (1e-9, 1e-3, 3e-2)
"""Shares of each weight's own curvature, which keep the search where the slopes still hold."""
CLOSE = 0.05
_WIDTHS = (2, 4, 6, 8, 12, 16, 24)
_FALLBACK_RADII = (0.999, 0.99, 0.95, 0.8, 0.5, 1e-9)


class Found(NamedTuple):
    integers: Array
    exponents: Array
    excess: float
    """What the squared errors of one step and of the free run gain, as shares of the fit's, added together."""


class Search:
    def __init__(self, stretch: Stretch, fit: Polynomial) -> None:
        self._stretch, self._fit, self._found = stretch, fit, dict[int, tuple[float, Array]]()
        self._rows, self._outputs = values_of(fit.terms, stretch.x), stretch.free_run(fit)
        self._predicted = fit.weights @ self._rows
        # A fit that cannot run freely has an infinite error there, so only its one step counts.
        self._scales = [max(mean_square(own - stretch.y), 1e-24) ** -0.5 for own in (self._predicted, self._outputs)]
        # The slopes do not know that a pole beside 1 must not cross it. So losing that margin counts as an error too.
        margin = 1 - fit.weights[: stretch.na].sum()
        weight = stretch.runs_freely * len(stretch.y) ** 0.5 / max(margin, 1e-14)
        of_margin = (np.arange(len(fit.weights)) < stretch.na) * weight
        self._triangle = _triangle(np.column_stack([self._slopes(fit.weights), of_margin]))

    def at(self, bits: int) -> Found:
        excess, weights = self._best(bits)
        exponents = exponents_for(weights, bits)
        return Found(np.ldexp(weights, -exponents).astype(np.int64), exponents, excess)

    def _best(self, bits: int) -> tuple[float, Array]:
        if bits not in self._found:
            fit, na, runs_freely = self._fit.weights, self._stretch.na, self._stretch.runs_freely
            beams = [*(_nearest(fit, self._triangle, bits, own) for own in _STIFFNESSES), [rounded(fit, bits)]]
            near = [weights for beam in beams for weights in (_first_stable(beam, na) if runs_freely else beam[:1])]
            scored = [(self._excess(weights), weights) for weights in near]
            if runs_freely and min((excess for excess, _ in scored), default=np.inf) > CLOSE:
                scored += [(self._excess(weights), weights) for weights in self._further_off(near, bits)]
                # Every value of a narrower format is one of this, and a coarser search may land elsewhere.
                scored += map(self._best, [fewer for fewer in _WIDTHS if fewer < bits][-1:])
            self._found[bits] = min(scored, key=itemgetter(0))
        return self._found[bits]

    def _further_off(self, near: list[Array], bits: int) -> list[Array]:
        """With the poles drawn in, or the last lag all but dropped; and each of those with the rest fitted afresh."""
        fit, na = self._fit.weights, self._stretch.na
        drawn_in = (np.concatenate([within(fit[:na], radius), fit[na:]]) for radius in _FALLBACK_RADII)
        beams = (_nearest(own, self._triangle, bits, _STIFFNESSES[-1]) for own in drawn_in)
        found = [weights for beam in beams for weights in _first_stable(beam, na)[:1]] + [0 * fit]
        if na > 1:
            # Near 0 a coefficient has steps fine enough to place a pole beside 1, which no large one can.
            others = np.arange(len(fit)) != na - 1
            centre = fit * others
            centre[others] += least_squares(self._triangle.T[others], self._triangle @ (fit - centre))
            found += _first_stable(_nearest(centre, self._triangle, bits, _STIFFNESSES[0]), na)
        feedbacks = {own[:na].tobytes(): own for own in [*near[:_TRIED], *found]}
        return found + [self._with_the_rest_refitted(own, bits) for own in feedbacks.values()]

    def _with_the_rest_refitted(self, weights: Array, bits: int) -> Array:
        """Given the feedback, the rest is nearly linear, however far that has moved."""
        feedback, rest = np.split(weights, [self._stretch.na])
        if not np.isfinite(misses := self._misses(weights)).all():
            rest = 0 * rest
            misses = np.nan_to_num(self._misses(np.concatenate([feedback, rest])))
        slopes = np.nan_to_num(self._slopes(np.concatenate([feedback, rest]))[len(feedback) :])
        rest = _nearest(rest - least_squares(slopes, misses), _triangle(slopes), bits, _STIFFNESSES[0])[0]
        return np.concatenate([feedback, rest])

    def _excess(self, weights: Array) -> float:
        return mean_square(misses := self._misses(weights)) * len(misses) / len(self._predicted)

    def _misses(self, weights: Array) -> Array:
        one_step, free = self._scales
        misses = [one_step * (weights @ self._rows - self._predicted)]
        if free:
            misses += [
                free * (self._stretch.free_run(self._fit._replace(weights=weights), self._outputs) - self._outputs)
            ]
        return np.concatenate(misses)

    def _slopes(self, weights: Array) -> Array:
        one_step, free = self._scales
        slopes = [one_step * self._rows]
        if free:
            slopes += [free * self._stretch.slopes(self._fit._replace(weights=weights), self._outputs, self._fit.terms)]
        return np.hstack(slopes)


def exponents_for(weights: Array, bits: int) -> Array:
    """The least at which each weight, once rounded, fits in ±(2^(bits − 1) − 1)."""
    needed = np.floor(np.log2(np.maximum(abs(weights), 1e-300) / (2 ** (bits - 1) - 0.5))) + 1
    return np.clip(needed, EXPONENTS[0], EXPONENTS[-1]).astype(int)


def rounded(weights: Array, bits: int, move: Array = 0) -> Array:
    """To the nearest value of the format, or so many steps from it."""
    exponents, most = exponents_for(weights, bits), 2 ** (bits - 1) - 1
    integers = np.clip(np.rint(np.ldexp(weights, -exponents)) + move, -most, most)
    return np.clip(np.ldexp(integers, exponents), -LARGEST_WEIGHT, LARGEST_WEIGHT) + 0.0


def _triangle(slopes: Array) -> Array:
    return np.linalg.qr(slopes.T, mode="r")


def _nearest(weights: Array, triangle: Array, bits: int, stiffness: float) -> Array:
    """Rows of the format's values, by how little ‖triangle · (row − weights)‖ is."""
    columns = np.vstack([triangle, np.diag(stiffness * sizes_of(triangle.T))])
    order = _finest_first(columns * np.ldexp(1.0, exponents_for(weights, bits)))
    triangle, centre = np.linalg.qr(columns[:, order], mode="r"), weights[order]
    beam, costs = centre[None].copy(), np.zeros(1)
    for index in reversed(range(len(order))):
        best = centre[index] - (beam - centre)[:, index + 1 :] @ triangle[index, index + 1 :] / triangle[index, index]
        options = rounded(best[:, None], bits, np.arange(-2, 3))
        totals = costs[:, None] + (triangle[index, index] * (options - best[:, None])) ** 2
        totals[:, 1:][options[:, 1:] == options[:, :-1]] = np.inf
        kept = np.argsort(totals, None)[: min(_BEAM, np.isfinite(totals).sum())]
        beam, costs = beam[kept // options.shape[1]], totals.ravel()[kept]
        beam[:, index] = options.ravel()[kept]
    return beam[:, np.argsort(order)]


def _finest_first(columns: Array) -> list[int]:
    """The last to be fixed has no other to make up for it, so it should be the one whose step matters least."""
    order: list[int] = []
    for _ in range(columns.shape[1]):
        sizes = np.linalg.norm(columns, axis=0)
        order.append(index := int(np.where(np.isin(range(len(sizes)), order), np.inf, sizes).argmin()))
        unit = columns[:, index] / (sizes[index] or 1)
        columns = columns - np.outer(unit, unit @ columns)
    return order


def _first_stable(beam: Array, na: int) -> list[Array]:
    """The best for each of a few different feedbacks."""
    found: dict[bytes, Array] = {}
    for weights in beam:
        feedback = weights[:na]
        if feedback.tobytes() not in found and pole_radius(feedback) < 1 and is_stable(feedback):
            found[feedback.tobytes()] = weights
        if len(found) == _TRIED:
            break
    return list(found.values())
