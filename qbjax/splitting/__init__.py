"""Measures violation rates that are too small to count, by splitting (subset simulation: Au and Beck, 2001).

A trial is a function of its noise, and its *score* is the share of the bound's width that it needed. A *particle* is
the noise of one whole trial. Starting from ordinary particles, each level does this:

1. Take the median score as the level, keep the particles above it, and copy them back up to their former number.
2. Move each particle a few times: draw its noise again at a few random times, and keep the move if the score stays
   above the level. The noise is i.i.d. in time, so this leaves its law above the level as it is, for any simulator.

The chance of a score above the last level is the product of the shares that were kept.

One population of 256 particles, the *pilot*, chooses the levels and the size of the moves. Seven more, the *runs*,
follow its choices and are otherwise independent. So each run's estimate is unbiased, and their scatter shows its error.

- The lower limit is proved: see `qbjax.splitting.limits`.
- The upper limit is an estimate. No proof is possible, since every run may miss another way in which a bound fails.
- If the runs scatter too widely, or die out, the rate is withheld.

First comes an ordinary study of 1,000 trials. It makes all the checks that a verdict rests on, and its counts give
limits that need no splitting. The particles then go through that study's own compiled trial and its judge.
"""

from typing import TYPE_CHECKING

from qbjax.lazy import lazy_exports

if TYPE_CHECKING:
    from qbjax.splitting.result import Tail
    from qbjax.splitting.runner import tail
    from qbjax.splitting.violations import replay_violation
else:
    __getattr__ = lazy_exports(__name__, {"Tail": "result", "tail": "runner", "replay_violation": "violations"})

__all__ = ["Tail", "replay_violation", "tail"]
