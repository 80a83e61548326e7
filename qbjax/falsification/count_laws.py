"""The law of the number of high losses in a record, however long, and the tilt that makes a rare failure common.

A law of many counts is given in *cells* of equal width, each with its total probability.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from qbjax.falsification.setting import Setting

LogGenerating = Callable[[np.ndarray], np.ndarray]
"""Maps a vector of exponents s, real or complex, to ln E exp(s · count)."""

_TILTS = np.geomspace(1e-7, 20, 40)
_DEPTH = 37
"""A window leaves out a probability of e to the minus this, which float64 cannot tell from 0."""
_SMOOTH_FREQUENCIES = 64
_FOURIER_NOISE = 1e-13
"""Smaller probabilities are dropped, since in a law that came from an FFT they may be rounding error alone."""


class CountLaw(NamedTuple):
    """The probability `masses` of each cell of `width` counts, the first of which are `starts`.

    Cells of negligible probability are left out.
    """

    starts: np.ndarray
    masses: np.ndarray
    width: int = 1

    @classmethod
    def of(cls, masses: np.ndarray, first: int = 0, width: int = 1) -> "CountLaw":
        """Return the law that gives these masses to the consecutive cells from the count `first` on."""
        cells = np.flatnonzero(masses > 0)
        return cls(first + width * cells, masses[cells], width)


def binomial_law(setting: Setting, heads: float, cells: int) -> CountLaw:
    """Return the law of the heads among the setting's points, in at most about `cells` cells.

    A wide cell gets its width times the probability of its middle count.
    """
    depth, mean = setting.rarity + 10, setting.points * heads
    reach = math.sqrt(2 * depth * mean * (1 - heads)) + depth  # by Bernstein's inequality
    first, last = max(0, int(mean - reach)), min(setting.points, int(mean + reach))
    width = (last - first) // cells // 2 * 2 + 1
    middles = np.arange(first + width // 2, last + 1 - width // 2, width)
    return CountLaw.of(width * binom.pmf(middles, setting.points, heads), first, width)


def tilt_toward_failure(log_generating: LogGenerating, setting: Setting) -> float:
    """Return the exponent θ at which weighting by exp(θ · count) centres the law where the bound must just hold.

    That is the count whose tail has a probability of about δ/2ᴷ, on the side on which the bound fails.
    """
    tilts = -setting.sign * _TILTS
    logs = log_generating(tilts).real
    # Each chord of the convex logs gives the Cramér rate at a θ between its ends. A tail is about e^−(rate + 2.5).
    rates = np.maximum.accumulate(np.maximum(tilts[:-1] * np.diff(logs) / np.diff(tilts) - logs[:-1], 1e-9))
    log_tilts = (np.log(_TILTS[1:]) + np.log(_TILTS[:-1])) / 2
    return -setting.sign * math.exp(np.interp(math.log(max(setting.rarity - 2.5, 0.1)), np.log(rates), log_tilts))


def inverted_law(log_generating: LogGenerating, setting: Setting, cells: int, most_exact: int) -> CountLaw | None:
    """Return the law of a count in `cells` cells, by Fourier inversion of its generating function.

    Wide cells need a smooth law, of which the low frequencies tell all. Any other law is given count by count, if it
    spans at most `most_exact` counts, and else the result is None.

    An FFT loses whatever is far less likely than the mode. So the law is inverted a second time, tilted toward the
    counts on which the bound might fail, and each cell is taken from where it was the likelier.
    """
    noise = max(_FOURIER_NOISE, 10 * setting.points * np.finfo(float).eps)
    is_deep = math.exp(-setting.rarity) < 1e6 * noise
    tilts = np.array([0, tilt_toward_failure(log_generating, setting)] if is_deep else [0.0])
    first, last = (0, setting.points) if setting.points < 128 else _window(log_generating, tilts, setting.points)
    span = last - first + 1
    log_totals = log_generating(tilts).real[:, None]

    def inverted(width: int, count: int, frequencies: int) -> CountLaw | None:
        exponents = tilts[:, None] - 2j * np.pi * np.arange(frequencies) / (width * count)
        logs = log_generating(exponents.ravel()).reshape(exponents.shape) - log_totals
        if width > 1 and (logs.real[:, -8:] > math.log(noise)).any():
            return None
        # Summing a cell's counts, and taking the tilt off within it, is a geometric series at each frequency.
        with np.errstate(invalid="ignore"):
            series = np.where(exponents == 0, width, np.expm1(-width * exponents) / np.expm1(-exponents))
        spectrum = np.exp(logs - 1j * exponents.imag * first) * series / series[:, :1].real
        tilted = np.fft.irfft(spectrum, count)
        log_factors = (
            log_totals - tilts[:, None] * (first + width * np.arange(count)) + np.log(series[:, :1].real / width)
        )
        masses = np.where(tilted > noise, tilted * np.exp(np.minimum(log_factors, 100)), 0)
        return CountLaw.of(masses[tilted.argmax(0), np.arange(count)][: span // width], first, width)

    smooth = inverted(-(-span // cells), cells, min(_SMOOTH_FREQUENCIES, cells // 2)) if span > cells else None
    return smooth or (inverted(1, span, span // 2 + 1) if span <= max(cells, most_exact) else None)


def _window(log_generating: LogGenerating, tilts: np.ndarray, points: int) -> tuple[int, int]:
    """Return the first and last counts between which the law lies under each of the `tilts`, by Chernoff's bound."""
    least, most = tilts.min(), tilts.max()
    logs = log_generating(np.concatenate([[least, most], least - _TILTS, most + _TILTS])).real
    below, above = (logs[2:].reshape(2, -1) - logs[:2, None] + _DEPTH) / _TILTS
    return max(0, math.floor(-below.min())), min(points, math.ceil(above.min()))
