"""Any statement about a trial that should fail with probability at most δ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qbjax.arrays import Numeric
from qbjax.bounds.bound import CLAIM, Bound
from qbjax.bounds.terms import Terms
from qbjax.errors import choice


@dataclass(frozen=True)
class Claim(Bound):
    """A statement about a trial that should fail with probability at most δ. List it in a study's `bounds`.

    The other fields are those of `Bound`. The function sees:

    - `trial.x`, `trial.y`: the record in time order, of shapes (n, d) and (n,) or (n, q).
    - `trial.fitted`, `trial.quantized`: the model's parameters, before and after rounding: for `linear`, a matrix, even
      of one number; for the uniform event, both are the member that is judged.
    - `trial.predict(x)`: the quantized model at one x, or at each row of several; a single mode has no axis of its own.
    - `trial.loss`, `trial.losses()`: the study's loss, and its value at each pair. `predict` and `losses` take other
      `params` too.
    - `trial.system`: the simulator, with its floats traced; for one that is a function, its arguments.
    - `trial.key`: an ordinary JAX key of the trial's own, for a randomised claim. It follows from the seed and the
      trial's number, and is independent of the record. JAX draws other numbers from it if the study runs in float64.
    - `trial.episode`: the pairs in each episode, or None. `terms.size` is then the number of episodes.
    - `terms`: as for a bound: `delta`, `confidence` = ln 1/δ, `n` and the rest. All but `n`, the number of pairs, are
      traced, so SciPy cannot take them.

    It may return a third value, a dict of up to 32 *metrics*, such as `{"width": width}`. Each is one number, and is
    stored as `NAME.width`. The summary has its mean and standard error, and a sweep's figure its curve.

    In a result, the value is stored as `NAME.risk` and the limit as `NAME.upper`. The tightness is the 1 − δ quantile
    of value / limit. A value that is not finite, or a limit that is NaN or −∞, fails the trial. With `points="spaced"`,
    δ is reduced for mixing, but the claim still sees the whole record: its spaced points are those with `t % spacing ==
    0` among the first `size · spacing`.

    Attributes:
        function: maps `(trial, terms)` to `(value, limit)` or `(value, limit, metrics)`. The claim is violated where
            the value is above the limit.
    """

    function: Callable[[Any, Terms], tuple[Numeric, Numeric] | tuple[Numeric, Numeric, Mapping[str, Numeric]]]
    target: str = CLAIM

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("the target of a claim", self.target, (CLAIM,))
        choice("the side of a claim", self.side, ("upper",))
