"""The search through one family: sample its cases, simplify one that breaks the bound, and confirm it afresh."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from qbjax.falsification.attempt import INTERVAL_TAIL, Attempt, Probe
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.budget import Budget
from qbjax.falsification.families import USUALLY_PLAIN, Family, SearchAxes
from qbjax.falsification.reproduction import Difficulty, plan_reproduction

_ROUNDS = 4
_CLOSE_CALL_DRAWS_FACTOR = 10
MOST_CONFIRMATIONS = 2 * (2 * _ROUNDS + 1)
"""The most tests on fresh draws in one family: two cases a round and one at the end, each measured up to twice."""
CONFIRMING_TAIL = 3e-9
"""The error probability of the confidence limit that declares a bound broken.

It is so small that all the families' confirmations together call a true bound broken with probability under 10⁻⁶.
"""

_SUSPICIOUS_TAIL = 1e-3
_ENOUGH_SUSPICIOUS = 16
_PLAINEST_OPTIONS = 24
_LEAST_SHARE = 1e-3
_SECONDS_TO_SHRINK = 2
_WORK_TO_FINISH = 1.5
"""Shrinking a case, and measuring a close call again, go on until a family has done this many times its work."""
_DONE = object()

CaseIndex = tuple[int, ...]
"""One case of a family: the index of the option chosen on each axis."""


@dataclass
class FamilySearch:
    """The state of the search through one family of processes.

    Two cases lead the search: `_highest`, with the largest rate over δ, and `_neediest`, which set `breaking_share`.
    Cases that seem to break the bound wait in `_suspicious`, each with its `complexity`, until they are confirmed.

    Attributes:
        under_test: the bound under test.
        work: the nominal seconds that it has spent.
        worst: of the attempts that were measured afresh, the one with the largest rate over δ.
        counterexample: the first attempt that was confirmed to break the bound.
        was_cut_short: whether the time limit ended the search.
    """

    family: Family
    axes: SearchAxes
    under_test: BoundUnderTest
    rng: np.random.Generator
    budget: Budget
    work: float = 0.0
    breaking_share: float = 0.0
    """The largest share of its width at which the bound has been seen to fail, or 0 if at none."""
    worst: Attempt | None = None
    counterexample: Attempt | None = None
    was_cut_short: bool = False
    _tried: dict[CaseIndex, Attempt | None] = field(default_factory=dict)
    _highest: CaseIndex | None = None
    _neediest: CaseIndex | None = None
    _suspicious: dict[CaseIndex, tuple[float, ...]] = field(default_factory=dict)

    @property
    def cases(self) -> int:
        """How many cases have been evaluated."""
        return sum(attempt is not None for attempt in self._tried.values())

    @property
    def is_in_doubt(self) -> bool:
        """Whether the worst rate is over δ at ordinary confidence, but not surely enough to be a counterexample."""
        if self.worst is None or self.counterexample:
            return False
        return self._exceeds_delta(self.worst, INTERVAL_TAIL)

    def steps(self, count: int) -> Iterator[None]:
        """Run the search, yielding after each case so that families can take turns. It ends at a counterexample.

        `count` is the number of random cases. Each round gathers suspicious cases, and then measures the simplest and
        the strongest again on fresh draws. Cases that those draws do not confirm are dropped.
        """
        candidates = self._candidates(count)
        for rounds_left in reversed(range(_ROUNDS)):
            for case in candidates:
                self._try(case)
                yield
                if rounds_left and self._has_enough_suspicious():
                    break
            if self._suspicious:
                strongest = max(self._suspicious, key=lambda case: self._attempt(case).limits(INTERVAL_TAIL)[0])
                simplest = self._shrink()
                self._confirm(simplest)
                if not self.counterexample and strongest != simplest:
                    self._confirm(strongest)
                self._suspicious.clear()
            if self.counterexample:
                break
        if self._highest is not None:  # measured afresh, since the highest of many estimates is too high
            self._confirm(self._highest, is_rounded=False)

    def _has_enough_suspicious(self) -> bool:
        """Whether to stop gathering. While only long studies could show the cases, a simpler one may yet turn up."""
        return len(self._suspicious) >= _ENOUGH_SUSPICIOUS and min(self._suspicious.values())[0] < Difficulty.MINUTES

    def _candidates(self, count: int) -> Iterator[CaseIndex]:
        """Yield the cases to try, while the work lasts: the family's fixed lines, random cases, and then a climb.

        A size whose last case took more than twice its share of the work is tried that much less often. Otherwise a
        slow bound's longest records would leave no work for its short ones, which cost little and show much. The first
        two cases of a fixed line are never passed over.
        """
        allowance = 2 * self.family.work / self.family.cases_for(self.under_test, 1)
        work_at: dict[int, float] = {}
        surely_tried = set(self._fixed_lines(2))
        for case in chain(
            self._fixed_lines(_PLAINEST_OPTIONS), self._random_cases(count), islice(self._climb(), count // 2)
        ):
            if self._highest is not None and self._gives_up():
                return
            size, before = case[list(self.axes).index("size")], self.work
            if (
                case not in surely_tried
                and work_at.get(size, 0) > allowance
                and self.rng.random() * work_at[size] > allowance
            ):
                continue
            yield case
            work_at[size] = self.work - before or work_at.get(size, 0)

    def _gives_up(self, share_of_work: float = 1, grace_seconds: float = 0) -> bool:
        """Return whether this share of the family's work is done, or else the time limit has cut it short."""
        if self.work >= share_of_work * self.family.work * max(1, self.budget.effort):
            return True
        is_late = self.budget.seconds_left < -grace_seconds
        self.was_cut_short |= is_late
        return is_late

    @contextmanager
    def _counting_work(self) -> Iterator[None]:
        """Add to this search's work whatever is spent on the bound within the block."""
        self.under_test.work = 0.0
        yield
        self.work += self.under_test.work

    def _fixed_lines(self, length: int) -> Iterator[CaseIndex]:
        """Yield the cases that `Family.fixed_lines` says are tried first, up to `length` along each line."""
        for fixed, axis in self.family.fixed_lines:
            for index in range(min(len(self.axes[axis]), length)):
                chosen = {name: _nearest(self.axes[name], option) for name, option in fixed.items()} | {axis: index}
                yield tuple(chosen.get(name, 0) for name in self.axes)

    def _random_cases(self, count: int) -> Iterator[CaseIndex]:
        """Yield random cases. Two in three are drawn afresh, and the others differ from a leader on up to two axes."""
        for index in range(count + 100):  # up to 100 more, for as long as no case could be tried
            if index >= count and self._highest is not None:
                return
            case = [self._random_option(axis) for axis in self.axes]
            leader = {2: self._highest, 5: self._neediest}.get(index % 6)
            if leader is not None:
                changed = self.rng.choice(len(case), 2)
                case = [case[axis] if axis in changed else kept for axis, kept in enumerate(leader)]
            yield tuple(case)

    def _climb(self) -> Iterator[CaseIndex]:
        """Yield the untried cases along each axis from the two leading cases, until the leaders stop changing."""
        leaders = None
        while leaders != (self._neediest, self._highest):
            leaders = self._neediest, self._highest
            for leader in filter(None, leaders):
                for axis in range(len(leader)):
                    yield from (case for case in self._line(leader, axis) if case not in self._tried)

    def _line(self, case: CaseIndex, axis: int) -> list[CaseIndex]:
        """Return the cases that equal `case` on every other axis, and take the plainest options on this one."""
        count = min(len(list(self.axes.values())[axis]), _PLAINEST_OPTIONS)
        return [(*case[:axis], index, *case[axis + 1 :]) for index in range(count)]

    def _random_option(self, axis: str) -> int:
        """Draw the index of an option: uniformly, or with a bias to the first ones on the `USUALLY_PLAIN` axes."""
        place = max(0, self.rng.uniform(-0.7, 1)) ** 1.5 if axis in USUALLY_PLAIN else self.rng.random()
        return int(place * len(self.axes[axis]))

    def _try(self, case: CaseIndex) -> None:
        """Evaluate a case, unless it has been tried, and update the leaders and the list of suspicious cases."""
        if case not in self._tried:
            with self._counting_work():
                self._evaluate(case)

    def _evaluate(self, case: CaseIndex) -> None:
        chosen = {axis: options[index] for (axis, options), index in zip(self.axes.items(), case, strict=True)}
        probe = self.family.probe(self.under_test, self.rng, **chosen)
        if probe is None:
            self._tried[case] = None
            return
        attempt = probe(1)
        self._tried[case] = attempt
        if self._highest is None or severity(attempt) > severity(self._attempt(self._highest)):
            self._highest = case
        if self._exceeds_delta(attempt, _SUSPICIOUS_TAIL):
            self._suspicious[case] = complexity(attempt)
        elif not self._suspicious and self._raise_breaking_share(probe):
            self._neediest = case

    def _raise_breaking_share(self, probe: Probe) -> bool:
        """Raise `breaking_share` if this case breaks the bound at a larger share of its width, and say if it does.

        The new share is found by bisection, to 0.1%.
        """

        def breaks(share: float) -> bool:
            return self._exceeds_delta(probe(share), 1e-6)

        low, high = max(self.breaking_share * 1.001, _LEAST_SHARE), 1.0
        if low >= high or not breaks(low):
            return False
        while high > 1.001 * low:
            middle = (low * high) ** 0.5
            if breaks(middle):
                low = middle
            else:
                high = middle
        self.breaking_share = low
        return True

    def _shrink(self) -> CaseIndex:
        """Shrink the suspicious cases to the simplest one that still seems to break the bound, and return it.

        It moves along one axis at a time, for as long as that gives a simpler case.
        """

        def simplest() -> CaseIndex:
            return min(self._suspicious, key=lambda case: (self._suspicious[case], case))

        start = None
        while start != simplest():
            start = simplest()
            for axis in range(len(self.axes)):
                here = simplest()
                # Less plain options are worth trying only if no quick study could show the present case.
                reach = here[axis] if plan_reproduction(self._attempt(here)).is_quick else None
                for case in self._line(here, axis)[:reach]:
                    if self._gives_up(_WORK_TO_FINISH, _SECONDS_TO_SHRINK):
                        return simplest()
                    self._try(case)
                    if simplest() != here:
                        break
        return simplest()

    def _confirm(self, case: CaseIndex, *, is_rounded: bool = True) -> None:
        """Measure a case again, exactly or on fresh draws, and update `worst` and `counterexample`.

        A close call is measured once more, on ten times the draws. With `is_rounded`, the process is first given
        rounder parameters.
        """
        searched = self._attempt(case)
        inputs = self.under_test, searched.setting, self.rng
        with self._counting_work():
            process = searched.process.rounded(*inputs) if is_rounded else searched.process
            attempt = replace(searched, process=process, chance=process.chance(*inputs))
        is_doubtful = self._exceeds_delta(attempt, INTERVAL_TAIL) and not self._exceeds_delta(attempt, CONFIRMING_TAIL)
        if is_doubtful and not self.counterexample and not self._gives_up(_WORK_TO_FINISH):
            with self._counting_work():
                attempt = replace(attempt, chance=process.chance(*inputs, draws_factor=_CLOSE_CALL_DRAWS_FACTOR))
        if self.worst is None or severity(attempt) > severity(self.worst):
            self.worst = attempt
        if self.counterexample is None and self._exceeds_delta(attempt, CONFIRMING_TAIL):
            self.counterexample = attempt

    def _exceeds_delta(self, attempt: Attempt, tail: float) -> bool:
        """Whether the rate's lower confidence limit, at the error probability `tail`, is over the tolerated rate."""
        return attempt.limits(tail)[0] > self.under_test.tolerated_rate(attempt.setting)

    def _attempt(self, case: CaseIndex) -> Attempt:
        attempt = self._tried[case]
        assert attempt is not None
        return attempt


