"""Spreads batches over a dask.distributed cluster. Workers need qbjax, but no shared disk."""

import hashlib
import sys
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from qbjax.errors import InputError
from qbjax.study.run.schedule import Batch, Sizes
from qbjax.study.run.workers import LocalWorkers, Submit, T, Workers
from qbjax.study.spec.conditions import Condition

try:
    import cloudpickle
    import distributed
except ImportError:
    raise InputError('a scheduler needs the extra `cluster`; in the checkout, run pip install ".[cluster]"') from None

_CONNECT_SECONDS = 10
_POLL_SECONDS = 5
_PAUSED_SECONDS = 30
_PAUSED = "every worker of the cluster has paused at its memory limit"

_ON_THIS_WORKER: dict[bytes, LocalWorkers] = {}
"""On a Dask worker: the `LocalWorkers` of its latest jobs, by hash, so that a job is set up once for all batches."""
_LOCK = threading.Lock()


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Yield a Dask client: a new one for an address, closed afterwards, or the user's own client, left open."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str):
        raise InputError(f"scheduler is {scheduler!r}; give the address of a Dask scheduler, or a Client")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no scheduler answers at {scheduler!r} ({error}); check the address") from None
    with client:
        yield client


class ClusterWorkers(Workers):
    """Runs batches on a Dask cluster.

    The scheduler reruns the batches of a lost worker. Rows come back to this process, which is the only one that writes
    them.
    """

    batches_per_slot = 3

    def __init__(self, client: Any, conditions: list[Condition], trials: int, batch: int | None) -> None:
        self._client, self._printed_notes = client, set[str]()
        self._paused_at: float | None = None
        # Submitted, not scattered: the scheduler can then rebuild it when its holder dies.
        self._job = client.submit(bytes, _pickled_with_code(conditions, trials, batch), pure=False)

    def devices(self) -> list[str]:
        return list(self._call_on_a_worker("devices"))

    def slots(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def sizes(self, batch: Batch) -> Sizes:
        return Sizes(*self._call_on_a_worker("sizes", batch))

    @contextmanager
    def _submitting(self) -> Iterator[Submit]:
        executor = self._client.get_executor(pure=False)
        try:
            yield partial(executor.submit, _on_worker, self._job, "rows")
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(f"the cluster gave up on a batch: {error!r}") from error
        finally:
            executor.shutdown(wait=False)

    def _call_on_a_worker(self, method: str, *arguments: Any) -> Any:
        """Call a method of `LocalWorkers` on any one worker, and wait for its result."""
        future = self._client.get_executor(pure=False).submit(_on_worker, self._job, method, *arguments)
        return self._first_done([future]).pop().result()

    def _first_done(self, running: Collection[Future[T]]) -> set[Future[T]]:
        while not (done := wait(running, _POLL_SECONDS, FIRST_COMPLETED).done):
            self._check_for_stall()
        self._paused_at = None
        return done

    def _check_for_stall(self) -> None:
        """Tell the user if there are no workers or all are paused, and raise if they stay paused too long.

        Dask pauses a worker that nears its memory limit. Compiled programs are never freed, so it may stay paused.
        """
        statuses = [worker["status"] for worker in self._client.scheduler_info(n_workers=-1)["workers"].values()]
        if not statuses:
            self._note_once("the cluster has no workers; waiting for one")
        if set(statuses) != {"paused"}:
            self._paused_at = None
            return
        self._paused_at = self._paused_at or time.monotonic()
        if time.monotonic() - self._paused_at >= _PAUSED_SECONDS:
            raise InputError(f"{_PAUSED}; start them with --memory-limit 0, or a higher limit")
        self._note_once(f"{_PAUSED}; waiting {_PAUSED_SECONDS} s for one to go on")

    def _note_once(self, note: str) -> None:
        """Print a note on standard error, unless it has been printed before."""
        if note not in self._printed_notes:
            self._printed_notes.add(note)
            print(f"note: {note}", file=sys.stderr)


def _on_worker(job: bytes, method: str, *arguments: Any) -> Any:
    """On a Dask worker, call a method of the job's `LocalWorkers`, which is built from the pickle at first use."""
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
    """Pickle a job for the workers, with the code of the user's modules that are not installed.

    Plug-in files travel by value anyway, since they are not in `sys.modules`.
    """
    components = [
        component
        for condition in conditions
        for component in (
            *condition.setup.objects,
            getattr(condition.setup.system, "simulate", None),
            *(planned.bound.function for planned in condition.bounds),
        )
    ]
    names = {
        getattr(component, "__module__", "") for component in components
    } - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules and name.partition(".")[0] != "qbjax"]
    modules = [module for module in modules if "site-packages" not in getattr(module, "__file__", "site-packages")]
    modules = [module for module in modules if module.__name__ not in sys.stdlib_module_names]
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
