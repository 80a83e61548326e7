"""The audit's comparisons of what only claims have: metrics, and draws from `trial.key`.

A metric agrees if float32 is within 1% of it. One that is near 0 may be the difference of larger numbers, so 10⁻⁵ of
the claim's value or limit is allowed too.

JAX draws other numbers from a key in float64. So the engine's trial is compared with a randomised claim as float32
evaluates it, on the record in float64. That leaves the claim's own arithmetic untested, so it is also evaluated on that
record in both precisions under 32 keys. The means of its numbers must agree to 1% and six standard errors.
"""

from collections.abc import Callable, Iterator

import numpy as np

from qbjax.study.adapters.view import TrialData
from qbjax.study.trial.row import Metrics

Compared = tuple[float, float, float]
"""A number in float32, the same in float64, and how far they may differ."""

_VALUE_SHARE, _CLAIM_SHARE = 0.01, 1e-5
_KEYS, _STANDARD_ERRORS = 32, 6
_FIRST_SPARE_NUMBER = 2**31
"""No study has so many trials, so the keys from here on did not help to pick the trial that is audited."""


def compared_metrics(engine: Metrics, plain_ends: np.ndarray) -> Iterator[Compared]:
    """Yield the comparison of each of the engine's metrics. `plain_ends` is what `ends_of` gives."""
    yield from _compared(np.asarray(engine, float), plain_ends[3:], _tolerances(plain_ends)[3:])


def compared_over_keys(ends_with: Callable[..., np.ndarray], data: TrialData) -> Iterator[Compared]:
    """Yield the comparison of each number of a randomised claim. `ends_with(data)` calls `ends_of`."""
    others = [data._replace(number=np.uint32(_FIRST_SPARE_NUMBER + index)) for index in range(_KEYS)]
    rounded, precise = (np.array([ends_with(one, keeps_draws=keeps) for one in others]) for keeps in (True, False))
    # Where float64 too can give a number that is not finite, the claim means it, and it has no mean.
    has_mean = np.isfinite(precise).all(0)
    error = np.sqrt((rounded.var(0, ddof=1) + precise.var(0, ddof=1)) / _KEYS)
    tolerances = _tolerances(precise.mean(0)) + _STANDARD_ERRORS * error
    yield from _compared(rounded.mean(0)[has_mean], precise.mean(0)[has_mean], tolerances[has_mean])


def _tolerances(ends: np.ndarray) -> np.ndarray:
    """Return how far each of a claim's numbers may be off. Its value and its limit have the same units."""
    sizes = np.where(np.isfinite(ends), abs(ends), 0)
    scale = sizes[:3].max()
    return np.append(np.full(3, _VALUE_SHARE * scale), _VALUE_SHARE * sizes[3:] + _CLAIM_SHARE * scale)


def _compared(rounded: np.ndarray, precise: np.ndarray, tolerances: np.ndarray) -> Iterator[Compared]:
    """Yield the entries in turn, but for those that are not finite in either precision."""
    is_compared = np.isfinite(rounded) | np.isfinite(precise)
    yield from zip(rounded[is_compared], precise[is_compared], tolerances[is_compared], strict=True)
