"""Linear recurrences whose coefficients need more digits than float32 has.

Where rounding to float32 would change a linear system's gain by over 0.1%, each step adds back what was dropped.
"""

import numpy as np

_UNNOTICED = 1e-3
"""The relative change of the gain at a resonance below which rounding the coefficients is ignored."""


def remainders(lag_weights: np.ndarray) -> np.ndarray | None:
    """Return what rounding to float32 drops from the weights of past outputs, or None if that hardly matters.

    `lag_weights` and the result have shape (modes, lags). With poles near the unit circle, a last digit changes the
    gain by percents, or makes the system unstable. A step adds the remainders' terms to its noise first, while the sum
    is small enough to hold them.
    """
    dropped = lag_weights - lag_weights.astype(np.float32)
    # Compare the dropped part with the mean mode's characteristic polynomial, at the frequencies of its poles.
    denominator = np.r_[1, -lag_weights.mean(0)]
    resonances = np.exp(1j * np.angle(np.roots(denominator)))
    at_resonances = abs(np.polyval(denominator, resonances))
    is_noticed = any((abs(np.polyval(row, resonances)) > _UNNOTICED * at_resonances).any() for row in dropped)
    return dropped if is_noticed else None
