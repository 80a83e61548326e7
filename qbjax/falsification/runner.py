"""`falsify`, which checks its arguments and starts the search on a bound or through a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from qbjax.bounds import BOUNDS, Bound
from qbjax.errors import InputError, choice, instance, integer, number, path_of, suggestion
from qbjax.falsification.budget import Budget
from qbjax.falsification.falsify_bound import falsify_bound
from qbjax.falsification.falsify_study import falsify_study
from qbjax.falsification.families import FAMILIES
from qbjax.falsification.outcome import Falsification
from qbjax.study.run.schedule import Clock, RunningSeconds
from qbjax.study.spec.plugins import Plugins, is_plugin
from qbjax.study.spec.study_file import Study, StudyLike, load_study, with_seed

_DEFAULT_SECONDS = 75


def falsify(
    subject: StudyLike | Bound | Callable[..., Any],
    *,
    assume: str | None = None,
    delta: float | None = None,
    seed: int | None = None,
    max_time: float | str | timedelta | None = None,
    out: str | PathLike[str] | None = None,
    families: Sequence[str] | None = None,
    effort: float = 1.0,
) -> Falsification:
    """Search for a process on which a bound fails more often than its δ.

    A bound is tried on made-up losses, from every family of processes that its assumptions allow. A study is run at
    points across the ranges of its `search` table. docs/falsify.md has the method.

    These are the families. In each, K runs from 0 to 64 and δ down to 10⁻⁹. The size is the effective sample size.

    - "two values": independent, on any two of 23 levels from 0 to M, with the worst probabilities. Sizes to 10⁶.
    - "three values": the same, on three. Sizes to 200.
    - "continuous": independent powers of a uniform, skewed either way. Sizes to 1,000, simulated.
    - "long records": independent coins, whose chances go down to 10⁻¹⁰. Sizes from 10⁵ to 10¹².
    - "heavy tails": independent Pareto losses, with tail indices from 1.1 to 10. Sizes to 1,000, simulated.
    - "sticky chains": losses that switch between two values. Sizes to 10⁸, as in the five that follow.
    - "rare bursts": a calm background, and long runs of a high loss.
    - "periodic chains": losses that follow a clock that seldom misses a tick.
    - "moving windows": high if any of the last 2 to 16 coins was, so β is 0 beyond that.
    - "random walks": high on the upper part of a line of 4 to 32 states.
    - "hidden dependence": a slow regime, masked by coin tosses or echoed at a lag of 7, 23 or 101.
    - "reacting to the past": losses that stop for good once that makes the bound fail. Sizes to 1,000.
    - "drifting coins": independent, with a bias that changes once. Sizes to 1,000.
    - "held coins": one toss for each 2, 5 or 10 losses, at that horizon. Sizes to 200.
    - "rare orders": independent coins, steered by splitting toward an order that does harm. Sizes to 1,000.

    Args:
        subject: a bound, as a built-in name, "my.py:name", a function or a `Bound`; or a study with a `search` table.
        assume: "independent" leaves out the dependent processes. Not for a study.
        delta: try only this δ. Not for a study.
        seed: 0 by default, or the study's own.
        max_time: seconds, or a time such as "2m", after which no case is started. By default it is 75 s · max(1,
            effort), not counting the time in which a busy machine keeps the process waiting.
        out: a folder for the counterexample as `study.toml`, and for the plug-ins that it needs.
        families: try only the families with these names. Not for a study.
        effort: scales the number of cases, and from 1 up the work that a slow bound is given.

    Returns:
        A `Falsification`: the verdict "broken" or "survived", the counterexample or else the closest case, and a study
        that reproduces it.

    >>> def too_narrow(losses, terms):
    ...     return losses.mean() + terms.loss_max * (terms.log_term / (4 * terms.size)) ** 0.5
    >>> result = falsify(too_narrow, families=["two values"])
    >>> result.verdict, result.counterexample.exact
    ('broken', True)
    """
    effort = number("effort", effort, above=0, most=1000)
    clock = Clock(RunningSeconds(_DEFAULT_SECONDS * max(1.0, effort)) if max_time is None else max_time)
    folder = None if out is None else path_of("out", out)
    is_file = isinstance(subject, PathLike) or (isinstance(subject, str) and subject.lower().endswith(".toml"))

    with Console(stderr=True).status("compiling") as status, Plugins(Path.cwd()) as plugins:
        budget = Budget(effort, clock, status.update)
        if is_file or isinstance(subject, Study | Mapping):
            for name, argument in {"assume": assume, "delta": delta, "families": families}.items():
                if argument is not None:
                    raise InputError(f"{name} is for a bound; a study states its own δ and system")
            study = with_seed(load_study(subject), seed)  # type: ignore[arg-type]
            study = replace(study, stop="trials")  # its confidence limits need a fixed number of trials
            return falsify_study(study, str(subject) if is_file else "the study", budget, folder)
        if isinstance(subject, str) and not is_plugin(subject) and subject not in BOUNDS:
            raise InputError(f"cannot falsify {subject!r}; {suggestion(subject, BOUNDS)}, my.py:name or STUDY.toml")
        names = FAMILIES if families is None else instance("families", families, list | tuple, "a list of names")
        if assume is not None:
            choice("assume", assume, ("independent",))
        return falsify_bound(
            subject,
            plugins,
            [FAMILIES[choice("an entry of families", name, FAMILIES)] for name in dict.fromkeys(map(str, names))],
            assumes_independence=assume is not None,
            delta=None if delta is None else number("delta", delta, least=1e-30, below=1),
            seed=integer("seed", 0 if seed is None else seed, least=0, most=2**64 - 1),
            budget=budget,
            folder=folder,
        )
