"""Searching for the process on which a bound fails.

`qbjax.falsify` lists the families of processes. What a bound declares decides how it is tried:

- A bare function meets dependent losses too, with nothing paid for them, as `coverage` would use it.
- With `points="spaced"` or `"blocks"`, it is tried on independent losses at spacings from 1 to 100. On a chain it gets
  the true mixing coefficient β, and is tried at the spacings where mixing takes 10%, 50% or 90% of δ, and with a single
  pair of blocks, which pays nothing. For several models, or losses echoed at a lag, β is the sum over the chains.
- If it needs `independence`, or under `--assume independent`, it meets the independent families alone.
- If it needs `correlation`, it gets each chain's true ρ, at lags where that is from 0.9999 down to 0.1.
- If it needs `mixing_time`, it gets the chain's true one; for several models, an upper bound on their joint one.
- If it needs `kappa`, it gets the true κ; on two or three values, κ runs from 1.1 to 1,000, with laws that obey it.
- If it allows `unbounded`, it is mostly told that M is infinite, and meets heavy tails too.
- With `side="lower"`, each search is turned upside down.
- A held-out bound gets K = 0 and one fixed model, and n counts the held-out pairs.
- If it allows `non-stationary` it meets drifting coins too, and if it allows `horizon`, held coins.
- With `target="path"` it is judged against the path risk, which is simulated on chains. If it uses all points, it also
  meets losses that react to their past.
- A claim can be tried only through a study. So can a bound that needs more than losses, as `gaussian` and `rademacher`
  do, or that reads their terms or the `trial`.

Each family samples its choices at random, and then climbs from the two cases that have come closest; the longest
records come first. A counterexample is shrunk, one choice at a time, toward a rate that a small study can measure
and toward M = 1, K = 0, δ = 0.05, a small n and round probabilities.

A family ends after a fixed number of cases, or sooner if a slow bound has used up its *work*. That is counted from the
operations in the bound's program, or the lines that it runs and the memory that it takes, and never from a clock. A
bound whose cost grows fast with its sample is shown shorter ones.

A bound that takes only means of the losses is a function U(k) of how often each value came. So one evaluation for each
k gives its violation probability under every law on those values, and the worst law has its risk just past some U(k).
For a chain, the law of k comes from its generating function; for losses that stop, from a recursion. In a long record
the counts are taken in cells, and a violation is confirmed on fresh counts from the cells that showed it.

A bound that calls `losses.array()` is tried in the same way if its program treats all entries alike, as a variance or a
range does. One that slices, sorts or weights the array, or reads blocks, gets sizes up to 10⁴; if it is quick, some
chains of 10⁵ and coins of 10⁶. On independent losses it gets a third of the cases, and its rates are confirmed on fresh
orders. They are called exact if no order changed anything. On chains they are simulated. Where δ/2ᴷ is under 1/128, the
draws are tilted toward the failure and weighted, which reaches a rate of 10⁻²⁸ with no more draws. If the order
matters, splitting also climbs toward the orders that do harm. Its rate is a lower limit, from 24 unbiased runs or more.

In confirming a simulated rate, a close call gets ten times the draws. The bound runs in float64. One that computes in
float32 all the same gets at most 10⁴ losses, and more allowance on its rate: 1.4% with 1,000 losses and 20% with 10⁴.
In float64 that allowance reaches 11% at 10¹². One that calls JAX's `betainc` or `gammainc` gets at most 10⁷, beyond
which those lose accuracy. A NaN on losses that differ only in their last digits gets a note alone, and one on a single
pair of blocks, or on a record of over 2·10⁶, none.
"""

from qbjax.falsification.outcome import Falsification
from qbjax.falsification.runner import falsify

__all__ = ["Falsification", "falsify"]
