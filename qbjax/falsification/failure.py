"""A sample on which a bound gave no number."""

from typing import NamedTuple

import numpy as np

from qbjax.falsification.setting import Setting


class Failure(NamedTuple):
    """A sample within the bound's assumptions on which it raised an error, or gave NaN or an infinity that fails."""

    problem: str
    setting: Setting
    sample: np.ndarray
    """The losses that the bound was shown, in time order. They are on the scale of M, and not shares of it."""

    @property
    def is_rounding(self) -> bool:
        """Whether the losses differ only in their last digits.

        A variance can then round to below zero, which is no fault of the bound's mathematics.
        """
        return bool(0 < np.ptp(self.sample) < 1e-6 * self.sample.max())

    @property
    def obscurity(self) -> tuple[float, ...]:
        """A sort key that is least for the clearest failure to report: not from rounding, short, with plain numbers."""
        return self.is_rounding, len(self.sample), *self.setting.unusualness


def describe_sample(losses: np.ndarray) -> str:
    """Put a sample of losses into words: its first ten, or the counts of a long sample with few values.

    >>> describe_sample(np.array([0, 1.5, 0])), describe_sample(np.resize([0, 1.5, 0], 30))
    ('the losses (0, 1.5, 0)', '30 losses (20 of 0, 10 of 1.5)')
    """
    values, counts = np.unique(losses, return_counts=True)
    if len(losses) > 10 and len(values) <= 3:
        return f"{len(losses):,} losses ({', '.join(map('{:,} of {:g}'.format, counts, values))})"
    more = f", and {len(losses) - 10:,} more" if len(losses) > 10 else ""
    return f"the losses ({', '.join(map('{:g}'.format, losses[:10]))}{more})"
