"""One trial again, from its number, to look inside it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from qbjax.arrays import PyTree
from qbjax.errors import InputError, integer, truth
from qbjax.random import Stream
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.design.conditions import Condition, resolve, simulating_setup
from qbjax.study.design.effort import Effort
from qbjax.study.design.plugins import Plugins, names_code
from qbjax.study.design.spec import MOST_TRIALS, Study, StudyLike, load_study, sweep_point, with_seed
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.record import Record
from qbjax.study.results.store import open_store
from qbjax.study.trial import simulation
from qbjax.study.trial.plain import plain_trial
from qbjax.study.trial.row import Row
from qbjax.study.trial.verdict import OUTCOME_NAMES
from qbjax.xla.memory import needing_memory


@dataclass(frozen=True)
class Trial:
    """A replayed trial. The uniform event fits nothing, so there `fitted` and `quantized` are None."""

    record: pd.DataFrame
    """Columns x0, x1, … and y (or y0, y1, …), in time order."""
    fitted: PyTree
    quantized: PyTree
    bounds: pd.DataFrame
    """A row for each admissible bound."""
    covered: dict[str, PyTree] = field(default_factory=dict)
    """For each held-out bound, the quantized model that it covers."""


def replay(study: StudyLike, trial: int, *, seed: int | None = None, condition: int = 0, plain: bool = False) -> Trial:
    """Trial number `trial` of a study, or of the results in a folder. `condition` counts a sweep from 0.

    With `plain` it is done by the plain trial, in float64 on the host, and not by the engine that studies use.
    """
    trial, (whole, effort) = _checked(trial), _study_of(study, seed, condition)
    with Plugins(whole.folder) as plugins:
        (chosen,) = resolve(whole, plugins, {condition: effort or Effort()})
        with _needing_memory(chosen.n):
            if truth("plain", plain):
                return _shown(chosen, *plain_trial(chosen, trial))
            if effort is None and chosen.may_widen and _needs_float64(chosen, trial):
                (chosen,) = resolve(whole, plugins, {condition: Effort(is_float64=True)})
            evaluator = _evaluator(chosen)
            row = entry(evaluator.settle(np.array([trial]), evaluator.plan), 0)
            return _shown(chosen, _record(chosen.setup, chosen.seed, trial, chosen.n), row)


def _evaluator(chosen: Condition) -> Evaluator:
    return Evaluator(chosen, jax.local_devices()[0], trials=1, batch=1)


def _needs_float64(chosen: Condition, trial: int) -> bool:
    """A study audits its first trial, and one that violates. So this goes by the first, and by this one."""
    evaluator = _evaluator(chosen)
    findings = [
        found for own in (trial, 0)[: 1 + bool(trial)] for found in evaluator.rows(range(own, own + 1)).findings
    ]
    return any(finding.is_of_audit and finding.disagrees for finding in findings)


def _record(setup: Setup, seed: int, trial: int, n: int) -> Record:
    return simulation.simulate(setup, seed, Stream.RECORD, trial, n, is_float64=setup.is_float64)


def _shown(chosen: Condition, record: Record, row: Row) -> Trial:
    table = pd.DataFrame({"bound": [planned.name for planned in chosen.bounds], **row.judgement._asdict()})
    table["outcome"] = [OUTCOME_NAMES[code] for code in row.judgement.outcome]
    table = table[[planned.is_admissible for planned in chosen.bounds]]
    covered = {p.name: row.models[p.bound.covers].params for p in chosen.bounds if p.bound.is_held_out}
    return Trial(_frame(record), row.fitted, row.params, table, covered)


def simulate(study: StudyLike, trial: int = 0, *, seed: int | None = None, condition: int = 0) -> pd.DataFrame:
    """The record of one trial, with the columns of `Trial.record`. Nothing is fitted, and no β is needed."""
    trial, (whole, effort) = _checked(trial), _study_of(study, seed, condition)
    whole = replace(whole, precision="float64") if effort and effort.is_float64 else whole
    point = sweep_point(whole, condition)[1]
    assert point.n is not None
    with Plugins(whole.folder) as plugins, _needing_memory(point.n):
        return _frame(_record(simulating_setup(whole, plugins, condition), point.seed, trial, point.n))


def _needing_memory(n: int) -> AbstractContextManager[None]:
    return needing_memory(f"a record of n = {n:,} pairs", "n")


def _checked(trial: int) -> int:
    return integer("trial", trial, least=0, most=MOST_TRIALS - 1)


def _frame(record: Record) -> pd.DataFrame:
    outputs = {"y": record.y} if record.y.ndim == 1 else {f"y{index}": row for index, row in enumerate(record.y)}
    return pd.DataFrame({f"x{index}": row for index, row in enumerate(record.x)} | outputs)


def _study_of(source: StudyLike, seed: int | None, condition: int) -> tuple[Study, Effort | None]:
    """With the effort that the condition ran at, if the study is a stored one."""
    if not (isinstance(source, str | Path) and Path(source).is_dir()):
        return with_seed(load_study(source), seed), None
    manifest = open_store(Path(source)).manifest
    if names_code(manifest["study"]):
        raise InputError(
            f"{source} was made with plug-ins, and stored results never run code; "
            f"give the study file instead, with seed {manifest['seed']}"
        )
    if manifest["draws"] == 1:
        raise InputError(
            f"the numbers in {source} came from other draws, those of an earlier qbjax, so its trials cannot be "
            "replayed. Give the study file for today's"
        )
    entries = manifest["conditions"]
    effort = Effort(**entries[integer("condition", condition, least=0, most=len(entries) - 1)]["effort"])
    # The number of trials does not matter here, and in a store that has grown it may be past the limit.
    return with_seed(load_study(manifest["study"] | {"trials": 1}), seed), effort
