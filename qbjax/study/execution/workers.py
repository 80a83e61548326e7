"""Spreading batches over the cores and devices of this machine."""

import itertools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager

import jax
import pandas as pd

from qbjax.study.design.conditions import Condition
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.execution.schedule import Batch, Sizes

Submit = Callable[[Batch], futures.Future[pd.DataFrame]]


class Workers(ABC):
    """This machine, or a cluster."""

    batches_per_slot = 2
    """Handed out at once, so that a slot never waits for its next."""

    @abstractmethod
    def devices(self) -> list[str]:
        """Their names, for the manifest."""

    @abstractmethod
    def slots(self) -> int:
        """How many batches can run at once."""

    @abstractmethod
    def sizes(self, batch: Batch) -> Sizes:
        """For batches of this one's condition and bounds."""

    @abstractmethod
    def _submitting(self) -> AbstractContextManager[Submit]: ...

    def run(self, batches: Iterable[Batch]) -> Generator[tuple[Batch, pd.DataFrame], None, None]:
        """Each batch's rows, in the order of finishing. The next batch is asked for only when there is room."""
        waiting = iter(batches)
        running: dict[futures.Future[pd.DataFrame], Batch] = {}
        with self._submitting() as submit:
            try:
                while True:
                    for batch in itertools.islice(waiting, max(0, self.batches_per_slot * self.slots() - len(running))):
                        running[submit(batch)] = batch
                    if not running:
                        return
                    for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                        yield running.pop(future), future.result()
            finally:
                for future in running:
                    future.cancel()


class LocalWorkers(Workers):
    """A thread for each core, or two for each accelerator, each dispatching whole batches on its own.

    A scan uses one core, and separate dispatches need no sharding, which users' simulators would trip over.
    """

    def __init__(self, conditions: list[Condition], trials: int, batch: int | None) -> None:
        self._conditions, self._trials, self._batch = conditions, trials, batch
        chosen = jax.default_device.value
        self._devices = jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]
        self._evaluators: dict[tuple[int, tuple[str, ...], int], Evaluator] = {}
        self._turns = itertools.count()
        self._lock = threading.Lock()

    def devices(self) -> list[str]:
        return [device.device_kind for device in self._devices]

    def slots(self) -> int:
        if self._devices[0].platform != "cpu":
            return 2 * len(self._devices)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(cores or 1, len(self._devices))

    def sizes(self, batch: Batch) -> Sizes:
        layout = self._evaluator(batch, 0).layout
        # Records from the host are made one at a time, and may be slow.
        is_tuned = self._conditions[batch.condition].setup.system.is_tuned
        return Sizes(self._batch or layout.batch, layout.width if is_tuned else 1)

    def rows(self, batch: Batch) -> pd.DataFrame:
        """One batch, on the device whose turn it is."""
        return self._evaluator(batch, next(self._turns) % len(self._devices)).rows(batch.trials)

    @contextmanager
    def _submitting(self) -> Iterator[Submit]:
        with futures.ThreadPoolExecutor(self.slots()) as pool:
            yield lambda batch: pool.submit(self.rows, batch)

    def _evaluator(self, batch: Batch, device: int) -> Evaluator:
        with self._lock:
            key = batch.condition, batch.bounds, device
            if key not in self._evaluators:
                # Conditions run in order, and each holds a reference sample: let the old ones go.
                recent = 2 * self.slots()
                self._evaluators = {k: v for k, v in self._evaluators.items() if abs(k[0] - key[0]) <= recent}
                condition = self._conditions[batch.condition].with_bounds(batch.bounds)
                self._evaluators[key] = Evaluator(condition, self._devices[device], self._trials, self._batch)
            return self._evaluators[key]
