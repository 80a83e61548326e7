"""A measured signal as an integer: value = offset + step · integer."""

import math
from typing import NamedTuple

import numpy as np

from qbjax.errors import InputError

SIGNAL_BITS = 28
FULL_SCALE = 2 ** (SIGNAL_BITS - 1)
"""The integer that stands for full scale. Signals saturate at ±(ONE − 1)."""

_FULL_SCALES = 2.0 ** np.arange(-64, 64)
_OFFSET_BITS, _OFFSETS_IN_FULL_SCALE = 16, 16
"""An offset is a signed integer of so many bits, times the full scale over `_OFFSETS_IN_FULL_SCALE`."""
_HEADROOM = 2
_FEWEST_STEPS = 256
"""A signal that varies must span at least this many integers."""

CHOICE_BITS = math.log2(len(_FULL_SCALES)) + _OFFSET_BITS
"""The bits that the bound pays for the choice of one signal's offset and step."""


class Scaling(NamedTuple):
    """The scaling between one signal's values and its integers: value = offset + step · integer."""

    offset: float
    step: float

    def integers(self, values: np.ndarray) -> np.ndarray:
        """Convert values to the nearest integers, saturating as the device does."""
        return np.clip(self.unsaturated(values), 1 - FULL_SCALE, FULL_SCALE - 1).astype(np.int64)

    def unsaturated(self, values: np.ndarray) -> np.ndarray:
        """Convert values to the nearest whole numbers of steps, as floats and with no limit."""
        return np.rint((values - self.offset) / self.step)

    def values(self, integers: np.ndarray) -> np.ndarray:
        return self.offset + self.step * integers


def choose_scaling(values: np.ndarray) -> Scaling:
    """Choose the scaling of a signal with these values.

    The offset is near their mean. The full scale is the least listed power of two that is at least twice the distance
    from there to the furthest value.
    """
    mean = values.mean()
    ends = np.array([values.min(), values.max()])
    for scale in _FULL_SCALES[min(np.ptp(ends) or abs(mean) or 1, _FULL_SCALES[-1]) <= _FULL_SCALES].tolist():
        unit = scale / _OFFSETS_IN_FULL_SCALE
        count = round(mean / unit)
        if abs(count) < 2 ** (_OFFSET_BITS - 1) and _HEADROOM * abs(ends - count * unit).max() <= scale:
            if 0 < np.ptp(ends) < _FEWEST_STEPS * scale / FULL_SCALE:
                raise InputError(
                    f"a signal spans only {np.ptp(ends):.3g} around {mean:.3g}, too little to deploy; "
                    "subtract its offset, or give it in smaller units"
                )
            return Scaling(count * unit, scale / FULL_SCALE)
    raise InputError(f"a signal reaches {abs(ends).max():.3g}, too large to deploy; give it in larger units")
