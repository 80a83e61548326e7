"""Runs `tail`: an ordinary study first, then a descent for each bound of each condition."""

import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from qbjax.errors import InputError, number, path_of, truth
from qbjax.random import Stream, stream_generator
from qbjax.splitting import folder
from qbjax.splitting.descent import POPULATIONS, SIZE, Descent
from qbjax.splitting.rates import Rate, measured_rate, note_on_other_law, rate_so_far, withheld
from qbjax.splitting.result import Tail
from qbjax.splitting.scoring import Scorer
from qbjax.splitting.violations import MOST_CONFIRMED, confirm
from qbjax.study.adapters.setup import adapt_system
from qbjax.study.results.notes import FITTED_EVENT, MIXING_NOTES, prefix_for
from qbjax.study.results.result import Result, doubts_of
from qbjax.study.run.progress import progress_bar
from qbjax.study.run.runner import has_float64, run
from qbjax.study.run.schedule import Clock
from qbjax.study.run.workers import local_devices, local_slots
from qbjax.study.spec.conditions import Condition, resolve, system_of
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.study_file import Study, StudyLike, load_study, sweep_points, with_seed
from qbjax.study.spec.sweep import swept_values

ORDINARY_TRIALS = 1000
LEAST_DEPTH = 1e-100
_SECONDS_BETWEEN_WRITES = 2

_PROVED = (
    "A lower limit is proved. An upper limit from splitting is an estimate: all the runs may have missed another way "
    "in which a bound fails."
)

Place = tuple[int, str]
"""A condition's number and a bound's name."""
Resolve = Callable[[dict[int, Effort]], list[Condition]]
"""Builds the conditions of these numbers, each at its effort."""


def tail(
    study: StudyLike,
    *,
    down_to: float | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool | None = None,
    max_time: float | str | timedelta | None = None,
) -> Tail:
    """Measure violation rates that are too small to count, by steering the noise of whole records toward a violation.

    The study is one that `run` takes, with a simulator written in JAX. Its `trials` and `stop` are not used. The result
    follows from the study and the seed. `qbjax.splitting` describes the method.

    Args:
        study: a `Study`, the path of a study file, or a dict with the same keys.
        down_to: the least rate of interest, from 10⁻¹⁰⁰ up; by default the lesser of 10⁻¹² and δ/1000.
        seed: replaces the study's.
        out: a folder for tail.json, which is written as the work goes on, and for a violating record of each bound.
            An earlier run's files there are moved into a subfolder.
        progress: show progress on standard error; by default, if that is a terminal.
        max_time: seconds, or a time such as "2m", after which it stops and returns the levels reached. Checking those
            in float64 takes a few seconds more.

    Returns:
        A `Tail`, whose `rows()` have a rate, its limits and a curve for each condition and bound.
    """
    clock, loaded = Clock(max_time), with_seed(load_study(study), seed)
    loaded = replace(loaded, trials=ORDINARY_TRIALS, stop="trials")
    depth = None if down_to is None else number("down_to", down_to, least=LEAST_DEPTH, below=1)
    path = None if out is None else path_of("out", out)
    is_shown = sys.stderr.isatty() if progress is None else truth("progress", progress)

    with ExitStack() as stack:
        plugins = stack.enter_context(Plugins(loaded.folder))
        _require_steerable(loaded, plugins)
        if path:
            stack.enter_context(folder.locked(path))
        ordinary = run(loaded, progress=is_shown, max_time=max_time)
        notes = folder.move_earlier_run_aside(path) if path else []
        work = _Work(ordinary, depth, clock, path, notes)
        count_levels = stack.enter_context(progress_bar(sum(map(work.levels_of, work.waiting)), is_shown, "levels"))
        try:
            for index in dict.fromkeys(index for index, _ in work.waiting):
                work.measure(index, partial(resolve, loaded, plugins), count_levels)
        finally:
            work.write()
        return work.result()


