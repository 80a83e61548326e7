"""Spreading batches over a dask.distributed cluster. Workers need qbjax, but no shared disk."""

import hashlib
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from qbjax.errors import InputError
from qbjax.study.design.conditions import Condition
from qbjax.study.execution.schedule import Batch, Sizes
from qbjax.study.execution.workers import LocalWorkers, Submit, Workers

try:
    import cloudpickle
    import distributed
except ImportError:
    raise InputError('a scheduler needs the extra `cluster`; in the checkout, run pip install ".[cluster]"') from None

_CONNECT_SECONDS = 10

_ON_THIS_WORKER: dict[bytes, LocalWorkers] = {}
_LOCK = threading.Lock()


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client for an address, closed afterwards, or the user's own client, left open."""
    if not isinstance(scheduler, str):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no scheduler answers at {scheduler!r} ({error}); check the address") from None
    with client:
        yield client


class ClusterWorkers(Workers):
    """The scheduler reruns the batches of a lost worker; rows come back here, to the one writer."""

    batches_per_slot = 3

    def __init__(self, client: Any, conditions: list[Condition], trials: int, batch: int | None) -> None:
        self._client = client
        # Submitted, not scattered: the scheduler can then rebuild it when its holder dies.
        self._job = client.submit(bytes, _pickled_with_code(conditions, trials, batch), pure=False)

    def devices(self) -> list[str]:
        return list(self._submit("devices").result())

    def slots(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def sizes(self, batch: Batch) -> Sizes:
        return Sizes(*self._submit("sizes", batch).result())

    @contextmanager
    def _submitting(self) -> Iterator[Submit]:
        executor = self._client.get_executor(pure=False)
        try:
            yield partial(executor.submit, _on_worker, self._job, "rows")
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(f"the cluster gave up on a batch: {error!r}") from error
        finally:
            executor.shutdown(wait=False)

    def _submit(self, method: str, *arguments: Any) -> Any:
        return self._client.submit(_on_worker, self._job, method, *arguments, pure=False)


def _on_worker(job: bytes, method: str, *arguments: Any) -> Any:
    key = hashlib.sha256(job).digest()
    with _LOCK:
        if key not in _ON_THIS_WORKER:
            conditions, trials, batch = cloudpickle.loads(job)
            if len(_ON_THIS_WORKER) > 3:
                del _ON_THIS_WORKER[next(iter(_ON_THIS_WORKER))]
            _ON_THIS_WORKER[key] = LocalWorkers(conditions, trials, batch)
        workers = _ON_THIS_WORKER[key]
    return getattr(workers, method)(*arguments)


def _pickled_with_code(conditions: list[Condition], trials: int, batch: int | None) -> bytes:
    """Code that is not installed travels by value. Plug-in files do so anyway, being in no `sys.modules`."""
    things = [
        thing
        for condition in conditions
        for thing in (
            *condition.setup.objects,
            getattr(condition.setup.system, "simulate", None),
            *(planned.bound.function for planned in condition.bounds),
        )
    ]
    names = {getattr(thing, "__module__", "") for thing in things} - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules and name.partition(".")[0] != "qbjax"]
    modules = [m for m in modules if "site-packages" not in getattr(m, "__file__", "site-packages")]
    modules = [m for m in modules if m.__name__ not in sys.stdlib_module_names]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps((conditions, trials, batch)))
    except (TypeError, cloudpickle.pickle.PicklingError) as error:
        raise InputError(
            f"the plug-in cannot be sent to the cluster ({error}); create such objects as it runs"
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
