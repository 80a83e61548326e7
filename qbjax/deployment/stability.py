"""Whether y[t] = Σₖ feedback[k − 1] · y[t − k] dies out."""

from fractions import Fraction

import numpy as np


def pole_radius(feedback: np.ndarray) -> float:
    """Return the largest modulus of the poles, or 0 if there is no feedback."""
    return float(abs(np.roots([1, *-feedback])).max(initial=0))


def is_stable(feedback: np.ndarray) -> bool:
    """Whether all poles lie strictly inside the unit circle, by Schur and Cohn's test.

    It uses exact fractions, since computed roots cannot tell a pole at 1 from one beside it.
    """
    rest = [-Fraction(value) for value in feedback.tolist()]
    while rest:
        last = rest.pop()
        if abs(last) >= 1:
            return False
        rest = [
            (coefficient - last * mirrored) / (1 - last**2)
            for coefficient, mirrored in zip(rest, rest[::-1], strict=True)
        ]
    return True


def shrink_poles(feedback: np.ndarray, radius: float) -> np.ndarray:
    """Return the feedback coefficients with each pole beyond `radius` moved in to it, at the same angle."""
    poles = np.roots([1, *-feedback])
    return -np.poly(poles * radius / np.maximum(abs(poles), radius))[1:].real if len(feedback) else feedback
