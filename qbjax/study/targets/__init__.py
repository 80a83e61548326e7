"""The true values that bounds are judged against.

Each public module here is one target, which a bound names by the module's name. It holds the object `TARGET`.
"""

import importlib
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import ClassVar, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree, namespace
from qbjax.errors import choice
from qbjax.random import Stream
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.parameters import count_of, entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record
from qbjax.xla.batching import power_of_two_within
from qbjax.xla.programs import Cache, Programs, on_host

Estimate = tuple[Array, Array]
"""A true value and its standard error. Each enlargement should halve that error."""

STRETCHES = 64
"""Independent runs in the first reference sample. Each enlargement has four times as many."""

_MOST_HELD_VALUES = 2**24
_LONG_MEMORY = 1024


@dataclass(frozen=True)
class Target:
    note: ClassVar[str | None] = None
    """For the reader of a summary; `{bound}` stands for the bound's name."""
    needs_states: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def over(self, times: range, n: int) -> "Target":
        """For a bound that uses these times of a record of n pairs."""
        return self

    def obstacle(self, setup: Setup) -> str | None:
        """Why it has no value for this setup."""
        return None

    def maximum(self, setup: Setup) -> Array:
        """A value outside [0, maximum] fails its trial. If it is infinite, the value may have either sign."""
        return setup.loss.maximum


def maxima(targets: Sequence[Target], setup: Setup) -> Array:
    values = [target.maximum(setup) for target in targets]
    return namespace(*values).asarray(values)


class Estimator(Protocol):
    def of(self, models: PyTree, enlargements: int) -> Estimate:
        """For each model of a stack."""


class ModelTarget(Target, ABC):
    """A value of the quantized model alone. It is found from the host, for many models at once."""

    @abstractmethod
    def estimator(self, scene: "Scene") -> Estimator: ...


class RecordTarget(Target, ABC):
    """A value that depends on the record too. It is traced into the trial."""

    @abstractmethod
    def along(self, setup: Setup, params: PyTree, record: Record, key: Array, enlargements: Array) -> Estimate: ...


class MeanTarget(RecordTarget, ABC):
    """A mean over the points of the record, so a long one need not be held whole."""

    @abstractmethod
    def along_segment(
        self, setup: Setup, params: PyTree, segment: Record, key: Array, enlargements: Array, origin: Array
    ) -> Estimate:
        """For the points from time `origin` on, with the error that their scatter shows."""

    @abstractmethod
    def least_error(self, setup: Setup, n: int, enlargements: Array) -> Array:
        """For a whole record, however little scatter it shows."""

    def along(self, setup: Setup, params: PyTree, record: Record, key: Array, enlargements: Array) -> Estimate:
        mean, error = self.along_segment(setup, params, record, key, enlargements, 0)
        return mean, jnp.maximum(error, self.least_error(setup, record.n, enlargements))


@dataclass(frozen=True)
class Sampling:
    """How large the reference sample is, and how much of the system it may have missed."""

    points: int
    """The study's `reference_points`."""
    memory: float = 1
    """About how many steps lie between points that are as good as independent."""
    far_points: Record | None = None
    """Pairs of any lasting regime. Without them, such a regime may have any loss up to M."""
    is_enlarged: bool = False
    """Whether the study has found its first sample too small."""

    @property
    def least_enlargements(self) -> int:
        """Where a whole stretch is no more than one independent point, the usual 64 are too few to start from."""
        return 2 if self.is_enlarged or self.memory > max(self.points / STRETCHES, _LONG_MEMORY) else 0


@dataclass(frozen=True)
class Scene:
    """What targets may use: the engine gives them its float32 programs, and the plain trial its float64 ones."""

    setup: Setup
    d: int
    shape: ClassShape
    sampling: Sampling
    programs: Programs
    records: Callable[[Stream, Array, int], Record]
    """For these indices of a stream, records of n pairs in time order, stacked."""
    samples: Cache = field(default_factory=lambda: Cache(most=None))
    """What targets have simulated and keep."""
    _estimators: Cache = field(default_factory=Cache)

    def in_float64(self) -> "Scene":
        """On the host, with the same samples."""
        return replace(self, programs=on_host(is_float64=True), _estimators=Cache())

    def whole_records(self, numbers: range, n: int) -> Iterator[Record]:
        """Like the trials' and independent of them, on the host. A few are made at a time."""
        room = power_of_two_within(_MOST_HELD_VALUES // (n * self.setup.pair_size(self.d)))
        group = math.gcd(room, len(numbers))
        for start in numbers[::group]:
            records = jax.device_get(self.records(Stream.WHOLE_RECORDS, np.arange(start, start + group), n))
            yield from (entry(records, place) for place in range(group))

    def estimator(self, target: ModelTarget) -> Estimator:
        return self._estimators.get(target, lambda: target.estimator(self))

    def model_values(self, targets: Sequence[Target | None], models: PyTree, enlargements: int) -> Estimate:
        """Of shape (models, targets), with zeros where a target is no `ModelTarget`."""
        values = np.zeros((2, count_of(models), len(targets)), float if self.programs.is_float64 else np.float32)
        for target in dict.fromkeys(targets):
            if isinstance(target, ModelTarget):
                found = np.array(self.estimator(target).of(models, enlargements))
                values[..., [other == target for other in targets]] = found[..., None]
        return values[0], values[1]


@cache
def find_target(name: str) -> Target:
    known = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return cast(Target, importlib.import_module(f"{__name__}.{choice('a target', name, known)}").TARGET)
