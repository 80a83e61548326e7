"""Checks that several experiments may be joined: none repeats another, and all measure the same things."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qbjax.records.experiments import Experiments

_MOST_COMPARED = 100
_FEWEST_VALUES = 8
"""The fewest distinct outputs that an overlap must hold, since two runs may rest, or toggle, alike by chance."""
_SAME_STEP, _SAME_UNITS = 1.05, 100
"""The ratios between files' time steps, and between their standard deviations, above which there is a warning."""


class Overlap(NamedTuple):
    """A run of `length` samples that starts at `row` and comes again at the later row `copy`."""

    row: int
    copy: int
    length: int


def overlap_in(values: np.ndarray, ages: np.ndarray) -> Overlap | None:
    """Find a place where one of the longest experiments starts inside another, and they agree until either ends.

    `values` has shape (signals, rows), and `ages` is 0 where an experiment starts. Returns None if there is none.

    >>> overlap_in(np.r_[0:20, 8:30][None], np.r_[0:20, 0:22])
    Overlap(row=8, copy=20, length=12)
    """
    starts = np.flatnonzero(ages == 0)
    if len(starts) < 2:
        return None
    ends = np.append(starts[1:], len(ages))
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values.T), index=False).to_numpy()
    # Running sums of the rows' hashes compare two runs in constant time. Likely matches are then checked exactly.
    sums = np.append(np.uint64(0), hashes.cumsum())
    changes = np.append(0, np.cumsum(values[0, 1:] != values[0, :-1]))
    for experiment in np.argsort(starts - ends, kind="stable")[:_MOST_COMPARED]:
        start = starts[experiment]
        rows = np.flatnonzero(hashes == hashes[starts[experiment]])
        others = np.searchsorted(starts, rows, "right") - 1
        lengths = np.minimum(ends[others] - rows, ends[experiment] - start)
        is_likely = (others != experiment) & (sums[rows + lengths] - sums[rows] == sums[start + lengths] - sums[start])
        is_likely &= changes[start + lengths - 1] - changes[start] >= _FEWEST_VALUES - 1
        for row, length in zip(rows[is_likely][:_MOST_COMPARED], lengths[is_likely], strict=False):
            shared = values[:, start : start + length]
            if np.array_equal(shared, values[:, row : row + length]) and len(np.unique(shared[0])) >= _FEWEST_VALUES:
                return Overlap(int(min(row, start)), int(max(row, start)), int(length))
    return None


def differences(names: Sequence[str], parts: Sequence[Experiments]) -> Iterator[str]:
    """Yield warnings about files that seem to hold different sampling rates, columns or units."""
    steps = {name: part.step for name, part in zip(names, parts, strict=True)}
    if extremes := _far_apart(steps, _SAME_STEP):
        yield f"Time moves in steps of {extremes}. One model cannot suit two rates of sampling."
    for signal in range(len(parts[0].values) if len(parts) > 1 else 0):
        what = "The output" if signal == 0 else f"Input {signal}"
        headers = {part.headers[signal].casefold(): name for name, part in zip(names, parts, strict=True)}
        named = [f"{header!r} in {name}" for header, name in headers.items() if header]
        if len(named) > 1:
            yield f"{what} is the column {named[0]}, but {named[1]}. If the order differs, choose columns by name."
        spreads = {name: part.values[signal].std() for name, part in zip(names, parts, strict=True) if len(part.ages)}
        if extremes := _far_apart(spreads, _SAME_UNITS):
            yield f"{what} has a standard deviation of {extremes}. Check that their units are the same."


def _far_apart(sizes: dict[str, float], ratio: float) -> str:
    """Name the smallest and the largest positive size if they differ by more than `ratio`, or else return ""."""
    known = sorted((size, name) for name, size in sizes.items() if size > 0)
    if known and known[-1][0] > ratio * known[0][0]:
        return ", and ".join(f"{size:.4g} in {name}" for size, name in (known[0], known[-1]))
    return ""