def _require_steerable(study: Study, plugins: Plugins) -> None:
    """Refuse a study whose noise is out of qbjax's reach."""
    is_swept = any(key.partition(".")[0] == "system" for key in swept_values(study.sweep))
    for index in range(len(sweep_points(study)) if is_swept else 1):
        system = adapt_system(system_of(study, plugins, index))
        if not system.has_states:
            raise InputError(
                "tail cannot steer a simulator that is a function: it draws its own noise, so no part of "
                "that can be drawn again. Write it as a class with initial, noise and step, in JAX"
            )


class _Work:
    """The rates of all the bounds of a study, as they are measured.

    Attributes:
        waiting: the places that splitting is to measure: those that are admissible, and in no doubt.
    """

    def __init__(self, ordinary: Result, depth: float | None, clock: Clock, out: Path | None, notes: list[str]) -> None:
        self._ordinary, self._depth, self._clock, self._out, self._notes = ordinary, depth, clock, out, notes
        self._entries, self._written = ordinary.manifest["conditions"], -math.inf
        places = [(index, bound["bound"]) for index, entry in enumerate(self._entries) for bound in entry["bounds"]]
        self._counted = dict(zip(places, ordinary.rows(), strict=True))
        self._rates = {place: self._before_splitting(place) for place in places}
        self._files: dict[Place, str] = {}
        self.waiting = [place for place, rate in self._rates.items() if not rate.is_complete]

    def levels_of(self, place: Place) -> int:
        """Return about how many levels this bound takes, if it is never violated."""
        return math.ceil(-math.log2(self._depth_of(place))) + 1

    def measure(self, index: int, resolve_some: Resolve, count_levels: Callable[[int], None]) -> None:
        """Measure the waiting bounds of one condition. Those that float32 gets wrong are done again in float64."""
        names = [name for number, name in self.waiting if number == index]
        effort = Effort(**self._entries[index]["effort"])
        while names and not self._clock.is_over():
            (condition,) = resolve_some({index: effort})
            names = self._descend(index, condition, names, count_levels)
            if not (condition.may_widen and has_float64([device.device_kind for device in local_devices()])):
                return
            effort, count_levels = effort._replace(is_float64=True), lambda _: None

    def write(self) -> None:
        """Write the rows as they stand, if there is a folder for them."""
        if self._out:
            folder.write_summary(self._out, self.result())
            self._written = time.monotonic()

    def result(self) -> Tail:
        rows: list[dict[str, Any]] = [
            rate.as_row() | {"violation": self._files.get(place)} for place, rate in self._rates.items()
        ]
        violations = {place: rate.violation.trial for place, rate in self._rates.items() if rate.violation}
        notes = [*self._notes, *(note for entry in self._entries for note in entry["notes"])]
        if not all(row["complete"] for row in rows):
            notes.append("The work was cut short, so some rows give only what had been found by then.")
        for row, rate in zip(rows, self._rates.values(), strict=True):
            notes += [prefix_for(row["condition"]) + note for note in rate.notes]
            if row["verdict"] == "inconclusive" and row["complete"] and not rate.notes:
                remedy = "lower down_to" if not row["reached"] else "`qbjax coverage` with many trials can tell"
                notes.append(f"{prefix_for(row['condition'])}The limits of `{row['bound']}` lie around δ; {remedy}.")
        notes += [note for mixing, note in MIXING_NOTES.items() if any(row["mixing"] == mixing for row in rows)]
        if any(row["event"] == "fitted" and row["target"] != "claim" for row in rows):
            notes.append(FITTED_EVENT)
        if violations and not self._out:
            notes.append("A violating record was confirmed in float64. The same run with --out saves it.")
        return Tail(self._ordinary.manifest, violations, rows, [*notes, _PROVED])

    def _before_splitting(self, place: Place) -> Rate:
        """Return what the ordinary trials show of a bound. It is complete if there is nothing more to measure."""
        counted = self._counted[place]
        if counted["verdict"] == "inadmissible":
            first = counted["first_admissible_spacing"]
            return withheld(counted, f"`{place[1]}` is inadmissible. The first spacing that would do is {first}.")
        doubts = [doubt.note for doubt in doubts_of(self._ordinary)[place[0]] if place[1] in doubt.bounds]
        return withheld(counted, *doubts) if doubts else Rate.from_counts(counted)

    def _descend(
        self, index: int, condition: Condition, names: list[str], count_levels: Callable[[int], None]
    ) -> list[str]:
        """Run the descents of these bounds, a level of each in turn, and record and write their rates.

        `index` is the condition's number. Returns the names of the bounds on which float64 disagrees with the engine.
        """
        device, interrupted, heeds_clock = local_devices()[0], threading.Event(), threading.Event()
        heeds_clock.set()
        agrees: dict[str, bool] = {}

        def check() -> None:
            if interrupted.is_set() or (heeds_clock.is_set() and self._clock.is_over()):
                raise CancelledError

        def take_level(name: str) -> None:
            """Advance one descent. If it ends, or cannot go on, its name is entered in `agrees`."""
            place, descent = (index, name), descents[name]
            counted = self._counted[place]
            with suppress(CancelledError):
                descent.advance()
                self._rates[place] = rate_so_far(counted, descent)
                first = None if descent.levels else descent.first_judgement
                if first and (note := note_on_other_law(counted, self._ordinary.trials(index), first)):
                    self._rates[place], agrees[name] = withheld(counted, note), True
                elif descent.ending:
                    conclude(name)

        def conclude(name: str) -> None:
            agrees[name] = self._conclude((index, name), scorers[name], descents[name])

        # One pool takes the bounds, so that they compile side by side, and the other takes their dispatches.
        for_bounds, for_dispatches = (ThreadPoolExecutor(local_slots([device])) for _ in range(2))
        try:
            scorers, descents = {}, {}
            for planned in (planned for planned in condition.bounds if planned.name in names):
                alone = replace(condition, bounds=(planned,))
                scorers[planned.name] = scorer = Scorer(alone, device, POPULATIONS * SIZE, for_dispatches, check)
                generator = stream_generator(condition.seed, Stream.SPLITTING, 0)
                depth = self._depth_of((index, planned.name))
                descents[planned.name] = Descent(scorer.judge, scorer.shape.keys, depth, generator)

            going, levels_left = list(descents), {name: self.levels_of((index, name)) for name in descents}
            while going and not self._clock.is_over():
                list(for_bounds.map(take_level, going))
                for name in going:
                    # The number of levels was a guess, so the last of them is counted only at the end.
                    done = levels_left[name] if name in agrees else int(levels_left[name] > 1)
                    levels_left[name] -= done
                    count_levels(done)
                going = [name for name in going if name not in agrees]
                if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
                    self.write()

            heeds_clock.clear()  # what was found by the time limit must still be checked
            list(for_bounds.map(conclude, [name for name in going if descents[name].first_judgement]))
            return [name for name, is_confirmed in agrees.items() if not is_confirmed]
        finally:
            # After Ctrl-C, whoever pressed it should not wait for a compilation.
            interrupted.set()
            for pool in (for_bounds, for_dispatches):
                pool.shutdown(wait=False, cancel_futures=True)

    def _conclude(self, place: Place, scorer: Scorer, descent: Descent) -> bool:
        """Check a descent's highest particles in float64, and record its rate. Return whether the precisions agree."""
        tally = descent.tally(settles=descent.ending is not None)
        violators = [particle for _, particle in descent.violators.values()]
        confirmation = confirm(scorer, violators[:MOST_CONFIRMED] or descent.highest(MOST_CONFIRMED))
        counted = self._counted[place] | {"precision": "float64" if scorer.condition.setup.is_float64 else "float32"}
        self._rates[place] = rate = measured_rate(counted, descent, tally, confirmation)
        if rate.violation and self._out:
            bounds = [bound["bound"] for bound in self._entries[place[0]]["bounds"]]
            self._files[place] = folder.violation_name(place[0], bounds.index(place[1]))
            rate.violation.save(self._out / self._files[place], place[0])
        return confirmation.disagreement is None

    def _depth_of(self, place: Place) -> float:
        counted: dict[str, Any] = self._counted[place]
        return self._depth or max(LEAST_DEPTH, min(1e-12, counted["delta"] / 1000))
