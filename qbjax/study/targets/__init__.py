"""Targets: the true values, such as the stationary risk, that bounds are judged against.

Each public module here is one target, which a bound names by the module's name. It holds the object `TARGET`.

A target that is estimated from a sample takes a number of `enlargements`. Each makes the sample four times as large,
for a trial that is too close to call.
"""

import importlib
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import ClassVar, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.batching import power_of_two_within
from qbjax._xla.programs import Cache, Programs, on_host
from qbjax.arrays import Array, Numeric, PyTree, namespace
from qbjax.errors import choice
from qbjax.random import Stream
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.parameters import count_of, entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record

Enlargements = Array | np.integer | int
"""How many times a sample has grown fourfold. It may be traced."""

Estimate = tuple[Array, Array]
"""A true value and its standard error. Each enlargement should halve that error."""

STRETCHES = 64
"""The number of independent runs (stretches) in the first reference sample. Each enlargement multiplies it by 4."""

_MOST_HELD_VALUES = 2**24
_LONG_MEMORY = 1024


@dataclass(frozen=True)
class Target:
    """A true value that a bound is judged against. A new one subclasses `ModelTarget` or `RecordTarget`."""

    note: ClassVar[str | None] = None
    """A note for the reader of a summary, in which `{bound}` stands for the bound's name."""
    needs_states: ClassVar[bool] = False
    """Whether records must keep the simulator's state before each step."""

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def over(self, times: range, n: int) -> "Target":
        """Return the target for a bound that uses these times of a record of n pairs. Most do not depend on them."""
        return self

    def obstacle(self, setup: Setup) -> str | None:
        """Return why the target has no value for this setup, or None if it has one."""
        return None

    def maximum(self, setup: Setup) -> float:
        """Return the largest possible value. A value outside [0, maximum] fails its trial.

        If the maximum is infinite, the value may have either sign.
        """
        return setup.loss.maximum


def maxima(targets: Sequence[Target], setup: Setup) -> Array:
    """Return each target's `maximum`, in an array of shape (targets,)."""
    values = [target.maximum(setup) for target in targets]
    return namespace(*values).asarray(values)


class Estimator(Protocol):
    """Computes the values of a `ModelTarget` for one setup."""

    def of(self, models: PyTree, enlargements: int) -> Estimate:
        """Return the value and its standard error for models stacked on a leading axis, each of shape (models,)."""


class ModelTarget(Target, ABC):
    """A target that depends on the quantized model alone. The host computes it, for many models at once."""

    @abstractmethod
    def estimator(self, context: "TargetContext") -> Estimator:
        """Return the object that computes this target's values in the given context."""


class RecordTarget(Target, ABC):
    """A target that depends on the trial's record too. It is computed inside the trial's compiled program."""

    @abstractmethod
    def along(self, setup: Setup, params: PyTree, record: Record, key: Array, enlargements: Enlargements) -> Estimate:
        """Return the value and its standard error, as scalars, for the quantized model `params` on this record.

        `key` is for any random draws that the estimate needs, and `enlargements` may be traced.
        """


class MeanTarget(RecordTarget, ABC):
    """A target that is a mean over the points of the record, so that a long record need not be held whole."""

    @abstractmethod
    def along_segment(
        self, setup: Setup, params: PyTree, segment: Record, key: Array, enlargements: Enlargements, origin: Numeric
    ) -> Estimate:
        """Return the mean over a segment that starts at time `origin`, and the standard error from its scatter."""

    @abstractmethod
    def least_error(self, setup: Setup, n: int, enlargements: Enlargements) -> Numeric:
        """Return a floor for the standard error over a whole record of n pairs, however little scatter it shows."""

    def along(self, setup: Setup, params: PyTree, record: Record, key: Array, enlargements: Enlargements) -> Estimate:
        mean, error = self.along_segment(setup, params, record, key, enlargements, 0)
        return mean, jnp.maximum(error, self.least_error(setup, record.n, enlargements))


@dataclass(frozen=True)
class Sampling:
    """How large the reference sample behind a true risk is, and how much of the system's behaviour it may miss."""

    points: int
    """The study's `reference_points`."""
    memory: float = 1
    """About how many steps lie between points that are as good as independent."""
    far_points: Record | None = None
    """Pairs that the simulator gave after starts far from its usual states, which include any lasting regime.

    Without them, a regime that the sample missed is assumed to have any loss up to the maximum M.
    """
    is_enlarged: bool = False
    """Whether the study has found its first sample too small."""

    @property
    def least_enlargements(self) -> int:
        """The number of enlargements that even the first estimate takes.

        It is 2 if the first sample was found too small, or if the memory is so long that a whole stretch is worth no
        more than one independent point. The usual 64 stretches are then too few to start from.
        """
        return 2 if self.is_enlarged or self.memory > max(self.points / STRETCHES, _LONG_MEMORY) else 0


@dataclass(frozen=True)
class TargetContext:
    """The context in which targets compute their values: a setup, a device, and a source of simulated records.

    The engine gives it float32 programs, and the plain trial float64 ones.
    """

    setup: Setup
    d: int
    shape: ClassShape
    sampling: Sampling
    programs: Programs
    records: Callable[[Stream, Array, int], Record]
    """`records(stream, indices, n)` simulates those records of n pairs, in time order, stacked on a leading axis."""
    samples: Cache = field(default_factory=lambda: Cache(most=None))
    """The samples that targets have simulated and keep for reuse."""
    _estimators: Cache = field(default_factory=Cache)
    _latest_values: Cache = field(default_factory=lambda: Cache(most=16))
    """The values of the last few batches of models, which conditions that differ only in δ all ask for."""

    def in_float64(self) -> "TargetContext":
        """Return a context that computes in float64 on the host, and shares this one's samples."""
        return replace(self, programs=on_host(is_float64=True), _estimators=Cache(), _latest_values=Cache(most=16))

    def whole_records(self, numbers: range, n: int) -> Iterator[Record]:
        """Yield NumPy records of n pairs, like the trials' but independent of them. A few are made at a time."""
        capacity = power_of_two_within(_MOST_HELD_VALUES // (n * self.setup.pair_size(self.d)))
        group_size = math.gcd(capacity, len(numbers))
        for start in numbers[::group_size]:
            records = jax.device_get(self.records(Stream.WHOLE_RECORDS, np.arange(start, start + group_size), n))
            yield from (entry(records, index) for index in range(group_size))

    def estimator(self, target: ModelTarget) -> Estimator:
        return self._estimators.get(target, lambda: target.estimator(self))

    def model_values(self, targets: Sequence[Target | None], models: PyTree, enlargements: int) -> Estimate:
        """Return each target's value and standard error for each stacked model, both of shape (models, targets).

        The columns of entries that are not a `ModelTarget` are zero.
        """
        values = np.zeros((2, count_of(models), len(targets)), float if self.programs.is_float64 else np.float32)
        contents = tuple((leaf.dtype, leaf.tobytes()) for leaf in map(np.asarray, jax.tree.leaves(models)))
        for target in dict.fromkeys(targets):
            if isinstance(target, ModelTarget):
                compute = partial(self.estimator(target).of, models, enlargements)
                estimate = np.array(self._latest_values.get((target, enlargements, contents), compute))
                values[..., [other == target for other in targets]] = estimate[..., None]
        return values[0], values[1]


@cache
def find_target(name: str) -> Target:
    """Return the `TARGET` of the module of this name, or raise `InputError` if there is none."""
    known = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return cast(Target, importlib.import_module(f"{__name__}.{choice('a target', name, known)}").TARGET)
