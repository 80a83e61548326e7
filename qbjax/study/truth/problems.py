"""What the runs of a simulator show of its stationary law, and the messages for a simulator that has none."""

from dataclasses import dataclass
from typing import NamedTuple

from qbjax.study.record import Record

RANDOMNESS, FINITE, GROWTH, DRIFT, BASINS = "randomness", "finite output", "no divergence", "no drift", "one law"
"""The names of the checks, as `qbjax check` shows them."""
DIGITS = "enough digits"
"""The check that a system from rest does not outgrow the precision: see digits.py."""

_IF_MEANT = "If that is meant, give it `stationary = False`, or give the study an `episode`"


class Problem(NamedTuple):
    """A failed check of a simulator, which is a reason to withhold a verdict."""

    check: str
    headline: str
    detail: str
    """The cause and the remedy."""


@dataclass(frozen=True)
class Diagnosis:
    """What the tests of a simulator found. The defaults are for a sound one that forgets its start at once."""

    burn_in: int = 0
    """How many steps are enough to forget the start, with a margin."""
    transient: int = 0
    """For how many steps the runs from its own start were plainly not stationary."""
    memory: float = 1
    """About how many steps lie between points that are as good as independent. It may be infinite."""
    far_points: Record | None = None
    """Pairs (x, y) that it gave while far starts still had an effect. A regime that lasts is among them."""
    problem: Problem | None = None


def not_random(detail: str) -> Problem:
    return Problem(RANDOMNESS, "The trials are not independent draws under the seed", detail)


SAME_RECORD = not_random(
    "every trial gives the same record; take all of its randomness from the key, in `noise` or `initial`"
)


def not_finite(count: int, runs: int) -> Problem:
    detail = (
        f"{count} of {runs} trajectories have non-finite values (NaN or infinity); the system diverges, or leaves the "
        "domain of a function. Mend its step"
    )
    return Problem(FINITE, "The system has no stationary law", detail)


def too_few_digits(precision: str, steps: int) -> Problem:
    """Return the problem of a system from rest that outgrows `precision`, "float32" or "float64", after these steps."""
    detail = (
        f"after about {steps:,} steps from rest they are so large beside the noise that rounding would decide the "
        "verdict. Keep n below that"
    )
    if precision == "float32":
        detail += ', or run with precision = "auto" on a device that has float64'
    return Problem(DIGITS, f"The signals outgrow the digits of {precision}", detail)


def grows(steps: int) -> Problem:
    detail = (
        f"the spread of its signals is still growing after {steps:,} steps, so it diverges, or takes too long to "
        f"forget its start. {_IF_MEANT}"
    )
    return Problem(GROWTH, "The system is not stationary", detail)


def drifts(steps: int, period: int | None) -> Problem:
    if period:
        detail = (
            f"it is periodic. The law of its pairs repeats every {period:,} steps, so spaced points may all meet one "
            f"phase. If it starts afresh so often, give the study `episode = {period}`. If not, start it at a random "
            "phase, or give it `stationary = False`"
        )
    else:
        detail = (
            f"the law of its pairs still changes with time after {steps:,} steps, so it drifts or is periodic. "
            f"{_IF_MEANT}"
        )
    return Problem(DRIFT, "The system is not stationary", detail)


def out_of_reach(steps: int) -> Problem:
    """Return the problem of a simulator whose runs from far starts still differ after so many steps."""
    detail = (
        f"runs from starts that lie far apart still differ after {steps:,} steps, so it has several basins, or takes "
        "too long to forget its start. Start it in its stationary law and give it an exact `risk`. If one basin is "
        "what you mean, give it `stationary = False`"
    )
    return Problem(BASINS, "The stationary law is out of reach", detail)