def run_in_turns(searches: list[FamilySearch], budget: Budget) -> None:
    """Run all the searches a case at a time, so that a bound meets every family before any time limit.

    The next turn goes to the search that has done the least share of its work. No search depends on the others.
    """
    running = {
        index: search.steps(search.family.cases_for(search.under_test, budget.effort))
        for index, search in enumerate(searches)
    }
    while running:
        index = min(running, key=lambda index: searches[index].work / searches[index].family.work)
        if next(running[index], _DONE) is _DONE:
            del running[index]
            budget.announce(f"{len(searches) - len(running)} of {len(searches)} families done")


def _nearest(options: Sequence[Any], wanted: Any) -> int:
    """Return the index of an option, or that of the nearest number if this bound's axis lacks it."""
    if wanted in options:
        return options.index(wanted)
    return min(range(len(options)), key=lambda index: abs(math.log((options[index] or 1) / wanted)))


def severity(attempt: Attempt) -> tuple[float, ...]:
    """Return a sort key that is largest for the worst attempt: its rate over δ, with ties going to the plainer."""
    return float(f"{attempt.ratio:.6g}"), *(-entry for entry in attempt.setting.unusualness)


def complexity(attempt: Attempt) -> tuple[float, ...]:
    """Return a sort key that is least for the simplest counterexample.

    It ranks first by how hard the violation is to see in a study, and then by how far the numbers are from the
    plainest.
    """
    reproduction = plan_reproduction(attempt)
    spacing, *unusualness = attempt.setting.unusualness
    return reproduction.difficulty, *unusualness, attempt.setting.n, spacing
