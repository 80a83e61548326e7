"""One trial again, from its number, to look inside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, integer
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.setup import Parts
from qbjax.study.adapters.system import regressor_count
from qbjax.study.design.components import build
from qbjax.study.design.conditions import require_record_fits, resolve_one
from qbjax.study.design.plugins import Plugins, is_plugin
from qbjax.study.design.spec import MOST_TRIALS, Study, StudyLike, load_study, sweep_point, with_seed
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.simulate import simulate as simulate_system
from qbjax.study.results.store import open_store
from qbjax.study.trial.verdict import OUTCOME_NAMES
from qbjax.xla.programs import Programs, trial_settings


@dataclass(frozen=True)
class Trial:
    """A replayed trial. The uniform event fits nothing, so there `fitted` and `quantized` are None."""

    record: pd.DataFrame
    """Columns x0, x1, … and y, in time order."""
    fitted: PyTree
    quantized: PyTree
    bounds: pd.DataFrame
    """A row for each admissible bound."""


def replay(study: StudyLike, trial: int, *, seed: int | None = None, condition: int = 0) -> Trial:
    """Trial number `trial` of a study, or of the results in a folder. `condition` counts a sweep from 0."""
    chosen = resolve_one(_study_of(study, seed), condition)
    record = _record(chosen.parts.system, chosen.n, chosen.seed, trial)
    evaluator = Evaluator(chosen, Programs(), jax.local_devices()[0], trials=1, batch=1)
    row = jax.tree.map(lambda leaf: leaf[0], evaluator.settle(np.array([trial]), evaluator.layout))
    table = pd.DataFrame({"bound": [planned.name for planned in chosen.bounds], **row.judgement._asdict()})
    table["outcome"] = [OUTCOME_NAMES[code] for code in row.judgement.outcome]
    return Trial(record, row.fitted, row.params, table[[planned.is_admissible for planned in chosen.bounds]])


def simulate(study: StudyLike, trial: int = 0, *, seed: int | None = None, condition: int = 0) -> pd.DataFrame:
    """The record of one trial, with columns x0, x1, … and y. Nothing is fitted, and no β is needed."""
    whole = _study_of(study, seed)
    point = sweep_point(whole, condition)[1]
    assert point.n is not None
    system = build("system", point.system, Plugins(point.folder), whole.sweep.get("system.kind", ()))
    with trial_settings():
        require_record_fits(point.n, regressor_count(system, point.n))
    return _record(system, point.n, point.seed, trial)


def _record(system: Any, n: int, seed: int, trial: int) -> pd.DataFrame:
    trial = integer("trial", trial, least=0, most=MOST_TRIALS - 1)
    if isinstance(system, FunctionSystem):
        x, y = system.pairs(seed, Stream.RECORD, trial, n)
    else:
        parts = Parts(system, None, None, None)  # type: ignore[arg-type]
        x, y = Programs().call(_pairs, parts, n, seed_words(seed), np.uint32(trial), device=jax.local_devices()[0])
    return pd.DataFrame(np.asarray(x)).add_prefix("x").assign(y=np.asarray(y))


def _pairs(parts: Parts, n: int, seed: Array, trial: Array) -> tuple[Array, Array]:
    record = simulate_system(parts.system, stream_keys(seed, Stream.RECORD, trial[None]), n)
    return record.in_time_order(record.x[0]).T, record.in_time_order(record.y[0])


def _study_of(source: StudyLike, seed: int | None) -> Study:
    if isinstance(source, str | Path) and Path(source).is_dir():
        folder, source = source, open_store(Path(source)).manifest["study"]
        if _names_code(source):
            raise InputError(
                f"{folder} was made with plug-ins, and stored results never run code; "
                f"give the study file instead, with seed {source['seed']}"
            )
    return with_seed(load_study(source), seed)


def _names_code(value: Any) -> bool:
    if isinstance(value, dict):
        return "python" in value or _names_code(list(value.values()))
    return any(map(_names_code, value)) if isinstance(value, list) else is_plugin(value)
