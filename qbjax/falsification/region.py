"""The ranges of a study's [search] table, and the order in which to visit them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from qbjax.errors import InputError, instance, number, suggestion
from qbjax.study.spec.study_file import TABLES, Study
from qbjax.study.spec.sweep import dotted_items, swept_values

MOST_RANGES = 8
_EXAMPLE = '"system.theta" = [0.0, 0.999]'


@dataclass(frozen=True)
class Region:
    """The box that a search of a study explores: for each searched key, the two ends of its range."""

    ranges: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, study: Study) -> Self:
        """Read the study's [search] table, and raise `InputError` if it is not valid."""
        stated = instance("search", study.search, Mapping, f"a table of ranges, such as {_EXAMPLE}")
        table = dict(dotted_items(stated))
        if not 0 < len(table) <= MOST_RANGES:
            raise InputError(f"the study needs a [search] table of 1 to {MOST_RANGES} ranges, such as {_EXAMPLE}")
        ranges = {}
        for key, ends in table.items():
            head, _, name = str(key).partition(".")
            if head == "bounds":
                raise InputError(f"cannot search {key!r}; a bound's arguments go in [sweep]")
            if key not in ("delta", "epsilon", "kappa") and (head not in TABLES or name in ("", "kind")):
                remedy = suggestion(head, TABLES) if name else 'give delta or a float argument, such as "system.theta"'
                raise InputError(f"cannot search {key!r}; {remedy}. Whole numbers and kinds go in [sweep]")
            if key in swept_values(study.sweep):
                raise InputError(f"{key} is in both [search] and [sweep]; keep one")
            if not isinstance(ends, list | tuple) or len(ends) != 2:
                raise InputError(f"search.{key} is {ends!r}; give the two ends of a range, such as {_EXAMPLE}")
            low = number(f"the lower end of search.{key}", ends[0])
            high = number(f"the upper end of search.{key}", ends[1], above=low)
            ranges[key] = low, high
        return cls(ranges)

    def at(self, point: np.ndarray) -> dict[str, float]:
        """Map a point of the unit cube, of shape (ranges,), to a value for each key.

        The values are rounded to no more digits than tell them from their neighbours.
        """
        values = {}
        for (key, (low, high)), share in zip(self.ranges.items(), point.tolist(), strict=True):
            is_wide = is_logarithmic(low, high)
            value = low * (high / low) ** share if is_wide else low + share * (high - low)
            rounded = round(value, 3 - math.floor(math.log10(value if is_wide else high - low)))
            exact_ends = {0: low, 1: high}
            values[key] = exact_ends.get(share, min(max(rounded, low), high))
        return values

    def spread(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return points of the unit cube to visit, of shape (points, ranges).

        The middle comes first. Then come up to 16 corners, where trouble often is, and then Sobol points, which fill
        the cube ever more evenly. There are `count` in all, or more if the middle and the corners need more.
        """
        from scipy.stats import qmc

        size = len(self.ranges)
        corners = rng.permutation(list(product((0.0, 1.0), repeat=size)))[:16]
        filling = qmc.Sobol(size, scramble=False).random_base2(math.ceil(math.log2(count + 2)))[1:]
        return np.vstack([filling[:1], corners, filling[1:]])[: max(count, 1 + len(corners))]


def is_logarithmic(low: float, high: float) -> bool:
    """Whether a range is searched on a log scale: its ends are positive, and at least 100 times apart."""
    return 0 < 100 * low <= high
