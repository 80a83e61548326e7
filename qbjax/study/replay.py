"""Runs one trial of a study again from its number, so that a user can look inside it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from qbjax._xla.memory import needing_memory
from qbjax.arrays import PyTree
from qbjax.errors import InputError, integer, truth
from qbjax.random import Stream
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.record import Record
from qbjax.study.spec.conditions import Condition, resolve, simulating_setup
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.plugins import Plugins, names_code
from qbjax.study.spec.study_file import MOST_TRIALS, Study, StudyLike, load_study, sweep_point, with_seed
from qbjax.study.store.parts import open_store
from qbjax.study.trial import simulation
from qbjax.study.trial.host import Host
from qbjax.study.trial.plain import plain_trial
from qbjax.study.trial.row import TrialRow, in_words
from qbjax.study.truth.problems import DIGITS


@dataclass(frozen=True)
class Trial:
    """A replayed trial, as `replay` returns it.

    Attributes:
        record: the trial's n pairs in time order, with columns x0, x1, … and y (or y0, y1, … for a vector).
        fitted: the model's parameters before quantization. The uniform event fits nothing, so there it is None.
        quantized: the parameters after quantization, or None for the uniform event.
        bounds: a row for each admissible bound, with the columns `bound` (its name), `empirical`, `upper`, `risk`,
            `risk_error`, `outcome` and `status`.
        covered: maps the name of each held-out bound to the quantized parameters of the model that it covers.
        metrics: the claims' metrics, each under the claim's name, a dot, and its own name.
    """

    record: pd.DataFrame
    fitted: PyTree
    quantized: PyTree
    bounds: pd.DataFrame
    covered: dict[str, PyTree] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)


def replay(study: StudyLike, trial: int, *, seed: int | None = None, condition: int = 0, plain: bool = False) -> Trial:
    """Run one trial of a study again, and return its record, its model and its bounds.

    With `plain`, fits other than `linear` stay in float32, as do claims that read `trial.key`. A chaotic system, or a
    `step` that draws from a key, takes another course.

    Args:
        study: a `Study`, the path of a study file, a dict with the same keys, or a folder of stored results. A folder
            is refused if its study has plug-ins, since stored results never run code.
        trial: the number of the trial, from 0.
        seed: replaces the study's.
        condition: the number of the point of the sweep, from 0.
        plain: use the plain implementation of a trial, in float64 on the host, and not the engine that studies use.

    Returns:
        The `Trial`.
    """
    trial = _checked_trial(trial)
    specification, effort = _load_with_effort(study, seed, condition)
    with Plugins(specification.folder) as plugins:
        (resolved,) = resolve(specification, plugins, {condition: effort or Effort()})
        with _needing_memory(resolved.n):
            if truth("plain", plain):
                return shown_trial(resolved, *plain_trial(Host(resolved, trial)))
            if effort is None and resolved.may_widen and _needs_float64(resolved, trial):
                (resolved,) = resolve(specification, plugins, {condition: Effort(is_float64=True)})
            evaluator = _evaluator(resolved)
            row = entry(evaluator.settle(np.array([trial]), evaluator.plan), 0)
            return shown_trial(resolved, _record(resolved.setup, resolved.seed, trial, resolved.n), row)


def _evaluator(condition: Condition) -> Evaluator:
    return Evaluator(condition, jax.local_devices()[0], trials=1, batch=1)


def _needs_float64(condition: Condition, trial: int) -> bool:
    """Whether the audit finds float32 too coarse for this trial or for trial 0.

    A study audits its first trial, and one that violates a bound. So those two decide the precision of a replay.
    """
    if condition.problem and condition.problem.check == DIGITS:
        return True
    evaluator = _evaluator(condition)
    numbers = [trial, 0] if trial else [0]
    findings = [finding for number in numbers for finding in evaluator.rows(range(number, number + 1)).findings]
    return any(finding.is_of_audit and finding.disagrees for finding in findings)


def _record(setup: Setup, seed: int, trial: int, n: int) -> Record:
    return simulation.simulate(setup, seed, Stream.RECORD, trial, n, is_float64=setup.is_float64)


def shown_trial(condition: Condition, record: Record, row: TrialRow) -> Trial:
    """Assemble the `Trial` that a user sees from a trial's record and its row of results."""
    table = pd.DataFrame({"bound": [planned.name for planned in condition.bounds], **in_words(row.judgement)})
    table = table.astype({"outcome": str, "status": str})
    table = table[[planned.is_admissible for planned in condition.bounds]]
    covered = {p.name: row.models[p.bound.covers].params for p in condition.bounds if p.bound.is_held_out}
    metrics = {name: float(value) for name, value in row.metric_columns(condition.bounds).items()}
    return Trial(_frame(record), row.fitted, row.params, table, covered, metrics)


def simulate(study: StudyLike, trial: int = 0, *, seed: int | None = None, condition: int = 0) -> pd.DataFrame:
    """Simulate the record of one trial. Nothing is fitted, and no mixing coefficient β is needed.

    Args:
        study: a `Study`, the path of a study file, a dict with the same keys, or a folder of stored results whose study
            has no plug-ins.
        trial: the number of the trial, from 0.
        seed: replaces the study's.
        condition: the number of the point of the sweep, from 0.

    Returns:
        The n pairs in time order, with columns x0, x1, … and y (or y0, y1, … for a vector), as in `Trial.record`.
    """
    trial = _checked_trial(trial)
    specification, effort = _load_with_effort(study, seed, condition)
    specification = replace(specification, precision="float64") if effort and effort.is_float64 else specification
    point = sweep_point(specification, condition)[1]
    assert point.n is not None
    with Plugins(specification.folder) as plugins, _needing_memory(point.n):
        return _frame(_record(simulating_setup(specification, plugins, condition), point.seed, trial, point.n))


def _needing_memory(n: int) -> AbstractContextManager[None]:
    return needing_memory(f"a record of n = {n:,} pairs", "n")


def _checked_trial(trial: int) -> int:
    return integer("trial", trial, least=0, most=MOST_TRIALS - 1)


def _frame(record: Record) -> pd.DataFrame:
    outputs = {"y": record.y} if record.y.ndim == 1 else {f"y{index}": row for index, row in enumerate(record.y)}
    return pd.DataFrame({f"x{index}": row for index, row in enumerate(record.x)} | outputs)


def _load_with_effort(source: StudyLike, seed: int | None, condition: int) -> tuple[Study, Effort | None]:
    """Load a study. If it comes from stored results, also return the effort that the condition ran with, else None."""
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
