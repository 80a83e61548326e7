"""Searching for the process on which a bound fails.

`qbjax.falsify` lists the families of processes. What a bound declares decides how it is tried:

- A bare function meets dependent losses too, with nothing paid for them, as `coverage` would use it.
- With `points="spaced"` or `"blocks"`, it is tried on independent losses at spacings from 1 to 100. On a chain it gets
  the true mixing coefficient β, and is tried at the spacings where mixing takes 10%, 50% or 90% of δ, and with a single
  pair of blocks, which pays nothing. For several models, or losses echoed at a lag, β is the sum over the chains.
- If it needs `independence`, or under `--assume independent`, it meets the independent families alone.
- If it needs `correlation`, it gets each chain's true ρ, at the lags where that falls to 0.9, 0.5 or 0.1.
- If it needs `kappa`, it gets the true κ; on two or three values, κ runs from 1.1 to 1,000, with laws that obey it.
- A held-out bound gets K = 0 and one fixed model, and n counts the held-out pairs.
- If it allows `non-stationary` it meets drifting coins too, and if it allows `horizon`, held coins.
- With `target="path"` it is judged against the path risk, which is simulated on chains. If it uses all points, it also
  meets losses that react to their past.
- A claim can be tried only through a study. So can a bound that needs more than losses, as `gaussian` and `rademacher`
  do, or that reads their terms or the `trial`.

Each family samples its choices at random, and then climbs from the two cases that have come closest; the longest
records of two values are always tried. A counterexample is shrunk, one choice at a time, toward a rate that a small
study can measure and toward M = 1, K = 0, δ = 0.05, a small n and round probabilities. The families take turns until
the time limit. Compiling and the last confirmations are not cut short.

A bound that takes only means of the losses is a function U(k) of how often each value came. So one evaluation for each
k gives its violation probability under every law on those values, and the worst law has its risk just above some U(k).
For a chain, the law of k comes from its generating function; for losses that stop, from a recursion.

A bound that calls `losses.array()` may heed their order. Its rates on chains are simulated. On independent losses it
gets a third of the cases and at most 10⁴ losses, and its rates are confirmed on fresh orders. They are called exact if
no order changed anything.

In confirming a simulated rate, a close call gets ten times the draws. The bound runs in float64. One that computes in
float32 all the same gets at most 10⁴ losses, and more allowance on its rate: 1.4% with 1,000 losses and 20% with 10⁴. A
NaN on losses that differ only in their last digits gets a note alone, and one on a single pair of blocks none.
"""

from qbjax.falsification.outcome import Falsification
from qbjax.falsification.runner import falsify

__all__ = ["Falsification", "falsify"]
