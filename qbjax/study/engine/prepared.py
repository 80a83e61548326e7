"""Does on the host the steps of a trial that the kernel cannot: simulating a function or in float64, and some fits."""

from collections.abc import Callable, Iterable

import jax
import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.random import Stream
from qbjax.study.adapters.parameters import entry, stacked
from qbjax.study.engine.kernel import Prepared
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition
from qbjax.study.trial.host import Host
from qbjax.study.trial.simulation import simulate_each


def prepare(
    condition: Condition, trials: Array, records: Record | None, until_stopped: Callable[[Array], Iterable[int]]
) -> Prepared | None:
    """Return what the kernel needs to be handed for these trials, or None if it runs them whole by itself.

    Args:
        condition: the condition that they belong to.
        trials: their numbers, of shape (trials,).
        records: records to use in place of the trials' own, stacked; or None.
        until_stopped: passes on trial numbers, and raises once the run is interrupted.
    """
    setup = condition.setup
    redraws_as = None
    if records is not None:
        # Whoever picks records by their results would pick the errors of a path risk too, if each had its own.
        redraws_as = np.zeros(len(trials), np.uint32)
    elif setup.is_tuned:
        return None
    else:
        options = {"keep_states": condition.needs_states, "is_float64": setup.is_float64}
        records = simulate_each(setup, condition.seed, Stream.RECORD, until_stopped(trials), condition.n, **options)

    # A fit other than least squares may be written for float32 alone, so the plain trial runs it in that.
    fits_on_host = setup.model.fits_by == "numpy" or (setup.is_float64 and not setup.model.is_least_squares)
    if not fits_on_host or condition.event == "uniform":
        return Prepared(records, redraws_as=redraws_as)

    def fits(records: Record) -> PyTree:
        numbered = enumerate(until_stopped(trials))
        return stacked([Host(condition, trial).fit(entry(records, place)) for place, trial in numbered])

    records = jax.device_get(records)
    trained = fits(records.head(condition.training)) if condition.training else None
    return Prepared(records, fits(records), trained, redraws_as)
