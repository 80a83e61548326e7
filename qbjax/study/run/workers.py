"""Spreads batches over the cores and devices of this machine."""

import itertools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import jax

from qbjax._xla.programs import Cache
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.sharing import Siblings
from qbjax.study.run.schedule import Batch, Sizes
from qbjax.study.spec.conditions import Condition
from qbjax.study.trial.row import BatchResult

Submit = Callable[[Batch], futures.Future[BatchResult]]
T = TypeVar("T")

_GRACE_SECONDS = 0.8
"""How long running batches are waited for after Ctrl-C."""


class Workers(ABC):
    """Something that runs batches: this machine, or a cluster."""

    batches_per_slot = 2
    """How many batches are handed out at once for each slot, so that it never waits for its next."""

    @abstractmethod
    def devices(self) -> list[str]:
        """Return the names of the devices, for the manifest."""

    @abstractmethod
    def slots(self) -> int:
        """Return how many batches can run at once."""

    @abstractmethod
    def sizes(self, batch: Batch) -> Sizes:
        """Return the limits on the size of a batch with this one's condition and bounds."""

    @abstractmethod
    def _submitting(self) -> AbstractContextManager[Submit]:
        """Return a context that yields a function to submit a batch, and shuts its executor down afterwards."""

    def all_of(self, batches: Iterable[Batch]) -> dict[Batch, BatchResult]:
        """Run the batches, and return the result of each."""
        results: dict[Batch, BatchResult] = {}
        self.run(batches, results.__setitem__)
        return results

    def run(self, batches: Iterable[Batch], on_done: Callable[[Batch, BatchResult], None]) -> None:
        """Run the batches, and call `on_done(batch, result)` as each finishes.

        The next batch is taken from the iterable only when it can be handed out.

        After Ctrl-C, what finishes within a moment is still kept.
        """
        waiting = iter(batches)
        running: dict[futures.Future[BatchResult], Batch] = {}
        with self._submitting() as submit:
            try:
                while True:
                    for batch in itertools.islice(waiting, max(0, self.batches_per_slot * self.slots() - len(running))):
                        running[submit(batch)] = batch
                    if not running:
                        return
                    for future in self._first_done(running):
                        on_done(running[future], future.result())
                        del running[future]
            except KeyboardInterrupt:
                for future in futures.wait([f for f in running if not f.cancel()], _GRACE_SECONDS).done:
                    if not future.cancelled() and not future.exception():
                        on_done(running[future], future.result())
                raise
            finally:
                for future in running:
                    future.cancel()

    def _first_done(self, running: Collection[futures.Future[T]]) -> set[futures.Future[T]]:
        return futures.wait(running, return_when=futures.FIRST_COMPLETED).done


def local_devices() -> list[Any]:
    """Return the devices of this machine to run on: those that `jax.default_device` names, or else all."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def local_slots(devices: list[Any]) -> int:
    """Return how many threads keep these devices busy: one for each core, or two for each accelerator."""
    if devices[0].platform != "cpu":
        return 2 * len(devices)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, len(devices))


class LocalWorkers(Workers):
    """Runs batches on this machine, with a thread for each core or two for each accelerator.

    Each thread dispatches whole batches on its own.

    A scan uses one core, and separate dispatches need no sharding, which users' simulators would trip over.
    """

    def __init__(self, conditions: list[Condition], trials: int, batch: int | None) -> None:
        self._conditions, self._trials, self._batch = conditions, trials, batch
        self._devices = local_devices()
        # Conditions run in order, and each holds a reference sample, so only the latest are kept.
        self._evaluators = Cache(most=(2 * self.slots() + 1) * len(self._devices))
        self._turns = itertools.count()
        self._stop = threading.Event()

    def devices(self) -> list[str]:
        return [device.device_kind for device in self._devices]

    def slots(self) -> int:
        return local_slots(self._devices)

    def sizes(self, batch: Batch) -> Sizes:
        evaluator = self._evaluator(batch, 0)
        evaluator = evaluator.leader if isinstance(evaluator, Siblings) else evaluator
        return Sizes(self._batch or evaluator.plan.layout.batch, evaluator.fewest)

    def rows(self, batch: Batch) -> BatchResult:
        """Run one batch, on the device whose turn it is."""
        return self._evaluator(batch, next(self._turns) % len(self._devices)).rows(batch.trials, batch.is_audited)

    @contextmanager
    def _submitting(self) -> Iterator[Submit]:
        pool = futures.ThreadPoolExecutor(self.slots())
        try:
            yield lambda batch: pool.submit(self.rows, batch)
        except BaseException as error:
            self._stop.set()
            # Compiling cannot be cut short, and whoever pressed Ctrl-C should not wait for it.
            pool.shutdown(wait=not isinstance(error, KeyboardInterrupt))
            raise
        pool.shutdown()

    def _evaluator(self, batch: Batch, device: int) -> Evaluator | Siblings:
        """Return what runs this batch's conditions and bounds on one device.

        It is built at first use, which may compile. Batches of other conditions, or on other devices, do not wait.
        """

        def build() -> Evaluator | Siblings:
            conditions = [self._conditions[index].with_bounds(bounds) for index, bounds in batch.series]
            settings = self._devices[device], self._trials, self._batch, self._stop
            return Siblings(conditions, *settings) if batch.siblings else Evaluator(conditions[0], *settings)

        return self._evaluators.get((batch.series, device), build)
