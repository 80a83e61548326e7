"""Spreading batches over the cores and devices of this machine."""

import itertools
import os
import threading
from collections.abc import Generator, Iterable
from concurrent import futures
from typing import NamedTuple, Protocol

import jax
import pandas as pd

from qbjax.study.design.conditions import Condition
from qbjax.study.engine.evaluator import Evaluator


class Batch(NamedTuple):
    condition: int
    trials: range


class Workers(Protocol):
    """This machine, or a cluster."""

    def devices(self) -> list[str]:
        """Their names, for the manifest."""

    def slots(self) -> int:
        """How many batches can run at once."""

    def batch_size(self, condition: int) -> tuple[int, int]:
        """The most trials in a batch, and the fewest that use a slot well."""

    def run(self, batches: Iterable[Batch]) -> Generator[tuple[Batch, pd.DataFrame], None, None]:
        """Each batch's rows, in the order of finishing."""


class LocalWorkers:
    """A thread for each core, or two for each accelerator, each dispatching whole batches on its own.

    A scan uses one core, and separate dispatches need no sharding, which users' simulators would trip over.
    """

    def __init__(self, conditions: list[Condition], trials: int, batch: int | None) -> None:
        self._conditions, self._trials, self._batch = conditions, trials, batch
        chosen = jax.default_device.value
        self._devices = jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]
        self._evaluators: dict[tuple[int, int], Evaluator] = {}
        self._turns = itertools.count()
        self._lock = threading.Lock()

    def devices(self) -> list[str]:
        return [device.device_kind for device in self._devices]

    def slots(self) -> int:
        if self._devices[0].platform != "cpu":
            return 2 * len(self._devices)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(cores or 1, len(self._devices))

    def batch_size(self, condition: int) -> tuple[int, int]:
        layout = self._evaluator(condition, 0).layout
        return self._batch or layout.batch, layout.width

    def rows(self, batch: Batch) -> pd.DataFrame:
        """One batch, on the device whose turn it is."""
        return self._evaluator(batch.condition, next(self._turns) % len(self._devices)).rows(batch.trials)

    def run(self, batches: Iterable[Batch]) -> Generator[tuple[Batch, pd.DataFrame], None, None]:
        waiting = iter(batches)
        running: dict[futures.Future[pd.DataFrame], Batch] = {}
        pool = futures.ThreadPoolExecutor(self.slots())
        try:
            while True:
                for batch in itertools.islice(waiting, 2 * self.slots() - len(running)):
                    running[pool.submit(self.rows, batch)] = batch
                if not running:
                    return
                for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _evaluator(self, condition: int, device: int) -> Evaluator:
        with self._lock:
            key = condition, device
            if key not in self._evaluators:
                # Conditions run in order, and each holds a reference sample: let the old ones go.
                recent = 2 * self.slots()
                self._evaluators = {k: v for k, v in self._evaluators.items() if k[0] >= condition - recent}
                arguments = self._devices[device], self._trials, self._batch
                self._evaluators[key] = Evaluator(self._conditions[condition], *arguments)
            return self._evaluators[key]
