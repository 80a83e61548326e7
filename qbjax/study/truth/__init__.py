"""Tests of what a verdict rests on: random trials, and a stationary law that the burn-in reaches.

Noise is i.i.d. in time, so any sequence of its draws is possible, and any state that it leads to is one that the system
has. qbjax holds the most extreme of millions of draws for 1 to 1,024 steps, which is a *push*, and keeps the pushes
that are felt longest. It also sends 1,024 ordinary copies through 16,384 steps each, and keeps the rarest states in
which they stayed. Copies from those states, copies that have merely run for a while, and copies from `initial` then
meet the same noise, in 64 runs.

Time is cut into windows that double in length. In each, the copies are compared on x, y and the error of a linear
predictor, by the two-sample test of Chen and Qin (2010) and pair by pair. A difference under 1% of a signal's spread
counts as none. The burn-in is twice the end of the last window with a difference. If the copies are no longer drawing
closer after 32,768 steps, the law is out of reach. A push is left out if it sends a copy to infinity, or only turns an
angle over. These tests have a seed of their own, so their outcome follows from the simulator alone.

A simulator that is a function cannot be pushed. The early pairs of 64 runs are compared with their later ones, in runs
of up to 262,142 steps.

The first trial's model is also run over the other trials among the first 4,096, and its mean loss there must agree with
its true risk. If not, the reference sample grows 16-fold. If it still differs, by 1% and beyond a chance of 10⁻⁷, the
row is `inconclusive`.

A sample of N independent pieces misses a regime of weight q with probability e^(−qN). So a sampled risk's error is
never taken below L/N. N counts the sample's points over the time that the system needs to forget, and L is the model's
largest loss in the far starts, or M where there are none.

A linear system from rest has no stationary law to test. digits.py tests that it does not outgrow the precision.

With no M, the tail index is the larger of Hill's estimates from the sample's 64 and 256 largest losses.
"""
