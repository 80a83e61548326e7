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
"""
