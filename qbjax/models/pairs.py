"""A record as the built-in fits see it: through sums and samples, so that a long one need not be held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from qbjax.arrays import Array, PyTree
from qbjax.interfaces import Position

PairFunction = Callable[[Array, Array], PyTree]
"""A function of some pairs: x of shape (d, points), and y of shape (points,) or (q, points)."""


class Pairs(Protocol):
    """A record of n pairs (x, y) that is read only through sums and samples. Points are on the last axis."""

    @property
    def shape(self) -> tuple[int, int]:
        """(d, n): the number of regressors and the number of pairs."""

    @property
    def y_shape(self) -> tuple[int, ...]:
        """The shape of one y: () or (q,)."""

    def map(self, function: PairFunction) -> "Pairs":
        """Return the pairs as transformed by `function`, which maps an x and a y to another x and y, point by point."""

    def sum(self, function: PairFunction) -> PyTree:
        """Return a sum over the whole record. Each call is one pass over it.

        `function` must sum over the pairs that it is given, since it may be given one part of the record at a time.
        """

    def sample(self, times: Array) -> tuple[Array, Array, Array]:
        """Return (x, y, columns), where x[:, columns] and y[..., columns] are the pairs at `times`.

        `columns` has the shape of `times`. x and y may hold other pairs too.
        """


@dataclass(frozen=True)
class HeldPairs:
    """`Pairs` that are all held in memory.

    Attributes:
        x: of shape (d, n).
        y: of shape (n,) or (q, n).
        position: maps times to columns, if those are not in time order.
    """

    x: Array
    y: Array
    position: Position | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), self.y.shape[-1]

    @property
    def y_shape(self) -> tuple[int, ...]:
        return tuple(self.y.shape[:-1])

    def map(self, function: PairFunction) -> "HeldPairs":
        x, y = function(self.x, self.y)
        return HeldPairs(x, y, self.position)

    def sum(self, function: PairFunction) -> PyTree:
        return function(self.x, self.y)

    def sample(self, times: Array) -> tuple[Array, Array, Array]:
        return self.x, self.y, self.position(times) if self.position else times
