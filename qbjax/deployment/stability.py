"""Whether y[t] = Σₖ feedback[k − 1] · y[t − k] dies out."""

from fractions import Fraction

import numpy as np

from qbjax.arrays import Array


def pole_radius(feedback: Array) -> float:
    """Return the largest modulus of the poles, or 0 if there is no feedback."""
    return float(abs(np.roots([1, *-feedback])).max(initial=0))


def is_stable(feedback: Array) -> bool:
    """Whether all poles lie strictly inside the unit circle, by Schur and Cohn's test.

    It uses exact fractions, since computed roots cannot tell a pole at 1 from one beside it.
    """
    rest = [-Fraction(value) for value in feedback.tolist()]
    while rest:
        if abs(last := rest.pop()) >= 1:
            return False
        rest = [
            (coefficient - last * mirrored) / (1 - last**2)
            for coefficient, mirrored in zip(rest, rest[::-1], strict=True)
        ]
    return True


def within(feedback: Array, radius: float) -> Array:
    """Return the feedback coefficients with each pole beyond `radius` moved in to it, at the same angle."""
    poles = np.roots([1, *-feedback])
    return -np.poly(poles * radius / np.maximum(abs(poles), radius))[1:].real if len(feedback) else feedback
