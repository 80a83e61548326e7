"""Whether y[t] = Σₖ feedback[k − 1] · y[t − k] dies out."""

from fractions import Fraction

import numpy as np

from qbjax.arrays import Array


def pole_radius(feedback: Array) -> float:
    return float(abs(np.roots([1, *-feedback])).max(initial=0))


def is_stable(feedback: Array) -> bool:
    """By Schur and Cohn's test in exact arithmetic: computed roots cannot tell a pole at 1 from one beside it."""
    rest = [-Fraction(value) for value in feedback.tolist()]
    while rest:
        if abs(last := rest.pop()) >= 1:
            return False
        rest = [(own - last * mirrored) / (1 - last**2) for own, mirrored in zip(rest, rest[::-1], strict=True)]
    return True


def within(feedback: Array, radius: float) -> Array:
    """With each pole beyond the radius drawn in to it."""
    poles = np.roots([1, *-feedback])
    return -np.poly(poles * radius / np.maximum(abs(poles), radius))[1:].real if len(feedback) else feedback
