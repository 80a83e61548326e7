"""What a simulator is. docs/plugins.md describes the optional hooks."""

from collections.abc import Callable
from typing import Any, Protocol

from qbjax.arrays import Array, PyTree
from qbjax.errors import integer

Predict = Callable[[Array], Array]
"""A fitted model: x of shape (d,) to a scalar, or to one value for each mode."""

DEFAULT_BURN_IN = 1000
MOST_BURN_IN = 10**7


class System(Protocol):
    """One trajectory of a stationary process. No base class is needed.

    The library owns vmap, scan, burn-in, keys and devices.
    """

    def initial(self, key: Array) -> PyTree:
        """The state before the burn-in."""

    def noise(self, key: Array, steps: int) -> PyTree:
        """Everything random in `steps` steps: any pytree, i.i.d. along its leading axis."""

    def step(self, state: PyTree, noise: PyTree) -> tuple[PyTree, tuple[Array, Array]]:
        """The next state, and the pair (x of shape (d,), scalar y)."""


def burn_in_of(system: Any) -> int:
    return integer("burn_in", getattr(system, "burn_in", DEFAULT_BURN_IN), least=0, most=MOST_BURN_IN)
