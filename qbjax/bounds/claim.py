"""Any statement about a trial that should fail with probability at most δ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qbjax.arrays import Array
from qbjax.bounds.bound import CLAIM, Bound
from qbjax.bounds.terms import Terms
from qbjax.errors import choice


@dataclass(frozen=True)
class Claim(Bound):
    """A statement about a trial that should fail with probability at most δ. List it in a study's `bounds`.

    The other fields are those of `Bound`. See docs/claims.md.

    Attributes:
        function: maps `(trial, terms)` to `(value, limit)`. The claim is violated where the value is above the limit.
            `trial` has `x` of shape (n, d), `y` of shape (n,) or (n, q), the `fitted` and `quantized` parameters,
            `predict` and `system`. `terms` is a `Terms`.
    """

    function: Callable[[Any, Terms], tuple[Array, Array]]
    target: str = CLAIM

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("the target of a claim", self.target, (CLAIM,))
