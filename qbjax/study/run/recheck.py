"""Whether a store's trials are the ones that would be run today. Some are repeated to see."""

import jax
import numpy as np

from qbjax._xla.sampler import stock_key
from qbjax._xla.settings import trial_settings
from qbjax.errors import InputError
from qbjax.random import BLOCK, Stream, seed_words, stream_key
from qbjax.study.run.schedule import Batch
from qbjax.study.run.workers import Workers
from qbjax.study.spec.conditions import Condition
from qbjax.study.store.manifest import DRAWS
from qbjax.study.store.parts import Part, Store, read_rows
from qbjax.study.trial.row import BatchResult
from qbjax.study.trial.simulation import have_parted, simulate
from qbjax.study.trial.verdict import DECISIVE_ERRORS
from qbjax.study.truth.diagnosis import needs_runs

_CHAOTIC_REPEATS = 8


def has_same_draws(store: Store, conditions: list[Condition], workers: Workers, firsts: dict[Batch, Part]) -> bool:
    """Return whether the store's trials are those that would be run today, repeating some to see.

    The result is False if an earlier release made the trials, and they now come out otherwise. If trials with today's
    draws come out otherwise, a plug-in has changed, and `InputError` is raised.

    Args:
        firsts: the first stored part of each series, under the batch that it holds.
    """
    draws = store.manifest["draws"]
    if draws == 1 or (draws < DRAWS and any(map(_depends_on_key_type, conditions))):
        return False
    # Users' code can change where no hash sees it.
    parts = {
        batch[:2]: part for batch, part in firsts.items() if draws < DRAWS or conditions[batch.condition].has_plugins
    }
    trial = _first_changed(conditions, workers, parts)
    if trial is not None and draws == DRAWS:
        raise InputError(
            f"{store.folder} holds a different study: its trial {trial} now comes out otherwise, "
            "so a plug-in or something that it reads has changed; give another --out"
        )
    return trial is None


def _first_changed(
    conditions: list[Condition], workers: Workers, parts: dict[tuple[int, tuple[str, ...]], Part]
) -> int | None:
    """Repeat the first trial of each part, and return the number of one that comes out otherwise, or else None.

    `parts` is keyed by a condition's number and the names of the bounds to compare.
    """

    def agreement(batch: Batch, repeated: BatchResult, tolerance: float = 1e-3) -> np.ndarray:
        """Return whether each repeated trial agrees with its stored row, to a relative `tolerance`."""
        rows = read_rows([parts[batch[:2]]], batch.bounds, batch.trials.stop)
        is_same = np.ones(len(rows), bool)
        for planned in (bound for bound in conditions[batch.condition].bounds if bound.name in batch.bounds):
            columns = [f"{planned.name}.{field}" for field in ("empirical", "upper", "risk", "risk_error")]
            old, new = (frame[columns].to_numpy(float).T for frame in (rows, repeated.rows))
            # A claim's value near 0 has few digits of its own. A risk may have come from another sample.
            risk_slack = tolerance * np.nan_to_num(abs(old[1]), posinf=0) * planned.bound.is_claim
            risk_slack += DECISIVE_ERRORS * np.nan_to_num(old[3] + new[3])
            is_same &= np.isclose(new[:2], old[:2], tolerance, 0, equal_nan=True).all(0)
            is_same &= np.isclose(new[2], old[2], tolerance, risk_slack, equal_nan=True)
        return is_same

    firsts = (Batch(*series, part.trials[:1], is_audited=False) for series, part in parts.items())
    for batch, repeated in workers.all_of(firsts).items():
        if agreement(batch, repeated)[0]:
            continue
        # Another layout may round a last bit otherwise, which chaos magnifies. One trial that agrees closely will do.
        if _is_chaotic(conditions[batch.condition], batch.trials.start):
            (several,) = workers.all_of([batch._replace(trials=parts[batch[:2]].trials[:_CHAOTIC_REPEATS])]).items()
            if agreement(*several, tolerance=1e-5).any():
                continue
        return batch.trials.start
    return None


def _depends_on_key_type(condition: Condition) -> bool:
    """Whether a user's class draws other numbers from JAX's keys than from qbjax's, which it got in format 2."""
    system = condition.setup.system
    fast_key = stream_key(seed_words(0), Stream.RECORD, np.uint32(0))
    if not (system.has_states and needs_runs(system)):
        return False
    try:
        with trial_settings():
            old, new = (
                (system.plugin.initial(key), system.plugin.noise(key, BLOCK)) for key in (fast_key, stock_key(fast_key))
            )
            return not all(jax.tree.leaves(jax.tree.map(np.array_equal, old, new)))
    except InputError:  # it takes no other kind, and so got keys that are not today's either
        return True


def _is_chaotic(condition: Condition, trial: int) -> bool:
    """Whether this trial's record takes another course in float64, which shows that the system magnifies rounding."""
    address = condition.setup, condition.seed, Stream.RECORD, trial, condition.n
    return have_parted(simulate(*address), simulate(*address, is_float64=True))
